"""Searches, as chains of gathers that fuse with the work around them, and positions in arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samebits.errors import BoundsError
from samebits.ir.types import F64, I64
from samebits.tape.ir.nodes import Shape
from samebits.tape.ir.symbolic import at_most, bounds, clamped, larger
from samebits.tracing.core import extents
from samebits.tracing.core.refusals import unsupported
from samebits.tracing.core.registry import rule
from samebits.tracing.core.selection import Selection
from samebits.tracing.core.state import builder
from samebits.tracing.core.tracer import (
    Extents,
    Operand,
    Tracer,
    lift,
    node_as,
    python_int,
    result,
)
from samebits.tracing.rules.arrays.creation import arange, asarray
from samebits.tracing.rules.arrays.shapes import along, ravel
from samebits.tracing.rules.arrays.slicing import index_node
from samebits.tracing.rules.arrays.taking import edge_of
from samebits.tracing.rules.checks import folded, one_number, require, whole_numbers
from samebits.tracing.rules.elementwise import choose

_MOST_COMPARED = 64  # by `np.isin`, each with each; past it a search is quicker
_MOST_SEARCHED = 1 << 40  # elements, which no memory holds


def _at(table: Any, index: Operand) -> Any:
    """For an index that is known to be in range."""
    return result(builder().gather(table.node, [index_node(index)]))


@rule(np.searchsorted)
def searchsorted(a: Operand, v: Any, side: str = "left", sorter: Any = None) -> Any:
    if type(v) is Selection:
        return v.map(lambda full: searchsorted(a, full, side, sorter))
    a, v = lift(a), result(lift(v).node)
    if sorter is not None and a.ndim == 1:
        if extents.differ((sorter := lift(whole_numbers(sorter))).shape, a.shape):
            raise ValueError(f"a sorter of shape {sorter.shape} does not fit an array of shape {a.shape}")
        a = _at(a, Tracer(builder().within(sorter.node, a.size, "raise", "the sorted array")))
    if a.ndim != 1 or side not in ("left", "right"):
        raise ValueError('this takes a sorted vector, and the side "left" or "right"')

    def precedes(x: Operand) -> Any:  # NaN comes last
        return (x <= v) | (v != v) if side == "right" else (x < v) | (v != v) & (x == x)

    low: Any = result(builder().constant(0, I64, v.shape))
    count, most = python_int(a.size), min(bounds(a.size)[1], _MOST_SEARCHED)
    if not (is_filled := at_most(1, a.size)):
        a = np.append(a, a.dtype.type(0))
    length = count
    for _ in range(max(most - 1, 0).bit_length()):
        half = length // 2
        low, length = choose(precedes(_at(a, low + half)), low + half, low), length - half
    found = low + precedes(_at(a, low))
    return found if is_filled else np.minimum(found, count)


def _rises(bins: Tracer) -> Tracer:
    """Whether bins rise, by the first that differs from the first. They must keep to that direction."""
    earlier, later = bins[:-1], bins[1:]
    if not later.size:
        return lift(True)
    longer = bins if at_most(2, bins.size) else np.resize(bins, larger(bins.size, 2))
    differs = longer[1:] != longer[0]
    rises = folded(~differs.any() | (longer[0] < _at(longer[1:], differs.argmax())))
    why = "the bins of np.digitize must only rise or only fall, but they turn back to {value}"
    require(folded(~choose(rises, later < earlier, earlier < later)), why, "sort them with np.sort", later)
    return rises


@rule(np.digitize)
def _digitize(x: Operand, bins: Operand, right: bool = False) -> Any:
    bins, side = lift(bins), "left" if right else "right"
    if bins.ndim != 1:
        raise ValueError(f"the bins must be a vector, not an array of shape {bins.shape}")
    found = choose(_rises(bins), searchsorted(bins, x, side), bins.size - searchsorted(bins[::-1], x, side))
    return found if found.ndim else found[()]


@rule(np.interp)
def _interp(x: Operand, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    """NumPy's own steps, and so its bits."""
    if type(x) is Selection:
        return x.map(lambda full: _interp(full, xp, fp, left, right, period))
    if lift(fp).type.is_complex:
        columns = [
            [each if each is None else part(each) for each in (fp, left, right)]
            for part in (np.real, np.imag)
        ]
        return result(
            builder().joined(*(_interp(x, xp, f, low, high, period).node for f, low, high in columns))
        )
    x, xp, fp = (result(node_as(each, F64)) for each in (x, xp, fp))
    if xp.ndim != 1 or extents.differ(xp.shape, fp.shape) or extents.is_shorter(xp.size, 1):
        raise ValueError(f"xp and fp must be vectors of one length, not of shapes {xp.shape} and {fp.shape}")
    if period is not None:
        require(
            lift(period).astype(bool),
            "the period of np.interp is 0",
            "pass None if the table does not repeat",
        )
        period, left, right = abs(period), None, None
        x, order = x % period, np.argsort(xp % period)
        xp, fp = (xp % period)[order], fp[order]
        xp, fp = (
            np.concatenate((xp[-1:] - period, xp, xp[:1] + period)),
            np.concatenate((fp[-1:], fp, fp[:1])),
        )
    y = np.broadcast_to(fp[0], x.shape)
    if xp.size != 1:
        j = searchsorted(xp[1:-1], x, "right")
        k = j + clamped(xp.size - 1, 0, 1)
        x0, x1, y0, y1 = _at(xp, j), _at(xp, k), _at(fp, j), _at(fp, k)
        slope = (y1 - y0) / (x1 - x0)
        y, backwards = slope * (x - x0) + y0, slope * (x - x1) + y1
        y = choose(np.isnan(y), choose(np.isnan(backwards) & (y0 == y1), y0, backwards), y)
        y = choose(x == xp[-1], fp[-1], choose(x == x0, y0, y))._with_derivative_of(y)
        y = choose(np.isnan(x), choose(lift(xp.size) > 1, x, y0), y)
    y = choose(x < xp[0], fp[0] if left is None else one_number(left, "`left`"), y)
    return result(choose(x > xp[-1], fp[-1] if right is None else one_number(right, "`right`"), y).node)


