"""Find the gathers whose indices follow from positions, and whose transposes therefore need no scatter.

y = roll(x, 1)                    ->    gx += roll(gy, -1)
y[i, k] = x[i + k], for k < 2     ->    gx[:-1] += gy[:, 0]; gx[1:] += gy[:, 1]
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from samebits.tape.ir import nodes
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Axis, Node, Shape, Window
from samebits.tape.ir.symbolic import is_static

_MOST_WINDOWS = 64


class _Affine(NamedTuple):
    """`start`, plus a step for each position on some axes, which count from the end."""

    start: int
    steps: dict[int, int]

    def plus(self, other: _Affine, factor: int) -> _Affine:
        steps = {axis: self.steps.get(axis, 0) + factor * step for axis, step in other.steps.items()}
        steps = {axis: step for axis, step in (self.steps | steps).items() if step}
        return _Affine(self.start + factor * other.start, steps)


_ZERO = _Affine(0, {})

_Piece = tuple[list[_Affine], Node]  # indices, and the cotangent of what they gather


def _affine(index: Node) -> _Affine | None:
    if not index.shape or isinstance(index, nodes.Constant):
        return _Affine(integer_of(index), {})
    if isinstance(index, nodes.Iota):
        return _Affine(0, {-1: 1})
    if isinstance(index, nodes.Bounded | nodes.Check):
        return _affine(index.operands[0])
    if isinstance(index, nodes.View) and not index.moved and (inner := _affine(index.operands[0])):
        total = _Affine(inner.start, {})
        for axis, factor in inner.steps.items():
            start, step, along = index.window[axis]
            total = total.plus(_Affine(start, {along - len(index.shape): step}), factor)
        return total
    if isinstance(index, nodes.Apply) and index.op in ("add", "sub", "mul"):
        if (one := _affine(index.operands[0])) and (other := _affine(index.operands[1])):
            if index.op != "mul":
                return one.plus(other, 1 if index.op == "add" else -1)
            one, other = (other, one) if other.steps else (one, other)
            return None if other.steps or not is_static([other.start]) else _ZERO.plus(one, other.start)
    return None


def _inside(index: Node, op: str, bound: int) -> Node | None:
    """The first operand, if it is this op of that and this bound."""
    if isinstance(index, nodes.Bounded):
        return _inside(index.operands[0], op, bound)
    if isinstance(index, nodes.Apply) and index.op == op and _affine(index.operands[1]) == (bound, {}):
        return index.operands[0]
    return None


def is_injective(indices: Sequence[Node], shape: Shape) -> bool:
    """Whether no two elements are gathered from one place, as in `x[np.arange(n), labels]`."""
    walked = {axis for each in map(_affine, indices) if each and len(each.steps) == 1 for axis in each.steps}
    return all(extent == 1 or axis in walked for axis, extent in enumerate(shape, -len(shape)))


def as_windows(
    b: Builder, source: Shape, indices: Sequence[Node], g: Node
) -> list[tuple[Window, Node]] | None:
    """Views of the source, each with its cotangent, that together are a gather. Starts may be symbolic."""
    wrapped = [_inside(index, "mod", extent) for index, extent in zip(indices, source, strict=True)]
    clamped = [
        (capped := _inside(index, "max", 0)) and _inside(capped, "min", extent - 1)
        for index, extent in zip(indices, source, strict=True)
    ]
    plain = [one or other or index for one, other, index in zip(wrapped, clamped, indices, strict=True)]
    forms = [form for form in map(_affine, plain) if form]
    if len(forms) < len(indices) or not is_static(source + g.shape):
        return None
    uses = Counter(axis for form in forms for axis in form.steps)
    for at, (start, steps) in enumerate(forms):
        if wrapped[at] or clamped[at]:
            if [(step, uses[axis]) for axis, step in steps.items()] != [(1, 1)]:
                return None
            if not (g.shape[min(steps)] == source[at] if wrapped[at] else is_static([start])):
                return None
    masked = g
    for at in (at for at, each in enumerate(wrapped) if each):
        start, steps = forms[at]
        g, forms[at] = b.shift(g, b.integer(start), min(steps) + len(g.shape), "wrap"), _Affine(0, steps)
    pieces = [(forms, g)]
    for at in (at for at, each in enumerate(clamped) if each):
        has_edges = not _is_zero_outside(b, masked, plain[at], source[at])
        pieces = [each for piece in pieces for each in _unclamped(b, piece, at, source[at], has_edges)]
    return _unrolled(b, pieces)


def _is_zero_outside(b: Builder, g: Node, index: Node, extent: int) -> bool:
    """As it is behind a shift whose edge is "zero"."""
    inside = b.op("and", b.op("le", 0, index), b.op("lt", index, extent))
    is_select = isinstance(g, nodes.Apply) and g.op == "select"
    return is_select and g.operands[::2] == (inside, b.constant(0, g.type))


def _unclamped(b: Builder, piece: _Piece, at: int, extent: int, has_edges: bool) -> list[_Piece]:
    """The positions before the source's axis, those on it, and those after it."""
    forms, g = piece
    start, steps = forms[at]
    axis = min(steps) + len(g.shape)
    first, last = (min(max(edge - start, 0), g.shape[axis]) for edge in (0, extent))
    runs = [(first, last, _Affine(start + first, steps))]
    runs += [(0, first, _ZERO), (last, g.shape[axis], _Affine(extent - 1, {}))] if has_edges else []
    return [
        ([*forms[:at], form, *forms[at + 1 :]], b.index(g, *[slice(None)] * axis, slice(low, high)))
        for low, high, form in runs
        if low < high
    ]


def _unrolled(b: Builder, pieces: Sequence[_Piece]) -> list[tuple[Window, Node]] | None:
    """Where an index walks several axes, each position on the shorter ones gets a window of its own."""
    found = []
    for forms, g in pieces:
        rank = len(g.shape)
        short = sorted({axis for _, steps in forms for axis in sorted(steps, key=g.shape.__getitem__)[:-1]})
        if len(pieces) * prod(g.shape[axis] for axis in short) > _MOST_WINDOWS:
            return None
        for positions in product(*(range(g.shape[axis]) for axis in short)):
            fixed, window = dict(zip(short, positions, strict=True)), []
            for start, steps in forms:
                start += sum(step * fixed.get(axis, 0) for axis, step in steps.items())
                long = [Axis(start, step, axis + rank) for axis, step in steps.items() if axis not in fixed]
                window.append(long[0] if long else Axis(start))
            key = (
                slice(fixed[axis], fixed[axis] + 1) if axis in fixed else slice(None)
                for axis in range(-rank, 0)
            )
            found.append((tuple(window), b.index(g, *key)))
    return found
