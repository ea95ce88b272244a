"""Interval analysis of floats and narrow integers, which bounds the indices that are made from them.

    (np.clip(x, 0, 1) * 255).astype(np.int32) + 1    ->    1..256

A float's interval holds all its values but NaN.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from itertools import product

from samebits.ir.evaluate import fold
from samebits.ir.nodes import Const
from samebits.ir.types import BOOL, F32, F64, I64, Type
from samebits.tape.ir import nodes
from samebits.tape.ir.nodes import Node

Interval = tuple[float, float]

_MOST_DEPTH = 8
# These are monotonic in each operand, and so is rounding. So the extremes lie at the corners.
_ON_FLOATS = {"add", "sub", "mul", "neg", "min", "max", "floor", "ceil", "trunc", "round", "cast"}
_ON_INTEGERS: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": min,
    "max": max,
    "cast": operator.pos,
}


def interval_of(node: Node, of_i64: Callable[[Node], Interval], depth: int = _MOST_DEPTH) -> Interval:
    """`of_i64` bounds the operands of that type."""

    def of(operand: Node) -> Interval:
        return of_i64(operand) if operand.type is I64 else interval_of(operand, of_i64, depth - 1)

    found = None
    if depth and (node.type.is_integer or node.type in (F32, F64)):
        found = _narrowed(node, of)
    anything = _all_of(node.type)
    # An integer that leaves its type has wrapped. A NaN fails the test too.
    return found if found and anything[0] <= found[0] <= found[1] <= anything[1] else anything


def _all_of(type_: Type) -> Interval:
    return (
        (-math.inf, math.inf)
        if type_.is_float
        else (0, 1)
        if type_ is BOOL
        else (type_.lowest, type_.highest)
    )


def _narrowed(node: Node, of: Callable[[Node], Interval]) -> Interval | None:
    match node:
        case nodes.Constant():
            return (Const(node.type, node.bits).number,) * 2
        case nodes.View() | nodes.Reshape() | nodes.Gather():
            return of(node.operands[0])
        case nodes.Apply(op="select"):
            ends = *of(node.operands[1]), *of(node.operands[2])
            return min(ends), max(ends)
        case nodes.Apply() if node.type.is_float or node.operands[0].type.is_float:
            return _of_floats(node, of)
        case nodes.Apply(op="mod") if (divisor := of(node.operands[1]))[0] > 0:
            return 0, divisor[1] - 1
        case nodes.Apply(op="and") if highs := [high for low, high in map(of, node.operands) if low >= 0]:
            return 0, min(highs)
        case nodes.Apply() if node.op in _ON_INTEGERS:
            corners = [_ON_INTEGERS[node.op](*ends) for ends in product(*map(of, node.operands))]
            return min(corners), max(corners)
    return None


def _of_floats(node: nodes.Apply, of: Callable[[Node], Interval]) -> Interval | None:
    source = node.operands[0].type
    if node.op not in _ON_FLOATS or (source.is_float and source not in (F32, F64)):
        return None
    corners = [
        fold(node.op, [Const.of(source, end) for end in ends], node.type).number
        for ends in product(*map(of, node.operands))
    ]
    if any(map(math.isnan, corners)):
        return None
    if node.type.is_integer:
        corners.append(0)  # what a NaN becomes
    return min(corners), max(corners)
