"""Views: the same elements, under another shape or in another order."""

from __future__ import annotations

import math
import operator
from functools import partial
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from samebits.tape.ir import windows
from samebits.tape.ir.broadcasting import broadcast_shapes
from samebits.tape.ir.nodes import Axis, Shape
from samebits.tape.ir.symbolic import Symbolic, is_static, larger, smaller
from samebits.tracing.core import extents
from samebits.tracing.core.refusals import unsupported
from samebits.tracing.core.registry import rule
from samebits.tracing.core.selection import Selection, array_or_selection
from samebits.tracing.core.state import builder, current
from samebits.tracing.core.storage import (
    Link,
    ReadOnly,
    Reshaped,
    Strided,
    Windowed,
    nominal,
    packed_strides,
    phantom,
    strides_like,
)
from samebits.tracing.core.tracer import (
    SCALAR,
    Axes,
    Extents,
    Operand,
    Tracer,
    as_integer,
    has_axes,
    integers,
    lift,
    python_int,
)
from samebits.tracing.rules.arrays.creation import asarray, full
from samebits.tracing.rules.checks import require
from samebits.tracing.rules.elementwise import is_python_number

rule(np.shape)(lambda a: array_or_selection(a).shape)
rule(np.ndim)(lambda a: array_or_selection(a).ndim)


@rule(np.size)
def _size(a: Operand, axis: Axes = None) -> Any:
    a = array_or_selection(a)
    return a.size if axis is None else math.prod(a.shape[each] for each in normalize_axis_tuple(axis, a.ndim))


def _read_only(view: Tracer) -> Tracer:
    view = view.through(ReadOnly(), view.shape, view.layout)
    view.is_writable = False
    return view


@rule(np.transpose)
def transpose(a: Operand, axes: Axes = None) -> Tracer:
    a = asarray(a) if is_python_number(a) else lift(a)
    order = tuple(range(a.ndim))[::-1] if axes is None else normalize_axis_tuple(integers(axes), a.ndim)
    if len(order) != a.ndim:
        raise ValueError(f"the axes {order} do not match an array of shape {a.shape}")
    shape = tuple(a.shape[axis] for axis in order)
    window = tuple(Axis(0, 1, order.index(axis)) for axis in range(a.ndim))
    return a.through(Windowed(window, shape), shape) if shape else a


@rule(np.moveaxis)
def moveaxis(a: Operand, source: Any, destination: Any) -> Tracer:
    ndim = lift(a).ndim
    marked = np.moveaxis(phantom((1,) * ndim, tuple(range(ndim))), integers(source), integers(destination))
    return transpose(a, marked.strides)


@rule(np.swapaxes)
def swapaxes(a: Operand, axis1: int, axis2: int) -> Tracer:
    ndim = lift(a).ndim
    return transpose(a, phantom((1,) * ndim, tuple(range(ndim))).swapaxes(axis1, axis2).strides)


@rule(np.rollaxis)
def _rollaxis(a: Operand, axis: int, start: int = 0) -> Tracer:
    a = asarray(lift(a))
    return transpose(a, np.rollaxis(phantom((1,) * a.ndim, tuple(range(a.ndim))), axis, start).strides)


rule(np.matrix_transpose, np.linalg.matrix_transpose)(lambda x: swapaxes(x, -1, -2))


def _copied_for_layout(a: Tracer, shape: Shape) -> Tracer:
    """At some run-time lengths NumPy would give a view. So after a store into one, the other is stale."""
    made = Tracer(builder().reshape(a.node, shape))
    if not is_static(a.shape):
        made.storage.link(Link(a.storage))
    return made


@rule(np.reshape)
def reshape(a: Operand, shape: Any, order: str = "C", *, copy: bool | None = None) -> Tracer:
    a = asarray(lift(a))
    if order == "F" or (order == "A" and a.phantom().flags.fnc):
        return transpose(reshape(transpose(a), extents.sizes_from(shape)[::-1], copy=copy))
    np.zeros(0).reshape(0, order=order)  # type: ignore[call-overload]
    shape, layout = extents.reshaped(a.shape, extents.sizes_from(shape)), None
    try:
        model = a.phantom()
        if model.size == math.prod(nominal(shape)):
            layout = model.reshape(nominal(shape), copy=False).strides
        elif not model.flags.c_contiguous:  # run-time lengths, which split or merge in no known way
            (stride,) = model.reshape(-1, copy=False).strides
            layout = tuple(stride * each for each in packed_strides(shape))
    except ValueError:
        if copy is False:
            raise
        if not copy:
            return _copied_for_layout(a, shape)
    if copy:
        return Tracer(builder().reshape(a.node, shape))
    return a.through(Reshaped(shape), shape, a.layout and layout)  # type: ignore[no-any-return]


