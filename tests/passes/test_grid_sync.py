"""Grid syncs and grid collectives, against loops in NumPy."""

import numpy as np
import pytest
from backends.test_kernels import bits, tree

import samebits as sb

rng = np.random.default_rng(0)


@sb.func
def pass_on(board, i, value):
    board[i] = value
    sb.grid_sync()
    received = board[(i + 1) % len(board)]
    sb.grid_sync()
    return received


@sb.kernel
def relay(board, out, turns):
    i = sb.global_id()
    history = sb.local(3, sb.i32)
    token, weight = sb.i32(i), sb.f32(0.5)
    for turn in range(turns):
        if turn % 2 == 0:
            token = pass_on(board, i, token)
        history[(turn + i) % 3] += token
        weight *= 2
    out[i] = history[0], history[1], history[2], sb.i32(weight)


# The largest count is more than a GPU holds at once.
@pytest.mark.parametrize("n", [1, 257, 700_001])
def test_variables_survive_in_loops_helpers_and_branches(device, n):
    out, expected, i = np.zeros((n, 4), np.int32), np.zeros((n, 4), np.int32), np.arange(n)
    relay.launch(np.zeros(n, np.int32), out, 5, threads=n, device=device)
    for turn in range(5):
        expected[i, (turn + i) % 3] += (i + turn // 2 + 1) % n
    expected[:, 3] = 16
    assert np.array_equal(out, expected)


@sb.kernel
def float_collectives(x, lives, out):
    i, j = sb.global_id()
    if not lives[i, j]:
        return
    v = x[i, j]
    out[i, j] = sb.grid_reduce(v), sb.grid_scan(v), sb.grid_scan(v, exclusive=True), sb.grid_reduce(v, "min")


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1, 1), (1, 32), (3, 11), (41, 25), (200, 201)])
def test_float_collectives_follow_the_tree_in_thread_order(device, shape):
    x, lives = rng.standard_normal(shape, np.float32), rng.random(shape) < 0.8
    lives[0, 0] = True
    out = np.zeros((*shape, 4), np.float32)
    float_collectives.launch(x, lives, out, threads=shape, device=device)
    terms, present = np.where(lives, x, np.float32(-0.0)).ravel(), np.flatnonzero(lives)
    total = tree(terms)
    for i in {0, present[-1], *rng.choice(present, 4)}:
        expected = [total, tree(terms[: i + 1]), tree(terms[:i]) if i else 0.0, x[lives].min()]
        assert np.array_equal(bits(out.reshape(-1, 4)[i]), bits(np.float32(expected)))


@pytest.mark.parametrize("dtype", [np.int8, np.uint64])
def test_integer_collectives(device, dtype):
    @sb.kernel
    def combine(x, out, slots):
        i = sb.global_id()
        for row, op in enumerate(("sum", "prod", "min", "max", "and", "or", "xor")):
            out[row, i] = sb.grid_reduce(x[i], op)
        slots[i] = sb.grid_scan(x[i] > 9, exclusive=True)

    x = rng.integers(0, 256, 5001 * np.dtype(dtype).itemsize, np.uint8).view(dtype) | dtype(5)
    out, slots = np.zeros((7, len(x)), dtype), np.zeros(len(x), np.int64)
    combine.launch(x, out, slots, threads=len(x), device=device)
    ops = (np.add, np.multiply, np.minimum, np.maximum, np.bitwise_and, np.bitwise_or, np.bitwise_xor)
    assert (out.T == np.array([op.reduce(x, dtype=dtype) for op in ops])).all()
    assert np.array_equal(slots, np.cumsum(x > 9) - (x > 9))


def test_float_extremes_follow_the_rules_for_nan_and_zeros(device):
    @sb.kernel
    def extremes(x, out):
        v = x[sb.global_id()]
        out[0], out[1] = sb.grid_reduce(v, "min"), sb.grid_reduce(v, "max")

    out = np.zeros(2)
    for x, expected in [
        ([0.0, -0.0], [-0.0, 0.0]),
        ([-2, -np.inf], [-np.inf, -2]),
        ([1, -np.nan], [np.nan] * 2),
    ]:
        extremes.launch(np.array(x), out, threads=2, device=device)
        assert np.array_equal(bits(out), bits(np.array(expected)))


