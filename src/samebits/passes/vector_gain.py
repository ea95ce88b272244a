"""Analysis: whether SIMD lanes pay for a kernel that ignores its group. Needs: a thread's lowered body.

They do not where most of the work is scattered memory, which a CPU reaches a lane at a time anyway. The
costs are rough cycles for one thread, and only choose between two ways to the same bits.
"""

from __future__ import annotations

from enum import IntEnum

from samebits.ir import nodes
from samebits.ir.nodes import Body, Buffer, Const, Program, Space, Value
from samebits.ir.ops import OPS
from samebits.passes.facts import ArrayFacts, Facts
from samebits.passes.lowered import Fault

_TURNS = 8
_MARGIN = 1.25
_KEEPS_STEP = {"add", "sub", "neg", "min", "max", "mod", "and", "select", "cast", "within"}


class _Spread(IntEnum):
    """How a value differs between neighbouring threads."""

    SAME = 0
    STEPPING = 1
    SCATTERED = 2


def lanes_pay(body: Body, program: Program, facts: Facts) -> bool:
    estimate = _Estimate(program, facts)
    estimate.visit(body, 1, 1)  # learns what loops carry
    estimate.scalar = estimate.vector = 0
    estimate.visit(body, 1, 1)
    return estimate.vector <= _MARGIN * estimate.scalar


class _Estimate:
    def __init__(self, program: Program, facts: Facts) -> None:
        self._lane_axis = program.rank - 1
        self._arrays = dict(zip(program.parameters, facts.arguments, strict=True))
        self._spreads: dict[Value, _Spread] = {}
        self.scalar = self.vector = 0.0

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
                    self._spreads[result] = _Spread.STEPPING
                case nodes.Apply():
                    self._charge(weight, waste, *self._apply(statement))
                case nodes.Access():
                    self._charge(weight, waste, *self._access(statement))
                case nodes.Jump(target=label) | nodes.Loop(head=label):
                    for value, source in zip(label.values, statement.operands(), strict=True):
                        self._spreads[value] = self._spread(value, source)
            if isinstance(statement, nodes.Loop):
                tests = (
                    inner.condition
                    for inner in statement.body
                    if isinstance(inner, nodes.If) and not inner.expected
                )
                is_uneven = self._spread(*list(tests)[:1]) is _Spread.SCATTERED
                self._charge(weight, 0, 10 * is_uneven, 0)  # its last turn is a surprise
                self.visit(statement.body, weight * _TURNS, waste * (1.6 if is_uneven else 1))
            elif isinstance(statement, nodes.Construct):
                self._construct(statement, weight, waste)

    def _construct(self, construct: nodes.Construct, weight: float, waste: float) -> None:
        is_erratic = (
            isinstance(construct, nodes.If) and self._spread(construct.condition) is _Spread.SCATTERED
        )
        if isinstance(construct, nodes.If) and construct.expected:
            self.visit(construct.then, weight, waste)
            self.visit([s for s in construct.otherwise if not isinstance(s, Fault)], 0, waste)
            return
        for inner in construct.bodies():
            self.visit(inner, weight, waste)
        if is_erratic and all(nodes.ends_at(inner, construct.label) for inner in construct.bodies()):
            self._charge(weight, 0, 4, 0)  # mispredicted now and then
            self._spreads.update(dict.fromkeys(construct.label.values, _Spread.SCATTERED))

    def _apply(self, apply: nodes.Apply) -> tuple[float, float]:
        spread, result = self._spread(*apply.args), apply.result
        is_index = not apply.args[-1].type.is_float and not result.type.is_float
        if spread is _Spread.STEPPING and not (
            is_index and (apply.op in _KEEPS_STEP or result.type.bits == 1)
        ):
            spread = _Spread.SCATTERED
        self._spreads[result] = spread
        if apply.op not in OPS or (is_index and apply.op == "cast"):
            return 0, 0
        cost = 0.35 * (
            3 if apply.op in ("floordiv", "mod") and isinstance(apply.args[1], Const) else OPS[apply.op].cost
        )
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
        return {nodes.Load: (0.6, 2.2), nodes.Store: (1, 2.5)}.get(type(access), (2, 5))

    def _is_contiguous(self, buffer: Buffer, index: tuple[Value, ...]) -> bool:
        array = self._arrays.get(buffer)
        strides = array.strides if isinstance(array, ArrayFacts) else (buffer.type.size,)
        return all(
            self._spread(position) <= (_Spread.STEPPING if stride == buffer.type.size else _Spread.SAME)
            for position, stride in zip(index, strides, strict=False)
        )
