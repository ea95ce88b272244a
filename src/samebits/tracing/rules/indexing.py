"""Reading and storing by basic, integer-array and mask indices."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from samebits.ir.types import BOOL, I64, U64
from samebits.tape.ir import nodes, windows
from samebits.tape.ir.builder import broadcast_shape
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Constant, Node, Shape
from samebits.tape.ir.symbolic import Symbolic, at_most, is_static
from samebits.tracing.core.ranges import exact_cast
from samebits.tracing.core.refusals import unsupported
from samebits.tracing.core.registry import rule
from samebits.tracing.core.selection import Selection, array_or_selection
from samebits.tracing.core.state import Known, builder, current
from samebits.tracing.core.storage import Strides, Windowed, packed_strides
from samebits.tracing.core.tracer import (
    ARRAY,
    PYTHON_TYPES,
    SCALAR,
    Operand,
    Tracer,
    as_integer,
    converted,
    has_axes,
    lift,
    node_as,
)
from samebits.tracing.rules.checks import destination

_ALL = slice(None)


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


def index_node(index: Operand) -> Node:
    node = lift(index).node
    return builder().cast(builder().op("min", node, I64.highest) if node.type is U64 else node, I64)


def _terms(node: Node, factor: int, terms: dict[Node | None, int]) -> None:
    """Add an integer to a sum of multiples of nodes. None stands for 1."""
    op, operands = getattr(node, "op", None) if type(node) is nodes.Apply else None, node.operands
    known = [each for each in operands if isinstance(each, Constant)]
    if isinstance(node, Constant):
        terms[None] = terms.get(None, 0) + factor * node.type.wrap(node.bits)
    elif op in ("add", "sub"):
        _terms(operands[0], factor, terms)
        _terms(operands[1], factor if op == "add" else -factor, terms)
    elif op == "mul" and known:
        _terms(operands[operands[0] is known[0]], factor * node.type.wrap(known[0].bits), terms)
    elif op == "cast" and operands[0].type.is_integer and node.type is I64:
        _terms(operands[0], factor, terms)
    else:
        terms[node] = terms.get(node, 0) + factor


def _moving_slice(part: slice, extent: int, axis: int) -> tuple[slice, Node] | None:
    """A slice whose bounds are data but whose length is not, as one from 0 and an offset."""
    b, step = builder(), 1 if part.step is None else operator.index(part.step)
    terms: dict[Node | None, int] = {}
    if part.start is not None and part.stop is not None:
        if not (lift(part.start).type.is_integer and lift(part.stop).type.is_integer):
            raise TypeError("the bounds of a slice must be integers")
        _terms(index_node(part.stop), 1, terms)
        _terms(index_node(part.start), -1, terms)
    reach = terms.pop(None, 0)
    if not terms or any(terms.values()):
        return None
    length = len(range(0, reach, step))
    if not length:
        return slice(0, 0), b.constant(0, I64)
    width = (length - 1) * abs(step) + 1
    if width > extent:
        raise IndexError(f"a slice over {width} elements does not fit axis {axis}, of size {extent}")
    lowest = b.op("sub", index_node(part.start), 0 if step > 0 else width - 1)
    offset = b.within(lowest, extent - width + 1, "raise", f"the starts of a slice on axis {axis}")
    return slice(0, width, step) if step > 0 else slice(width - 1, None, step), offset


def _is_data(bound: Any) -> bool:
    return type(bound) is Tracer and not current().is_stand_in(bound.node)


def _slice_bound(bound: Any, extent: int) -> int | None:
    """One that is known only at run time has counted back from the end already."""
    if bound is None or type(number := as_integer(bound)) is not Symbolic:
        return None if bound is None else number
    if at_most(0, number) or at_most(number, -1):
        counted = number if at_most(0, number) else number + extent
    else:
        b, node = builder(), builder().integer(number)
        counted = integer_of(b.op("select", b.op("lt", node, 0), b.op("add", node, extent), node))
    return counted if type(counted) is Symbolic or counted >= 0 else -extent - 1


def _locate(x: Tracer, key: Any) -> _Place:
    parts = _expanded([_part(part) for part in (key if type(key) is tuple else (key,))], x.ndim)
    basic: list[Any] = []
    offsets: dict[int, Node] = {}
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
            if (
                _is_data(part.start)
                and _is_data(part.stop)
                and (moving := _moving_slice(part, x.shape[axis], axis))
            ):
                part, offsets[axis] = moving
            elif type(part.start) is Tracer or type(part.stop) is Tracer:
                part = slice(
                    _slice_bound(part.start, x.shape[axis]), _slice_bound(part.stop, x.shape[axis]), part.step
                )
            basic.append(part)
            axis, made = axis + 1, made + 1
            continue
        advanced.append(at)
        if _is_mask(part):
            if part.shape != x.shape[axis : axis + part.ndim]:
                raise IndexError(f"a mask of shape {part.shape} does not match an array of shape {x.shape}")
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
    window, shape = windows.of_key(x.shape, basic)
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


def _indices(place: _Place) -> tuple[list[Node], Shape, Selection | None]:
    """An index for each axis of the view, the shape that they pick, and the selection among them if any."""
    b, view = builder(), place.view
    arrays = [each for part in place.arrays for each in (nonzero(part) if _is_mask(part) else (part,))]
    if any(each.ndim > 1 for each in arrays):
        arrays = [each.dense() if type(each) is Selection else each for each in arrays]
    model = next((each for each in arrays if type(each) is Selection), None)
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
        if not extent and index.size:
            raise IndexError("an axis of size 0 has no element to index")
        indices.append(b.reshape(b.within(index, extent, "numpy"), index.shape + (1,) * len(after)))
    indices += [b.iota(extent, len(after) - 1 - axis) for axis, extent in enumerate(after)]
    if model is None:
        return indices, shape, None
    return indices, shape, Selection(Tracer(b.constant(0, view.type, shape)), model.mask, place.axis)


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
        if (
            type(key) is int
            and not x.axis
            and x.mask.size
            and current().when_known(x.mask) is Known.AT_RUN_TIME
        ):
            return x.at(key)
        x = x.dense()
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
    pairs = zip(reversed(node.shape), reversed(shape), strict=False)
    if len(node.shape) > len(shape) or any(
        extent not in (1, wanted) and is_static((extent, wanted)) for extent, wanted in pairs
    ):
        raise ValueError(f"a value of shape {node.shape} does not broadcast to the shape {shape}")
    return node


def _scatter(place: _Place, value: Operand, op: str) -> None:
    indices, shape, model = _indices(place)
    node = _fitted(value if model is None else model.spread(value), place.view, shape)
    mask = None if model is None else model.spread_mask.node
    place.view.assign(builder().scatter(place.view.node, indices, node, op, mask))


def setitem(x: Operand, key: Any, value: Any) -> None:
    if type(x) is Selection:
        if _is_submask(x, key):
            x, key = x.full, Tracer(builder().op("and", x.mask, key.full.node))
        elif inner := _within_selection(x, key):
            value = getitem(x, key).spread(value)
            x, key = x.full, inner[0]
        elif current().when_known(x.mask) is Known.AT_RUN_TIME:
            raise unsupported("this store into a selection by a mask", "store into the array itself")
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
        node = _fitted(model.spread(value), view, view.shape)
        view.assign(builder().op("select", model.spread_mask.node, node, view.node))
    else:
        _scatter(place, value, "set")


_COMBINED = {"add": "add", "subtract": "add", "minimum": "min", "maximum": "max"}


def ufunc_at(ufunc: np.ufunc, a: Operand, indices: Operand, b: Any = None) -> None:
    a = destination(a)
    if ufunc.__name__ not in _COMBINED or a.type is BOOL:
        raise unsupported(f"`np.{ufunc.__name__}.at` on {a.dtype}")
    b = b if type(b) is Selection or type(b) in PYTHON_TYPES else lift(b)
    if not a.type.is_float and np.result_type(b).kind == "f":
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
