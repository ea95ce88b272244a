"""`sorted`, `heapq` and `bisect`, where only a run may be able to tell the order."""

from __future__ import annotations

import bisect
import functools
import heapq
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from samebits.errors import LaunchError
from samebits.tape.ir.symbolic import is_static
from samebits.tracing.core.refusals import UnknownValueError
from samebits.tracing.core.state import current
from samebits.tracing.core.tracer import ARRAY, Tracer
from samebits.tracing.python import followed
from samebits.tracing.python.flow import logs, patterns
from samebits.tracing.python.flow.tables import Table
from samebits.tracing.python.models import natives
from samebits.tracing.python.models.calls import call, model, model_each
from samebits.tracing.python.models.stdlib import iteration, lists
from samebits.tracing.python.state.values import Contents, is_plain, items_of
from samebits.tracing.rules.checks import require

_UNORDERED = (
    "only a run can tell the order of these keys, so they must be numbers, or tuples of numbers",
    "pass a `key=` that gives those, with one dtype for each place",
)
_NAN = "a key to sort by is NaN, and then the order depends on Python's version", "use np.sort or np.argsort"


@model(sorted)
def _sorted(iterable: Any, /, *, key: Any = None, reverse: Any = False) -> list[Any]:
    heap, items = current().heap, call(list, iteration.in_any_order(iterable, key))
    keys = items if key is None else call(followed.mapped, key, items)
    is_reversed = natives.run(bool, call(operator.truth, reverse))
    if not (heap.log_in(items) or heap.log_in(keys)):
        try:
            order = natives.run(
                sorted, range(len(keys)), key=natives.expose(keys).__getitem__, reverse=is_reversed
            )
            return heap.born([items[position] for position in order])  # type: ignore[no-any-return]
        except UnknownValueError as error:
            if error.culprits:  # another trace will know the keys
                raise
    return _picked(_as_table(items), _order_of(_as_table(keys), is_reversed))


@model(list.sort)
def _sort(items: list[Any], /, **options: Any) -> None:
    ordered = _sorted(call(list.copy, items), **options)
    if current().heap.log_in(items) or current().heap.log_in(ordered):
        current().heap.log_of(items).replace(logs.contents_of(ordered))
    else:
        call(list.__setitem__, items, slice(None), ordered)


def _extremes(is_reversed: bool, n: Any, iterable: Any, key: Any = None) -> Any:
    return call(operator.getitem, _sorted(iterable, key=key, reverse=is_reversed), slice(call(max, n, 0)))


model(heapq.nsmallest)(functools.partial(_extremes, False))
model(heapq.nlargest)(functools.partial(_extremes, True))


def _as_table(items: list[Any]) -> Table:
    known, table = logs.contents_of(items)
    pattern, _ = patterns.joint([table.pattern] if table else [], known)
    if any(leaf.pooled for leaf in pattern.leaves):
        raise patterns.unlike()
    return logs.table_of(known, table, pattern) if table else Table.of(pattern, known)


def _order_of(keys: Table, is_reversed: bool) -> Tracer:
    """Equal keys keep their order in both directions."""
    pattern = keys.pattern
    if not pattern.is_wide or not _are_numbers(pattern.model):
        raise UnknownValueError(_UNORDERED[0], current().b.span, _UNORDERED[1])
    current().step()
    step = -1 if is_reversed else 1
    columns = [
        Tracer(leaf.stacked(rows))[::step] for leaf, rows in zip(pattern.leaves, keys.rows(), strict=True)
    ]
    for column in columns:
        require(column == column, *_NAN, kind=LaunchError)
    order = call(np.lexsort, tuple(columns[::-1]))
    return keys.size - 1 - order[::-1] if is_reversed else order  # type: ignore[no-any-return]


def _are_numbers(key: Any) -> bool:
    if type(key) is Tracer:
        return key.kind is not ARRAY and not key.type.is_complex
    return getattr(type(key), "__lt__", None) in (tuple.__lt__, list.__lt__) and all(
        map(_are_numbers, items_of(key))
    )


def _picked(table: Table, order: Tracer) -> list[Any]:
    """A short list keeps its known length."""
    table = table.shuffled([Tracer(rows)[order].node for rows in table.rows()])
    if is_static([table.length]) and table.length <= lists.MOST_LISTED:
        return logs.made([], Contents(tuple(map(table.item, range(table.length))), None))  # type: ignore[no-any-return]
    return logs.made([], Contents((), table))  # type: ignore[no-any-return]


def _natively_or_followed(written: Any, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    heap, items = current().heap, args[0] if args else None
    is_short_cut = type(items) is list and not keywords and not heap.log_in(items) and is_plain(args[1:])
    if not is_short_cut or not all(map(is_plain, heap.fill(items))):
        return call(written, *args, **keywords)
    if written not in (followed.bisect_left, followed.bisect_right):
        heap.changing_items(items)
    return natives.run(function, *args)


for _module, _functions in ((heapq, followed.OF_HEAPQ), (bisect, followed.OF_BISECT)):
    for _written in _functions:
        model_each(functools.partial(_natively_or_followed, _written), getattr(_module, _written.__name__))
