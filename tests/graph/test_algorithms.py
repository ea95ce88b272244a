"""The algorithms, against SciPy and plain loops, on graphs that take each of the kernels' routes."""

import copy
from functools import cache

import numpy as np
import pytest
from scipy.sparse import coo_array, csgraph, csr_array

import samebits as sb
from samebits.backends.capabilities import SIMD_WORKERS, SIMT_GROUPS, Execution
from samebits.graph import calls
from samebits.ops.calls import kernels_for

G = sb.graph


@pytest.fixture(autouse=True)
def small_frontiers_count_as_wide(monkeypatch):
    monkeypatch.setattr(calls, "NARROW_EDGES", {SIMD_WORKERS: 64, SIMT_GROUPS: 64})


@cache
def sample(name):
    """A matrix with no entry stored twice."""
    rng = np.random.default_rng(len(name))
    if name == "grid":
        nodes = np.arange(40 * 50).reshape(40, 50)
        ends = np.array([np.append(nodes[:-1], nodes[:, :-1]), np.append(nodes[1:], nodes[:, 1:])])
    elif name == "barbell":  # narrow, dense, narrow and dense again
        line = np.arange(20)
        clouds = rng.integers(0, 1200, (2, 9000)) + 19, rng.integers(0, 1200, (2, 9000)) + 1240
        ends = np.hstack(
            [[line, line + 1], clouds[0], [line + 1218, line + 1219], [[1238], [1240]], clouds[1]]
        )
    elif name == "hubs":  # with degrees on both sides of a chunk's size
        degrees = [3000, 1, 6, 7, 63, 64, 65, 128, 129]
        spokes = [[np.full(d, hub), rng.permutation(3000)[:d]] for hub, d in enumerate(degrees)]
        ends = np.hstack([*spokes, [np.arange(500, 2500), np.full(2000, 3001)], [[3001], [3002]]])
    else:  # many components, and nodes without edges
        ends = np.hstack([rng.integers(0, 3000, (2, 3300)), [np.zeros(9, int), np.arange(9)]])
    ends = np.unique(ends, axis=1)
    ends = ends[:, rng.permutation(ends.shape[1])]
    return coo_array((rng.random(ends.shape[1]), ends), (ends.max() + 1,) * 2)


SAMPLES = pytest.mark.parametrize("name", ["grid", "barbell", "hubs", "sparse"])
DIRECTIONS = pytest.mark.parametrize("directed", [True, False], ids=["directed", "undirected"])


def depths_of(matrix, directed=True):
    found = csgraph.dijkstra(matrix.tocsr(), directed, 0, unweighted=True)
    return np.where(np.isinf(found), -1, found)


def lowest_in_component(matrix):
    labels = csgraph.connected_components(matrix, connection="weak")[1]
    return np.unique(labels, return_index=True)[1][labels]


def ranks_of(matrix, damping, steps):
    count = matrix.shape[0]
    degrees, ranks = np.bincount(matrix.row, minlength=count), np.full(count, 1 / count)
    for _ in range(steps):
        inflows = np.bincount(matrix.col, (ranks / np.maximum(degrees, 1))[matrix.row], count)
        ranks = (1 - damping) / count + damping * (inflows + ranks[degrees == 0].sum() / count)
    return ranks


def flow_by_sweeps(sources, targets, gen, kill, meet, boundary=()):
    top = gen.dtype.type(0) if meet == "union" else ~gen.dtype.type(0)
    start = np.full_like(gen, top)
    start[[*np.setdiff1d(np.arange(len(gen)), targets), *boundary]] = 0
    after = np.full_like(gen, top)
    while True:
        before = start.copy()
        (np.bitwise_or if meet == "union" else np.bitwise_and).at(before, targets, after[sources])
        after, last = gen | before & ~kill, after
        if np.array_equal(after, last):
            return before, after


def sparse_sets(shape, dtype=np.uint32):
    bits = np.random.default_rng(1).integers(0, np.iinfo(dtype).max, (5, 2, *shape), dtype, endpoint=True)
    return np.bitwise_and.reduce(bits)


