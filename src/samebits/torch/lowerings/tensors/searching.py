"""Searches, sets and counts. The sizes of many results here depend on the data."""

from __future__ import annotations

import math

import numpy as np

from samebits.ir.types import BOOL, F32, F64, I64
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.symbolic import larger
from samebits.torch.lowerings.core.axes import (
    axis_of,
    filled,
    flat,
    flat_positions,
    gathered,
    in_range,
    indices_along,
    reshaped,
)
from samebits.torch.lowerings.core.promotion import Scalar, Tensor, cast, widened
from samebits.torch.lowerings.elementwise.arithmetic import in_common_type
from samebits.torch.lowerings.table import aten, lowers
from samebits.torch.lowerings.tensors.indexing import packed, scattered
from samebits.torch.lowerings.tensors.ordering import picked
from samebits.torch.lowerings.tensors.reductions import reduced, scanned, total
from samebits.tracing.core import extents
from samebits.tracing.core.tracer import lift
from samebits.tracing.rules.checks import require


def _zeros(length: int, like: Tensor) -> Tensor:
    return filled([length], 0, like.type)


@lowers(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def searchsorted(
    table: Tensor,
    values: Tensor | Scalar,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """A binary search of each line of the table, without branches."""
    table, values = map(widened, in_common_type(table, values))
    last, length, right = table.ndim - 1, table.shape[-1], right or side == "right"
    table = table if sorter is None else picked(table, last, in_range(sorter, length))

    def precedes(place: Tensor) -> Tensor:
        entry = gathered(table, indices_along(place, last, place.shape) if last else [place])
        return ~(entry > values) if right else ~(entry >= values)

    low = filled(values.shape, 0, I64)
    while length > 1:
        half = length // 2
        low, length = np.where(precedes(low + half), low + half, low), length - half
    return low + precedes(low) if length else low


@lowers(aten.bucketize.Tensor, aten.bucketize.Scalar)
def bucketize(
    values: Tensor | Scalar, edges: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    if edges.ndim != 1:
        raise ValueError(f"the boundaries must be a vector, not a tensor of shape {list(edges.shape)}")
    return searchsorted(edges, values, right=right)


@lowers(aten.isin.Tensor_Tensor, aten.isin.Tensor_Scalar, aten.isin.Scalar_Tensor)
def isin(
    x: Tensor | Scalar, wanted: Tensor | Scalar, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    x, wanted = map(widened, in_common_type(x, wanted))
    return np.isin(x, wanted, invert=invert)


lowers(aten.nonzero.default)(lambda x: np.argwhere(cast(x, BOOL)))


@lowers(aten.nonzero_static.default)
def nonzero_static(x: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    if not x.ndim or not x.size:
        return filled((size, x.ndim), fill_value, I64)
    places = packed(flat_positions((x.size,)), flat(cast(x, BOOL)), filled([size], -1, I64))
    indices = np.stack(np.unravel_index(np.maximum(places, 0), x.shape), 1)
    return np.where(places[:, None] < 0, fill_value, indices)


# Distinct values. The results that were not asked for are empty.


def _asked_for(
    found: tuple[Tensor, Tensor, Tensor], return_inverse: bool, return_counts: bool
) -> tuple[Tensor, ...]:
    values, inverse, counts = found
    return (
        values,
        inverse if return_inverse else _zeros(0, inverse),
        counts if return_counts else _zeros(0, counts),
    )


def _runs(items: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Along the first axis: the first of each run of equal items, each item's run, and the runs' lengths."""
    count, wide = items.shape[0], widened(items)
    is_first = (wide != np.roll(wide, 1, 0)).any(tuple(range(1, items.ndim))) | (
        flat_positions((count,)) == 0
    )
    starts = lift(np.flatnonzero(is_first))
    ends = extents.with_shape(np.append(starts, count)[1:], starts.shape)
    return items[starts], scanned("sum", cast(is_first, I64), 0) - 1, ends - starts


def _distinct(items: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    count, *others = items.shape
    keys = reshaped(items, (count, math.prod(others))).T[::-1]
    order = np.lexsort(tuple(keys)) if keys.size else flat_positions((count,))
    values, runs, counts = _runs(items[order])
    return values, scattered(_zeros(count, runs), [order], runs, "put"), counts


@lowers(aten._unique2.default)
def unique(
    x: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> tuple[Tensor, ...]:
    values, inverse, counts = _distinct(flat(x))
    return _asked_for((values, reshaped(inverse, x.shape), counts), return_inverse, return_counts)


lowers(aten._unique.default, meta=lambda *args: None)(  # PyTorch 2.11 does not tag its size as data
    lambda x, sorted=True, return_inverse=False: unique(x, sorted, return_inverse)[:2]
)


@lowers(aten.unique_dim.default)
def unique_slices(
    x: Tensor, dim: int, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> tuple[Tensor, ...]:
    values, inverse, counts = _distinct(np.moveaxis(x, axis_of(dim, x.ndim), 0))
    return np.moveaxis(values, 0, dim), inverse, counts


@lowers(aten.unique_consecutive.default)
def unique_consecutive(
    x: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> tuple[Tensor, ...]:
    if dim is not None and x.ndim:
        values, runs, counts = _runs(np.moveaxis(x, axis_of(dim, x.ndim), 0))
        return np.moveaxis(values, 0, dim), runs, counts
    values, runs, counts = _runs(flat(x))
    return _asked_for((values, reshaped(runs, x.shape), counts), return_inverse, return_counts)


lowers(aten.unique_dim_consecutive.default)(lambda x, dim, *wanted: unique_consecutive(x, dim=dim))


# Counts


@lowers(aten.bincount.default)
def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    if x.ndim != 1 or not x.type.is_integer or minlength < 0:
        raise ValueError("bincount takes a vector of integers, and a minlength that is not negative")
    if weights is not None and weights.shape != x.shape:
        raise ValueError(f"weights of shape {list(weights.shape)} do not fit {x.size} values")
    if not x.size:
        return filled([minlength], 0, I64)
    x = require(x >= 0, "bincount cannot count {value}{element}", "leave out negative values", cast(x, I64))
    length = larger(integer_of(reduced("max", x).node) + 1, max(minlength, 1))
    terms = cast(1, I64) if weights is None else cast(weights, F32 if weights.type is F32 else F64)
    return scattered(_zeros(length, terms), [in_range(x, length)], terms, "add")


@lowers(aten.histc.default)
def histc(x: Tensor, bins: int = 100, low: Scalar = 0, high: Scalar = 0) -> Tensor:
    """If the limits are equal, they are those of the data. Values outside them are not counted."""
    x = flat(widened(x) if x.type.is_float else cast(x, F64))
    low, high = cast(low, x.type), cast(high, x.type)
    if x.size:
        low, high = (
            np.where(low == high, reduced(name, x), end) for name, end in (("min", low), ("max", high))
        )
    low, high = np.where(low == high, low - 1, low), np.where(low == high, high + 1, high)
    why, fix = "the range of a histogram must be finite, and must not decrease", "pass min= and max="
    require(np.isfinite(low) & np.isfinite(high) & (low < high), why, fix)
    places = np.clip(cast((x - low) * bins / (high - low), I64), 0, bins - 1)
    return scattered(_zeros(bins, places), [places], (x >= low) & (x <= high), "add")


@lowers(aten.repeat_interleave.Tensor)
def repeat_interleave(counts: Tensor, *, output_size: int | None = None) -> Tensor:
    """Each position, as often as its count says."""
    counts = require(
        counts >= 0, "an element cannot be repeated {value} times{element}", "clamp the counts", counts
    )
    if output_size is None:
        return np.repeat(flat_positions(counts.shape), counts)
    why = f"output_size is {output_size}, but the counts add up to {{value}}"
    require(total(counts) == output_size, why, "leave out output_size", total(counts))
    return searchsorted(scanned("sum", cast(counts, I64), 0), flat_positions((output_size,)), right=True)
