"""What code that runs from tables is written with. Its indices are in range, so nothing is checked."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from samebits.ir.types import I64, Type, type_of_dtype
from samebits.runtime.views import View
from samebits.tape.ir import nodes
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.nodes import Node, Tape
from samebits.tape.ir.rewriting import inputs_like

# Gives the node for an array of constants.
TableMaker = Callable[[View], Node]


class TabledTape(NamedTuple):
    """The tape's last inputs take the tables."""

    tape: Tape
    tables: Sequence[View] = ()


class TableInputs:
    """A `TableMaker` for a tape of its own."""

    def __init__(self, b: Builder) -> None:
        self._b, self._tables = b, list[View]()

    def __call__(self, table: View) -> Node:
        type_ = type_of_dtype(table.dtype)
        assert type_
        self._tables.append(table)
        return self._b.capture(type_, table.shape, "table")

    def finish(self, outputs: Sequence[Node]) -> TabledTape:
        return TabledTape(self._b.finish(outputs), self._tables)


def index_table(table: TableMaker, indices: Any) -> Node:
    return table(np.asarray(indices, np.int32))


def index_at(b: Builder, indices: Node, *position: Node) -> Node:
    return b.cast(b.gather(indices, position), I64)


def picked(b: Builder, table: TableMaker, x: Node, positions: Any) -> Node:
    """A vector of the elements at these positions in C order."""
    flat, positions = b.reshape(x, (x.size,)), np.asarray(positions)
    first = int(positions[0])
    if np.array_equal(positions, np.arange(first, first + len(positions))):
        return b.index(flat, slice(first, first + len(positions)))
    return b.gather(flat, [b.cast(index_table(table, positions), I64)])


def stacked(b: Builder, scalars: Sequence[Node]) -> Node:
    vector = b.filled(0, scalars[0].type, (len(scalars),))
    for position, scalar in enumerate(scalars):
        vector = b.store(vector, [position], scalar)
    return vector


def unstacked(b: Builder, vector: Node) -> list[Node]:
    """Its elements. Those that were stored as scalars are those scalars."""
    found: dict[int, Node] = {}
    while isinstance(vector, nodes.Update) and not vector.moved and vector.operands[1].size == 1:
        found.setdefault(vector.window[0].start, b.reshape(vector.operands[1], ()))
        vector = vector.operands[0]
    return [found.get(position) or b.index(vector, position) for position in range(vector.size)]


def blank(b: Builder, type_: Type, length: int) -> Node:
    return b.make(nodes.Blank, type_, (length,), (), 0)


def for_each(
    b: Builder, start: Node, stop: Node, most: int, turn: Callable[..., Sequence[Node]], *state: Node
) -> list[Node]:
    """`state = turn(i, *state)`, for i in `range(start, stop)`. There are at `most` so many turns."""
    count = b.bounded(b.op("sub", stop, start), 0, most)
    with b.nested():
        counter = b.op("add", start, b.input(I64, ()))
        body = b.finish(turn(counter, *inputs_like(b, state)))
    return b.loop(count, body, state)


def repeated(b: Builder, count: int, turn: Callable[..., Sequence[Node]], *state: Node) -> list[Node]:
    return for_each(b, b.constant(0, I64), b.constant(count, I64), count, turn, *state)
