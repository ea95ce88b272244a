"""Python's protocol of iteration, and the built-in functions that consume or make iterators."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from types import CellType
from typing import Any, NoReturn, cast

import numpy as np

from samebits.introspection.guards import MISSING
from samebits.introspection.origins import is_built_in
from samebits.tape.ir.symbolic import is_static
from samebits.tracing.core import extents
from samebits.tracing.core.refusals import Raised
from samebits.tracing.core.state import MOST_TURNS, builder, current
from samebits.tracing.core.tracer import ArrayLike, Tracer, as_integer, lift, python_int, result
from samebits.tracing.python import followed
from samebits.tracing.python.flow import counting
from samebits.tracing.python.flow.counting import Counted, TracedRange
from samebits.tracing.python.models import natives, unions
from samebits.tracing.python.models.calls import call, either, model, model_each
from samebits.tracing.python.models.stdlib import attributes, lists
from samebits.tracing.python.state.values import ANY, Unjoinable, as_sequence, holds_traced, is_plain, type_of
from samebits.tracing.rules.arrays.taking import Flat


@model(iter)
def iterator_of(value: Any, *sentinel: Any) -> Any:
    heap, value = current().heap, as_sequence(value)
    if sentinel:
        return heap.born(itertools.takewhile(lambda item: not _equal(item, *sentinel), _calls(value)))
    if isinstance(value, ArrayLike) and not value.ndim:
        raise Raised(TypeError(f"{type_of(value).__name__!r} object is not iterable"))
    if counted := _counted(value, takes_over=False):
        return counted
    if type(value) is tuple or is_plain(value) or isinstance(value, ArrayLike):
        return heap.born(natives.run(iter, value))
    if (method := attributes.method(value, "__iter__")) is not MISSING:
        return call(method)
    if attributes.method(value, "__getitem__") is MISSING:
        raise Raised(TypeError(f"{type_of(value).__name__!r} object is not iterable"))
    return heap.born(_by_position(value, itertools.count()))


def _counted(value: Any, *, takes_over: bool = True) -> Counted | None:
    """An iterator over it whose items follow from a counter, if there is one."""
    heap, kind = current().heap, type(value)
    if kind is TracedRange or (kind is range and max(abs(value.start), abs(value.stop)) < 1 << 62):
        return counting.over_range(value)
    if isinstance(value, ArrayLike) and value.ndim:
        array = lift(value)
        return Counted(array.shape[0], lambda k: call(operator.getitem, array, python_int(k)))
    if kind is Flat:
        return counting.together([_indexed(value.array)], lambda pair: pair[1])
    if lists.is_counted(value):
        return lists.counted(value)
    if kind is Counted and takes_over:
        heap.changing(value)
        heap.spend(value)
        current().hints.is_bold = True
        return value.rest()  # type: ignore[no-any-return]
    return value if kind is Counted else None


@model(np.ndenumerate)
def _indexed(arr: Any) -> Counted:
    array = lift(natives.expose(arr))
    indices = _ndindex(tuple(map(python_int, array.shape)))
    return counting.together([indices], lambda index: (index, call(operator.getitem, array, index)))


def _all_counted(iterables: Sequence[Any]) -> list[Counted] | None:
    """A cautious trace leaves iterators as they are, since their users may go on with them."""
    is_cautious = current().hints.is_cautious
    are_countable = all(
        type(each) in (range, TracedRange)
        or (isinstance(each, ArrayLike) and each.ndim)
        or (type(each) is Counted and not is_cautious)
        or lists.is_counted(each)
        for each in iterables
    )
    found = list(map(_counted, iterables)) if are_countable and iterables else [None]
    return None if None in found else cast("list[Counted]", found)


@model(range)
def _range(*bounds: Any) -> Any:
    numbers = [each if type(each) is int else as_integer(call(operator.index, each)) for each in bounds]
    if is_static(numbers) or not 1 <= len(numbers) <= 3:
        return natives.run(range, *numbers)
    start, stop, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    return TracedRange(*map(python_int, (start, stop, step)))


@model(np.ndindex)
def _ndindex(*shape: Any) -> Counted:
    extents = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return counting.nested([counting.over_range(call(range, extent)) for extent in extents])


@model(zip)
def _zip(*iterables: Any, strict: Any = False) -> Any:
    if counted := _all_counted(iterables):
        if strict and len({each.length for each in counted}) > 1:
            return _passing(None, zip, *counted, strict=True)
        return counting.together(counted)
    return _passing(None, zip, *iterables, strict=strict)


@model(enumerate)
def _enumerate(iterable: Any, start: Any = 0) -> Any:
    if counted := _all_counted([iterable]):
        return counting.numbered(counted[0], as_integer(call(operator.index, start)))
    return _passing(1, enumerate, iterable, start)


@model(itertools.product)
def _product(*iterables: Any, repeat: Any = 1) -> Any:
    are_ranges = all(type(each) in (range, TracedRange) for each in iterables)
    if are_ranges and (counted := _all_counted(iterables * operator.index(repeat))):
        return counting.nested(counted)
    return _passing(None, itertools.product, *iterables, repeat=repeat)


@model(itertools.count)
def _count(start: Any = 0, step: Any = 1) -> Any:
    if type(start) is int and type(step) is int and abs(start) + abs(step) * MOST_TURNS < 1 << 63:
        return Counted(MOST_TURNS, lambda k: python_int(start + step * k))
    return natives.pure(itertools.count, start, step)


def _equal(one: Any, other: Any) -> bool:
    return one is other or bool(call(operator.truth, call(operator.eq, one, other)))


def _calls(function: Any) -> Iterator[Any]:
    while True:
        yield call(function)


def _by_position(sequence: Any, positions: Any) -> Iterator[Any]:
    try:
        for position in positions:
            yield call(operator.getitem, sequence, position)
    except Raised as raised:
        if not raised.is_catchable or not isinstance(raised.error, IndexError | StopIteration):
            raise


def is_native(iterator: Any) -> bool:
    """Whether it is one of Python's own that the trace made, and so gets its items from the interpreter."""
    return (type(iterator) is Counted or is_built_in(type(iterator))) and not current().heap.outer(iterator)


