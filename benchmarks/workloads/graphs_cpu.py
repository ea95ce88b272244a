"""Graph analysis on the CPU. Every contender gets the graph in its own form beforehand."""

import tempfile
from functools import partial

import numpy as np

import samebits as sb
from benchmarks import graphs
from benchmarks.harness import OURS, Contender, workload


def bfs_contenders(make_matrix):
    matrix = make_matrix()
    graph = sb.graph.from_scipy(matrix)
    yield Contender(OURS, lambda: sb.graph.bfs(graph, 0))

    def scipy_peer():
        from scipy.sparse.csgraph import breadth_first_order

        def depths():
            order, parents = (each.tolist() for each in breadth_first_order(matrix, 0))
            found = [0] + [-1] * (len(parents) - 1)
            for node in order[1:]:
                found[node] = found[parents[node]] + 1
            return found

        return Contender("SciPy", lambda: breadth_first_order(matrix, 0), depths)

    def numba_peer():
        import numba

        @numba.njit
        def search(offsets, targets):
            depths, queue = np.full(len(offsets) - 1, -1, np.int32), np.empty(len(offsets), np.int32)
            depths[0], queue[0], head, tail = 0, 0, 0, 1
            while head < tail:
                node = queue[head]
                head += 1
                for edge in range(offsets[node], offsets[node + 1]):
                    target = targets[edge]
                    if depths[target] < 0:
                        depths[target], queue[tail] = depths[node] + 1, target
                        tail += 1
            return depths

        return Contender("Numba", lambda: search(matrix.indptr, matrix.indices))

    yield from (scipy_peer, numba_peer)


def path_contenders(weighted):
    from scipy.sparse.csgraph import dijkstra

    matrix = graphs.roads(weighted)
    graph = sb.graph.from_scipy(matrix) if weighted else sb.graph.read(graphs.ROADS)
    yield Contender(OURS, lambda: sb.graph.shortest_paths(graph, graph.nodes[0]))
    yield Contender("SciPy", lambda: dijkstra(matrix, indices=0), tolerance=0)


def component_contenders():
    from scipy.sparse.csgraph import connected_components

    matrix, graph = graphs.roads(), sb.graph.read(graphs.ROADS)
    yield Contender(OURS, lambda: sb.graph.components(graph))
    yield Contender("SciPy", lambda: connected_components(matrix, directed=False)[1])
    # The matrix is symmetric, so this finds the same without a transpose.
    yield Contender("SciPy (strong)", lambda: connected_components(matrix, connection="strong")[1])


@workload("graph-load", "cpu", "Load ten million edges from CSV", 0.5)
def load():
    import pyarrow.csv

    ends = np.random.default_rng(0).integers(0, 1_000_000, (2, 10_000_000))
    file = tempfile.NamedTemporaryFile(suffix=".csv")  # removed along with the contenders
    pyarrow.csv.write_csv(pyarrow.table({"source": ends[0], "target": ends[1]}), file.name)
    yield Contender(OURS, lambda: sb.graph.read(file.name).edge_count)

    def pandas_peer():
        import pandas

        return Contender("pandas.read_csv", lambda: len(pandas.read_csv(file.name)))

    yield pandas_peer


workload("bfs-grid", "cpu", "BFS, 1000² grid", 1)(partial(bfs_contenders, partial(graphs.grid, 1000)))
workload("bfs-random", "cpu", "BFS, 2^20 nodes, random, degree 16", 3)(
    partial(bfs_contenders, partial(graphs.random, 1 << 20, 16))
)
if graphs.ROADS.exists():
    workload("roads-bfs", "cpu", "BFS, New York's roads", 1)(partial(bfs_contenders, graphs.roads))
    workload("roads-paths", "cpu", "Shortest paths, New York's roads", 1)(partial(path_contenders, False))
    workload("roads-weighted", "cpu", "The same, with random lengths", 1)(partial(path_contenders, True))
    workload("roads-components", "cpu", "Components, New York's roads", 1)(component_contenders)
