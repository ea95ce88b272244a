"""New arrays, copies and casts."""

from __future__ import annotations

import math
from itertools import islice
from typing import Any

import numpy as np

from samebits.ir.types import BOOL, I64
from samebits.runtime import creation
from samebits.source import caller_span
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Shape
from samebits.tape.ir.symbolic import at_most, clamped, is_static, larger
from samebits.tracing.core import extents
from samebits.tracing.core.refusals import LaunchZeroDivisionError, unsupported
from samebits.tracing.core.registry import rule
from samebits.tracing.core.selection import Selection
from samebits.tracing.core.state import builder, current, element_type
from samebits.tracing.core.storage import Retyped, Strides, layout_for
from samebits.tracing.core.tracer import (
    ARRAY,
    SCALAR,
    WEAK,
    DTypeLike,
    Extents,
    Operand,
    Tracer,
    as_integer,
    converted,
    from_python,
    is_traced,
    lift,
    python_int,
)
from samebits.tracing.rules.arrays import slicing
from samebits.tracing.rules.checks import folded, one_number, require, require_cast
from samebits.tracing.rules.elementwise import choose, copyto, result_type

_MOST_STEPS = 1 << 62


def constant(array: Any) -> Tracer:
    return Tracer(current().constant(np.asarray(array)))


def _layout(shape: Shape, order: str | None, model: Tracer) -> Strides:
    return layout_for(shape, order, (model.shape, model.layout))


def _has_order(x: Tracer, order: Any) -> bool:
    if order not in (None, "C", "F", "A", "K"):
        raise ValueError(f'order must be "C", "F", "A" or "K", not {order!r}')
    return order in (None, "K") or bool(x.phantom().flags["FORC" if order == "A" else order])


@rule(np.full, creation.full)
def full(
    shape: Extents, fill_value: Operand, dtype: DTypeLike = None, order: str = "C", *, device: Any = None
) -> Any:
    shape = extents.shape_from(shape)
    type_ = lift(fill_value).type if dtype is None else element_type(dtype)
    made = Tracer(builder().constant(0, type_, shape), ARRAY, layout_for(shape, order))
    copyto(made, fill_value, "unsafe")
    return made


@rule(np.full_like)
def full_like(
    a: Operand,
    fill_value: Operand,
    dtype: DTypeLike = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
) -> Any:
    if type(a) is Selection and shape is None and a.fits(fill_value):
        return Selection(full_like(a.full, a.spread(fill_value), dtype), a.mask, a.axis)
    a = lift(a)
    made = full(a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype)
    made.layout = _layout(made.shape, order, a)
    return made


def _filled_with(value: int, functions: tuple[Any, ...], likes: tuple[Any, ...]) -> None:
    @rule(*functions)
    def filled(shape: Extents, dtype: DTypeLike = None, order: str = "C", *, device: object = None) -> Any:
        return full(shape, value, np.dtype(dtype), order)

    @rule(*likes)
    def like(a: Operand, *args: Any, device: object = None, **options: Any) -> Any:
        return full_like(a, value, *args, **options)


_filled_with(
    0, (np.zeros, np.empty, np.ndarray, creation.zeros), (np.zeros_like, np.empty_like, creation.zeros_like)
)
_filled_with(1, (np.ones,), (np.ones_like,))