@SAMPLES
@DIRECTIONS
def test_bfs_paths_and_components_equal_scipy(device, name, directed):
    matrix = sample(name)
    graph = G.from_scipy(matrix, directed=directed)
    assert np.array_equal(G.bfs(graph, 0, device=device), depths_of(matrix, directed))
    lengths = G.shortest_paths(graph, 0, device=device)
    assert lengths.tobytes() == csgraph.dijkstra(matrix.tocsr(), directed, 0).tobytes()
    assert np.array_equal(G.components(graph, device=device), lowest_in_component(matrix))


@pytest.mark.parametrize(
    "choices", [[0.0], [0.0, -0.0, 1.0], [5e-324, 1e-310], [1e-30, 0.1, 1e30], [1.0, 1e308, np.inf]], ids=str
)
def test_paths_with_extreme_weights(device, choices):
    matrix = sample("barbell").copy()
    matrix.data = np.random.default_rng(0).choice(choices, matrix.nnz)
    lengths = G.shortest_paths(G.from_scipy(matrix), 0, device=device)
    assert lengths.tobytes() == csgraph.dijkstra(matrix.tocsr(), True, 0).tobytes()


def test_paths_need_no_wide_atomics(monkeypatch):
    """Lengths differ in either half, and the low one may be all ones."""
    reference = sb.device("reference")
    monkeypatch.setattr(reference, "capabilities", reference.capabilities._replace(has_64_bit_atomics=False))
    rng = np.random.default_rng(0)
    ends = np.unique(rng.integers(0, 100, (2, 900)), axis=1)
    matrix = coo_array((rng.choice([2**-52, 2**-21, 1 - 2**-53, 1], ends.shape[1]), ends))
    with sb.checking():
        lengths = G.shortest_paths(G.from_scipy(matrix), 0, device=reference)
    assert lengths.tobytes() == csgraph.dijkstra(matrix.tocsr(), True, 0).tobytes()


def test_parallel_edges_loops_and_missing_weights(device):
    ends = ["a", "a", "b", "b", "d"], ["b", "b", "b", "c", "a"]
    assert G.shortest_paths(G.from_edges(*ends, [5, 2, 0, 1, 1]), "a", device=device).tolist() == [
        0,
        2,
        3,
        np.inf,
    ]
    assert G.shortest_paths(G.from_edges(*ends), "a", device=device).tolist() == [0, 1, 2, np.inf]


@pytest.mark.parametrize("name", ["hubs", "sparse"])
def test_pagerank(device, name):
    matrix = sample(name)
    graph = G.from_scipy(matrix)
    for steps in (0, 1, 3):
        ranks = G.pagerank(graph, 0.7, steps, device=device)
        np.testing.assert_allclose(ranks, ranks_of(matrix, 0.7, steps), rtol=1e-12)
    ranks = G.pagerank(graph, device=device)
    assert np.abs(ranks - ranks_of(matrix, 0.85, 300)).sum() < 1e-11
    assert ranks.tobytes() == G.pagerank(graph, device=sb.device("cpu", workers=1)).tobytes()


def test_pagerank_does_not_depend_on_how_nodes_are_named():
    matrix = sample("hubs")
    names = np.random.default_rng(0).permutation(matrix.shape[0])
    renamed = G.from_edges(names[matrix.row], names[matrix.col], nodes=names)
    assert G.pagerank(renamed)[names].tobytes() == G.pagerank(G.from_scipy(matrix)).tobytes()


def test_pagerank_keeps_its_bits(device):
    graph = G.from_edges([0, 0, 1, 2, 3], [1, 2, 2, 0, 4])
    assert sb.fingerprint(G.pagerank(graph, device=device))[:16] == "7874e5568916179e"


@pytest.mark.parametrize("name", ["barbell", "hubs"])
@pytest.mark.parametrize("meet", ["union", "intersection"])
@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_dataflow(device, name, direction, meet):
    matrix = sample(name)
    gen, kill = sparse_sets((matrix.shape[0], 3))
    order = slice(None, None, 1 if direction == "forward" else -1)
    expected = flow_by_sweeps(*(matrix.row, matrix.col)[order], gen, kill, meet, boundary=[25])[order]
    found = G.dataflow(G.from_scipy(matrix), gen, kill, direction, meet, boundary=[25], device=device)
    assert np.array_equal(found, expected)


