"""Join lists of different lengths, or those with tables. What they do not know alike moves into one table.

For example:

    [0, 1]  with  [0, 1, 2]    ->    a table whose columns and length are slots
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from samebits.ir.types import I64
from samebits.tape.ir import symbolic
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.primitive import Form
from samebits.tracing.core.refusals import MismatchError
from samebits.tracing.core.state import builder, current
from samebits.tracing.core.storage import Link
from samebits.tracing.core.tracer import ARRAY, Tracer
from samebits.tracing.python.flow import logs, patterns, tables
from samebits.tracing.python.flow.patterns import Pattern, Split
from samebits.tracing.python.flow.tables import Table
from samebits.tracing.python.state.values import ANY, Contents, is_plain

if TYPE_CHECKING:
    from samebits.tracing.python.flow.joins import Join


def joined(join: Join, label: str, values: Sequence[Any]) -> Callable[[], Contents]:
    """Each path brings `Contents`."""
    given = [each for each in values if each is not ANY]
    count = len(given[0].known) if len({len(each.known) for each in given}) == 1 else 0
    known = join.value(label, [each if each is ANY else each.known[:count] for each in values])
    used = [each.table for each in given if each.table and each.table.length != 0]
    if not used and all(len(each.known) == count for each in given):
        return lambda: Contents(known(), None)
    found = join.each(lambda each: _pattern_of(join, each.known[count:]), values)
    own = [each for each in found if each and each is not ANY]
    pattern, is_mixed = patterns.joint([*(table.pattern for table in used), *(each for each, _ in own)])
    is_mixed |= any(each for _, each in own)
    is_shuffled = any(table.is_shuffled for table in used)
    scope = join.arms[-1].scope if join.arms[-1] else current().scope
    has_union = any(leaf.types for table in used for leaf in table.pattern.leaves)  # a longer loop made it
    if (
        is_mixed
        and not is_shuffled
        and not (has_union and pattern.is_wide)
        and tables.is_worth_unrolling(pattern, scope)
    ):
        if None in join.arms:
            tables.require_data([table.length for table in used])
        join.mixes_types = True
    whole = join.each(lambda each: logs.table_of(each.known[count:], each.table, pattern), values)
    room = _room([table for table in whole if table is not ANY])
    whole = join.each(lambda table: table if table.room == room else table.moved(room), whole)
    parts = join.each(
        lambda table: [*map(builder().integer, (table.length, table.start)), *table.columns], whole
    )
    length, start, *columns = (
        _slot(join, label, [each if each is ANY else each[at] for each in parts])
        for at in range(2 + len(pattern.leaves))
    )
    blank = Table.empty(pattern).pools
    pools = {
        at: joined(join, label, [each if each is ANY else Contents((), each.pools[at]) for each in whole])
        for at in blank
    }
    join.outline += pattern, is_shuffled

    def build() -> Contents:
        made = Table(pattern, tuple(each() for each in columns), room, integer_of(length()))
        made = replace(made, pools={at: pool().table or blank[at] for at, pool in pools.items()})
        return Contents(known(), replace(made, start=integer_of(start()), is_shuffled=is_shuffled))

    return build


def are_uneven(join: Join, values: Sequence[Any]) -> bool:
    """Whether they are lists, or deques, that cannot be joined item by item."""
    given = [each for each in values if each is not ANY]
    if len({(type(each), getattr(each, "maxlen", None)) for each in given}) > 1:
        return False
    if type(given[0]) not in (list, deque):
        return False
    heap = current().heap
    lengths = join.each(lambda each: None if heap.log_in(each) else len(heap.fill(each)), values)
    return None in lengths or len(set(lengths) - {ANY}) > 1


def _pattern_of(join: Join, items: Sequence[Any]) -> tuple[Pattern, bool] | None:
    """The join may have looked at a path's new arrays already, and would miss that they are copied now."""
    for value in (value for item in items if not is_plain(item) for value in Split(item).values):
        is_new_array = type(value) is Tracer and value.kind is ARRAY and not join.is_untouched(value)
        if is_new_array and Link(current().heap.witness) not in value.storage.links:
            problem = "has a length that only a run can tell, and holds new arrays"
            raise MismatchError("this list", problem, "append them to one list that is made beforehand")
    return patterns.joint([], items) if items else None


def _room(given: Sequence[Table]) -> int:
    """The oldest capacity, which a loop around this join may carry; or else enough."""
    rooms = [table.room for table in given]
    capacities = [room for room in rooms if type(room) is symbolic.Symbolic]
    return min(capacities, key=lambda room: room.order) if capacities else max(rooms)


def _slot(join: Join, label: str, given: Sequence[Any]) -> Callable[[], Node]:
    first, *others = (node for node in given if node is not ANY)
    if all(node is first for node in others) and join.is_in_view(first):
        join.outline.append(first)
        return lambda: first
    slot = join.slot(label, first.form, [None if node is ANY else (lambda node=node: node) for node in given])
    slot.is_python_number = first.form == Form(I64, ())
    return lambda: slot.node