@rule(np.astype)
def astype(
    x: Operand,
    dtype: DTypeLike,
    order: str = "K",
    casting: str = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Any:
    if type(x) is Selection:
        return Selection(astype(x.full, dtype, order, casting, subok, copy), x.mask, x.axis)
    x, type_ = lift(x), element_type(dtype)
    require_cast(x.dtype, type_.dtype, casting)
    if not copy and type_ is x.type and x.kind is not WEAK and _has_order(x, order):
        return x
    return Tracer(
        builder().cast(x.node, type_), ARRAY if x.kind is ARRAY else SCALAR, _layout(x.shape, order, x)
    )


@rule(np.array)
def array(
    object: Operand,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    if type(object) is Selection and ndmin <= 1:
        return astype(object, object.dtype if dtype is None else dtype, order or "K", copy=bool(copy))
    is_converted = isinstance(object, list | tuple | range | int | float | complex) and not isinstance(
        object, np.generic
    )
    x = from_python(object, dtype) if is_converted else lift(object)
    type_ = x.type if dtype is None else element_type(dtype)
    needs_copy = (
        not _has_order(x, "K" if order == "A" else order)
        or is_converted
        or x.kind is not ARRAY
        or type_ is not x.type
    )
    if needs_copy and copy is False:
        raise ValueError("this array cannot be made without a copy, which copy=False forbids")
    if copy or needs_copy:
        x = Tracer(converted(x, type_), ARRAY, _layout(x.shape, order, x))
    return x[(None,) * (ndmin - x.ndim)] if ndmin > x.ndim else x


@rule(np.asarray, np.asanyarray, creation.asarray)
def asarray(
    a: Operand, dtype: DTypeLike = None, order: Any = None, *, copy: Any = None, device: object = None
) -> Any:
    return array(a, dtype, copy=copy, order=order)


rule(np.copy)(lambda a, order="K", subok=False: array(a, order=order))
rule(np.ascontiguousarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="C", ndmin=1))
rule(np.asfortranarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="F", ndmin=1))


@rule(np.fromiter)
def _fromiter(iter: Any, dtype: DTypeLike, count: int = -1) -> Any:
    made = array(list(islice(iter, count if count >= 0 else None)), dtype)
    if made.ndim != 1 or len(made) < count:
        raise ValueError(f"the items make an array of shape {made.shape}, not a vector of enough numbers")
    return made


def _stepped(start: Any, stop: Any, step: Any, dtype: DTypeLike) -> Tracer:
    """NumPy's length, type and first two values. Some hosts compute the others with `fma`."""
    values = np.arange(start, stop, step, dtype=dtype)
    if element_type(values.dtype).is_float and len(values) > 2:
        first, second = values[:2].astype(np.float64 if values.itemsize == 8 else np.float32)
        with np.errstate(all="ignore"):
            values[2:] = first + np.arange(2, len(values)).astype(first.dtype) * (second - first)
    return constant(values)


def _stepped_at_run_time(start: Any, stop: Any, step: Any, dtype: DTypeLike) -> Any:
    """With the values of `_stepped`."""
    b, ends = builder(), [lift(one_number(end, "a bound of np.arange")) for end in (start, stop, step)]
    natural = np.result_type(int, *(end.dtype for end in ends))
    if natural.kind == "f":
        length = _float_steps(*ends)
    else:
        start, stop, step = map(as_integer, ends)
        length = slicing.length_of_range(start, stop, slicing.nonzero_step(step))
    type_, (start, _, step) = element_type(natural if dtype is None else dtype), ends
    counts = Tracer(b.iota(*extents.sizes_from(length)))
    working = np.float32 if type_.kind == "h" else type_.dtype
    first, second = (end.astype(type_.dtype).astype(working) for end in (start, start + step))
    if not type_.is_float:
        return first + counts.astype(working) * (second - first)
    values = choose(counts == 1, second, first + counts.astype(working) * (second - first))
    return choose(counts == 0, first, values).astype(type_.dtype)


def _float_steps(start: Tracer, stop: Tracer, step: Tracer) -> int:
    b, reach = builder(), stop - start
    require(step != 0, "the step of np.arange is zero", "test it first", kind=LaunchZeroDivisionError)
    steps = (reach / step).astype(float)
    steps = choose((steps == 0) & (reach != 0), ~np.signbit(steps), np.ceil(steps))  # it may underflow
    steps = require(
        abs(steps) < _MOST_STEPS, "np.arange cannot take {value} steps", "check its bounds", steps
    )
    return clamped(integer_of(b.cast(steps.node, I64)), 0, _MOST_STEPS)


