"""Float atomics against exact rational sums."""

from fractions import Fraction

import numpy as np
import pytest
from backends.test_kernels import bits
from device_names import compiled_devices
from ir.exact_ops import encode

import samebits as sb
from samebits.ir.samples import random_values
from samebits.ir.types import F32, F64

rng = np.random.default_rng(0)
LARGE = 600_001  # cells that a CPU prefetches, and rounds in vectors
both_types = pytest.mark.parametrize("type_", [F32, F64], ids=str)


@sb.kernel
def scatter(cells, index, values):
    i = sb.global_id()
    sb.atomic_add(cells, index[i], values[i])


def sums_of(rows, **options):
    """Each row's first value, after an atomic add of each of the others, in a random order."""
    order = rng.permutation(rows[:, 1:].size)
    index = np.arange(len(rows)).repeat(rows.shape[1] - 1)
    small, large = rows[:, 0].copy(), np.resize(rows[:, 0], LARGE)
    for cells in small, large:
        scatter.launch(cells, index[order], rows[:, 1:].ravel()[order], threads=len(order), **options)
    assert large.tobytes() == small.tobytes() + np.resize(rows[:, 0], LARGE)[len(rows) :].tobytes()
    return bits(small).tolist()


def exact_sums(type_, rows):
    return [encode(type_, sum(map(Fraction, row))) for row in rows.tolist()]


@both_types
def test_cancellation_ties_subnormals_and_overflow(device, type_):
    info = np.finfo(type_.dtype)
    top, tiny, half = info.max, info.smallest_subnormal, info.eps / 2
    edges = [
        [top, top, -top, 0],
        [top, top, top, top],
        [top, top * half / 2, 0, 0],
        [top, 2.0 ** (info.maxexp - 1) * half, -tiny, 0],
        [top, 2.0 ** (info.maxexp - 1) * half, 0, 0],
        [tiny, top, -top, tiny],
        [1, half, 0, 0],
        [1, half, tiny, 0],
        [1, 3 * half, -tiny, 0],
        [1, -half / 2, -tiny, 0],
        [info.smallest_normal, -tiny, 0, 0],
        [3, -1, -2, 0],
    ]
    wild = random_values(type_, 2000, 1).reshape(-1, 4)
    near = np.ldexp(rng.integers(-4, 5, (3000, 4)), rng.integers(-60, 60, (3000, 4))).astype(type_.dtype)
    rows = np.concatenate([np.array(edges, type_.dtype), wild[np.isfinite(wild).all(1)], near])
    rows = np.concatenate([rows, -rows])
    assert sums_of(rows, device=device) == exact_sums(type_, rows)


@both_types
@pytest.mark.parametrize("exponents", [(-19, 11), (9, 11), (-22, -17)])
def test_ties_and_carries_among_values_of_ordinary_size(device, type_, exponents):
    last_bits = rng.integers(0, 4, (3000, 6)) * np.finfo(type_.dtype).eps
    significands = (rng.choice([1, 1.5], last_bits.shape) + last_bits) * rng.choice([-1, 1], last_bits.shape)
    rows = np.ldexp(significands, rng.integers(*exponents, last_bits.shape)).astype(type_.dtype)
    assert sums_of(rows, device=device) == exact_sums(type_, rows)


@both_types
def test_infinities_nan_and_zeros(device, type_):
    inf, nan = np.inf, np.nan
    rows = np.array(
        [[-0.0] * 3, [inf, 1, -inf], [1, inf, -inf], [1, -nan, 2], [-nan, 0, 0], [1, -inf, 2], [inf, 0, 1]]
    )
    expected = np.array([0.0, nan, nan, nan, nan, -inf, inf], type_.dtype)
    assert sums_of(rows.astype(type_.dtype), device=device) == bits(expected).tolist()


@both_types
def test_limbs_that_wrap(device, type_):
    largest = np.nextafter(type_.dtype.type(4096), 0)  # at the very top of its limb
    rows = np.array([largest, -largest, largest], type_.dtype)[:, None].repeat(200_001, 1)
    rows[2, 100_001:] *= -1
    assert sums_of(rows, device=device) == [
        encode(type_, Fraction(float(largest)) * n) for n in (200_001, -200_001, 1)
    ]


