"""What the interpreter tells whoever watches a launch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from samebits.backends.reference.frames import pick
from samebits.backends.reference.memory import FlatBuffer
from samebits.backends.reference.threads import Threads
from samebits.ir import nodes
from samebits.ir.nodes import Buffer, Scope
from samebits.ir.rounding import Vector

FaultSite = nodes.Access | nodes.Assert


class Batch(NamedTuple):
    """Groups that run together."""

    start: int  # the thread number of lane 0
    groups: int
    memories: Mapping[Buffer, FlatBuffer]


class ObservedFault(NamedTuple):
    """The first of the threads that failed at a statement together."""

    rank: tuple[int, int]  # its grid phase and its place in the C order of global ids
    site: FaultSite
    thread: tuple[int, ...]
    element: tuple[int, ...]  # the index that an access asked for, or an assert's operands
    occurrences: int

    @staticmethod
    def first(
        site: FaultSite, threads: Threads, phase: int, numbers: Vector, index: Sequence[Vector]
    ) -> ObservedFault:
        positions = threads.positions(numbers)
        first = int(positions.argmin())
        element = tuple(int(pick(position, slice(first, first + 1))[0]) for position in index)
        thread = threads.global_id(int(numbers[first]))
        return ObservedFault((phase, int(positions[first])), site, thread, element, len(numbers))


class Observer:
    """Ignores everything. A vector that comes with `lanes` has an element for each, or one for all."""

    def start_batch(self, batch: Batch) -> None:
        """Shared memory is fresh, and lanes count from the batch's start."""

    def access(self, site: nodes.Access, lanes: Vector, offsets: Vector, operands: list[Vector]) -> None:
        """The lanes, in this order, are about to touch cells of the site's memory. All are in bounds."""

    def sync(self, scope: Scope, lanes: Vector) -> None:
        """The lanes have met, which orders memory within each of their subgroups, groups or grid."""

    def fault(self, fault: ObservedFault) -> None:
        """An index was out of range, or an assertion was false."""

    def print(self, statement: nodes.Print, lanes: Vector, values: Sequence[Vector]) -> None:
        """The lanes print."""