def advance(iterator: Any) -> Any:
    """The next item, or MISSING."""
    if is_native(iterator):
        current().heap.changing(iterator)
        return natives.run(next, iterator, MISSING)
    try:
        return call(attributes.required_method(iterator, "__next__"))
    except Raised as raised:
        if raised.is_catchable and isinstance(raised.error, StopIteration):
            return MISSING
        raise


def items(iterable: Any) -> Iterator[Any]:
    """An iterator for native code."""
    if type(iterable) is range:
        return iter(iterable)
    iterator = iterator_of(iterable)
    if not is_native(iterator):
        return _advancing(iterator)
    current().heap.changing(iterator)
    return iterator  # type: ignore[no-any-return]


def _advancing(iterator: Any) -> Iterator[Any]:
    while (item := advance(iterator)) is not MISSING:
        yield item


def listed(iterable: Any) -> list[Any]:
    if (log := current().heap.log_in(iterable)) and not is_static([log.length]):
        raise log.unknown()
    return natives.run(list, items(iterable))  # type: ignore[no-any-return]


def unpack(iterable: Any, before: int, after: int | None) -> list[Any]:
    """The values of the targets of an assignment. With `after`, a starred one stands between."""
    if after is None and isinstance(iterable, ArrayLike) and not is_static(lift(iterable).shape[:1]):
        array = lift(iterable)
        builder().require_equal(array.shape[0], before)
        iterable = extents.with_shape(array, (before, *array.shape[1:]))
    found: list[Any] = natives.run(
        list, itertools.islice(items(iterable), before + 1 if after is None else None)
    )
    if len(found) < before + (after or 0):
        raise Raised(
            ValueError(f"not enough values to unpack (expected {before + (after or 0)}, got {len(found)})")
        )
    if after is None:
        if len(found) > before:
            raise Raised(ValueError(f"too many values to unpack (expected {before})"))
        return found
    end = len(found) - after
    return [*found[:before], current().heap.born(found[before:end]), *found[end:]]


