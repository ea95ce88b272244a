"""The CPU's choices of code for common kernels: each is taken where it should be, and changes no result."""

import re
from contextlib import nullcontext

import numpy as np
import pytest
from backends.test_code import launch_of

import samebits as sb
from samebits.backends.abi import facts_of
from samebits.ir import nodes
from samebits.passes.pipeline import lower_threads

rng = np.random.default_rng(0)


@sb.kernel
def life(board, out):
    i, j = sb.global_id()
    rows, columns = board.shape
    around = 0
    for di in range(-1, 2):
        for dj in range(1, -2, -1):
            if di == 0 and dj == 0:
                continue
            around += board[(i + di) % rows, (j + dj) % columns]
    out[i, j] = around == 3 or (around == 2 and board[i, j] == 1)


def test_short_loops_are_unrolled_into_runs(device):
    board = rng.integers(0, 2, (37, 201), np.uint8)
    out = np.zeros_like(board)
    life.launch(board, out, threads=board.shape, device=device)
    around = sum(np.roll(board, (di, dj), (0, 1)) for di in (-1, 0, 1) for dj in (-1, 0, 1)) - board
    assert np.array_equal(out, (around == 3) | (around == 2) & board)
    blocks = life.source(board, out, threads=board.shape, form="llvm").split("\n\n")
    assert any(len(re.findall(r"load <32 x i8>", block)) >= 8 and "gather" not in block for block in blocks)


@pytest.mark.parametrize(("start", "stop", "step"), [(0, 7, 3), (7, 0, -3), (3, 3, 1), (-2, 3, 1), (0, 6, 3)])
def test_an_unrolled_loop_has_its_turns_and_its_early_exit(device, start, stop, step):
    @sb.kernel
    def turns(limits, out):
        i = sb.global_id()
        for k in range(start, stop, step):
            if k == limits[i]:
                break
            out[i] = out[i] * 10 + k + 2

    expected = []
    for limit in range(-3, 9):
        before = [k for k in range(start, stop, step) if limit not in range(start, k + step, step)]
        expected.append(int("0" + "".join(str(k + 2) for k in before)))
    out = np.zeros(12, np.int64)
    turns.launch(np.arange(-3, 9), out, threads=12, device=device)
    assert out.tolist() == expected


def test_a_kernel_of_many_short_loops_is_not_unrolled():
    @sb.kernel
    def sums(x, out, loops: sb.Const):
        i = sb.global_id()
        for row in sb.unroll(range(loops)):
            for k in range(16):
                out[i, row] += x[i, row, k]

    def loops_left(loops):
        launch = launch_of(sums, np.zeros((4, 20, 16)), np.zeros((4, 20)), loops, threads=4)
        body = lower_threads(launch[0], facts_of(*launch, alignment=False)).stages[0].thread
        return sum(isinstance(statement, nodes.Loop) for statement in nodes.walk(body))

    assert (loops_left(2), loops_left(16)) == (0, 16)


def test_scattered_loads_run_without_lanes_and_arithmetic_with_them():
    @sb.kernel
    def sparse_product(offsets, columns, x, y):
        i = sb.global_id()
        for k in range(offsets[i], offsets[i + 1]):
            y[i] += x[columns[k]]

    @sb.kernel
    def looked_up(offsets, columns, x, y):
        y[sb.global_id()] = np.exp(x[columns[sb.global_id()]])

    args = (*np.zeros((2, 9), np.int32), *np.zeros((2, 9)))
    listings = [kernel.source(*args, threads=8, form="llvm") for kernel in (sparse_product, looked_up)]
    assert [" x double>" in listing for listing in listings] == [False, True]


