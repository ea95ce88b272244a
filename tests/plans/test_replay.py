"""Running plans: their bytes, their errors and their lifetimes."""

import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest
from plans.plan_kernels import add_groups, mix, put, rotate, tally

import samebits as sb


def random_calls(seed, memory, cells, size, iteration):
    """Calls on overlapping views of `memory`. Each call is free of races within itself."""
    rng = np.random.default_rng(seed)

    def view(row):
        start, step = rng.integers(0, size), rng.integers(1, 3)
        return memory[row, start::step][:size]

    for kind in rng.integers(0, 10, 14):
        source, target = map(view, rng.permutation(len(memory))[:2])
        if kind == 0:
            target[:] = source
        elif kind == 1:
            target[: size // 3] = 7
        elif kind == 2:
            add_groups.launch(source, target, threads=size, group_size=64)
        elif kind == 3:
            rotate.launch(target, threads=size)
        elif kind == 4:
            tally.launch(source, cells, threads=size)
        else:
            mix.launch(source, target, iteration if kind % 2 else 5, threads=size)


def start(size):
    return np.random.default_rng(0).integers(0, 99, (5, 3 * size)), np.zeros(3)


@pytest.mark.slow
@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("barriers", ["always", "hazard", "coarse"])
def test_random_plans_give_the_bytes_of_their_calls(device, barriers, fuse):
    cases = [(seed, 100, 3) for seed in range(4)] + [(4, 20_000, 21)] * (device != "reference")
    for seed, size, times in cases:
        expected = [sb.asarray(array, device="cpu") for array in start(size)]
        for run in range(-1, times - 1):
            random_calls(seed, *expected, size, run + 2**40)
        arrays = [sb.asarray(array, device=device) for array in start(size)]
        with sb.record(device, barriers, fuse) as plan:
            random_calls(seed, *arrays, size, plan.iteration)
        assert sb.fingerprint(*arrays) == sb.fingerprint(*start(size))
        plan.run(times, start=2**40 - 1)
        assert sb.fingerprint(*arrays) == sb.fingerprint(*expected), seed


def test_the_reference_shows_a_missing_edge():
    def outcome(drops_an_edge):
        a, b, c = np.ones((3, 4), np.int64)
        with sb.record("reference") as plan:
            mix.launch(a, b, 1, threads=4)
            mix.launch(b, c, 1, threads=4)
        if drops_an_edge:
            plan._predecessors[1].clear()
        plan.run(10)
        return c.tolist()

    assert outcome(drops_an_edge=True) != outcome(drops_an_edge=False)


@pytest.mark.parametrize("fuse", [False, True])
def test_independent_launches_that_share_the_workers(device, fuse):
    rows = sb.zeros((40, 3000), sb.i64, device=device)
    with sb.record(sb.device("cpu", workers=16) if device == "cpu" else device, fuse=fuse) as plan:
        for number, row in enumerate(rows):
            put.launch(row, number, threads=3000)
            add_groups.launch(row, row, threads=3000, group_size=64)
    plan.run(2)
    sizes = np.where(np.arange(3000) < 2944, 64, 56)
    assert np.array_equal(rows, [n + n * sizes * (n % 5 > 0) for n in range(40)])


@sb.func
def spread(i, current):
    return max(current[i], current[max(i - 1, 0)])


@pytest.mark.parametrize("fuse", [False, True])
def test_primitives_fixpoints_and_host_arrays_are_read_at_each_run(device, fuse):
    x, scale, product, copied = np.zeros((8, 8)), np.ones(()), np.zeros((8, 8)), sb.zeros(2, device=device)
    with sb.record(device, fuse=fuse) as plan:
        sb.ops.matmul(x, x, out=product)
        total = sb.ops.sum(product)
        settled = sb.fixpoint(spread, x[0])
        copied[0], copied[1] = total, scale
    assert isinstance(total, sb.Array)
    assert total.item() == 0
    for turn in (1, 4):
        x[...], scale[...] = np.arange(64).reshape(8, 8) % (turn + 2), turn
        plan.run()
        assert np.array_equal(product, x @ x)
        assert copied.tolist() == [(x @ x).sum(), turn]
        assert np.array_equal(settled.state, np.maximum.accumulate(x[0]))
        assert (settled.passes, settled.converged) == (3, True)


@pytest.mark.parametrize("fuse", [False, True])
def test_a_fault_names_the_first_call_and_its_run(device, fuse):
    @sb.kernel
    def mark(x, at):
        x[at + sb.global_id()] = 1

    a, b = sb.zeros(40, device=device), sb.zeros(40, device=device)
    with sb.record(device, "coarse", fuse) as plan:
        a[:] = 0
        mark.launch(a, plan.iteration, threads=2)
        mark.launch(b, plan.iteration, threads=2)
    for _ in range(2):
        with pytest.raises(
            sb.BoundsError, match=r"in run 39 of the plan, at call 1 \(`mark`\): thread 1 .* x\[40\]"
        ):
            plan.run(100, start=2)
            sb.synchronize()
        plan.run(3)
        sb.synchronize()


INTERRUPTED = """
import signal, sys, threading
import samebits as sb

x = sb.zeros(4, device=sys.argv[1])
with sb.record() as plan:
    x[:] = 1
plan.run(100)
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
try:
    plan.run(10**15)
except KeyboardInterrupt:
    x[:] = 0
    plan.run()
    print(x.tolist())
"""


def test_ctrl_c_stops_a_long_replay(device):
    done = subprocess.run(
        [sys.executable, "-c", INTERRUPTED, device], capture_output=True, text=True, timeout=60
    )
    assert done.stdout == "[1.0, 1.0, 1.0, 1.0]\n", done.stderr


def test_a_plan_keeps_its_arrays_alive_and_then_lets_go():
    source, target = np.full(4, 2), np.zeros(4, np.int64)
    alive = weakref.ref(source)
    with sb.record() as plan:
        mix.launch(source, target, 0, threads=4)
    del source
    gc.collect()
    plan.run()
    assert target.tolist() == [2] * 4
    del plan
    assert alive() is None


def test_a_profile_times_each_call_and_changes_nothing(device):
    x = sb.arange(100, device=device)
    with sb.record() as plan:
        mix.launch(x, x, plan.iteration, threads=100)
        sb.ops.sum(x)
    profile = plan.profile()
    assert [(call.name, call.seconds > 0) for call in profile] == [("mix", True), ("sum", True)]
    assert "1: sum, line" in str(profile)
    assert np.array_equal(x, np.arange(100))


def test_a_plan_runs_inside_another_and_under_the_checker():
    x = np.zeros(4, np.int64)
    with sb.record() as inner:
        mix.launch(x, x, inner.iteration, threads=4)
    with sb.record() as outer:
        inner.run(2, start=1)
    outer.run()
    assert (len(outer), x.tolist()) == (1, [6] * 4)
    with sb.record() as racy:
        mix.launch(x[::-1], x, 0, threads=4)
    with pytest.raises(sb.CheckError), sb.checking():
        racy.run()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda plan, x: x.numpy(), "a recorded call writes, and that call has not run"),
        (lambda plan, x: np.asarray(x[2:]), "has not run"),
        (lambda plan, x: sb.fingerprint(x), "has not run"),
        (lambda plan, x: float(sb.ops.sum(x)), "has not run"),
        (lambda plan, x: sb.ops.nonzero(x), "whose size depends on the data cannot be recorded"),
        (
            lambda plan, x: put.launch(np.zeros(1), 0, threads=1, device="reference"),
            "but the plan is for cpu",
        ),
        (lambda plan, x: sb.record().__enter__(), "another plan is being recorded"),
        (lambda plan, x: plan.run(), "still being recorded"),
        (lambda plan, x: plan.iteration * 0.5, "has no value until the plan runs"),
        (lambda plan, x: x.fill(plan.iteration), "has no value until the plan runs"),
    ],
)
def test_a_mistake_while_recording_is_named_and_ends_the_recording(mistake, message):
    x = sb.zeros(4, sb.i64)
    with pytest.raises(sb.LaunchError, match=message) as caught, sb.record("cpu") as plan:
        put.launch(x, 1, threads=4)
        mistake(plan, x)
    assert caught.value.where.file == __file__
    put.launch(x, 2, threads=4)
    assert x.tolist() == [2] * 4
    with pytest.raises(sb.LaunchError, match="its recording failed"):
        plan.run()
    with pytest.raises(sb.LaunchError, match="has no value"):
        put.launch(x, plan.iteration, threads=4)


