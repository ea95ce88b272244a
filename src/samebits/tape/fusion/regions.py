"""The parts of an array that accesses may touch."""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd, prod

from samebits.tape.fusion.terms import Index, Term, TermKind, parts_of
from samebits.tape.ir import nodes, windows
from samebits.tape.ir.nodes import Shape

Box = tuple[tuple[int, int], ...]  # a start and a stop on each axis

_MOST_BOXES = 12


def whole(shape: Shape) -> Box:
    return tuple([(0, extent) for extent in shape])


def box_of(index: Index, shape: Shape) -> Box:
    """An index is in range wherever it is used, whatever its terms could be elsewhere."""
    return tuple([(max(term.low, 0), min(term.high + 1, n)) for term, n in zip(index, shape, strict=True)])


def shape_of(box: Box) -> Shape:
    return tuple([max(stop - start, 0) for start, stop in box])


def volume(box: Box) -> int:
    return prod(shape_of(box))


def hull(one: Box, other: Box) -> Box:
    return tuple([(min(a[0], b[0]), max(a[1], b[1])) for a, b in zip(one, other, strict=True)])


def meet(one: Box, other: Box) -> bool:
    return all(a[0] < b[1] and b[0] < a[1] for a, b in zip(one, other, strict=True))


def are_apart(one: Index, other: Index) -> bool:
    """Whether no thread's index is any thread's other index."""
    return any(map(_never_equal, one, other))


def _never_equal(a: Term, b: Term) -> bool:
    if a.high < b.low or b.high < a.low:
        return True
    (first, own), (second, others) = parts_of(a), parts_of(b)
    factors = {(atom, atom.varies): factor for atom, factor in own}
    for atom, factor in others:  # only what all threads share can cancel
        factors[atom, False] = factors.get((atom, False), 0) - factor
    step = gcd(*factors.values())
    return bool((first - second) % step if step else first - second)


def trails_by_at_most(read: Index, written: Index, distance: int) -> bool:
    """Whether a thread reads nothing that threads further back than this on the first axis write."""
    for one, other in zip(read, written, strict=True):
        (at, own), (to, others) = parts_of(one), parts_of(other)
        steps = list(others)
        if len(steps) == 1 and list(own) == steps:
            atom, step = steps[0]
            if atom.kind is TermKind.POSITION and atom.data == 0:
                return (to - at) / step <= distance
    return are_apart(read, written)


def covered_by(update: nodes.Update) -> Box | None:
    """The box that a store fills, if it is one."""
    walked = [axis.along for axis in update.window if axis.step]
    if update.moved or len(set(walked)) < len(walked) or any(abs(axis.step) > 1 for axis in update.window):
        return None
    touched = (windows.positions(axis, update.operands[1].shape) for axis in update.window)
    return tuple((each[0], each[-1] + 1) for each in touched)


def outside(shape: Shape, boxes: Sequence[Box]) -> list[Box]:
    """A few boxes that hold all that these leave out."""
    left = [whole(shape)]
    for box in boxes:
        smaller = [piece for each in left for piece in _without(each, box)]
        if len(smaller) <= _MOST_BOXES:
            left = smaller
    return left


def _without(box: Box, hole: Box) -> list[Box]:
    if not meet(box, hole):
        return [box]
    pieces, rest = [], list(box)
    for axis, ((start, stop), (low, high)) in enumerate(zip(box, hole, strict=True)):
        for part in ((start, low), (high, stop)):
            if part[0] < part[1]:
                pieces.append((*rest[:axis], part, *rest[axis + 1 :]))
        rest[axis] = max(start, low), min(stop, high)
    return pieces
