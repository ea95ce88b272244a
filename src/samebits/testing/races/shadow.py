"""Shadow memory: for each cell and kind of access, two stamps that stand for all such accesses so far.

They are the latest access, and its rival: of those that are not ordered before the latest, one from as far
away as any (another group, else another subgroup, else another thread). That is enough, since scopes nest.
A sync that orders the latest before a new access also orders all that lies within its scope, and if any
access lies outside that scope, then the rival does.

A store races only with accesses that find or make another value. So those stamps are all of the value that
the cell holds now, and one more stands for the accesses to its earlier values.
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
from samebits.testing.races.repeats import RepeatedStores


class AccessKind(Enum):
    """A kind of access, as a message words it."""

    READ = "reads"
    WRITE = "writes"
    REWRITE = "rewrites"  # a store of what the cell holds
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


_READS = AccessKind.READ, AccessKind.ATOMIC_READ
_OF_ONE_VALUE = *_READS, AccessKind.WRITE, AccessKind.REWRITE
# What each use races with unless they are ordered. Sums have a rule of their own.
_RACES_WITH = {
    AccessKind.READ: (AccessKind.WRITE, AccessKind.ATOMIC_WRITE),
    AccessKind.WRITE: (*_OF_ONE_VALUE, AccessKind.ATOMIC_WRITE),
    AccessKind.REWRITE: (AccessKind.ATOMIC_WRITE,),
    AccessKind.ATOMIC_READ: (AccessKind.WRITE,),
    AccessKind.ATOMIC_WRITE: (AccessKind.READ, AccessKind.WRITE, AccessKind.REWRITE),
    AccessKind.SUM: (),
}


class Touch(NamedTuple):
    """One statement's accesses, with an element per lane."""

    use: AccessKind
    cells: Vector
    stamps: Vector
    oldest: int  # stamps below this are ordered before all of these

    def part(self, use: AccessKind, chosen: Vector) -> Touch:
        if chosen.all():
            return self._replace(use=use)
        return Touch(use, self.cells[chosen], self.stamps[chosen], self.oldest)


class Conflict(NamedTuple):
    """The lanes of a touch that race, each with the stamp of the access that it races with."""

    picks: Vector
    others: Vector


class Shadow:
    """The shadow of one stretch of memory. Each table of stamps is allocated when it is first needed."""

    def __init__(self, size: int, ordering: Ordering, *, is_read: bool) -> None:
        self._size = size
        self._ordering = ordering
        self._latest: dict[AccessKind, Vector] = {}
        self._rivals: dict[AccessKind, Vector] = {}
        self._outdated: Vector | None = None  # the latest access to any earlier value
        self.rests_on_data = False  # whether a store would have raced with a load, had it changed the cell
        self._repeats = RepeatedStores(ordering) if is_read else None

    def access(self, touch: Touch) -> list[Conflict]:
        """Remember loads or atomics, and give their races."""
        conflicts = list(self._conflicts(touch))
        self._record(touch)
        return conflicts

    def compare_and_swap(self, touch: Touch, succeeds: Vector) -> list[Conflict]:
        outcomes = (AccessKind.ATOMIC_READ, ~succeeds), (AccessKind.ATOMIC_WRITE, succeeds)
        conflicts = [each for use, chosen in outcomes for each in self._conflicts_of(touch, use, chosen)]
        for use, chosen in outcomes:
            self._record(touch.part(use, chosen))
        return conflicts

    def store(self, touch: Touch, values: Vector, held: Vector) -> list[Conflict]:
        """Remember stores to cells that hold `held`, and give their races."""
        cells, changes = touch.cells, values != held
        conflicts = [
            *self._conflicts_of(touch, AccessKind.WRITE, changes),
            *self._conflicts_of(touch, AccessKind.REWRITE, ~changes),
        ]
        # Of several lanes for one cell, the last stays. The table lends its room to find which that is.
        latest, lanes = self._table(self._latest, AccessKind.WRITE), np.arange(len(cells))
        before, latest[cells] = latest[cells], lanes
        last, latest[cells] = latest[cells], before
        agrees = values == values[last]
        if len(losers := (~agrees).nonzero()[0]):
            conflicts.append(Conflict(losers, touch.stamps[last[losers]]))
        changes &= last == lanes
        self._outdate(changing := touch.part(AccessKind.WRITE, changes))
        latest[changing.cells] = changing.stamps
        self._record(touch.part(AccessKind.REWRITE, agrees & ~changes))
        return conflicts

    def _conflicts_of(self, touch: Touch, use: AccessKind, chosen: Vector) -> Iterator[Conflict]:
        for picks, others in self._conflicts(touch.part(use, chosen)) if chosen.any() else ():
            yield Conflict(chosen.nonzero()[0][picks], others)

    def _outdate(self, touch: Touch) -> None:
        """Unless they raced, all accesses so far are ordered before this one, so the last stands for them."""
        for use in _OF_ONE_VALUE:
            if (latest := self._latest.get(use)) is None:
                continue
            before = latest[touch.cells]
            if len(cells := touch.cells[before >= touch.oldest]):
                if self._outdated is None:
                    self._outdated = np.zeros(self._size, np.int64)
                self._outdated[cells] = np.maximum(self._outdated[cells], latest[cells])
                latest[cells] = 0
                if use in self._rivals:
                    self._rivals[use][cells] = 0

    def _conflicts(self, touch: Touch) -> Iterator[Conflict]:
        if touch.use is AccessKind.REWRITE:
            yield from self._unordered(self._outdated, touch)
        for use, latest in self._latest.items():
            if use is AccessKind.WRITE and touch.use in _READS:
                yield from self._unsettled(latest, touch)
            elif use in _RACES_WITH[touch.use]:
                for table in (latest, self._rivals.get(use)):
                    yield from self._unordered(table, touch)
            elif {use, touch.use} == {AccessKind.READ, AccessKind.REWRITE}:
                tables = () if self.rests_on_data else (latest, self._rivals.get(use))
                self.rests_on_data |= any(any(self._unordered(table, touch)) for table in tables)
            elif (use is AccessKind.SUM) != (touch.use is AccessKind.SUM):
                others = latest[touch.cells]
                picks = (others >= self._ordering.phase_start).nonzero()[0]
                if len(picks):
                    yield Conflict(picks, others[picks])

    def _unsettled(self, changes: Vector, reads: Touch) -> Iterator[Conflict]:
        """A read finds the new value for sure if any one store of that value is ordered before it."""
        for picks, others in self._unordered(changes, reads):
            assert self._repeats
            racing = ~self._repeats.precede(reads.cells[picks], reads.stamps[picks], changes)
            if racing.any():
                yield Conflict(picks[racing], others[racing])

    def _record(self, touch: Touch) -> None:
        if not len(touch.cells):
            return
        latest = self._table(self._latest, touch.use)
        before = latest[touch.cells]
        latest[touch.cells] = touch.stamps
        if touch.use is not AccessKind.SUM:
            winners = latest[touch.cells]
            self._promote(touch, before, winners)
            if np.count_nonzero(winners != touch.stamps):
                self._promote(touch, touch.stamps, winners)
        if touch.use is AccessKind.REWRITE and self._repeats:
            for picks, changes in self._unordered(self._latest.get(AccessKind.WRITE), touch):
                self._repeats.add(touch.cells[picks], touch.stamps[picks], changes)

    def _unordered(self, table: Vector | None, touch: Touch) -> Iterator[Conflict]:
        if table is None:
            return
        stamps = table[touch.cells]
        picks, _ = self._ordering.unordered(stamps, touch.stamps, touch.oldest)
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
