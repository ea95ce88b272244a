"""Searches of a graph and a fixpoint: loops on the device, in which several groups share each round."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import samebits as sb
from samebits.ir.samples import random_bits
from samebits.testing.conform.sections import Case

_NODES, _EDGES = 3000, 12_000


def _graph() -> Any:
    sources, targets = ((random_bits(_EDGES, seed) % _NODES).astype(np.int64) for seed in (1, 2))
    weights = (random_bits(_EDGES, 3) >> 11).astype(np.float64) * 2.0**-53
    return sb.graph.from_edges(sources, targets, weights, nodes=np.arange(_NODES))


@sb.func
def _downstream(i: Any, current: Any, walls: Any) -> Any:
    return current[i] if walls[i] or i == 0 else max(current[i], current[i - 1])


def _flooding() -> Any:
    heights, walls = (random_bits(_NODES, 4) % 1000).astype(np.int32), random_bits(_NODES, 5) % 4 == 0
    result = sb.fixpoint(_downstream, heights, args=(walls,))
    return result.state, result.passes


def trials() -> Iterator[Case]:
    yield Case("breadth-first search", lambda: sb.graph.bfs(_graph(), 0))
    yield Case("shortest paths", lambda: sb.graph.shortest_paths(_graph(), 0))
    yield Case("components", lambda: sb.graph.components(_graph()))
    yield Case("a fixpoint", _flooding)
