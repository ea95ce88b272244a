"""Shadow memory: for each cell and kind of access, two stamps that stand for all such accesses so far.

They are the latest access, and its rival: of those that are not ordered before the latest, one from as far
away as any (another group, else another subgroup, else another thread). That is enough, since scopes nest.
A sync that orders the latest before a new access also orders all that lies within its scope, and if any
access lies outside that scope, then the rival does.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

import numpy as np

from samebits.ir import nodes
from samebits.ir.nodes import Scope
from samebits.ir.rounding import Vector
from samebits.testing.races.ordering import Ordering


class AccessKind(Enum):
    """A kind of access, as a message words it."""

    READ = "reads"
    WRITE = "writes"
    ATOMIC_READ = "atomically reads"
    ATOMIC_WRITE = "atomically updates"
    SUM = "atomically adds to"  # a float sum, which is only there once the grid phase ends

    __hash__ = object.__hash__

    @staticmethod
    def of(site: nodes.Access) -> AccessKind:
        if not isinstance(site, nodes.Atomic):
            return AccessKind.READ if isinstance(site, nodes.Load) else AccessKind.WRITE
        if site.op == "load":
            return AccessKind.ATOMIC_READ
        return AccessKind.SUM if site.op == "add" and site.buffer.type.is_float else AccessKind.ATOMIC_WRITE


# What each use races with unless they are ordered. Sums, and stores among themselves, have their own rules.
_RACES_WITH = {
    AccessKind.READ: (AccessKind.WRITE, AccessKind.ATOMIC_WRITE),
    AccessKind.WRITE: (AccessKind.READ, AccessKind.ATOMIC_READ, AccessKind.ATOMIC_WRITE),
    AccessKind.ATOMIC_READ: (AccessKind.WRITE,),
    AccessKind.ATOMIC_WRITE: (AccessKind.READ, AccessKind.WRITE),
    AccessKind.SUM: (),
}


class Touch(NamedTuple):
    """One statement's accesses, with an element per lane."""

    use: AccessKind
    cells: Vector
    stamps: Vector
    oldest: int  # stamps below this are ordered before all of these


class Conflict(NamedTuple):
    """The lanes of a touch that race, each with the stamp of the access that it races with."""

    picks: Vector
    others: Vector


class Shadow:
    """The shadow of one stretch of memory. Each table of stamps is allocated when it is first needed."""

    def __init__(self, size: int, ordering: Ordering) -> None:
        self._size = size
        self._ordering = ordering
        self._latest: dict[AccessKind, Vector] = {}
        self._rivals: dict[AccessKind, Vector] = {}
        # The latest store and its rival wrote what the cell holds now. This one wrote what it held before.
        self._replaced: Vector | None = None

    def conflicts(self, touch: Touch) -> Iterator[Conflict]:
        """Races with earlier accesses, except those between two stores."""
        for use, latest in self._latest.items():
            if use in _RACES_WITH[touch.use]:
                for table in (latest, self._rivals.get(use)):
                    yield from self._unordered(table, touch)
            elif (use is AccessKind.SUM) != (touch.use is AccessKind.SUM):
                others = latest[touch.cells]
                picks = (others >= self._ordering.phase_start).nonzero()[0]
                if len(picks):
                    yield Conflict(picks, others[picks])

    def record(self, touch: Touch) -> None:
        """Remember accesses that are not stores."""
        latest = self._table(self._latest, touch.use)
        before = latest[touch.cells]
        latest[touch.cells] = touch.stamps
        if touch.use is not AccessKind.SUM:
            winners = latest[touch.cells]
            self._promote(touch, before, winners)
            if np.count_nonzero(winners != touch.stamps):
                self._promote(touch, touch.stamps, winners)

    def record_stores(self, touch: Touch, values: Vector, held: Vector) -> list[Conflict]:
        """Remember stores to cells that hold `held`, and return their races with stores of other values."""
        cells, stamps = touch.cells, touch.stamps
        latest = self._table(self._latest, AccessKind.WRITE)
        before, changes = latest[cells], values != held
        conflicts = [
            *self._unordered(latest, touch, changes, before),
            *self._unordered(self._rivals.get(AccessKind.WRITE), touch, changes),
            *self._unordered(self._replaced, touch, ~changes),
        ]

        latest[cells] = stamps
        winners, peers = latest[cells], None
        if np.count_nonzero(winners != stamps):
            latest[cells] = np.arange(len(cells))
            winning = latest[cells]
            latest[cells] = stamps
            losers = (values != values[winning]).nonzero()[0]
            if len(losers):
                conflicts.append(Conflict(losers, winners[losers]))
            changes, peers = changes[winning], stamps.copy()
            peers[losers] = 0

        replaced = (changes & (before >= touch.oldest)).nonzero()[0]
        if len(replaced):
            if self._replaced is None:
                self._replaced = np.zeros(self._size, np.int64)
            self._replaced[cells[replaced]] = before[replaced]
            before[replaced] = 0
            if AccessKind.WRITE in self._rivals:
                self._rivals[AccessKind.WRITE][cells[replaced]] = 0
        self._promote(touch, before, winners)
        if peers is not None:
            self._promote(touch, peers, winners)
        return conflicts

    def _unordered(
        self, table: Vector | None, touch: Touch, where: Vector | None = None, stamps: Vector | None = None
    ) -> Iterator[Conflict]:
        """`stamps` is the table's content at the touched cells, if that is at hand."""
        if table is None:
            return
        stamps = table[touch.cells] if stamps is None else stamps
        picks, _ = self._ordering.unordered(stamps, touch.stamps, touch.oldest)
        if where is not None:
            picks = picks[where[picks]]
        if len(picks):
            yield Conflict(picks, stamps[picks])

    def _promote(self, touch: Touch, candidates: Vector, winners: Vector) -> None:
        """A candidate becomes its cell's rival if it is further from the latest access than the rival is."""
        picks, scopes = self._ordering.unordered(candidates, winners, touch.oldest)
        if not len(picks):
            return
        rivals, cells = self._table(self._rivals, touch.use), touch.cells[picks]
        contested, rival_scopes = self._ordering.unordered(rivals[cells], winners[picks], touch.oldest)
        scopes[contested[scopes[contested] <= rival_scopes]] = Scope.THREAD
        for scope in range(Scope.SUBGROUP, scopes.max() + 1):  # the furthest are written last
            chosen = (scopes == scope).nonzero()[0]
            rivals[cells[chosen]] = candidates[picks[chosen]]

    def _table(self, tables: dict[AccessKind, Vector], use: AccessKind) -> Vector:
        if use not in tables:
            tables[use] = np.zeros(self._size, np.int64)
        return tables[use]
