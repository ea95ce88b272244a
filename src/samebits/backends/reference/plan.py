"""Annotate statements with what the interpreter would otherwise work out at every visit."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from samebits.ir import nodes
from samebits.ir.evaluate import Meaning, meaning, vector_of
from samebits.ir.nodes import Body, Const, Scope, Statement, Value


@dataclass(eq=False, slots=True)
class Annotated:
    """A statement whose values are numbered slots."""

    statement: Statement
    args: list[int]
    results: list[int]
    carried: list[int]  # a loop's head values
    bodies: list[list[Annotated]]
    function: Meaning | None  # of an `Apply`
    sync: Scope
    reads: set[int]  # here or in the bodies
    dead: list[int]  # slots that nothing reads afterwards


class AnnotatedBody:
    def __init__(self, body: Body) -> None:
        self.slots: dict[Value, int] = {}
        self.steps = self._steps(body)
        self.constants = {
            slot: vector_of(value) for value, slot in self.slots.items() if isinstance(value, Const)
        }

    def _number(self, values: Iterable[Value]) -> list[int]:
        return [self.slots.setdefault(value, len(self.slots)) for value in values]

    def _steps(self, body: Body) -> list[Annotated]:
        steps = [self._step(statement) for statement in body]
        last_use: dict[int, Annotated] = {}
        for step in steps:
            last_use.update(dict.fromkeys([*(step.reads & last_use.keys()), *step.results], step))
        for slot, step in last_use.items():
            step.dead.append(slot)
        return steps

    def _step(self, statement: Statement) -> Annotated:
        args, results = self._number(statement.operands()), self._number(statement.results())
        carried = self._number(statement.head.values) if isinstance(statement, nodes.Loop) else []
        bodies = [self._steps(body) for body in statement.bodies()]
        function = None
        if isinstance(statement, nodes.Apply):
            function = meaning(statement.op, statement.args[-1].type, statement.result.type)
        reads = set(args).union(*(step.reads for body in bodies for step in body))
        return Annotated(
            statement, args, results, carried, bodies, function, widest_sync([statement]), reads, []
        )


def widest_sync(body: Body) -> Scope:
    """The scope whose threads must go through a body together."""
    syncs = (
        Scope.GROUP if isinstance(s, nodes.MultiplyTile) else s.scope
        for s in nodes.walk(body)
        if isinstance(s, nodes.Barrier | nodes.Collective | nodes.MultiplyTile)
    )
    return max(syncs, default=Scope.THREAD)


def can_escape(statement: Statement) -> bool:
    """Whether a thread can return, or jump to a label outside the statement."""
    inside = list(nodes.walk([statement]))
    labels = {s.label for s in inside if isinstance(s, nodes.Construct)}
    labels |= {s.head for s in inside if isinstance(s, nodes.Loop)}
    return any(
        isinstance(s, nodes.Return) or (isinstance(s, nodes.Jump) and s.target not in labels) for s in inside
    )
