"""The methods of a list or deque of which only a run can tell the length, or the item that is meant."""

from __future__ import annotations

import functools
import operator
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from samebits.errors import BoundsError
from samebits.introspection.guards import MISSING
from samebits.source import INTERPRETED
from samebits.tape.ir import symbolic
from samebits.tape.ir.faults import Complaint
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.symbolic import Symbolic, at_most, bounds
from samebits.tracing.core.refusals import MismatchError, Raised
from samebits.tracing.core.state import Known, builder, current
from samebits.tracing.core.tracer import (
    ARRAY,
    Tracer,
    as_integer,
    lift,
    python_int,
    unknown,
)
from samebits.tracing.python import followed
from samebits.tracing.python.flow import logs, patterns, tables
from samebits.tracing.python.flow.counting import Counted
from samebits.tracing.python.flow.patterns import Split
from samebits.tracing.python.flow.tables import Table
from samebits.tracing.python.models import natives
from samebits.tracing.python.models.calls import call, model
from samebits.tracing.python.state.values import Contents, built_in_base, items_of

_MOST_UNROLLED_TURNS = 32  # of the loops whose counters index a list of known length
MOST_LISTED = 256  # items that Python walks through one by one

_OF_OBJECTS = (
    "its counter indexes a list of lists, arrays or other objects",
    "keep the values in one array, with an axis for each list",
)
_CAUGHT = "a handler may catch an `IndexError` here, which only some runs raise", "test the length first"


def method(name: str, items: Any, *args: Any) -> Any:
    """MISSING if Python's own is to answer."""
    if name not in _METHODS:
        return MISSING
    is_open = current().heap.log_in(items) is not None
    if not is_open and not (name in _POSITIONAL and args and _is_table(items, args[0])):
        return MISSING
    current().step()
    return _METHODS[name](items, *args)


def _is_table(items: Any, key: Any) -> bool:
    """Whether the position is data, or else the counter of a long loop that goes through numbers."""
    trace = current()
    keys = (key.start, key.stop) if type(key) is slice and isinstance(items, list) else (key,)
    given = [each.node for each in keys if type(each) is Tracer and not each.ndim and not each.type.is_float]
    if not any(trace.when_known(node) is Known.AT_RUN_TIME for node in given):
        return False
    if not is_left_to_the_run(given):
        return False
    if _may_be_unrolled(given) and (known := items_of(trace.heap.fill(items))) and not _are_numbers(known):
        raise unknown(given[0], _OF_OBJECTS)
    return True


def is_left_to_the_run(given: Sequence[Node]) -> bool:
    """Whether they are data, or else come from loops that are too long to unroll for their sake."""
    trace = current()
    culprits = frozenset().union(*map(trace.culprits_of, given))
    return (
        not _may_be_unrolled(given)
        or prod(trace.turns.get(each, 1) for each in culprits) > _MOST_UNROLLED_TURNS
    )


def _may_be_unrolled(given: Sequence[Node]) -> bool:
    trace = current()
    return (
        not trace.hints.is_cautious
        and any(map(trace.culprits_of, given))
        and all(map(trace.is_stand_in, given))
    )


def _are_numbers(items: Sequence[Any], *, of_one_type: bool = False) -> bool:
    """Or tuples of those."""
    if not items or not isinstance(items[0], int | float | np.generic | tuple | Tracer):
        return False
    try:
        pattern, is_mixed = patterns.joint([], items)
    except MismatchError:
        return False
    return not (
        (is_mixed and of_one_type)
        or Split(items[0]).holders
        or any(leaf.kind is ARRAY for leaf in pattern.leaves)
    )


# Reading


def _known_count(items: Any) -> int:
    return int(built_in_base(type(items)).__len__(current().heap.fill_known(items)))


def _size(items: Any) -> int:
    return _known_count(items) + (log.size if (log := current().heap.log_in(items)) else 0)


def has_unknown_length(value: Any) -> bool:
    """Whether it is a list or a deque whose length depends on data, or on a loop too long to unroll."""
    log = current().heap.log_in(value) if type(value) in (list, deque) else None
    if not log:
        return False
    nodes = list(symbolic.nodes_in([log.length]))
    return is_left_to_the_run(nodes) if nodes else log.length > MOST_LISTED


def _length(items: Any) -> Any:
    heap = current().heap
    if isinstance(items, list) and (lengths := heap.length(items)):
        return call(operator.add, lengths[0], python_int(lengths[1] + heap.log_of(items).size))
    return python_int(_size(items))


