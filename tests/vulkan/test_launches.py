"""Launches, stages and replays on a Vulkan device, against NumPy. These run on a software driver too."""

import itertools
import math
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import samebits as sb
from samebits.backends.gpu import pacing
from samebits.backends.protocol import ArrayLayout, Geometry
from samebits.backends.vulkan import commands, dispatching
from samebits.backends.vulkan.queue import Queue
from samebits.backends.vulkan.recordings import Recording
from samebits.ir.builder import Builder
from samebits.ir.nodes import Buffer, Program
from samebits.ir.types import I64
from samebits.passes.core.lowered import ReportFault


@pytest.fixture(autouse=True)
def on_vulkan(vulkan, monkeypatch):
    """Every launch seems short, however busy the machine is."""
    monkeypatch.setattr(pacing, "time", SimpleNamespace(perf_counter=itertools.count(0, 1e-5).__next__))
    monkeypatch.setattr(commands, "_STALL_SECONDS", math.inf)
    with sb.device(vulkan):
        yield


@sb.kernel
def add(x, amount):
    x[sb.global_id()] += amount


def test_a_fault_names_the_first_launch_that_had_one():
    x = sb.zeros(10, sb.i64)
    for threads in (10, 300, 10, 11):
        add.launch(x, 1, threads=threads)
    with pytest.raises(sb.BoundsError, match=r"thread 10 of kernel `add` read x\[10\]"):
        sb.synchronize()
    x = sb.zeros(10, sb.i64)
    for _ in range(500):  # several times all the batches
        add.launch(x, 1, threads=10)
    assert x.numpy().tolist() == [500] * 10


@pytest.mark.parametrize("order", ["falling", "shuffled"])
def test_the_lowest_of_many_faulting_threads_is_recorded(vulkan, order):
    """The threads take their numbers from an array, since no test can wait for 2^45 of them."""
    numbers, b = Buffer("numbers", I64, (None,)), Builder()
    number = b.load(numbers, [b.query("global_id")])
    b.add(ReportFault(5, (b.query("turn"), number, b.op("neg", number))))
    program = Program("faulting", (numbers,), b.finish(), bounds="unchecked")
    rng, device = np.random.default_rng(0), sb.device(vulkan)
    given = np.sort(rng.integers(3 << 32, 7 << 32, 600) << rng.integers(0, 13, 600))[::-1].copy()
    given = rng.permutation(given) if order == "shuffled" else given
    memory = device.allocate(given.nbytes)
    device.upload(memory.address, given.ctypes.data, given.nbytes)
    dispatcher = device.dispatcher(program, Geometry((600,), (600,)), [ArrayLayout((600,), (8,), 16)])
    dispatcher.launch(lambda fault, _: ValueError(fault), [memory.address], None)
    with pytest.raises(ValueError) as raised:
        sb.synchronize()
    (fault,) = raised.value.args
    assert (fault.thread, fault.site, fault.operands[:2]) == (given.min(), 5, (-given.min(), 0))


