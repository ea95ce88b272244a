"""Views and data movement."""

from __future__ import annotations

import math
import operator
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from samebits.ir.types import I64
from samebits.tape import windows
from samebits.tape.nodes import Axis
from samebits.tracing import trees
from samebits.tracing.refusals import unsupported
from samebits.tracing.registry import rule
from samebits.tracing.rules.creation import arange, array, asarray, full
from samebits.tracing.rules.elementwise import deliver
from samebits.tracing.rules.indexing import index_node, take
from samebits.tracing.selection import Selection, array_or_selection
from samebits.tracing.state import builder, element_type
from samebits.tracing.storage import Picked, Reshaped, Windowed, packed_strides, phantom
from samebits.tracing.tracer import Tracer, has_axes, integers, is_traced, lift, node_as

rule(np.shape)(lambda a: array_or_selection(a).shape)
rule(np.ndim)(lambda a: array_or_selection(a).ndim)
rule(np.size)(
    lambda a, axis=None: array_or_selection(a).size if axis is None else array_or_selection(a).shape[axis]
)


@rule(np.transpose)
def transpose(a: Any, axes: Any = None) -> Tracer:
    a = lift(a)
    order = tuple(range(a.ndim))[::-1] if axes is None else normalize_axis_tuple(integers(axes), a.ndim)
    if len(order) != a.ndim:
        raise ValueError(f"the axes {order} do not match an array of shape {a.shape}")
    shape = tuple(a.shape[axis] for axis in order)
    window = tuple(Axis(0, 1, order.index(axis)) for axis in range(a.ndim))
    return a.through(Windowed(window, shape), shape) if shape else a  # type: ignore[no-any-return]


