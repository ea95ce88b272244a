"""`grid_sample` and `affine_grid`. An output is the tree over the corners around its point, in C order."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import and_, mul
from typing import NamedTuple

import numpy as np

from samebits.ir.types import I64
from samebits.torch.lowerings.core.axes import clamped, iota
from samebits.torch.lowerings.core.promotion import Tensor, cast, widened
from samebits.torch.lowerings.layers.interpolation import cubic
from samebits.torch.lowerings.table import aten, lowers
from samebits.tracing.core.state import builder
from samebits.tracing.core.tracer import Tracer

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)
_A = -0.75  # the cubic kernel's slope at 1


class _Neighbours(NamedTuple):
    """Along one axis. Each tensor has the axes of the points, and then those of their neighbours."""

    index: Tensor
    is_inside: Tensor
    weight: Tensor
    slope: Tensor  # of the weight, by the grid's coordinate


def _kept_inside(place: Tensor, extent: int, padding: int, aligns_corners: bool) -> tuple[Tensor, Tensor]:
    """The place, and its slope by the one that was given."""
    slope = np.ones_like(place)
    if padding == _REFLECTION and (span := extent - aligns_corners):
        low = 0 if aligns_corners else -0.5
        turns, rest = np.divmod(abs(place - low), span)
        is_odd = turns % 2 == 1
        place, slope = (
            np.where(is_odd, span - rest, rest) + low,
            np.where(is_odd != (place < low), -slope, slope),
        )
    if padding != _ZEROS:
        place, slope = np.clip(place, 0, extent - 1), np.where((place <= 0) | (place >= extent - 1), 0, slope)
    return place, slope


def _cubic_slope(distance: Tensor) -> Tensor:
    x = abs(distance)
    near, far = (3 * (_A + 2) * x - 2 * (_A + 3)) * x, ((3 * x - 10) * x + 8) * _A
    return np.sign(distance) * np.where(x <= 1, near, far)


def _neighbours(
    coordinate: Tensor, extent: int, axes_after: int, mode: int, padding: int, aligns_corners: bool
) -> _Neighbours:
    stretch = (extent - aligns_corners) / 2
    place = (coordinate + 1) * stretch if aligns_corners else ((coordinate + 1) * extent - 1) / 2
    if mode == _CUBIC:
        source = np.floor(place) + cast(iota(4, axes_after) - 1, place.type)
        weight, slope = cubic(place - source, _A), _cubic_slope(place - source)
        source, _ = _kept_inside(source, extent, padding, aligns_corners)
    else:
        place, slope = _kept_inside(place, extent, padding, aligns_corners)
        if mode == _NEAREST:
            source, weight, slope = np.rint(place), np.ones_like(place), np.zeros_like(place)
        else:
            is_next, fraction = iota(2, axes_after) == 1, place - np.floor(place)
            source = np.floor(place) + cast(is_next, place.type)
            weight, slope = np.where(is_next, fraction, 1 - fraction), np.where(is_next, slope, -slope)
    is_inside = (source >= 0) & (source < extent)
    return _Neighbours(clamped(cast(source, I64), extent), is_inside, weight, slope * stretch)


class _Corners:
    """Its tensors broadcast to (samples, channels, *points, *neighbours)."""

    def __init__(self, x: Tensor, grid: Tensor, mode: int, padding: int, aligns_corners: bool) -> None:
        rank = x.ndim - 2
        self.axes, self.spread = tuple(range(-rank, 0)), (..., *[None] * rank)
        coordinates = [widened(grid)[:, None, ..., rank - 1 - axis][self.spread] for axis in range(rank)]
        self.along = [
            _neighbours(coordinates[axis], extent, rank - 1 - axis, mode, padding, aligns_corners)
            for axis, extent in enumerate(x.shape[2:])
        ]
        walks = iota(len(x), 2 * rank + 1), iota(x.shape[1], 2 * rank)
        self.indices = [each.node for each in (*walks, *(each.index for each in self.along))]
        self.is_inside = reduce(and_, (each.is_inside for each in self.along))
        self.values = Tracer(builder().gather(widened(x).node, self.indices))

    def weights(self, sloped: int | None = None) -> Tensor:
        return reduce(
            mul, (each.slope if axis == sloped else each.weight for axis, each in enumerate(self.along))
        )

    def total(self, sloped: int | None = None) -> Tensor:
        return np.where(self.is_inside, self.values * self.weights(sloped), 0).sum(self.axes)


@lowers(aten.grid_sampler_2d.default, aten.grid_sampler_3d.default)
def grid_sampler(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    return _Corners(x, grid, mode, padding, align_corners).total()


@lowers(aten.grid_sampler_2d_backward.default, aten.grid_sampler_3d_backward.default)
def grid_sampler_backward(
    grad: Tensor,
    x: Tensor,
    grid: Tensor,
    mode: int,
    padding: int,
    align_corners: bool,
    output_mask: Sequence[bool],
) -> tuple[Tensor | None, Tensor]:
    b, grad, corners = builder(), widened(grad), _Corners(x, grid, mode, padding, align_corners)
    shares, zeros = grad[corners.spread] * corners.weights(), b.filled(0, grad.type, x.shape)
    of_x = Tracer(b.scatter(zeros, corners.indices, shares.node, "add", corners.is_inside.node))
    of_grid = [(grad * corners.total(axis)).sum(1) for axis in reversed(range(x.ndim - 2))]
    return of_x if output_mask[0] else None, np.stack(of_grid, -1)


def _ticks(extent: int, axes_after: int, aligns_corners: bool, like: Tensor) -> Tensor:
    """From -1 to 1, or the centres of equal cells between those."""
    return cast(2 * iota(extent, axes_after) - (extent - 1), like.type) / max(extent - aligns_corners, 1)


@lowers(aten.affine_grid_generator.default)
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    rank = len(size) - 2
    columns = widened(theta).reshape(len(theta), *(1,) * rank, rank, rank + 1)
    grid = columns[..., rank]
    for axis, extent in enumerate(reversed(size[2:])):
        grid = grid + columns[..., axis] * _ticks(extent, axis + 1, align_corners, columns)
    return grid
