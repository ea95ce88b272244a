"""Reading and assigning by subscript, unpacking, and the attributes of arrays and numbers."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from math import prod
from typing import Any, NamedTuple, cast, overload

import numpy as np

from samebits.frontend.semantics import accesses
from samebits.frontend.semantics.arrays import small_arrays, structured, views
from samebits.frontend.semantics.arrays.small_arrays import MAX_TABLE, Form, Shape
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.joins import select
from samebits.frontend.semantics.overloads import function_of, stored_items
from samebits.frontend.semantics.promotion import as_integer, as_number, convert, fetch_view
from samebits.frontend.semantics.sequences.iteration import items_of
from samebits.frontend.semantics.values import (
    ArrayValue,
    ComplexValue,
    Number,
    Record,
    Registers,
    ScalarValue,
    Static,
    Structured,
    Thing,
    Tuple,
    describe,
    has_axes,
    integer,
    is_small,
    known_integer,
    scalars_in,
)
from samebits.ir.nodes import Const, Value
from samebits.ir.types import BOOL, I64
from samebits.source import counted

# Arrays


class Picked(NamedTuple):
    """What an index with arrays of integers in it names. Reading it makes a copy, as in NumPy."""

    array: ArrayValue
    shape: Shape
    elements: list[ArrayValue]


class Masked(NamedTuple):
    """What any other index with arrays in it names. Only a small array takes one."""

    array: ArrayValue
    key: Thing


Place = ArrayValue | Picked | Masked | Structured | Number  # a number is a field of a copy


@overload
def locate(emit: Emitter, array: ArrayValue, index: Thing) -> ArrayValue | Picked | Masked: ...
@overload
def locate(emit: Emitter, array: Structured, index: Thing) -> Place: ...
def locate(emit: Emitter, array: ArrayValue | Structured, index: Thing) -> Place:
    """A view has no axes left if the index names an element."""
    index = views.as_key(index)
    is_several = isinstance(index, Tuple) and not index.is_list
    keys = stored_items(emit, index, "an index") if isinstance(index, Tuple) and is_several else (index,)
    if isinstance(array, Structured):
        return cast(Place, structured.locate(emit, array, keys))
    if not any(isinstance(key, Tuple) or has_axes(key) for key in keys):
        return views.view(emit, array, keys)
    leading = next((at for at, key in enumerate(keys) if views.is_basic(key)), len(keys))
    indices = [as_operand(emit, key) for key in keys[:leading]]
    has_mask = any(has_axes(key) and key.type is BOOL for key in indices)
    if has_mask and not has_axes(indices[0]):  # the mask is for a row
        return locate(emit, views.view(emit, array, keys[:1]), Tuple(tuple(keys[1:])))
    if has_mask or not all(map(views.is_basic, keys[leading:])):
        return Masked(array, index)
    shape = common_shape(emit, indices, "indices")
    columns = [_positions(emit, *pair, shape) for pair in zip(keys, indices, strict=False)]
    rows = [views.view(emit, array, (*row, *keys[leading:])) for row in zip(*columns, strict=True)]
    if not rows:
        raise emit.error("this array of indices is empty", "test its `len` first")
    shape = (*shape, *small_arrays.fixed_shape(emit, rows[0]))
    small_arrays.require_small(emit, shape)
    return Picked(array, shape, [each for row in rows for each in small_arrays.elements_of(emit, row)])


def _positions(emit: Emitter, key: Thing, operand: Thing, shape: Shape) -> list[Thing]:
    """Those of a list are its own items, so that a negative literal among them counts from the end."""
    if isinstance(key, Tuple) and all(isinstance(each, ScalarValue) for each in key.items):
        return [key.items[at] for at in small_arrays.broadcast(emit, (len(key.items),), shape, "the index")]
    return spread(emit, operand, shape, "the index")


def common_shape(emit: Emitter, things: Sequence[Thing], role: str) -> Shape:
    """That to which the arrays among them broadcast."""
    shapes = [small_arrays.fixed_shape(emit, thing) for thing in things if has_axes(thing)]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        why = f"{role} of the shapes {' and '.join(map(str, shapes))} do not fit together"
        raise emit.error(why, "make their shapes equal") from None
    small_arrays.require_small(emit, shape)
    return shape


def as_operand(emit: Emitter, thing: Thing) -> Thing:
    """A tuple or a list as the array that NumPy would make of it. Other things stay."""
    return emit.call(np.array, [thing], {}) if isinstance(thing, Tuple) else thing


def spread(emit: Emitter, thing: Thing, shape: Shape, role: str) -> list[Thing]:
    """A number for each element of an array of this shape."""
    if not has_axes(thing):
        return [as_number(emit, thing, role)] * prod(shape)
    positions = small_arrays.broadcast(emit, small_arrays.fixed_shape(emit, thing), shape, role)
    numbers = small_arrays.numbers_of(thing.type, small_arrays.read(emit, thing))
    return [numbers[position] for position in positions]


def fetch(emit: Emitter, place: Place) -> Thing:
    if isinstance(place, Masked):
        return emit.call_numpy(operator.getitem, place, {})
    if isinstance(place, Picked):
        return small_arrays.make(
            emit, Form(place.array.type, place.shape), accesses.load(emit, place.elements)
        )
    return fetch_view(emit, place) if isinstance(place, ArrayValue) else place


def read(emit: Emitter, array: ArrayValue | Structured, index: Thing) -> Thing:
    """As in NumPy, an index with `...` gives a view even of one element."""
    place = locate(emit, array, index)
    keys = index.items if isinstance(index, Tuple) else (index,)
    if isinstance(place, ArrayValue) and any(isinstance(key, Static) and key.object is ... for key in keys):
        return place
    return fetch(emit, place)


def update(emit: Emitter, place: Masked, symbol: str, thing: Thing) -> None:
    """`a[mask] += thing` as one step, since how many elements the mask picks is known only at run time."""
    emit.call_numpy(_update, [*place, Static(function_of(symbol, in_place=True)), thing], {})


def _update(array: Any, key: Any, operate: Callable[[Any, Any], Any], value: Any) -> None:
    array[key] = operate(array[key], value)


def store(emit: Emitter, place: Place, thing: Thing) -> None:
    """All of the thing is read first, so it may overlap the place."""
    if isinstance(place, Masked):
        emit.call_numpy(operator.setitem, [*place, thing], {})
    elif isinstance(place, Structured):
        for field, source in zip(place.items, structured.sources(emit, place, thing), strict=True):
            store(emit, cast(Place, field), source)
    elif isinstance(place, Number):
        raise emit.error(
            "this element is a copy, whose numbers a kernel cannot assign",
            "keep the field in a variable, or assign to the array's own element",
        )
    elif isinstance(place, ArrayValue) and place.ndim and _is_stored_by_items(place, thing):
        assert isinstance(thing, Tuple)
        items = stored_items(emit, thing, "a row")
        for part, item in zip(_parts(emit, place, len(items)), items, strict=True):
            store(emit, part, item)
    elif isinstance(place, ArrayValue) and not has_axes(thing) and _is_filled_by_loop(emit, place, thing):
        number, (axis, *others) = as_number(emit, thing, "the value"), place.all_axes
        with emit.count(0, views.length_of(emit, place, axis), 1) as position:
            store(
                emit,
                views.with_axes(views.moved(emit, place, axis, position, is_inside=True), others),
                number,
            )
    else:
        place = picked(emit, place)
        accesses.store(emit, place.elements, assigned(emit, place, thing))


def _is_stored_by_items(row: ArrayValue, thing: Thing) -> bool:
    """A tuple with a number for each element needs no fixed shape, and converts each by itself."""

    def depths(item: Thing) -> set[int]:
        if isinstance(item, Tuple):
            return {depth + 1 for each in item.items for depth in depths(each)} or {row.ndim}
        return {-row.ndim if has_axes(item) else 0}

    return isinstance(thing, Tuple) and depths(thing) == {row.ndim}


def _is_filled_by_loop(emit: Emitter, row: ArrayValue, thing: Thing) -> bool:
    """A number goes into a view of any shape. Only a short row is worth compiling for its shape."""
    if not row.ndim or isinstance(thing, Tuple) or is_small(row):
        return False
    is_row = all(axis.along and not axis.length for axis in row.all_axes)
    return not (is_row and small_arrays.fits_registers(small_arrays.present_shape(emit, row)))


def picked(emit: Emitter, place: ArrayValue | Picked) -> Picked:
    if isinstance(place, Picked):
        return place
    if not place.ndim:
        return Picked(place, (), [place])
    return Picked(place, small_arrays.fixed_shape(emit, place), small_arrays.elements_of(emit, place))


def assigned(emit: Emitter, place: Picked, thing: Thing) -> list[Value]:
    """The values that an assignment of the thing gives the place's elements."""
    array, shape, _ = place
    if not shape:
        return as_element(emit, array, thing)
    numbers = spread(emit, as_operand(emit, thing), shape, f"this part of {array.label}")
    return [value for number in numbers for value in as_element(emit, array, number)]


