"""The running sums of reverse mode, and the transposes of reading part of an array."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod

from samebits.tape.derivatives.sums import plus, summed, zeros_like
from samebits.tape.ir import nodes, symbolic
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.nodes import Node, Shape, Window

_SMALL_PART = 4  # times smaller than its array


def added_in_window(
    b: PartsBuilder, total: Node | None, whole: Node, window: Window, offsets: Mapping[int, Node], part: Node
) -> Node:
    """`total`, plus the transpose of a view of `whole`.

    A small part is added in place, so that a loop which reads one element a turn costs as little backwards.
    A large one is padded with zeros, so that the parts of a stencil fuse into one sum.
    """
    walked = sorted({axis.along for axis in window if axis.step})
    repeats = [axis for axis, extent in enumerate(part.shape) if axis not in walked and extent != 1]
    kept = [axis for axis in range(len(part.shape)) if axis not in repeats]
    part = summed(b, part, repeats)
    window = tuple(axis._replace(along=kept.index(axis.along)) if axis.step else axis for axis in window)
    if total is None or _is_most_of(part.shape, whole.shape, offsets):
        return plus(b, total, b.update(zeros_like(b, whole), window, part.shape, part, offsets))
    if isinstance(total, nodes.Update) and _is_cleared(b, total, window, part.shape, offsets):
        return b.update(total.operands[0], window, part.shape, part, offsets)
    return b.update(
        total, window, part.shape, plus(b, b.view(total, window, part.shape, offsets), part), offsets
    )


def _is_most_of(part: Shape, whole: Shape, offsets: Mapping[int, Node]) -> bool:
    if part == whole:
        return True
    is_fixed = not offsets and symbolic.is_static(part + whole)
    return is_fixed and _SMALL_PART * prod(part) >= prod(whole) > _SMALL_PART * _SMALL_PART


def _is_cleared(
    b: PartsBuilder, total: nodes.Update, window: Window, shape: Shape, offsets: Mapping[int, Node]
) -> bool:
    """Whether it has just had zeros stored in this window, as it has behind `a[i] += x`."""
    base, value, *_ = total.operands
    return (
        value is zeros_like(b, value)
        and b.update(base, window, shape, b.constant(0, base.type), offsets) is total
    )


def added_at_indices(
    b: PartsBuilder, total: Node | None, whole: Node, indices: Sequence[Node], part: Node
) -> Node:
    """`total`, plus the transpose of a gather from `whole`. The sum is exact, so it has no order."""
    return b.scatter(total or zeros_like(b, whole), indices, part, "add")
