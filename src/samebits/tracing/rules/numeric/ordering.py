"""NumPy's scans and sorts."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from samebits.tape.primitives.folds import Scan, SegmentReduce
from samebits.tape.primitives.sorting import ArgSort, Sort
from samebits.tracing.core.refusals import unsupported
from samebits.tracing.core.registry import rule
from samebits.tracing.core.state import builder
from samebits.tracing.core.tracer import ArrayLike, DTypeLike, Operand, Out, Tracer, lift, result
from samebits.tracing.rules.checks import folded, whole_numbers
from samebits.tracing.rules.elementwise import deliver
from samebits.tracing.rules.numeric import reductions

_SCANS = {"add": "sum", "mul": "prod"}


def _along(a: Any, axis: int | None) -> tuple[Any, int]:
    """The array, flattened if there is no axis, and the axis counted from the end."""
    return (a.ravel(), -1) if axis is None else (a, normalize_axis_index(axis, a.ndim) - a.ndim)


def _scan(op: str, a: Any, axis: int | None = None, dtype: DTypeLike = None, out: Out = None) -> Tracer:
    a = np.atleast_1d(lift(a))
    type_ = reductions.total_type(op, a.type, dtype, out)
    lines, axis = _along(a, axis)
    (totals,) = builder().primitive(Scan(_SCANS.get(op, op), axis, type_), lines.node)
    return deliver(totals, out, "unsafe", [a])


rule(np.cumsum)(functools.partial(_scan, "add"))
rule(np.cumprod)(functools.partial(_scan, "mul"))


def _cumulative(
    op: str, x: Operand, /, *, axis: Any = None, dtype: DTypeLike = None, include_initial: bool = False
) -> Any:
    if axis is None and lift(x).ndim > 1:
        raise ValueError("an array with several axes needs `axis`")
    totals = _scan(op, x, axis, dtype)
    widths = [(include_initial and each == (axis or 0) % totals.ndim, 0) for each in range(totals.ndim)]
    return np.pad(totals, np.array(widths, int), constant_values=int(op == "mul"))


def _scan_past_nans(op: str, a: Operand, *args: Any, **options: Any) -> Any:
    return _scan(op, np.where(np.isnan(a := lift(a)), a.dtype.type(op == "mul"), a), *args, **options)


for _op, _whole, _past_nans in (
    ("add", np.cumulative_sum, np.nancumsum),
    ("mul", np.cumulative_prod, np.nancumprod),
):
    rule(_whole)(functools.partial(_cumulative, _op))
    rule(_past_nans)(functools.partial(_scan_past_nans, _op))


def ufunc_reduceat(ufunc: np.ufunc, array: Operand, indices: Any, axis: int = 0) -> Any:
    """The indices must not decrease."""
    if ufunc.__name__.startswith("logical"):
        raise unsupported(f"`np.{ufunc.__name__}.reduceat`")
    op, _ = reductions.combiner(ufunc, "reduceat", array, None)
    array, starts = lift(array), lift(whole_numbers(indices))
    if starts.ndim != 1:
        raise ValueError(f"the indices must be a vector, not an array of shape {starts.shape}")
    axis = normalize_axis_index(axis, array.ndim)
    offsets = np.append(starts, array.shape[axis])
    fold = SegmentReduce(_SCANS.get(op, op), axis, reductions.total_type(op, array.type, None))
    totals = result(builder().primitive(fold, array.node, lift(offsets).node)[0])
    is_empty = (np.diff(offsets) == 0).reshape((-1,) + (1,) * (array.ndim - 1 - axis))
    return np.where(is_empty, np.take(array, starts, axis), totals)


def ufunc_accumulate(
    ufunc: np.ufunc, array: Operand, axis: int = 0, dtype: Any = None, out: Out = None
) -> ArrayLike:
    op, dtype = reductions.combiner(ufunc, "accumulate", array, dtype)
    if lift(array).ndim != 1 and (axis is None or not lift(array).ndim):
        raise ValueError("`accumulate` runs along one axis of an array")
    return _scan(op, array, axis, dtype, out)


def _check_sort_options(kind: Any, stable: Any) -> None:
    """Any kind may be stable, so they choose nothing."""
    np.sort(np.zeros(0), kind=kind, stable=stable)


@rule(np.sort)
def _sort(a: Operand, axis: int | None = -1, kind: str | None = None, *, stable: Any = None) -> Tracer:
    _check_sort_options(kind, stable)
    lines, axis = _along(a := lift(a), axis)
    return deliver(builder().primitive(Sort(axis), lines.node)[0], None, models=[a])


@rule(np.argsort)
def _argsort(a: Operand, axis: int | None = -1, kind: str | None = None, *, stable: Any = None) -> Tracer:
    _check_sort_options(kind, stable)
    lines, axis = _along(np.atleast_1d(lift(a)), axis)
    return result(builder().primitive(ArgSort(axis), lines.node)[0])


def _partition(sort: Any, /, a: Operand, kth: Any, axis: int | None = -1) -> Any:
    """Sorted is one of the orders that NumPy allows."""
    made = sort(a, axis)
    if made.size:
        builder().within(folded(lift(whole_numbers(kth))).node, made.shape[axis or 0], "numpy")
    return made


rule(np.partition)(functools.partial(_partition, _sort))
rule(np.argpartition)(functools.partial(_partition, _argsort))


@rule(np.lexsort)
def _lexsort(keys: Any, axis: int = -1) -> Any:
    first, *others = map(lift, keys)
    order: Any = _argsort(first, axis)
    for key in others:
        order = np.take_along_axis(order, np.argsort(np.take_along_axis(key, order, axis), axis), axis)
    return order