@rule(np.ravel)
def ravel(a: Operand, order: str = "C") -> Any:
    if type(a) is Selection and a.ndim == 1:
        return a
    a = lift(a)
    if order not in (None, "C", "F", "A", "K"):
        raise ValueError(f'order must be "C", "F", "A" or "K", not {order!r}')
    if order == "K":
        strides = strides_like(a.shape, [(a.shape, a.phantom().strides)]) or packed_strides(a.shape)
        a = transpose(a, tuple(sorted(range(a.ndim), key=lambda axis: -strides[axis])))
    elif order == "F" or (order == "A" and a.phantom().flags.fnc):
        a = transpose(a)
    return reshape(a, -1) if a.phantom().flags.c_contiguous else _copied_for_layout(a, (a.size,))


@rule(np.squeeze)
def squeeze(a: Operand, axis: Axes = None) -> Tracer:
    a = lift(a)
    if axis is None:
        axis = tuple(each for each, extent in enumerate(a.shape) if extent == 1)
        for extent in (lift(each) for each in a.shape if type(each) is Symbolic):
            current().prefer_known(extent.node)
            require(extent != 1, "`squeeze` cannot drop an axis whose length the data make 1", "pass axis=")
    axes = normalize_axis_tuple(integers(axis), a.ndim) if a.ndim or axis not in (0, -1) else ()
    if extents.differ(tuple(a.shape[each] for each in axes), (1,) * len(axes)):
        raise ValueError(f"only an axis of length 1 can be dropped from the shape {a.shape}")
    return a if a.kind is SCALAR else reshape(a, [n for each, n in enumerate(a.shape) if each not in axes])


@rule(np.expand_dims)
def expand_dims(a: Operand, axis: Axes) -> Any:
    a, added = asarray(a), integers(axis)
    ndim = a.ndim + len(added)
    added = normalize_axis_tuple(added, ndim)
    return a[(*(None if each in added else slice(None) for each in range(ndim)), ...)]


# By the number of axes wanted, and then by the number that an array has: the axes to add.
_ADDED_AXES: dict[int, list[tuple[int, ...]]] = {1: [(0,)], 2: [(0, 1), (0,)], 3: [(0, 1, 2), (0, 2), (2,)]}


def at_least(ndim: int, /, *arys: Any) -> Any:
    arrays = [a if a.ndim >= ndim else expand_dims(a, _ADDED_AXES[ndim][a.ndim]) for a in map(asarray, arys)]
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


rule(np.atleast_1d)(partial(at_least, 1))
rule(np.atleast_2d)(partial(at_least, 2))
rule(np.atleast_3d)(partial(at_least, 3))


def along(a: Any, axis: int, part: Any) -> Any:
    """`a`, indexed on one axis."""
    return a[(slice(None),) * normalize_axis_index(axis, a.ndim) + (part,)]


@rule(np.flip)
def _flip(m: Operand, axis: Axes = None) -> Any:
    m = array_or_selection(m)
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(integers(axis), m.ndim)
    return m[tuple(slice(None, None, -1 if each in axes else None) for each in range(m.ndim))]


rule(np.flipud)(lambda m: _flip(m, 0))
rule(np.fliplr)(lambda m: _flip(m, 1))


@rule(np.rot90)
def _rot90(m: Operand, k: int = 1, axes: Axes = (0, 1)) -> Any:
    m = lift(m)
    first, second = normalize_axis_tuple(integers(axes), m.ndim)
    turned = m[...]
    for _ in range(operator.index(k) % 4):
        turned = swapaxes(_flip(turned, second), first, second)
    return turned


