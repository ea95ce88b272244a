"""Edges in compressed rows, as the kernels read them."""

from __future__ import annotations

import contextvars
from typing import Any, NamedTuple

import numpy as np

from samebits.graph.kernels import preparing
from samebits.graph.kernels.chunks import CHUNK
from samebits.runtime import devices
from samebits.runtime.kernel import Kernel
from samebits.runtime.views import View

MOST_ITEMS = 2**31 - 1 - CHUNK  # of nodes, and of stored edges: positions are i32

_LEAST_STRETCH = 1 << 16


class Adjacency(NamedTuple):
    """Node i's edges lead to `targets[offsets[i]:offsets[i + 1]]`."""

    offsets: View
    targets: View
    later_chunks: View  # `node << 32 | first edge`, for each chunk that is not its node's first

    @property
    def chunk_count(self) -> int:
        return len(self.offsets) - 1 + len(self.later_chunks)

    def sources(self) -> View:
        return np.repeat(np.arange(len(self.offsets) - 1, dtype=np.int32), np.diff(self.offsets))


def compress(
    count: int, sources: View, targets: View, weights: View | None = None
) -> tuple[Adjacency, View | None]:
    """Group edges by their source. Both ends are i32 positions below `count`; no array is kept."""
    given = [np.ascontiguousarray(column) for column in (targets, weights) if column is not None]
    sources = np.ascontiguousarray(sources)
    stretches = stretches_for(len(sources), count)
    slots, offsets = np.zeros((stretches, count), np.int32), np.zeros(count + 1, np.int32)
    launch_on_host(preparing.count, sources, slots, groups=stretches)
    np.cumsum(slots.sum(0, np.int32), out=offsets[1:])
    starts = offsets[:-1]
    for row in slots:
        ends = starts + row
        row[:], starts = starts, ends
    grouped = [np.empty_like(column) for column in given]
    launch_on_host(preparing.scatter, sources, slots, tuple(given), tuple(grouped), groups=stretches)
    return Adjacency(offsets, grouped[0], _later_chunks(offsets)), None if weights is None else grouped[1]


def stretches_for(edges: int, counters: int) -> int:
    """How many workers share edges, if each needs its own counters. Those must not outgrow the edges."""
    workers = devices.device("cpu").capabilities.compute_units
    return max(min(workers, edges // max(counters, _LEAST_STRETCH)), 1)


def launch_on_host(kernel: Kernel, *args: Any, groups: int) -> None:
    """In a context of its own, so that whoever checks or records launches meets only the algorithms'."""
    contextvars.Context().run(kernel.launch, *args, groups=groups, group_size=1, device=devices.device("cpu"))


def _later_chunks(offsets: View) -> View:
    degrees = np.diff(offsets)
    hubs = np.flatnonzero(degrees > CHUNK)
    counts = (degrees[hubs] - 1) // CHUNK
    owners = np.repeat(hubs, counts)
    numbers = np.arange(1, len(owners) + 1) - np.repeat(np.cumsum(counts) - counts, counts)
    chunks: View = owners << 32 | offsets[owners] + CHUNK * numbers
    return chunks
