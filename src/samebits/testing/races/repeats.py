"""Stores that repeat a change which another thread has made, with nothing ordering the two.

When many threads set one flag and each then reads it, no read races. Two stamps cannot show that, so these
stores are listed. Few kernels have any.
"""

from __future__ import annotations

import numpy as np

from samebits.ir.nodes import Scope
from samebits.ir.rounding import Vector
from samebits.testing.races.ordering import THREAD_MASK, Ordering

_LEAST_TO_COMPACT = 1 << 16


class RepeatedStores:
    def __init__(self, ordering: Ordering) -> None:
        self._ordering = ordering
        self._parts: list[Vector] = []  # the rows are cells, stamps, and the stamps of the changes
        self._room = _LEAST_TO_COMPACT

    def add(self, cells: Vector, stamps: Vector, changes: Vector) -> None:
        self._parts.append(np.stack([cells, stamps, changes]))
        self._room -= len(cells)
        if self._room < 0:
            self._compact()

    def precede(self, cells: Vector, stamps: Vector, changes: Vector) -> Vector:
        """For each access, whether a repeat of its cell's last change, in `changes`, is ordered before it."""
        found = np.zeros(len(cells), bool)
        if not self._parts:
            return found
        listed = self._compact()
        listed = listed[:, changes[listed[0]] == listed[2]]
        for scope in (Scope.THREAD, Scope.SUBGROUP, Scope.GROUP) if listed.size else ():
            # If a sync orders any store of a subgroup or a group before an access, it orders the first.
            keys, starts = np.unique(self._keys(listed[0], listed[1], scope), return_index=True)
            wanted = self._keys(cells, stamps, scope)
            places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
            is_ordered = keys[places] == wanted
            first = np.where(is_ordered, np.minimum.reduceat(listed[1], starts)[places], 0)
            is_ordered[self._ordering.unordered(first, stamps, self._ordering.phase_start)[0]] = False
            found |= is_ordered
        return found

    def _keys(self, cells: Vector, stamps: Vector, scope: Scope) -> Vector:
        lanes = (stamps & THREAD_MASK) - self._ordering.batch_start
        keys: Vector = cells * self._ordering.batch_lanes + lanes >> self._ordering.bits[scope]
        return keys

    def _compact(self) -> Vector:
        """Keep each thread's first repeat of a cell's latest change, in the order of the keys."""
        listed, ordering = np.concatenate(self._parts, axis=1), self._ordering
        lanes = (listed[1] & THREAD_MASK) - ordering.batch_start
        listed = listed[
            :, (listed[1] >= ordering.phase_start) & (lanes >= 0) & (lanes < ordering.batch_lanes)
        ]
        keys = self._keys(listed[0], listed[1], Scope.THREAD)
        order = np.lexsort((-listed[2], keys))
        self._parts = [listed[:, order[np.unique(keys[order], return_index=True)[1]]]]
        self._room = max(self._parts[0].shape[1], _LEAST_TO_COMPACT)
        return self._parts[0]