@rule(np.arange, creation.arange)
def arange(
    start: Any = None, stop: Any = None, step: Any = None, dtype: DTypeLike = None, *, device: object = None
) -> Any:
    if start is None and stop is None:
        raise TypeError("np.arange needs a stop")
    given = (0, start, step) if stop is None else (0 if start is None else start, stop, step)
    given = tuple(map(python_int, given))
    if any(type(end) is Tracer and current().steady_value(end.node) is None for end in given):
        return _stepped_at_run_time(given[0], given[1], 1 if step is None else given[2], dtype)
    start, stop, step = (end.concrete() if type(end) is Tracer else end for end in given)
    step = 1 if step is None else step
    type_ = I64 if dtype is None else element_type(dtype)
    if not all(type(end) is int for end in (start, stop, step)) or type_.size < 4:
        return _stepped(start, stop, step, dtype)
    lowest, highest = (-(1 << 23), 1 << 23) if type_.is_float else (type_.lowest, type_.highest)
    if not (lowest <= min(start, stop) and max(start, stop) <= min(highest, I64.highest)):
        return _stepped(start, stop, step, dtype)  # NumPy rounds along the way, or refuses
    b = builder()
    node = b.iota(len(range(start, stop, step)))
    node = node if step == 1 else b.op("mul", node, step)
    return Tracer(b.cast(b.op("add", node, start) if start else node, type_))


@rule(np.linspace)
def linspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Any:
    (num,) = extents.shape_from(num)
    ends = lift(start), lift(stop)
    working = result_type(*ends, 0.0)
    start, stop = (asarray(end, working) for end in ends)
    delta, parts = stop - start, num - 1 if endpoint else num
    counts = arange(num).astype(working).reshape((num,) + (1,) * delta.ndim)
    step, points = np.nan, counts * delta + start
    if at_most(1, parts) is not False:  # NumPy divides first where the step underflows
        divisor = python_int(larger(parts, 1))
        step = delta / divisor
        points = choose(np.any(step == 0), counts / divisor * delta, counts * step) + start
    if not is_static([parts]):
        step = choose(lift(parts) > 0, step, np.nan)[()]
    if endpoint:
        points[1:][-1:] = stop
    points = np.moveaxis(points, 0, axis)
    if dtype is not None:
        points = (np.floor(points) if np.dtype(dtype).kind in "iu" else points).astype(dtype)
    return (points, step) if retstep else points


@rule(np.logspace)
def _logspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    base: Operand = 10.0,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Any:
    if lift(base).ndim:
        ndim = max(lift(each).ndim for each in (start, stop, base))
        start, stop, base = (array(each, ndmin=ndim) for each in (start, stop, base))
    powers = np.power(base, linspace(start, stop, num, endpoint))
    return asarray(np.moveaxis(powers, 0, axis), dtype)


@rule(np.geomspace)
def _geomspace(
    start: Operand, stop: Any, num: int = 50, endpoint: bool = True, dtype: DTypeLike = None, axis: int = 0
) -> Any:
    start, stop = (asarray(lift(end), float) for end in (start, stop))
    require(folded((start != 0) & (stop != 0)), "a geometric sequence cannot include 0", "move that end")
    sign = np.sign(start)
    points = sign * _logspace(np.log10(abs(start)), np.log10(stop * sign), num, endpoint)
    points[:1] = start
    if endpoint:
        points[1:][-1:] = stop
    return asarray(np.moveaxis(points, 0, axis), dtype)


def above_diagonal(rows: int, columns: int | None, k: Operand) -> Any:
    """How far each element of a matrix lies above diagonal `k`."""
    if not lift(k).type.is_integer or lift(k).ndim:
        raise TypeError("the number of a diagonal must be an integer")
    return arange(rows if columns is None else columns) - arange(rows)[:, None] - k


@rule(np.eye)
def eye(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = float, order: str = "C") -> Any:
    rows, columns = shape = extents.shape_from((N, N if M is None else M))
    return full(shape, above_diagonal(rows, columns, k) == 0, np.dtype(dtype), order)


@rule(np.tri)
def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = float) -> Any:
    return (above_diagonal(N, M, k) <= 0).astype(dtype)


rule(np.identity)(lambda n, dtype=None: eye(n, dtype=dtype))


def _bounds(part: Any) -> tuple[Any, Any, Any]:
    """Of a slice that stands for a range. An imaginary step counts the points, both ends included."""
    if type(part) is not slice:
        raise TypeError(f"a grid is indexed by slices, not by a `{type(part).__name__}`")
    return 0 if part.start is None else part.start, part.stop, 1 if part.step is None else part.step


