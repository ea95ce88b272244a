"""Many launches, with their order and control flow, which a device replays without help from Python."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from samebits.backends.protocol import Geometry, Layout, Origin
from samebits.errors import Error
from samebits.ir.nodes import Program
from samebits.ir.types import Type

# The number of the variable that counts the runs.
CLOCK = -1


class ReplayVariable(NamedTuple):
    """An argument that each replay supplies: a scalar, or an address that is `offset` past an array's."""

    number: int
    offset: int = 0
    sample: int = 0  # one such address, which shows how it lies among the step's others


def address_in(value: Any) -> int:
    """Where an array starts, given as a runner takes it or as a variable."""
    if isinstance(value, ReplayVariable):
        return value.sample
    return int(value if isinstance(value, int) else value.ctypes.data)


class Step(NamedTuple):
    program: Program
    geometry: Geometry
    layouts: tuple[Layout, ...]
    values: tuple[Any, ...]  # as a runner takes them, or variables
    origin: Origin
    call: int  # which an error is to name
    phase: int  # it may run along with the other steps of its phase
    after: tuple[int, ...] | None  # the positions of the steps that it needs; None for all earlier phases


class Straight(NamedTuple):
    """Steps in program order, which decides whose fault is the first."""

    steps: list[Step]

    def phases(self) -> list[list[int]]:
        positions: dict[int, list[int]] = {}
        for position, step in enumerate(self.steps):
            positions.setdefault(step.phase, []).append(position)
        return [positions[phase] for phase in sorted(positions)]

    def strands(self, tied: Sequence[int] = ()) -> list[int]:
        """For each step, a number for its connected component. The `tied` steps count as connected."""
        parents = list(range(len(self.steps)))

        def root(at: int) -> int:
            while parents[at] != at:
                parents[at] = parents[parents[at]]
                at = parents[at]
            return at

        edges = list(pairwise(tied))
        for position, step in enumerate(self.steps):
            edges += [(position, earlier) for earlier in ((0,) if step.after is None else step.after)]
        for one, other in edges:
            parents[root(one)] = root(other)
        return [root(position) for position in range(len(parents))]


class Branch(NamedTuple):
    flag: Any  # an array of one bool
    then: Sequence[Any]
    otherwise: Sequence[Any]


class RepeatWhile(NamedTuple):
    flag: Any  # an array of one bool, which is read before each turn
    body: Sequence[Any]


class Repeat(NamedTuple):
    turns: int
    body: Sequence[Any]


Node = Straight | Branch | RepeatWhile | Repeat


class Script(NamedTuple):
    """Flags come as a runner takes arrays."""

    nodes: list[Node]
    variables: tuple[Type | None, ...]  # None for an array
    fused: bool  # whether steps should share kernels where they can
    blame: Callable[[Error, int, int], Error]  # words a step's error, given its call and the run


# Takes a value for each variable, as a runner would; how often to run; the first run's number; the origin.
# One that has raised an exception is not used again. One on the host lists its own memory as `scratch`.
Replay = Callable[[Sequence[Any], int, int, Origin], None]


def steps_of(nodes: Sequence[Node]) -> Iterator[Step]:
    for node in nodes:
        if isinstance(node, Straight):
            yield from node.steps
        else:
            yield from steps_of([*node.then, *node.otherwise] if isinstance(node, Branch) else node.body)
