"""Exact sums in ledgers that have no room for every limb, against `math.fsum`."""

import math
import re
import time

import numpy as np
import pytest
from backends.test_code import launch_of
from device_names import compiled_devices

import samebits as sb
from samebits.backends import scratch
from samebits.backends.cpu import pressure
from samebits.backends.cpu.jobs import CpuLaunch
from samebits.backends.cpu.targets import cpu_for
from samebits.backends.cuda.compiler import compile_launch
from samebits.backends.reference import sums
from samebits.passes.grid.add_counts import most_adds
from samebits.system import limits

CELLS = 200_000  # too many for every limb


def wild(shape, seed=0):
    rng = np.random.default_rng(seed)
    return rng.choice([-1, 1], shape) * 10.0 ** rng.uniform(-300, 300, shape)


def sums_by_cell(index, values, start):
    terms = {}
    for cell, value in zip(index.ravel().tolist(), values.ravel().tolist(), strict=True):
        terms.setdefault(cell, [start[cell]]).append(value)
    expected = start.copy()
    expected[list(terms)] = list(map(math.fsum if start.itemsize == 8 else sum_to_odd, terms.values()))
    return expected


def sum_to_odd(terms):
    """Rounding this to f32 is like rounding the exact sum."""
    total = math.fsum(terms)
    error = math.fsum([*terms, -total])
    is_odd = np.float64(total).view(np.int64) & 1
    return total if is_odd or not error else math.nextafter(total, error * math.inf)


@sb.kernel
def scatter_pairs(index, values, first, second):
    i = sb.global_id()
    for k in range(2):
        sb.atomic_add(first, index[i, k], values[i, k])
        sb.atomic_add(second, index[i, k + 2], values[i, k + 2])


@pytest.mark.parametrize("spread", [3, 5000, CELLS])
@pytest.mark.parametrize("workers", [1, 2, 7])
def test_outliers_that_crowd_into_few_cells_or_each_take_a_node(device, workers, spread):
    if device != "cpu" and workers > 1:
        pytest.skip("only the CPU has workers")
    index = np.random.default_rng(1).integers(0, spread, (10_000, 4))
    values, cells = wild(index.shape), wild(CELLS, 2)
    index[5000:, :3], values[5000:, :3] = index[:5000, :3], -values[:5000, :3]  # the largest mostly cancel
    for _ in range(2):  # the second finds the ledger clean
        expected = sums_by_cell(index, values, cells)
        place = sb.device("cpu", workers=workers) if device == "cpu" else device
        scatter_pairs.launch(index, values, cells, cells, threads=len(index), device=place)
        assert cells.tobytes() == expected.tobytes()


def test_each_grid_phase_reuses_the_nodes(device):
    @sb.kernel
    def steps(values, cells):
        for turn in range(len(values)):
            sb.atomic_add(cells, sb.global_id(), values[turn, sb.global_id()])
            sb.grid_sync()

    values, cells = wild((30, 2000)), np.zeros(CELLS)
    steps.launch(values, cells, threads=2000, device=device)
    assert np.array_equal(cells[:2000], np.add.accumulate(values)[-1])


def test_the_count_of_adds_is_an_upper_bound():
    @sb.kernel(bounds="unchecked")
    def adds(stencil, either, open_ended, by_shape, n):
        for i in range(-1, 2):
            for j in range(3):
                sb.atomic_add(stencil, i + j + 1, 1.0)
        sb.atomic_add(either, 0, 1.0)
        if n:
            sb.atomic_add(either, 1, 1.0)
        for i in range(n):
            sb.atomic_add(open_ended, i, 1.0)
        for i in range(1, len(stencil)):
            sb.atomic_add(by_shape, i, 1.0)

    program, *_ = launch_of(adds, *np.zeros((4, 9)), 1, threads=1)
    for shapes, by_shape in ({}, math.inf), ({program.parameters[0]: (90,)}, 89):
        counts = {buffer.name: count for buffer, count in most_adds(program, shapes).items()}
        assert counts == {"stencil": 9, "either": 2, "open_ended": math.inf, "by_shape": by_shape}