def _position(items: Any, key: Any, why: str = "") -> int:
    """Counted from the start, and checked."""
    b, key, size = builder(), as_integer(call(operator.index, key)), _size(items)
    why = why or f"{built_in_base(type(items)).__name__} index out of range"
    if (is_forwards := at_most(0, key)) is None:
        position = integer_of(
            b.op("select", b.op("lt", b.integer(key), 0), b.integer(key + size), b.integer(key))
        )
    else:
        position = key if is_forwards else key + size
    if size == 0 or at_most(size, position) or at_most(position, -1):
        raise Raised(IndexError(why))
    if at_most(0, position) and at_most(position, size - 1):
        return position
    node = b.integer(position)
    ok = b.op("and", b.op("le", 0, node), b.op("lt", node, size))
    if any(frame.may_catch() for frame in INTERPRETED.get()):
        raise unknown(ok, _CAUGHT)
    node = b.check(node, ok, Complaint(BoundsError, why, "test the length first"))
    low, high = bounds(position)
    return (
        position
        if low == high
        else integer_of(b.bounded(node, max(low, 0), symbolic.smaller(size - 1, high)))
    )


def _item_at(items: Any, position: int) -> Any:
    b, heap, (low, high) = builder(), current().heap, bounds(position)
    known, low = items_of(heap.fill_known(items)), max(low, 0)
    if low == high < len(known):
        return known[low]
    near, table = known[low : high + 1], logs.contents_of(items).table if high >= len(known) else None
    if not near:
        return table.item(position - len(known))  # type: ignore[union-attr]
    pattern = tables.joint([table] if table else [], near, [position])
    row = Table.of(pattern, near).row(symbolic.smaller(position - low, len(near) - 1))
    if table:
        later = table.as_pattern(pattern).row(symbolic.larger(position - len(known), 0))
        is_known = b.op("lt", b.integer(position), len(known))
        row = [b.op("select", is_known, *pair) for pair in zip(row, later, strict=True)]
    return pattern.item(row)


def _get(items: Any, key: Any) -> Any:
    if type(key) is not slice:
        return _item_at(items, _position(items, key))
    if not isinstance(items, list):
        return MISSING
    known, table = logs.contents_of(items)
    start = 0 if key.start is None else key.start
    if key.step is None and key.stop is None and type(start) is int and 0 <= start <= len(known):
        return logs.made([], Contents(known[start:], table))
    if not known and not table:
        return logs.made([], Contents((), None))
    ends = [as_integer(each) for each in (key.start, key.stop) if type(each) is Tracer]
    return logs.made([], Contents((), _sliced(_from(items, 0, by=ends).table, key)))


def _sliced(table: Table, key: slice) -> Table:
    b = builder()
    places = Tracer(b.view(b.integer(0), (), (table.size,)))
    length, *_ = natives.ours(operator.getitem, places, key).shape
    rows = [natives.ours(operator.getitem, Tracer(each), key).node for each in table.rows()]
    return replace(table, start=0, length=length).with_rows(0, rows)


# Changing


def _from(items: Any, first: int, added: Sequence[Any] = (), by: Sequence[int] = ()) -> Contents:
    """With the items from this position on in the table, which could take the `added` ones too."""
    known, table = logs.contents_of(items)
    first = min(max(bounds(first)[0], 0), len(known))
    pattern = tables.joint([table] if table else [], [*known[first:], *added], by)
    return Contents(known[:first], logs.table_of(known[first:], table, pattern))


def _change(items: Any, known: tuple[Any, ...], table: Table, *by: int) -> None:
    is_shuffled = table.is_shuffled or not all(map(current().is_stand_in_number, by))
    current().heap.log_of(items).replace(Contents(known, replace(table, is_shuffled=is_shuffled)))


def _set(items: Any, key: Any, item: Any) -> Any:
    if type(key) is slice:
        return MISSING
    heap, position = current().heap, _position(items, key, "list assignment index out of range")
    if type(position) is not Symbolic and position < _known_count(items):
        heap.changing_items(items)
        return built_in_base(type(items)).__setitem__(items, position, item)
    try:
        known, table = _from(items, position, [item], [position])
    except MismatchError:
        if symbolic.is_static((position, _size(items))):
            return MISSING
        raise
    return _change(items, known, table.with_item(position - len(known), item), position)


def _pop(items: Any, key: Any = -1) -> Any:
    is_last = type(key) is int and key == -1
    empty = "pop from an empty deque" if isinstance(items, deque) else "pop from empty list"
    position = _position(
        items, key, empty if type(key) is int and key in (0, -1) else "pop index out of range"
    )
    known, table = _from(items, position, by=[position])
    item, row = table.item(position - len(known)), position - len(known)
    if row == 0 and not is_last:
        table = table.rotated(1)
    elif not is_last:
        table = table.with_rows(row, table.rows(row + 1))
    _change(items, known, table.resized(table.length - 1), position)
    return item


