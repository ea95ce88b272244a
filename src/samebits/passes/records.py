"""Analysis: the stores by which a thread writes every field of a record, such as a row of an (n, 3) array.

No other thread may read such a record or give it other values. So each of the stores may write all of it,
with the fields that are still to come as they were.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from samebits.ir import nodes
from samebits.ir.nodes import Body, Buffer, Const, Program, Statement
from samebits.ir.types import BOOL
from samebits.passes.facts import ArrayFacts, Facts


def record_fields(program: Program, facts: Facts) -> dict[Buffer, int]:
    """The arguments whose last axis is compiled in and lies in one piece, with its length."""
    return {
        buffer: fields
        for buffer, array in zip(program.parameters, facts.arguments, strict=True)
        if isinstance(buffer, Buffer) and isinstance(array, ArrayFacts) and buffer.type is not BOOL
        for fields in array.extents[-1:]
        if fields
    }


def field_of(access: nodes.Access, fields: Mapping[Buffer, int]) -> int | None:
    last = access.index[-1] if access.buffer in fields else None
    return last.integer if isinstance(last, Const) and 0 <= last.integer < fields[access.buffer] else None


def whole_record_stores(body: Body, fields: Mapping[Buffer, int]) -> dict[Statement, Statement]:
    """Each such store, with the first of its record."""
    return {
        store: stores[0]
        for stores in _series(body, fields)
        if {field_of(each, fields) for each in stores} == set(range(fields[stores[0].buffer]))
        for store in stores
    }


def _series(body: Body, fields: Mapping[Buffer, int]) -> Iterator[list[nodes.Store]]:
    """Stores to one record, with nothing between them that could write it too, or leave."""
    stores: list[nodes.Store] = []
    for statement in body:
        if isinstance(statement, nodes.Definition | nodes.Load):
            continue
        is_field = isinstance(statement, nodes.Store) and field_of(statement, fields) is not None
        store = statement if isinstance(statement, nodes.Store) and is_field else None
        if stores and not (
            store and (store.buffer, store.index[:-1]) == (stores[0].buffer, stores[0].index[:-1])
        ):
            yield stores
            stores = []
        stores += [store] if store else []
        for inner in statement.bodies():
            yield from _series(inner, fields)
