"""Store sinking: where every way out of a branch stores to the same element, store once, after it.

Needs: bounds lowered, and the body simplified.

Lanes that took different arms then need no masked stores, which are slow. It changes the body in place.

    if c: y[i] = a              if c: v = a
    else: y[i] = b      =>      else: v = b
                                y[i] = v
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import cast

from samebits.ir import nodes
from samebits.ir.nodes import Body, Label, Statement, Value
from samebits.passes.core.lowered import definitions, introduced

_DEEPEST_INDEX = 6


def sink_common_stores(body: Body) -> Body:
    _Sinker(body).visit(body)
    return body


class _Sinker:
    def __init__(self, body: Body) -> None:
        self._defined = definitions(body)
        self._leaving: dict[Label, list[Body]] = defaultdict(list)  # the bodies that end by jumping there
        self._born: dict[Value, int] = {}  # when, in source order
        self._clock = 0

    def visit(self, body: Body) -> None:
        result: Body = []
        for statement in body:
            start = self._clock = self._clock + 1
            self._born |= dict.fromkeys(introduced(statement), start)
            result.append(statement)
            for inner in statement.bodies():
                self.visit(inner)
            if isinstance(statement, nodes.If | nodes.Block):
                sunk: Body = []
                while statements := self._sink_one(statement.label, start):
                    sunk = statements + sunk
                result += sunk
            elif isinstance(statement, nodes.Jump):
                self._leaving[statement.target].append(body)
        body[:] = result

    def _sink_one(self, label: Label, start: int) -> Body:
        ways = self._leaving[label]
        stores = [store for store in map(_last_store, ways) if store]
        places = {(store.buffer, *(self._form(each, start) for each in store.index)) for store in stores}
        if not (1 < len(ways) == len(stores) and len(places) == 1):
            return []
        label.values.append(value := Value(stores[0].value.type))
        self._born[value] = start
        for way, store in zip(ways, stores, strict=True):
            way.remove(store)
            cast(nodes.Jump, way[-1]).values.append(store.value)
        sunk: Body = []
        index = tuple(self._rebuild(position, start, sunk) for position in stores[0].index)
        return [*sunk, nodes.Store(stores[0].buffer, index, value)]

    def _form(self, value: Value, start: int, depth: int = _DEEPEST_INDEX) -> Hashable:
        """Equal for two values that are the same expression of what was known before `start`."""
        if self._born.get(value, 0) < start:
            return value
        if not (depth and (source := self._defined.get(value))):
            return object()
        return source.op, value.type, *(self._form(arg, start, depth - 1) for arg in source.args)

    def _rebuild(self, value: Value, start: int, sunk: list[Statement]) -> Value:
        if self._born.get(value, 0) < start:
            return value
        source, copy = self._defined[value], Value(value.type)
        args = tuple(self._rebuild(arg, start, sunk) for arg in source.args)
        self._defined[copy], self._born[copy] = nodes.Apply(copy, source.op, args), start
        sunk.append(self._defined[copy])
        return copy


def _last_store(body: Body) -> nodes.Store | None:
    last = next((s for s in reversed(body[:-1]) if not isinstance(s, nodes.Definition)), None)
    return last if isinstance(last, nodes.Store) else None