@sb.kernel
def scatter(index, values, cells):
    i = sb.global_id()
    sb.atomic_add(cells, index[i], values[i])


@sb.kernel
def push(offsets, index, values, cells):
    row = sb.global_id()
    for k in range(offsets[row], offsets[row + 1]):
        sb.atomic_add(cells, index[k], values[k])
    values[row] *= 2
    sb.grid_sync()


@pytest.mark.parametrize("updates", [1000, 4_000_000, 400_000_000])
def test_a_gpus_ledger_has_48_bytes_a_cell_whatever_the_adds(updates):
    cells, index, values = np.zeros(4_000_000), np.zeros(9, int), np.zeros(9)
    for kernel, *args in (scatter, index, values), (push, index, index, values):
        on_gpu = compile_launch(*launch_of(kernel, *args, cells, threads=updates), 90)
        assert on_gpu.stage_memory.ledgers.nbytes < 48 * len(cells)
        assert re.search(r"atom\S*\.add\.f64", on_gpu.ptx)


@pytest.mark.parametrize("workers", [1, 2, 3, 16, 64])
def test_a_cpus_ledger_has_48_bytes_a_cell_and_25_an_update(workers):
    cells = np.zeros(4_000_000)
    launch = launch_of(scatter, np.zeros(9, int), np.zeros(9), cells, threads=len(cells))
    assert CpuLaunch(*launch, cpu_for(None), workers).ledgers.nbytes < (48.2 + 25) * len(cells)
    busy = launch_of(scatter, np.zeros(9, int), np.zeros(9), cells[:700_000], threads=1 << 28)
    assert CpuLaunch(*busy, cpu_for(None), workers).ledgers.dense_bytes * 2 / 3 < 48.2 * 700_000


@compiled_devices
def test_phases_are_repeated_when_nodes_run_out_and_take_effect_once(device, monkeypatch):
    @sb.kernel
    def steps(counts, index, values, seen, visits, wide, same, tame):
        row, carried = sb.global_id(), 1.0
        for turn in range(2):
            for k in range(counts[row]):
                if k % 2:
                    sb.atomic_add(wide, index[row, k], values[row, k] * carried)
                else:
                    sb.atomic_add(same, index[row, k], values[row, k] * carried)
            sb.atomic_add(tame, index[row, 0], 0.25)
            sb.atomic_add(visits, row % 3, 1)
            values[row, 0] = -values[row, 0]
            carried *= 2 + row % 2 * 2
            seen[turn, row] += sb.grid_reduce(counts[row])

    lay_out, lay_outs = scratch.Ledgers.lay_out, []

    def like_a_gpu(ledgers, copies_for, pays_on_touch):
        lay_out(ledgers, copies_for, pays_on_touch=False)
        lay_outs.append(ledgers.nbytes)

    monkeypatch.setattr(scratch, "_SMALL_ROOM_BYTES", 0)
    monkeypatch.setattr(scratch.Ledgers, "lay_out", like_a_gpu)
    rng, rows = np.random.default_rng(3), 600
    counts, index, values = rng.integers(0, 40, rows), rng.integers(0, 1500, (rows, 40)), wild((rows, 40))
    index[:200] &= -128  # these all have one key
    seen, visits, cells, tame = np.zeros((2, rows), int), np.zeros(3, int), wild(1500, 4), np.zeros(1500, "f")
    taken, first = np.arange(40) < counts[:, None], values.copy()
    second = first * (2 + np.arange(rows) % 2 * 2)[:, None] * np.r_[-1, [1] * 39]
    expected = sums_by_cell(index[taken], second[taken], sums_by_cell(index[taken], first[taken], cells))
    place = sb.device("cpu", workers=2) if device == "cpu" else device
    steps.launch(counts, index, values, seen, visits, cells, cells, tame, threads=rows, device=place)
    assert cells.tobytes() == expected.tobytes()
    assert np.array_equal(tame, np.bincount(index[:, 0], minlength=1500) / 2)
    assert np.array_equal(values, first) and (seen == counts.sum()).all() and (visits == 400).all()
    assert max(lay_outs) < 3 * 2 * 60 * 1500  # which has room for a fraction of the outliers


