"""The edges and barriers that a plan infers."""

import itertools

import numpy as np
import pytest
from plans.plan_kernels import mix, put

import samebits as sb
from samebits.runtime.replay.overlap import overlapping_pairs


def recorded(pairs, **options):
    """A plan with a call for each source and target. Without a source, the call only writes."""
    with sb.record(**options) as plan:
        for source, target in pairs:
            if source is None:
                put.launch(target, 1, threads=len(target))
            else:
                mix.launch(source, target, 1, threads=len(target))
    return plan


a, b, c, d, e = np.zeros((5, 8), np.int64)
SHAPES = {
    "chain": ([(a, b), (b, c), (c, d), (a, d)], [(0, 1), (1, 2), (2, 3)], (3, 3, 3)),
    "diamond": ([(None, a), (a, b), (a, c), (b, c[::-1])], [(0, 1), (0, 2), (1, 3), (2, 3)], (3, 2, 2)),
    "independent": ([(a, b), (a, c), (a, d)], [], (2, 0, 0)),
    "two chains": ([(None, a), (a, b), (None, c), (c, d)], [(0, 1), (2, 3)], (3, 2, 1)),
    "write after read": ([(a, b), (None, a)], [(0, 1)], (1, 1, 1)),
    "write after write": ([(None, a), (None, a)], [(0, 1)], (1, 1, 1)),
    "halves": ([(None, a[:4]), (None, a[4:]), (a[3:5], b[:2])], [(0, 2), (1, 2)], (2, 1, 1)),
    "interleaved": ([(None, a[::2]), (None, a[1::2]), (None, a[:0])], [], (1, 0, 0)),
    "other types": ([(None, a.view(np.int32)[1::2]), (None, a[7:])], [(0, 1)], (1, 1, 1)),
    "empty": ([], [], (0, 0, 0)),
}


@pytest.mark.parametrize(("pairs", "edges", "barriers"), SHAPES.values(), ids=SHAPES)
def test_edges_and_barriers(pairs, edges, barriers):
    plans = [recorded(pairs, barriers=mode) for mode in ("always", "hazard", "coarse")]
    assert [plan.edges for plan in plans] == [edges] * 3
    assert tuple(plan.barriers for plan in plans) == barriers


def random_view(rng, memory):
    dtype = np.dtype(rng.choice(["u1", "u2", "u8"]))
    shape, strides = rng.integers(1, 5, 2), rng.choice([0, 1, 2, 3, 8, 16, 24, -8, -16], 2)
    return np.ndarray(shape, dtype, memory, rng.integers(100, 140), strides)


def test_overlap_is_that_of_the_bytes():
    rng, memory = np.random.default_rng(0), np.zeros(400, np.uint8)
    for _ in range(60):
        views, covered = [random_view(rng, memory) for _ in range(rng.integers(2, 9))], []
        for view in views:
            memory[:] = 0
            view[...] = np.iinfo(view.dtype).max
            covered.append(set(np.flatnonzero(memory)))
        expected = [
            (i, j) for i, j in itertools.combinations(range(len(views)), 2) if covered[i] & covered[j]
        ]
        assert sorted(tuple(sorted(pair)) for pair in overlapping_pairs(views)) == expected


@pytest.mark.parametrize("seed", range(20))
def test_edges_are_the_transitive_reduction_of_all_conflicts(seed):
    rng, memory = np.random.default_rng(seed), np.arange(64)
    views = [
        memory[start::step][:4]
        for start, step in zip(rng.integers(0, 50, 12), rng.integers(1, 4, 12), strict=True)
    ]
    pairs = [(views[i], views[j]) for i, j in rng.integers(0, 12, (30, 2))]
    reaches = np.zeros((30, 30), bool)
    for (i, (read, written)), (j, (reads, writes)) in itertools.combinations(enumerate(pairs), 2):
        reaches[i, j] = bool(set(written) & {*reads, *writes} or set(read) & set(writes))
    for middle in range(30):
        reaches |= np.outer(reaches[:, middle], reaches[middle])
    assert recorded(pairs).edges == list(map(tuple, np.argwhere(reaches & ~(reaches @ reaches)).tolist()))


def test_a_primitive_is_one_call_with_scratch_of_its_own():
    x, y = sb.zeros(100_000), sb.zeros(100_000)
    with sb.record() as plan:
        total = sb.ops.sum(x)
        sb.ops.cumsum(y)
        y[:5] = total
    assert (len(plan), plan.edges) == (3, [(0, 2), (1, 2)])


def test_the_text_and_the_drawing_name_each_hazard():
    plan = recorded([(None, a), (a, b), (None, c), (None, a)])
    assert str(plan).splitlines() == [
        "4 calls in 3 phases on cpu, barriers='hazard'",
        "phase 0",
        "  0: put, line 18",
        "phase 1",
        "  1: mix, line 20",
        "       after 0: read-after-write on target/source",
        "  2: put, line 18",
        "phase 2",
        "  3: put, line 18",
        "       after 1: write-after-read on source/target",
    ]
    assert '  1 -> 3 [label="write-after-read on source/target"];' in plan.to_dot().splitlines()


def test_the_mode_comes_from_the_argument_and_then_the_environment(monkeypatch):
    pairs = SHAPES["two chains"][0]
    monkeypatch.setenv("SAMEBITS_BARRIERS", "coarse")
    assert (recorded(pairs).barriers, recorded(pairs, barriers="always").barriers) == (1, 3)
    monkeypatch.setenv("SAMEBITS_BARRIERS", "Yes")
    with pytest.raises(
        sb.LaunchError, match=r"(?s)SAMEBITS_BARRIERS='Yes' is not valid.*hazard, coarse or always"
    ):
        recorded(pairs)
    with pytest.raises(sb.LaunchError, match="barriers='hazards' is not valid"):
        recorded(pairs, barriers="hazards")