def as_element(emit: Emitter, place: ArrayValue, thing: Thing) -> list[Value]:
    """A value for each of the place's `indices`."""
    buffer = place.buffer
    number = as_number(emit, thing, f"an element of {place.label}")
    if isinstance(number, ScalarValue) and place.type.is_complex:
        number = ComplexValue.of(number)
    elif number.type.is_complex and not place.type.is_complex:
        raise emit.error(
            f"{place.label} holds {place.type}, so storing {describe(number)} would lose a part of it",
            "store its `.real`, its `.imag` or its `abs`, or pass a complex array",
        )
    elif number.type.is_float and buffer.type.is_integer:
        raise emit.error(
            f"{place.label} holds {buffer.type}, so storing {describe(number)} needs an explicit cast",
            f"truncate it with sb.{buffer.type}(...), or use round(...) or math.floor(...)",
        )
    return [convert(emit, part, buffer.type) for part in scalars_in(number)]


def _parts(emit: Emitter, row: ArrayValue, count: int) -> list[ArrayValue]:
    """The `count` elements or rows that `row` must have."""
    if not row.ndim:
        raise emit.error(f"{row.label} has no axes to unpack", "read its one element with `[()]`")
    axis = row.all_axes[0]
    extent = views.length_of(emit, row, axis)
    what = "this slice" if axis.length else f"axis {axis.along}"
    wrong = f"{what} of {row.label} must have length {count} here"
    if isinstance(extent, Const) and extent.integer != count:
        raise emit.error(f"{wrong}, but has {extent.integer}", "give one name or item for each element")
    if row.ndim > 1 and small_arrays.present_shape(emit, row)[0] == count:
        small_arrays.fixed_length(emit, row)  # so that no use of these rows checks it again
    emit.require(emit.op("eq", extent, count), wrong)
    return small_arrays.rows_of(emit, row, count)


