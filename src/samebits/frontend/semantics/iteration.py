"""Sequences whose length is known while compiling, and iterators over them, which are as lazy as Python's."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from samebits.frontend.semantics import overloads
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.ranges import known_range, make_range, range_items, reverse_range
from samebits.frontend.semantics.values import (
    ArrayValue,
    Lazy,
    Range,
    Static,
    Thing,
    Tuple,
    describe,
    integer,
)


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
    result = overloads.call_own(emit, "__iter__", thing) or thing
    if isinstance(result, Tuple | Range) or as_lazy(result):
        return result
    fix = "use a tuple or a `range`"
    if isinstance(result, ArrayValue):
        fix = f"loop over its indices: `for k in range(len({result.buffer.name}))`"
    raise emit.error(f"a kernel cannot iterate over {describe(result)}", fix)


def _walk(emit: Emitter, sequence: Thing) -> Iterator[Thing]:
    if iterator := as_lazy(sequence):
        return _use(emit, iterator).items()
    assert isinstance(sequence, Tuple | Range)
    return iter(sequence.items if isinstance(sequence, Tuple) else range_items(emit, sequence))


def iterate(emit: Emitter, thing: Thing) -> Iterator[Thing]:
    return _walk(emit, opened(emit, thing))


def items_of(emit: Emitter, thing: Thing) -> tuple[Thing, ...]:
    return tuple(iterate(emit, thing))


def take_range(emit: Emitter, thing: Thing) -> Range | None:
    """The steps of a range, or of a reversed one, which is thereby used up."""
    if (iterator := as_lazy(thing)) and iterator.steps:
        return _use(emit, iterator).steps
    return thing if isinstance(thing, Range) else None


def take_generator(emit: Emitter, thing: Thing) -> Callable[[Any], None] | None:
    """The `generate` of a call of a helper that yields, which is thereby used up."""
    iterator = as_lazy(thing)
    return _use(emit, iterator).generate if iterator and iterator.generate else None


def forwards(emit: Emitter, sequence: Thing, /) -> Thing:
    items = opened(emit, sequence)
    if as_lazy(items):
        return items
    return lazy(emit, lambda: _walk(emit, items), items if isinstance(items, Range) else None)


def backwards(emit: Emitter, sequence: Thing, /) -> Thing:
    if own := overloads.call_own(emit, "__reversed__", sequence):
        return own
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


def numbered(emit: Emitter, sequence: Thing, start: int) -> Thing:
    items = opened(emit, sequence)
    return lazy(emit, lambda: map(Tuple, zip(map(integer, count(start)), _walk(emit, items), strict=False)))


def zipped(emit: Emitter, sequences: tuple[Thing, ...], *, strict: bool) -> Thing:
    def rows() -> Iterator[Thing]:
        try:
            yield from map(Tuple, zip(*(_walk(emit, column) for column in columns), strict=strict))
        except ValueError:
            why = "a strict `zip` got sequences of different lengths"
            raise emit.error(why, "make their lengths equal") from None

    columns = [opened(emit, sequence) for sequence in sequences]
    return lazy(emit, rows)
