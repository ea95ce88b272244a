"""Means, variances, quantiles and counts."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from samebits.ir.types import F32, F64, I64, Type
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.symbolic import Symbolic, larger, smaller
from samebits.tracing.core import extents
from samebits.tracing.core.refusals import LaunchZeroDivisionError, unsupported
from samebits.tracing.core.registry import rule
from samebits.tracing.core.selection import Selection, array_or_selection
from samebits.tracing.core.state import builder, current, element_type
from samebits.tracing.core.tracer import (
    ArrayLike,
    Axes,
    DTypeLike,
    Operand,
    Out,
    Tracer,
    lift,
    node_as,
    python_int,
    result,
)
from samebits.tracing.rules.arrays.creation import full
from samebits.tracing.rules.arrays.shapes import at_least
from samebits.tracing.rules.arrays.slicing import index_node
from samebits.tracing.rules.checks import destination, folded, require, where_mask, whole_numbers
from samebits.tracing.rules.elementwise import (
    NO_VALUE,
    choose,
    conjugated,
    deliver,
    of_each_part,
    squared_size,
)
from samebits.tracing.rules.numeric.reductions import axes_of, lines_of, reduce, skipping_nans, total_type


def _terms(a: ArrayLike, axis: Axes, keepdims: Any, where: Operand) -> Any:
    if where is True:
        return python_int(math.prod(a.shape[each] for each in axes_of(axis, a.ndim)))
    return reduce("add", np.broadcast_to(where_mask(where), a.shape), axis, keepdims=keepdims)


def _mean_types(a: ArrayLike, dtype: DTypeLike, out: Out) -> tuple[Type, Type]:
    """The type to work in, and that of the result."""
    type_ = element_type(a.dtype)
    type_ = total_type("add", type_ if type_.part.is_float else F64, dtype, out)
    return F32 if type_.kind == "h" else type_, type_


def _quotient(total: Operand, count: Any, type_: Type, out: Out) -> Tracer:
    quotient = (total / count).astype(type_.dtype)
    return quotient if out is None else deliver(quotient.node, out, casting="unsafe")


@rule(np.mean)
def _mean(
    a: Operand,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Out = None,
    keepdims: bool = False,
    *,
    where: Operand = True,
) -> Tracer:
    working, type_ = _mean_types(a := array_or_selection(a), dtype, out)
    total = reduce("add", a, axis, working.dtype, None, keepdims, where=where)
    return _quotient(total, _terms(a, axis, keepdims, where), type_, out)


def _variance(
    skips_nans: bool,
    a: Operand,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Out = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Operand = True,
    mean: Any = None,
    correction: Any = NO_VALUE,
) -> Any:
    if correction is not NO_VALUE:
        if type(ddof) is not int or ddof:
            raise ValueError("pass either `ddof` or `correction`, not both")
        ddof = correction
    working, type_ = _mean_types(a := array_or_selection(a), dtype, None)
    deviations = a - (_mean(a, axis, working.dtype, keepdims=True, where=where) if mean is None else mean)
    if dtype is None:
        working, type_ = working.part, type_.part
    total = reduce("add", squared_size(deviations), axis, working.dtype, None, keepdims, where=where)
    freedom = _terms(a, axis, keepdims, where) - ddof
    if skips_nans and a.dtype.kind not in "biu":
        total = choose(freedom > 0, total, np.nan)
    return _quotient(total, abs(freedom * (freedom > 0)), type_, out)


def _of_floats(function: Any) -> Any:
    """The rule, for a `dtype` and an `out` of floats only."""

    def checked(
        a: Operand, axis: Axes = None, dtype: DTypeLike = None, out: Out = None, *args: Any, **options: Any
    ) -> Any:
        for given in (dtype, None if out is None else destination(out).dtype):
            if given is not None and not element_type(given).part.is_float:
                raise TypeError(f"this gives floats, not {np.dtype(given)}")
        return function(a, axis, dtype, out, *args, **options)

    return checked


def _deviation(
    skips_nans: bool, a: Operand, axis: Axes, dtype: DTypeLike, out: Out, /, *args: Any, **options: Any
) -> Tracer:
    root = np.sqrt(_variance(skips_nans, a, axis, dtype, None, *args, **options))
    return root if out is None else deliver(root.node, out)


rule(np.var)(partial(_variance, False))
rule(np.std)(_of_floats(partial(_deviation, False)))
rule(np.nanmean)(skipping_nans(_of_floats(_mean)))
rule(np.nanvar)(skipping_nans(_of_floats(partial(_variance, True))))
rule(np.nanstd)(skipping_nans(_of_floats(partial(_deviation, True))))


def _weights_for(a: ArrayLike, weights: ArrayLike, axis: Axes) -> Any:
    """They have the array's shape, or else its extents on `axis`."""
    if type(a) is Selection and type(weights) is Selection and weights.ndim == a.ndim and a.fits(weights):
        return a.map(lambda full: np.broadcast_to(a.spread(weights), full.shape))
    a, weights = lift(a), lift(weights)
    if not extents.differ(weights.shape, a.shape):
        return weights
    axes = axes_of(axis, a.ndim)
    if axis is None or extents.differ(weights.shape, tuple(a.shape[each] for each in axes)):
        raise ValueError(f"weights of shape {weights.shape} fit neither the shape {a.shape} nor its axis")
    return np.moveaxis(weights[(..., *(None,) * (a.ndim - len(axes)))], range(len(axes)), axes)


