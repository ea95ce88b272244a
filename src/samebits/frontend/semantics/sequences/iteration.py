"""Sequences, and iterators over them, which are as lazy as Python's."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from samebits.frontend.semantics import overloads
from samebits.frontend.semantics.arrays import small_arrays, structured, views
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.promotion import convert_exactly, fetch_view
from samebits.frontend.semantics.sequences import generator_helpers
from samebits.frontend.semantics.sequences.ranges import (
    known_range,
    make_range,
    range_items,
    reverse_range,
    walk_of,
)
from samebits.frontend.semantics.values import (
    MAX_ELEMENTS,
    NONE,
    ArrayValue,
    Lazy,
    Range,
    Record,
    ScalarValue,
    Static,
    Structured,
    Thing,
    Tuple,
    Walk,
    describe,
    has_axes,
    integer,
    is_small,
    known_integer,
)
from samebits.ir.nodes import Const, Load, Value
from samebits.ir.types import I64


def lazy(emit: Emitter, items: Callable[[], Iterator[Thing]], steps: Range | None = None) -> Static:
    return fresh(emit, Lazy(items, steps))


def fresh(emit: Emitter, iterator: Lazy) -> Static:
    emit.iterators |= {iterator}
    return Static(iterator)


def as_lazy(thing: Thing) -> Lazy | None:
    return thing.object if isinstance(thing, Static) and isinstance(thing.object, Lazy) else None


def _use(emit: Emitter, iterator: Lazy) -> Lazy:
    if iterator not in emit.iterators:
        raise emit.error(
            "this iterator may be used up already, or comes from another branch or from outside this loop",
            "keep its items with `tuple(...)`, or make it where it is used",
        )
    emit.iterators -= {iterator}
    return iterator


def opened(emit: Emitter, thing: Thing) -> Thing:
    """What Python's `iter` would walk: the result of the class's own `__iter__`, if it has one."""
    if isinstance(thing, Structured):
        return _elements(emit, thing) if thing.ndim else Tuple(structured.fields(emit, thing))
    result = overloads.call_own(emit, "__iter__", thing) or thing
    if isinstance(result, Tuple | Range) or as_lazy(result) or has_axes(result):
        return result
    raise emit.error(f"a kernel cannot iterate over {describe(result)}", "use a tuple, a `range` or an array")


def _elements(emit: Emitter, array: Structured) -> Static:
    def row_of(position: Value, field: ArrayValue) -> ArrayValue:
        axis, *others = field.all_axes
        return views.with_axes(views.moved(emit, field, axis, position, is_inside=True), others)

    def element(position: Value) -> Thing:
        return structured.mapped(array, partial(row_of, position))

    def items() -> Iterator[Thing]:
        positions = range(len(_rows(emit, whole)))
        return (structured.locate(emit, array, [integer(position)]) for position in positions)

    whole = structured.outer(array)
    return fresh(emit, Lazy(items, walk=lambda: Walk(views.shape_of(emit, whole)[0], element)))


def _rows(emit: Emitter, array: ArrayValue) -> list[ArrayValue]:
    length = small_arrays.fixed_length(emit, array)
    if length is None:
        raise emit.run_time_shape(
            f"this needs a fixed number of items, at most {MAX_ELEMENTS}, but this part of {array.label} has "
            f"{small_arrays.present_shape(emit, array)[0] or 'a length that is known only at run time'}",
            "walk it with a `for` statement",
        )
    return small_arrays.rows_of(emit, array, length)


def _walk(emit: Emitter, sequence: Thing) -> Iterator[Thing]:
    if iterator := as_lazy(sequence):
        return _use(emit, iterator).items()
    if isinstance(sequence, ArrayValue):
        return map(partial(fetch_view, emit), _rows(emit, sequence))
    assert isinstance(sequence, Tuple | Range)
    return iter(
        sequence.items if isinstance(sequence, Tuple) else range_items(emit, fixed_range(emit, sequence))
    )


def fixed_range(emit: Emitter, steps: Range) -> Range:
    """With constants for the bounds that follow from short extents, such as `len(row)`."""

    def fixed(bound: Value) -> Value:
        number = small_arrays.fixed_integer(emit, bound)
        return bound if number is None else Const.of(I64, number)

    return replace(steps, start=fixed(steps.start), stop=fixed(steps.stop), step=fixed(steps.step))


def iterate(emit: Emitter, thing: Thing) -> Iterator[Thing]:
    return _walk(emit, opened(emit, thing))


def items_of(emit: Emitter, thing: Thing) -> tuple[Thing, ...]:
    return tuple(iterate(emit, thing))


def take_range(emit: Emitter, thing: Thing) -> Range | None:
    """The steps of a range, or of a reversed one, which is thereby used up."""
    if (iterator := as_lazy(thing)) and iterator.steps:
        return _use(emit, iterator).steps
    return thing if isinstance(thing, Range) else None


def is_generator(thing: Thing) -> bool:
    return bool((iterator := as_lazy(thing)) and iterator.generate)


def through(emit: Emitter, helper: Callable[..., Any], *args: Thing) -> Thing:
    """Call one of `generator_helpers`."""
    return emit.call(overloads.Method(helper), args, {})


def with_items(generator: Thing, items: Callable[[], Iterator[Thing]]) -> Thing:
    """A generator that can also be unrolled, if the sequences that it draws on can."""
    iterator = as_lazy(generator)
    assert iterator
    iterator.items = items
    return generator


def take_generator(emit: Emitter, thing: Thing) -> Callable[[Any], None] | None:
    """The `generate` of a call of a helper that yields, which is thereby used up."""
    iterator = as_lazy(thing)
    return _use(emit, iterator).generate if iterator and iterator.generate else None


def _is_counted(sequence: Thing) -> bool:
    """Whether a `for` over it, alone or beside others, is a loop at run time."""
    if iterator := as_lazy(sequence):
        return bool(iterator.walk or (iterator.steps and known_range(iterator.steps) is None))
    if isinstance(sequence, Range):
        return known_range(sequence) is None
    return isinstance(sequence, ArrayValue) and not is_small(sequence)


def _can_be_counted(sequence: Thing) -> bool:
    iterator = as_lazy(sequence)
    return (
        bool(iterator.walk or iterator.steps)
        if iterator
        else isinstance(sequence, Range) or _is_counted(sequence)
    )


def _counted(emit: Emitter, sequence: Thing) -> Walk:
    if steps := take_range(emit, sequence):
        return walk_of(emit, steps)
    if iterator := as_lazy(sequence):
        assert iterator.walk
        return _use(emit, iterator).walk()  # type: ignore[misc]
    assert isinstance(sequence, ArrayValue)
    axis, *others = sequence.all_axes

    def row_at(position: Value) -> Thing:
        row = views.with_axes(views.moved(emit, sequence, axis, position, is_inside=True), others)
        if len(row.buffer.shape) > 1 or row.ndim or row.checked or axis.along is None:
            return fetch_view(emit, row)
        emit.add(Load(row.buffer, row.prefix, element := Value(row.type), is_inside=True))
        emit.note_element(element)
        return ScalarValue(element)

    return Walk(views.length_of(emit, sequence, axis), row_at)


def has_walk(thing: Thing) -> bool:
    return bool(has_axes(thing) or as_lazy(thing)) and _is_counted(thing)


def take_walk(emit: Emitter, thing: Thing) -> Walk | None:
    """For a `for` statement that need not be unrolled. An iterator is thereby used up."""
    return _counted(emit, thing) if has_walk(thing) else None


def _iterator(
    emit: Emitter, columns: Sequence[Thing], items: Callable[[], Iterator[Thing]], walk: Callable[[], Walk]
) -> Static:
    is_counted = any(map(_is_counted, columns)) and all(map(_can_be_counted, columns))
    return fresh(emit, Lazy(items, walk=walk if is_counted else None))


def forwards(emit: Emitter, sequence: Thing, /) -> Thing:
    items = opened(emit, sequence)
    if as_lazy(items):
        return items
    if isinstance(items, Range):
        return lazy(emit, lambda: _walk(emit, items), items)
    return _iterator(emit, [items], lambda: _walk(emit, items), lambda: _counted(emit, items))


def backwards(emit: Emitter, sequence: Thing, /) -> Thing:
    if own := overloads.call_own(emit, "__reversed__", sequence):
        return own
    turned = [Static(slice(NONE, NONE, integer(-1)))]
    if has_axes(sequence):
        return forwards(emit, views.view(emit, sequence, turned))
    if isinstance(sequence, Structured) and sequence.ndim:
        return forwards(emit, structured.locate(emit, sequence, turned))
    if isinstance(sequence, Record):
        raise emit.error(f"{describe(sequence)} has no `__reversed__`", "reverse a tuple of its fields")
    if not isinstance(sequence, Range):
        overloads.refuse_own(emit, sequence, "`reversed`", "__len__", "__getitem__")
        items = sequence.items if isinstance(sequence, Tuple) else items_of(emit, sequence)
        return lazy(emit, lambda: reversed(items))
    numbers = known_range(sequence)
    if numbers is None or abs(numbers.step) == 1:
        return forwards(emit, reverse_range(emit, sequence))
    bounds = numbers[::-1]
    steps = make_range(emit, integer(bounds.start), integer(bounds.stop), integer(bounds.step))
    steps.weak = sequence.weak
    return forwards(emit, steps)


def mapped(
    emit: Emitter, sequence: Thing, items: Callable[[], Iterator[Thing]], function: Callable[[Thing], Thing]
) -> Thing:
    """For a generator expression whose `items` are the function of each of the sequence's."""

    def walk() -> Walk:
        length, item_at = _counted(emit, sequence)
        return Walk(length, lambda position: function(item_at(position)))

    return _iterator(emit, [sequence], items, walk)


