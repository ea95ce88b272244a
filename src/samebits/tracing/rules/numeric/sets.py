"""Distinct values, and operations on sets of them. They sort, and keep the first of each run."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from samebits.tracing.core import extents
from samebits.tracing.core.registry import rule
from samebits.tracing.core.state import current
from samebits.tracing.core.tracer import Operand, lift
from samebits.tracing.rules.arrays.creation import constant, full
from samebits.tracing.rules.elementwise import choose


def unique(
    ar: Operand,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Any:
    """Each value has the bits of its first occurrence."""
    given: Any = lift(ar)
    items = given.ravel() if axis is None else np.moveaxis(given, axis, 0)
    count, *others = items.shape
    if others:
        order = np.lexsort(tuple(items.reshape(count, math.prod(others)).T[::-1]))
    else:
        order = np.argsort(items)
    ordered = items[order] if others or return_index or return_inverse else np.sort(items)
    later, earlier = ordered[1:], ordered[:-1]
    differs = (later != earlier) & (earlier == earlier) if equal_nan and not others else later != earlier
    is_first = full(count, True)
    is_first[1:] = differs.any(tuple(range(1, items.ndim))) if others else differs
    starts = lift(np.flatnonzero(is_first))
    results = [np.moveaxis(ordered[starts], 0, axis or 0)]
    if return_index:
        results.append(order[starts])
    if return_inverse:
        inverse = full(count, 0)
        inverse[order] = is_first.cumsum() - 1
        results.append(inverse.reshape(given.shape) if axis is None else inverse)
    if return_counts:
        results.append(extents.with_shape(np.append(starts, count)[1:], starts.shape) - starts)
    return tuple(results) if len(results) > 1 else results[0]


def _distinct(a: Operand, assume_unique: bool) -> Any:
    return lift(a).ravel() if assume_unique else unique(a)


def _intersection(
    ar1: Operand, ar2: Operand, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    (one, first), (other, second) = (unique(each, return_index=True) for each in (ar1, ar2))
    is_shared = np.isin(one, other)
    values = lift(one[is_shared]).astype(np.result_type(one.dtype, other.dtype))
    return (values, first[is_shared], second[np.searchsorted(other, values)]) if return_indices else values


def _difference(ar1: Operand, ar2: Operand, assume_unique: bool = False) -> Any:
    values = _distinct(ar1, assume_unique)
    return values[np.isin(values, lift(ar2), invert=True)]


def _union(ar1: Operand, ar2: Operand) -> Any:
    return unique(np.concatenate((lift(ar1), lift(ar2)), None))


def _symmetric_difference(ar1: Operand, ar2: Operand, assume_unique: bool = False) -> Any:
    both = np.concatenate([_distinct(each, assume_unique) for each in (ar1, ar2)])
    values, counts = unique(both, return_counts=True, equal_nan=False)
    return values[counts == 1]


def _of_sets(function: Any, traced: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """The results are some of the values or their positions, so the host may find those of known arrays."""
    options.pop("sorted", None)  # sorted is one of the orders that NumPy allows
    count = 1 if function is np.unique else 2
    arrays = [lift(each) for each in args[:count]]
    known = [current().steady_value(each.node) for each in arrays]
    if len(known) < count or any(each is None for each in known):
        made = traced(*arrays, *args[count:], **options)
    else:
        made = function(*known, *args[count:], **options)
        made = tuple(map(constant, made)) if type(made) is tuple else constant(made)
    values, *others = map(lift, made if type(made) is tuple else (made,))
    if values.type.is_float:  # which of two zeros or NaNs a sort keeps depends on the host
        for each in arrays:
            values = choose(((each == 0) & ~np.signbit(each)).any(), values + 0, values)
        values = choose(np.isnan(values), np.nan, values)
    return (values, *others) if others else values


rule(np.unique)(partial(_of_sets, np.unique, unique))
rule(np.intersect1d)(partial(_of_sets, np.intersect1d, _intersection))
rule(np.setdiff1d)(partial(_of_sets, np.setdiff1d, _difference))
rule(np.union1d)(partial(_of_sets, np.union1d, _union))
rule(np.setxor1d)(partial(_of_sets, np.setxor1d, _symmetric_difference))


def _named_parts(function: Any, /, x: Operand) -> Any:
    kind = type(function(np.zeros(0)))
    wanted = (name in kind._fields for name in ("indices", "inverse_indices", "counts"))
    return kind(*_of_sets(np.unique, unique, x, *wanted, equal_nan=False))


for _function in (np.unique_all, np.unique_counts, np.unique_inverse):
    rule(_function)(partial(_named_parts, _function))
rule(np.unique_values)(partial(_of_sets, np.unique, unique, equal_nan=False))
