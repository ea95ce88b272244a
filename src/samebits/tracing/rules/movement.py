"""New arrays from the elements of others: joined, repeated, rolled or padded."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from samebits.introspection import trees
from samebits.tracing.core.refusals import unsupported
from samebits.tracing.core.registry import rule
from samebits.tracing.core.state import builder, element_type
from samebits.tracing.core.tracer import (
    Axes,
    DTypeLike,
    Operand,
    Out,
    Tracer,
    has_axes,
    integers,
    is_traced,
    lift,
    node_as,
)
from samebits.tracing.rules.checks import destination, require_cast, whole_numbers
from samebits.tracing.rules.creation import above_diagonal, arange, array, asarray, full
from samebits.tracing.rules.elementwise import NO_VALUE, deliver, is_python_number, result_type
from samebits.tracing.rules.indexing import index_node
from samebits.tracing.rules.shapes import at_least, broadcast_to, expand_dims, moveaxis, ravel, reshape
from samebits.tracing.rules.taking import take


def _parts(arrays: Any) -> list[Tracer]:
    if not hasattr(type(arrays), "__getitem__"):
        raise TypeError(f"the arrays to join must be a list or a tuple, not a `{type(arrays).__name__}`")
    return [lift(part) for part in arrays]


@rule(np.concatenate)
def concatenate(
    arrays: Any, axis: int | None = 0, out: Out = None, *, dtype: DTypeLike = None, casting: str = "same_kind"
) -> Tracer:
    parts = _parts(arrays)
    if not parts:
        raise ValueError("there is no array to concatenate")
    if out is not None and dtype is not None:
        raise TypeError("pass either `out` or `dtype`, not both")
    dtype = dtype if out is None else destination(out).dtype
    type_ = element_type(result_type(*parts) if dtype is None else dtype)
    for source in {part.dtype for part in parts if not is_python_number(part)}:
        require_cast(source, type_.dtype, casting)
    if axis is None:
        parts, axis = [ravel(asarray(part, type_.dtype)) for part in parts], 0
    axis = normalize_axis_index(axis, parts[0].ndim)
    if len({(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
        raise ValueError(f"the shapes {[part.shape for part in parts]} differ off axis {axis}")
    return deliver(builder().concatenate([node_as(part, type_) for part in parts], axis), out, models=parts)


@rule(np.stack)
def stack(arrays: Any, axis: int = 0, out: Out = None, **options: Any) -> Tracer:
    parts = _parts(arrays)
    if len({part.shape for part in parts}) > 1:
        raise ValueError(f"the shapes {[part.shape for part in parts]} are not all the same")
    return concatenate([expand_dims(part, axis) for part in parts], axis, out, **options)


@rule(np.hstack)
def _hstack(tup: Any, *, dtype: DTypeLike = None, casting: str = "same_kind") -> Tracer:
    parts = [at_least(1, part) for part in _parts(tup)]
    return concatenate(parts, 1 if parts and parts[0].ndim > 1 else 0, dtype=dtype, casting=casting)


@rule(np.vstack)
def _vstack(tup: Any, *, dtype: DTypeLike = None, casting: str = "same_kind") -> Tracer:
    return concatenate([at_least(2, part) for part in _parts(tup)], 0, dtype=dtype, casting=casting)


rule(np.dstack)(lambda tup: concatenate([at_least(3, part) for part in _parts(tup)], 2))


@rule(np.column_stack)
def _column_stack(tup: Any) -> Tracer:
    return concatenate([part if part.ndim > 1 else at_least(2, part).T for part in _parts(tup)], 1)


rule(np.append)(lambda arr, values, axis=None: concatenate([asarray(arr), asarray(values)], axis))


@rule(np.block)
def _block(arrays: Any) -> Tracer:
    def depth(item: Operand) -> int:
        if type(item) is not list and not isinstance(item, tuple):
            return 0
        if type(item) is not list or len(depths := set(map(depth, item))) != 1:
            raise ValueError(
                "np.block takes nested lists that are equally deep, not empty, and hold no tuple"
            )
        return 1 + depths.pop()

    def joined(item: Operand) -> Any:
        if type(item) is not list:
            return array(item, ndmin=ndim)
        return concatenate([joined(each) for each in item], -depth(item))

    ndim = max(depth(arrays), *(lift(each).ndim for each in trees.flatten(arrays)[0]))
    return lift(joined(arrays))


@rule(np.roll)
def roll(a: Operand, shift: Any, axis: Axes = None) -> Tracer:
    a = lift(a)
    if axis is None:
        return reshape(roll(ravel(a), shift, 0), a.shape)
    shifts = list(shift) if isinstance(shift, tuple | list) or has_axes(shift) else [shift]
    axes, node = list(integers(axis)), a.node
    count = np.broadcast_shapes((len(shifts),), (len(axes),))[0]
    for distance, along in zip(shifts * count, (axes * count)[:count], strict=False):
        along = normalize_axis_index(along, a.ndim)
        if type(distance) is Tracer and distance.known() is None:
            if not distance.type.is_integer:
                raise TypeError("the shift of np.roll must be an integer")
            distance = index_node(distance)
        else:
            distance = operator.index(distance)
        node = builder().shift(node, distance, along, "wrap")
    return deliver(node, None, models=[a])


@rule(np.repeat)
def _repeat(a: Operand, repeats: Any, axis: int | None = None) -> Any:
    a = ravel(lift(a)) if axis is None or not lift(a).ndim else lift(a)
    axis = normalize_axis_index(axis or 0, a.ndim)
    counts = np.asarray(whole_numbers(repeats).concrete())
    if counts.size != 1 or counts.ndim > 1 or counts.item() < 0:
        return take(a, np.repeat(np.arange(a.shape[axis]), counts), axis).copy()
    before, extent, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    copies = broadcast_to(a[(slice(None),) * (axis + 1) + (None,)], (*before, extent, counts.item(), *after))
    return reshape(copies, (*before, extent * counts.item(), *after), copy=True)


@rule(np.tile)
def _tile(A: Operand, reps: Any) -> Tracer:
    counts = integers(reps)
    a = array(lift(A), ndmin=len(counts))
    pairs = list(zip((1,) * (a.ndim - len(counts)) + counts, a.shape, strict=True))
    copies = broadcast_to(a[(None, slice(None)) * a.ndim], [each for pair in pairs for each in pair])
    return reshape(copies, [count * extent for count, extent in pairs], copy=True)


@rule(np.resize)
def _resize(a: Operand, new_shape: Any) -> Any:
    a, shape = ravel(lift(a)), integers(new_shape)
    size = math.prod(shape)
    if not a.size or min(shape, default=1) <= 0:
        return full(shape, 0, a.dtype)
    return reshape(_tile(a, -(-size // a.size))[:size], shape)


def _copy_like(model: Tracer, x: Tracer) -> Any:
    """In Fortran's order if the model has it, else in C's."""
    return x.copy("F" if model.layout and model.phantom().flags.fnc else "C")


@rule(np.delete)
def _delete(arr: Operand, obj: Any, axis: int | None = None) -> Any:
    arr = ravel(lift(arr)) if axis is None else lift(arr)
    if type(obj) is not slice:
        obj = (lift(obj) if lift(obj).size else whole_numbers(obj)).concrete()
    return _copy_like(arr, take(arr, np.delete(np.arange(arr.shape[axis or 0]), obj), axis or 0))


@rule(np.insert)
def _insert(arr: Operand, obj: Any, values: Operand, axis: int | None = None) -> Any:
    model = ravel(lift(arr)) if axis is None else lift(arr)
    arr = moveaxis(model, axis or 0, 0)
    if type(obj) is slice or lift(obj).ndim or lift(obj).dtype == bool:
        raise unsupported("`np.insert` at several positions", "join the pieces with np.concatenate")
    if not -len(arr) <= (at := operator.index(obj)) <= len(arr):
        raise IndexError(f"index {at} is out of bounds for an axis of size {len(arr)}")
    values = array(values, arr.dtype, ndmin=arr.ndim)
    added = broadcast_to(values, (len(values), *arr.shape[1:]))
    return _copy_like(model, moveaxis(concatenate([arr[:at], added, arr[at:]]), 0, axis or 0))


@rule(np.pad)
def _pad(array: Operand, pad_width: Any, mode: str = "constant", *, constant_values: Any = NO_VALUE) -> Any:
    b = builder()
    padded = array = lift(array)
    if constant_values is NO_VALUE:
        constant_values = 0
    elif mode != "constant":
        raise ValueError(f"np.pad takes no constant_values with mode={mode!r}")
    widths = np.broadcast_to(lift(pad_width).concrete(), (padded.ndim, 2))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError("the widths of np.pad must be integers, and not negative")
    if mode not in ("constant", "empty", "edge", "wrap", "reflect", "symmetric"):
        raise unsupported(f"np.pad with mode={mode!r}")
    fills = broadcast_to(asarray(constant_values, padded.dtype), widths.shape)
    if not is_traced(constant_values) and np.ndim(constant_values) == 0:
        fills = full(widths.shape, constant_values, padded.dtype)
    for axis, (before, after) in enumerate(widths.tolist()):
        extent, node = padded.shape[axis], padded.node
        if mode in ("constant", "empty"):
            sides = [
                full((*node.shape[:axis], width, *node.shape[axis + 1 :]), fills[axis, side])
                for side, width in enumerate((before, after))
            ]
            padded = concatenate([sides[0], padded, sides[1]], axis)
        elif before or after:
            if not extent:
                raise ValueError(f"cannot extend the empty axis {axis} with mode={mode!r}")
            index = arange(-before, extent + after)
            if mode in ("reflect", "symmetric") and extent > 1:
                period = 2 * extent - 2 * (mode == "reflect")
                index = np.minimum(index % period, period - (mode == "symmetric") - index % period)
            indices = [b.iota(n, padded.ndim - 1 - each) for each, n in enumerate(node.shape)]
            inside = b.within(index.node, extent, "wrap" if mode == "wrap" else "clamp")
            indices[axis] = b.reshape(inside, (*inside.shape, *(1,) * (padded.ndim - 1 - axis)))
            padded = Tracer(b.gather(node, indices))
    return _copy_like(array, padded)


def _triangle(keeps: Any) -> Any:
    def triangle(m: Operand, k: int = 0) -> Any:
        m = lift(m)
        rows, columns = m.shape[-2:] if m.ndim > 1 else m.shape * 2
        return np.where(keeps(above_diagonal(rows, columns, k), 0), m, m.dtype.type(0))

    return triangle


rule(np.tril)(_triangle(operator.le))
rule(np.triu)(_triangle(operator.ge))
