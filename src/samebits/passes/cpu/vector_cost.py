"""The vectorisation cost model: how many SIMD lanes a kernel should have on a CPU.

Needs: a thread's lowered body.

A kernel that ignores its group gets one lane where most of its work is scattered memory, which a CPU reaches
a lane at a time anyway. It gets twice the usual number where the work is float arithmetic, whose chains would
otherwise leave the pipelines waiting. The costs are rough cycles for one thread, and they only choose
between ways to the same bits.
"""

from __future__ import annotations

from enum import IntEnum
from math import prod

from samebits.ir import nodes
from samebits.ir.nodes import SUBGROUP_SIZE, Body, Buffer, Const, Program, Space, Value
from samebits.ir.ops import OPS
from samebits.passes.analysis.divergence import stride_of
from samebits.passes.analysis.records import LONGEST_RECORD, field_of, record_fields, whole_record_stores
from samebits.passes.core.facts import ArrayFacts, Facts
from samebits.passes.core.lowered import ReportFault, index_sources
from samebits.passes.core.routines import Call
from samebits.passes.kernel_traits import traits_of

_TURNS = 8
_MARGIN = 1.25
_FLOATS_PER_MEMORY = 16
_CALL_CYCLES = (4, 6)  # alone, and as one of the lanes
_DIVISIONS = {"floordiv", "mod", "fmod"}
_KEEPS_STEP = {"add", "sub", "neg", "min", "max", "select", "cast", "within"}
_WRAPS = {"mod", "and"}


class _Spread(IntEnum):
    """How a value differs between neighbouring threads."""

    SAME = 0
    STEPPING = 1
    SCATTERED = 2


