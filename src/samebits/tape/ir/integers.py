"""Read a tape's i64 scalars as symbolic integers, which says how they are bounded and related."""

from __future__ import annotations

from math import prod

from samebits.ir.types import I64
from samebits.tape.ir import nodes, symbolic
from samebits.tape.ir.intervals import interval_of
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.symbolic import bounds, variable

_MOST_DEPTH = 24  # of an expression, past which a part counts as unknown
_MOST_TERMS, _MOST_NESTING = 8, 4
_MOST_ROOM = 1 << 40


def integer_of(node: Node, depth: int = _MOST_DEPTH) -> int:
    """For an array, all that is kept are the bounds of its elements."""
    if node.integer is None:
        number = _read(node, depth - 1) if depth else None
        low, high = (I64.lowest, I64.highest) if number is None else bounds(number)
        if low < I64.lowest or high > I64.highest:  # it may have wrapped
            number, low, high = None, I64.lowest, I64.highest
        if number is None or not _is_simple(number) or (node.shape and low < high):
            number = variable(node, low, high)
        node.integer = number
    return node.integer


def _is_simple(number: int) -> bool:
    return len(symbolic.terms_of(number)) <= _MOST_TERMS and symbolic.depth_of(number) <= _MOST_NESTING


def range_of(node: Node, depth: int = _MOST_DEPTH) -> tuple[int, int]:
    low, high = bounds(integer_of(node, depth))
    return max(low, I64.lowest), min(high, I64.highest)


def _read(node: Node, depth: int) -> int | None:
    match node:
        case nodes.Constant():
            return I64.wrap(node.bits)
        case nodes.Capacity():
            return variable(node, 1, _MOST_ROOM)
        case nodes.Iota():
            return variable(node, 0, node.shape[0] - 1)
        case nodes.Check():
            return integer_of(node.operands[0], depth)
        case nodes.Bounded():
            return variable(node, *(integer_of(each, depth) for each in node.operands[1:]))
        case nodes.View() | nodes.Reshape() | nodes.Gather():
            return variable(node, *bounds(integer_of(node.operands[0], depth)))
        case nodes.Reduce():
            return _reduced(node, depth)
        case nodes.Apply(op="cast") if node.operands[0].type is not I64:
            low, high = interval_of(node, lambda operand: range_of(operand, depth))
            return variable(node, int(low), int(high))
        case nodes.Apply() if node.operands[-1].type is I64:
            return _applied(node, *(integer_of(each, depth) for each in node.operands if each.type is I64))
    return None


def _reduced(node: nodes.Reduce, depth: int) -> int | None:
    (x,) = node.operands
    count = prod(x.shape[axis] for axis in node.axes)
    if node.op.startswith("arg"):
        return variable(node, 0, symbolic.larger(count - 1, 0))
    low, high = bounds(integer_of(x, depth))
    if node.op == "add":
        return variable(node, min(low, 0) * count, max(high, 0) * count)
    return variable(node, low, high) if node.op in ("min", "max") and symbolic.at_most(1, count) else None


def _applied(node: nodes.Apply, *args: int) -> int | None:
    one, other = args[0], args[-1]
    (low, high), (least, most) = bounds(one), bounds(other)
    match node.op:
        case "add":
            return one + other
        case "sub":
            return one - other
        case "neg":
            return -one
        case "abs":
            return abs(one)
        case "min" | "max" | "mul":
            return symbolic.combined(node.op, one, other)
        case "floordiv" if least > 0 or most < 0:
            return one // other
        case "shr" if least == most and 0 <= least < I64.bits:
            return one // (1 << least)
        case "shl" if low >= 0 and 0 <= least <= most < I64.bits:
            return one * (1 << least) if least == most else variable(node, low << least, high << most)
        case "shr" | "floordiv" if least >= 0:
            return variable(node, min(low, 0), max(high, 0))
        case "mod" if least > 0:
            return variable(node, 0, other - 1)
        case "and" if low >= 0 or least >= 0:
            return variable(node, 0, min(end for start, end in ((low, high), (least, most)) if start >= 0))
        case "or" | "xor" if low >= 0 and least >= 0:
            return variable(node, 0, (1 << max(high, most).bit_length()) - 1)
        case "select":
            return variable(node, symbolic.smaller(one, other), symbolic.larger(one, other))
    return None
