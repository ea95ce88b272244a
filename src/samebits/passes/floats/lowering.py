"""Float lowering: exact arithmetic from whatever the hardware can be trusted with.

Needs: f16 lowered in full; threads placed, with one lane; no float arithmetic in collectives or atomics.

An op is native, fixed up (`fixups.py`) or in software (`software.py`). Ops that only look at bits, such as
`min` and `isnan`, are left as they are. Where the hardware may flush subnormals, each region (`regions.py`)
has up to three copies, and a thread that fails the tests of one (`underflow.py`) goes on to the next.

1. It runs natively, loops and all, under a few coarse tests.
2. It runs natively, and each op tests its own result. Within a loop, each turn has regions of its own, so
   that one tiny number does not put all the turns into software.
3. It runs in software, which for all but a few ops is interpreted (`bytecode.py`).

                                if x, y and z are each zero or far from it: r = x * y + z
    r = x * y + z       =>      elif no operand is subnormal, and neither step underflows: r = x * y + z
                                else: r = software_add(software_mul(x, y), z)
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache, partial
from itertools import groupby
from math import frexp

from samebits.ir import nodes
from samebits.ir.builder import SsaVariable
from samebits.ir.nodes import Apply, Body, Const, Label, Statement, Value
from samebits.ir.types import BOOL
from samebits.passes.core.features import GpuFeatures, Native
from samebits.passes.core.lowered import ReportFault, falls_through, introduced_in, outputs_of, use_counts
from samebits.passes.core.rewriter import Rewriter
from samebits.passes.floats.bytecode import interpret_runs, interpreted
from samebits.passes.floats.fixups import fixed_up, with_sign_of_product
from samebits.passes.floats.methods import Method, may_scrutinize, method_of, trusted_for
from samebits.passes.floats.regions import Hazards, exit_of, is_repeatable, narrowed
from samebits.passes.floats.software import COMPARISONS, in_software
from samebits.passes.floats.terms import Term, bias_of, is_clear_of_zero
from samebits.passes.floats.underflow import Scrutiny, Underflows, demands_of, meets

_TRUE = Const.of(BOOL, True)
# Statements are interpreted if that saves more copies of software than this, in rare code and in any other.
_RARE_COPIES, _USUAL_COPIES = 2, 24


class Copy(Enum):
    """Those of a region, in the order in which a thread tries them."""

    COARSE = auto()
    PRECISE = auto()
    SOFTWARE = auto()


def lower_floats(body: Body, features: GpuFeatures, first: Copy = Copy.COARSE) -> Body:
    def is_long(statements: Body) -> bool:
        calls = (op for op in nodes.find(statements, Apply) if method_of(op, features) is Method.SOFTWARE)
        return _repeats(calls) > _USUAL_COPIES

    body = interpret_runs(use_identities(body), is_long)
    return _Lowering(body, features, first).rewrite(body)


def _repeats(applies: Iterable[Apply]) -> int:
    """How many of these call a routine that another calls too."""
    kinds = [
        (apply.op, apply.args[0].type, apply.result.type) for apply in applies if apply.op not in COMPARISONS
    ]
    return len(kinds) - len(set(kinds))


def use_identities(body: Body) -> Body:
    """Division by a power of two is a product, and a product by one is nothing, since any NaN will do."""
    return _Identities().rewrite(body)


def _has_exact_reciprocal(constant: Const) -> bool:
    fraction, exponent = frexp(constant.number)
    return abs(fraction) == 0.5 and abs(exponent) < bias_of(constant.type)


class _Identities(Rewriter):
    def statement(self, statement: Statement) -> None:
        match statement:
            case Apply(op="mul", args=(x, Const(number=1))) if x.type.is_float:
                self.bound[statement.result] = self.value(x)
            case Apply(op="div", args=(x, Const() as divisor)) if _has_exact_reciprocal(divisor):
                self.bound[statement.result] = self.b.op("mul", self.value(x), 1 / divisor.number)
            case _:
                self.copy(statement)


@dataclass
class _Attempt:
    """The native copy of a region, while it is being written."""

    region: Body
    underflows: Underflows
    hazards: Hazards
    passes: SsaVariable  # whether all tests have passed
    end: Label | None  # which takes the region's outputs and `passes`, unless all tests came before it
    loops: list[nodes.Loop] = field(default_factory=list)  # around the current statement


class _Lowering(Rewriter):
    def __init__(self, body: Body, features: GpuFeatures, first: Copy) -> None:
        super().__init__()
        self._features = features
        self._method_of = cache(partial(method_of, features=features))
        self._uses = use_counts(body)
        self._attempt: _Attempt | None = None
        self._copy = first
        self._may_scrutinize = may_scrutinize(filter(self._is_guarded, nodes.find(body, Apply)), features)

    def body(self, body: Body) -> None:
        if self._attempt or self._copy is Copy.SOFTWARE:
            super().body(body)
            return
        for repeatable, group in groupby(body, partial(is_repeatable, with_loops=self._copy is Copy.COARSE)):
            run = list(group)
            before, region, after = narrowed(run, self._is_at_risk) if repeatable else (run, [], [])
            super().body(before)
            if region:
                self._region(region)
            super().body(after)

    def _is_guarded(self, apply: Apply) -> bool:
        return self._method_of(apply) is Method.GUARDED

    def _is_at_risk(self, statement: Statement) -> bool:
        return any(
            self._is_guarded(apply) and not all(isinstance(value, Const) for value, _ in demands_of(apply))
            for apply in nodes.find([statement], Apply)
        )

    # Regions

    def _new_attempt(self, region: Body, outputs: list[Value]) -> _Attempt:
        scrutiny = Scrutiny.PRODUCTS if self._copy is Copy.COARSE else Scrutiny.ALL
        underflows = Underflows(region, self._is_guarded, scrutiny if self._may_scrutinize else Scrutiny.NONE)
        # Where only inputs are tested, a thread chooses its copy at once, and keeps nothing for the other.
        tests_inside = underflows.results or not introduced_in(region).isdisjoint(underflows.tests)
        end = Label([*(Value(value.type) for value in outputs), Value(BOOL)])
        return _Attempt(
            region,
            underflows,
            Hazards(region, self._is_guarded),
            self.b.variable(_TRUE),
            end if tests_inside or nodes.find(region, ReportFault) else None,
        )

    def _region(self, region: Body) -> None:
        b, outputs, own = self.b, outputs_of(region, self._uses), introduced_in(region)
        attempt = self._attempt = self._new_attempt(region, outputs)
        end, underflows = attempt.end, attempt.underflows
        self._test(value for value in use_counts(region) if value not in own)
        passes = b.read(attempt.passes)
        if end:
            with b.block(end):
                self.body(region)
                self._end_attempt(self.values(outputs))
            passes = end.values[len(outputs)]
        b.write(attempt.passes, _TRUE)
        done = Label([Value(value.type, value.name) for value in outputs])
        if end and not falls_through(region):  # so every thread that has passed has jumped out
            self._redo(region, outputs, underflows)
            return
        with b.branch(passes, done, expected=True) as branch:
            with b.arm(branch, branch.then):
                self.body([] if end else region)
                b.jump(done, end.values[: len(outputs)] if end else self.values(outputs))
            with b.arm(branch, branch.otherwise):
                b.jump(done, self._redo(region, outputs, underflows))
        b.forget(attempt.passes)
        self.bound.update(zip(outputs, done.values, strict=False))

    def _redo(self, region: Body, outputs: list[Value], underflows: Underflows) -> Sequence[Value]:
        copy, self._attempt = self._copy, None
        is_coarse = copy is Copy.COARSE and self._may_scrutinize and not underflows.is_precise
        self._copy = Copy.PRECISE if is_coarse or nodes.find(region, nodes.Loop) else Copy.SOFTWARE
        repeats = _repeats(filter(self._method_of, nodes.find(region, Apply)))
        if self._copy is Copy.SOFTWARE and repeats > _RARE_COPIES:
            region, outputs = interpreted(region, outputs)
            # The interpreter tries each op natively, since mostly only a few of them are tiny.
            self._copy = Copy.PRECISE
            self._uses.update(use_counts(region))
        self.body(region)
        self._copy = copy
        return self.values(outputs)

    def _test(self, values: Iterable[Value], *, may_be_subnormal: bool = True) -> None:
        b, attempt = self.b, self._attempt
        for value in values:
            if attempt and value in attempt.underflows.tests and b.reachable:
                number, exponent = Term(b, self.value(value)), attempt.underflows.tests[value]
                self._note(attempt, is_clear_of_zero(number, exponent, may_be_subnormal=may_be_subnormal))

    def _note(self, attempt: _Attempt, passes: Term) -> None:
        self.b.write(attempt.passes, self.b.op("and", self.b.read(attempt.passes), passes.value))

    def _end_attempt(self, outputs: Sequence[Value]) -> None:
        b, attempt = self.b, self._attempt
        if attempt and attempt.end and b.reachable:
            passes = b.read(attempt.passes)
            b.forget(attempt.passes)
            b.jump(attempt.end, [*outputs, passes])

    def _leave_if_failed(self, attempt: _Attempt) -> None:
        b = self.b
        if attempt.end and b.reachable and (passes := b.read(attempt.passes)) != _TRUE:
            with b.unless(passes, expected=True):
                self._end_attempt([Const(value.type, 0) for value in attempt.end.values[:-1]])
            b.write(attempt.passes, _TRUE)

    def _leave_loop(self, attempt: _Attempt, condition: Value, jump: nodes.Jump, stays: bool) -> None:
        """A failed test ends the loop too, so that a turn needs no further branch."""
        b = self.b
        goes_on = b.op("and", condition if stays else b.op("not", condition), b.read(attempt.passes))
        with b.unless(goes_on):
            self.copy(jump)
        b.write(attempt.passes, _TRUE)

    def variables_of(self, loop: nodes.Loop) -> Sequence[SsaVariable]:
        return [self._attempt.passes] if self._attempt and self._attempt.end else []

    def arrive(self, old: Label, new: Label) -> None:
        super().arrive(old, new)
        self._test(old.values)

    # Statements

    def statement(self, statement: Statement) -> None:
        b, attempt = self.b, self._attempt
        if attempt and attempt.hazards.needs_right_numbers(statement):
            if attempt.loops and (way_out := exit_of(statement, attempt.loops[-1])):
                self._leave_loop(attempt, self.value(*statement.operands()), *way_out)
                return
            self._leave_if_failed(attempt)
        match statement:
            case ReportFault() if attempt:
                b.write(attempt.passes, Const.of(BOOL, False))
            case Apply(result=result):
                self.bound[result] = self._apply(statement)
                if attempt and (wanted := attempt.underflows.results.get(statement)):
                    *args, value = (Term(b, each) for each in self.values((*statement.args, result)))
                    self._note(attempt, meets(statement.op, args, value, wanted))
                self._test([result], may_be_subnormal=not self._is_guarded(statement))
            case nodes.Loop() if attempt:
                attempt.loops.append(statement)
                self.copy(statement)
                attempt.loops.pop()
                if statement is not attempt.region[-1]:  # it may have been cut short
                    self._leave_if_failed(attempt)
            case nodes.Construct():
                self.copy(statement)
            case _:
                self.copy(statement)
                self._test(statement.results())

    def _apply(self, apply: Apply) -> Value:
        op, args, type_, method = apply.op, self.values(apply.args), apply.result.type, self._method_of(apply)
        is_last_copy = self._copy is Copy.SOFTWARE
        if method is Method.FIXED_UP and not is_last_copy:
            return fixed_up(self.b, op, args)
        if method in (Method.SOFTWARE, Method.FIXED_UP) or (is_last_copy and self._is_at_risk(apply)):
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
