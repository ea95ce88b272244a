"""New arrays from the elements of others: joined, repeated, rolled or padded."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from samebits.errors import BoundsError
from samebits.introspection import trees
from samebits.tape.ir import windows
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.primitive import with_extent
from samebits.tape.ir.symbolic import Symbolic, clamped, is_static, larger, smaller
from samebits.tracing.core import extents
from samebits.tracing.core.refusals import unsupported
from samebits.tracing.core.registry import rule
from samebits.tracing.core.state import builder, current, element_type
from samebits.tracing.core.tracer import (
    ArrayLike,
    Axes,
    DTypeLike,
    Operand,
    Out,
    Tracer,
    as_integer,
    has_axes,
    integers,
    is_traced,
    lift,
    node_as,
    python_int,
)
from samebits.tracing.rules.arrays.creation import above_diagonal, arange, array, asarray, full
from samebits.tracing.rules.arrays.shapes import at_least, broadcast_to, expand_dims, moveaxis, ravel, reshape
from samebits.tracing.rules.arrays.slicing import index_node
from samebits.tracing.rules.arrays.taking import take
from samebits.tracing.rules.checks import destination, folded, require, require_cast, whole_numbers
from samebits.tracing.rules.elementwise import NO_VALUE, choose, deliver, is_python_number, result_type


def _parts(arrays: Any, ndim: int = 0, axis: int | None = 0) -> list[Tracer]:
    """With at least `ndim` axes. Those whose number only a run knows come already joined on `axis`."""
    if not hasattr(type(arrays), "__getitem__"):
        raise TypeError(f"the arrays to join must be a list or a tuple, not a `{type(arrays).__name__}`")
    if isinstance(arrays, ArrayLike) and not is_static((stacked := lift(arrays)).shape[:1]):
        extents.is_shorter(count := stacked.shape[0], 1)
        shape = at_least(ndim, full(stacked.shape[1:], 0)).shape if ndim else stacked.shape[1:]
        if axis is None:
            return [stacked]
        axis = normalize_axis_index(axis, len(shape))
        blocks = moveaxis(reshape(stacked, (count, *shape)), 0, axis)
        return [reshape(blocks, with_extent(shape, axis, count * shape[axis]))]
    return [at_least(ndim, lift(part)) if ndim else lift(part) for part in arrays]


def _item_ndim(arrays: Any) -> int:
    if isinstance(arrays, ArrayLike):
        return int(arrays.ndim) - 1
    return next((part.ndim for part in _parts(arrays)), 0)


@rule(np.concatenate)
def concatenate(
    arrays: Any, axis: int | None = 0, out: Out = None, *, dtype: DTypeLike = None, casting: str = "same_kind"
) -> Tracer:
    parts = _parts(arrays, 0, axis)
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
    first, *others = dict.fromkeys((part.ndim, *part.shape[:axis], *part.shape[axis + 1 :]) for part in parts)
    if any(extents.differ(other, first) for other in others):
        raise ValueError(f"the shapes {[part.shape for part in parts]} differ off axis {axis}")
    return deliver(builder().concatenate([node_as(part, type_) for part in parts], axis), out, models=parts)


@rule(np.stack)
def stack(arrays: Any, axis: int = 0, out: Out = None, **options: Any) -> Tracer:
    if isinstance(arrays, ArrayLike) and not is_static((stacked := lift(arrays)).shape[:1]):
        extents.is_shorter(stacked.shape[0], 1)
        return concatenate([moveaxis(stacked, 0, axis)], 0, out, **options)
    parts = _parts(arrays)
    if any(extents.differ(part.shape, parts[0].shape) for part in parts):
        raise ValueError(f"the shapes {[part.shape for part in parts]} are not all the same")
    return concatenate([expand_dims(part, axis) for part in parts], axis, out, **options)


@rule(np.hstack)
def _hstack(tup: Any, *, dtype: DTypeLike = None, casting: str = "same_kind") -> Tracer:
    axis = int(_item_ndim(tup) > 1)
    return concatenate(_parts(tup, 1, axis), axis, dtype=dtype, casting=casting)


@rule(np.vstack)
def _vstack(tup: Any, *, dtype: DTypeLike = None, casting: str = "same_kind") -> Tracer:
    return concatenate(_parts(tup, 2), 0, dtype=dtype, casting=casting)


rule(np.dstack)(lambda tup: concatenate(_parts(tup, 3, 2), 2))


@rule(np.column_stack)
def _column_stack(tup: Any) -> Tracer:
    if isinstance(tup, ArrayLike) and lift(tup).ndim == 2:
        return stack(tup, 1)
    return concatenate([part if part.ndim > 1 else at_least(2, part).T for part in _parts(tup, 0, 1)], 1)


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
    for distance, each in zip(shifts * count, (axes * count)[:count], strict=False):
        each = normalize_axis_index(each, a.ndim)
        if type(distance) is Tracer and distance.known() is None:
            if not distance.type.is_integer:
                raise TypeError("the shift of np.roll must be an integer")
            distance = index_node(distance)
        else:
            distance = as_integer(distance)
        node = builder().shift(node, distance, each, "wrap")
    return deliver(node, None, models=[a])


@rule(np.repeat)
def _repeat(a: Operand, repeats: Any, axis: int | None = None) -> Any:
    a = ravel(lift(a)) if axis is None or not lift(a).ndim else lift(a)
    axis = normalize_axis_index(axis or 0, a.ndim)
    counts, (before, extent, after) = (
        lift(whole_numbers(repeats)),
        (a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]),
    )
    if counts.size == 1 and counts.ndim <= 1:
        (count,) = extents.shape_from(counts.reshape(()))
        copies = broadcast_to(a[(slice(None),) * (axis + 1) + (None,)], (*before, extent, count, *after))
        return reshape(copies, (*before, extent * count, *after), copy=True)
    if type(extent) is not Symbolic and (known := current().steady_value(counts.node)) is not None:
        return take(a, np.repeat(np.arange(extent), known), axis).copy()
    counts = broadcast_to(counts, (extent,))
    require(counts >= 0, "an element cannot be repeated {value} times{element}", "use np.maximum", counts)
    total = larger(integer_of(counts.sum().node), 0)
    ended = full(total + 1, 0)  # how many elements have their last copy just before each place
    np.add.at(ended, counts.cumsum(), 1)
    return take(a, ended[:total].cumsum(), axis, mode="clip").copy()


@rule(np.tile)
def _tile(A: Operand, reps: Any) -> Tracer:
    counts = extents.shape_from(reps)
    a = array(lift(A), ndmin=len(counts))
    pairs = list(zip((1,) * (a.ndim - len(counts)) + counts, a.shape, strict=True))
    copies = broadcast_to(a[(None, slice(None)) * a.ndim], [each for pair in pairs for each in pair])
    return reshape(copies, [count * extent for count, extent in pairs], copy=True)


@rule(np.resize)
def _resize(a: Operand, new_shape: Any) -> Any:
    a, shape = ravel(lift(a)), extents.shape_from(new_shape)
    size = math.prod(shape)
    if not a.size or not size:
        return full(shape, 0, a.dtype)
    if is_static((size, a.size)):
        return reshape(_tile(a, -(-size // a.size))[:size], shape)
    a = concatenate([a, full(1, 0, a.dtype)])[: larger(a.size, 1)]
    return reshape(take(a, arange(size), mode="wrap"), shape)


def _copy_like(model: Tracer, x: Tracer) -> Any:
    """In Fortran's order if the model has it, else in C's."""
    return x.copy("F" if model.layout and model.phantom().flags.fnc else "C")


@rule(np.delete)
def _delete(arr: Operand, obj: Any, axis: int | None = None) -> Any:
    arr = ravel(lift(arr)) if axis is None else lift(arr)
    axis = normalize_axis_index(axis or 0, arr.ndim)
    extent = arr.shape[axis]
    places = (
        arange(extent)[obj] if type(obj) is slice else lift(obj) if lift(obj).size else whole_numbers(obj)
    )
    if type(extent) is not Symbolic and (known := current().steady_value(places.node)) is not None:
        kept = np.delete(np.arange(extent), known)
    elif places.size == 1 and places.type.is_integer:
        gone = Tracer(builder().within(index_node(places.reshape(())), extent, "numpy"))
        kept = arange(larger(extent - 1, 0))
        kept += kept >= gone
    else:
        if places.dtype == bool and extents.differ(places.shape, (extent,)):
            raise ValueError(f"a mask of shape {places.shape} does not match an axis of size {extent}")
        kept = full(extent, True)
        kept[places] = False
        kept = np.flatnonzero(kept)
    return _copy_like(arr, lift(take(arr, kept, axis)))


@rule(np.insert)
def _insert(arr: Operand, obj: Any, values: Operand, axis: int | None = None) -> Any:
    model = ravel(lift(arr)) if axis is None else lift(arr)
    arr, axis = moveaxis(model, axis or 0, 0), axis or 0
    length, *others = arr.shape
    if type(obj) is slice or lift(obj).dtype == bool:
        raise unsupported("`np.insert` at a slice or a mask", "pass the positions")
    places, values = lift(whole_numbers(obj)), array(lift(values), arr.dtype, ndmin=arr.ndim)
    if places.ndim > 1:
        raise ValueError("the positions must be one integer or a vector")
    values = moveaxis(values, axis, 0) if places.ndim else values
    why, fix = "index {value} is out of bounds for np.insert", "keep it within the length"
    require(folded((places >= -length) & (places <= length)), why, fix, places, BoundsError)
    places = folded(choose(places < 0, places + length, places))
    if places.size == 1:
        at = clamped(as_integer(places.reshape(())), 0, length)
        joined = concatenate([arr[:at], broadcast_to(values, (values.shape[0], *others)), arr[at:]])
        joined = extents.with_shape(joined, (length + values.shape[0], *others))
    else:
        places[np.argsort(places)] += arange(places.size)
        is_old, joined = full(length + places.size, True), full((length + places.size, *others), 0, arr.dtype)
        is_old[places] = False
        joined[places], joined[is_old] = values, arr
    return _copy_like(model, moveaxis(joined, 0, axis))


def _widths(pad_width: Any, ndim: int) -> list[tuple[int, ...]]:
    """Before and after each axis."""
    given = lift(pad_width)
    if not given.type.is_integer:
        raise ValueError("the widths of np.pad must be integers")
    places = np.broadcast_to(np.arange(given.size).reshape(given.shape), (ndim, 2))
    numbers = trees.flatten(pad_width)[0]  # as they are written, since some may be known
    numbers = numbers if len(numbers) == given.size and not any(map(has_axes, numbers)) else given.ravel()
    return [extents.shape_from([numbers[at] for at in pair]) for pair in places.tolist()]


def _framed(array: Tracer, widths: Sequence[Sequence[int]], fill: Any) -> Tracer:
    """As one store into a constant, which a reader undoes with one test."""
    shape = tuple(extent + sum(sides) for extent, sides in zip(array.shape, widths, strict=True))
    key = [slice(before, before + extent) for extent, (before, _) in zip(array.shape, widths, strict=True)]
    frame = full(shape, fill, array.dtype)
    return Tracer(builder().update(frame.node, *windows.of_key(shape, key), array.node))


@rule(np.pad)
def _pad(array: Operand, pad_width: Any, mode: str = "constant", *, constant_values: Any = NO_VALUE) -> Any:
    b = builder()
    padded = array = lift(array)
    if constant_values is NO_VALUE:
        constant_values = 0
    elif mode != "constant":
        raise ValueError(f"np.pad takes no constant_values with mode={mode!r}")
    widths = _widths(pad_width, padded.ndim)
    if mode not in ("constant", "empty", "edge", "wrap", "reflect", "symmetric"):
        raise unsupported(f"np.pad with mode={mode!r}")
    fills = broadcast_to(asarray(constant_values, padded.dtype), (padded.ndim, 2))
    if not is_traced(constant_values) and np.ndim(constant_values) == 0:
        if mode in ("constant", "empty") and is_static((*array.shape, *chain(*widths))):
            return _copy_like(array, _framed(array, widths, constant_values))
        fills = full((padded.ndim, 2), constant_values, padded.dtype)
    for axis, (before, after) in enumerate(widths):
        extent, node = padded.shape[axis], padded.node
        if mode in ("constant", "empty"):
            sides = [
                full((*node.shape[:axis], width, *node.shape[axis + 1 :]), fills[axis, side])
                for side, width in enumerate((before, after))
            ]
            padded = concatenate([sides[0], padded, sides[1]], axis)
        elif before or after:
            if extents.is_shorter(extent, smaller(before + after, 1)):
                raise ValueError(f"cannot extend the empty axis {axis} with mode={mode!r}")
            index = arange(-before, extent + after)
            if mode in ("reflect", "symmetric") and extent != 1:
                period = python_int(larger(2 * extent - 2 * (mode == "reflect"), 1))
                index = np.minimum(index % period, period - (mode == "symmetric") - index % period)
            indices = [b.iota(n, padded.ndim - 1 - each) for each, n in enumerate(node.shape)]
            inside = b.within(index.node, larger(extent, 1), "wrap" if mode == "wrap" else "clamp")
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
