"""Kernels that take each of the compiler's special routes, against NumPy."""

import numpy as np
import pytest
from device_names import compiled_devices

import samebits as sb

rng = np.random.default_rng(0)


def tree(values):
    if len(values) == 1:
        return values[0]
    half = 1 << (len(values) - 1).bit_length() - 1
    return tree(values[:half]) + tree(values[half:])


def bits(array):
    return np.ascontiguousarray(array).view(f"u{array.itemsize}")


@sb.kernel
def neighbours(u, out):
    i, j = sb.global_id()
    rows, n = u.shape
    west = j - 1 if j > 0 else n - 1
    out[i, j] = (
        u[(i + 1) % rows, min(j + 2, n - 1)] - u[max(i - 1, 0), west] + u[i, (j + 5) % n] * u[i, n - 1 - j]
    )


# The last shape is large enough for several threads per GPU thread.
@pytest.mark.parametrize("shape", [(1, 1), (3, 15), (70, 3), (9, 130), (1030, 1031), (1024, 1280)])
@pytest.mark.parametrize("order", "CF")
def test_indices_that_wrap_and_clamp(device, shape, order):
    u = np.asarray(rng.random(shape, np.float32), order=order)
    out = np.zeros_like(u)
    neighbours.launch(u, out, threads=shape, device=device)
    i, j = np.indices(shape)
    rows, n = shape
    expected = u[(i + 1) % rows, np.minimum(j + 2, n - 1)] - u[np.maximum(i - 1, 0), j - 1]
    assert np.array_equal(out, expected + u[i, (j + 5) % n] * u[:, ::-1])


@sb.kernel
def shifted(x, y, by):
    i = sb.global_id()
    y[i] = -x[i + by]


@pytest.mark.parametrize("n", [100, (1 << 20) + 77])
@pytest.mark.parametrize("by", [-3, 5])
def test_the_first_fault_is_named_and_the_rest_is_done(device, n, by):
    x, y = np.arange(1, n + 1, dtype=np.float32), np.ones(n, np.float32)
    thread = 0 if by < 0 else n - by
    with pytest.raises(sb.BoundsError, match=rf"thread {thread} of kernel `shifted` read x\[{thread + by}\]"):
        shifted.launch(x, y, by, threads=n, device=device)
    assert np.array_equal(y, -np.pad(x, 5)[5 + by :][:n])


@pytest.mark.parametrize("shape", [(1031, 1019), (25603, 41)])
def test_a_large_launch_with_ragged_rows(device, shape):
    @sb.kernel
    def climb(u, rows, out):
        i, j = sb.global_id()
        if i > 0 and j > 0:
            out[i, j] = u[i, j] - u[i - 1, j - 1] + u[rows[i], 0]

    u = np.random.default_rng(0).integers(0, 99, shape).astype(np.float32)
    rows, out = np.arange(len(u))[::-1].copy(), np.zeros_like(u)
    rows[[7, 1001]] = len(u)
    with pytest.raises(sb.BoundsError, match=r"thread \(7, 1\)"):
        climb.launch(u, rows, out, threads=shape, device=device)
    assert np.array_equal(
        out, np.pad(u[1:, 1:] - u[:-1, :-1] + np.append(u[:, 0], 0)[rows[1:], None], (1, 0))
    )


@pytest.mark.parametrize("n", [64, 1 << 20])
def test_only_arithmetic_touches_a_nan(device, n):
    @sb.kernel
    def sums(x, counts, kept, flipped):
        i = sb.global_id()
        total = x[i]
        for _ in range(counts[i]):
            total += 1.0
        kept[i] = total
        flipped[i] = -total

    x = np.resize(np.array([0xFF812345, 0x7FC00001, 0x40000000], np.uint32), n).view(np.float32)
    counts = np.resize([0, 2], n)
    kept, flipped, negated = np.zeros((3, n), np.float32)
    sums.launch(x, counts, kept, flipped, threads=n, device=device)
    shifted.launch(x, negated, 0, threads=n, device=device)
    expected = np.where(counts == 0, bits(x), np.where(np.isnan(x), 0x7FC00000, 0x40800000)).astype(np.uint32)
    assert np.array_equal(bits(kept), expected)
    assert np.array_equal(bits(flipped), expected ^ 0x80000000)
    assert np.array_equal(bits(negated), bits(x) ^ 0x80000000)