@rule(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Tracer:
    ndim = lift(a).ndim
    marked = np.moveaxis(phantom((1,) * ndim, tuple(range(ndim))), integers(source), integers(destination))
    return transpose(a, marked.strides)


@rule(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Tracer:
    ndim = lift(a).ndim
    return transpose(a, phantom((1,) * ndim, tuple(range(ndim))).swapaxes(axis1, axis2).strides)


rule(np.matrix_transpose)(lambda x: swapaxes(x, -1, -2))


@rule(np.reshape)
def reshape(a: Any, shape: Any, order: str = "C", *, copy: bool | None = None) -> Tracer:
    a = asarray(lift(a))
    if order == "F" or (order == "A" and a.phantom().flags.fnc):
        return transpose(reshape(transpose(a), integers(shape)[::-1], copy=copy))
    shape = phantom(a.shape, None).reshape(integers(shape), order=order).shape  # type: ignore[call-overload]
    try:
        layout = a.phantom().reshape(shape, copy=False).strides
    except ValueError:
        if copy is False:
            raise
        copy = True
    if copy:
        return Tracer(builder().reshape(a.node, shape))
    return a.through(Reshaped(shape), shape, a.layout and layout)  # type: ignore[no-any-return]


@rule(np.ravel)
def ravel(a: Any, order: str = "C") -> Any:
    if type(a) is Selection and a.ndim == 1:
        return a
    a = lift(a)
    if order == "K":
        strides = a.phantom().strides
        a = transpose(a, sorted(range(a.ndim), key=lambda axis: -abs(strides[axis])))
    elif order == "F" or (order == "A" and a.phantom().flags.fnc):
        a = transpose(a)
    return reshape(a, -1, copy=None if a.phantom().flags.c_contiguous else True)


@rule(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Tracer:
    return reshape(a, phantom(lift(a).shape, None).squeeze(axis).shape)


@rule(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Tracer:
    array, shape = lift(array), integers(shape)
    np.broadcast_to(phantom(array.shape, None), shape)
    view: Tracer = array.through(Windowed(windows.of_broadcast(array.shape, shape), shape), shape)
    view.is_writable = False
    return view


@rule(np.broadcast_arrays)
def _broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Tracer, ...]:
    arrays = [asarray(lift(each)) for each in args]
    shape = np.broadcast_shapes(*(each.shape for each in arrays))
    return tuple(each if each.shape == shape else broadcast_to(each, shape) for each in arrays)


@rule(np.broadcast)
def _broadcast(*args: Any) -> Any:
    shape = np.broadcast_shapes(*(lift(each).shape for each in args))
    return SimpleNamespace(shape=shape, ndim=len(shape), size=math.prod(shape))


@rule(np.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tracer:
    a = moveaxis(a, (axis1, axis2), (-2, -1))
    shape, last = phantom(a.shape, None).diagonal(offset, -2, -1).shape, a.ndim - 2
    window = (*windows.whole(shape[:-1]), Axis(max(-offset, 0), 1, last), Axis(max(offset, 0), 1, last))
    view: Tracer = a.through(Windowed(window, shape), shape)
    view.is_writable = False
    return view


@rule(np.diag)
def _diag(v: Any, k: int = 0) -> Any:
    v = lift(v)
    if v.ndim not in (1, 2):
        raise ValueError("np.diag takes a vector or a matrix")
    if v.ndim == 2:
        return diagonal(v, k)
    made = full((len(v) + abs(k),) * 2, 0, v.dtype)
    np.fill_diagonal(made[max(-k, 0) :, max(k, 0) :], v)
    return made


@rule(np.lib.stride_tricks.sliding_window_view)
def _sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Tracer:
    b, x, widths = builder(), lift(x), integers(window_shape)
    shape = np.lib.stride_tricks.sliding_window_view(phantom(x.shape, None), widths, axis).shape
    walks = [b.iota(extent, len(shape) - 1 - each) for each, extent in enumerate(shape)]
    indices = walks[: x.ndim]
    for along, walk in zip(range(x.ndim) if axis is None else integers(axis), walks[x.ndim :], strict=True):
        indices[along] = b.op("add", indices[along], walk)
    view: Tracer = x.through(Picked(tuple(indices)), shape)
    view.is_writable = False
    return view


@rule(np.lib.stride_tricks.as_strided)
def _as_strided(
    x: Any, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True
) -> Any:
    b, x = builder(), lift(x)
    shape = x.shape if shape is None else integers(shape)
    strides = x.strides if strides is None else integers(strides)
    steps = [stride // x.itemsize for stride in strides]
    last = sum(step * (extent - 1) for step, extent in zip(steps, shape, strict=True))
    is_inside = 0 in shape or (min(steps, default=0) >= 0 and last < x.size)
    if (
        x.strides != tuple(x.itemsize * each for each in packed_strides(x.shape))
        or not is_inside
        or any(stride % x.itemsize for stride in strides)
    ):
        raise unsupported(
            "`as_strided`, but for elements of a C-contiguous array,", "use sliding_window_view"
        )
    index = b.constant(0, I64, shape)
    for axis, (step, extent) in enumerate(zip(steps, shape, strict=True)):
        index = b.op("add", index, b.op("mul", b.iota(extent, len(shape) - 1 - axis), step))
    view = reshape(x, -1).through(Picked((index,)), shape, tuple(steps))
    view.is_writable &= writeable
    return view


@rule(np.concatenate)
def concatenate(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = None
) -> Tracer:
    parts = [lift(part) if axis is not None else ravel(lift(part)) for part in arrays]
    if not parts:
        raise ValueError("there is no array to concatenate")
    axis = normalize_axis_index(axis or 0, parts[0].ndim)
    if len({(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
        raise ValueError(f"the shapes {[part.shape for part in parts]} differ off axis {axis}")
    type_ = element_type(np.result_type(*{part.dtype for part in parts}) if dtype is None else dtype)
    return deliver(builder().concatenate([node_as(part, type_) for part in parts], axis), out, models=parts)


@rule(np.block)
def _block(arrays: Any) -> Tracer:
    def depth(item: Any) -> int:
        return 1 + depth(item[0]) if type(item) is list else 0

    def joined(item: Any) -> Any:
        if type(item) is not list:
            return array(item, ndmin=ndim)
        return concatenate([joined(each) for each in item], -depth(item))

    ndim = max(depth(arrays), *(lift(each).ndim for each in trees.flatten(arrays)[0]))
    return lift(joined(arrays))


rule(np.ndenumerate)(lambda arr: ((index, lift(arr)[index]) for index in np.ndindex(lift(arr).shape)))


@rule(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Tracer:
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
def _repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    a = ravel(lift(a)) if axis is None else lift(a)
    axis = normalize_axis_index(axis or 0, a.ndim)
    counts = np.asarray(lift(repeats).concrete())
    if counts.size != 1 or counts.item() < 0:
        return take(a, np.repeat(np.arange(a.shape[axis]), counts), axis).copy()
    before, extent, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    copies = broadcast_to(a[(slice(None),) * (axis + 1) + (None,)], (*before, extent, counts.item(), *after))
    return reshape(copies, (*before, extent * counts.item(), *after), copy=True)


@rule(np.tile)
def _tile(A: Any, reps: Any) -> Tracer:
    counts = integers(reps)
    a = array(lift(A), ndmin=len(counts))
    pairs = list(zip((1,) * (a.ndim - len(counts)) + counts, a.shape, strict=True))
    copies = broadcast_to(a[(None, slice(None)) * a.ndim], [each for pair in pairs for each in pair])
    return reshape(copies, [count * extent for count, extent in pairs], copy=True)


@rule(np.delete)
def _delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    arr = ravel(lift(arr)) if axis is None else lift(arr)
    kept = np.delete(np.arange(arr.shape[axis or 0]), obj if type(obj) is slice else lift(obj).concrete())
    return take(arr, kept, axis or 0)


@rule(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Tracer:
    arr = moveaxis(ravel(lift(arr)) if axis is None else arr, axis or 0, 0)
    if lift(obj).ndim:
        raise unsupported("`np.insert` at several positions", "join the pieces with np.concatenate")
    if not -len(arr) <= (at := operator.index(obj)) <= len(arr):
        raise IndexError(f"index {at} is out of bounds for an axis of size {len(arr)}")
    values = array(values, arr.dtype, ndmin=arr.ndim)
    added = broadcast_to(values, (len(values), *arr.shape[1:]))
    return moveaxis(concatenate([arr[:at], added, arr[at:]]), 0, axis or 0)


@rule(np.pad)
def _pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    b, padded = builder(), lift(array)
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
    return padded.copy()


def _triangle(keeps: Any) -> Any:
    def triangle(m: Any, k: int = 0) -> Any:
        m = lift(m)
        rows, columns = m.shape[-2:] if m.ndim > 1 else m.shape * 2
        return np.where(keeps(arange(columns) - arange(rows)[:, None], k), m, m.dtype.type(0))

    return triangle


rule(np.tril)(_triangle(operator.le))
rule(np.triu)(_triangle(operator.ge))
