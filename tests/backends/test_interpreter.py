"""The reference against plain Python and NumPy, under every kind of schedule."""

import tracemalloc

import numpy as np
import pytest

import samebits as sb
from samebits.backends.reference import FORWARD, REVERSED, ReferenceDevice, ThreadSchedule, interpreter

SCHEDULES = [
    FORWARD,
    REVERSED,
    ThreadSchedule("shuffled", seed=1),
    ThreadSchedule("shuffled", staggered=True, seed=2),
]


@pytest.fixture(params=SCHEDULES, ids=str)
def reference(request, monkeypatch):
    """A default device whose batches are so narrow that small launches have several."""
    monkeypatch.setattr(interpreter, "BATCH_LANES", 256)
    with ReferenceDevice(request.param) as device:
        yield device


def tangle(n, table):
    total, a, b = 0, 0, 1
    for k in range(n % 11):
        if (n + k) % 3 == 0:
            continue
        a, b = b, a + b
        m = n + k
        while m > 1:
            if m == 40:
                return -total
            if m % 17 == 0 and table[m % 5] > 2:
                break
            m = m // 2 if m % 2 == 0 else 3 * m + 1
            total += table[m % 5]
        if total > 400 or a > 12:
            break
    return total + 1000 * a


def test_divergent_control_flow_matches_python(reference):
    helper = sb.func(tangle)

    @sb.kernel
    def run(table, out):
        i = sb.global_id()
        if i % 7 == 3:
            return
        out[i] = helper(i, table)

    table, out = [3, 1, 4, 1, 5], np.zeros(600, np.int64)
    run.launch(np.array(table), out, threads=600, group_size=48)
    assert out.tolist() == [0 if i % 7 == 3 else tangle(i, table) for i in range(600)]


def test_ids_in_short_groups(reference):
    @sb.kernel
    def ids(out):
        i, j, k = sb.global_id()
        for axis in sb.unroll(range(3)):
            out[0, axis, i, j, k] = sb.local_id(axis)
            out[1, axis, i, j, k] = sb.group_id(axis)
            out[2, axis, i, j, k] += sb.num_groups(axis) * 100 + sb.num_threads(axis)
            out[3, axis, i, j, k] = sb.lane_id()

    out = np.zeros((4, 3, 5, 7, 23), np.int64)
    ids.launch(out, threads=(5, 7, 23), group_size=(2, 3, 10))
    group, local = np.divmod(np.indices((5, 7, 23)), np.reshape((2, 3, 10), (3, 1, 1, 1)))
    assert np.array_equal(out[0], local) and np.array_equal(out[1], group)
    assert [np.unique(plane).tolist() for plane in out[2]] == [[305], [307], [323]]
    assert np.array_equal(out[3, 0], np.ravel_multi_index(local, (2, 3, 10)) % 32)


VIEWS = {
    "transposed": lambda a: a.reshape(20, 30)[:6, :4].T,
    "backwards": lambda a: a.reshape(20, 30)[11::-3, 29:17:-2],
    "unaligned": lambda a: np.ndarray((4, 6), a.dtype, a, 3, (101, 13)),
}


@pytest.mark.parametrize("source", VIEWS)
@pytest.mark.parametrize("target", VIEWS)
def test_any_strides(reference, source, target):
    @sb.kernel
    def add(x, row, y):
        i, j = sb.global_id()
        y[i, j] = x[i, j] + row[i, j]

    x, row = VIEWS[source](np.arange(600)), np.broadcast_to(np.arange(6), (4, 6))
    got, expected = np.zeros((2, 600), np.int64)
    add.launch(x, row, VIEWS[target](got), threads=(4, 6))
    VIEWS[target](expected)[...] = x + row
    assert np.array_equal(got, expected)


def test_local_arrays_start_at_zero_on_every_turn(reference):
    @sb.kernel
    def digits(out):
        i = sb.global_id()
        for turn in range(i % 3):
            counts = sb.local((2, 5), sb.i32)
            counts[turn, i % 5] += i
            out[i] += counts[0, i % 5] + 2 * counts[1, i % 5]

    out = np.zeros(500, np.int64)
    digits.launch(out, threads=500)
    assert out.tolist() == [i * (0, 1, 3)[i % 3] for i in range(500)]


def test_shared_memory_is_per_group_and_zeroed(reference):
    @sb.kernel
    def rotate(x, out):
        tile, t = sb.shared(24, sb.f32), sb.local_id()
        tile[t] += x[sb.global_id()]
        for _ in range(sb.group_id() % 4):
            sb.barrier()
            v = tile[(t + 1) % 24]
            sb.barrier()
            tile[t] = v
        out[sb.global_id()] = tile[t]

    x, out = np.arange(720, dtype=np.float32), np.zeros(720, np.float32)
    rotate.launch(x, out, groups=30, group_size=24)
    assert np.array_equal(
        out.reshape(30, 24), [np.roll(row, -(g % 4)) for g, row in enumerate(x.reshape(30, 24))]
    )


ATOMICS = {
    "add": lambda old, v: old + v,
    "sub": lambda old, v: old - v,
    "and": lambda old, v: old & v,
    "or": lambda old, v: old | v,
    "xor": lambda old, v: old ^ v,
    "min": min,
    "max": max,
    "exchange": lambda old, v: v,
    "cas": lambda old, v: v if old == v % 4 else old,
}