@pytest.mark.parametrize("size", [48, 256])
@pytest.mark.parametrize("groups", [3, 1500])
def test_groups_go_on_as_their_threads_return(device, size, groups):
    @sb.kernel
    def census(lives, out):
        tile = sb.shared(1, sb.i64)
        i = sb.global_id()
        turn = 0
        while True:
            if lives[i] == turn:
                return
            sb.atomic_add(tile, 0, 1)
            sb.barrier()
            out[i] = tile[0], sb.group_reduce(1), sb.subgroup_reduce(1), sb.grid_reduce(1)
            turn += 1

    lives = rng.integers(0, 4, (groups, size))
    lives[1], lives[2, :32] = 1, 0
    out, expected = np.zeros((2, groups, size, 4), np.int64)
    census.launch(lives.ravel(), out.reshape(-1, 4), groups=groups, group_size=size, device=device)
    for turn in range(3):
        alive = lives > turn
        in_subgroup = np.add.reduceat(alive, np.arange(0, size, 32), 1, int).repeat(32, 1)[:, :size]
        counts = np.broadcast_arrays(*[alive.sum(1, keepdims=True)] * 2, in_subgroup, alive.sum())
        expected[alive] = np.stack(counts, -1)[alive]
    assert np.array_equal(out, expected)


def test_a_short_group_takes_part(device):
    @sb.kernel
    def ranks(out):
        before = sb.group_scan(1)
        out[sb.global_id()] = before + sb.grid_reduce(sb.local_id())

    out, local = np.zeros(100, np.int64), np.arange(100) % 64
    ranks.launch(out, threads=100, group_size=64, device=device)
    assert np.array_equal(out, local + 1 + local.sum())


def test_a_collective_syncs_even_if_its_result_is_unused(device):
    @sb.kernel
    def reverse(x):
        i = sb.global_id()
        value = x[len(x) - 1 - i]
        sb.grid_reduce(i)
        x[i] = value

    x = np.arange(1000)
    reverse.launch(x, threads=1000, device=device)
    assert np.array_equal(x, np.arange(1000)[::-1])


def test_votes_in_a_loop_go_on_without_the_absent_threads_of_a_short_group(device):
    @sb.kernel
    def votes(x, out):
        i = sb.global_id()
        sb.grid_sync()
        for turn in range(sb.group_id() % 2 + 3):
            out[i] += sb.popcount(sb.subgroup_ballot(x[i] > turn))

    out = np.zeros(118, np.int64)
    votes.launch(np.full(118, 2), out, threads=118, group_size=48, device=device)
    assert np.array_equal(out, np.repeat([64, 32, 64, 32, 44], [32, 16, 32, 16, 22]))


def test_a_fault_in_an_earlier_phase_comes_first(device):
    @sb.kernel
    def stray(x):
        i = sb.global_id()
        for turn in range(3):
            x[i + 1000 * (i == 50 - turn * 10 and turn > 0)] = 1
            sb.grid_sync()

    with pytest.raises(sb.BoundsError, match=r"thread 40 of kernel `stray` wrote x\[1040\]"):
        stray.launch(np.zeros(64), threads=64, device=device)


def test_a_grid_sync_under_a_condition_of_the_group_is_refused():
    @sb.kernel
    def uneven():
        if sb.group_id() == 0:
            sb.grid_sync()

    with pytest.raises(sb.CompileError, match=r"every thread of a grid .* `sb.group_id\(\) == 0` can differ"):
        uneven.launch(threads=8)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_sums_of_narrow_integers_do_not_wrap(device, dtype):
    @sb.kernel
    def totals(x, out):
        i = sb.global_id()
        out[i] = sb.grid_reduce(x[i]), sb.grid_scan(x[i])

    x, out = np.full(300, np.iinfo(dtype).max - 55, dtype), np.zeros((300, 2), np.int64)
    totals.launch(x, out, threads=len(x), device=device)
    assert out.T.tolist() == [[x.sum()] * len(x), x.cumsum().tolist()]
