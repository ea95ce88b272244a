"""Searches, as chains of gathers that fuse with the work around them, and what is built on sorting."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from samebits.ir.types import F64, I64
from samebits.tracing.refusals import shape_depends_on_data, unsupported
from samebits.tracing.registry import rule
from samebits.tracing.rules.creation import constant
from samebits.tracing.rules.elementwise import choose, deliver
from samebits.tracing.rules.indexing import index_node
from samebits.tracing.selection import Selection
from samebits.tracing.state import Known, builder, current
from samebits.tracing.tracer import Tracer, integers, lift, node_as, result

_MOST_COMPARED = 64  # by `np.isin`, each with each; past it a search is quicker


def _at(table: Any, index: Any) -> Any:
    """For an index that is known to be in range."""
    return result(builder().gather(table.node, [index_node(index)]))


@rule(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    a, v = lift(a) if sorter is None else lift(a)[sorter], result(lift(v).node)
    if a.ndim != 1 or side not in ("left", "right"):
        raise ValueError('this takes a sorted vector, and the side "left" or "right"')

    def precedes(x: Any) -> Any:  # NaN comes last
        return (x <= v) | (v != v) if side == "right" else (x < v) | (v != v) & (x == x)

    low: Any = result(builder().constant(0, I64, v.shape))
    length = len(a)
    while length > 1:
        half = length // 2
        low, length = choose(precedes(_at(a, low + half)), low + half, low), length - half
    return low + precedes(_at(a, low)) if length else low


@rule(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins, side = lift(bins), "left" if right else "right"
    rising = searchsorted(bins, x, side)
    return choose(bins[0] <= bins[-1], rising, len(bins) - searchsorted(bins[::-1], x, side))[()]


@rule(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    """NumPy's own steps, and so its bits."""
    if type(x) is Selection:
        return Selection(_interp(x.full, xp, fp, left, right, period), x.mask, x.axis)
    x, xp, fp = (result(node_as(each, F64)) for each in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(f"xp and fp must be vectors of one length, not of shapes {xp.shape} and {fp.shape}")
    if period is not None:
        period, left, right = abs(period), None, None
        x, order = x % period, np.argsort(xp % period)
        xp, fp = (xp % period)[order], fp[order]
        xp, fp = (
            np.concatenate((xp[-1:] - period, xp, xp[:1] + period)),
            np.concatenate((fp[-1:], fp, fp[:1])),
        )
    y = np.broadcast_to(fp[0], x.shape)
    if len(xp) > 1:
        j = searchsorted(xp[1:-1], x, "right")
        x0, x1, y0, y1 = _at(xp, j), _at(xp, j + 1), _at(fp, j), _at(fp, j + 1)
        slope = (y1 - y0) / (x1 - x0)
        y, backwards = slope * (x - x0) + y0, slope * (x - x1) + y1
        y = choose(np.isnan(y), choose(np.isnan(backwards) & (y0 == y1), y0, backwards), y)
        y = choose(np.isnan(x), x, choose(x == xp[-1], fp[-1], choose(x == x0, y0, y)))
    y = choose(x < xp[0], fp[0] if left is None else left, y)
    return result(choose(x > xp[-1], fp[-1] if right is None else right, y).node)


@rule(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("np.select needs as many choices as conditions, and at least one")
    chosen = lift(default).astype(np.result_type(*map(lift, choicelist), lift(default)))
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        chosen = choose(condition, choice, chosen)
    return chosen


@rule(np.piecewise)
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **keywords: Any) -> Any:
    """Each function sees all of `x`."""
    x, conditions = lift(x), list(condlist) if isinstance(condlist, list | tuple) else [condlist]
    if len(funclist) - len(conditions) not in (0, 1):
        raise ValueError("np.piecewise needs a function for each condition, and at most one more")
    pieces = [each(x, *args, **keywords) if callable(each) else each for each in funclist]
    y = np.full_like(x, pieces[-1] if len(pieces) > len(conditions) else 0)
    for condition, piece in zip(conditions, pieces, strict=False):
        np.copyto(y, piece, "unsafe", condition)
    return y


@rule(np.choose)
def _choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    index = np.take(Tracer(builder().iota(len(choices))), lift(a), mode=mode)  # type: ignore[call-overload]
    return deliver(_select([index == at for at in range(len(choices))], list(choices), False).node, out)


@rule(np.unravel_index)
def _unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    rest, parts = result(builder().within(index_node(indices), int(np.prod(shape)), "raise")), []
    for extent in reversed(shape):
        rest, part = divmod(rest, extent)
        parts.append(part)
    return tuple(parts[::-1])


@rule(np.ravel_multi_index)
def _ravel_multi_index(multi_index: Any, dims: Any, mode: str = "raise") -> Any:
    edge, position = {"raise": "raise", "wrap": "wrap", "clip": "clamp"}.get(mode), lift(0) * 0
    if edge is None:
        raise ValueError(f'mode must be "raise", "wrap" or "clip", not {mode!r}')
    for axis, (index, extent) in enumerate(zip(multi_index, integers(dims), strict=True)):
        position = position * extent + result(
            builder().within(index_node(index), extent, edge, f"axis {axis}")
        )
    return position


@rule(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    """The length is `minlength`, unless `x` is known now; a value beyond it is a fault."""
    if type(x) is Selection and x.ndim == 1 and minlength and x.dtype.kind != "f":
        totals: Any = Tracer(builder().constant(0, I64 if weights is None else F64, (minlength,)))
        bins = np.where(x >= 0, x.astype(np.int64), minlength)
        np.add.at(totals, bins, 1 if weights is None else weights)
        return totals
    b, x = builder(), lift(x)
    if x.ndim != 1 or x.type.is_float or (weights is not None and lift(weights).shape != x.shape):
        raise ValueError("this takes a vector of integers, and weights of the same length")
    if x.size and (not minlength or current().when_known(x.node) is not Known.AT_RUN_TIME):
        if (known := x.known()) is None:
            raise shape_depends_on_data("`bincount` without minlength=")
        minlength = max(minlength, int(known.max()) + 1)
    terms = b.constant(1, I64) if weights is None else node_as(weights, F64)
    index = b.within(index_node(x), minlength, "raise", "the bins that minlength= gives")
    return Tracer(b.scatter(b.constant(0, terms.type, (minlength,)), [index], terms, "add"))


def _ordered(a: Any, axis: Any) -> tuple[Any, list[int]]:
    """Sorted along a first axis that stands for `axis`, and the shape of a result with keepdims."""
    a = lift(a)
    axes = range(a.ndim) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, a.ndim)
    moved = np.moveaxis(a, axes, range(len(axes)))
    lines = np.sort(moved.reshape(-1, *moved.shape[len(axes) :]), 0)
    return lines, [1 if each in axes else extent for each, extent in enumerate(a.shape)]


@rule(np.median)
def _median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    lines, kept = _ordered(a, axis)
    middle = np.mean(lines[(len(lines) - 1) // 2 : len(lines) // 2 + 1], 0)
    middle = result(choose(np.isnan(lines[-1]), np.nan, middle).node)
    return middle.reshape(kept) if keepdims else middle


_ROUNDINGS: dict[str, Any] = {
    "linear": lambda place: place,
    "lower": np.floor,
    "higher": np.ceil,
    "nearest": np.rint,
    "midpoint": lambda place: 0.5 * (np.floor(place) + np.ceil(place)),
}


@rule(np.quantile)
def _quantile(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Any:
    if method not in _ROUNDINGS:
        raise unsupported(
            f"a quantile with method={method!r}", f"choose from {', '.join(map(repr, _ROUNDINGS))}"
        )
    (lines, kept), q = _ordered(a, axis), lift(q)
    if (known := q.known()) is not None and not ((known >= 0) & (known <= 1)).all():
        raise ValueError("quantiles must lie between 0 and 1")
    place = _ROUNDINGS[method](q * (len(lines) - 1))
    below = np.floor(place).astype(np.int64)
    low, high, w = lines[below], lines[np.minimum(below + 1, len(lines) - 1)], place - below
    w = w[(..., *(None,) * (lines.ndim - 1))] if q.ndim else Tracer(w.node, q.kind)
    found = choose(w >= 0.5, high - (high - low) * (1 - w), low + (high - low) * w)
    found = found if method in ("linear", "midpoint") else low
    found = result((choose(np.isnan(lines[-1]), np.nan, found) if lines.type.is_float else found).node)
    return found.reshape(*q.shape, *kept) if keepdims else found


rule(np.percentile)(lambda a, q, *args, **options: _quantile(a, lift(q) / 100, *args, **options))


def _of_known_values(function: Any, /, *args: Any, **options: Any) -> Any:
    """Their results are some of the values or their positions, so the host's are everyone's."""
    known = [each if isinstance(each, str) else lift(each).known() for each in args]
    if any(each is None for each in known):
        raise shape_depends_on_data(f"`np.{function.__name__}`")
    made = function(*known, **options)
    return tuple(map(constant, made)) if type(made) is tuple else constant(made)


for _function in (np.unique, np.argwhere, np.trim_zeros, np.intersect1d, np.union1d, np.setdiff1d):
    rule(_function)(partial(_of_known_values, _function))


@rule(np.compress)
def _compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    a = lift(a).ravel() if axis is None else lift(a)
    return a[(slice(None),) * ((axis or 0) % a.ndim) + (lift(condition).astype(bool),)]


@rule(np.isin)
def _isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False, *, kind: Any = None
) -> Any:
    x, wanted = lift(element), lift(test_elements).ravel()
    if min(x.size, wanted.size) <= _MOST_COMPARED:
        return np.any(x[..., None] == wanted, -1) ^ invert
    table: Any = np.sort(wanted)
    return (_at(table, searchsorted(table[:-1], x)) == x) ^ invert