@sb.func
def swap_if_low_bits(array, index, value):
    return sb.atomic_cas(array, index, value % 4, value)


@pytest.mark.parametrize("op", ATOMICS)
@pytest.mark.parametrize("cells", [1, 40])
@pytest.mark.parametrize("order", ["forward", "reversed"])
def test_atomics_equal_a_serial_loop(op, cells, order):
    atomic = swap_if_low_bits if op == "cas" else getattr(sb, f"atomic_{op}")

    @sb.kernel
    def update(where, values, fetched, blind, old):
        i = sb.global_id()
        old[i] = atomic(fetched, where[i], values[i])
        atomic(blind, where[i], values[i])

    random = np.random.default_rng(0)
    where, values = random.integers(cells, size=300), random.integers(-9, 10, 300, np.int32)
    fetched, blind, old = (
        np.full(cells, 3, np.int32),
        np.full(2 * cells, 3, np.int32)[::-2],
        np.zeros(300, np.int32),
    )
    update.launch(
        where, values, fetched, blind, old, threads=300, device=ReferenceDevice(ThreadSchedule(order))
    )
    memory = [3] * cells
    for i in range(300)[:: -1 if order == "reversed" else 1]:
        assert old[i] == memory[where[i]]
        memory[where[i]] = ATOMICS[op](memory[where[i]], int(values[i]))
    assert fetched.tolist() == blind.tolist() == memory


def tree(values):
    if len(values) == 1:
        return values[0]
    split = 1 << (len(values) - 1).bit_length() - 1
    return tree(values[:split]) + tree(values[split:])


@pytest.mark.parametrize("size", [1, 5, 32, 100])
def test_collectives_follow_the_tree_with_threads_absent(reference, size):
    @sb.kernel
    def collect(x, out, ballots):
        i = sb.global_id()
        if i % 9 == 4:
            return
        v = x[i]
        out[0, i] = sb.group_reduce(v)
        out[1, i] = sb.group_scan(v)
        out[2, i] = sb.group_scan(v, exclusive=True)
        out[3, i] = sb.subgroup_reduce(v, "max")
        out[4, i] = sb.subgroup_shuffle(v, sb.lane_id() + 3)
        ballots[i] = sb.subgroup_ballot(v > 0)

    count = 333
    x = np.random.default_rng(1).standard_normal(count, np.float32)
    out, ballots = np.zeros((5, count), np.float32), np.zeros(count, np.uint32)
    collect.launch(x, out, ballots, threads=count, group_size=size)
    present = np.arange(count) % 9 != 4
    terms = np.where(present, x, np.float32(-0.0))
    for i in np.flatnonzero(present):
        start = i - i % size
        first = i - i % size % 32
        lanes = [j for j in range(first, min(first + 32, start + size, count)) if present[j]]
        expected = [
            tree(terms[start : start + size]),
            tree(terms[start : i + 1]),
            tree(terms[start:i]) if i > start else 0.0,
            x[lanes].max(),
            x[i + 3] if i + 3 in lanes else 0.0,
        ]
        assert out[:, i].tobytes() == np.array(expected, np.float32).tobytes()
        assert ballots[i] == sum(1 << j - first for j in lanes if x[j] > 0)


def test_the_first_fault_is_by_global_id_and_the_launch_completes(reference):
    @sb.kernel(bounds="unchecked")
    def faults(x, out):
        i, j = sb.global_id()
        out[i, j] = 1
        if i == 1:
            out[i, j] += x[-1 - j]
        if i == 0 and j >= 70:
            out[i, j] += x[j]
            x[j + 1] = 5

    out = np.zeros((9, 99), np.int64)
    with pytest.raises(sb.BoundsError, match=r"thread \(0, 70\) of kernel `faults` read x\[70\]"):
        faults.launch(np.ones(3, np.int64), out, threads=out.shape)
    assert (out == 1).all()


def test_ghost_cells_and_empty_arrays_read_as_zero(reference):
    @sb.kernel(bounds="zero")
    def shift(x, empty, out):
        i = sb.global_id()
        out[i] = x[i - 1] + empty[i] + sb.atomic_add(empty, 0, 1)

    out = np.full(3, -1)
    shift.launch(np.arange(5, 9), np.zeros(0, np.int64), out, threads=8)
    assert out.tolist() == [0, 5, 6]


def test_assert_and_print(capsys):
    @sb.kernel
    def talk(x):
        i = sb.global_id()
        print(i, x[i], f"{x[i]:.3f}", x[i] > 1)
        assert i != 1, "not one"

    with pytest.raises(sb.LaunchError, match=r"thread 1 of kernel `talk`: .*not one"):
        talk.launch(np.array([0.1, 2], np.float32), threads=2, device="reference")
    assert capsys.readouterr().out == "0 0.1 0.100 False\n1 2.0 2.000 True\n"


def test_memory_does_not_grow_with_threads():
    @sb.kernel
    def count(total):
        scratch = sb.local(64, sb.i64)
        scratch[sb.global_id() % 64] = 1
        sb.atomic_add(total, 0, scratch[0])

    total = np.zeros(1, np.int64)
    tracemalloc.start()
    count.launch(total, threads=1 << 22, device="reference")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total[0] == 1 << 16 and peak < 24 << 20
