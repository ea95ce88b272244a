"""Elements, rows and attributes of arrays; items and slices of tuples."""

from __future__ import annotations

from functools import reduce

from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.iteration import items_of
from samebits.frontend.semantics.joins import select
from samebits.frontend.semantics.overloads import stored_items
from samebits.frontend.semantics.promotion import as_integer, as_number, convert, convert_exactly, load
from samebits.frontend.semantics.values import (
    ArrayValue,
    ComplexValue,
    ScalarValue,
    Static,
    Thing,
    Tuple,
    describe,
    integer,
    known_integer,
    scalars_in,
)
from samebits.ir.nodes import Const, Space, Value
from samebits.ir.types import I64
from samebits.source import counted

MAX_TABLE = 256  # scalars in a tuple that is indexed at run time, since each costs a select


# Arrays


def locate(emit: Emitter, array: ArrayValue, index: Thing) -> ArrayValue:
    """The row at an index; it has no axes left if the index names an element."""
    buffer = array.buffer
    if isinstance(index, Tuple) and index.is_list:
        raise emit.error(
            "a list as an index picks several rows in NumPy, and a kernel cannot",
            "for one element, make it a tuple with `tuple(...)`",
        )
    positions = stored_items(emit, index, "an index") if isinstance(index, Tuple) else (index,)
    if len(positions) > array.ndim:
        raise emit.error(
            f"`{buffer.name}` has {counted(buffer.ndim, 'axis', 'axes')}, "
            f"but got {counted(len(array.prefix) + len(positions), 'index', 'indices')}",
            "give one index for each axis",
        )
    if buffer.space is Space.LOCAL and buffer not in emit.locals:
        raise emit.error(
            f"the local array `{buffer.name}` is used outside the branch or loop that created it",
            "call sb.local ahead of that branch or loop",
        )
    prefix = list(array.prefix)
    for position in positions:
        scalar = as_integer(emit, position, "an index")
        value = convert_exactly(emit, scalar, I64)
        if scalar.literal and scalar.literal.from_end:
            value = emit.op("add", emit.extent(buffer, len(prefix)), value)
        prefix.append(value)
    return ArrayValue(buffer, tuple(prefix), array.part)


def fetch(emit: Emitter, place: ArrayValue) -> Thing:
    return place if place.ndim else load(emit, place)


def store(emit: Emitter, place: ArrayValue, thing: Thing) -> None:
    if not place.ndim:
        for index, value in zip(place.indices, as_element(emit, place, thing), strict=True):
            emit.store(place.buffer, index, value)
    elif isinstance(thing, Tuple):
        items = stored_items(emit, thing, "a row")
        for part, item in zip(_parts(emit, place, len(items)), items, strict=True):
            store(emit, part, item)
    else:
        raise emit.error(
            f"this is a whole row of `{place.buffer.name}`, which has {place.buffer.ndim} axes",
            "give one index for each axis, or assign a tuple with an item for each element of the row",
        )


def as_element(emit: Emitter, place: ArrayValue, thing: Thing) -> list[Value]:
    """A value for each of the place's `indices`."""
    buffer = place.buffer
    number = as_number(emit, thing, f"an element of `{buffer.name}`")
    if isinstance(number, ScalarValue) and place.type.is_complex:
        number = ComplexValue.of(number)
    elif number.type.is_complex and not place.type.is_complex:
        raise emit.error(
            f"`{buffer.name}` holds {place.type}, so storing {describe(number)} would lose a part of it",
            "store its `.real`, its `.imag` or its `abs`, or pass a complex array",
        )
    elif number.type.is_float and buffer.type.is_integer:
        raise emit.error(
            f"`{buffer.name}` holds {buffer.type}, so storing {describe(number)} needs an explicit cast",
            f"truncate it with sb.{buffer.type}(...), or use round(...) or math.floor(...)",
        )
    return [convert(emit, part, buffer.type) for part in scalars_in(number)]


def _parts(emit: Emitter, row: ArrayValue, count: int) -> list[ArrayValue]:
    """The `count` elements or rows that `row` must have."""
    if not row.ndim:
        raise emit.error(f"`{row.buffer.name}` has no axes to unpack", "read its one element with `[()]`")
    extent = emit.extent(row.buffer, len(row.prefix))
    wrong = f"axis {len(row.prefix)} of `{row.buffer.name}` must have length {count} here"
    if isinstance(extent, Const) and extent.integer != count:
        raise emit.error(f"{wrong}, but has {extent.integer}", "give one name or item for each element")
    emit.require(emit.op("eq", extent, count), wrong)
    return [locate(emit, row, integer(position)) for position in range(count)]


def shape_of(emit: Emitter, array: ArrayValue) -> list[Value]:
    return [emit.extent(array.buffer, axis) for axis in range(len(array.prefix), array.buffer.ndim)]


def attribute(emit: Emitter, owner: Thing, name: str) -> Thing:
    """An attribute of anything but a Python object."""
    match owner, name:
        case ArrayValue(), "shape":
            return Tuple(tuple(map(ScalarValue, shape_of(emit, owner))))
        case ArrayValue(), "size":
            extents = shape_of(emit, owner) or [Const.of(I64, 1)]
            return ScalarValue(reduce(lambda a, b: emit.op("mul", a, b), extents))
        case ArrayValue(), "ndim":
            return integer(owner.ndim)
        case ((ArrayValue() | ScalarValue() | ComplexValue()), "dtype"):
            return Static(owner.type.dtype)
        case ArrayValue(), "real" | "imag" if owner.type.is_complex:
            return ArrayValue(owner.buffer, owner.prefix, part=int(name == "imag"))
        case ((ArrayValue() | ScalarValue()), "real"):
            return owner
        case ScalarValue(), "imag":
            return ComplexValue.of(owner).imag
        case ComplexValue(), "real" | "imag":
            return owner.real if name == "real" else owner.imag
    fix = "work that out before the launch, and pass it as an argument"
    if isinstance(owner, ArrayValue):
        fix = f"arrays have `shape`, `size`, `ndim` and `dtype`; for anything else, {fix}"
    elif isinstance(owner, ScalarValue | ComplexValue):
        fix = "numbers have only `dtype`, `real`, `imag` and `conjugate()`; cast as in sb.f32(v)"
        if name in ("x", "y", "z"):
            fix = "an id is a number in a 1-D launch, and else a tuple with the fastest axis last"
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
    number = known_integer(as_integer(emit, thing, role))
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