@rule(np.array_split)
def _array_split(ary: Operand, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    ary = array_or_selection(ary)
    if isinstance(indices_or_sections, tuple | list | range) or has_axes(indices_or_sections):
        cuts = list(indices_or_sections)
    else:
        if (count := int(indices_or_sections)) < 1:
            raise ValueError(f"an array cannot be split into {count} sections")
        extent = as_integer(ary.shape[axis])
        cuts = [section * (extent // count) + smaller(section, extent % count) for section in range(1, count)]
    return [along(ary, axis, slice(*ends)) for ends in pairwise([None, *cuts, None])]


@rule(np.split)
def _split(ary: Operand, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    sections = _array_split(ary, indices_or_sections, axis)
    is_count = not (isinstance(indices_or_sections, tuple | list | range) or has_axes(indices_or_sections))
    if is_count and extents.differ((as_integer(array_or_selection(ary).shape[axis]) % len(sections),), (0,)):
        raise ValueError(f"the axis does not split into {len(sections)} equal sections")
    return sections


@rule(np.hsplit)
def _hsplit(ary: Operand, indices_or_sections: Any) -> list[Any]:
    return _split(ary, indices_or_sections, 1 if array_or_selection(ary).ndim > 1 else 0)


@rule(np.vsplit)
def _vsplit(ary: Operand, indices_or_sections: Any) -> list[Any]:
    if array_or_selection(ary).ndim < 2:
        raise ValueError("np.vsplit takes an array with two axes or more")
    return _split(ary, indices_or_sections, 0)


rule(np.dsplit)(lambda ary, indices_or_sections: _split(ary, indices_or_sections, 2))
rule(np.unstack)(lambda x, /, *, axis=0: tuple(moveaxis(x, axis, 0)))


@rule(np.broadcast_to)
def broadcast_to(array: Operand, shape: Extents, subok: bool = False) -> Tracer:
    array, shape = asarray(lift(array)), extents.shape_from(shape)
    if not extents.broadcasts_to(array.shape, shape):
        raise ValueError(f"an array of shape {array.shape} does not broadcast to the shape {shape}")
    return _read_only(array.through(Windowed(builder().broadcast_window(array.shape, shape), shape), shape))


@rule(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Tracer, ...]:
    arrays = [asarray(lift(each)) for each in args]
    shape = broadcast_shapes(*(each.shape for each in arrays))
    return tuple(each if each.shape == shape else broadcast_to(each, shape) for each in arrays)


@rule(np.broadcast_shapes)
def _broadcast_shapes(*shapes: Any) -> Any:
    return broadcast_arrays(0, *(full(shape, 0) for shape in shapes))[0].shape


@rule(np.broadcast)
def _broadcast(*args: Any) -> Any:
    shape = tuple(map(python_int, broadcast_arrays(*args)[0].shape))
    return SimpleNamespace(
        shape=shape, ndim=len(shape), nd=len(shape), numiter=len(args), size=math.prod(shape)
    )


@rule(np.diagonal)
def diagonal(a: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tracer:
    a = moveaxis(a, (axis1, axis2), (-2, -1))
    row, column, last = larger(-(offset := as_integer(offset)), 0), larger(offset, 0), a.ndim - 2
    shape = (*a.shape[:last], larger(smaller(a.shape[-2] - row, a.shape[-1] - column), 0))
    window = (*windows.whole(shape[:-1]), Axis(row, 1, last), Axis(column, 1, last))
    return _read_only(a.through(Windowed(window, shape), shape))


rule(np.linalg.diagonal)(lambda x, /, *, offset=0: diagonal(x, offset, -2, -1))


@rule(np.diag)
def _diag(v: Operand, k: int = 0) -> Any:
    v = lift(v)
    if v.ndim not in (1, 2):
        raise ValueError("np.diag takes a vector or a matrix")
    if v.ndim == 2:
        return diagonal(v, k)
    made = full((v.shape[0] + abs(k := as_integer(k)),) * 2, 0, v.dtype)
    np.fill_diagonal(made[larger(-k, 0) :, larger(k, 0) :], v)
    return made


rule(np.diagflat)(lambda v, k=0: _diag(ravel(lift(v)), k))


@rule(np.lib.stride_tricks.sliding_window_view)
def _sliding_window_view(
    x: Operand, window_shape: Any, axis: Axes = None, *, subok: bool = False, writeable: bool = False
) -> Tracer:
    x, widths = lift(x), extents.shape_from(window_shape)
    own, starts = range(x.ndim), list(x.shape)
    axes = own if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    for each, width in zip(axes, widths, strict=False):
        if len(axes) != len(widths) or extents.is_shorter(starts[each], width):
            raise ValueError(f"windows of shape {widths} do not fit those axes of the shape {x.shape}")
        starts[each] = larger(starts[each] - width + 1, 0)
    shape, walked = (*starts, *widths), (*own, *axes)
    step = Strided(tuple(tuple(int(each == source) for each in walked) for source in own), shape)
    view: Tracer = x.through(step, shape, step.strides(x.layout or packed_strides(x.shape)))
    return view if writeable else _read_only(view)


@rule(np.lib.stride_tricks.as_strided)
def _as_strided(
    x: Operand, shape: Extents | None = None, strides: Any = None, subok: bool = False, writeable: bool = True
) -> Tracer:
    x = lift(x)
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
    view = reshape(x, -1).through(Strided((tuple(steps),), shape), shape, tuple(steps))
    return view if writeable else _read_only(view)
