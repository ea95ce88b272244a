"""Reductions. Floats combine by the tree of `sb.ops`."""

from __future__ import annotations

import functools
import math
import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from samebits.ir.ops import identity
from samebits.ir.types import BOOL, F32, I64, U64, Type
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.symbolic import (
    may_be_equal,
    smaller,
)
from samebits.tracing.core import extents
from samebits.tracing.core.refusals import unsupported
from samebits.tracing.core.registry import call, rule
from samebits.tracing.core.selection import Selection, array_or_selection, packed
from samebits.tracing.core.state import builder, element_type
from samebits.tracing.core.storage import strides_like
from samebits.tracing.core.tracer import (
    WEAK,
    Axes,
    DTypeLike,
    Operand,
    Out,
    Tracer,
    converted,
    integers,
    lift,
    node_as,
)
from samebits.tracing.rules.checks import destination, one_number, require, require_cast, where_mask
from samebits.tracing.rules.elementwise import NO_VALUE, apply, choose, deliver, loop_types

COMBINERS = {
    "add": "add",
    "multiply": "mul",
    "minimum": "min",
    "maximum": "max",
    "logical_and": "and",
    "logical_or": "or",
    "logical_xor": "xor",
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
}


def axes_of(axis: Axes, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(integers(axis), ndim)


def lines_of(a: Any, axes: tuple[int, ...]) -> Any:
    """With one first axis in place of `axes`."""
    moved = np.moveaxis(a, axes, range(len(axes)))
    return moved.reshape(math.prod(moved.shape[: len(axes)]), *moved.shape[len(axes) :])


def total_type(op: str, type_: Type, dtype: DTypeLike, out: Out = None) -> Type:
    if dtype is not None:
        return element_type(dtype)
    if op not in ("add", "mul"):
        return type_
    if out is not None and destination(out).type.kind in "fc":
        return element_type(np.promote_types(type_.dtype, destination(out).dtype))
    return type_ if type_.part.is_float else U64 if type_.kind == "u" else I64


def combiner(ufunc: np.ufunc, method: str, array: Operand, dtype: DTypeLike) -> tuple[str, Any]:
    """The operation and the `dtype` with which a ufunc folds."""
    name = ufunc.__name__
    if name not in COMBINERS:
        raise unsupported(f"`np.{name}.{method}`", "write the recurrence with sb.sweep")
    if name.startswith("logical"):
        if dtype is not None and np.dtype(dtype) != bool:
            raise TypeError(f"np.{name} gives bools, not {np.dtype(dtype)}")
        return COMBINERS[name], bool
    given = array_or_selection(array).dtype if dtype is None else np.dtype(dtype)
    loop_types(ufunc, (given, given), None, "same_kind")
    return COMBINERS[name], dtype


def reduce(
    op: str,
    a: Operand,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Out = None,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Any = True,
) -> Any:
    b, a = builder(), array_or_selection(a)
    axis = None if not a.ndim and axis in (0, -1) else axis
    axes, keepdims = axes_of(axis, a.ndim), keepdims is not NO_VALUE and keepdims
    type_ = total_type(op, element_type(a.dtype), dtype, out)
    working, is_extreme = F32 if type_.kind == "h" else type_, op.endswith(("min", "max"))
    neutral: Any = identity(
        {"add": "or", "mul": "and"}.get(op, op) if type_ is BOOL else op.removeprefix("arg"), working.part
    )
    if working.is_complex and op == "add":
        neutral = complex(neutral, neutral)
    lengths = [a.shape[each] for each in axes]
    if type(a) is Selection:
        minds_order = op.startswith("arg") or (working.part.is_float and not is_extreme)
        if a.axis in axes and not minds_order and where is True:
            a = a.astype(type_.dtype).astype(working.dtype).filled(neutral)
        elif min(axes, default=0) > a.axis and out is None and initial is None and where is True:
            moved = tuple(each + len(a.mask.shape) - 1 for each in axes)
            return Selection(reduce(op, a.full, moved, dtype, None, keepdims), a.mask, a.axis)
        else:
            return reduce(op, packed(a), axes, dtype, out, keepdims, initial, where)
    node = b.cast(node_as(a, type_), working)
    if is_extreme and initial is None:
        if where is not True or any(extents.is_shorter(integer_of(lift(n).node), 1) for n in lengths):
            raise ValueError(
                f"the {op} of no elements has no value: with `where` or an empty axis, pass initial="
            )
    if where is not True:
        where = np.broadcast_to(where_mask(where), a.shape)
        node = b.op("select", where.node, node, neutral)
    node = b.reduce(op, node, axes)
    if op == "add" and type_.part.is_float and where is not True:  # the sum of nothing is +0
        node = b.op("select", reduce("or", where, axes).node, node, 0)
    if initial is not None:
        start = converted(one_number(initial, "`initial`"), working, is_item=True)
        node = b.op({"add": "or", "mul": "and"}.get(op, op) if type_ is BOOL else op, start, node)
    kept = [each for each in range(a.ndim) if keepdims or each not in axes]
    shape = tuple(1 if each in axes else a.shape[each] for each in kept)
    node = b.reshape(node, shape) if keepdims else node
    made = deliver(node if op.startswith("arg") else b.cast(node, type_), out, casting="unsafe")
    if out is None and a.layout and not op.startswith("arg"):
        made.layout = strides_like(shape, [(shape, tuple(a.layout[each] for each in kept))])
    return made


rule(np.sum)(partial(reduce, "add"))
rule(np.prod)(partial(reduce, "mul"))


def _extreme(
    op: str,
    a: Operand,
    axis: Axes = None,
    out: Out = None,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> Any:
    return reduce(op, a, axis, None, out, keepdims, initial, where)


def _position(op: str, a: Operand, axis: Any = None, out: Out = None, keepdims: bool = False) -> Any:
    if out is not None:
        require_cast(destination(out).dtype, I64.dtype, "safe")
    return reduce(op, a, axis if axis is None else operator.index(axis), None, out, keepdims)


def _truth(
    op: str, a: Operand, axis: Axes = None, out: Out = None, keepdims: bool = False, *, where: Operand = True
) -> Any:
    return reduce(op, a, axis, bool, out, keepdims, where=where)


rule(np.min, np.amin)(partial(_extreme, "min"))
rule(np.max, np.amax)(partial(_extreme, "max"))
rule(np.argmin)(partial(_position, "argmin"))
rule(np.argmax)(partial(_position, "argmax"))
rule(np.any)(partial(_truth, "or"))
rule(np.all)(partial(_truth, "and"))


@rule(np.count_nonzero)
def _count_nonzero(a: Operand, axis: Axes = None, out: Out = None, keepdims: bool = False) -> Any:
    return reduce("add", array_or_selection(a).astype(bool), axis, None, out, keepdims)


@rule(np.ptp)
def _ptp(a: Operand, axis: Axes = None, out: Out = None, keepdims: bool = False) -> Tracer:
    spread = apply(np.subtract, *(reduce(op, a, axis, keepdims=keepdims) for op in ("max", "min")))
    return spread if out is None else deliver(spread.node, out)


def ufunc_reduce(
    ufunc: np.ufunc, array: Operand, axis: Axes = 0, dtype: DTypeLike = None, *args: Any, **options: Any
) -> Any:
    if ufunc in (np.fmin, np.fmax) and dtype is None:
        return call(np.nanmin if ufunc is np.fmin else np.nanmax, array, axis, *args, **options)
    op, dtype = combiner(ufunc, "reduce", array, dtype)
    return reduce(op, array, axis, dtype, *args, **options)


def _nan_extreme(
    op: str, fill: float, a: Operand, axis: Axes = None, out: Out = None, keepdims: bool = False
) -> Any:
    a = lift(a)
    if not a.type.is_float:
        return reduce(op, a, axis, None, out, keepdims)
    extreme = reduce(op, choose(np.isnan(a), fill, a), axis, keepdims=keepdims)
    return deliver(
        choose(np.all(np.isnan(a), axis, keepdims=keepdims), np.nan, extreme).node, out, "unsafe", [extreme]
    )


def skipping_nans(function: Any) -> Any:
    def skipping(a: Operand, *args: Any, where: Operand = True, **options: Any) -> Any:
        is_number = ~np.isnan(lift(a))
        return function(
            a, *args, where=is_number if where is True else is_number & where_mask(where), **options
        )

    return skipping


def _nan_position(
    op: str, fill: float, a: Operand, axis: int | None = None, out: Out = None, *, keepdims: bool = False
) -> Any:
    a = lift(a)
    if a.type.is_float:
        why, fix = f"np.nan{op} found only NaN{{element}}", "leave out what has no number, or fill it first"
        require(~np.isnan(a).all(axis), why, fix)
        a = choose(np.isnan(a), fill, a)
    return _position(op, a, axis, out, keepdims=keepdims)


rule(np.nansum)(skipping_nans(partial(reduce, "add")))
rule(np.nanprod)(skipping_nans(partial(reduce, "mul")))
rule(np.nanargmin)(partial(_nan_position, "argmin", np.inf))
rule(np.nanargmax)(partial(_nan_position, "argmax", -np.inf))
rule(np.nanmin)(partial(_nan_extreme, "min", np.inf))
rule(np.nanmax)(partial(_nan_extreme, "max", -np.inf))


@rule("`scipy.special.logsumexp`")
def _logsumexp(a: Operand, axis: Axes = None, *, keepdims: bool = False) -> Any:
    a = lift(a) if lift(a).type.part.is_float else lift(a).astype(float)
    top = reduce("max", a, axis, keepdims=True, initial=-np.inf)
    top = choose(np.isfinite(top), top, 0)
    total = np.log(reduce("add", np.exp(a - top), axis, keepdims=keepdims))
    return total + top.reshape(total.shape)


@rule("`scipy.special.softmax`")
def _softmax(x: Operand, axis: Axes = None) -> Any:
    weights = np.exp(x - reduce("max", x, axis, keepdims=True))
    return weights / reduce("add", weights, axis, keepdims=True)


@rule("`scipy.special.log_softmax`")
def _log_softmax(x: Operand, axis: Axes = None) -> Any:
    top = reduce("max", x, axis, keepdims=True)
    shifted: Any = lift(x) - choose(np.isfinite(top), top, 0)
    return shifted - np.log(reduce("add", np.exp(shifted), axis, keepdims=True))


@rule(np.trace)
def _trace(
    a: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike = None, out: Out = None
) -> Any:
    return reduce("add", np.diagonal(lift(a), offset, axis1, axis2), -1, dtype, out)


rule(np.linalg.trace)(lambda x, /, *, offset=0, dtype=None: _trace(x, offset, -2, -1, dtype))


@rule(np.apply_over_axes)
def _apply_over_axes(func: Any, a: Any, axes: Axes) -> Any:
    a = lift(a)
    for axis in integers(axes):
        axis = normalize_axis_index(axis, a.ndim)
        reduced = lift(func(a, axis))
        if a.ndim - reduced.ndim not in (0, 1):
            raise ValueError(f"the function gave the shape {reduced.shape} for an array of shape {a.shape}")
        a = reduced if reduced.ndim == a.ndim else np.expand_dims(reduced, axis)
    return a


@rule(np.array_equal)
def _array_equal(a1: Operand, a2: Operand, equal_nan: bool = False) -> Any:
    a: Any = lift(a1)
    b: Any = lift(a2)
    if a.ndim != b.ndim or not all(map(may_be_equal, a.shape, b.shape)):
        return False
    fits = [lift(one) == other for one, other in zip(a.shape, b.shape, strict=True) if one != other]
    if fits:
        shape = tuple(map(smaller, a.shape, b.shape))
        a, b = extents.with_shape(a, shape), extents.with_shape(b, shape)
    same = ((a == b) | (a != a) & (b != b) if equal_nan else a == b).all()
    return Tracer(functools.reduce(operator.and_, fits, same).node, WEAK)
