"""Alike items as the rows of arrays, one for each leaf. A table is a value: a change gives another.

    [(t0, u0), (t1, u1)]    ->    ts = [t0, t1, ...]; us = [u0, u1, ...]; length = 2

The rows lie in a ring, so that a queue needs no more room than its greatest length.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from samebits.tape.ir import nodes, symbolic, windows
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Axis, Node
from samebits.tape.ir.symbolic import Symbolic
from samebits.tracing.core.refusals import MismatchError
from samebits.tracing.core.state import MOST_TURNS, TraceScope, builder, current
from samebits.tracing.core.storage import Picked, Windowed
from samebits.tracing.core.tracer import ARRAY, ArrayLike, Tracer, lift, python_int
from samebits.tracing.python.flow import patterns
from samebits.tracing.python.flow.numbers import is_number
from samebits.tracing.python.flow.patterns import Leaf, Pattern, Split
from samebits.tracing.python.state.values import Deferred

_FIRST_ROWS, _FIRST_BYTES = 1 << 12, 1 << 24
_MOST_UNROLLED_TURNS = 256


@dataclass(frozen=True, eq=False)
class Table:
    """`room` is an int or a capacity. It `is_shuffled` once data have said where an item goes."""

    pattern: Pattern
    columns: tuple[Node, ...]
    room: int
    length: int
    start: int = 0
    is_shuffled: bool = False
    pools: Mapping[int, Table] = field(default_factory=dict)  # by the number of the leaf

    @staticmethod
    def empty(pattern: Pattern, room: int = 0) -> Table:
        columns = (builder().filled(0, type_, (room, *shape)) for (type_, shape), *_ in pattern.leaves)
        types = {at: leaf.pooled[0] for at, leaf in enumerate(pattern.leaves) if leaf.pooled}
        pools = {at: Table.empty(Pattern.of(type_.dtype.type(0))) for at, type_ in types.items()}
        return Table(pattern, tuple(columns), room, 0, pools=pools)

    @staticmethod
    def of(pattern: Pattern, items: Sequence[Any]) -> Table:
        is_flat = is_number(pattern.model)
        leaves = [items] if is_flat else zip(*(Split(item).copied().values for item in items), strict=True)
        return Table(pattern, tuple(map(_column, pattern.leaves, leaves)), len(items), len(items))

    @property
    def size(self) -> int:
        """The length, with its bounds. A loop can work the bare one out from its counter."""
        return _between(self.length, 0, self.room if self.columns else MOST_TURNS)

    def _place(self, position: Node) -> Node:
        b = builder()
        if self.start != 0:
            position = b.op("add", position, self.start)
            position = b.op(
                "select", b.op("lt", position, self.room), position, b.op("sub", position, self.room)
            )
        return b.bounded(position, 0, self.room - 1)

    def _rows(self, column: Node, first: int, count: int) -> Windowed | Picked:
        b, shape = builder(), (count, *column.shape[1:])
        if self.start == 0:
            return Windowed((Axis(first, 1, 0), *windows.whole(shape)[1:]), shape)
        walks = [b.iota(extent, len(shape) - 1 - axis) for axis, extent in enumerate(shape)]
        return Picked((self._place(b.op("add", walks[0], first)), *walks[1:]))

    def rows(self, first: int = 0) -> list[Node]:
        count = symbolic.larger(self.size - first, 0)
        return [self._rows(column, first, count).get(builder(), column) for column in self.columns]

    def row(self, position: int) -> list[Node]:
        b = builder()
        return [b.index(column, integer_of(self._place(b.integer(position)))) for column in self.columns]

    def item(self, position: int) -> Any:
        row = self.row(position)
        for at, pool in self.pools.items():
            start, *extents = Tracer(row[at])
            shape = [own or extent for own, extent in zip(self._fixed(at), extents, strict=True)]
            row[at] = Tracer(pool.rows()[0])[start:][: prod(shape)].reshape(shape).node
        return self.pattern.item(row)

    def _fixed(self, leaf: int) -> tuple[int | None, ...]:
        return (self.pattern.leaves[leaf].pooled or (None, ()))[1]

    def end_to_end(self) -> Any:
        """Its arrays of run-time length, joined on their first axes."""
        self.pattern.require_intact()
        if type(self.pattern.model) is not Tracer or not all(others := self._fixed(0)[1:]):
            raise patterns.unlike()
        return Tracer(self.pools[0].rows()[0]).reshape(-1, *others)

    def records(self) -> Deferred:
        columns: list[Any] = list(map(Tracer, self.rows()))
        for at, pool in self.pools.items():
            columns[at] = Deferred(list, _pieces, columns[at], Tracer(pool.rows()[0]))
        return self.pattern.records(python_int(self.length), columns)

    def with_rows(self, first: int, rows: Sequence[Node]) -> Table:
        pairs = zip(self.columns, rows, strict=True)
        columns = (self._rows(old, first, new.shape[0]).put(builder(), old, new) for old, new in pairs)
        return replace(self, columns=tuple(columns))

    def shuffled(self, rows: Sequence[Node]) -> Table:
        """With its rows in an order that data have chosen."""
        return replace(self, start=0, is_shuffled=True).with_rows(0, rows)

    def with_item(self, position: int, item: Any) -> Table:
        b, heap, split = builder(), current().heap, Split(item)
        if old := next((each for each in split.holders if not heap.is_new(each)), None):
            raise MismatchError(
                f"this `{type(old).__name__}`", "may be appended more than once", "append a copy"
            )
        values, pools = list(split.copied().values), dict(self.pools)
        for at, pool in self.pools.items():
            node = lift(values[at]).node
            values[at] = lift([pool.length, *node.shape])
            pools[at] = pool.resized(pool.length + node.size).with_rows(
                pool.size, [b.reshape(node, (node.size,))]
            )
        columns = (
            b.store(column, [integer_of(self._place(b.integer(position)))], leaf.packed(value))
            for column, leaf, value in zip(self.columns, self.pattern.leaves, values, strict=True)
        )
        return replace(self, columns=tuple(columns), pools=pools)

    def cleared(self) -> Table:
        """It keeps its arrays, so that a loop need not fill others."""
        return replace(self, length=0, start=0, pools={at: pool.cleared() for at, pool in self.pools.items()})

    def moved(self, room: int) -> Table:
        """Into other arrays, at their start."""
        made = replace(Table.empty(self.pattern, room), is_shuffled=self.is_shuffled, pools=self.pools)
        made = made.resized(self.size).with_rows(0, self.rows()) if self.length != 0 else made
        if current().listed.issuperset(self.columns):
            current().listed.update(made.columns)
        return replace(made, length=self.length)

    def resized(self, length: int) -> Table:
        """The rows that it gains hold anything."""
        b = builder()
        if not self.columns or symbolic.at_most(length, self.length) or symbolic.at_most(length, self.room):
            return replace(self, length=length)
        table = self if type(self.room) is Symbolic else self.moved(capacity_for(self.pattern, length))
        b.require_room(length, b.integer(table.room))
        return replace(table, length=length)

    def rotated(self, steps: int) -> Table:
        """It starts so many rows later: one at most."""
        start = replace(self, start=self.start + (steps if steps != -1 else self.room - 1))
        return replace(self, start=integer_of(start._place(builder().integer(0))) if self.columns else 0)

    def appended(self, item: Any) -> Table:
        return self.resized(self.length + 1).with_item(self.length, item)

    def extended(self, other: Table) -> Table:
        if self.length == 0:
            return other
        made = self.resized(self.length + other.length).with_rows(self.size, other.rows())
        return replace(made, is_shuffled=self.is_shuffled or other.is_shuffled)

    def as_pattern(self, pattern: Pattern) -> Table:
        """`pattern` is a joint one."""
        columns = map(Leaf.repacked, pattern.leaves, self.columns, self.pattern.leaves)
        return self if pattern == self.pattern else replace(self, pattern=pattern, columns=tuple(columns))


def _pieces(places: Any, elements: Any) -> list[Any]:
    rows = np.asarray(places).tolist()
    return [elements[start : start + prod(shape)].reshape(shape) for start, *shape in rows]


def _between(number: int, low: int, high: int) -> int:
    b = builder()
    return integer_of(b.bounded(b.integer(number), low, high)) if type(number) is Symbolic else number


def _column(leaf: Leaf, values: Sequence[Any]) -> Node:
    trace, b, (type_, shape) = current(), builder(), leaf.form
    traced = [at for at, value in enumerate(values) if isinstance(value, ArrayLike)]
    if len(traced) == len(values) or leaf.kind is ARRAY:
        column = b.filled(0, type_, (len(values), *shape))
    else:
        rows = [0 if type(each) is Tracer else each for each in values]
        if leaf.types:
            tags = {each.python_type: at for at, each in enumerate(leaf.types)}
            rows = [(row, tags.get(type(row), 0)) for row in rows]
        column = trace.constant(np.array(rows, type_.dtype))
        trace.listed.add(column)
    for at in traced:
        column = b.store(column, [at], leaf.packed(values[at]))
    return column


def capacity_for(pattern: Pattern, length: int) -> int:
    trace = current()
    row_bytes = sum(prod(shape) * type_.size for (type_, shape), *_ in pattern.leaves)
    guess = max(min(_FIRST_ROWS, _FIRST_BYTES // max(row_bytes, 1)), 16, 2 * symbolic.bounds(length)[0])
    if (key := (trace.b.span, guess, row_bytes)) not in trace.made_once:
        trace.made_once[key] = trace.b.capacity(guess)
    return integer_of(trace.made_once[key])


def joint(tables: Sequence[Table], items: Sequence[Any] = (), by: Sequence[int] = ()) -> Pattern:
    """The pattern for all these items. `by` are the positions at which they are read or stored."""
    used = [table for table in tables if table.length != 0]
    pattern, is_mixed = patterns.joint([table.pattern for table in used], items)
    if len(used) > 1 and used[0].pools:
        raise patterns.unlike()
    if (
        is_mixed
        and not any(table.is_shuffled for table in used)
        and is_worth_unrolling(pattern, current().scope)
    ):
        require_data([*by, *(table.length for table in used)])
    return pattern


def is_worth_unrolling(mixed: Pattern, scope: TraceScope) -> bool:
    """Whether to unroll the loops around this scope, so that each item of a list has one type."""
    return not mixed.is_wide or scope.turns <= _MOST_UNROLLED_TURNS


def require_data(numbers: Sequence[int]) -> None:
    """Items may be of several types only if no unrolling could tell which is where."""
    trace = current()
    given: list[nodes.Node] = list(symbolic.nodes_in(numbers))
    if not trace.hints.is_cautious and all(map(trace.is_stand_in, given)):
        trace.hints.is_bold = True
        fix = "start it with numbers of the type that it gets, such as np.float64(0), or use an array"
        error = MismatchError("this list", "holds numbers of two types", fix)
        raise error.blaming(functools.reduce(frozenset.union, map(trace.culprits_of, given), frozenset()))
