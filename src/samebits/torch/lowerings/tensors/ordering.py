"""Sorts and selection by rank. All are stable: equal elements keep their order, and NaN is the largest."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from samebits.ir.types import I64
from samebits.tape.primitives.sorting import TopK
from samebits.torch.lowerings.core.axes import (
    along,
    axis_of,
    expanded,
    flat,
    gathered,
    indices_along,
    positions,
    reshaped,
    with_an_axis,
)
from samebits.torch.lowerings.core.promotion import Tensor, cast, result_form, widened
from samebits.torch.lowerings.table import aten, lowers
from samebits.torch.lowerings.tensors.reductions import reduced, scanned, total
from samebits.tracing.core.state import builder
from samebits.tracing.core.tracer import Tracer


def picked(x: Tensor, axis: int, places: Tensor) -> Tensor:
    """From each line, the elements at its own places, which are in range."""
    return gathered(x, indices_along(places, axis, places.shape))


def _as_results(*values: Tensor) -> tuple[Tensor, ...]:
    return tuple(reshaped(value, result_form().shape) for value in values)


@lowers(aten.sort.default, aten.sort.stable)
def sort(
    x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> tuple[Tensor, ...]:
    lines, axis = with_an_axis(x, dim)
    if not descending:
        order = np.argsort(lines, axis)
    else:  # reversing twice keeps equal elements in order
        order = lines.shape[axis] - 1 - np.flip(np.argsort(np.flip(lines, axis), axis), axis)
    return _as_results(picked(lines, axis, order), order)


@lowers(aten.topk.default)
def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Tensor, ...]:
    if not x.ndim:
        return x, cast(0, I64)
    return tuple(
        map(Tracer, builder().primitive(TopK(k, axis_of(dim, x.ndim) - x.ndim, bool(largest)), x.node))
    )


@lowers(aten.kthvalue.default)
def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    lines, axis = with_an_axis(x, dim)
    if not 1 <= k <= lines.shape[axis]:
        raise IndexError(f"k={k} is out of range for a dimension of size {lines.shape[axis]}")
    place = along(np.argsort(lines, axis), axis, slice(k - 1, k))
    return _as_results(picked(lines, axis, place), place)


def _middle(skips_nans: bool, lines: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The lower of two middle elements. Unless NaNs are skipped, the first of them wins."""
    length = lines.shape[axis]
    if not length:
        raise IndexError("the median of no elements has no index")
    numbers = total(~np.isnan(widened(lines)), axis, True)
    rank = np.maximum(numbers - 1, 0) // 2
    rank = rank if skips_nans else np.where(numbers < length, numbers, rank)
    place = picked(np.argsort(lines, axis), axis, rank)
    return picked(lines, axis, place), place


def _median_along(skips_nans: bool, x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, ...]:
    return _as_results(*_middle(skips_nans, *with_an_axis(x, dim)))


def _median(skips_nans: bool, x: Tensor) -> Tensor:
    return reshaped(_middle(skips_nans, flat(x), 0)[0], ()) if x.size else cast(math.nan, x.type)


for _packet, _skips_nans in ((aten.median, False), (aten.nanmedian, True)):
    lowers(_packet.default)(partial(_median, _skips_nans))
    lowers(_packet.dim)(partial(_median_along, _skips_nans))


@lowers(aten.mode.default)
def mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    """The least of the most frequent values, and the place of its last occurrence."""
    lines, axis = with_an_axis(x, dim)
    order, ranks = np.argsort(lines, axis), expanded(positions(lines.shape, axis), lines.shape)
    ordered = widened(picked(lines, axis, order))
    starts = scanned("max", np.where(ordered != np.roll(ordered, 1, axis), ranks, 0), axis)
    place = picked(order, axis, reduced("argmax", ranks - starts, axis, True))
    return _as_results(picked(lines, axis, place), place)