@pytest.mark.parametrize("tile", [8, 16])
def test_a_tiled_product_at_ragged_sizes(device, tile):
    @sb.kernel(bounds="zero")
    def product(a, b, c):
        left, right = sb.shared(sb.group_size(), sb.i32), sb.shared(sb.group_size(), sb.i32)
        (i, j), (y, x) = sb.global_id(), sb.local_id()
        total = sb.local(1, sb.i32)
        for start in range(0, a.shape[1], tile):
            left[y, x], right[y, x] = a[i, start + x], b[start + y, j]
            sb.barrier()
            for k in range(tile):
                total[0] += left[y, k] * right[k, x]
            sb.barrier()
        c[i, j] = total[0]

    a, b = rng.integers(-99, 99, (37, 21), np.int32), rng.integers(-99, 99, (21, 45), np.int32)
    c = np.zeros((37, 45), np.int32)
    product.launch(a, b, c, groups=sb.cdiv(c.shape, (tile, tile)), group_size=(tile, tile), device=device)
    assert np.array_equal(c, a @ b)


@pytest.mark.parametrize("size", [1, 5, 32, 100, 1024])
def test_group_collectives_as_threads_drop_out(device, size):
    @sb.kernel
    def rounds(x, lives, out):
        i = sb.global_id()
        for turn in range(3):
            if lives[i] == turn:
                return
            out[turn, i] = sb.group_reduce(x[i]), sb.group_scan(x[i]), sb.group_scan(x[i], exclusive=True)

    n = size + (size + 1) // 2
    x, lives = rng.standard_normal(n, np.float32), rng.integers(0, 4, n)
    lives[32:64] = 1
    out, expected = np.zeros((2, 3, n, 3), np.float32)
    rounds.launch(x, lives, out, threads=n, group_size=size, device=device)
    sampled = np.unique(rng.integers(0, n, 40))
    for turn in range(3):
        terms = np.where(lives > turn, x, np.float32(-0.0))
        for i in sampled[lives[sampled] > turn]:
            group = terms[i - i % size :][:size]
            before = tree(group[: i % size]) if i % size else 0.0
            expected[turn, i] = tree(group), tree(group[: i % size + 1]), before
    assert np.array_equal(bits(out[:, sampled]), bits(expected[:, sampled]))


def test_a_continue_after_the_barrier_and_all_of_shared_memory(device):
    @sb.kernel
    def relay(out):
        ring = sb.shared((2, 6144), sb.i32)
        t = sb.local_id()
        for turn in range(4):
            sb.barrier()
            if t % 3 == turn:
                continue
            ring[turn % 2, 6143 - t] += ring[1 - turn % 2, 6143 - (t + 1) % 48] + t
        sb.barrier()
        out[sb.global_id()] = sb.group_scan(ring[1, 6143 - t])

    ring, t = np.zeros((2, 48), np.int32), np.arange(48)
    for turn in range(4):
        ring[turn % 2] += np.where(t % 3 == turn, 0, np.roll(ring[1 - turn % 2], -1) + t).astype(np.int32)
    out = np.zeros(96, np.int32)
    relay.launch(out, groups=2, group_size=48, device=device)
    assert np.array_equal(out, np.tile(np.cumsum(ring[1]), 2))


def test_atomics_from_all_workers(device):
    @sb.kernel
    def tally(keys, counts, extremes, tickets):
        i = sb.global_id()
        sb.atomic_add(counts, keys[i], 1)
        if keys[i] > 2:
            sb.atomic_min(extremes, 0, i)
            sb.atomic_max(extremes, 1, i)
        tickets[i] = sb.atomic_add(extremes, 2, 1)

    keys = rng.integers(0, 7, 200_001)
    counts, extremes, tickets = np.zeros(7, np.uint32), np.array([1 << 40, -1, 0]), np.zeros_like(keys)
    tally.launch(keys, counts, extremes, tickets, threads=len(keys), device=device)
    assert np.array_equal(counts, np.bincount(keys))
    assert extremes.tolist() == [*np.flatnonzero(keys > 2)[[0, -1]], len(keys)]
    assert np.array_equal(np.sort(tickets), np.arange(len(keys)))


