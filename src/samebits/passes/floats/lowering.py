"""Float lowering: exact arithmetic from whatever the hardware can be trusted with.

Needs: f16 lowered in full; threads placed, with one lane; no float arithmetic in collectives or atomics.

An op is native, fixed up (`fixups.py`) or in software (`software.py`). Ops that only look at bits, such as
`neg`, `min` and `isnan`, are left as they are. Where the hardware may flush subnormals, each *region* of
statements without side effects runs natively, under the tests that `underflow.py` asks for. A thread that
fails one does the region again in software, which for all but a few ops is interpreted (`bytecode.py`).

                                r = x * y + z
    r = x * y + z       =>      if one of x, y and z is tiny, but not zero:
                                    r = software_add(software_mul(x, y), z)

A region may hold whole loops. Its second copy then has regions of its own within each turn, so that one tiny
number does not put a long loop into software.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
from math import frexp

from samebits.ir import nodes
from samebits.ir.builder import SsaVariable
from samebits.ir.nodes import Apply, Body, Const, Label, Statement, Value
from samebits.ir.types import BOOL
from samebits.passes.core.features import GpuFeatures, Native
from samebits.passes.core.lowered import ReportFault, introduced_in, outputs_of, use_counts
from samebits.passes.core.rewriter import Rewriter
from samebits.passes.floats.bytecode import interpret_runs, interpreted
from samebits.passes.floats.fixups import fixed_up, with_sign_of_product
from samebits.passes.floats.methods import Method, method_of, trusted_for
from samebits.passes.floats.software import COMPARISONS, in_software
from samebits.passes.floats.terms import Term, bias_of, is_clear_of_zero
from samebits.passes.floats.underflow import Underflows, demands_of

_TRUE = Const.of(BOOL, True)
# Statements are interpreted if that saves more copies of software than this, in rare code and in any other.
_RARE_COPIES, _USUAL_COPIES = 2, 24


def lower_floats(body: Body, features: GpuFeatures) -> Body:
    def is_long(statements: Body) -> bool:
        applies = nodes.find(statements, Apply)
        return (
            _repeats(each for each in applies if method_of(each, features) is Method.SOFTWARE) > _USUAL_COPIES
        )

    body = interpret_runs(use_reciprocals(body), is_long)
    return _Lowering(body, features).rewrite(body)


def _repeats(applies: Iterable[Apply]) -> int:
    """How many of these call a routine that another calls too."""
    kinds = [
        (apply.op, apply.args[0].type, apply.result.type) for apply in applies if apply.op not in COMPARISONS
    ]
    return len(kinds) - len(set(kinds))


def use_reciprocals(body: Body) -> Body:
    """Division by a power of two is a product."""
    return _Reciprocals().rewrite(body)


class _Reciprocals(Rewriter):
    def statement(self, statement: Statement) -> None:
        match statement:
            case Apply(op="div", args=(x, Const(number=number))) if abs(
                (parts := frexp(number))[0]
            ) == 0.5 and abs(parts[1]) < bias_of(x.type):
                self.bound[statement.result] = self.b.op("mul", self.value(x), 1 / number)
            case _:
                self.copy(statement)


@dataclass
class _Attempt:
    """The native copy of a region, while it is being written."""

    underflows: Underflows
    labels: set[Label]  # the region's own
    suspect: set[Value]  # what may be wrong while a test has failed
    failed: Label
    passes: SsaVariable  # whether all tests have passed since the thread last acted on them


class _Lowering(Rewriter):
    def __init__(self, body: Body, features: GpuFeatures) -> None:
        super().__init__()
        self._features = features
        self._method_of = cache(partial(method_of, features=features))
        self._uses = use_counts(body)
        self._attempt: _Attempt | None = None
        self._takes_loops = True  # into regions
        self._is_last_copy = False

    def body(self, body: Body) -> None:
        if self._attempt or self._is_last_copy:
            super().body(body)
            return
        for is_repeatable, group in groupby(body, self._is_repeatable):
            run = list(group)
            risks = [n for n, statement in enumerate(run) if is_repeatable and self._is_at_risk(statement)]
            if risks:
                super().body(run[: risks[0]])
                self._region(run[risks[0] : risks[-1] + 1])
                run = run[risks[-1] + 1 :]
            super().body(run)

    def _is_repeatable(self, statement: Statement) -> bool:
        pure = nodes.Definition | nodes.Load | nodes.Construct | nodes.Jump | nodes.Return | ReportFault
        return all(
            isinstance(each, pure) and (self._takes_loops or not isinstance(each, nodes.Loop))
            for each in nodes.walk([statement])
        )

    def _is_at_risk(self, statement: Statement) -> bool:
        return any(
            self._method_of(apply) is Method.GUARDED
            and not all(isinstance(value, Const) for value, _ in demands_of(apply))
            for apply in nodes.find([statement], Apply)
        )

    # Regions

    def _region(self, region: Body) -> None:
        b, outputs = self.b, outputs_of(region, self._uses)
        done = Label([Value(value.type, value.name) for value in outputs])
        with b.block(done):
            with b.block() as failed:
                self._try_natively(region, failed)
                b.jump(done, self.values(outputs))
            takes_loops, self._takes_loops = self._takes_loops, False
            self._is_last_copy = not nodes.find(region, nodes.Loop)
            results = outputs
            if (
                self._is_last_copy
                and _repeats(filter(self._method_of, nodes.find(region, Apply))) > _RARE_COPIES
            ):
                region, results = interpreted(region, outputs)
            self.body(region)
            self._takes_loops, self._is_last_copy = takes_loops, False
            b.jump(done, self.values(results))
        self.bound.update(zip(outputs, done.values, strict=False))

    def _try_natively(self, region: Body, failed: Label) -> None:
        labels = {construct.label for construct in nodes.find(region, nodes.Construct)}
        labels |= {loop.head for loop in nodes.find(region, nodes.Loop)}
        underflows = Underflows(region, lambda apply: self._method_of(apply) is Method.GUARDED)
        guarded = {a.result for a in nodes.find(region, Apply) if self._method_of(a) is Method.GUARDED}
        passes = self.b.variable(_TRUE)
        self._attempt = _Attempt(underflows, labels, _dependents(region, guarded), failed, passes)
        own = introduced_in(region)
        self._test(value for value in use_counts(region) if value not in own)
        self.body(region)
        self._leave_if_failed()
        self.b.forget(passes)
        self._attempt = None

    def _test(self, values: Iterable[Value], *, may_be_subnormal: bool = True) -> None:
        b, attempt = self.b, self._attempt
        for value in values:
            if attempt and value in attempt.underflows.tests and b.reachable:
                number, exponent = Term(b, self.value(value)), attempt.underflows.tests[value]
                passes = is_clear_of_zero(number, exponent, may_be_subnormal=may_be_subnormal)
                b.write(attempt.passes, b.op("and", b.read(attempt.passes), passes.value))

    def _leave_if_failed(self) -> None:
        b, attempt = self.b, self._attempt
        if attempt and b.reachable and (passes := b.read(attempt.passes)) != _TRUE:
            with b.unless(passes, expected=True):
                b.forget(attempt.passes)
                b.jump(attempt.failed)
            b.write(attempt.passes, _TRUE)

    def variables_of(self, loop: nodes.Loop) -> Sequence[SsaVariable]:
        return [self._attempt.passes] if self._attempt else []

    def arrive(self, old: Label, new: Label) -> None:
        super().arrive(old, new)
        self._test(old.values)

    # Statements

    def statement(self, statement: Statement) -> None:
        b, attempt = self.b, self._attempt
        if attempt and _must_be_right(statement, attempt):
            self._leave_if_failed()
        match statement:
            case ReportFault() if attempt:
                b.forget(attempt.passes)
                b.jump(attempt.failed)
            case Apply(result=result):
                self.bound[result] = self._apply(statement)
                self._test([result], may_be_subnormal=self._method_of(statement) is not Method.GUARDED)
            case nodes.Construct():
                self.copy(statement)
            case _:
                self.copy(statement)
                self._test(statement.results())

    def _apply(self, apply: Apply) -> Value:
        op, args, type_, method = apply.op, self.values(apply.args), apply.result.type, self._method_of(apply)
        if method is Method.FIXED_UP and not self._is_last_copy:
            return fixed_up(self.b, op, args)
        if method in (Method.SOFTWARE, Method.FIXED_UP) or (self._is_last_copy and self._is_at_risk(apply)):
            return in_software(self.b, op, args, type_)
        if op == "cast" and args[0].type is type_:
            return args[0]
        trusted = trusted_for(type_, self._features)
        if op in ("neg", "abs") and Native.SIGN in trusted:
            is_normal = self._attempt and self._attempt.underflows.is_normal(apply.result)
            op = f"native_{op}" if is_normal or Native.SUBNORMALS in trusted else op
        result = self.b.apply(op, args, type_)
        if op == "mul" and type_.is_float and Native.PRODUCT_SIGN not in trusted:
            return with_sign_of_product(self.b, result, args)
        return result


def _must_be_right(statement: Statement, attempt: _Attempt) -> bool:
    """A wrong number must not leave its region, choose a path, or make an address."""
    if isinstance(statement, nodes.Jump):
        return statement.target not in attempt.labels
    if isinstance(statement, nodes.If | nodes.Load):
        return not attempt.suspect.isdisjoint(statement.operands())
    return isinstance(statement, nodes.Return)


def _dependents(body: Body, values: set[Value]) -> set[Value]:
    """The values, and all that is computed from them."""
    count, values = -1, set(values)
    while count != len(values):
        count = len(values)
        for statement in nodes.walk(body):
            if isinstance(statement, nodes.Jump | nodes.Loop):
                values.update([value for value, source in nodes.bindings(statement) if source in values])
            elif isinstance(statement, Apply) and not values.isdisjoint(statement.args):
                values.add(statement.result)
    return values
