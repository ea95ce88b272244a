"""Transforms that take their lines from a reader, or hand them to a writer."""

from __future__ import annotations

from math import inf, prod
from typing import Any

from samebits.backends.capabilities import SIMD_WORKERS, Capabilities
from samebits.ir.types import Type
from samebits.ops.calls import FusedArray
from samebits.ops.fft import tiling
from samebits.ops.fft.batches import Axis, arranged
from samebits.ops.fft.kernels.butterflies import LARGEST_UNROLLED
from samebits.ops.fft.kernels.lines import Fusion, Layout
from samebits.ops.fft.recipes import Recipe
from samebits.runtime.views import View, address_of, view_in

_SHORTEST = 16  # a shorter line fills no vector
_LONGEST_CONVOLUTION = 1 << 12  # a longer one may go some lines at a time, with a kernel for each turn
_WIDEST_TILE = 16
_FEW_ELEMENTS = 1 << 12  # for which a launch costs more than idle lanes
_CACHED_BYTES = 1 << 18
_MOST_GROWTH = 1.25


def suits(
    recipe: Recipe, shape: tuple[int, ...], axis: int, capabilities: Capabilities, *, is_read: bool
) -> bool:
    """Whether the lines along this axis are as fast if they are fused."""
    if 0 in shape or recipe.length < _SHORTEST or max(recipe.core, _LONGEST_CONVOLUTION) < recipe.size:
        return False
    if is_read and capabilities.execution is not SIMD_WORKERS and recipe.primes[0] > LARGEST_UNROLLED:
        return False  # the first pass reads each element many times
    batch = _batch(shape, axis)
    if len(batch) < 2 or prod(shape) <= _FEW_ELEMENTS:
        return True
    return batch[-1] % _WIDEST_TILE == 0 or batch[-1] > 4 * _WIDEST_TILE  # since the axes cannot merge


def limits(
    recipe: Recipe, shape: tuple[int, ...], type_: Type, axis: int, capabilities: Capabilities
) -> tuple[float, bool, bool]:
    """The bytes that the fused work may move, and whether it may gather, and choose between pieces.

    A CPU's tile that lies across memory is slow to fetch, so there fusing should add little to what it moves.
    """
    own = prod(shape) * type_.size
    if capabilities.execution is not SIMD_WORKERS or prod(shape) <= _FEW_ELEMENTS:
        return inf, True, True
    lines, lanes = max(_batch(shape, axis), default=1), tiling.lanes_of(capabilities, type_.part.size)
    fits = tiling.fits_lanes(recipe, lines, lanes)
    is_along = fits and prod(shape[axis:]) == shape[axis]
    return inf if is_along or own <= _CACHED_BYTES else _MOST_GROWTH * own, False, fits


def _batch(shape: tuple[int, ...], axis: int) -> list[int]:
    return [extent for other, extent in enumerate(shape, -len(shape)) if other != axis and extent > 1]


class StandIn:
    """A fused array, with a `view` that stands for it while lines are cut and arranged.

    The view has no memory. A gap follows each axis, so that an address or a stride tells the index.
    """

    def __init__(self, array: FusedArray, table: View) -> None:
        self._array, self._table = array, table
        axes = [axis for axis, extent in enumerate(array.shape) if extent > 1]
        steps = dict(zip(axes, array.steps, strict=True))
        order = axes[::-1] if 0 in array.steps else sorted(axes, key=lambda axis: abs(steps[axis]))
        strides, stride = [0] * len(array.shape), array.dtype.itemsize
        for axis in order:
            strides[axis], stride = stride, stride * (array.shape[axis] + 1)
        self.view = view_in(table, 0, array.shape, tuple(strides), array.dtype)
        self._axes = axes

    def _index(self, distance: int) -> tuple[int, ...]:
        return tuple(distance // self.view.strides[axis] % (self.view.shape[axis] + 1) for axis in self._axes)

    def arranged(self, lines: View, axes: list[Axis], side: int, lanes: int | None) -> tuple[Any, Layout]:
        """As `batches.arranged`, for lines of the view."""
        parts = self.view.itemsize // lines.itemsize
        view, layout = arranged(lines, axes, side, lanes and lanes * parts)
        moves = map(self._index, [*(axis.strides[side] for axis in axes), *lines.strides[-2:]])
        origin = self._index(address_of(lines) - address_of(self.view))
        fusion = Fusion(self._array.function, parts, origin, tuple(zip(*moves, strict=True)))
        shaper = view_in(self._table, 0, view.shape, (0,) * view.ndim, view.dtype)
        return (shaper, self._array.operands), layout._replace(fusion=fusion)