def test_bad_counts_and_unlike_groups_are_refused():
    x = np.zeros(128, np.int64)
    with sb.record() as plan:
        pass
    for times in (-1, 2.0, 2**70):
        with pytest.raises(sb.LaunchError, match=r"times=.* is not valid"):
            plan.run(times)
    with (
        pytest.raises(sb.LaunchError, match="groups of 64 threads and `add_groups` of 32"),
        sb.record(fuse=True),
    ):
        for size in (32, 64):
            add_groups.launch(x, x, threads=128, group_size=size)


def test_a_check_inside_a_recording_does_not_judge_data_that_is_not_there_yet():
    x, y = sb.zeros(4, sb.i64), sb.zeros(4, sb.i64)
    with pytest.raises(sb.LaunchError, match="has not run"), sb.record(), sb.checking():
        put.launch(x, 1, threads=4)
        mix.launch(x, y, 0, threads=4)


@pytest.mark.parametrize("use", [lambda n: -n, lambda n: n >> 1, lambda n: 2 // n, lambda n: np.int64(2) * n])
def test_no_operator_takes_the_iteration(use):
    with pytest.raises(sb.LaunchError, match="no value until"), sb.record() as plan:
        use(plan.iteration)


def test_an_array_made_from_a_list_is_filled_at_each_run(device):
    total = sb.zeros(2, device=device)
    with sb.record(device=device) as plan:
        fresh = sb.asarray([1.0, 2.0])
        fresh *= 2
        total += fresh
    plan.run(3)
    assert total.tolist() == [6, 12]