def grid(is_dense: bool, key: Any) -> Any:
    """`np.mgrid[key]` or `np.ogrid[key]`."""
    if type(key) is not tuple and not np.iscomplexobj(_bounds(key)[2]):
        return arange(*_bounds(key))
    bounds = [_bounds(part) for part in (key if type(key) is tuple else (key,))]
    dtype = result_type(0, *(each.real for three in bounds for each in three))
    lines = []
    for start, stop, step in bounds:
        if np.iscomplexobj(step):
            count = int(abs(step))
            step = (stop - start) / float(count - 1) if count != 1 else 1
        elif is_traced((start, stop, step)):
            (count,) = arange(start, stop, step).shape
        else:
            count = math.ceil((stop - start) / step)
        lines.append(arange(extents.shape_from(count)[0] if is_dense else count, dtype=dtype) * step + start)
    if type(key) is not tuple:
        return lines[0]
    return np.stack(np.broadcast_arrays(*np.ix_(*lines))) if is_dense else np.ix_(*lines)


def joined(axis: int, key: Any) -> Any:
    """`np.r_[key]` for axis 0, or `np.c_[key]` for 1."""
    parts = []
    for part in key if type(key) is tuple else (key,):
        if type(part) is slice:
            start, stop, step = _bounds(part)
            part = (
                linspace(start, stop, int(abs(step))) if np.iscomplexobj(step) else arange(start, stop, step)
            )
        parts.append(lift(part))
    dtype = result_type(*parts)
    arrays = [array(part, dtype, ndmin=1) for part in parts]
    if not axis:
        return np.concatenate(arrays)
    return np.concatenate([each[:, None] if each.ndim == 1 else each for each in arrays], -1)


def scalar_of(dtype: DTypeLike, value: Operand) -> Any:
    """`np.float32(value)` and the like, for a traced value."""
    made = array(value, dtype, copy=None)
    return made[()] if type(made) is Tracer and not made.ndim else made


def view_as(x: Any, dtype: DTypeLike = None) -> Any:
    if dtype is not None and not np.dtype(dtype).isnative:
        fix = f'take the view as "{np.dtype(dtype).str[1:]}", and call its `.byteswap()`'
        raise unsupported("a big-endian view", fix)
    if type(x) is Selection:
        if dtype is None or element_type(dtype).size == x.dtype.itemsize:
            return x.map(lambda full: view_as(full, dtype))
        x = x.dense()
    type_ = x.type if dtype is None else element_type(dtype)
    if dtype is not None:
        current().retyped.setdefault(x.storage, caller_span())
    if type_ is BOOL and x.type is not BOOL:
        raise unsupported(f"a view of {x.dtype} as bool", "compare it with 0")
    shape, layout = (x.shape, x.layout) if type_.size == x.itemsize else _resized(x, type_.size)
    view = x[...] if type_ is x.type else x.through(Retyped(type_, shape), shape, layout)
    view.type = type_
    return view if x.kind is ARRAY else view[()]


def byte_swapped(x: Any, inplace: bool = False) -> Any:
    current().retyped.setdefault((x := lift(x)).storage, caller_span())
    swapped = x.copy()
    if x.itemsize > 1:
        parts = view_as(swapped[..., None], np.uint8)
        swapped = view_as(parts[..., ::-1].copy(), x.dtype)[..., 0]
    if not inplace:
        return swapped if x.kind is ARRAY else swapped[()]
    x[...] = swapped
    return x


def _resized(x: Tracer, itemsize: int) -> tuple[Shape, Strides]:
    """The shape and the layout of a view whose elements have another size."""
    current().depends_on_layout = True
    if not x.ndim or (x.layout and x.layout[-1] != 1 and x.shape[-1] != 1 and x.size):
        raise ValueError("to change the item size, an array needs a last axis that is contiguous")
    length = x.shape[-1] * x.itemsize // itemsize
    if extents.differ((length * itemsize,), (x.shape[-1] * x.itemsize,)):
        raise ValueError(f"the last axis is no whole number of elements of {itemsize} bytes")
    # A stride that is no whole number of elements stays in bytes, and so never lets two axes merge.
    steps = [stride * x.itemsize for stride in x.layout or ()][:-1]
    layout = *(step if step % itemsize else step // itemsize for step in steps), 1
    return (*x.shape[:-1], length), x.layout and layout
