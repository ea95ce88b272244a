"""New arrays, copies and casts."""

from __future__ import annotations

from itertools import islice
from typing import Any

import numpy as np

from samebits.ir.types import I64
from samebits.runtime import creation
from samebits.runtime.array import is_array
from samebits.tape.nodes import Shape
from samebits.tracing.refusals import shape_depends_on_data, unsupported
from samebits.tracing.registry import rule
from samebits.tracing.rules.elementwise import choose, result_type
from samebits.tracing.selection import Selection
from samebits.tracing.state import builder, current, element_type
from samebits.tracing.storage import Retyped, Strides, packed_strides, strides_like
from samebits.tracing.tracer import ARRAY, SCALAR, WEAK, Tracer, integers, is_traced, lift, node_as


def constant(array: Any) -> Tracer:
    return Tracer(current().constant(np.asarray(array)))


def _layout(shape: Shape, order: Any, model: Tracer | None = None) -> Strides:
    if order not in (None, "C", "F", "K", "A"):
        raise ValueError(f'order must be "C", "F", "A" or "K", not {order!r}')
    if order == "F":
        return packed_strides(shape, range(len(shape))[::-1])
    if order == "C" or model is None or model.ndim != len(shape):
        return None
    return strides_like(shape, [(model.shape, model.layout)])


def _checked(shape: Any) -> Shape:
    extents = integers(shape)
    if min(extents, default=0) < 0:
        raise ValueError(f"the shape {extents} has a negative extent")
    return extents


@rule(np.full, creation.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Tracer:
    extents = _checked(shape)
    type_ = lift(fill_value).type if dtype is None else element_type(dtype)
    made = Tracer(builder().constant(0, type_, extents), ARRAY, _layout(extents, order))
    made[...] = fill_value
    return made


@rule(np.full_like)
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
) -> Any:
    if type(a) is Selection and shape is None:
        return Selection(full_like(a.full, a.spread(fill_value), dtype), a.mask, a.axis)
    a = lift(a)
    made = full(a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype)
    made.layout = _layout(made.shape, order, a)
    return made


def _filled_with(value: int, functions: tuple[Any, ...], likes: tuple[Any, ...]) -> None:
    @rule(*functions)
    def filled(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Tracer:
        return full(shape, value, np.dtype(dtype), order)

    @rule(*likes)
    def like(a: Any, *args: Any, device: Any = None, **options: Any) -> Any:
        return full_like(a, value, *args, **options)


_filled_with(
    0, (np.zeros, np.empty, np.ndarray, creation.zeros), (np.zeros_like, np.empty_like, creation.zeros_like)
)
_filled_with(1, (np.ones,), (np.ones_like,))


@rule(np.astype)
def astype(
    x: Any, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
) -> Any:
    if type(x) is Selection:
        return Selection(astype(x.full, dtype, order, casting, subok, copy), x.mask, x.axis)
    x, type_ = lift(x), element_type(dtype)
    if not np.can_cast(x.dtype, type_.dtype, casting):
        raise TypeError(f"cannot cast {x.dtype} to {type_.dtype} by the rule {casting!r}")
    if not copy and type_ is x.type and x.kind is not WEAK:
        return x
    return Tracer(
        builder().cast(x.node, type_), ARRAY if x.kind is ARRAY else SCALAR, _layout(x.shape, order, x)
    )


@rule("lift")
def _from_python(value: Any, dtype: Any = None) -> Tracer:
    if type(value) is Selection:
        return value.dense()
    if not is_traced(value):
        if not isinstance(value, list | tuple | range | int | float | complex):
            raise TypeError(f"a `{type(value).__name__}` cannot serve as an array")
        return constant(np.array(value, dtype))
    if isinstance(value, dict):
        raise TypeError("a `dict` cannot serve as an array")
    rows = [array(item, dtype, copy=None) for item in value]
    if len({row.shape for row in rows}) > 1:
        raise ValueError(f"the items have different shapes: {[row.shape for row in rows]}")
    b, type_ = builder(), element_type(np.result_type(*{row.dtype for row in rows}))
    return Tracer(b.concatenate([b.index(b.cast(row.node, type_), None) for row in rows], 0))


@rule(np.array)
def array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", subok: bool = False, ndmin: int = 0
) -> Any:
    if type(object) is Selection and ndmin <= 1:
        return astype(object, object.dtype if dtype is None else dtype, copy=bool(copy))
    x = lift(object) if type(object) is Tracer or is_array(object) or isinstance(object, np.generic) else None
    x = _from_python(object, dtype) if x is None else x
    type_ = x.type if dtype is None else element_type(dtype)
    is_laid_out = order not in ("C", "F") or x.phantom().flags[order]
    if copy or x.kind is not ARRAY or type_ is not x.type or not is_laid_out:
        x = Tracer(node_as(x, type_), ARRAY, _layout(x.shape, order, x))
    return x[(None,) * (ndmin - x.ndim)] if ndmin > x.ndim else x


@rule(np.asarray, np.asanyarray, creation.asarray)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, device: Any = None) -> Any:
    return array(a, dtype, copy=copy, order=order)


