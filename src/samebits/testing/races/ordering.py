"""Which accesses are ordered, from the syncs alone.

An access leaves a stamp: an event number above a thread number. Each site gets a new event number after every
sync, so comparing stamps tells whether a sync came between them. Zero is older than every access.
"""

from __future__ import annotations

import numpy as np

from samebits.backends.reference.observer import Batch
from samebits.backends.reference.threads import Threads
from samebits.ir.nodes import Access, Scope
from samebits.ir.rounding import Vector

THREAD_BITS = 34
THREAD_MASK = (1 << THREAD_BITS) - 1

_NEVER = np.iinfo(np.int64).max


class Ordering:
    def __init__(self, threads: Threads) -> None:
        self.bits = threads.bits
        self._sites: list[Access] = []
        self._events: dict[Access, int] = {}  # since the last sync
        self.phase_start = self._now()  # older stamps are ordered before everything
        self.shared_start = self._now()  # older stamps are ordered before everything in their own group

    def start_batch(self, batch: Batch) -> None:
        self.batch_start = batch.start
        self.batch_lanes = batch.groups << self.bits[Scope.GROUP]
        # By scope and subgroup: when that subgroup last synced with the rest of that scope.
        self._synced = np.zeros((len(Scope), self.batch_lanes >> self.bits[Scope.SUBGROUP]), np.int64)
        self._synced[Scope.THREAD] = _NEVER

    def sync(self, scope: Scope, lanes: Vector) -> None:
        self._events.clear()
        if scope is Scope.GRID:
            self.phase_start = self._now()
        subgroups = slice(None) if len(lanes) == self.batch_lanes else lanes >> self.bits[Scope.SUBGROUP]
        for row in self._synced[Scope.SUBGROUP : scope + 1]:
            row[subgroups] = self._now()
        if scope is Scope.GRID or (scope is Scope.GROUP and isinstance(subgroups, slice)):
            self.shared_start = self._now()

    def stamps(self, site: Access, lanes: Vector) -> Vector:
        if site not in self._events:
            self._events[site] = self._now()
            self._sites.append(site)
        return lanes + (self._events[site] + self.batch_start)

    def site(self, stamp: int) -> Access:
        return self._sites[(stamp >> THREAD_BITS) - 1]

    def unordered(self, old: Vector, new: Vector, oldest: int) -> tuple[Vector, Vector]:
        """Where nothing orders an old stamp before a new one, and the scope of a sync that would.

        Stamps below `oldest` are known to be ordered.
        """
        picks = (old >= oldest).nonzero()[0]
        if not len(picks):
            return picks, picks
        if len(picks) < len(old):
            old, new = old[picks], new[picks]
        distance = (old ^ new) & THREAD_MASK
        if not np.count_nonzero(distance):
            return picks[:0], picks[:0]
        scopes = (distance > 0).view(np.int8)
        for scope in (Scope.SUBGROUP, Scope.GROUP):
            scopes += distance >= 1 << self.bits[scope]
        subgroups = (new & THREAD_MASK) - self.batch_start >> self.bits[Scope.SUBGROUP]
        apart = old >= self._synced[scopes, subgroups]
        return picks[apart], scopes[apart]

    def _now(self) -> int:
        return len(self._sites) + 1 << THREAD_BITS
