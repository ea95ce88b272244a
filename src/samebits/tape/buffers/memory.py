"""Where nodes lie, and how temporaries share one slab."""

from __future__ import annotations

import heapq
from bisect import insort
from collections.abc import Iterable
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from samebits.ir.types import Type
from samebits.tape.ir.nodes import Shape, Window

ALIGNMENT = 256
_CACHE_LINE, CACHE_WAY = 64, 4096  # bytes
_UNSTAGGERED = 2  # arrays that a cache set has room for anyway
_SMALL, _WORTH_PARTING = 3, 1 << 16  # times smaller than the largest; bytes


@dataclass(eq=False, slots=True)
class Allocation:
    """A row of elements: a temporary, or all that a run's array spans. In use from `first` to `last`."""

    type: Type
    size: int
    first: int = -1
    last: int = -1

    @property
    def nbytes(self) -> int:
        return self.size * self.type.size


class Place(NamedTuple):
    """In elements. An axis of extent 1 has the stride 0."""

    allocation: Allocation
    offset: int
    strides: Shape
    shape: Shape

    @staticmethod
    def new(type_: Type, shape: Shape) -> Place:
        return Place(Allocation(type_, prod(shape)), 0, _c_strides(shape), shape)

    @staticmethod
    def along(type_: Type, shape: Shape, axis: int) -> Place:
        """A new one, in which this axis varies fastest."""
        per_line = _CACHE_LINE // type_.size
        row = (
            -(-shape[axis] // per_line) | 1
        ) * per_line  # an odd number of lines, so that rows use all sets
        padded = (*shape[:axis], *shape[axis + 1 :], row)
        *strides, fastest = _c_strides(padded)
        return Place(Allocation(type_, prod(padded)), 0, (*strides[:axis], fastest, *strides[axis:]), shape)

    @staticmethod
    def rows_from(type_: Type, shape: Shape, start: int, count: int) -> Place:
        """A new one, with room for only so many positions on the first axis."""
        strides = _c_strides(shape)
        return Place(Allocation(type_, count * strides[0]), -start * strides[0], strides, shape)

    @property
    def is_contiguous(self) -> bool:
        return self.strides == _c_strides(self.shape)

    @property
    def repeats(self) -> bool:
        return any(extent > 1 and not stride for extent, stride in zip(self.shape, self.strides, strict=True))

    def through(self, window: Window, shape: Shape) -> Place:
        offset, strides = self.offset, [0] * len(shape)
        for (start, step, along), stride in zip(window, self.strides, strict=True):
            offset += start * stride
            if step:
                strides[along] += step * stride
        return Place(self.allocation, offset, tuple(strides), shape)

    def reshaped(self, shape: Shape) -> Place | None:
        if self.is_contiguous:
            return Place(self.allocation, self.offset, _c_strides(shape), shape)
        model = np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), self.shape, self.strides)
        try:
            strides = model.reshape(shape, copy=False).strides
        except ValueError:
            return None
        return Place(
            self.allocation,
            self.offset,
            tuple(s * (n > 1) for s, n in zip(strides, shape, strict=True)),
            shape,
        )


def _c_strides(shape: Shape) -> Shape:
    return tuple([prod(shape[axis + 1 :]) * (extent > 1) for axis, extent in enumerate(shape)])


def lay_out(allocations: Iterable[Allocation]) -> tuple[dict[Allocation, int], int]:
    """Each temporary's offset in the slab, and the slab's size. Those in use at one time do not overlap.

    A small one that lives long can split the gap that a large one needs, so the two kinds may lie apart.
    """
    listed = list(allocations)
    offsets, size = _by_best_fit(listed)
    least = max((each.nbytes for each in listed), default=0) // _SMALL
    if least < _WORTH_PARTING:
        return offsets, size
    large, middle = _by_best_fit(each for each in listed if each.nbytes >= least)
    small, rest = _by_best_fit(each for each in listed if each.nbytes < least)
    if middle + rest + least > size:
        return offsets, size
    return large | {each: middle + offset for each, offset in small.items()}, middle + rest


def _by_best_fit(allocations: Iterable[Allocation]) -> tuple[dict[Allocation, int], int]:
    offsets: dict[Allocation, int] = {}
    gaps: list[tuple[int, int]] = []  # sorted, and none touches another
    in_use: list[tuple[int, int, int]] = []
    top = 0
    for allocation in sorted(allocations, key=lambda allocation: (allocation.first, -allocation.nbytes)):
        while in_use and in_use[0][0] < allocation.first:
            _release(gaps, *heapq.heappop(in_use)[1:])
        size = -(-max(allocation.nbytes, 1) // ALIGNMENT) * ALIGNMENT
        if size % CACHE_WAY == 0 and len(in_use) >= _UNSTAGGERED:  # or equal indices would share a cache set
            size += ALIGNMENT
        fitting = [gap for gap in gaps if gap[1] - gap[0] >= size] or [
            gap for gap in gaps[-1:] if gap[1] == top
        ]
        start = top
        if fitting:
            gaps.remove(gap := min(fitting, key=lambda gap: gap[1] - gap[0]))
            start = gap[0]
            if start + size < gap[1]:
                insort(gaps, (start + size, gap[1]))
        top = max(top, start + size)
        offsets[allocation] = start
        heapq.heappush(in_use, (allocation.last, start, start + size))
    return offsets, top


def _release(gaps: list[tuple[int, int]], start: int, stop: int) -> None:
    for gap in [gap for gap in gaps if gap[1] == start or gap[0] == stop]:
        gaps.remove(gap)
        start, stop = min(start, gap[0]), max(stop, gap[1])
    insort(gaps, (start, stop))
