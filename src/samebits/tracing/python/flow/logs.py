"""The part of a list or deque that only a run can tell. Calls of `print` are such a list too.

A list is its known items, then a table, then what it was given under a run-time condition or in a kept loop.
The last may be unlike, so each pattern has a table of its own. The list gets its real items after the run:

    while ...: history.append((t, u))    ->    ts[n] = t; us[n] = u; n += 1

A dict's log has the pairs that were stored under run-time keys. Nothing can read the dict after that.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from samebits.ir.types import Type
from samebits.source import caller_span
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.symbolic import Symbolic
from samebits.tracing.core.refusals import MismatchError, UnknownValueError
from samebits.tracing.core.state import builder, current, element_type
from samebits.tracing.core.tracer import Tracer, python_int
from samebits.tracing.python.flow import patterns, tables
from samebits.tracing.python.flow.patterns import Pattern, Split
from samebits.tracing.python.flow.tables import Table
from samebits.tracing.python.state.locations import HeapLocation
from samebits.tracing.python.state.values import Contents, Deferred, items_of, refill, with_items

_ORDER = "order"


class Log:
    """`table` is journalled with the known items. For each appended item, the order has its site and row."""

    def __init__(self, items: Any) -> None:
        self._items = items
        self.table: Table | None = None
        self.culprits: frozenset[Hashable] = frozenset()  # of a dict's keys
        self._pairs: list[tuple[Any, Any]] = []  # a dict's first, which every run stores
        self._sites: dict[Pattern | str, Contents] = {}

    def _site(self, key: Pattern | str) -> HeapLocation:
        self._sites.setdefault(key, Contents((), None))
        read = functools.partial(self._sites.get, key)
        restore = functools.partial(self._sites.__setitem__, key)
        return HeapLocation(self._items, key, "this list", read, restore, current().heap.changing)

    def _used(self) -> dict[int, Table]:
        """By their tags. The order comes first."""
        found = (site.table for site in self._sites.values())
        return {tag: table for tag, table in enumerate(found) if table and table.length != 0}

    def _counters(self) -> list[Table]:
        """Those whose lengths add up to its own. With one site, a run needs no order."""
        used = list(self._used().values())
        return [table for table in (self.table, *(used[1:] if len(used) == 2 else used[:1])) if table]

    @property
    def length(self) -> int:
        """Without the known items."""
        return len(self._pairs) + sum(table.length for table in self._counters())

    @property
    def size(self) -> int:
        return sum(table.size for table in self._counters())

    def append(self, item: Any) -> None:
        self._site(_ORDER)
        pattern = Pattern.of(item)
        row = self._add(pattern, pattern, item)
        place = list(self._sites).index(pattern), python_int(row)
        self._add(_ORDER, Pattern.of(place), place)

    def store(self, key: Any, value: Any) -> None:
        """Outside branches and loops, the dict gets the value itself rather than a table's copy."""
        trace = current()
        if trace.scope is trace.root and not self._used():
            trace.heap.changing(self._items)
            self._pairs.append((key, value))
        else:
            self.append((key, value))

    def _add(self, key: Pattern | str, pattern: Pattern, item: Any) -> int:
        site = self._site(key)
        table: Table = site.read().table or Table.empty(pattern)
        site.replace(Contents((), table.appended(item)))
        return table.length

    def _in_order(self, columns: Mapping[int, Node]) -> Node:
        """Take the rows of an array for each site in the order in which they were appended."""
        b, (tags, rows), merged = builder(), self._used()[0].rows(), None
        for tag, column in columns.items():
            ones = (1,) * (len(column.shape) - 1)
            walks = [b.iota(extent, len(ones) - 1 - axis) for axis, extent in enumerate(column.shape[1:])]
            index = b.within(b.reshape(rows, (*rows.shape, *ones)), column.shape[0], "clamp")
            own, is_own = b.gather(column, [index, *walks]), b.op("eq", b.reshape(tags, index.shape), tag)
            merged = b.op("select", is_own, own, merged) if merged else own
        assert merged
        return merged

    def _appended(self) -> Table | None:
        if len(used := self._used()) <= 2:
            return list(used.values())[-1] if used else None
        order = used.pop(0)
        pattern = tables.joint(list(used.values()))
        used = {tag: table.as_pattern(pattern) for tag, table in used.items()}
        rows = [
            self._in_order({tag: table.columns[at] for tag, table in used.items()})
            for at in range(len(pattern.leaves))
        ]
        is_shuffled = not all(current().is_stand_in_number(table.length) for table in used.values())
        merged = Table.empty(pattern, order.room).with_rows(0, rows)
        return replace(merged, length=order.length, is_shuffled=is_shuffled)

    def contents(self) -> Contents:
        table, appended = self.table, self._appended()
        if table and table.length != 0 and appended:
            pattern = tables.joint([table, appended])
            appended = table.as_pattern(pattern).extended(appended.as_pattern(pattern))
        heap = current().heap
        contents = Contents(tuple(items_of(heap.fill_known(self._items))), appended or table)
        if len(self._used()) > 2 and not heap.is_new(self._items) and current().scope.follows_python:
            self.replace(contents)  # or a loop would merge them at every turn
        return contents

    def runs(self) -> list[Table | Tracer]:
        """Its items in turn: as one array for each run of them, or as a table if their lengths differ."""
        head = [self.table] if self.table and self.table.length != 0 else []
        stacked = [table.pattern.stacked(table.rows()) for table in head]
        used = self._used()
        used.pop(0, None)
        if len(used) < 2:
            return [
                *stacked,
                *(each if each.pools else each.pattern.stacked(each.rows()) for each in used.values()),
            ]
        stacks = {tag: table.pattern.stacked(table.columns) for tag, table in used.items()}
        if len({each.shape[1:] for each in stacks.values()}) > 1:
            raise patterns.unlike()
        type_ = element_type(np.result_type(*(each.dtype for each in stacks.values())))
        merged = self._in_order({tag: builder().cast(each.node, type_) for tag, each in stacks.items()})
        return [*stacked, Tracer(merged)]

    def types(self) -> list[tuple[Type, Node]]:
        """Those that its numbers may have, each with whether any has it."""
        given = [self.table, *(table for tag, table in self._used().items() if tag)]
        columns = (zip(table.pattern.leaves, table.rows(), strict=True) for table in given if table)
        return [each for pairs in columns for leaf, column in pairs for each in leaf.present(column)]

    def replace(self, contents: Contents) -> None:
        heap = current().heap
        heap.changing_items(heap.fill_known(self._items))
        refill(self._items, list(contents.known))
        self.table = contents.table
        for key, (_, table) in list(self._sites.items()):
            if table and table.length != 0:
                self._site(key).replace(Contents((), table.cleared()))

    def mark(self) -> dict[Pattern | str, Contents]:
        """For `rewind`, which takes back what has been appended since."""
        return dict(self._sites)

    def rewind(self, mark: dict[Pattern | str, Contents]) -> None:
        for key, (_, table) in list(self._sites.items()):
            earlier = mark[key].table if key in mark else None
            if table and table is not earlier:
                self._site(key).replace(Contents((), earlier or table.cleared()))

    def drain(self) -> None:
        """Make ordinary items of it, if their number is known."""
        trace = current()
        if type(self.length) is Symbolic or len(self._used()) > 2 or isinstance(self._items, dict):
            raise self.unknown()
        given = [table for table in (self.table, self._appended()) if table]
        items = [table.item(position) for table in given for position in range(table.length)]
        self.replace(Contents((*items_of(trace.heap.fill_known(self._items)), *items), None))
        trace.hints.is_bold = True

    def unknown(self) -> UnknownValueError:
        if isinstance(self._items, dict):
            why = "this reads a dict that was given traced data as a key, so only a run can tell its entries"
            fix = "index an array or a list by the data, or use np.unique, np.isin or np.bincount"
            return UnknownValueError(why, caller_span(), fix).blaming(self.culprits)
        trace, length = current(), self.length + sum(table.length for table in self._used().values())
        why = "this needs each item of a list, but only a run can tell how many that has"
        fix = "make it an array with np.array, or take its items by an index, a slice or a loop"
        return UnknownValueError(why, caller_span(), fix).blaming(trace.culprits_of(trace.b.integer(length)))

    def records(self) -> Deferred:
        """The real items."""
        used = self._used()
        order = used.pop(0, None)
        tags = [Tracer(order.rows()[0])] if order and len(used) > 1 else []
        head = self.table.records() if self.table and self.table.length != 0 else tuple(self._pairs)
        return Deferred(list, _in_order, head, {tag: table.records() for tag, table in used.items()}, *tags)


