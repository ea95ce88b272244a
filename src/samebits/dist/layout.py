"""Which rank owns which rows, and which rows each must fetch.

A rank runs the threads from its cut to the next; the last rank also runs all beyond. It owns the rows with
those numbers, and stores a window that reaches a halo further. A periodic array's window may pass either
end: its row -1 is a copy of the last row.
"""

from __future__ import annotations

import functools
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

Cuts = tuple[int, ...]  # one more than there are ranks; the last is at least the array's length

_BEYOND = 1 << 62


def even_cuts(rows: int, ranks: int) -> Cuts:
    return tuple(rows * rank // ranks for rank in range(ranks + 1))


def overlap(first: range, second: range) -> range:
    start = max(first.start, second.start)
    return range(start, max(start, min(first.stop, second.stop)))


class Parcel(NamedTuple):
    """Rows to send or receive, numbered as in this rank's window."""

    peer: int
    rows: range


class Traffic(NamedTuple):
    sends: list[Parcel]
    receives: list[Parcel]


@dataclass(frozen=True, eq=False)
class RowLayout:
    """Compared by identity: get one from `layout_of`."""

    rows: int
    cuts: Cuts
    halo: int
    periodic: bool

    def threads(self, rank: int) -> range:
        return range(self.cuts[rank], self.cuts[rank + 1] if rank + 2 < len(self.cuts) else _BEYOND)

    def owned(self, rank: int) -> range:
        return range(min(self.cuts[rank], self.rows), min(self.cuts[rank + 1], self.rows))

    def window(self, rank: int) -> range:
        threads, past = self.threads(rank), min(self.halo, self.rows) * self.periodic
        reach = self.halo if threads else 0
        window = overlap(range(threads.start - reach, threads.stop + reach), range(-past, self.rows + past))
        return window or self.owned(rank)

    def owners(self, wanted: range) -> Iterator[tuple[int, range, range]]:
        """Cut rows of a window into stretches, each with its owner and its rows' numbers there."""
        start = wanted.start
        while start < wanted.stop:
            row = start % self.rows
            owner = bisect_right(self.cuts, row) - 1
            count = min(self.owned(owner).stop - row, wanted.stop - start)
            yield owner, range(start, start + count), range(row, row + count)
            start += count

    def halos(self, rank: int) -> tuple[range, range]:
        window, owned = self.window(rank), self.owned(rank)
        return overlap(window, range(-_BEYOND, owned.start)), overlap(window, range(owned.stop, _BEYOND))


@functools.lru_cache(maxsize=1024)
def layout_of(rows: int, cuts: Cuts, halo: int, periodic: bool) -> RowLayout:
    return RowLayout(rows, cuts, halo, periodic)


def with_cuts(layout: RowLayout, cuts: Cuts) -> RowLayout:
    return layout_of(layout.rows, cuts, layout.halo, layout.periodic)


@functools.lru_cache(maxsize=1024)
def traffic_of(source: RowLayout, target: RowLayout | None, rank: int) -> Traffic:
    """What moves the owned rows into another layout, or without one, what fills the halos."""
    traffic = Traffic([], [])
    for receiver in range(len(source.cuts) - 1):
        for wanted in (target.owned(receiver),) if target else source.halos(receiver):
            for owner, here, there in source.owners(wanted):
                if owner == rank:
                    traffic.sends.append(Parcel(receiver, there))
                if receiver == rank:
                    traffic.receives.append(Parcel(owner, here))
    return traffic