def extent_as_number(array: ArrayValue, extent: Value) -> ScalarValue:
    """That of a small array is like a tuple's length."""
    is_known = isinstance(array.buffer, Registers) and isinstance(extent, Const)
    return integer(extent.bits) if isinstance(extent, Const) and is_known else ScalarValue(extent)


def attribute(emit: Emitter, owner: Thing, name: str) -> Thing:
    """An attribute of anything but a Python object."""
    match owner, name:
        case Structured(), "dtype":
            return Static(owner.sort)
        case Structured(), "shape" | "size" | "ndim" if owner.ndim:
            return attribute(emit, structured.outer(owner), name)
        case ArrayValue(), "shape":
            return Tuple(tuple(extent_as_number(owner, each) for each in views.shape_of(emit, owner)))
        case ArrayValue(), "size":
            extents = views.shape_of(emit, owner) or [Const.of(I64, 1)]
            return extent_as_number(owner, reduce(lambda a, b: emit.op("mul", a, b), extents))
        case ArrayValue(), "T" | "mT" if name == "T" or owner.ndim > 1:
            return views.transposed(owner, last_two=name == "mT")
        case ArrayValue(), "ndim":
            return integer(owner.ndim)
        case ((ArrayValue() | ScalarValue() | ComplexValue()), "dtype"):
            return Static(owner.type.dtype)
        case ArrayValue(), "real" | "imag" if owner.type.is_complex:
            return replace(owner, part=int(name == "imag"))
        case ((ArrayValue() | ScalarValue()), "real"):
            return owner
        case ScalarValue(), "imag":
            return ComplexValue.of(owner).imag
        case ComplexValue(), "real" | "imag":
            return owner.real if name == "real" else owner.imag
    fix = "work that out before the launch, and pass it as an argument"
    if isinstance(owner, ArrayValue):
        fix = f"arrays have `shape`, `size`, `ndim`, `dtype`, `T` and methods; for anything else, {fix}"
        if name in ("x", "y", "z", "w"):
            fix = f"index it, as in v[{'xyzw'.index(name)}]"
    elif isinstance(owner, ScalarValue | ComplexValue):
        fix = "numbers have only `dtype`, `real`, `imag` and `conjugate()`; cast as in sb.f32(v)"
        if name in ("x", "y", "z"):
            fix = "an id is a number in a 1-D launch, and else a tuple with the fastest axis last"
    elif isinstance(owner, Structured):
        fix = f"index it by a field's name, as in [{name if name in owner.names else owner.names[0]!r}]"
    elif isinstance(owner, Record):
        fix = f"its fields are {', '.join(owner.names)}"
    elif isinstance(owner, Tuple) and owner.is_list:
        fix = "a kernel cannot change a list: write a comprehension, or fill an array from np.zeros"
    elif isinstance(owner, Tuple) and owner.fields:
        fix = f"its fields are {', '.join(owner.fields)}"
    raise emit.error(f"{describe(owner)} has no attribute `{name}` in a kernel", fix)


