"""Rough sizes and work, by which reverse mode chooses what to save. No choice changes a bit."""

from __future__ import annotations

from collections.abc import Iterable
from math import prod

from samebits.tape.ir import functions, nodes, symbolic
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Node, Shape
from samebits.tape.ir.primitive import Form

LOOSE_BOUND = 1 << 28  # From here on, a bound says nothing about the length.
_TYPICAL_LENGTH = 16
_LINKS_AN_OPERATION = 4  # of a product's chain, which runs in registers
_UNFUSED_WORK = 50  # for each element of an operand


def likely(extent: int) -> int:
    if (high := symbolic.bounds(extent)[1]) < LOOSE_BOUND:
        return max(high, 0)
    guessed = symbolic.substituted(extent, lambda node: getattr(node, "guess", _TYPICAL_LENGTH))
    return max(guessed, _TYPICAL_LENGTH)


def size_of(shape: Shape) -> int:
    return prod(map(likely, shape))


def bytes_of(arrays: Iterable[Node | Form]) -> int:
    return sum(size_of(each.shape) * each.type.size for each in arrays)


def turns_of(node: Node) -> int:
    match node:
        case nodes.Loop():
            return max(likely(integer_of(node.operands[0])), 1)
        case nodes.Sweep() | nodes.Map():
            return max(likely(node.operands[-1].shape[0]), 1)
    return _TYPICAL_LENGTH if isinstance(node, nodes.While) else 1


def work_of(node: Node) -> int:
    """In simple operations on one element."""
    match node:
        case nodes.Apply() if not any(each.type.is_complex for each in (node, *node.operands)):
            types = tuple(each.type for each in node.operands)
            return size_of(node.shape) * functions.work_of(node.op, types, node.type)
        case nodes.Reduce():
            return size_of(node.operands[0].shape)
        case nodes.MatMul():
            return size_of((*node.shape, node.operands[0].shape[-1])) // _LINKS_AN_OPERATION
        case nodes.Scatter():
            return _UNFUSED_WORK * size_of(node.operands[1].shape)
        case nodes.Unfused():
            return _UNFUSED_WORK * sum(size_of(each.shape) for each in node.operands)
        case nodes.Cond() | nodes.Iterated():
            return turns_of(node) * max(sum(map(work_of, tape.nodes)) for tape in node.tapes())
    return 0