def _in_order(head: Iterator[Any], sites: dict[int, Iterator[Any]], *tags: Any) -> list[Any]:
    if not tags:
        return [item for items in (head, *sites.values()) for item in items]
    return [*head, *(next(sites[tag]) for tag in np.asarray(*tags).tolist())]


def contents_of(items: Any) -> Contents:
    """Of a tuple too. The table is None if it is sure to be empty."""
    heap = current().heap
    log = heap.log_in(items)
    return log.contents() if log else Contents(tuple(items_of(heap.fill(items))), None)


def made(like: Any, contents: Contents) -> Any:
    heap = current().heap
    items = heap.born(with_items(like, list(contents.known)))
    heap.log_of(items).table = contents.table
    return items


def table_of(known: Sequence[Any], table: Table | None, pattern: Pattern) -> Table:
    """All of these in one table. Containers would lose their identity there."""
    if not isinstance(pattern.model, Tracer) and any(Split(item).holders for item in known):
        problem = "holds lists or other objects, and only a run can tell which is where"
        raise MismatchError("this list", problem, "keep numbers or tuples in it, or use an array")
    made = Table.of(pattern, known) if known else Table.empty(pattern)
    if table is None or table.length == 0:
        return table if table and not known and table.pattern == pattern else made
    return made.extended(table.as_pattern(pattern))


def append(items: list[Any], item: Any) -> None:
    trace = current()
    heap, log = trace.heap, trace.heap.log_in(items)
    if not log and (heap.is_new(items) or not trace.scope.follows_python):
        heap.append(items, item)
    elif not (log and log.table and _joins_table(log, item)):
        heap.log_of(items).append(item)


def _joins_table(log: Log, item: Any) -> bool:
    """Appends it to the table, if it is like the items there."""
    try:
        known, table = log.contents()
        pattern = tables.joint([table], [item])
    except MismatchError:
        return False
    log.replace(Contents(known, table.as_pattern(pattern).appended(item)))
    return True


def settle(changed: Mapping[Any, Any]) -> bool:
    """Where a turn has moved what was appended into a list's table, do that before the loop instead."""
    heap, is_moved = current().heap, False
    for location, value in changed.items():
        log: Any = type(value) is Contents and value.table and heap.log_in(location.holder)
        has_appended = log and log.length != getattr(log.table, "length", 0)
        if has_appended and location == heap.items_location(location.holder):
            log.replace(log.contents())
            is_moved = True
    return is_moved
