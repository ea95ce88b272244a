"""Block speculation: a whole block runs natively, and once more with guards if any thread met a tiny number.

Needs: as `lowering.py`, and syncs that all threads of their scope reach together.

The regions of `lowering.py` end at each sync, so a number is tested whenever it comes from shared memory or
from another lane. Here it is tested once, as it enters the block. That suits a kernel which can run twice:
it stores only to arrays that it does not read, and no rounded number chooses a path or an address.

    tile[t] = x[i]                  tile[t] = x[i]; passes = x[i] is not tiny
    barrier()               =>      barrier()
    y[i] = sum of tile              y[i] = native sum of tile
                                    if some thread has not passed: run the kernel again, with guards
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from samebits.ir import nodes
from samebits.ir.builder import Builder, SsaVariable
from samebits.ir.effects import effects_of
from samebits.ir.nodes import Apply, Body, Buffer, Const, Program, Scope, Space, Statement, Value
from samebits.ir.types import BOOL, U32
from samebits.passes.core.callees import with_callees
from samebits.passes.core.features import GpuFeatures, Native, padded_bytes
from samebits.passes.core.lowered import ReportFault, move_sign
from samebits.passes.core.rewriter import Rewriter, inline
from samebits.passes.core.routines import Call
from samebits.passes.core.stages import Scratch
from samebits.passes.floats.lowering import Copy, lower_floats, use_identities
from samebits.passes.floats.methods import Method, may_scrutinize, method_of
from samebits.passes.floats.terms import Term, is_clear_of_zero
from samebits.passes.floats.underflow import Scrutiny, Underflows, meets

_HAS_FAILED = Scratch("has failed", U32, (1,), Space.SHARED)


def lower_block_floats(body: Body, program: Program, features: GpuFeatures) -> Body:
    """`lower_floats` of a body and its routines, behind a native attempt where that is allowed."""
    body = use_identities(body)
    trusting = features._replace(f32=features.f32 | Native.SUBNORMALS, f64=features.f64 | Native.SUBNORMALS)
    methods = {apply: method_of(apply, features) for apply in nodes.find(body, Apply)}
    at_risk = {apply for apply, method in methods.items() if method is not method_of(apply, trusting)}
    if {methods[apply] for apply in at_risk} != {Method.GUARDED} or not (
        _can_run_twice(body, features) and _is_oblivious(body, {apply.result for apply in at_risk})
    ):
        return with_callees(partial(lower_floats, features=features))(body)

    b = Builder()
    with b.when(_outputs_lie_apart(b, body, program), expected=True):
        b.store(_HAS_FAILED, [0], 0)
        b.add(nodes.Barrier(Scope.GROUP))
        scrutiny = Scrutiny.PRODUCTS if may_scrutinize(at_risk, features) else Scrutiny.NONE
        attempt = _Tester(body, at_risk.__contains__, scrutiny).attempt(body)
        inline(b, with_callees(partial(lower_floats, features=trusting))(attempt), {})
        b.add(nodes.Barrier(Scope.GROUP))
        with b.when(b.op("eq", b.load(_HAS_FAILED, [0]), 0), expected=True):
            b.leave()
    return Rewriter(b).rewrite(lower_floats(body, features, Copy.PRECISE))


def _outputs_lie_apart(b: Builder, body: Body, program: Program) -> Value:
    apart: Value = Const.of(BOOL, True)
    for buffer in effects_of(body).written:
        if buffer.space is Space.GLOBAL:
            apart = b.op("and", apart, b.op("ne", b.query("lies_apart", program.parameters.index(buffer)), 0))
    return apart


def _can_run_twice(body: Body, features: GpuFeatures) -> bool:
    """And whether it has the syncs that make this worth while, and room for one more flag."""
    effects = effects_of(body)
    shared = [*effects.buffers(Space.SHARED), _HAS_FAILED]
    return (
        any(isinstance(each, nodes.Barrier | nodes.Collective) for each in nodes.walk(body))
        and not nodes.find(body, Call)
        and not any(each.type.is_float for each in effects.atomic)
        and not any(
            each.space is Space.GLOBAL and (each in effects.read or isinstance(each, Scratch))
            for each in effects.written
        )
        and sum(map(padded_bytes, shared)) <= features.shared_bytes
    )


def _is_oblivious(body: Body, suspects: Iterable[Value]) -> bool:
    """Whether nothing that is computed from the values chooses a path or an address."""
    statements = list(nodes.walk(body))
    users: dict[Value | Buffer, list[Value | Buffer]] = defaultdict(list)
    deciding: set[Value] = set()
    for statement in statements:
        if isinstance(statement, nodes.Jump | nodes.Loop):
            for value, source in nodes.bindings(statement):
                users[source].append(value)
        elif isinstance(statement, nodes.If | ReportFault):
            deciding.update(statement.operands())
        elif isinstance(statement, nodes.Access):
            deciding.update(statement.index)
            users[statement.buffer] += statement.results()
            for value in statement.operands()[len(statement.index) :]:
                users[value].append(statement.buffer)
        elif not isinstance(statement, nodes.Construct):
            for value in statement.operands():
                users[value] += statement.results()
    reached: set[Value | Buffer] = set()
    pending: list[Value | Buffer] = [*suspects]
    while pending:
        if (each := pending.pop()) not in reached:
            reached.add(each)
            pending += users[each]
    return reached.isdisjoint(deciding)


def _passed_on(body: Body) -> dict[Value, list[Value]]:
    """The floats that come from the block's own memory or from another lane, with all that they may be."""
    stored: dict[Buffer, list[Value]] = defaultdict(list)
    sources: dict[Value, list[Value]] = {}
    for statement in nodes.walk(body):
        match statement:
            case nodes.Store(buffer=buffer, value=value):
                stored[buffer].append(value)
            case nodes.Load(buffer=buffer, result=result) if buffer.space is not Space.GLOBAL:
                sources[result] = stored[buffer]
            case nodes.Collective(result=result, args=(value, _)):
                sources[result] = [value]
    return sources


