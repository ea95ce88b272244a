"""The operands of a product: views, or matrices that a reader computes or a writer consumes."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

import numpy as np

from samebits.frontend import ConstArg
from samebits.ops.calls import FusedArray
from samebits.ops.products.kernels.fused import FusedArgument
from samebits.precedents import chosen, least, varies
from samebits.runtime.views import View, view_in

_SHRINKINGS = 0, -1 / 4, 1 / 3, 2 / 3, 1  # as powers of the greatest


class FusedMatrices(NamedTuple):
    """As much of a view as choosing a kernel needs."""

    array: FusedArray
    shape: tuple[int, ...]
    axes: tuple[int, ...]  # for each axis of the function's index, the one that it follows, from the end

    @staticmethod
    def of(array: FusedArray) -> FusedMatrices:
        axes = (axis for axis, extent in enumerate(array.shape, -len(array.shape)) if extent > 1)
        return FusedMatrices(array, array.shape, tuple(axes))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        steps = dict(zip(self.axes, self.array.steps, strict=True))
        return tuple(steps.get(axis, 0) * self.itemsize for axis in range(-len(self.shape), 0))

    @property
    def mT(self) -> FusedMatrices:
        *batch, height, width = self.shape
        axes = tuple({-1: -2, -2: -1}.get(axis, axis) for axis in self.axes)
        return FusedMatrices(self.array, (*batch, width, height), axes)

    def squeeze(self, dropped: tuple[int, ...]) -> FusedMatrices:
        """Without these axes, which count from the end."""
        shape = tuple(n for axis, n in enumerate(self.shape, -len(self.shape)) if axis not in dropped)
        axes = tuple(axis + sum(each > axis for each in dropped) for axis in self.axes)
        return FusedMatrices(self.array, shape, axes)

    def argument(self) -> FusedArgument:
        array = self.array
        shaper = view_in(array.operands[0], 0, self.shape, (0,) * len(self.shape), np.dtype(np.uint8))
        return FusedArgument(shaper, array.operands, *map(ConstArg, (array.function, self.axes, array.dtype)))


class Product(NamedTuple):
    """Operands with the batch axes of `out`."""

    a: Any  # a view, or `FusedMatrices`
    b: Any
    out: Any
    mode: int

    @property
    def arguments(self) -> list[Any]:
        return [each.argument() if isinstance(each, FusedMatrices) else each for each in self]

    @property
    def is_fused(self) -> bool:
        return any(isinstance(each, FusedMatrices) for each in self)

    @property
    def matrices(self) -> int:
        return int(prod(self.out.shape[:-2]))

    def transposed(self) -> Product:
        """The same chains, since the factors of an `fma` commute."""
        return Product(self.b.mT, self.a.mT, self.out.mT, self.mode)

    def oriented(self, least_width: int) -> Product:
        """With its long side as the columns if it is narrow, and else with the rows of `out` along memory."""
        height, width = self.out.shape[-2:]
        is_narrow = any(extent < least_width and not varies(extent) for extent in (height, width))
        turn = is_column_major(self.out)
        if is_narrow:
            turn = (varies(width), width) < (varies(height), height)
        elif min(least(height), least(width)) < least_width <= max(least(height), least(width)):
            turn = least(width) < least(height)
        return self.transposed() if chosen("turned", turn) else self


class Extents(NamedTuple):
    """Of a product."""

    matrices: int
    height: int
    width: int
    length: int

    @staticmethod
    def of(a: View | FusedMatrices, out: View | FusedMatrices) -> Extents:
        *batch, height, width = out.shape
        return Extents(prod(batch), height, width, a.shape[-1])

    def samples(self) -> list[Extents]:
        """In a rehearsal: these, and those at larger and smaller sizes, down to the least."""
        ratios = [least(each) / each for each in self]
        return [
            Extents(*(round(each * ratio**power) for each, ratio in zip(self, ratios, strict=True)))
            for power in _SHRINKINGS
        ]


def is_column_major(x: View | FusedMatrices) -> bool:
    """Whether the next element in memory is in the next row."""
    return x.shape[-1] == 1 or (x.shape[-2] > 1 and abs(x.strides[-2]) < abs(x.strides[-1]))


def has_packed_rows(x: View) -> bool:
    return x.shape[-1] == 1 or x.strides[-1] == x.itemsize
