"""Reading and storing by basic, integer-array and mask indices."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from samebits.errors import BoundsError
from samebits.ir.types import BOOL
from samebits.tape.ir import windows
from samebits.tape.ir.broadcasting import broadcast_shape
from samebits.tape.ir.faults import Complaint
from samebits.tape.ir.nodes import Constant, Node, Shape
from samebits.tape.ir.symbolic import Symbolic, at_most, is_static, may_be_equal
from samebits.tracing.core import extents
from samebits.tracing.core.ranges import exact_cast
from samebits.tracing.core.refusals import unsupported
from samebits.tracing.core.registry import rule
from samebits.tracing.core.selection import Selection, array_or_selection, packed
from samebits.tracing.core.state import builder
from samebits.tracing.core.storage import Strides, Windowed, packed_strides
from samebits.tracing.core.tracer import (
    ARRAY,
    PYTHON_TYPES,
    SCALAR,
    Operand,
    Tracer,
    converted,
    has_axes,
    lift,
    node_as,
)
from samebits.tracing.rules.arrays import slicing
from samebits.tracing.rules.arrays.slicing import index_node
from samebits.tracing.rules.checks import destination

_ALL = slice(None)
_UNMATCHED = Complaint(
    BoundsError, "a mask of length {value} does not match the axis that it indexes", "slice both alike"
)


class _Place(NamedTuple):
    """What a key picks. The arrays among it index adjacent axes of `view`, from `axis` on."""

    view: Tracer
    arrays: list[Any]
    axis: int = 0
    is_element: bool = False


def _part(part: Any) -> Any:
    """None, an ellipsis, a slice, an int, a tracer or a selection."""
    if part is None or part is Ellipsis or type(part) in (int, slice):
        return part
    if isinstance(part, np.integer):
        return int(part)
    if type(part) is not Selection:
        is_empty = isinstance(part, list | tuple) and not part
        part = lift(np.zeros(0, int) if is_empty else part)
    if part.dtype.kind not in "iub":
        raise IndexError(f"an index must be an integer, a slice, None, `...` or a mask, not {part.dtype}")
    if type(part) is Selection:
        return part if part.dtype.kind != "b" else part.dense()
    is_constant = not part.shape and part.type is not BOOL and isinstance(part.node, Constant)
    return int(part) if is_constant else part


def _is_mask(part: Any) -> bool:
    return type(part) is Tracer and part.type is BOOL


def _expanded(parts: list[Any], ndim: int) -> list[Any]:
    """With the axes that the key leaves out. An ellipsis stays, since it separates arrays."""
    used = sum(
        part.ndim if _is_mask(part) else 1 for part in parts if part is not None and part is not Ellipsis
    )
    if used > ndim:
        raise IndexError(f"too many indices: the array has {ndim} axes, but {used} were indexed")
    gaps = [at for at, part in enumerate(parts) if part is Ellipsis]
    if len(gaps) > 1:
        raise IndexError("an index can only have a single ellipsis")
    at = gaps[0] if gaps else len(parts)
    return [*parts[:at], *[_ALL] * (ndim - used), *parts[at:]]


def _matched(mask: Tracer, wanted: Shape, shape: Shape) -> Any:
    if not all(map(may_be_equal, mask.shape, wanted)):
        raise IndexError(f"a mask of shape {mask.shape} does not match an array of shape {shape}")
    b = builder()
    for own, extent in zip(mask.shape, wanted, strict=True):
        if own != extent:
            b.check(b.integer(own), b.op("eq", b.integer(own), extent), _UNMATCHED)
    return extents.with_shape(mask, wanted)


def _locate(x: Tracer, key: Any) -> _Place:
    parts = _expanded([_part(part) for part in (key if type(key) is tuple else (key,))], x.ndim)
    basic: list[Any] = []
    offsets: dict[int, Node] = {}
    slices: dict[int, tuple[int, int, int]] = {}
    arrays: list[Any] = []
    indexed: list[int] = []  # the axes of the view that the arrays index
    advanced: list[int] = []  # the places in the key of arrays and integers
    axis = made = 0
    for at, part in enumerate(parts):
        if part is Ellipsis:
            continue
        if part is None:
            basic.append(None)
            made += 1
            continue
        if type(part) is slice:
            slices[axis] = slicing.placed(part, x.shape[axis], axis)
            basic.append(_ALL)
            axis, made = axis + 1, made + 1
            continue
        advanced.append(at)
        if _is_mask(part):
            part = _matched(part, x.shape[axis : axis + part.ndim], x.shape)
            basic += [_ALL] * part.ndim or [None]
            arrays.append(part if part.ndim else part[None])
            indexed += range(made, made + arrays[-1].ndim)
            axis, made = axis + part.ndim, made + arrays[-1].ndim
            continue
        extent = x.shape[axis]
        if type(part) is int or not part.ndim:
            if type(part) is int and type(extent) is Symbolic:
                part = lift(part)
            if not extent or (type(part) is int and not -extent <= part < extent):
                raise IndexError(f"index {part} is out of bounds for axis {axis}, of size {extent}")
            basic.append(part if type(part) is int else 0)
            if type(part) is not int:
                offsets[axis] = builder().within(index_node(part), extent, "numpy", f"axis {axis}")
        else:
            basic.append(_ALL)
            arrays.append(part)
            indexed.append(made)
            made += 1
        axis += 1
    window, shape = windows.of_key(x.shape, basic, slices)
    view = x.through(Windowed(window, shape, offsets), shape)
    if not arrays:
        return _Place(view, [], is_element=len(advanced) == len(parts))
    if advanced[-1] - advanced[0] < len(advanced):
        return _Place(view, arrays, indexed[0])
    return _Place(view.transpose(indexed + [each for each in range(made) if each not in indexed]), arrays)


@rule(np.nonzero)
def nonzero(a: Operand) -> tuple[Selection, ...]:
    b, mask = builder(), node_as(a, BOOL)
    ndim = len(mask.shape)
    if not ndim:
        raise ValueError("`nonzero` needs an array with axes")
    positions = (b.iota(extent, ndim - 1 - axis) for axis, extent in enumerate(mask.shape))
    return tuple(Selection(Tracer(b.broadcast(each, mask.shape)), mask) for each in positions)


rule(np.flatnonzero)(lambda a: nonzero(lift(a).ravel())[0])


def _indices(place: _Place, value: Any = 0) -> tuple[list[Node], Shape, Selection | None]:
    """An index for each axis of the view, the shape that they pick, and the selection among them if any.

    Selections are packed, unless they and the `value` to store all have one mask.
    """
    b, view = builder(), place.view
    arrays = [each for part in place.arrays for each in (nonzero(part) if _is_mask(part) else (part,))]
    model = next((each for each in arrays if type(each) is Selection), None)
    if model is not None and not (
        all(each.ndim == 1 and model.fits(each) for each in arrays)
        and all(at_most(1, extent) for extent in view.shape[place.axis :][: len(arrays)])
        and _selection_of(view, model.mask, place.axis, len(arrays)).fits(value)
    ):
        arrays, model = list(map(lift, map(packed, arrays))), None
    given = [index_node(each if model is None else model.spread(each)) for each in arrays]
    try:
        block = broadcast_shape(given)
    except ValueError:
        raise IndexError(
            f"index arrays of shapes {[each.shape for each in given]} do not broadcast"
        ) from None
    before, after = view.shape[: place.axis], view.shape[place.axis + len(given) :]
    shape = (*before, *block, *after)
    indices = [b.iota(extent, len(shape) - 1 - axis) for axis, extent in enumerate(before)]
    for index, extent in zip(given, view.shape[place.axis :], strict=False):
        if model is not None:
            index = b.op("select", model.mask, index, 0)
        if not extent and at_most(1, index.size):
            raise IndexError("an axis of size 0 has no element to index")
        indices.append(b.reshape(b.within(index, extent, "numpy"), index.shape + (1,) * len(after)))
    indices += [b.iota(extent, len(after) - 1 - axis) for axis, extent in enumerate(after)]
    if model is None:
        return indices, shape, None
    return indices, shape, _selection_of(view, model.mask, place.axis, len(arrays))


def _selection_of(view: Tracer, mask: Node, axis: int, indexed: int) -> Selection:
    """Of zeros, shaped as the one that so many selections by this mask pick, from `axis` on."""
    shape = (*view.shape[:axis], *mask.shape, *view.shape[axis + indexed :])
    return Selection(Tracer(builder().constant(0, view.type, shape)), mask, axis)


def _within_selection(x: Selection, key: Any) -> tuple[Any, Any] | None:
    """The key for `x.full`, and where the selected axis goes; None unless the key leaves it whole."""
    parts = _expanded([_part(part) for part in (key if type(key) is tuple else (key,))], x.ndim)
    parts = [part for part in parts if part is not Ellipsis]
    at = [at for at, part in enumerate(parts) if part is not None][x.axis]
    is_basic = [part is None or type(part) in (int, slice) for part in parts]
    if (
        type(parts[at]) is not slice
        or parts[at] != _ALL
        or not all(is_basic[:at])
        or any(map(_is_mask, parts))
    ):
        return None
    if not all(is_basic) and sum(part is not None and type(part) is not slice for part in parts) > 1:
        return None
    axis = sum(type(part) is not int for part in parts[:at])
    return (*parts[:at], *[_ALL] * len(x.mask.shape), *parts[at + 1 :]), axis


def _is_submask(x: Selection, key: Any) -> bool:
    return (
        type(key) is Selection and key.mask is x.mask and key.dtype == bool and key.ndim == 1 and not x.axis
    )


def _picked_layout(place: _Place, shape: Shape) -> Strides:
    """In NumPy's result the indices' axes are the slowest, and the others keep their order in memory."""
    strides, start = place.view.layout or (), place.axis
    indexed = sum(part.ndim if _is_mask(part) else 1 for part in place.arrays)
    end = start + indexed + len(shape) - len(strides)
    others = zip(
        (*strides[:start], *strides[start + indexed :]), (*range(start), *range(end, len(shape))), strict=True
    )
    kept = sorted(others, key=lambda other: -abs(other[0]))
    return packed_strides(shape, [*range(start, end), *(axis for _, axis in kept)])


def getitem(x: Operand, key: Any) -> Any:
    b = builder()
    if type(x) is Selection:
        if _is_submask(x, key):
            return Selection(x.full.copy(), b.op("and", x.mask, key.full.node))
        if inner := _within_selection(x, key):
            return Selection(getitem(x.full, inner[0]), x.mask, inner[1])
    x = lift(x)
    place = _locate(x if x.kind is ARRAY else Tracer(x.node), key)
    if place.is_element:
        return Tracer(place.view.node, SCALAR)
    if not place.arrays:  # an index that is an array gives a copy, even if it has no axes
        parts = key if type(key) is tuple else (key,)
        is_copy = any(isinstance(part, np.ndarray) or getattr(part, "kind", None) is ARRAY for part in parts)
        return place.view.copy("K") if is_copy else place.view
    if len(place.arrays) == 1 and _is_mask(place.arrays[0]):
        return Selection(Tracer(place.view.node), place.arrays[0].node, place.axis)
    indices, _, model = _indices(place)
    node = b.gather(place.view.node, indices)
    picked = Tracer(node, layout=_picked_layout(place, node.shape))
    return picked if model is None else Selection(picked, model.mask, place.axis)


def _fitted(value: Operand, target: Tracer, shape: Shape, is_item: bool = False) -> Node:
    """`value` as an assignment takes it."""
    node = converted(value, target.type, is_item=is_item)
    extra = len(node.shape) - len(shape)
    if extra > 0 and set(node.shape[:extra]) == {1}:
        node = builder().reshape(node, node.shape[extra:])
    if not extents.broadcasts_to(node.shape, shape):
        raise ValueError(f"a value of shape {node.shape} does not broadcast to the shape {shape}")
    return node


def _scatter(place: _Place, value: Operand, op: str) -> None:
    indices, shape, model = _indices(place, value)
    node = _fitted(packed(value) if model is None else model.spread(value), place.view, shape)
    node = builder().broadcast(node, shape) if node.shape and not is_static(node.shape + shape) else node
    mask = None if model is None else model.spread_mask.node
    place.view.assign(builder().scatter(place.view.node, indices, node, op, mask))


def setitem(x: Operand, key: Any, value: Any) -> None:
    if type(x) is Selection:
        if _is_submask(x, key):
            x, key = x.full, Tracer(builder().op("and", x.mask, key.full.node))
        elif (inner := _within_selection(x, key)) and (part := getitem(x, key)).fits(value):
            x, key, value = x.full, inner[0], part.spread(value)
    place = _locate(lift(x), key)
    view = place.view
    if isinstance(value, list | tuple | range):
        value = Tracer(converted(value, view.type))
    if place.is_element and view.type is not BOOL and has_axes(value) and lift(value).size == 1:
        np.zeros(1)[0] = np.zeros(value.shape)  # NumPy warns of this, and since 2.4 refuses it
    if not place.arrays:
        view.assign(_fitted(value, view, view.shape, is_item=True))
    elif len(place.arrays) == 1 and _is_mask(place.arrays[0]):
        if place.arrays[0] is key and key.ndim == view.ndim and has_axes(value) and value.ndim > 1:
            raise TypeError("the values to store through a mask must be a vector, or one number")
        model = Selection(view, place.arrays[0].node, place.axis)
        if model.fits(value):
            node = _fitted(model.spread(value), view, view.shape)
            view.assign(builder().op("select", model.spread_mask.node, node, view.node))
        else:
            places = packed(model)
            node = _fitted(packed(value), view, places.shape)
            if node.shape and is_static(node.shape) and 1 not in node.shape:  # so that nothing is padded
                shape = places.shape[: -len(node.shape)] + node.shape
                places = places if extents.differ(places.shape, shape) else extents.with_shape(places, shape)
            places.assign(node)
    else:
        _scatter(place, value, "set")


_COMBINED = {"add": "add", "subtract": "add", "minimum": "min", "maximum": "max"}


def ufunc_at(ufunc: np.ufunc, a: Operand, indices: Operand, b: Any = None) -> None:
    a = destination(a)
    if ufunc.__name__ not in _COMBINED or a.type is BOOL:
        raise unsupported(f"`np.{ufunc.__name__}.at` on {a.dtype}")
    b = b if type(b) is Selection or type(b) in PYTHON_TYPES else lift(b)
    if not a.type.part.is_float and np.result_type(b).kind == "f":
        raise unsupported(
            f"`np.{ufunc.__name__}.at` of floats into integers", "convert the values with `.astype`"
        )
    place = _locate(a, indices)
    if not place.arrays:
        ufunc(place.view, b, out=place.view, casting="unsafe")
        return
    b = array_or_selection(b)
    if a.type.is_integer and ufunc in (np.minimum, np.maximum):  # a sum may wrap first, but a bound may not
        bounds = b.masked(b.full, 0) if type(b) is Selection else b
        exact_cast(lift(bounds).node, a.type)
    b = b.astype(a.dtype)
    _scatter(place, -b if ufunc is np.subtract else b, _COMBINED[ufunc.__name__])