@pytest.mark.parametrize("workers", [1, 2, 7])
def test_any_worker_count(workers):
    rows = rng.standard_normal((5, 20_000)).astype(np.float32) ** 7
    assert sums_of(rows, device=sb.device("cpu", workers=workers)) == exact_sums(F32, rows)


@pytest.mark.parametrize("group_size", [1, 96])
def test_any_group_size_and_strides(device, group_size):
    @sb.kernel
    def by_group(cells, values):
        total = sb.group_reduce(values[sb.global_id()], "max")
        sb.atomic_add(cells, (sb.global_id() % 3, 1), total * 0.0 + values[sb.global_id()])

    values, cells = rng.random(1000), np.zeros((4, 6))
    by_group.launch(cells[::-2, ::2].T, values, threads=1000, group_size=group_size, device=device)
    assert bits(cells[1, ::2]).tolist() == [encode(F64, sum(map(Fraction, values[n::3]))) for n in range(3)]
    assert np.count_nonzero(cells) == 3


@compiled_devices
def test_untouched_cells_of_a_huge_array_keep_their_bits(device):
    cells = sb.zeros(1 << 26, sb.f32, device=device)
    cells[:4] = np.array([0x80000000, 0xFFC12345] * 2, np.uint32).view(np.float32)
    index = sb.asarray(np.resize([2, 3, (1 << 26) - 1], 30_000), device=device)
    for _ in range(2):
        scatter.launch(cells, index, sb.full(30_000, 0.25, sb.f32, device=device), threads=30_000)
    assert bits(cells[:4].numpy()).tolist() == [0x80000000, 0xFFC12345, 0x459C4000, 0x7FC00000]
    assert cells[-1].item() == 5000


def test_sums_show_after_each_grid_sync(device):
    @sb.kernel
    def compound(total, seen):
        for turn in range(3):
            sb.atomic_add(total, 0, 0.1)
            sb.grid_sync()
            seen[turn] = total[0]
            sb.grid_sync()

    seen, running = np.zeros(3), 0.0
    compound.launch(np.zeros(1), seen, threads=1001, device=device)
    for value in seen:
        running = float(Fraction(running) + 1001 * Fraction(0.1))
        assert value == running


@sb.kernel
def both(a, b):
    sb.atomic_add(a, 0, 2.0**-53)
    sb.atomic_add(b, 0, 2.0**-53)


def test_one_array_passed_twice_is_rounded_once(device):
    cells = np.ones(4)
    both.launch(cells, cells, threads=1, device=device)
    both.launch(cells[2::2], cells[1::2], threads=2, device=device)
    assert cells.tolist() == [1 + 2.0**-52] * 3 + [1]


@compiled_devices
def test_arrays_that_overlap_in_part_are_refused(device):
    cells = np.ones(4)
    with pytest.raises(sb.LaunchError, match="`a` and `b` both take float atomic adds, and overlap in part"):
        both.launch(cells, cells[1:], threads=1, device=device)


def test_a_ledger_too_large_for_the_gpu_is_refused_and_the_gpu_goes_on(cuda):
    @sb.kernel
    def spread(cells):
        sb.atomic_add(cells, sb.global_id(), 1.0)

    cells = sb.zeros(6 << 30, sb.f64, device=cuda)
    with pytest.raises(sb.DeviceError, match="bytes are needed for exact sums"):
        spread.launch(cells, threads=len(cells))
    spread.launch(cells, threads=2)  # for which a small table will do
    assert cells[:3].tolist() == [1, 1, 0]


@both_types
def test_min_and_max(device, type_):
    @sb.kernel
    def extremes(values, low, high):
        i, j = sb.global_id()
        sb.atomic_min(low, i, values[i, j])
        sb.atomic_max(high, i, values[i, j])

    values = rng.standard_normal((4, 5000)).astype(type_.dtype)
    values[1], values[2, 77] = np.copysign(0, values[1]), -np.nan
    low, high = np.array([[9, 0, 0, -np.nan], [-9, -0.0, 0, -np.nan]], type_.dtype)
    extremes.launch(values, low, high, threads=values.shape, device=device)
    expected = np.array(
        [[values[0].min(), -0.0, np.nan, np.nan], [values[0].max(), 0.0, np.nan, np.nan]], type_.dtype
    )
    assert np.array_equal(bits(np.stack([low, high])), bits(expected))