def _delete(items: Any, key: Any) -> Any:
    if type(key) is slice:
        return MISSING
    _pop(items, key)
    return None


def _insert(items: Any, key: Any, item: Any) -> Any:
    b, key, size = builder(), as_integer(call(operator.index, key)), _size(items)
    if getattr(items, "maxlen", None) is not None:
        return MISSING
    if not at_most(0, key):
        key = integer_of(b.op("select", b.op("lt", b.integer(key), 0), b.integer(key + size), b.integer(key)))
    position = symbolic.clamped(key, 0, size)
    known, table = _from(items, position, [item], [position])
    row, longer = position - len(known), table.resized(table.length + 1)
    longer = longer.rotated(-1) if row == 0 else longer.with_rows(row + 1, table.rows(row))
    return _change(items, known, longer.with_item(row, item), position)


def _push(is_left: bool, items: deque[Any], item: Any) -> None:
    """A full deque loses an item at the other end."""
    most = items.maxlen
    known, table = _from(items, 0 if is_left or most is not None else _size(items), [item])
    table = (
        table.resized(table.length + 1).rotated(-1).with_item(0, item) if is_left else table.appended(item)
    )
    if most is not None:
        length = symbolic.smaller(table.size, most)
        table = replace(table if is_left else table.rotated(table.size - length), length=length)
    _change(items, known, table)


def _reverse(items: Any) -> None:
    _change(items, (), _sliced(_from(items, 0).table, slice(None, None, -1)))


def _clear(items: Any) -> None:
    log = current().heap.log_of(items)
    log.replace(Contents((), log.table and log.table.cleared()))


_POSITIONAL = frozenset("__getitem__ __setitem__ __delitem__ insert pop".split())
_METHODS: dict[str, Callable[..., Any]] = {
    "__len__": _length,
    "__getitem__": _get,
    "__setitem__": _set,
    "__delitem__": _delete,
    "__contains__": lambda items, item: call(followed.contains, items, item),
    "append": functools.partial(_push, False),
    "appendleft": functools.partial(_push, True),
    "clear": _clear,
    "copy": lambda items: logs.made(items if isinstance(items, deque) else [], logs.contents_of(items)),
    "count": lambda items, item: call(followed.count, items, item),
    "index": lambda items, item, *ends: MISSING if ends else call(followed.index, items, item),
    "insert": _insert,
    "pop": _pop,
    "popleft": lambda items: _pop(items, 0),
    "reverse": _reverse,
}


# Loops over lists


def is_counted(value: Any) -> bool:
    """Whether a loop over it is better kept than walked by Python."""
    trace = current()
    if type(value) not in (list, tuple, deque, bytes):
        return False
    if trace.heap.log_in(value):
        return True
    if trace.hints.is_cautious or len(trace.heap.fill(value)) <= MOST_LISTED:
        return False
    return type(value) is bytes or _are_numbers(value, of_one_type=True)


def counted(items: Any) -> Counted:
    heap = current().heap
    current().hints.is_bold = True

    def length() -> Any:
        """Unlike the size, it keeps its form when items move into a table."""
        return _known_count(items) + getattr(heap.log_in(items), "length", 0)

    first = length()

    def check() -> None:
        if length() != first:
            raise _resized()

    def item(position: int) -> Any:
        check()
        return _byte(items, python_int(position)) if type(items) is bytes else _item_at(items, position)

    return Counted(_size(items), item, [check])


def _resized() -> MismatchError:
    fix = "loop over a copy, or write `while k < len(items)`"
    return MismatchError("this list", "changes its length while a loop goes through it", fix)


@model(list.__iter__)
def _walk(items: list[Any]) -> Any:
    """Python's own iterator would miss what moves into a log."""

    def each() -> Iterator[Any]:
        position = 0
        while True:
            if not symbolic.is_static([_size(items)]):
                raise _resized().blaming(current().culprits_of(builder().integer(_size(items))))
            if position >= list.__len__(current().heap.fill(items)):
                return
            yield list.__getitem__(items, position)
            position += 1

    return counted(items) if current().heap.log_in(items) else current().heap.born(each())


@model(bytes.__getitem__)
def _byte(data: bytes, key: Any) -> Any:
    if type(key) is not Tracer or not _is_table(tuple(bytes.__getitem__(data, slice(1))), key):
        return natives.run(bytes.__getitem__, data, natives.expose(key))
    position, numbers = _position(data, key, "index out of range"), lift(np.frombuffer(data, np.uint8))
    current().listed.add(numbers.node)
    return call(int, call(operator.getitem, numbers, python_int(position)))