@pytest.mark.parametrize("bounds", ["zero", "raise"])
def test_the_edges_of_a_wide_stencil_run_a_thread_at_a_time(bounds):
    @sb.kernel(bounds=bounds)
    def box(image, out):
        i, j = sb.global_id()
        total = 0
        for di in range(7):
            for dj in range(-3, 4):
                total += image[(i + di) % len(image), j + dj]
        out[i, j] = total

    image, out = rng.integers(0, 99, (9, 70), np.int32), np.zeros((9, 70), np.int32)
    with pytest.raises(sb.BoundsError, match=r"read image\[0, -3\]") if bounds == "raise" else nullcontext():
        box.launch(image, out, threads=image.shape)
    padded = np.pad(image, ((0, 0), (3, 3)))
    assert np.array_equal(
        out, sum(np.roll(padded, -di, 0)[:, dj : dj + 70] for di in range(7) for dj in range(7))
    )


@sb.kernel
def bounce(places, speeds):
    i = sb.global_id()
    x, y, z = places[i]
    places[i, 2] = abs(z + speeds[i, 2])
    places[i, 0] = x + places[i, 2]
    places[i, 1] = y + speeds[i, -2]
    speeds[i] = speeds[i, 0] * 2, x, z


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
@pytest.mark.parametrize("aliased", [False, True])
def test_records_move_whole_and_keep_the_order_of_their_fields(device, dtype, aliased):
    places, speeds = rng.integers(-99, 99, (2, 203, 3)).astype(dtype)
    speeds = places if aliased else speeds
    p = places.copy()
    s = p if aliased else speeds.copy()
    x, y, z = p.T.copy()
    p[:, 2] = abs(z + s[:, 2])
    p[:, 0] = x + p[:, 2]
    p[:, 1] = y + s[:, 1]
    s[:] = np.stack([s[:, 0] * 2, x, z], 1)
    bounce.launch(places, speeds, threads=len(places), device=device)
    assert np.array_equal(places, p)
    assert np.array_equal(speeds, s)


def test_only_a_record_that_is_written_in_full_is_stored_whole():
    @sb.kernel
    def fill(points, fields: sb.Const):
        i = sb.global_id()
        for field in sb.unroll(range(fields)):
            points[i, field] = np.sqrt(sb.f32(i + field))

    points = np.zeros((99, 3), np.float32)
    sources = (fill.source(points, fields, threads=99, form="llvm") for fields in (2, 3))
    assert [bool(re.search(r"store <(24|48|96) x float>", text)) for text in sources] == [False, True]


def test_arms_that_store_to_one_element_store_once(device):
    @sb.kernel
    def leaky(x, out, signs):
        i = sb.global_id()
        if x[i] > 1:
            signs[i], out[i + 1] = 1, x[i]
        elif x[i] > 0:
            signs[i], out[i + 1] = 0, 0.5
        else:
            signs[i + 99], out[i + 1] = -1, x[i] / 8

    x, out, signs = rng.normal(size=99), np.zeros(100), np.full(198, 7)
    leaky.launch(x, out, signs, threads=99, device=device)
    assert np.array_equal(out[1:], np.select([x > 1, x > 0], [x, 0.5], x / 8))
    assert np.array_equal(signs, np.r_[np.select([x > 1, x > 0], [1, 0], 7), np.where(x > 0, 7, -1)])
    text = leaky.source(x, out, signs, threads=99, form="llvm")
    assert not re.search(r"masked\.store\.v\d+f64", text)


@pytest.mark.parametrize("width", [3, 37, 100])
def test_a_window_of_run_time_size_clamps_and_wraps(device, width):
    @sb.kernel
    def window(a, reach, out):
        i, j = sb.global_id()
        n = a.shape[1]
        for d in range(-reach, reach + 1):
            if a[i, j] != 3:
                out[i, j] += a[i, min(max(j + d, 0), n - 1)] + 1000 * a[i, (j - d) % n]

    a, j = rng.integers(0, 9, (3, width), np.int32), np.arange(width)
    out = np.zeros_like(a)
    window.launch(a, 8, out, threads=a.shape, device=device)
    taps = (a[:, np.clip(j + d, 0, width - 1)] + 1000 * a[:, (j - d) % width] for d in range(-8, 9))
    assert np.array_equal(out, sum(taps) * (a != 3))


