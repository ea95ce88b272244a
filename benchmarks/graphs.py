"""The graphs that the workloads use."""

import os
from pathlib import Path

import numpy as np

DATA = Path(os.environ.get("SAMEBITS_GRAPH_DATA", Path(__file__).parent.parent / "../shared/data"))
ROADS = DATA / "NY.gr.xz"


def matrix_of(count, sources, targets, weights=None):
    from scipy.sparse import csr_array

    weights = np.ones(len(sources)) if weights is None else weights
    return csr_array((weights, (sources.astype(np.int32), targets.astype(np.int32))), (count, count))


def both_ways(count, sources, targets, weights=None):
    matrix = matrix_of(count, sources, targets, weights)
    return (matrix + matrix.T).tocsr()


def grid(side):
    nodes = np.arange(side * side).reshape(side, side)
    return both_ways(side * side, np.append(nodes[:-1], nodes[:, :-1]), np.append(nodes[1:], nodes[:, 1:]))


def random(count, degree):
    targets = np.random.default_rng(0).integers(0, count, count * degree)
    return matrix_of(count, np.arange(count).repeat(degree), targets)


def roads(weighted=False):
    """New York's road network. The file has no lengths, so any are random."""
    sources, targets = np.loadtxt(ROADS, np.int32, comments=("c", "p"), unpack=True) - 1
    weights = np.random.default_rng(0).uniform(1, 1000, len(sources)) if weighted else None
    return both_ways(max(sources.max(), targets.max()) + 1, sources, targets, weights)
