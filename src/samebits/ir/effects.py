"""What a program touches and needs, as the runtime and the back ends ask it."""

from __future__ import annotations

from typing import NamedTuple

from samebits.ir import nodes
from samebits.ir.nodes import Body, Buffer, Space


class Effects(NamedTuple):
    """Buffers by what is done to them, each with the first statement that does it."""

    read: dict[Buffer, nodes.Access]
    written: dict[Buffer, nodes.Access]
    atomic: dict[Buffer, nodes.Access]
    prints: list[nodes.Print]

    def buffers(self, space: Space) -> list[Buffer]:
        return [buffer for buffer in self.read | self.written if buffer.space is space]


def effects_of(body: Body) -> Effects:
    effects = Effects({}, {}, {}, [])
    for statement in nodes.walk(body):
        if isinstance(statement, nodes.Load):
            effects.read.setdefault(statement.buffer, statement)
        elif isinstance(statement, nodes.Store):
            effects.written.setdefault(statement.buffer, statement)
        elif isinstance(statement, nodes.Atomic):
            effects.atomic.setdefault(statement.buffer, statement)
            effects.read.setdefault(statement.buffer, statement)
            if statement.op != "load":
                effects.written.setdefault(statement.buffer, statement)
        elif isinstance(statement, nodes.MultiplyTile):
            for load in statement.reads():
                effects.read.setdefault(load.buffer, load)
        elif isinstance(statement, nodes.Print):
            effects.prints.append(statement)
    return effects


def fault_sites(body: Body) -> list[nodes.Access | nodes.Assert]:
    """The statements that can fault. Compiled code reports a fault by its position in this list."""
    return [statement for statement in nodes.walk(body) if isinstance(statement, nodes.Access | nodes.Assert)]
