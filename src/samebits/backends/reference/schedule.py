"""The orders in which the reference can run threads. Each is one that a real device could take."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np

from samebits.backends.reference.plan import widest_sync
from samebits.ir import nodes
from samebits.ir.nodes import Body, Label, Scope, Space, Statement
from samebits.ir.rounding import Vector


class ThreadSchedule(NamedTuple):
    """Threads keep their ids under every schedule, and a schedule is the same on every run.

    In lockstep, all threads of a batch finish a statement before any starts the next, so groups interleave
    inside every loop. When staggered, some threads and groups run ahead as far as the syncs let them.
    """

    order: Literal["forward", "reversed", "shuffled"] = "forward"
    staggered: bool = False
    seed: int = 0

    def __str__(self) -> str:
        name = f"shuffled with seed {self.seed}" if self.order == "shuffled" else self.order
        return f"{name} (staggered)" if self.staggered else name


FORWARD = ThreadSchedule()
REVERSED = ThreadSchedule("reversed", staggered=True)


class Scheduler:
    """Makes a schedule's choices during one launch."""

    def __init__(self, schedule: ThreadSchedule) -> None:
        self._reversed = schedule.order == "reversed"
        self._random = np.random.default_rng(schedule.seed) if schedule.order == "shuffled" else None

    def goes_backwards(self) -> bool:
        return self._random.random() < 0.5 if self._random else self._reversed

    def order(self, count: int) -> Vector | slice:
        """An index that puts `count` things in the order of their turns."""
        if self._random:
            return self._random.permutation(count)
        return slice(None, None, -1 if self._reversed else 1)

    def turns(self, count: int) -> Iterable[int]:
        order = self.order(count)
        return range(count)[order] if isinstance(order, slice) else map(int, order)

    def waves(self, units: Vector) -> list[Vector]:
        """Deal lanes into up to three waves that run one after another. Lanes of one unit stay together.

        Unshuffled, the first and the last unit each run alone, as those most often have a job of their own.
        """
        units = units - units[0]
        if self._random:
            wave = self._random.integers(3, size=units[-1] + 1, dtype=np.int8)[units]
        else:
            wave = (units > 0).astype(np.int8) + (units == units[-1])
        waves = ((wave == turn).nonzero()[0] for turn in self.turns(3))
        return [picks for picks in waves if len(picks)]


@dataclass(eq=False, slots=True)
class Stretch(nodes.Block):
    """Statements that run in waves. The label hands on the same values that the statements define."""


def stagger(body: Body, limit: Scope = Scope.GRID, head: Label | None = None) -> Body:
    """Wrap each run of statements whose syncs are all narrower than `limit` in a `Stretch`."""

    def is_free(statement: Statement) -> bool:
        repeats = isinstance(statement, nodes.Jump) and statement.target is head
        return not repeats and widest_sync([statement]) < limit

    staggered: Body = []
    done = 0
    for free, statements in groupby(body, is_free):
        run = list(statements)
        done += len(run)
        if not free:
            staggered += [_stagger_inside(statement, limit) for statement in run]
        elif any(isinstance(s, nodes.Access) and s.buffer.space is not Space.LOCAL for s in nodes.walk(run)):
            staggered.append(_stretch(run, body[done:]))
        else:
            staggered += run
    return staggered


def _stretch(run: Body, rest: Body) -> Stretch:
    needed = {operand for statement in nodes.walk(rest) for operand in statement.operands()}
    label = Label([value for statement in run for value in statement.results() if value in needed])
    scope = widest_sync(run)
    body = [*run, nodes.Jump(label, label.values)]
    return Stretch(label, stagger(body, scope) if scope > Scope.THREAD else body)


def _stagger_inside(statement: Statement, limit: Scope) -> Statement:
    match statement:
        case nodes.If(then=then, otherwise=otherwise):
            return replace(statement, then=stagger(then, limit), otherwise=stagger(otherwise, limit))
        case nodes.Loop(body=body, head=head):
            return replace(statement, body=stagger(body, limit, head))
        case nodes.Block(body=body):
            return replace(statement, body=stagger(body, limit))
    return statement