def test_dataflow_finds_dominators_in_one_word_on_the_device(device):
    graph = G.from_edges([0, 0, 1, 2, 3, 4], [1, 2, 3, 3, 4, 0])
    gen = sb.asarray(1 << np.arange(5), device=device)
    _, dominators = G.dataflow(
        graph, gen, sb.zeros_like(gen), meet="intersection", boundary=[0], device=device
    )
    assert isinstance(dominators, sb.Array)
    assert dominators.numpy().tolist() == [0b1, 0b11, 0b101, 0b1001, 0b11001]


@pytest.mark.parametrize("execution", list(Execution))
@pytest.mark.slow
def test_every_launch_passes_the_checker(execution, monkeypatch):
    monkeypatch.setattr(calls, "NARROW_EDGES", {SIMD_WORKERS: 8, SIMT_GROUPS: 8})
    monkeypatch.setattr(calls, "GPU_GROUP_SIZE", 64)
    rng = np.random.default_rng(0)
    sources = np.concatenate([[0, 1], np.full(70, 2), rng.integers(3, 80, 90), [79, 80]])
    targets = np.concatenate([[1, 2], np.arange(3, 73), rng.integers(3, 80, 90), [80, 81]])
    graph, (gen, kill) = G.from_edges(sources, targets, rng.integers(1, 4, 164)), sparse_sets((82, 1))
    rows = len(graph.nodes)

    def everything():
        flow = G.dataflow(graph, gen[:rows], kill[:rows], "backward", "intersection")
        return (
            G.bfs(graph, 0),
            G.shortest_paths(graph, 0),
            G.components(graph),
            G.pagerank(graph, 0.5, 1),
            flow,
        )

    with kernels_for(execution), sb.device("reference"), sb.checking():
        checked = everything()
    assert sb.fingerprint(checked) == sb.fingerprint(everything())


def test_a_long_path_and_a_hub_of_a_million_edges(device, monkeypatch):
    monkeypatch.undo()
    leaves, depth = (20_000, 50) if device == "reference" else (1_000_000, 20_000)
    line = np.arange(depth)
    sources, targets = np.append(line, np.full(leaves, depth)), np.arange(1, depth + leaves + 1)
    graph = G.from_edges(sources, targets, np.ones(len(sources)), directed=False)
    expected = np.minimum(np.arange(len(graph.nodes)), depth + 1)
    assert np.array_equal(G.bfs(graph, 0, device=device), expected)
    assert np.array_equal(G.shortest_paths(graph, 0, device=device), expected)
    assert not G.components(graph, device=device).any()


def test_graphs_without_edges(device):
    empty, lone = G.from_edges([], []), G.from_scipy(csr_array((2, 2)))
    assert G.components(empty, device=device).shape == G.pagerank(empty, device=device).shape == (0,)
    assert G.dataflow(empty, *np.zeros((2, 0, 1), np.uint32), device=device)[0].shape == (0, 1)
    with pytest.raises(sb.LaunchError, match="the graph is empty"):
        G.bfs(empty, 0, device=device)
    assert G.bfs(lone, 1, device=device).tolist() == [-1, 0]
    assert G.shortest_paths(lone, 1, device=device).tolist() == [np.inf, 0]
    assert G.components(lone, device=device).tolist() == [0, 1]
    assert G.pagerank(lone, device=device).tolist() == [0.5, 0.5]


def test_a_graph_can_be_copied_and_verified(device):
    graph = G.from_edges([1, 2, 3], [2, 3, 1])
    assert G.bfs(graph, 2, device=device).tolist() == [2, 0, 1]
    assert G.bfs(copy.deepcopy(graph), 3, device=device).tolist() == [1, 2, 0]
    assert sb.verify(G.bfs, graph, 2, devices=[device]).ok


def test_a_plan_runs_the_algorithms_again(device):
    graph = G.from_edges([0, 1], [1, 2], [0.5, 2])
    gen, kill = sb.zeros((3, 1), sb.u32, device=device), sb.zeros((3, 1), sb.u32, device=device)
    with sb.record(device=device) as plan:
        entry, _ = G.dataflow(graph, gen, kill)
        lengths = G.shortest_paths(graph, 0)
    assert G.bfs(graph, 1, device=device).tolist() == [-1, 0, 1]
    for bits in (5, 2):
        gen[0] = bits
        plan.run()
        assert entry.numpy().tolist() == [[0], [bits], [bits]]
        assert lengths.numpy().tolist() == [0, 0.5, 2.5]