@model(next)
def _next(iterator: Any, *default: Any) -> Any:
    if default and hasattr(type(iterator), "drain"):
        return _folded(iterator, default[0], lambda _, item: item, is_final=lambda item: True)[1]
    if not default and not is_native(iterator):
        return call(attributes.required_method(iterator, "__next__"))
    if (item := advance(iterator)) is MISSING and not default:
        raise Raised(StopIteration())
    return default[0] if item is MISSING else item


@model(reversed)
def _reversed(sequence: Any) -> Any:
    if type(sequence) is not Counted and (counted := _counted(sequence)):
        return counting.backwards(counted)
    if type(sequence) is not list and (method := attributes.method(sequence, "__reversed__")) is not MISSING:
        return call(method)
    return current().heap.born(_by_position(sequence, range(call(len, sequence))[::-1]))


# Iterators of iterators, which pass items on without looking at them


def _passing(count: int | None, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """The first `count` arguments are iterables."""
    iterables = [*map(items, args[:count])]
    options = {name: each if name == "fillvalue" else natives.expose(each) for name, each in keywords.items()}
    others = natives.expose(args[len(iterables) :])
    return current().heap.born(natives.run(function, *iterables, *others, **options))


def _filtering(function: Callable[..., Any], test: Any, iterable: Any, /) -> Any:
    def holds(item: Any) -> Any:
        return call(operator.truth, item if test is None else call(test, item))

    return current().heap.born(function(holds, items(iterable)))


@model(map)
def _map(function: Any, /, *iterables: Any, **options: Any) -> Any:
    return _passing(None, functools.partial(map, functools.partial(call, function)), *iterables, **options)


_OF_ONE = "islice pairwise cycle permutations combinations combinations_with_replacement tee batched".split()
model_each(
    functools.partial(_passing, 1), *(each for name, each in vars(itertools).items() if name in _OF_ONE)
)
model_each(functools.partial(_passing, None), itertools.chain, itertools.zip_longest)
model_each(_filtering, filter, itertools.filterfalse, itertools.takewhile, itertools.dropwhile)
model(itertools.starmap)(lambda function, rows: call(map, lambda row: call(function, *items(row)), rows))


@model(itertools.repeat)
def _repeat(object: Any, *times: Any, **named: Any) -> Any:
    return current().heap.born(natives.run(itertools.repeat, object, *natives.expose(times), **named))


@model(itertools.accumulate)
def _accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    combine = functools.partial(call, operator.add if func is None else func)
    return current().heap.born(itertools.accumulate(items(iterable), combine, initial=initial))


@model(itertools.groupby)
def _groupby(iterable: Any, key: Any = None) -> Any:
    runs = itertools.groupby(
        items(iterable), lambda item: natives.hashable(item if key is None else call(key, item))
    )
    return current().heap.born((shared, current().heap.born(run)) for shared, run in runs)


def flattened(iterables: Any) -> Any:
    """`itertools.chain.from_iterable`."""
    return current().heap.born(itertools.chain.from_iterable(map(items, items(iterables))))


# Consumers


def for_each(iterable: Any, consume: Callable[[Any], Any], *, may_stop: bool = False) -> None:
    """Until `consume` gives true, which may be traced. It may be called once for all turns of a kept loop."""
    heap, hints = current().heap, current().hints
    if (
        type(iterable) in (range, TracedRange, Counted)
        or isinstance(iterable, ArrayLike)
        or lists.is_counted(iterable)
    ):
        iterable = call(followed.yielding, iterable)
    if hasattr(type(iterable), "drain") and not (may_stop and hints.is_cautious) and iterable.drain(consume):
        if may_stop:  # it has ended, where Python's could go on
            heap.spend(iterable)
            hints.is_bold = True
        return
    for item in items(iterable):
        if consume(item):
            break


def _folded(
    iterable: Any,
    start: Any,
    step: Callable[[Any, Any], Any],
    is_final: Callable[[Any], Any] | None = None,
    first: Callable[[Any], Any] = lambda item: item,
) -> tuple[Any, Any]:
    """Without a `start`, the `first` item gives one. Gives whether there is a total, and that.

    Both lie in cells, which paths can join.
    """
    heap, contents = current().heap, CellType.cell_contents
    cell, flag = (
        heap.born(CellType(ANY if start is MISSING else start)),
        heap.born(CellType(start is not MISSING)),
    )

    def total() -> Any:
        if type(value := heap.field(cell, contents)) is Unjoinable:
            raise value.error.on_reading()
        return value

    def consume(item: Any) -> Any:
        value = either(heap.field(flag, contents), lambda: step(total(), item), lambda: first(item))
        heap.set_field(cell, contents, value, "the result")
        heap.set_field(flag, contents, True)
        return is_final and is_final(value)

    for_each(iterable, consume, may_stop=is_final is not None)
    return heap.field(flag, contents), total()


def _raise(error: Exception) -> NoReturn:
    raise Raised(error)


@model(functools.reduce)
def _reduce(function: Any, iterable: Any, initial: Any = MISSING, /) -> Any:
    is_set, total = _folded(iterable, initial, functools.partial(call, function))
    return either(
        is_set, lambda: total, lambda: _raise(TypeError("reduce() of empty iterable with no initial value"))
    )


@model(sum)
def _sum(iterable: Any, /, start: Any = 0) -> Any:
    """Python's own sum of floats has other bits from 3.12 on, so all are added in turn."""
    if type(total := _reduce(operator.add, iterable, start)) is float:
        current().roundings += 1
    return total


def _quantified(is_any: bool, iterable: Any, /) -> Any:
    combine, is_final = (operator.or_, operator.truth) if is_any else (operator.and_, operator.not_)
    stops: Callable[[Any], Any] = functools.partial(call, is_final)
    if isinstance(iterable, list | tuple):  # making the items has no effects to cut short
        stops = functools.partial(operator.is_, is_any)
    return _folded(
        iterable, not is_any, lambda total, item: call(combine, total, call(operator.truth, item)), stops
    )[1]


model(math.prod)(lambda iterable, /, *, start=1: _reduce(operator.mul, iterable, start))
model(any)(functools.partial(_quantified, True))
model(all)(functools.partial(_quantified, False))


def in_any_order(iterable: Any, key: Any) -> Any:
    """No two members of a set tie, unless they are compared by a key."""
    return list(current().heap.fill(iterable)) if type(iterable) is set and key is None else iterable


def _extreme(beats: Any, name: str, /, *args: Any, key: Any = None, default: Any = MISSING) -> Any:
    """The first of equals wins, and a NaN wins only if it comes first."""

    def better(best: Any, item: Any) -> Any:
        if all(map(_is_number, (best, item))) and holds_traced((best, item)):
            wins = lift(call(operator.truth, call(beats, item, best))).node
            return unions.chosen(f"the result of `{name}`", wins, *map(_as_scalar, (item, best)))
        return call(followed.better_by_key, beats, (best, best), (item, item))[1]

    def first(item: Any) -> Any:
        return item if key is None else (call(key, item), item)

    def better_by_key(best: Any, item: Any) -> Any:
        return call(followed.better_by_key, beats, best, (call(key, item), item))

    given = in_any_order(args[0], key) if len(args) == 1 else args
    is_set, best = _folded(given, MISSING, better if key is None else better_by_key, first=first)
    empty = ValueError("there is no least or greatest of no items")
    return either(
        is_set,
        lambda: best if key is None else best[1],
        lambda: _raise(empty) if default is MISSING else default,
    )


def _as_scalar(number: Any) -> Tracer:
    return result(number.node) if type_of(number) is np.ndarray else lift(number)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.generic) or (type(value) is Tracer and not value.ndim)


model(min)(functools.partial(_extreme, operator.lt, "min"))
model(max)(functools.partial(_extreme, operator.gt, "max"))