@pytest.mark.parametrize("width", [2, 15, 18, 35, 49])
def test_each_thread_of_a_short_row_runs_once(device, width):
    @sb.kernel
    def bump(a):
        i, j = sb.global_id()
        a[i, j] += 1 if 0 < j < a.shape[1] - 1 else 10

    a = np.zeros((9, width), np.float32)
    bump.launch(a, threads=a.shape, device=device)
    assert (a == [10, *[1] * (width - 2), 10]).all()


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("shape", [(512, 301), (37, 2100)])
def test_a_transpose_in_strips_visits_each_element_once(workers, shape):
    @sb.kernel
    def add_transposed(a, out):
        i, j = sb.global_id()
        out[i, j] += a[j, i]

    a, out = rng.random(shape[::-1]), np.ones(shape)
    add_transposed.launch(a, out, threads=shape, device=sb.device("cpu", workers=workers))
    assert np.array_equal(out, 1 + a.T)


@pytest.mark.parametrize(("apart", "fields"), [(3, 3), (2, 2), (4, 3)])
def test_records_in_a_flat_array(device, apart, fields):
    @sb.kernel
    def spread(x, out):
        i = sb.global_id()
        for field in range(fields - 1, -1, -1):
            out[apart * i + field + 5] = x[i] + field

    x, out = rng.random(99), np.full(99 * apart + 7, -1.0)
    expected = out.copy()
    expected[5:-2].reshape(99, apart)[:, :fields] = x[:, None] + range(fields)
    spread.launch(x, out, threads=99, device=device)
    assert np.array_equal(out, expected)


@sb.kernel
def relax(u, colour, guard: sb.Const):
    i, j = sb.global_id()
    if guard(i, j, colour) and 0 < j < u.shape[1] - 1:
        u[i, j] = 0.5 * (u[i, j - 1] + u[i, j + 1])


@sb.func
def checkerboard(i, j, colour):
    return (i + j) % 2 == colour


@sb.func
def unlike_parity(i, j, colour):
    return (sb.i32(j) ^ sb.i32(i + colour)) & 1 != 0


@sb.func
def every_fourth(i, j, colour):
    return (colour - j) % 4 == i


@pytest.mark.parametrize("guard", [checkerboard, unlike_parity, every_fourth])
def test_only_the_threads_that_pass_a_periodic_guard_run(guard):
    for colour in (0, 1, 2):
        found, expected = np.tile(rng.random((5, 203)), (2, 1, 1))
        relax.launch(found, colour, guard, threads=found.shape, device="cpu")
        relax.launch(expected, colour, guard, threads=found.shape, device="reference")
        assert np.array_equal(found, expected)
    assert "masked.store" not in relax.source(found, 0, guard, threads=found.shape, form="llvm")


def test_threads_that_fail_a_guard_keep_their_other_effects():
    @sb.kernel
    def odd_ones(x, out):
        i = sb.global_id()
        value = x[i]
        if i % 2 == 1:
            out[i] = value

    with pytest.raises(sb.BoundsError, match="100"):
        odd_ones.launch(np.ones(100), np.zeros(101), threads=101, device="cpu")


def test_an_offset_from_memory_is_loaded_once_and_only_in_range():
    @sb.kernel
    def shifted(x, offsets, which, out):
        i = sb.global_id()
        if which < len(offsets):
            out[i] = x[min(i + offsets[which], len(x) - 1)]

    x, offsets, out = rng.random(300), np.array([7, 2]), np.zeros(300)
    shifted.launch(x, offsets, 1 << 29, out, threads=300, device="cpu")
    assert not out.any()
    shifted.launch(x, offsets, 1, out, threads=300, device="cpu")
    assert np.array_equal(out, x[np.minimum(np.arange(300) + 2, 299)])
    blocks = shifted.source(x, offsets, 1, out, threads=300, form="llvm").split("\n\n")
    assert any(re.search(r"load <\d+ x double>", block) and "icmp eq <" not in block for block in blocks)
