"""Reductions and statistics. Floats combine by the tree of `sb.ops`."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from samebits.errors import LaunchError
from samebits.ir.ops import identity
from samebits.ir.types import BOOL, F32, F64, I64, U64, Type
from samebits.tape.nodes import Complaint
from samebits.tracing.refusals import unsupported
from samebits.tracing.registry import RULES, rule
from samebits.tracing.rules.elementwise import apply, choose, deliver
from samebits.tracing.selection import Selection, array_or_selection
from samebits.tracing.state import builder, element_type
from samebits.tracing.tracer import integers, lift, node_as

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
_EMPTY = Complaint(LaunchError, "the mask selects nothing, so there is no extreme", "pass initial=")
_NO_VALUE = np._NoValue


def _axes(axis: Any, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(integers(axis), ndim)


def total_type(op: str, type_: Type, dtype: Any) -> Type:
    if dtype is not None:
        return element_type(dtype)
    return type_ if type_.is_float or op not in ("add", "mul") else U64 if type_.kind == "u" else I64


def reduce(
    op: str,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    b, a = builder(), array_or_selection(a)
    axes, keepdims = _axes(axis, a.ndim), keepdims is not _NO_VALUE and keepdims
    type_ = total_type(op, element_type(a.dtype), dtype)
    working, is_extreme = F32 if type_.kind == "h" else type_, op.endswith(("min", "max"))
    neutral = identity(
        {"add": "or", "mul": "and"}.get(op, op) if type_ is BOOL else op.removeprefix("arg"), working
    )
    count = None
    if type(a) is Selection:
        if a.axis in axes:
            count, a = a.count, a.astype(working.dtype)
            minds_order = op.startswith("arg") or (working.is_float and not is_extreme)
            a = a.packed(neutral) if minds_order else a.filled(neutral)
        elif min(axes, default=0) > a.axis and out is None and initial is None and where is True:
            moved = [each + len(a.mask.shape) - 1 for each in axes]
            return Selection(reduce(op, a.full, moved, dtype, None, keepdims), a.mask, a.axis)
        else:
            a = a.dense()
    node = b.cast(node_as(a, working if count is not None else type_), working)
    if is_extreme and initial is None:
        if where is not True or not math.prod(a.shape[each] for each in axes):
            raise ValueError(
                f"the {op} of no elements has no value: with `where` or an empty axis, pass initial="
            )
        if count is not None:
            b.check(count.node, (count > 0).node, _EMPTY)
    if where is not True:
        node = b.op("select", np.broadcast_to(lift(where), a.shape).node, node, neutral)  # type: ignore[attr-defined]
    node = b.reduce(op, node, axes)
    if op == "add" and type_.is_float and (count is not None or where is not True):
        count = reduce("or", np.broadcast_to(lift(where), a.shape), axes) if count is None else count
        node = b.op("select", node_as(count, BOOL), node, 0)
    if initial is not None:
        node = b.op(
            {"add": "or", "mul": "and"}.get(op, op) if type_ is BOOL else op, node_as(initial, working), node
        )
    if keepdims:
        node = b.reshape(node, tuple(1 if each in axes else extent for each, extent in enumerate(a.shape)))
    return deliver(node if op.startswith("arg") else b.cast(node, type_), out, casting="unsafe")


rule(np.sum)(partial(reduce, "add"))
rule(np.prod)(partial(reduce, "mul"))


def _without_dtype(op: str, dtype: Any = None) -> Any:
    def reduction(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, **options: Any) -> Any:
        return reduce(op, a, axis, dtype, out, keepdims, **options)

    return reduction


rule(np.min, np.amin)(_without_dtype("min"))
rule(np.max, np.amax)(_without_dtype("max"))
rule(np.argmin)(_without_dtype("argmin"))
rule(np.argmax)(_without_dtype("argmax"))
rule(np.any)(_without_dtype("or", bool))
rule(np.all)(_without_dtype("and", bool))


@rule(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return reduce("add", array_or_selection(a).astype(bool), axis, None, out, keepdims)


@rule(np.ptp)
def _ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return apply(np.subtract, *(reduce(op, a, axis, keepdims=keepdims) for op in ("max", "min")), out=out)


@rule("ufunc.reduce")
def _ufunc_reduce(
    ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, *args: Any, **options: Any
) -> Any:
    name = ufunc.__name__
    if name in ("fmin", "fmax") and dtype is None:
        return RULES[np.nanmin if name == "fmin" else np.nanmax](array, axis, *args, **options)
    if name not in COMBINERS:
        raise unsupported(f"`np.{name}.reduce`", "write the recurrence with sb.sweep")
    return reduce(
        COMBINERS[name], array, axis, bool if name.startswith("logical") else dtype, *args, **options
    )


def _terms(a: Any, axis: Any, keepdims: Any, where: Any) -> Any:
    if where is True:
        return math.prod(a.shape[each] for each in _axes(axis, a.ndim))
    return reduce("add", np.broadcast_to(lift(where), a.shape), axis, keepdims=keepdims)


def _mean_types(a: Any, dtype: Any) -> tuple[Type, Type]:
    """The type to work in, and that of the result."""
    type_ = element_type(a.dtype if dtype is None else dtype)
    type_ = type_ if type_.is_float or dtype is not None else F64
    return F32 if type_.kind == "h" else type_, type_


def _quotient(total: Any, count: Any, type_: Type, out: Any) -> Any:
    quotient = (total / count).astype(type_.dtype)
    return quotient if out is None else deliver(quotient.node, out, casting="unsafe")


@rule(np.mean)
def _mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    working, type_ = _mean_types(a := array_or_selection(a), dtype)
    total = reduce("add", a, axis, working.dtype, None, keepdims, where=where)
    return _quotient(total, _terms(a, axis, keepdims, where), type_, out)


@rule(np.var)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = 0,
) -> Any:
    working, type_ = _mean_types(a := array_or_selection(a), dtype)
    deviations = a - (_mean(a, axis, working.dtype, keepdims=True, where=where) if mean is None else mean)
    total = reduce("add", deviations * deviations, axis, working.dtype, None, keepdims, where=where)
    freedom = _terms(a, axis, keepdims, where) - ddof - correction
    return _quotient(total, freedom * (freedom > 0), type_, out)


@rule(np.std)
def std(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **options: Any) -> Any:
    return np.sqrt(var(a, axis, dtype, None, *args, **options), out=out)


def _skipping_nans(function: Any) -> Any:
    return lambda a, *args, **options: function(a, *args, where=~np.isnan(lift(a)), **options)


def _nan_extreme(
    op: str, fill: float, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False
) -> Any:
    a = lift(a)
    if not a.type.is_float:
        return reduce(op, a, axis, None, out, keepdims)
    extreme = reduce(op, choose(np.isnan(a), fill, a), axis, keepdims=keepdims)
    return deliver(choose(np.all(np.isnan(a), axis, keepdims=keepdims), np.nan, extreme).node, out)


rule(np.nansum)(_skipping_nans(partial(reduce, "add")))
rule(np.nanprod)(_skipping_nans(partial(reduce, "mul")))
rule(np.nanmean)(_skipping_nans(_mean))
rule(np.nanvar)(_skipping_nans(var))
rule(np.nanstd)(_skipping_nans(std))
rule(np.nanargmin)(lambda a, *args, **options: np.argmin(np.fmin(lift(a), np.inf), *args, **options))
rule(np.nanargmax)(lambda a, *args, **options: np.argmax(np.fmax(lift(a), -np.inf), *args, **options))
rule(np.nanmin)(partial(_nan_extreme, "min", np.inf))
rule(np.nanmax)(partial(_nan_extreme, "max", -np.inf))


@rule(np.average)
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    if type(a) is Selection and axis is None and not returned:
        weights = np.ones_like(a) if weights is None else weights
        products = a * weights
        return np.sum(products) / np.sum(weights, dtype=products.dtype)
    a = lift(a)
    weights = np.ones_like(a) if weights is None else lift(weights)
    if weights.shape != a.shape:
        if axis is None or weights.shape != (a.shape[axis],):
            raise ValueError(f"weights of shape {weights.shape} fit neither the shape {a.shape} nor its axis")
        weights = np.moveaxis(weights[(..., *(None,) * (a.ndim - 1))], 0, axis)
    dtype = np.result_type(a.dtype, weights.dtype, *(() if a.type.is_float else (float,)))
    scale = reduce("add", weights, axis, dtype, keepdims=keepdims)
    average = reduce("add", np.multiply(a, weights, dtype=dtype), axis, keepdims=keepdims) / scale
    return (average, np.broadcast_to(scale, average.shape).copy()) if returned else average


@rule(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = array_or_selection(x)
    x = x if x.dtype.kind in "fV" else x.astype(float)
    axes = _axes(axis, x.ndim)
    if ord is None or (ord == 2 and len(axes) == 1) or (ord == "fro" and len(axes) == 2):
        return np.sqrt(reduce("add", x * x, axes, keepdims=keepdims))
    if len(axes) == 2 and ord in (1, -1, np.inf, -np.inf):
        sums = reduce("add", abs(x), axes[abs(ord) != 1], keepdims=True)
        return reduce("max" if ord > 0 else "min", sums, axes, keepdims=keepdims)
    if len(axes) != 1 or isinstance(ord, str):
        raise unsupported(f"`np.linalg.norm` with ord={ord!r} over {len(axes)} axes")
    if abs(ord) == np.inf:
        return reduce("max" if ord > 0 else "min", abs(x), axes, keepdims=keepdims)
    total = reduce("add", abs(x) ** ord if ord else (x != 0).astype(x.dtype), axes, keepdims=keepdims)
    return total if ord in (0, 1) else total ** (1 / ord)


@rule(np.linalg.vector_norm)
def _vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    axes = _axes(axis, (x := lift(x)).ndim)
    lines = np.moveaxis(x, axes, range(len(axes)))
    norms = _norm(lines.reshape(-1, *lines.shape[len(axes) :]), ord, 0)
    return np.expand_dims(norms, axes) if keepdims else norms


rule(np.linalg.matrix_norm)(lambda x, /, *, keepdims=False, ord="fro": _norm(x, ord, (-2, -1), keepdims))


@rule("`scipy.special.logsumexp`")
def _logsumexp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    top = reduce("max", lift(a), axis, keepdims=True)
    top = choose(np.isfinite(top), top, 0)
    total = np.log(reduce("add", np.exp(a - top), axis, keepdims=keepdims))
    return total + top.reshape(total.shape)


@rule("`scipy.special.softmax`")
def _softmax(x: Any, axis: Any = None) -> Any:
    weights = np.exp(x - reduce("max", x, axis, keepdims=True))
    return weights / reduce("add", weights, axis, keepdims=True)


@rule(np.trace)
def _trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    return reduce("add", np.diagonal(lift(a), offset, axis1, axis2), -1, dtype, out)


rule(np.linalg.trace)(lambda x, /, *, offset=0, dtype=None: _trace(x, offset, -2, -1, dtype))


@rule(np.apply_over_axes)
def _apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    a = lift(a)
    for axis in integers(axes):
        axis = normalize_axis_index(axis, a.ndim)
        reduced = lift(func(a, axis))
        if a.ndim - reduced.ndim not in (0, 1):
            raise ValueError(f"the function gave the shape {reduced.shape} for an array of shape {a.shape}")
        a = reduced if reduced.ndim == a.ndim else np.expand_dims(reduced, axis)
    return a


@rule(np.array_equal)
def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = lift(a1), lift(a2)
    if a.shape != b.shape:
        return False
    return np.all((a == b) | (a != a) & (b != b) if equal_nan else a == b)


@rule(np.cov)
def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Any:
    arrays = [lift(each).astype(float) for each in (m, y) if each is not None]
    rows: Any = np.vstack([each if rowvar else each.T for each in arrays])
    rows = rows - _mean(rows, 1, keepdims=True)
    freedom = rows.shape[1] - (int(not bias) if ddof is None else ddof)
    return ((rows @ rows.T) * (1 / freedom if freedom > 0 else np.inf)).squeeze()


@rule(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    c = cov(x, y, rowvar)
    if not c.ndim:
        return c / c
    spread = np.sqrt(np.diagonal(c))
    return np.clip(c / spread[:, None] / spread, -1, 1)