def numbered(emit: Emitter, sequence: Thing, start: ScalarValue) -> Thing:
    def numbers() -> Iterator[Thing]:
        known = known_integer(start)
        return map(integer, count(known)) if known is not None else (number(Const(I64, at)) for at in count())

    def number(position: Value) -> Thing:
        first = convert_exactly(emit, start, I64)
        return ScalarValue(position if known_integer(start) == 0 else emit.op("add", first, position))

    def walk() -> Walk:
        length, item_at = _counted(emit, items)
        return Walk(length, lambda position: Tuple((number(position), item_at(position))))

    def pairs() -> Iterator[Thing]:
        return map(Tuple, zip(numbers(), _walk(emit, items), strict=False))

    items = opened(emit, sequence)
    if is_generator(items):
        return with_items(through(emit, generator_helpers.enumerated, items, start), pairs)
    return _iterator(emit, [items], pairs, walk)


def zipped(emit: Emitter, sequences: tuple[Thing, ...], *, strict: bool) -> Thing:
    def rows() -> Iterator[Thing]:
        try:
            yield from map(Tuple, zip(*(_walk(emit, column) for column in columns), strict=strict))
        except ValueError:
            raise emit.error(unequal, "make their lengths equal") from None

    def walk() -> Walk:
        walks = [_counted(emit, column) for column in columns]
        length = walks[0].length
        for other in walks[1:]:
            if strict:
                emit.require(emit.op("eq", length, other.length), unequal)
            length = emit.op("min", length, other.length)
        return Walk(length, lambda position: Tuple(tuple([each.item_at(position) for each in walks])))

    unequal = "a strict `zip` got sequences of different lengths"
    columns = [opened(emit, sequence) for sequence in sequences]
    return _iterator(emit, columns, rows, walk)