rule(np.copy)(lambda a, order="K", subok=False: array(a, order=order))
rule(np.ascontiguousarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="C", ndmin=1))
rule(np.asfortranarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="F", ndmin=1))
rule(np.fromiter)(
    lambda iter, dtype, count=-1: array(list(islice(iter, count if count >= 0 else None)), dtype)
)


@rule(np.arange, creation.arange)
def arange(
    start: Any = 0, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Any = None
) -> Any:
    given = (0, start, step) if stop is None else (start, stop, step)
    if any(type(end) is Tracer and end.known() is None for end in given):
        raise shape_depends_on_data("this `np.arange`, whose bounds are floats or other traced values,")
    start, stop, step = (end.concrete() if type(end) is Tracer else end for end in given)
    step = 1 if step is None else step
    if not all(type(end) is int for end in (start, stop, step)) or np.dtype(dtype).itemsize < 4:
        return constant(np.arange(start, stop, step, dtype=dtype))
    b, numbers = builder(), range(start, stop, step)
    if dtype is not None and np.dtype(dtype).kind == "f" and max(abs(start), abs(stop)) > 1 << 23:
        return constant(np.arange(start, stop, step, dtype=dtype))  # NumPy rounds along the way
    node = b.iota(len(numbers))
    node = node if step == 1 else b.op("mul", node, step)
    return Tracer(b.cast(b.op("add", node, start) if start else node, element_type(dtype or I64.dtype)))


@rule(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    (num,) = _checked(num)
    ends = lift(start), lift(stop)
    working = result_type(*ends, 0.0)
    start, stop = (asarray(end, working) for end in ends)
    delta, parts = stop - start, num - 1 if endpoint else num
    counts = arange(num).astype(working).reshape((num,) + (1,) * delta.ndim)
    step = delta / parts if parts > 0 else np.nan
    if parts > 0:  # NumPy divides first where the step underflows
        points = choose(np.any(step == 0), counts / parts * delta, counts * step) + start
    else:
        points = counts * delta + start
    if endpoint and num > 1:
        points[-1] = stop
    points = np.moveaxis(points, 0, axis)
    if dtype is not None:
        points = (np.floor(points) if np.dtype(dtype).kind in "iu" else points).astype(dtype)
    return (points, step) if retstep else points


@rule(np.logspace)
def _logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None
) -> Any:
    return asarray(np.power(base, linspace(start, stop, num, endpoint)), dtype)


@rule(np.geomspace)
def _geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None) -> Any:
    start, stop = (asarray(end, float) for end in (start, stop))
    points = np.sign(start) * _logspace(np.log10(abs(start)), np.log10(abs(stop)), num, endpoint)
    points[:1] = start
    if endpoint and num > 1:
        points[-1] = stop
    return asarray(points, dtype)


def _diagonals(rows: int, columns: int | None) -> Any:
    return arange(rows if columns is None else columns) - arange(rows)[:, None]


@rule(np.eye)
def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = float, order: str = "C") -> Any:
    return (_diagonals(*_checked((N, N if M is None else M))) == k).astype(dtype, order)


@rule(np.tri)
def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = float) -> Any:
    return (_diagonals(N, M) <= k).astype(dtype)


rule(np.identity)(lambda n, dtype=None: eye(n, dtype=dtype))


def grid(is_dense: bool, key: Any) -> Any:
    """`np.mgrid[key]` or `np.ogrid[key]`."""
    parts = key if type(key) is tuple else (key,)
    bounds = [(part.start, part.stop, part.step) for part in parts]
    if is_traced(bounds):
        raise unsupported("`np.mgrid` or `np.ogrid` with traced bounds", "use np.linspace and np.meshgrid")
    lines = np.ogrid[key]
    if type(key) is not tuple:
        return constant(lines)
    sparse = tuple(map(constant, lines))
    return np.stack(np.broadcast_arrays(*sparse)) if is_dense else sparse


def joined(axis: int, key: Any) -> Any:
    """`np.r_[key]` for axis 0, or `np.c_[key]` for 1."""
    parts = [
        grid(True, part) if type(part) is slice else part for part in (key if type(key) is tuple else (key,))
    ]
    parts = [lift(part) for part in parts]
    dtype = result_type(*parts)
    arrays = [array(part, dtype, ndmin=1) for part in parts]
    return np.column_stack(arrays) if axis else np.concatenate(arrays)


def scalar_of(dtype: Any, value: Any) -> Any:
    """`np.float32(value)` and the like, for a traced value."""
    made = array(value, dtype, copy=None)
    return made[()] if type(made) is Tracer and not made.ndim else made


@rule("view")
def _view(x: Tracer, dtype: Any = None) -> Tracer:
    if dtype is None or np.dtype(dtype) == x.dtype:
        return lift(x[...])
    type_ = element_type(dtype)
    if type_.bits != x.type.bits:
        raise unsupported(f"a view of {x.dtype} as {type_.dtype}, which has another size")
    view = x.through(Retyped(type_), x.shape, x.layout)
    view.type = type_
    return view
