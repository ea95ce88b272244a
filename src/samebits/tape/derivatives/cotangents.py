"""The running sums of reverse mode, and the transposes of reading part of an array."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

from samebits.tape.derivatives.gathers import as_windows, is_injective
from samebits.tape.derivatives.sums import plus, summed, zeros_like
from samebits.tape.ir import nodes, symbolic, windows
from samebits.tape.ir.builder import Offsets
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.nodes import Node, Shape, Window

_SMALL_PART = 4  # times smaller than its array


class CotangentSums:
    """The cotangent of each node so far. Parts wait for a whole one, so that they can be added in place."""

    def __init__(self, b: PartsBuilder) -> None:
        self._b = b
        self.totals: dict[Node, Node] = {}
        self._waiting: dict[Node, list[Callable[[Node | None], Node]]] = {}

    def __contains__(self, node: Node) -> bool:
        return node in self.totals or node in self._waiting

    def add(self, node: Node, cotangent: Node) -> None:
        self.set(node, plus(self._b, self.totals.get(node), cotangent))

    def set(self, node: Node, total: Node) -> None:
        """`total` includes the one so far."""
        for add in self._waiting.pop(node, ()):
            total = add(total)
        self.totals[node] = total

    def pop(self, node: Node) -> Node | None:
        total = self.totals.pop(node, None)
        for add in self._waiting.pop(node, ()):
            total = add(total)
        return total

    def _add_part(self, node: Node, add: Callable[[Node | None], Node]) -> None:
        if node in self.totals:
            self.totals[node] = add(self.totals[node])
        else:
            self._waiting.setdefault(node, []).append(add)

    def add_in_window(self, node: Node, whole: Node, window: Window, offsets: Offsets, part: Node) -> None:
        """The transpose of a view. `whole` is the node's value."""
        self._add_part(node, partial(_in_window, self._b, whole, window, offsets, part))

    def add_at_indices(self, node: Node, whole: Node, indices: Sequence[Node], part: Node) -> None:
        """The transpose of a gather."""
        views = as_windows(self._b, whole.shape, indices, part)
        if views is None:
            self._add_part(node, partial(_at_indices, self._b, whole, indices, part))
        for window, cotangent in views or ():
            self.add_in_window(node, whole, window, {}, cotangent)


def _at_indices(
    b: PartsBuilder, whole: Node, indices: Sequence[Node], part: Node, total: Node | None
) -> Node:
    """The sum at each place is exact, so it has no order. One of two terms is a plain addition."""
    total = total or zeros_like(b, whole)
    if is_injective(indices, part.shape):
        return b.scatter(total, indices, plus(b, b.gather(total, indices), part), "put")
    return b.scatter(total, indices, part, "add")


def _in_window(
    b: PartsBuilder, whole: Node, window: Window, offsets: Offsets, part: Node, total: Node | None
) -> Node:
    """A small part is added in place, so that reading one element a turn costs as little backwards.

    A large one is padded with zeros, so that the parts of a stencil fuse into one sum.
    """
    window = windows.normal(window, part.shape)
    walked = sorted({axis.along for axis in window if axis.step})
    repeats = [axis for axis, extent in enumerate(part.shape) if axis not in walked and extent != 1]
    kept = [axis for axis in range(len(part.shape)) if axis not in repeats]
    part = summed(b, part, repeats)
    window = tuple(axis._replace(along=kept.index(axis.along)) if axis.step else axis for axis in window)
    is_moved = bool(offsets) or not symbolic.is_static(axis.start for axis in window)
    if total is None or _is_most_of(part.shape, whole.shape, is_moved):
        return plus(b, total, b.update(zeros_like(b, whole), window, part.shape, part, offsets))
    if isinstance(total, nodes.Update) and _is_cleared(b, total, window, part.shape, offsets):
        return b.update(total.operands[0], window, part.shape, part, offsets)
    return b.update(
        total, window, part.shape, plus(b, b.view(total, window, part.shape, offsets), part), offsets
    )


def _is_most_of(part: Shape, whole: Shape, is_moved: bool) -> bool:
    if part == whole:
        return True
    is_fixed = not is_moved and symbolic.is_static(part + whole)
    return is_fixed and _SMALL_PART * prod(part) >= prod(whole) > _SMALL_PART * _SMALL_PART


def _is_cleared(b: PartsBuilder, total: nodes.Update, window: Window, shape: Shape, offsets: Offsets) -> bool:
    """Whether it has just had zeros stored in this window, as it has behind `a[i] += x`."""
    base, value, *_ = total.operands
    return (
        value is zeros_like(b, value)
        and b.update(base, window, shape, b.constant(0, base.type), offsets) is total
    )