@pytest.mark.parametrize("group_size", [None, (1, 2)])
def test_more_rows_than_a_gpu_grid_has(device, group_size):
    @sb.kernel
    def number(out, by_group: sb.Const):
        i, j = sb.global_id()
        out[i, j] = (sb.group_id(0) if by_group else i) + j

    out = np.zeros((70_001, 2) if group_size else (530_001, 32), np.int32)
    number.launch(out, bool(group_size), threads=out.shape, group_size=group_size, device=device)
    assert np.array_equal(out, np.add.outer(*map(np.arange, out.shape)))


@compiled_devices
def test_ids_and_offsets_past_32_bits(device):
    @sb.kernel
    def mark(out):
        i = sb.global_id()
        if i >= out.size - 3:
            out[i] = i % 251

    n = (1 << 32) + 40
    try:
        out = sb.zeros(n, sb.u8, device=device)
    except sb.DeviceError as error:
        if "in one piece" not in error.why:
            raise
        pytest.skip(error.why)
    mark.launch(out, threads=n)
    assert out[-4:].numpy().tolist() == [0, (n - 3) % 251, (n - 2) % 251, (n - 1) % 251]
    assert not out[:64].numpy().any()


def test_one_byte_of_a_computed_float(device):
    @sb.kernel
    def low_bytes(x, low, back):
        i = sb.global_id()
        low[i] = sb.u8(sb.bitcast(x[i] * 3.0, sb.u32))
        back[i] = sb.bitcast(sb.u32(low[i]), sb.f32) * 2.0

    x = rng.random(100, np.float32) * 99
    low, back = np.zeros(100, np.uint8), np.zeros_like(x)
    low_bytes.launch(x, low, back, threads=100, device=device)
    assert np.array_equal(low, bits(x * 3).astype(np.uint8))
    assert np.array_equal(bits(back), low.astype(np.uint32) * 2)


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_loads_a_few_elements_apart(device, dtype):
    @sb.kernel
    def spread(x, out):
        i = sb.global_id()
        out[i] = x[2 * i + 1], x[3 * i], x[4 * i + 3], x[399 - 2 * i], x[300 - 3 * i], x[399 - 4 * i]

    x, out, i = rng.permutation(400).astype(dtype), np.zeros((100, 6), dtype), np.arange(100)[:, None]
    spread.launch(x, out, threads=100, device=device)
    assert np.array_equal(out, x[i * [2, 3, 4, -2, -3, -4] + [1, 0, 3, 399, 300, 399]])


@pytest.mark.parametrize("integer", [np.int32, np.int64])
@pytest.mark.parametrize(("first", "step"), [(0, 7), (3, 1), (400, -9), (5, 0)])
def test_lanes_that_a_run_time_step_sets_apart(device, integer, first, step):
    @sb.kernel(bounds="unchecked")
    def walk(source, loaded, stored, first, step, apart):
        k = integer(sb.global_id())
        loaded[k] = source[first + k * step] + source[(k + 1) * 2 * apart - k * apart]
        stored[2, 450 - apart * k] = k

    source, loaded, stored, k = (
        np.arange(500.0) ** 2,
        np.zeros(43),
        np.zeros((3, 451), np.int16),
        np.arange(43),
    )
    walk.launch(source, loaded, stored, integer(first), integer(step), integer(5), threads=43, device=device)
    assert np.array_equal(loaded, source[first + k * step] + source[5 * k + 10])
    assert np.array_equal(stored[2, 450 - 5 * k], k) and stored.sum() == k.sum()


@sb.kernel
def add_rows(x, weights, lists, out):
    i = sb.global_id()
    for j in lists[i]:
        out[i] += x[j] * weights[j] + x[j, ::-1]


def test_a_loop_over_rows_names_its_first_fault_and_goes_on(device):
    """A GPU merges these checks."""
    x, lists, out = np.arange(27.0).reshape(9, 3), np.ones((200, 100), int), np.zeros((200, 3))
    lists[70, 5:8], lists[150, 0] = (8, 11, -1), 9
    with pytest.raises(sb.BoundsError, match=r"weights\[8\]"):
        add_rows.launch(x, np.ones(8), lists, out, threads=200, device=device)
    rows = np.vstack([x + x[:, ::-1], np.zeros((3, 3))])
    rows[8] = x[8, ::-1]
    assert np.array_equal(out, rows[lists].sum(axis=1))