def test_threads_share_the_queue(vulkan):
    totals = {}

    def count(amount):
        x = sb.zeros(10, sb.i64, device=vulkan)
        for _ in range(50):
            add.launch(x, amount, threads=10)
            x = sb.asarray(x.numpy(), device=vulkan)
        totals[amount] = x.numpy().sum()

    threads = [threading.Thread(target=count, args=(amount,)) for amount in (1, 2, 3)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert totals == {1: 500, 2: 1000, 3: 1500}


def test_arguments_beyond_the_push_constants_are_read_from_memory():
    @sb.kernel
    def gather(out, arrays):
        for array in arrays:
            out[0] += array[1]

    arrays = tuple(sb.asarray(np.array([0, 1 << power])) for power in range(40))
    out = sb.zeros(1, sb.i64)
    for _ in range(300):  # which fills a batch's room
        gather.launch(out, arrays, threads=1)
    assert out.item() == 300 * (2**40 - 1)


@sb.kernel
def rotate(x, turns):
    i = sb.global_id()
    for turn in range(turns):
        value = x[(i + 1) % len(x)]
        x[i] = value + sb.grid_reduce(sb.i64(i == turn))
        sb.grid_sync()


@pytest.mark.parametrize("turns", [0, 1, 2, 145])
def test_grid_syncs_in_a_loop(turns):
    x = sb.asarray(np.arange(9000))
    rotate.launch(x, turns, threads=len(x))
    assert np.array_equal(x.numpy(), np.roll(np.arange(9000), -turns) + turns)


@pytest.mark.parametrize("count", [1, 32, 33, 1025])
def test_a_tree_has_enough_sweeps_for_each_height(count):
    scanning.launch(x := sb.asarray(np.arange(count)), threads=count)
    assert np.array_equal(x.numpy(), np.arange(count).cumsum())


@sb.kernel
def scanning(x):
    x[sb.global_id()] = sb.grid_scan(x[sb.global_id()])


@sb.kernel
def deposit(x, cells):
    sb.atomic_add(cells, sb.global_id() % len(cells), x[sb.global_id()])


@pytest.mark.slow
def test_exact_sums_survive_ctrl_c_between_two_sweeps(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=6000) * 10.0 ** rng.integers(-30, 30, 6000)
    pushed = dispatching.Dispatcher._pushed

    def interrupted(self, encoder, words, start, sweep):
        if sweep:
            raise KeyboardInterrupt
        return pushed(self, encoder, words, start, sweep)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(dispatching.Dispatcher, "_pushed", interrupted)
        deposit.launch(x, np.zeros(3), threads=len(x))
    deposit.launch(x, cells := np.zeros(3), threads=len(x))
    assert cells.tolist() == [math.fsum(x[start::3]) for start in range(3)]


def test_a_recorded_plan_counts_its_runs_and_names_the_one_that_faults(monkeypatch):
    @sb.kernel
    def keep(history, x, run):
        history[run] = x[0]

    plays, play = [], Recording.play
    monkeypatch.setattr(Recording, "play", lambda recording: plays.append(play(recording)))
    x, history = sb.zeros(10, sb.i64), sb.zeros(500, sb.i64)
    with sb.record() as plan:
        add.launch(x, 2, threads=10)
        keep.launch(history, x, plan.iteration, threads=1)
    plan.run(times=500)
    assert history.numpy().tolist() == list(range(2, 1002, 2)) and plays
    with pytest.raises(sb.BoundsError, match=r"in run 500 of the plan, .* wrote history\[500\]"):
        plan.run(times=600)
        sb.synchronize()


def test_a_recording_waits_for_the_launch_before_it(monkeypatch):
    @sb.kernel(bounds="unchecked")
    def slow(x, start):
        value = sb.u32(start[0])
        for _ in range(20_000):
            value = value * value + 1
        x[0] = start[0] + (value == 0)  # no square is -1

    @sb.kernel(bounds="unchecked")  # so that no serial number is written between the two
    def keep(out, x):
        out[0] = x[0]

    plays, play = [], Recording.play
    monkeypatch.setattr(Recording, "play", lambda recording: plays.append(play(recording)))
    x, out = sb.zeros(1, sb.i64), sb.zeros((8, 1), sb.i64)
    with sb.record() as plan:
        for row in range(8):
            keep.launch(out[row], x, threads=1)
    for number in range(1, 6):
        slow.launch(x, sb.asarray(np.array([number])), threads=1)
        plan.run()
        assert out.numpy().ravel().tolist() == [number] * 8
    assert plays


@sb.kernel
def halve(x):
    x[sb.global_id()] //= 2


@sb.kernel
def triple(x):
    x[sb.global_id()] = 3 * x[sb.global_id()] + 1


@sb.jit
def collatz(x):
    steps = 0
    while x[0] != 1:
        if x[0] % 2:
            triple.launch(x, threads=len(x))
        else:
            halve.launch(x, threads=len(x))
        steps += 1
    return steps


def test_the_gpu_takes_the_decisions_of_loops_and_branches(monkeypatch):
    reads, read = [], Queue.read
    monkeypatch.setattr(Queue, "read", lambda *args: reads.append(args) or read(*args))
    for start, steps in ((1, 0), (2, 1), (6, 8), (27, 111), (97, 118)):
        reads.clear()
        x = sb.asarray(np.full(100, start))
        assert collatz(x).item() == steps and x.numpy().tolist() == [1] * 100
    assert len(reads) < 20  # of 237 decisions


def test_an_earlier_fault_does_not_stop_a_loop():
    x = sb.asarray(np.full(100, 6))
    add.launch(sb.zeros(10, sb.i64), 1, threads=11)
    with pytest.raises(sb.BoundsError, match="`add`"):
        collatz(x)
        sb.synchronize()
    assert x.numpy().tolist() == [1] * 100


def test_the_host_takes_those_around_loops_and_long_arms():
    def rounds(x, launch):
        while x[0] < 3000:
            if x[0] % 4 == 3:
                for _ in range(70):
                    launch(add, x, 2)
                while x[0] % 5:
                    launch(add, x, 1)
            else:
                launch(triple, x)

    def by_numpy(kernel, x, amount=None):
        x[:] = 3 * x + 1 if kernel is triple else x + amount

    def by_kernel(kernel, x, *args):
        kernel.launch(x, *args, threads=len(x))

    compiled = sb.jit(lambda x: rounds(x, by_kernel))
    for start in (3, 2, 3, 3, 5000):
        compiled(x := sb.asarray(expected := np.arange(start, start + 100)))
        rounds(expected, by_numpy)
        assert np.array_equal(x.numpy(), expected)


def test_a_kernel_that_would_not_end_is_skipped_after_a_fault():
    @sb.jit
    def endless(x, at):
        step, total = x[at[0]], at[0]
        while total != 7:
            total = (total + step) % 8
        return total

    x = sb.asarray(np.array([2, 1, 2]))
    for _ in range(3):
        assert endless(x, sb.asarray(np.array([1]))).item() == 7
        with pytest.raises(IndexError):
            endless(x, sb.asarray(np.array([4]))).item()


@pytest.mark.parametrize("most_pending", [2, 8192])
def test_a_fault_ends_a_loop_that_would_not_end(monkeypatch, most_pending):
    monkeypatch.setattr("samebits.backends.gpu.queue.MAX_PENDING", most_pending)

    @sb.jit
    def endless(x):
        while x[0] != -1:
            add.launch(x, 0, threads=len(x) + 1)

    with pytest.raises(sb.BoundsError, match=r"x\[10\]"):
        endless(sb.zeros(10, sb.i64))
        sb.synchronize()