def test_the_reference_merges_its_terms(monkeypatch):
    monkeypatch.setattr(sums, "_LEAST_BYTES_TO_MERGE", 100)
    index, values = np.arange(4000).reshape(-1, 4) % 7, wild((1000, 4))
    values[index == 5], cells = 0, np.full(7, -0.0)
    expected = sums_by_cell(index, values, cells) + 0.0
    scatter_pairs.launch(index, values, cells, cells, threads=len(index), device="reference")
    assert cells.tobytes() == expected.tobytes()


@pytest.mark.parametrize("is_recorded", [False, True])
def test_a_launch_that_exhausts_memory_is_an_error_and_leaves_no_trace(is_recorded, monkeypatch):
    @sb.kernel
    def deposit(gate, cells):
        sb.atomic_add(cells, sb.global_id(), 1e-40)
        while sb.atomic_add(gate, 0, 0) == 0:
            sb.atomic_add(cells, 0, 0.0)

    def run():
        deposit.launch(gate, cells, threads=100_000, device=sb.device("cpu", workers=3))

    gate, cells = np.zeros(1, np.int64), np.zeros(CELLS)
    if is_recorded:
        with sb.record(sb.device("cpu", workers=3)) as plan:
            run()
        run = plan.run
    with monkeypatch.context() as patch, pytest.raises(sb.DeviceError, match="out of memory"):
        patch.setattr(pressure, "available_bytes", lambda: 0)
        patch.setattr(pressure, "_recently_available", lambda _: 0)
        run()
    gate[0] = 1
    run()
    assert np.array_equal(cells, 1e-40 * (np.arange(CELLS) < 100_000))


def test_a_containers_limit_counts(tmp_path, monkeypatch):
    for name, text in {
        "meminfo": "MemTotal: 9000 kB\nMemAvailable: 3000 kB\nSwapFree: 1000 kB\nHugePages_Total: 0\n",
        "stat": "anon 300\nfile 5000\nshmem 100\n",
    }.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(limits, "_MEMORY_INFO", tmp_path / "meminfo")
    monkeypatch.setattr(limits, "_CONTROL_GROUPS", [(tmp_path / "max", tmp_path / "stat", ("anon", "shmem"))])
    for limit, available in (("max", 4000 * 1024), ("1000", 600)):
        (tmp_path / "max").write_text(limit + "\n")
        assert limits.available_bytes() == available


@pytest.mark.parametrize("controllers", ["", "memory"])
def test_a_batch_jobs_limit_counts(controllers, tmp_path, monkeypatch):
    """Outside a container, the limit is on the process's own control group, or on one above it."""
    for group, limit in (("", "max"), ("job", "1000"), ("job/step", "5000"), ("other", "400")):
        (tmp_path / group).mkdir(exist_ok=True)
        (tmp_path / group / "max").write_text(limit)
        (tmp_path / group / "stat").write_text("anon 300\n")
    (tmp_path / "groups").write_text(f"2:cpu,cpuacct:/other\n1:{controllers}:/job/step\n")
    monkeypatch.setattr(limits, "_GROUPS_FILE", tmp_path / "groups")
    monkeypatch.setattr(limits, "_CONTROL_GROUPS", [(tmp_path / "max", tmp_path / "stat", ("anon",))])
    assert limits.available_bytes() == 700


def test_a_gpu_gives_a_large_ledger_back(cuda):
    cells, pool = sb.zeros(1 << 24, device=cuda), sb.device(cuda).queue.pool
    index, values = sb.arange(1 << 20, device=cuda), sb.full(1 << 20, 1e-99, device=cuda)
    time.sleep(1.5)  # so that this launch is not one of a series
    before = pool.take_peak_bytes()[1]
    scatter.launch(index, values, cells, threads=1 << 20)
    peak, after = pool.take_peak_bytes()
    assert 24 * len(cells) < peak - before < 49 * len(cells) and after <= before
    assert cells[999].item() == 1e-99