class _Tester(Rewriter):
    """Tests each number where it is first used. Any sooner, and a thread would wait for its load."""

    def __init__(self, body: Body, is_native: Callable[[Apply], bool], scrutiny: Scrutiny) -> None:
        super().__init__()
        self._underflows = Underflows(body, is_native, scrutiny, _passed_on(body))
        self._passes = self.b.variable(Const.of(BOOL, True))
        self._tested: set[Value] = set()
        self._end = nodes.Label()

    def attempt(self, body: Body) -> Body:
        b = self.b
        with b.block(self._end):
            self.body(body)
        with b.unless(b.read(self._passes), expected=True):
            b.store(_HAS_FAILED, [0], 1)
        return b.finish()

    def variables_of(self, loop: nodes.Loop) -> Sequence[SsaVariable]:
        return [self._passes]

    def body(self, body: Body) -> None:
        outer = set(self._tested)
        super().body(body)
        self._tested = outer

    def statement(self, statement: Statement) -> None:
        b, tests = self.b, self._underflows.tests
        for value in statement.operands():
            if value in tests and value not in self._tested:
                self._tested.add(value)
                self._note(is_clear_of_zero(Term(b, self.value(value)), tests[value]))
        match statement:
            case nodes.Return():
                b.jump(self._end)
            case Apply(op="neg" | "abs", result=result) if result.type.is_float:  # an instruction may flush
                self.bound[result] = move_sign(b, statement.op, self.values(statement.args))
            case Apply() if wanted := self._underflows.results.get(statement):
                self.copy(statement)
                *args, outcome = (Term(b, each) for each in self.values((*statement.args, statement.result)))
                self._note(meets(statement.op, args, outcome, wanted))
            case _:
                self.copy(statement)

    def _note(self, passes: Term) -> None:
        self.b.write(self._passes, self.b.op("and", self.b.read(self._passes), passes.value))
