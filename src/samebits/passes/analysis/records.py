"""Interleaved access analysis: find the stores by which a thread writes every field of a short record.

Needs: bounds lowered, and the body simplified.

A record is a row of an (n, 3) array, say, or elements 3 i to 3 i + 2 of a flat one. No other thread may read
it or give it other values. So each of the stores may write all of it, with the fields to come as they were,
and the emitter can move whole vectors instead of single lanes.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

from samebits.ir import nodes
from samebits.ir.nodes import Body, Buffer, Const, Program, Space, Statement, Value
from samebits.ir.types import BOOL
from samebits.passes.core.facts import ArrayFacts, Facts
from samebits.passes.core.lowered import definitions

# Up to this many elements apart, moving whole vectors and shuffling them beats a lane at a time.
LONGEST_RECORD = 4


def _is_plain(buffer: Buffer) -> bool:
    return buffer.space is Space.GLOBAL and buffer.type is not BOOL


def record_fields(program: Program, facts: Facts) -> dict[Buffer, int]:
    """The arguments whose last axis is compiled in and lies in one piece, with its length."""
    return {
        buffer: fields
        for buffer, array in zip(program.parameters, facts.arguments, strict=True)
        if isinstance(buffer, Buffer) and isinstance(array, ArrayFacts) and _is_plain(buffer)
        for fields in array.extents[-1:]
        if fields
    }


def field_of(access: nodes.Access, fields: Mapping[Buffer, int]) -> int | None:
    last = access.index[-1] if access.buffer in fields else None
    return last.integer if isinstance(last, Const) and 0 <= last.integer < fields[access.buffer] else None


class Field(NamedTuple):
    """A store's place among those to its record, which are neighbours along the array's last axis."""

    number: int
    fields: int
    is_first_stored: bool


def whole_record_stores(body: Body) -> dict[Statement, Field]:
    found: dict[Statement, Field] = {}
    for series in _series(body, definitions(body)):
        offsets = set(series.values())
        if 1 < len(offsets) == max(offsets) - min(offsets) + 1 <= LONGEST_RECORD:
            for position, (store, offset) in enumerate(series.items()):
                found[store] = Field(offset - min(offsets), len(offsets), position == 0)
    return found


def _series(body: Body, defined: Mapping[Value, nodes.Apply]) -> Iterator[dict[Statement, int]]:
    """Stores at constant offsets from one index, with nothing between that could write there or leave."""

    def origin(statement: Statement) -> Hashable:
        if not (isinstance(statement, nodes.Store) and statement.index and _is_plain(statement.buffer)):
            return statement
        return statement.buffer, statement.index[:-1], _split(statement.index[-1], defined)[0]

    effects = (statement for statement in body if not isinstance(statement, nodes.Definition | nodes.Load))
    for key, statements in groupby(effects, origin):
        if isinstance(key, Statement):
            for inner in key.bodies():
                yield from _series(inner, defined)
        else:
            yield {store: _split(store.operands()[-2], defined)[1] for store in statements}


def _split(position: Value, defined: Mapping[Value, nodes.Apply]) -> tuple[Value | None, int]:
    if isinstance(position, Const):
        return None, position.integer
    source = defined.get(position)
    if source and source.op == "add" and isinstance(offset := source.args[1], Const):
        return source.args[0], offset.integer
    return position, 0