def test_a_gpus_plan_gives_its_ledger_back_and_finds_another(cuda, monkeypatch):
    monkeypatch.setattr(scratch, "_LEAST_HASHED_CELLS", math.inf)
    count, pool = 1 << 22, sb.device(cuda).queue.pool
    index, values = np.arange(3000) % 1000, wild(3000)
    cells, given = sb.zeros(count, sb.f64, device=cuda), [sb.asarray(x, device=cuda) for x in (index, values)]
    with sb.record() as plan:
        scatter.launch(*given, cells, threads=3000)
    before, others, expected = pool.take_peak_bytes()[1], [], np.zeros(1000)
    for _ in range(2):
        for _ in range(3):
            plan.run()
            expected = sums_by_cell(index, values, expected)
        time.sleep(1.5)
        assert pool.take_peak_bytes()[1] < before + 1e6
        others.append(sb.full(count, 7.0, sb.f64, device=cuda))  # where the ledger was
        before += 8 * count
    assert cells[:1000].numpy().tobytes() == expected.tobytes()
    assert all(sb.ops.sum(other).item() == 7 * count for other in others)


@pytest.mark.parametrize("updates", [1000, 1_000_000])
def test_the_ledger_of_a_huge_array_follows_the_updates(updates):
    cells = np.lib.stride_tricks.as_strided(np.zeros(1), (1 << 30,), (8,))  # never read
    launch = launch_of(scatter, np.zeros(9, int), np.zeros(9), cells, threads=updates)
    on_gpu, on_cpu = compile_launch(*launch, 90).stage_memory, CpuLaunch(*launch, cpu_for(None), 2)
    assert on_gpu.work_bytes + on_gpu.ledgers.nbytes < 100 * updates + 100_000
    assert on_cpu.needs.total < 150 * updates + 100_000


@compiled_devices
@pytest.mark.parametrize(("dtype", "workers"), [("f8", 2), ("f4", 64)])
def test_few_adds_to_a_large_array_share_a_hash_table(device, dtype, workers):
    @sb.kernel(bounds="zero")
    def rows(index, values, first, second):
        i = sb.global_id()
        for turn in range(2):
            sb.atomic_add(second, index[i, turn], values[i, turn])
            sb.grid_sync()
        sb.atomic_add(first, index[sb.num_threads() - 1 - i, 0], values[i, 0])
        sb.atomic_add(second, index[i, 0], -values[i, 0])

    rng, count, length = np.random.default_rng(5), 6000, 1 << 21
    index = rng.integers(0, length, (count, 2))
    index[:3000] >>= 14  # these crowd together
    index[3000:5000] &= -4096
    index[-1] = length  # and these are dropped
    scales = rng.integers(-100, 100, (count, 2, 2)) * (9 if dtype == "f8" else 1)
    values = np.ldexp(rng.standard_normal(scales.shape), scales).astype(dtype)
    cells = np.full((length, 3 if dtype == "f4" else 2), 0.1, dtype)[:, :2]
    expected, numbers = np.full(2 * length + 2, 0.1, dtype), 2 * index[..., None] + np.arange(2)
    last = np.r_[numbers[::-1, 0], numbers[:, 0]], np.r_[values[:, 0], -values[:, 0]]
    for phase in (numbers[:, 0], values[:, 0]), (numbers[:, 1], values[:, 1]), last:
        expected = sums_by_cell(*phase, expected)
    place = sb.device("cpu", workers=workers) if device == "cpu" else device
    rows.launch(index, values, cells, cells, threads=count, device=place)
    assert cells.tobytes() == expected[:-2].tobytes()
    launch = launch_of(rows, index, values, cells, cells, threads=count)
    assert CpuLaunch(*launch, cpu_for(None), workers).facts.hashed_sums == (True, True)