@sb.kernel
def totals(cells, values, skipped):
    i = sb.global_id()
    sb.atomic_add(cells, 0, values[i, 0])
    if not skipped[i]:
        sb.atomic_add(cells, 1, values[i, 1])
    if i < 0:
        sb.atomic_add(cells, 2, 1)


@both_types
def test_sums_into_fixed_cells(device, type_):
    count, dtype = 3000, type_.dtype
    wild = random_values(type_, 2 * count, 2)
    wild = wild[np.isfinite(wild)][: count // 2]
    columns = [
        rng.normal(size=count) ** 3,
        np.ldexp(rng.normal(size=count), rng.integers(-70, 63, count)),
        np.finfo(dtype).smallest_subnormal * rng.integers(-9, 99, count),
        np.r_[wild[:-1], 1e-30, -wild[:-1], 3e-30],
        np.full(count, np.finfo(dtype).max / 2048),
    ]
    skipped = rng.random(count) < 0.3
    for column in columns:
        values, cells = np.stack([column, column[::-1]], 1).astype(dtype), np.array([0, 1e-3, -0.0], dtype)
        rows = [values[:, 0], np.r_[cells[1], values[~skipped, 1]]]
        totals.launch(cells, values, skipped, threads=count, device=device)
        expected = [exact_sums(type_, row[None])[0] for row in rows]
        assert bits(cells).tolist() == [*expected, type_.sign_bit]


@both_types
@pytest.mark.parametrize(("odd", "expected"), [(-0.0, 0.0), (-np.inf, -np.inf), (np.nan, np.nan)])
def test_zeros_and_special_values_in_a_fixed_cell(device, type_, odd, expected):
    values, cells = np.full((99, 2), -0.0, type_.dtype), np.full(3, -0.0, type_.dtype)
    values[50] = odd
    totals.launch(cells, values, np.zeros(99, bool), threads=99, device=device)
    assert cells.tobytes() == np.array([expected, expected, -0.0], type_.dtype).tobytes()


@sb.kernel
def deposit_rows(rows, index, values, columns: sb.Const):
    i = sb.global_id()
    for k in sb.unroll(columns):
        sb.atomic_add(rows, (index[i, 0], k), values[i, k])
        sb.atomic_add(rows, (index[i, 1], k), -values[i, k] / 2)


def sums_by_row(rows, index, values, columns):
    """Infinities and NaNs are summed apart, and a cell that takes nothing keeps its bits."""
    type_, expected = F32 if rows.dtype == np.float32 else F64, bits(rows).copy()
    for row in set(index.ravel().tolist()) & set(range(len(rows))):
        for k in set(columns) & set(range(rows.shape[1])):
            terms = np.r_[values[index[:, 0] == row, k], -values[index[:, 1] == row, k] / 2]
            terms = np.r_[rows[row, k], np.tile(terms, columns.count(k))]
            odd = sum(terms[~np.isfinite(terms)].tolist())
            special = bits(np.array([np.nan if np.isnan(odd) else odd], rows.dtype))[0]
            expected[row, k] = special if odd else exact_sums(type_, terms[None])[0]
    return expected


@pytest.mark.parametrize(
    ("type_", "width", "columns"), [(F32, 3, (0, 1, 2)), (F64, 3, (2, 0, 1)), (F32, 7, (0, 1, 1, 2, 3, 4, 6))]
)
def test_rows_of_any_spread(device, type_, width, columns):
    count, info = 3000, np.finfo(type_.dtype)
    index = rng.integers(0, 400, (count, 2))
    spread = np.array([0, 0, 40, 120, info.maxexp - info.minexp + 30])[index[:, :1] % 5]
    powers = np.minimum(spread // 2, info.maxexp - 3) - rng.integers(0, spread + 1, (count, width))
    values = np.ldexp(rng.uniform(-2, 2, powers.shape), powers).astype(type_.dtype)
    values[:, 0] *= rng.random(count) < 0.1
    values[:9, 1] = [np.inf, -np.inf, np.nan, info.max, info.max, -info.max, 0, -0.0, 0]
    index[3:6], index[::7, 1] = 11, index[::7, 0]
    for workers in (1, 3) if device == "cpu" else (0,):
        rows = np.full((width, 900), -0.0, type_.dtype).T.copy("C" if width == 3 else "F")
        rows[::3] = 1 / 3
        expected = sums_by_row(rows, index, values, columns)
        place = sb.device("cpu", workers=workers) if workers else device
        deposit_rows.launch(rows, index, values, columns, threads=count, device=place)
        assert np.array_equal(bits(rows), expected)


def test_a_row_that_is_partly_out_of_bounds(device):
    index, values, columns = rng.integers(0, 9, (50, 2)), rng.standard_normal((50, 7)), (3, 4, 5, 6)
    index[0, 1], index[20, 0], rows = 9, -1, np.zeros((9, 5))
    expected = sums_by_row(rows, index, values, columns)
    with pytest.raises(sb.BoundsError, match=r"rows\[9, 3\]"):
        deposit_rows.launch(rows, index, values, columns, threads=50, device=device)
        sb.synchronize(device)
    assert device == "reference" or np.array_equal(bits(rows), expected)


@compiled_devices
@both_types
def test_a_window_of_adds_that_crosses_the_edges(device, type_):
    """A CPU joins the adds to neighbouring nodes into rows, of which only some parts may be in bounds."""

    @sb.kernel(bounds="zero")
    def deposit(corners, values, vectors, scalars):
        p = sb.global_id()
        for k in range(3):
            node = corners[p, 0], corners[p, 1] + k - 1
            sb.atomic_add(vectors, node, values[p] * (k + 1))
            sb.atomic_add(scalars, node, values[p][k])

    corners = rng.integers(-2, [5, 99], (3001, 2)).astype(np.int32)
    corners[:4, 1] = 2**31 - 1, 2**31 - 2, -(2**31), 1 - 2**31
    values = rng.integers(-99, 99, (len(corners), 3)).astype(type_.dtype)
    vectors, scalars = np.zeros((4, 97, 3), type_.dtype), np.zeros((4, 96), type_.dtype)
    expected = vectors.copy(), scalars.copy()
    for (row, column), value in zip(corners.tolist(), values, strict=True):
        for k in range(3):
            for array, addend in zip(expected, (value * (k + 1), value[k]), strict=True):
                if 0 <= row < len(array) and 0 <= column + k - 1 < array.shape[1]:
                    array[row, column + k - 1] += addend
    deposit.launch(corners, values, vectors, scalars, threads=len(corners), device=device)
    assert np.array_equal(vectors, expected[0]) and np.array_equal(scalars, expected[1])


def test_a_load_is_reused_across_adds_but_not_across_a_store(device):
    @sb.kernel
    def thrice(x, alias, cells):
        i = sb.global_id()
        sb.atomic_add(cells, (i, 0), x[i])
        sb.atomic_add(cells, (i, 1), x[i])
        if i % 2:
            alias[i] = 7
        sb.atomic_add(cells, (i, 2), x[i])

    x, cells = sb.asarray(np.ones(40), device=device), np.zeros((40, 3))
    thrice.launch(x, x, cells, threads=40, device=device)
    assert cells.tolist() == [[1, 1, 1], [1, 1, 7]] * 20


@sb.kernel
def deposit(cells, order, places, values):
    i = sb.global_id()
    if order[i] >= 0:
        value = np.exp(np.sin(values[i]))
        for side in range(2):
            sb.atomic_add(cells, places[order[i]] + side, value)
    order[i] = 1 << 40


def test_looking_ahead_for_cells_changes_no_result_and_makes_no_fault():
    order, places = rng.integers(-50, 50, 100_000), rng.integers(0, LARGE - 1, 50)
    values = rng.standard_normal(len(order))
    assert "llvm.prefetch" in deposit.source(np.zeros(LARGE), order, places, values, threads=9, form="llvm")
    assert "llvm.prefetch" not in deposit.source(np.zeros(999), order, places, values, threads=9, form="llvm")
    results = [np.zeros(LARGE), np.zeros(LARGE)]
    for cells, device in zip(results, ("cpu", "reference"), strict=True):
        deposit.launch(cells, order.copy(), places, values, threads=len(order), device=device)
    assert results[0].tobytes() == results[1].tobytes()
    order[[70_001, 70_020]] = 1 << 41, 1 << 42
    with pytest.raises(sb.BoundsError, match="70001"):
        deposit.launch(results[0], order, places, values, threads=len(order), device="cpu")
