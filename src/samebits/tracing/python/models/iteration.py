"""Python's protocol of iteration, and the built-in functions that consume or make iterators."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from samebits.introspection.guards import MISSING
from samebits.introspection.origins import is_built_in
from samebits.tracing.core.refusals import Raised
from samebits.tracing.core.state import current
from samebits.tracing.core.tracer import SCALAR, WEAK, ArrayLike, Tracer
from samebits.tracing.python.models import attributes, natives
from samebits.tracing.python.models.calls import call, model, model_each
from samebits.tracing.python.state.values import holds_traced, is_plain, type_of
from samebits.tracing.rules.elementwise import apply, choose, is_python_number


@model(iter)
def iterator_of(value: Any, *sentinel: Any) -> Any:
    heap = current().heap
    if sentinel:
        return heap.born(itertools.takewhile(lambda item: not _equal(item, *sentinel), _calls(value)))
    if isinstance(value, ArrayLike) and not value.ndim:
        raise Raised(TypeError(f"{type_of(value).__name__!r} object is not iterable"))
    if type(value) is tuple or is_plain(value) or isinstance(value, ArrayLike):
        return heap.born(natives.run(iter, value))
    if (method := attributes.method(value, "__iter__")) is not MISSING:
        return call(method)
    if attributes.method(value, "__getitem__") is MISSING:
        raise Raised(TypeError(f"{type_of(value).__name__!r} object is not iterable"))
    return heap.born(_by_position(value, itertools.count()))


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


def _is_native(iterator: Any) -> bool:
    """Whether it is one of Python's own that the trace made, and so gets its items from the interpreter."""
    return is_built_in(type(iterator)) and current().heap.outer(iterator) is None


def advance(iterator: Any) -> Any:
    """The next item, or MISSING."""
    if _is_native(iterator):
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
    iterator = iterator_of(iterable)
    if not _is_native(iterator):
        return _advancing(iterator)
    current().heap.changing(iterator)
    return iterator  # type: ignore[no-any-return]


def _advancing(iterator: Any) -> Iterator[Any]:
    while (item := advance(iterator)) is not MISSING:
        yield item


def listed(iterable: Any) -> list[Any]:
    return natives.run(list, items(iterable))  # type: ignore[no-any-return]


def unpack(iterable: Any, before: int, after: int | None) -> list[Any]:
    """The values of the targets of an assignment. With `after`, a starred one stands between."""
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
    if not default and not _is_native(iterator):
        return call(attributes.required_method(iterator, "__next__"))
    if (item := advance(iterator)) is MISSING and not default:
        raise Raised(StopIteration())
    return default[0] if item is MISSING else item


@model(reversed)
def _reversed(sequence: Any) -> Any:
    if (method := attributes.method(sequence, "__reversed__")) is not MISSING:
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
model_each(functools.partial(_passing, None), zip, itertools.chain, itertools.product, itertools.zip_longest)
model_each(_filtering, filter, itertools.filterfalse, itertools.takewhile, itertools.dropwhile)
model(enumerate)(lambda iterable, start=0: _passing(1, enumerate, iterable, start))
model_each(natives.pure, itertools.count)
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


@model(functools.reduce)
def _reduce(function: Any, iterable: Any, /, *initial: Any) -> Any:
    return natives.run(functools.reduce, functools.partial(call, function), items(iterable), *initial)


@model(sum)
def _sum(iterable: Any, /, start: Any = 0) -> Any:
    """Python's own sum of floats has other bits from 3.12 on, so all are added in turn."""
    if type(total := _reduce(operator.add, iterable, start)) is float:
        current().roundings += 1
    return total


model(math.prod)(lambda iterable, /, *, start=1: _reduce(operator.mul, iterable, start))
model(any)(lambda iterable: any(call(operator.truth, item) for item in items(iterable)))
model(all)(lambda iterable: all(call(operator.truth, item) for item in items(iterable)))


@model(sorted)
def in_order(iterable: Any, /, *, key: Any = None, reverse: Any = False) -> list[Any]:
    every = listed(iterable)
    keys = [natives.expose(item if key is None else call(key, item)) for item in every]
    order = natives.run(
        sorted, range(len(every)), key=keys.__getitem__, reverse=call(operator.truth, reverse)
    )
    return current().heap.born([every[position] for position in order])  # type: ignore[no-any-return]


def _extreme(beats: Any, ufunc: np.ufunc, /, *args: Any, key: Any = None, default: Any = MISSING) -> Any:
    """The first of equals wins, and a NaN wins only if it comes first."""
    every = listed(args[0]) if len(args) == 1 else list(args)
    if not every:
        if default is MISSING:
            raise Raised(ValueError("there is no least or greatest of no items"))
        return default
    are_numbers = all(
        isinstance(item, int | float | np.generic | Tracer) and not np.ndim(item) for item in every
    )
    if key is None and are_numbers and holds_traced(every):
        current().step()
        best = functools.reduce(lambda best, item: choose(apply(ufunc, item, best), item, best), every)
        return Tracer(best.node, WEAK if all(map(is_python_number, every)) else SCALAR)
    keys, best = every if key is None else [call(key, item) for item in every], 0
    for position in range(1, len(every)):
        if call(operator.truth, call(beats, keys[position], keys[best])):
            best = position
    return every[best]


model(min)(functools.partial(_extreme, operator.lt, np.less))
model(max)(functools.partial(_extreme, operator.gt, np.greater))