def usual_lanes(program: Program, vector_bytes: int) -> int:
    """Two registers' worth of the usual float: one would leave the pipelines waiting on each result."""
    traits = traits_of(program)
    lanes = 2 * vector_bytes // (8 if traits.is_double else 4)
    if program.group_size is None:
        # An exact sum waits for memory, and more lanes keep more of it on its way. Several do that anyway.
        return min(2 * lanes, SUBGROUP_SIZE) if traits.is_narrow or traits.float_adds == 1 else lanes
    if traits.uses_subgroups:
        lanes = SUBGROUP_SIZE
    elif program.group_size[-1] % lanes and program.group_size[-1] % (lanes // 2) == 0:
        lanes //= 2
    return min(lanes, 1 << (prod(program.group_size) - 1).bit_length())


def lanes_that_pay(body: Body, program: Program, facts: Facts, usual: int) -> int:
    estimate = _Estimate(body, program, facts)
    for _ in range(2 if estimate.has_loops else 0):  # learns what loops carry, and so how they end
        estimate.visit(body, 1, 1)
    estimate.scalar = estimate.vector = estimate.floats = estimate.memory = 0
    estimate.visit(body, 1, 1)
    if estimate.vector > _MARGIN * estimate.scalar:
        return 1
    is_arithmetic = estimate.floats > _FLOATS_PER_MEMORY * estimate.memory
    # With more axes, the idle lanes at the end of each row may cost more than that gains.
    return min(2 * usual, SUBGROUP_SIZE) if is_arithmetic and program.rank == 1 else usual


def _without_checks(body: Body) -> Body:
    """The statements as a steady state has them, good only to be looked at."""
    checks = (s for s in nodes.walk(body) if isinstance(s, nodes.If) and s.expected)
    dropped = {each for check in checks for each in (check, check.then[-1], *nodes.walk(check.otherwise))}
    return [
        nodes.Block(s.label, []) if isinstance(s, nodes.Construct) else s
        for s in nodes.walk(body)
        if s not in dropped
    ]


class _Estimate:
    def __init__(self, body: Body, program: Program, facts: Facts) -> None:
        self._fields = record_fields(program, facts)
        self._whole_records = whole_record_stores(_without_checks(body))
        stores = nodes.find(body, nodes.Store)
        self._partly_stored = {store.buffer for store in stores if store not in self._whole_records}
        self._feeds_index = index_sources(body)
        self._lane_axis = program.rank - 1
        self._arrays = dict(zip(program.parameters, facts.arguments, strict=True))
        self._spreads: dict[Value, _Spread] = {}
        self._steps: dict[Value, int | None] = {}  # from one thread to the next
        self.scalar = self.vector = 0.0
        self.floats = self.memory = 0.0  # the cycles of float ops on scalars, and of accesses in lanes
        loops = nodes.find(body, nodes.Loop)
        self.has_loops = bool(loops)
        self._carried = {value for loop in loops for value in loop.body[-1].operands()}

    def _spread(self, *values: Value) -> _Spread:
        return max((self._spreads.get(value, _Spread.SAME) for value in values), default=_Spread.SAME)

    def _charge(self, weight: float, waste: float, scalar: float, vector: float) -> None:
        self.scalar += weight * scalar
        self.vector += weight * waste * vector

    def visit(self, body: Body, weight: float, waste: float) -> None:
        """`waste` is how much more the lanes do, because some wait for others."""
        for statement in body:
            match statement:
                case nodes.Query(name="global_id", result=result, axis=axis) if axis == self._lane_axis:
                    self._spreads[result], self._steps[result] = _Spread.STEPPING, 1
                case nodes.Apply():
                    scalar, vector = self._apply(statement)
                    self._charge(weight, waste, scalar, vector)
                    self.floats += weight * scalar * statement.result.type.is_float
                case nodes.Access():
                    scalar, vector = self._access(statement)
                    self._charge(weight, waste, scalar, vector)
                    self.memory += weight * vector
                case Call():
                    self._charge(weight, waste, *_CALL_CYCLES)
                    self.memory += weight * _CALL_CYCLES[1]
                case nodes.Jump() | nodes.Loop():
                    for value, source in nodes.bindings(statement):
                        self._spreads[value] = self._spread(value, source)
            if isinstance(statement, nodes.Loop):
                self._loop(statement, weight, waste)
            elif isinstance(statement, nodes.Construct):
                self._construct(statement, weight, waste)

    def _loop(self, loop: nodes.Loop, weight: float, waste: float) -> None:
        uneven_exits = sum(
            self._spread(inner.condition) is _Spread.SCATTERED
            for inner in loop.body
            if isinstance(inner, nodes.If) and any(nodes.ends_at(arm, loop.label) for arm in inner.bodies())
        )
        self._charge(weight, 0, 10 * bool(uneven_exits), 0)  # its last turn is a surprise
        if uneven_exits and any(value.type.is_float for value in loop.head.values):
            waste *= 1.6
        elif uneven_exits:  # a search among integers has little to do beside its masks, and turns vary widely
            waste *= 1 + min(uneven_exits, 2)
            self._charge(weight * _TURNS, waste, 0, sum(value.type.size / 8 for value in loop.head.values))
        self.visit(loop.body, weight * _TURNS, waste)

    def _construct(self, construct: nodes.Construct, weight: float, waste: float) -> None:
        is_erratic = (
            isinstance(construct, nodes.If) and self._spread(construct.condition) is _Spread.SCATTERED
        )
        if isinstance(construct, nodes.If) and construct.expected:
            self.visit(construct.then, weight, waste)
            self.visit([s for s in construct.otherwise if not isinstance(s, ReportFault)], 0, waste)
            return
        for inner in construct.bodies():
            self.visit(inner, weight, waste)
        if is_erratic and all(nodes.ends_at(inner, construct.label) for inner in construct.bodies()):
            self._charge(weight, 0, 4, 0)  # mispredicted now and then
            self._spreads.update(dict.fromkeys(construct.label.values, _Spread.SCATTERED))

    def _apply(self, apply: nodes.Apply) -> tuple[float, float]:
        spread, result = self._spread(*apply.args), apply.result
        is_index = not apply.args[-1].type.is_float and not result.type.is_float
        keeps_step = apply.op in _KEEPS_STEP or (apply.op in _WRAPS and result in self._feeds_index)
        if spread is _Spread.STEPPING and not (is_index and (keeps_step or result.type.bits == 1)):
            spread = _Spread.SCATTERED
        self._spreads[result] = spread
        steps = [self._steps.get(arg) if self._spread(arg) else 0 for arg in apply.args]
        self._steps[result] = stride_of(apply.op, apply.args, steps, result.type)
        if apply.op not in OPS or (is_index and apply.op == "cast"):
            return 0, 0
        cost = 0.35 * (
            3 if apply.op in _DIVISIONS and isinstance(apply.args[1], Const) else OPS[apply.op].cost
        )
        if is_index and spread is _Spread.SCATTERED and apply.op in _DIVISIONS:
            # No vector unit has them, but lanes hide the wait for one that the next turn needs.
            return cost * (2 if result in self._carried else 1), 0.8 * cost
        cost *= 2 if result.type.is_float else 1
        return cost, cost / 16 if spread < _Spread.SCATTERED else cost * apply.args[-1].type.size / 32

    def _access(self, access: nodes.Access) -> tuple[float, float]:
        spread = self._spread(*access.index)
        for result in access.results():
            is_shared = (
                spread is _Spread.SAME
                and access.buffer.space is Space.GLOBAL
                and isinstance(access, nodes.Load)
            )
            self._spreads[result] = _Spread.SAME if is_shared else _Spread.SCATTERED
        if spread is _Spread.SAME or self._is_contiguous(access.buffer, access.index):
            return (4, 4) if isinstance(access, nodes.Atomic) and spread else (0.6, 0.15)
        if self._moves_records(access):
            return 0.8, 0.5
        return {nodes.Load: (0.6, 2.2), nodes.Store: (1, 2.5)}.get(type(access), (2, 5))

    def _is_contiguous(self, buffer: Buffer, index: tuple[Value, ...], fields: int = 1) -> bool:
        array = self._arrays.get(buffer)
        strides = array.strides if isinstance(array, ArrayFacts) else (buffer.type.size,)
        return all(
            self._spread(position)
            <= (_Spread.STEPPING if stride == fields * buffer.type.size else _Spread.SAME)
            for position, stride in zip(index, strides, strict=False)
        )

    def _moves_records(self, access: nodes.Access) -> bool:
        # A load would wait for stores that go a lane at a time.
        is_load = isinstance(access, nodes.Load) and access.buffer not in self._partly_stored
        if not (is_load or access in self._whole_records):
            return False
        *rows, last = access.index
        if field_of(access, self._fields) is not None:
            return self._is_contiguous(access.buffer, tuple(rows), self._fields[access.buffer])
        return not self._spread(*rows) and 1 < (self._steps.get(last) or 0) <= LONGEST_RECORD
