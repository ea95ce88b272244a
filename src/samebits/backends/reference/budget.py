"""Tell an endless loop from a long one.

A step is one turn of a loop, and a loop is charged for the turns of the loops inside it too.
"""

from __future__ import annotations

import math

from samebits.backends.reference.frames import LaneFrame
from samebits.backends.reference.plan import Annotated, AnnotatedBody, can_escape
from samebits.ir import nodes
from samebits.ir.effects import effects_of
from samebits.ir.nodes import Scope, Space, Statement

# By default a loop gets the turns that take a few seconds, going by a rough cost of its statements.
_DEFAULT_COST = 3_000_000
_FEWEST_DEFAULT_STEPS = 20_000
# No thread can run ahead in a loop with a grid sync, so by default a wide one gets fewer steps.
_MOST_GRID_THREAD_STEPS = 1 << 27
_FEWEST_GRID_STEPS = 2_000
# By default a loop that is closing in on its bound may go on, up to this many turns.
_MOST_COUNTED_TURNS = 1 << 24


class OutOfStepsError(Exception):
    def __init__(self, loop: Statement, thread: tuple[int, ...], steps: int) -> None:
        self.loop = loop
        self.thread = thread
        self.steps = steps


class Budget:
    """The steps that each loop of a plan may take, from entering it to leaving it."""

    def __init__(self, plan: AnnotatedBody, max_steps: int | None, known_steps: int = 0) -> None:
        """`known_steps` is what the launch took under another schedule, which the default allows for."""
        self._known_steps = known_steps
        self._limits: dict[Annotated, tuple[int, list[list[int]]]] = {}
        self._max_steps = max_steps
        self._written = effects_of([step.statement for step in plan.steps]).written

    def meter(self, loop: Annotated, clock: int, lanes: int) -> Meter:
        if loop not in self._limits:
            if self._max_steps is None:
                cost = sum(map(self._cost, nodes.walk([loop.statement])))
                steps = max(_DEFAULT_COST // cost, _FEWEST_DEFAULT_STEPS)
                if loop.sync is Scope.GRID:
                    steps = min(steps, max(_MOST_GRID_THREAD_STEPS // lanes, _FEWEST_GRID_STEPS))
                self._limits[loop] = max(steps, 4 * self._known_steps), _keep_exit_tests(loop)
            else:
                self._limits[loop] = self._max_steps, []
        return Meter(*self._limits[loop], clock)

    def _cost(self, statement: Statement) -> int:
        if isinstance(statement, nodes.Access):
            is_watched = statement.buffer in self._written and statement.buffer.space is not Space.LOCAL
            return 30 if is_watched else 4
        return 30 if isinstance(statement, nodes.Collective | nodes.Barrier) else 1


def _keep_exit_tests(loop: Annotated) -> list[list[int]]:
    """The operands of the comparisons that precede a loop's first exit, kept alive for the whole turn."""
    body, tests = loop.bodies[0], []
    for step in body:
        statement = step.statement
        if isinstance(statement, nodes.Apply) and statement.op in ("lt", "le", "eq", "ne"):
            tests.append(step.args)
        if can_escape(statement):
            break
    for step in body:
        step.dead = [slot for slot in step.dead if not any(slot in test for test in tests)]
    return tests


class Meter:
    """Counts the steps of one visit to a loop."""

    def __init__(self, limit: int, tests: list[list[int]], clock: int) -> None:
        self.limit = limit
        self.used = 0
        self._tests = tests
        self._clock = clock
        self._turns = 0
        self._free_until = 0.0
        self._sample: tuple[int, int, list[float]] = (-1, -1, [])  # a turn, a lane, and its tests' gaps
        self._patience = 64

    def runs_out(self, frame: LaneFrame, clock: int) -> bool:
        """Count a turn after which the frame's threads go round again."""
        self._turns += 1
        spent, self._clock = clock - self._clock, clock
        if self._turns <= self._free_until:
            return False
        self.used += spent
        return self.used > self.limit and not (self._tests and self._may_be_counting(frame))

    def wants_run_ahead(self, lanes: int) -> bool:
        """Whether one thread should run ahead alone, since the whole frame would take long to run out."""
        return self.used > self._patience and self.used * lanes > self.limit * 64

    def for_run_ahead(self) -> Meter:
        ahead = Meter(self.limit, self._tests, self._clock)
        ahead.used, ahead._patience = self.used, 1 << 62
        return ahead

    def learn_from(self, ahead: Meter) -> None:
        self._patience = 2 * ahead.used

    def _may_be_counting(self, frame: LaneFrame) -> bool:
        """See how fast the first lane nears its bounds over two turns, and grant the turns it lacks."""
        lane = int(frame.lanes[0])
        gaps = [abs(frame[a].item(0) - frame[b].item(0)) for a, b in self._tests]
        (turn, sampled, earlier), self._sample = self._sample, (self._turns, lane, gaps)
        if lane != sampled:
            return True
        if turn < self._turns - 1:
            return False  # it outlived the turns that it was granted
        left = (gap / (old - gap) for gap, old in zip(gaps, earlier, strict=True) if gap < old < math.inf)
        # The margin is for steps that vary. A lane that is slower still gets no second grant.
        self._free_until = self._turns + 2 * min(left, default=math.inf) + 2
        return self._free_until < 2 * _MOST_COUNTED_TURNS