def _axes_from_slowest(shape: Shape, order: str) -> range:
    if order not in ("C", "F") or at_most(math.prod(shape), I64.highest) is False:
        raise ValueError(f"no array has the shape {shape} and the order {order!r}")
    return range(len(shape))[:: 1 if order == "C" else -1]


@rule(np.unravel_index)
def _unravel_index(indices: Operand, shape: Extents, order: str = "C") -> tuple[Any, ...]:
    shape, parts = extents.shape_from(shape), {}
    rest: Any = result(builder().within(lift(whole_numbers(indices)).node, math.prod(shape), "raise"))
    for axis in reversed(_axes_from_slowest(shape, order)):
        rest, parts[axis] = divmod(rest, shape[axis])
    return tuple(parts[axis] for axis in range(len(shape)))


@rule(np.ravel_multi_index)
def _ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    shape, indices = extents.shape_from(dims), [lift(whole_numbers(each)) for each in multi_index]
    modes = (mode,) * len(shape) if isinstance(mode, str) else mode
    if not len(shape) == len(indices) == len(modes) or (0 in shape and all(each.size for each in indices)):
        raise ValueError(f"these indices and modes do not fit the shape {shape}")
    position: Any = 0
    for axis in _axes_from_slowest(shape, order):
        index = builder().within(indices[axis].node, shape[axis], edge_of(modes[axis]), f"axis {axis}")
        position = position * shape[axis] + result(index)
    return position


@rule(np.argwhere)
def _argwhere(a: Operand) -> Any:
    if not (a := lift(a)).ndim:
        return _argwhere(a[None])[:, :0]
    return np.stack(np.nonzero(a), 1)


@rule(np.trim_zeros)
def _trim_zeros(filt: Any, trim: Any = "fb") -> Any:
    if (values := lift(filt)).ndim != 1:
        raise unsupported("`np.trim_zeros` of anything but a vector")
    np.trim_zeros([], trim)
    places, is_kept = arange(values.size), values != 0
    start = np.min(places, where=is_kept, initial=values.size) if "f" in trim.lower() else None
    return filt[start : np.max(places + 1, where=is_kept, initial=0) if "b" in trim.lower() else None]


@rule(np.compress)
def _compress(condition: Any, a: Operand, axis: int | None = None) -> Any:
    a, axis = (ravel(lift(a)), 0) if axis is None else (lift(a), axis)
    mask = lift(condition).astype(bool)
    if mask.ndim != 1:
        raise ValueError("the condition must be a vector")
    a = along(a, axis, slice(mask.size))
    why, fix = "the condition is true past the end of the axis", "make it no longer than the axis"
    require(folded(~mask[a.shape[axis] :].any()), why, fix, kind=BoundsError)
    return along(a, axis, mask[: a.shape[axis]])


rule(np.extract)(lambda condition, arr: _compress(ravel(lift(condition)), arr))


@rule(np.isin)
def _isin(
    element: Operand,
    test_elements: Operand,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> Any:
    if type(element) is Selection:
        return element.map(lambda full: _isin(full, test_elements, invert=invert, kind=kind))
    x, wanted = lift(element), lift(test_elements).ravel()
    if kind not in (None, "sort", "table") or (kind == "table" and (x.type.is_float or wanted.type.is_float)):
        raise ValueError(f"kind={kind!r} does not serve for {x.dtype} and {wanted.dtype}")
    if min(bounds(x.size)[1], bounds(wanted.size)[1]) <= _MOST_COMPARED:
        found = np.any(x[..., None] == wanted, -1)
    else:
        table: Any = np.sort(wanted)
        if not at_most(1, table.size):
            table = np.resize(table, larger(table.size, 1))
        found = (_at(table, searchsorted(table[:-1], x)) == x) & (lift(wanted.size) > 0)
    return asarray(~found if invert else found)
