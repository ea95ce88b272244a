"""Public graph files, which are not part of the repository: see docs/graphs.md.

The figures are those of scipy.sparse.csgraph, and the results that LDBC publishes.
"""

import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import samebits as sb

DATA = Path(os.environ.get("SAMEBITS_GRAPH_DATA", Path(__file__).parents[2] / "../shared/data"))

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="set SAMEBITS_GRAPH_DATA to the public graph files")

# Nodes, weak components, smallest label; from there, nodes reached, the largest depth and the sum of depths.
FIGURES = {
    "NY.gr.xz": (264346, 1, 1, 264346, 619, 90771609),
    "wiki-Vote.txt": (7115, 24, 3, 2316, 5, 6975),
    "as20graph.txt": (6474, 1, 1, 6474, 6, 15701),
    "karate.mtx": (34, 1, 1, 34, 3, 58),
    "zenios.mtx": (2873, 1391, 1, 1, 0, 0),
    "cryg2500.mtx": (2500, 1, 1, 2500, 97, 120100),
    "flights-airport.csv": (305, 1, "ABE", 304, 4, 696),
    "gapbs-4.gr": (14, 2, 1, 13, 1, 12),
}


@cache
def graph_of(name, directed=None):
    return sb.graph.read(DATA / name, directed)


@pytest.mark.parametrize("name", FIGURES)
def test_figures(device, name):
    graph = graph_of(name)
    source = graph.nodes[0]
    depths = sb.graph.bfs(graph, source, device=device)
    reached, count = depths[depths >= 0], len(np.unique(sb.graph.components(graph, device=device)))
    assert (len(graph.nodes), count, source, len(reached), reached.max(), reached.sum()) == FIGURES[name]


@pytest.mark.parametrize(("kind", "source"), [("directed", 1), ("undirected", 2)])
def test_ldbc(device, kind, source):
    def published(algorithm, dtype):
        rows = np.loadtxt(DATA / f"ldbc/example-{kind}-{algorithm}", [("node", int), ("value", dtype)])
        assert np.array_equal(rows["node"], graph.nodes)
        return rows["value"]

    graph = graph_of(f"ldbc/example-{kind}.e", kind == "directed")
    with sb.device(device):
        depths = published("BFS", np.int64)
        assert np.array_equal(sb.graph.bfs(graph, source), np.where(depths == 2**63 - 1, -1, depths))
        assert np.array_equal(graph.nodes[sb.graph.components(graph)], published("WCC", np.int64))
        np.testing.assert_allclose(sb.graph.shortest_paths(graph, source), published("SSSP", float), 1e-15)
        np.testing.assert_allclose(sb.graph.pagerank(graph, 0.85, 2), published("PR", float), 1e-15)
