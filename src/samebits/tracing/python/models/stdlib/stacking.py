"""Make lists of long arrays, and arrays of lists with logs, without a step for each item."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samebits.ir.types import I64
from samebits.tape.ir import symbolic
from samebits.tape.ir.primitive import with_extent
from samebits.tape.ir.symbolic import Symbolic
from samebits.tracing.core import extents, registry
from samebits.tracing.core.ranges import exact_cast
from samebits.tracing.core.state import Known, builder, current
from samebits.tracing.core.tracer import ArrayLike, Tracer, as_integer, lift, python_int, result
from samebits.tracing.python import followed
from samebits.tracing.python.flow import logs, patterns
from samebits.tracing.python.flow.patterns import Pattern, Split
from samebits.tracing.python.flow.tables import Table
from samebits.tracing.python.models import natives
from samebits.tracing.python.models.calls import call, containers_in, model
from samebits.tracing.python.models.stdlib import lists
from samebits.tracing.python.state.values import Contents, items_of

_WIDEST_ROW = 16


# Lists from arrays


def _is_long(array: Any) -> bool:
    """Or of a length that depends on the data. A constant gives Python's own numbers, which may be large."""
    hints, shape = current().hints, lift(array).shape
    if (
        not shape
        or not symbolic.is_static(shape[1:])
        or current().when_known(lift(array).node) is Known.ALWAYS
    ):
        return False
    is_long = type(shape[0]) is Symbolic or (shape[0] > lists.MOST_LISTED and not hints.is_cautious)
    hints.is_bold |= is_long
    return is_long


def _table_over(item: Any, columns: Sequence[Tracer]) -> Table:
    length, table = columns[0].shape[0], Table.empty(Pattern.of(item))
    table = table.moved(length) if type(length) is not Symbolic else table
    return table.resized(length).with_rows(0, [column.node for column in columns])


def take_all(items: Any, source: Any) -> bool:
    """Extend a new list by a long array, or a long or logged list, without a loop. Gives whether it could."""
    heap = current().heap
    is_plain = not (heap.log_in(items) or heap.outer(items) or getattr(items, "maxlen", None) is not None)
    if not is_plain or not heap.is_new(items):
        return False
    if type(source) is not bytes and lists.is_counted(source):
        known, table = logs.contents_of(source)
    elif isinstance(source, ArrayLike) and _is_long(source):
        array = lift(source)
        Split(array if array.ndim > 1 else None).copied()  # its rows are views
        known, table = (), _table_over(result(builder().filled(0, array.type, array.shape[1:])), [array])
    else:
        return False
    heap.log_of(items).replace(Contents((*items_of(items), *known), table))
    return True


def to_list(array: Any) -> Any:
    array = lift(array)
    is_table = _is_long(array) and array.ndim <= 2 and all(0 < n <= _WIDEST_ROW for n in array.shape[1:])
    if not is_table and not symbolic.is_static(array.shape):
        return call(followed.tolist, array)
    if not is_table:
        for row in containers_in(made := natives.ours(array.tolist)):
            current().heap.born(row)
        return made
    current().step()
    item = {"b": False, "i": 0, "u": 0}.get(array.type.kind, 0.0)
    wide = Tracer(
        exact_cast(array.node, I64) if type(item) is int else builder().cast(array.node, lift(item).type)
    )
    table = (
        _table_over(item, [wide]) if array.ndim == 1 else _table_over([item] * array.shape[1], list(wide.T))
    )
    return logs.made([], Contents((), table))


model(to_list)(to_list)


# NumPy's functions that join a list's arrays


def joined(function: Callable[..., Any], items: Any, /, *args: Any, **options: Any) -> Any:
    """Two items show along which axis the function lays them, and in what shape."""
    b, heap, join = builder(), current().heap, functools.partial(natives.ours, registry.call, function)
    known = items_of(heap.fill_known(items))
    parts = [join(known, *args, **options)] if known else []
    extents.is_shorter(as_integer(call(len, items)), 1)
    for run in natives.as_numpy(heap.log_of(items).runs):
        rows = natives.as_numpy(run.end_to_end) if type(run) is Table else run
        item = result(b.filled(0, rows.type, (2,) * (rows is not run) + rows.shape[1:]))
        one, two = (join([item] * count, *args, **options) for count in (1, 2))
        axis = next((at for at in range(one.ndim) if one.shape[at] != two.shape[at]), 0)
        if rows is run:
            laid = rows.astype(one.dtype).reshape(python_int(count := rows.shape[0]), *one.shape)
            shape = with_extent(one.shape, axis, one.shape[axis] * count)
            parts.append(Tracer(b.reshape(np.moveaxis(laid, 0, axis).node, shape)))
        elif axis or one.ndim > item.ndim:
            raise patterns.unlike()
        else:
            parts.append(join([rows], *args, **options))
    return natives.ours(np.concatenate, parts, axis)


JOINING = np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack, np.block