@pytest.mark.parametrize(
    ("src", "dst", "nodes"),
    [
        ([5, -3], [-3, 9], [-3, 5, 9]),
        ([2**62, -(2**63)], [-(2**63), 2**63 - 1], [-(2**63), 2**62, 2**63 - 1]),
        (np.array([5, 3], np.uint8), np.array([3.0, 400.0]), [3, 5, 400]),
        (np.array(["b", "a"]), ("a", "é"), ["a", "b", "é"]),
        (sb.asarray(np.array([1, 0])), range(0, 4, 2), [0, 1, 2]),
    ],
)
def test_labels(src, dst, nodes):
    graph = G.from_edges(src, dst)
    assert graph.nodes.tolist() == nodes
    assert G.bfs(graph, src[0]).tolist() == [1, 0, 2]


def test_a_graph_keeps_none_of_its_inputs():
    sources, targets, weights = np.array([0, 1], np.int32), np.array([1, 2], np.int32), np.array([1.0, 2.0])
    graph = G.from_scipy(coo_array((weights, (sources, targets)), (3, 3)))
    targets[:], weights[:] = 0, 9
    assert G.shortest_paths(graph, 0).tolist() == [0, 1, 3]


PAIR = G.from_edges([1], [2])
SETS = np.zeros((2, 1), np.uint32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: G.bfs(PAIR, 3), r"no node 3\n(.*\n)*fix: .* integers, from 1 to 2"),
        (lambda: G.bfs(PAIR, "1"), "no node '1'"),
        (lambda: G.bfs(PAIR, 1.5), "no node 1.5"),
        (lambda: G.bfs(PAIR, 2**70), "no node 11805"),
        (lambda: G.bfs(PAIR, [1]), r"no node \[1\]"),
        (lambda: G.bfs(csr_array((2, 2)), 1), "`csr_array`, not a graph"),
        (lambda: G.shortest_paths(G.from_edges([1, 7], [2, 3], [1, -2]), 1), "from 7 to 3 has a negative"),
        (lambda: G.shortest_paths(G.from_edges(["a"], ["b"], [np.nan]), "a"), "'a' to 'b' has a NaN weight"),
        (lambda: G.pagerank(PAIR, 1.5), "damping=1.5"),
        (lambda: G.pagerank(PAIR, np.nan), "damping=nan"),
        (lambda: G.pagerank(PAIR, 1), "need not converge"),
        (lambda: G.pagerank(PAIR, iterations=-1), "iterations=-1"),
        (lambda: G.pagerank(PAIR, tol=0), "tol=0"),
        (lambda: G.dataflow(PAIR, SETS, SETS, "up"), "'forward', 'backward'"),
        (lambda: G.dataflow(PAIR, SETS, SETS, meet="or"), "'union', 'intersection'"),
        (lambda: G.dataflow(PAIR, SETS > 0, SETS), "pack_bits"),
        (lambda: G.dataflow(PAIR, SETS[:1], SETS), "each of the 2 nodes"),
        (lambda: G.dataflow(PAIR, SETS, SETS[:, 0]), "one dtype and shape"),
        (lambda: G.dataflow(PAIR, SETS, SETS, boundary=[5]), "no node 5"),
        (lambda: G.from_edges([1, 2], [3]), r"`dst` has shape \(1,\)"),
        (lambda: G.from_edges([1], [3], [1, 2]), r"`weights` has shape \(2,\)"),
        (lambda: G.from_edges([1], [3], ["heavy"]), "pass real numbers"),
        (lambda: G.from_edges([1], ["a"]), "mix integers and strings"),
        (lambda: G.from_edges([1, "a"], [1, 2]), "`src` is neither"),
        (lambda: G.from_edges([1.0, np.nan], [1, 2]), "missing label"),
        (lambda: G.from_edges([2**64], [1]), "fit i64"),
        (lambda: G.from_edges([1], [2], directed="no"), "True or False"),
        (lambda: G.from_scipy(np.eye(2)), "not a sparse matrix"),
        (lambda: G.from_scipy(csr_array((2, 3))), "square"),
    ],
)
def test_bad_calls_are_explained(call, message):
    with pytest.raises(sb.LaunchError, match=message) as caught:
        call()
    assert caught.value.where.file == __file__
