"""NumPy's basic indexing. Integers, slices, `None` and `...` give a view, and touch no memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from samebits.frontend.semantics import accesses
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.promotion import as_integer, convert_exactly
from samebits.frontend.semantics.values import (
    IN_BOUNDS,
    MAX_ELEMENTS,
    ArrayValue,
    Axis,
    Position,
    Record,
    Registers,
    ScalarValue,
    Static,
    Thing,
    Tuple,
    known_integer,
)
from samebits.ir.nodes import Const, Space, Value
from samebits.ir.types import BOOL, I64, U64
from samebits.source import counted

_ZERO, _ONE = Const(I64, 0), Const(I64, 1)
_NEW_AXIS = Axis(None, 1, _ONE, 1)
_DEEPEST_FORMULA = 8


def length_of(emit: Emitter, array: ArrayValue, axis: Axis) -> Value:
    if axis.length and not axis.may_be_whole:
        return axis.length
    assert axis.along is not None
    extent = emit.extent(array.buffer, axis.along)
    return emit.op("min", axis.length, extent) if axis.length else extent


def shape_of(emit: Emitter, array: ArrayValue) -> list[Value]:
    return [length_of(emit, array, axis) for axis in array.all_axes]


def with_axes(array: ArrayValue, axes: Sequence[Axis]) -> ArrayValue:
    """The same start, with other axes. A row gets its plain form, however it was spelt."""
    ndim = array.buffer.ndim
    start, leading = (*array.prefix, *[_ZERO] * (ndim - len(array.prefix))), ndim - len(axes)
    if all(axis == Axis(along) for along, axis in enumerate(axes, leading)):
        return ArrayValue(array.buffer, start[:leading], array.part, None, array.checked)
    return ArrayValue(array.buffer, start, array.part, tuple(axes), array.checked)


def is_basic(key: Thing) -> bool:
    """Whether it is a part of an index that takes no element of an axis: a slice, None or `...`."""
    return isinstance(key, Static) and (key.object is None or key.object is ... or type(key.object) is slice)


def view(emit: Emitter, array: ArrayValue, keys: Sequence[Thing]) -> ArrayValue:
    """It has no axes left if the keys name an element."""
    buffer, axes = array.buffer, list(array.all_axes)
    if buffer.space is Space.LOCAL and buffer not in emit.locals and not isinstance(buffer, Registers):
        raise emit.error(
            f"the local array `{buffer.name}` is used outside the branch or loop that created it",
            "call sb.local ahead of that branch or loop",
        )
    objects = [key.object if isinstance(key, Static) and is_basic(key) else key for key in keys]
    spare = _spare_axes(emit, array, objects)
    kept: list[Axis] = []
    for key in objects:
        if key is None:
            kept.append(_NEW_AXIS)
        elif key is ...:
            kept, axes = kept + axes[:spare], axes[spare:]
        elif isinstance(key, slice):
            array, axis = _sliced(emit, array, axes.pop(0), key)
            kept.append(axis)
        else:
            axis = axes.pop(0)
            array = moved(emit, array, axis, _position(emit, array, axis, as_integer(emit, key, "an index")))
    return with_axes(array, kept + axes)


def _spare_axes(emit: Emitter, array: ArrayValue, keys: Sequence[object]) -> int:
    used, buffer = sum(key is not None and key is not ... for key in keys), array.buffer
    if used > array.ndim:
        is_row = array.axes is None and not isinstance(buffer, Registers)
        ndim, given = (buffer.ndim, len(array.prefix) + used) if is_row else (array.ndim, used)
        raise emit.error(
            f"{f'`{buffer.name}`' if is_row else 'this array'} has {counted(ndim, 'axis', 'axes')}, "
            f"but got {counted(given, 'index', 'indices')}",
            "give one index for each axis",
        )
    if sum(key is ... for key in keys) > 1:
        raise emit.error("an index may have only one `...`", "write `:` for each axis of the others")
    return array.ndim - used


def _position(emit: Emitter, array: ArrayValue, axis: Axis, index: ScalarValue) -> Value:
    value, literal = convert_exactly(emit, index, I64), index.literal
    if literal and literal.from_end:
        value = emit.op("add", length_of(emit, array, axis), value)
    if literal and not (literal.held or literal.computed) and isinstance(array.buffer, Registers):
        length = length_of(emit, array, axis)
        if isinstance(length, Const) and isinstance(value, Const) and value.bits >= length.bits:
            why = f"the index {literal.number} is outside an axis of length {length.bits}"
            raise emit.error(why, "count from 0")
    return value


def moved(
    emit: Emitter, array: ArrayValue, axis: Axis, position: Value, *, is_inside: bool = False
) -> ArrayValue:
    """With its start at this position on one of its axes. The result is for `with_axes`."""
    checked, start = array.checked, list(array.prefix)
    if not is_inside and (axis.length or isinstance(array.buffer, Registers)):
        checked = _first_outside(emit, checked, Position(position, length_of(emit, array, axis)))
    if axis.along is not None:
        start += [_ZERO] * (axis.along + 1 - len(start))
        start[axis.along] = _add(emit, start[axis.along], _times(emit, position, axis.step))
    return ArrayValue(array.buffer, tuple(start), array.part, array.axes, checked)


def _first_outside(emit: Emitter, earlier: Position | None, later: Position) -> Position | None:
    index, length = later
    if isinstance(index, Const) and isinstance(length, Const) and index.bits < length.bits:
        return earlier
    if earlier is None or earlier == IN_BOUNDS:
        return later
    inside = accesses.is_inside(emit, earlier)
    return Position(*(emit.op("select", inside, new, old) for new, old in zip(later, earlier, strict=True)))


def _add(emit: Emitter, a: Value, b: Value) -> Value:
    return b if a == _ZERO else a if b == _ZERO else emit.op("add", a, b)


def _times(emit: Emitter, value: Value, factor: int | Value) -> Value:
    return value if factor == 1 or value == _ZERO else emit.op("mul", value, factor)


def _scaled(emit: Emitter, step: int | Value, factor: int | Value) -> int | Value:
    if isinstance(factor, Value):
        return _times(emit, factor, step)
    return _times(emit, step, factor) if isinstance(step, Value) else I64.wrap(step * factor)


def strided(emit: Emitter, axis: Axis, step: int, length: int) -> Axis:
    """So many positions of an axis, this far apart."""
    return Axis(axis.along, _scaled(emit, axis.step, step), Const(I64, length), length)


# Slices


def slice_record(start: Thing, stop: Thing, step: Thing) -> Record:
    """A slice outside brackets, where its bounds may have to be joined."""
    return Record((start, stop, step), slice, ("start", "stop", "step"))


def as_key(index: Thing) -> Thing:
    """With each such slice as one in brackets."""
    if isinstance(index, Tuple):
        return index.with_items(tuple(map(as_key, index.items)))
    return Static(slice(*index.items)) if isinstance(index, Record) and index.sort is slice else index


def _sliced(emit: Emitter, array: ArrayValue, axis: Axis, key: slice) -> tuple[ArrayValue, Axis]:
    start, stop, stride = (_bound(emit, part) for part in (key.start, key.stop, key.step))
    step = 1 if stride is None else stride.integer if isinstance(stride, Const) else stride
    if step == 0:
        raise emit.error("a slice's step cannot be zero", "leave it out")
    if start is None and stop is None and step == 1:
        return array, axis
    if isinstance(step, Value):
        emit.require(emit.op("ne", step, 0), "the step of a slice is zero")
    first, length = _placed(emit, start, stop, step, length_of(emit, array, axis))
    emit.note_limits(length, 0, I64.highest - 1)
    size = (length.bits, False) if isinstance(length, Const) else _size(emit, array, axis, start, stop, step)
    step = _scaled(emit, axis.step, step)
    return moved(emit, array, axis, first, is_inside=True), Axis(axis.along, step, length, *size)


def _bound(emit: Emitter, part: Thing) -> Value | None:
    """As an i64. Like Python, it takes an integer of any size."""
    if isinstance(part, Static) and part.object is None:
        return None
    scalar = as_integer(emit, part, "a slice's bound")
    if (number := known_integer(scalar)) is not None:
        return Const.of(I64, max(-I64.highest, min(number, I64.highest)))
    return emit.cast(emit.op("min", scalar.value, I64.highest) if scalar.type is U64 else scalar.value, I64)


def _placed(
    emit: Emitter, start: Value | None, stop: Value | None, step: int | Value, extent: Value
) -> tuple[Value, Value]:
    """The first position and the length, as Python has them. An empty slice may start anywhere."""

    def counted_back(bound: Value, least: int) -> Value:
        if emit.limits(bound)[0] >= 0:
            return bound
        back = emit.op("max", emit.op("add", bound, extent), least)
        return emit.op("select", emit.op("lt", bound, 0), back, bound)

    def forwards() -> tuple[Value, Value]:
        first = _ZERO if start is None else counted_back(start, 0)
        room = emit.op("sub", extent, first)
        return first, room if stop is None else emit.op(
            "min", emit.op("sub", counted_back(stop, 0), first), room
        )

    def backwards() -> tuple[Value, Value]:
        last = emit.op("sub", extent, 1)
        first = last if start is None else emit.op("min", counted_back(start, -1), last)
        return first, emit.op(
            "sub", first, -1 if stop is None else emit.op("min", counted_back(stop, -1), last)
        )

    if isinstance(step, Value):
        is_negative = emit.op("lt", step, 0)
        first, reach = (
            emit.op("select", is_negative, *pair) for pair in zip(backwards(), forwards(), strict=True)
        )
        reach = emit.op("select", emit.op("eq", step, 0), _ZERO, reach)
        stride: int | Value = emit.op("abs", emit.op("max", step, -I64.highest))
    else:
        (first, reach), stride = forwards() if step > 0 else backwards(), abs(step)
    length = emit.op("max", reach, 0)
    return first, length if stride == 1 else emit.op(
        "neg", emit.op("floordiv", emit.op("neg", length), stride)
    )


def _size(
    emit: Emitter, array: ArrayValue, axis: Axis, start: Value | None, stop: Value | None, step: int | Value
) -> tuple[int | None, bool]:
    """The last two fields of the slice's `Axis`.

    Bounds that are a fixed distance apart give that length. Where the array's end cuts such a slice short,
    its use as a small array is out of bounds. So the code serves every length of the first axis.
    """
    if isinstance(step, Value):
        return None, False
    extent = axis.size if axis.length else emit.present_extent(array.buffer, axis.along or 0)
    first, end = (bound.integer if isinstance(bound, Const) else None for bound in (start, stop))
    is_constant = all(bound is None or isinstance(bound, Const) for bound in (start, stop))
    if not is_constant or extent is None or (axis.along == 0 and not axis.length):
        if size := len(range(0, _distance(emit, start, stop, step) or 0, step)):
            return size, False
        if not is_constant or extent is None or extent > MAX_ELEMENTS:
            return None, False
    return len(range(extent)[first:end:step]), axis.follows_extent or not axis.length


def _distance(emit: Emitter, start: Value | None, stop: Value | None, step: int) -> int | None:
    """From the start to the stop, if that is the same for any array that is long enough."""
    known = [end.integer for end in (start, stop) if isinstance(end, Const)]
    if start is None or stop is None:
        if not known or (known[0] < 0) != ((stop is None) == (step > 0)):
            return None
        return (known[0] if start is None else -known[0]) + (0 if step > 0 else 1 if start is None else -1)
    if len(known) == 2 and (known[0] < 0) != (known[1] < 0):
        return None
    terms = Counter[Value | None]()
    _add_terms(emit, stop, 1, terms, _DEEPEST_FORMULA)
    _add_terms(emit, start, -1, terms, _DEEPEST_FORMULA)
    distance = terms.pop(None, 0)
    return None if any(terms.values()) or abs(distance) > I64.highest else distance


def _add_terms(emit: Emitter, value: Value, factor: int, terms: Counter[Value | None], depth: int) -> None:
    """Add an integer to a sum of multiples of values. None stands for 1."""
    op, args = emit.formula(value) if depth else ("", ())
    constants = [arg for arg in args if isinstance(arg, Const)]
    if isinstance(value, Const):
        terms[None] += factor * value.integer
    elif op in ("add", "sub"):
        _add_terms(emit, args[0], factor, terms, depth - 1)
        _add_terms(emit, args[1], factor if op == "add" else -factor, terms, depth - 1)
    elif op == "mul" and constants:
        _add_terms(emit, args[args[0] is constants[0]], factor * constants[0].integer, terms, depth - 1)
    elif op == "cast" and args[0].type.is_integer and value.type is I64:
        _add_terms(emit, args[0], factor, terms, depth - 1)
    else:
        terms[value] += factor


def split(emit: Emitter, line: ArrayValue, shape: Sequence[ScalarValue]) -> ArrayValue:
    """`reshape` of one axis, which is a view whatever the strides are."""
    (axis,), known = line.all_axes, list(map(known_integer, shape))
    if known.count(-1) > 1 or not shape:
        raise emit.error("this shape has no extent, or several that are -1", "give all extents but one")
    lengths, left = [convert_exactly(emit, extent, I64) for extent in shape], length_of(emit, line, axis)
    fits: Value = Const(BOOL, 1)
    for length in (length for length, number in zip(lengths, known, strict=True) if number != -1):
        divides = emit.op("and", emit.op("le", 0, length), emit.op("eq", emit.op("mod", left, length), 0))
        is_possible = emit.op("or", emit.op("ne", length, 0), emit.op("eq", left, 0))
        fits, left = (
            emit.op("and", fits, emit.op("and", divides, is_possible)),
            emit.op("floordiv", left, length),
        )
    if -1 in known:
        lengths[known.index(-1)] = left
    else:
        is_empty = reduce(partial(emit.op, "or"), [emit.op("eq", length, 0) for length in lengths])
        fits = emit.op("and", fits, emit.op("or", is_empty, emit.op("eq", left, 1)))
    emit.require(fits, f"the length of {line.label} does not fit the shape that `reshape` got")
    line = replace(line, checked=_first_outside(emit, line.checked, Position(_ZERO, emit.cast(fits, I64))))
    axes, step = list[Axis](), axis.step
    for length in reversed(lengths):
        if isinstance(length, Const):
            axes.append(Axis(axis.along, step, length, max(length.integer, 0)))
            step = _scaled(emit, step, length.integer)
        else:
            axes.append(Axis(axis.along, step, emit.op("max", length, 0)))
            step = _scaled(emit, step, length)
    return with_axes(line, axes[::-1])


def transposed(array: ArrayValue, *, last_two: bool = False) -> ArrayValue:
    axes = array.all_axes
    return with_axes(array, (*axes[:-2], *axes[:-3:-1]) if last_two else axes[::-1])