# Tuples


def unpack(emit: Emitter, thing: Thing, count: int, star: int | None) -> list[Thing]:
    """A thing for each of `count` targets; the one at `star` takes the rest as a tuple."""
    if isinstance(thing, ArrayValue) and star is None:
        return [fetch(emit, part) for part in _parts(emit, thing, count)]
    if isinstance(thing, ComplexValue):
        raise emit.error("a complex number cannot be unpacked", "take its `.real` and its `.imag`")
    if isinstance(thing, ScalarValue):
        raise emit.error(
            f"{describe(thing)} cannot be unpacked into {counted(count, 'name')}",
            f"assign it to one name; ids are tuples only in a 2-D or 3-D launch, and this one is "
            f"{len(emit.group_size)}-D",
        )
    items = items_of(emit, thing)
    if star is None and len(items) == count:
        return list(items)
    if star is not None and len(items) >= count - 1:
        end = len(items) - (count - 1 - star)
        return [*items[:star], Tuple(items[star:end], list), *items[end:]]
    raise emit.error(
        f"{describe(Tuple(items))} cannot be unpacked into {counted(count, 'name')}",
        "give one name for each value; ids and shapes have one for each axis",
    )


def constant_integer(emit: Emitter, thing: Thing, role: str) -> int:
    number = known_integer(scalar := as_integer(emit, thing, role))
    if number is None:
        number = small_arrays.fixed_integer(emit, scalar.value)
    if number is None:
        raise emit.error(
            f"{role} must be known while compiling",
            "build it from literals, captured numbers, sb.group_size() or parameters annotated sb.Const",
        )
    return number


def tuple_item(emit: Emitter, whole: Tuple, index: Thing) -> Thing:
    position = as_integer(emit, index, "an index")
    number, length = known_integer(position), len(whole.items)
    if number is None and length:
        return _pick(emit, whole, emit.cast(position.value, I64))
    if number is None or not -length <= number < length:
        raise emit.error(f"this index is outside {describe(whole)}", "test its `len` first")
    return whole.items[number]


def _pick(emit: Emitter, table: Tuple, position: Value) -> Thing:
    """The item at a run-time position, or zeros and a fault."""
    if table.size - 1 > MAX_TABLE:
        raise emit.error(
            f"a tuple that is indexed at run time may hold at most {MAX_TABLE} values",
            "pass it as an array argument",
        )
    emit.spend(table.size)
    inside = emit.op("and", emit.op("le", 0, position), emit.op("lt", position, len(table.items)))
    emit.require(inside, f"an index is outside 0..{len(table.items) - 1}, the positions of a tuple")
    return select(emit, position, table.items)
