"""Edges in compressed rows, as the kernels read them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from samebits.runtime.views import View

PIECE = 64  # the most edges in one unit of work
MOST_ITEMS = 2**31 - 1 - PIECE  # of nodes, and of stored edges: positions are i32


class Adjacency(NamedTuple):
    """Node i's edges lead to `targets[offsets[i]:offsets[i + 1]]`."""

    offsets: View
    targets: View
    later_pieces: View  # `node << 32 | first edge`, for each piece that is not its node's first

    @property
    def piece_count(self) -> int:
        return len(self.offsets) - 1 + len(self.later_pieces)

    def sources(self) -> View:
        return np.repeat(np.arange(len(self.offsets) - 1, dtype=np.int32), np.diff(self.offsets))


def compress(
    count: int, sources: View, targets: View, weights: View | None = None
) -> tuple[Adjacency, View | None]:
    """Group edges by their source. Both ends are i32 positions below `count`; no array is kept."""
    if (sources[1:] >= sources[:-1]).all():
        targets, weights = targets.copy(), None if weights is None else weights.copy()
    elif weights is None:
        sources, targets = _sorted_pairs(sources, targets)
    else:
        sources, order = _sorted_pairs(sources, np.arange(len(sources), dtype=np.int32))
        targets, weights = targets[order], weights[order]
    offsets = np.searchsorted(sources, np.arange(count + 1, dtype=np.int32)).astype(np.int32)
    return Adjacency(offsets, targets, _later_pieces(offsets)), weights


def _sorted_pairs(major: View, minor: View) -> tuple[View, View]:
    """Sorting whole words is several times faster than an argsort."""
    pairs = np.empty((len(major), 2), "<i4")
    pairs[:, 0], pairs[:, 1] = minor, major
    pairs.view("<i8").reshape(-1).sort()
    return pairs[:, 1].astype(np.int32), pairs[:, 0].astype(np.int32)


def _later_pieces(offsets: View) -> View:
    degrees = np.diff(offsets)
    hubs = np.flatnonzero(degrees > PIECE)
    counts = (degrees[hubs] - 1) // PIECE
    owners = np.repeat(hubs, counts)
    numbers = np.arange(1, len(owners) + 1) - np.repeat(np.cumsum(counts) - counts, counts)
    pieces: View = owners << 32 | offsets[owners] + PIECE * numbers
    return pieces