@rule(np.average)
def _average(
    a: Operand,
    axis: Axes = None,
    weights: Operand | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    a = array_or_selection(a)
    if weights is None:
        average, scale = _mean(a, axis, keepdims=keepdims), _terms(a, axis, keepdims, True)
    else:
        weights = _weights_for(a, array_or_selection(weights), axis)
        dtype = np.result_type(a.dtype, weights.dtype, *((float,) if a.dtype.kind in "biu" else ()))
        scale = lift(reduce("add", weights, axis, dtype, keepdims=keepdims))
        require(
            folded(scale.astype(bool)),
            "the weights sum to zero{element}",
            "give some element a weight",
            kind=LaunchZeroDivisionError,
        )
        average = reduce("add", np.multiply(a, weights, dtype=dtype), axis, keepdims=keepdims) / scale
    return (average, full(average.shape, scale, average.dtype)[()]) if returned else average


@rule(np.cov)
def _cov(
    m: Operand, y: Operand | None = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None
) -> Any:
    if ddof is not None and ddof != int(ddof):
        raise ValueError(f"ddof must be an integer, not {ddof}")
    m = lift(m)
    variables = [at_least(2, m if rowvar else m.T)]
    if y is not None:
        y = at_least(2, lift(y))
        variables.append(y if rowvar or y.shape[0] == 1 else y.T)
    if any(each.ndim > 2 for each in variables):
        raise ValueError("the observations must be vectors or matrices")
    rows: Any = np.concatenate(variables, dtype=np.result_type(float, *(each.dtype for each in variables)))
    rows = rows - _mean(rows, 1, keepdims=True)
    freedom = lift(larger(rows.shape[1] - int(not bias if ddof is None else ddof), 0))
    return ((rows @ conjugated(rows).T) * np.divide(1, freedom)).squeeze()


@rule(np.corrcoef)
def _corrcoef(x: Operand, y: Any = None, rowvar: bool = True) -> Any:
    c = _cov(x, y, rowvar)
    if not c.ndim:
        return c / c
    spread = np.sqrt(np.diagonal(c).real)
    c = c / spread[:, None] / spread
    return of_each_part(np.clip, c, -1, 1) if c.type.is_complex else np.clip(c, -1, 1)


def _ordered(a: Operand, axis: Axes) -> tuple[Any, list[int]]:
    """Sorted along a first axis that stands for `axis`, and the shape of a result with keepdims."""
    a = lift(a)
    axes = axes_of(axis, a.ndim)
    return np.sort(lines_of(a, axes), 0), [1 if each in axes else n for each, n in enumerate(a.shape)]


@rule(np.median)
def _median(a: Operand, axis: Axes = None, *, keepdims: bool = False) -> Any:
    lines, kept = _ordered(a, axis)
    count = lines.shape[0]
    middle = _mean(lines[(count - 1) // 2 :][:2][: 2 - count % 2], 0)
    middle = result(choose(np.isnan(lines[-1:]).any(0), np.nan, middle).node)
    return middle.reshape(kept) if keepdims else middle


_ROUNDINGS: dict[str, Any] = {
    "linear": lambda place: place,
    "lower": np.floor,
    "higher": np.ceil,
    "nearest": np.rint,
    "midpoint": lambda place: 0.5 * (np.floor(place) + np.ceil(place)),
}


@rule(np.quantile)
def _quantile(
    a: Operand, q: Operand, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Tracer:
    if method not in _ROUNDINGS:
        fix = f"choose from {', '.join(map(repr, _ROUNDINGS))}"
        raise unsupported(f"a quantile with method={method!r}", fix)
    (lines, kept), q = _ordered(a, axis), lift(q)
    why, fix = "the quantile {value}{element} is not between 0 and 1", "a percentile runs from 0 to 100"
    require(folded((q >= 0) & (q <= 1)), why, fix, q)
    place = _ROUNDINGS[method](q * (last := python_int(lines.shape[0] - 1)))
    below = np.floor(place).astype(np.int64)
    found = low = lines[below]
    if method in ("linear", "midpoint") and place.type.is_float:
        high, w = lines[np.minimum(below + 1, last)], (place - below).astype(place.dtype)
        w = w[(..., *(None,) * (lines.ndim - 1))] if q.ndim else Tracer(w.node, q.kind)
        found = choose(w >= 0.5, high - (high - low) * (1 - w), low + (high - low) * w)
    found = result((choose(np.isnan(lines[-1]), np.nan, found) if lines.type.is_float else found).node)
    return found.reshape(*q.shape, *kept) if keepdims else found


@rule(np.percentile)
def _percentile(
    a: Operand, q: Operand, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Tracer:
    return _quantile(a, lift(q) / 100, axis, method=method, keepdims=keepdims)


@rule(np.bincount)
def bincount(x: Operand, weights: Any = None, minlength: int = 0) -> Any:
    """A `minlength` is the length, unless `x` is known now; a value beyond it is a fault."""
    (length,) = extents.shape_from(minlength)
    if weights is not None and array_or_selection(weights).ndim != 1:
        raise ValueError("the weights must be a vector")
    if weights is not None and array_or_selection(weights).dtype.kind == "c":  # which only sb.ops allows
        parts = (bincount(x, part(weights), minlength).node for part in (np.real, np.imag))
        return Tracer(builder().joined(*parts))
    if type(x) is Selection and x.ndim == 1 and length and x.dtype.kind != "f":
        totals = full(length, 0, int if weights is None else float)
        np.add.at(totals, np.where(x >= 0, x.astype(np.int64), length), 1 if weights is None else weights)
        return totals
    b, x = builder(), lift(x) if lift(x).size else lift(whole_numbers(x))
    if (
        x.ndim != 1
        or x.type.is_float
        or (weights is not None and extents.differ(lift(weights).shape, x.shape))
    ):
        raise ValueError("this takes a vector of integers, and weights of the same length")
    if x.size and (known := current().steady_value(x.node)) is not None:
        length = larger(length, int(known.max(initial=0)) + 1)
    elif not length or type(length) is Symbolic:
        require(x >= 0, "np.bincount cannot count {value}{element}", "leave out negative values", x)
        highest = reduce("max", Tracer(index_node(x)), initial=-1)
        length = larger(length, smaller(integer_of(highest.node), I64.highest - 1) + 1)
    terms = b.constant(1, I64) if weights is None else node_as(weights, F64)
    index = b.within(index_node(x), length, "raise", "the bins that minlength= gives")
    return Tracer(b.scatter(b.constant(0, terms.type, (length,)), [index], terms, "add"))
