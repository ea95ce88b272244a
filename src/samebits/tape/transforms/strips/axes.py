"""Follow an axis back through a node, where each slice of the node needs only that slice of its operands."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from math import prod
from operator import mul

from samebits.tape.fusion.lowering import Lowering
from samebits.tape.fusion.terms import Terms
from samebits.tape.ir import nodes
from samebits.tape.ir.nodes import Node, Shape
from samebits.tape.primitives.narrow_products import NarrowProduct


def is_along_lines(node: Node) -> bool:
    """Whether it is a call, such as a sort's, that takes each line of one operand apart from the others."""
    return isinstance(node, nodes.PrimitiveCall) and node.primitive.line_axis is not None


def is_product(node: Node) -> bool:
    """Whether it is a matrix product, the call of one in narrow types, or that call's result."""
    call = node.operands[0] if isinstance(node, nodes.Result) else node
    return isinstance(node, nodes.MatMul) or is_product_call(call)


def is_product_call(node: Node) -> bool:
    return isinstance(node, nodes.PrimitiveCall) and isinstance(node.primitive, NarrowProduct)


def order_of(product: Node) -> str:
    call = product.operands[0]
    return str(vars(call.primitive)["order"]) if isinstance(call, nodes.PrimitiveCall) else "serial"


def operands_of(node: Node) -> Sequence[Node]:
    """The result of a product's call stands for the call."""
    return node.operands[0].operands if isinstance(node, nodes.Result) and is_product(node) else node.operands


def shape_of(node: Node) -> Shape:
    """A call along lines counts as having its operand's axes, and that of a product has its result's."""
    if isinstance(node, nodes.PrimitiveCall) and is_product(node):
        return node.results[0].shape
    return node.operands[0].shape if is_along_lines(node) else node.shape


def operand_axes(node: Node, axis: int) -> Sequence[int | None] | None:
    """The axis of each operand that runs along one of the node's. An operand with none is needed whole."""

    def broadcast(operand: Node) -> int | None:
        own = axis - len(shape_of(node)) + len(operand.shape)
        return own if own >= 0 and operand.shape[own] > 1 else None

    match node:
        case nodes.Apply():
            return list(map(broadcast, node.operands))
        case nodes.Gather():
            return [_walked_by(node, axis), *map(broadcast, node.operands[1:])]
        case _ if is_product(node):
            (left, right), place = map(broadcast, operands_of(node)), axis - len(shape_of(node))
            return [None if place == -1 else left, None if place == -2 else right]
        case nodes.PrimitiveCall() | nodes.Result():
            call = node.operands[0] if isinstance(node, nodes.Result) else node
            line = call.primitive.line_axis if isinstance(call, nodes.PrimitiveCall) else None
            return None if line in (None, axis - len(shape_of(call))) else [axis]
        case nodes.Reduce():
            return [[own for own in range(len(node.operands[0].shape)) if own not in node.axes][axis]]
        case nodes.Reshape():  # axes start together if as many positions come before each
            shape, before = node.operands[0].shape, prod(node.shape[:axis])
            starts = [
                own for own, size in enumerate(accumulate(shape, mul)) if size == before * shape[own] > before
            ]
            return starts or None
        case nodes.View(moved=()):
            walked = [own for own, each in enumerate(node.window) if each.step and each.along == axis]
            if not walked:
                return [None]
            is_whole = (
                node.window[walked[0]].step == 1 and node.operands[0].shape[walked[0]] == node.shape[axis]
            )
            return walked if is_whole and len(walked) == 1 else None
    return None


def combined_axes(node: Node) -> Sequence[int] | None:
    """The axis of each operand along which a product, or a reduction of one axis, runs."""
    if is_product(node):
        left, right = operands_of(node)
        return [len(left.shape) - 1, len(right.shape) - 2]
    return node.axes if isinstance(node, nodes.Reduce) and len(node.axes) == 1 else None


def positional_lowering() -> Lowering:
    """One that follows only arithmetic on positions."""
    return Lowering(Terms(), _Opaque(), lambda _: False)


def _walked_by(gather: nodes.Gather, axis: int) -> int | None:
    """The source's axis whose index is just the position on this one, as in `z[arange(n), labels]`."""
    lowering, (source, *indices) = positional_lowering(), gather.operands
    own = lowering.terms.positions(gather.shape)
    for place, index in enumerate(indices):
        is_alike = source.shape[place] == gather.shape[axis] == index.size
        if is_alike and lowering.value(index, lowering.fitted(own, index.shape)) is own[axis]:
            return place
    return None


class _Opaque:
    """The nodes that are more than arithmetic on positions."""

    def __contains__(self, node: object) -> bool:
        return not isinstance(node, nodes.Apply | nodes.View | nodes.Iota | nodes.Check | nodes.Bounded)
