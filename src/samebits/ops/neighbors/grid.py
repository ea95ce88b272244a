"""`neighbor_grid`."""

from __future__ import annotations

import reprlib
from typing import Any, NamedTuple

import numpy as np

from samebits.ir.float_mode import default_float_mode
from samebits.ops.calls import Call
from samebits.ops.fold.scans import scan_into
from samebits.ops.neighbors.kernels import building
from samebits.ops.neighbors.kernels.cells import LEAST_BUCKETS
from samebits.ops.options import OptionChecks
from samebits.ops.replay import replayed
from samebits.ops.sorting.ordering import argsort_into, order_of
from samebits.runtime.array import operand_view_of
from samebits.runtime.devices import DeviceLike

MOST_POINTS = 1 << 30
# By the size of a coordinate. The squares of these lengths are far from overflow and from underflow.
LENGTHS = {4: (1e-15, 1e15), 8: (1e-140, 1e140)}


class NeighborGrid(NamedTuple):
    """Points sorted by cell, for `sb.neighbors`."""

    order: Any  # the points' indices, with those of a cell together
    positions: Any  # in that order, and within half a period of 0
    starts: Any  # of each bucket in that order, and then the number of points
    spreads: Any  # for each axis but the last, how far a step moves in the table, in 2**32ths of it
    radius: Any
    period: tuple[Any, ...]  # for each axis, a length in the points' type or None


def neighbor_grid(points: Any, radius: Any, period: Any = None, *, device: DeviceLike = None) -> NeighborGrid:
    """A kernel's argument in which `sb.neighbors` finds the rows of `points` within `radius` of a position.

    `period` is the length after which space repeats: one for all axes, or one or None for each.

    >>> @sb.kernel
    ... def mark_near(grid, p, near):
    ...     for j in sb.neighbors(grid, p[0]):
    ...         near[j] = True
    >>> points, near = np.array([[0.5, 0.0], [5.0, 0.0], [9.5, 0.0]]), np.zeros(3, bool)
    >>> grid = sb.ops.neighbor_grid(points, 1.0, period=10.0)
    >>> mark_near.launch(grid, np.zeros((1, 2)), near, threads=1)
    >>> print(near)
    [ True False  True]
    """
    checks = OptionChecks("neighbor_grid")
    view = operand_view_of(points, "`points`")
    check_points(checks, view.shape, view.dtype)
    with default_float_mode():  # a period is rounded
        radius = np.float64(checked_length(checks, "radius", radius, view.dtype))
        period = tuple(
            None if each is None else view.dtype.type(checked_length(checks, "period", each, view.dtype))
            for each in periods_of(checks, period, view.shape[1])
        )
    arrays = _sorted_by_cell(points, (float(radius), *(each and float(each) for each in period)), device)
    return NeighborGrid._make((*arrays, radius, period))


def check_points(checks: OptionChecks, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if len(shape) != 2 or shape[1] not in (2, 3):
        raise checks.error(f"`points` has the shape {shape}", "pass an array of shape (n, 2) or (n, 3)")
    if dtype not in (np.float32, np.float64):
        raise checks.error(f"`points` holds {dtype}", "convert it with `.astype` to f32 or f64")
    if shape[0] > MOST_POINTS:
        raise checks.error(f"there are {shape[0]:,} points", f"pass at most {MOST_POINTS:,}")


def checked_length(checks: OptionChecks, name: str, given: Any, dtype: np.dtype[Any]) -> float:
    least, most = LENGTHS[dtype.itemsize]
    length = given.item() if getattr(given, "shape", None) == () else given
    if isinstance(length, bool) or not isinstance(length, int | float) or not least <= length <= most:
        raise checks.error(f"{name}={reprlib.repr(length)} is not valid", advice(dtype))
    return float(length)


def advice(dtype: np.dtype[Any]) -> str:
    least, most = LENGTHS[dtype.itemsize]
    return f"pass a positive number, which for points of {dtype} may be from {least:g} to {most:g}"


def periods_of(checks: OptionChecks, period: Any, axes: int) -> list[Any]:
    if not isinstance(period, tuple | list) and not getattr(period, "ndim", 0):
        return [period] * axes
    if len(period) != axes:
        why = f"`period` has {len(period)} lengths, but the points have {axes} coordinates"
        raise checks.error(why, "pass one length, or one for each axis with None where space does not repeat")
    return list(period)


def shapes_for(shape: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
    """Those of a grid's arrays."""
    buckets = max(1 << (shape[0] - 1).bit_length(), LEAST_BUCKETS)
    return shape[:1], shape, (buckets + 1,), (shape[1] - 1,)


@replayed
def _sorted_by_cell(points: Any, lengths: tuple[Any, ...], device: DeviceLike) -> tuple[Any, ...]:
    """`lengths` has the radius and the periods, as Python's floats, which a replay is keyed by."""
    call = Call("neighbor_grid", device, points=points)
    (points,), (radius, *period) = call.inputs, lengths
    types = np.int32, points.dtype, np.int32, np.uint32
    results = list(map(call.scratch, shapes_for(points.shape), types))
    sort_by_cell(call, points, radius, tuple(each and points.dtype.type(each) for each in period), *results)
    return tuple(map(call.finish, results))


def sort_by_cell(call: Call, points: Any, radius: Any, period: tuple[Any, ...], *results: Any) -> None:
    order, positions, starts, spreads = results
    count, buckets, given = len(points), len(starts) - 1, (points, radius, period)
    keys, sorter = call.scratch(count, np.uint32), call.scratch(count, np.int64)
    if count:
        call.launch(building.choose_spreads, *given, buckets, spreads, groups=1, group_size=building.SAMPLES)
    else:
        call.fill(spreads, 0)
    call.launch(building.find_buckets, *given, spreads, buckets, keys, threads=count)
    argsort_into(call, keys, sorter, order_of(keys.dtype))
    call.fill(starts, 0)
    call.launch(building.gather, points, period, keys, sorter, order, positions, starts, threads=count)
    scan_into(call, starts, starts, "max")
