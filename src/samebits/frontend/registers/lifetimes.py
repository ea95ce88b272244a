"""Where in a program each local buffer is in use."""

from __future__ import annotations

from samebits.frontend.semantics.arrays.copies import Copy
from samebits.frontend.semantics.values import ArrayValue
from samebits.ir import nodes
from samebits.ir.nodes import Body, Buffer, Space, Statement


def mentioned_by(statement: Statement) -> tuple[Buffer, ...]:
    if isinstance(statement, Copy):
        source = statement.source
        return (statement.target, source.buffer) if isinstance(source, ArrayValue) else (statement.target,)
    return (statement.buffer,) if isinstance(statement, nodes.Access | nodes.Declare) else ()


class Lifetimes:
    """Statements are numbered in source order. A buffer that enters a loop lives until that ends."""

    def __init__(self, body: Body) -> None:
        self.start: dict[Statement, int] = {}
        self.end: dict[Statement, int] = {}  # of a construct, the number of the last statement in it
        self.first: dict[Buffer, int] = {}
        self.last: dict[Buffer, int] = {}
        self._number(body)

    def _number(self, body: Body) -> set[Buffer]:
        mentioned: set[Buffer] = set()
        for statement in body:
            start = self.start[statement] = len(self.start)
            for buffer in mentioned_by(statement):
                if buffer.space is Space.LOCAL:
                    self.first.setdefault(buffer, start)
                    self.last[buffer] = start
                    mentioned.add(buffer)
            if isinstance(statement, nodes.Construct):
                inside = set[Buffer]().union(*map(self._number, statement.bodies()))
                self.end[statement] = len(self.start) - 1
                if isinstance(statement, nodes.Loop):
                    self.last |= {each: len(self.start) - 1 for each in inside if self.first[each] < start}
                mentioned |= inside
        return mentioned
