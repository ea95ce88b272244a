"""What every rank must see: errors, messages, memory and files.

`mpiexec -n 3 python behaviour.py DEVICE FOLDER` runs each check, and fails if any does.
"""

import contextlib
import io
import sys
import time
import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np
from cases import distributed, plain, smooth, wild
from mpi4py import MPI

import samebits as sb
from samebits.dist import team
from samebits.dist.transfers import Transfer

WORLD = MPI.COMM_WORLD
IS_LAST = WORLD.rank == WORLD.size - 1


def failure(kind, function, *args, **keywords):
    """The message of the error that a call raises, which must be the same on every rank."""
    try:
        function(*args, **keywords)
    except kind as error:
        assert len(set(WORLD.allgather(str(error)))) == 1
        return str(error)
    raise AssertionError(f"{function} raised no {kind.__name__}")


def copy_rows(u, v, read, write, first):
    i, j = sb.global_id()
    if i >= first:
        assert read != 99, "no such shift"
        v[i + write, j] = u[i + read, j]


shifted, shifted_quietly = sb.kernel(copy_rows), sb.kernel(copy_rows, bounds="zero")


def check_faults_are_those_of_one_process():
    def launch(u, arguments, threads):
        shifted.launch(u, u.copy(), *arguments, threads=threads)
        sb.synchronize()

    x = wild(30, 9)
    for kind, arguments, threads in (
        (sb.BoundsError, (1, 0, 0), (30, 9)),
        (sb.BoundsError, (0, 0, 17), (30, 10)),
        (sb.BoundsError, (0, 0, 0), (33, 9)),
        (sb.LaunchError, (99, 0, 21), (30, 9)),
    ):
        messages = [failure(kind, launch, u, arguments, threads) for u in (sb.asarray(x), distributed(x))]
        assert messages[0] == messages[1], messages


def check_rows_out_of_reach():
    u, v = distributed(wild(30, 9)), sb.dist.zeros((30, 9), sb.f32)
    for kernel in (shifted, shifted_quietly):
        for first in (2, 10, 22):  # an edge's fault comes before the interior's, although it runs later
            u.fill(1)
            message = failure(sb.BoundsError, kernel.launch, u, v, -2, 0, first, threads=u.shape)
            assert f"thread ({first}, 0) of kernel `copy_rows` read u[{first - 2}, 0]" in message
            assert "halo=2" in message and "v[i + write, j] = " in message
        assert "only its own row" in failure(sb.BoundsError, kernel.launch, u, v, 0, -1, 25, threads=u.shape)
    shifted_quietly.launch(u, v, 1, 0, 0, threads=u.shape)
    assert v.numpy().sum(axis=1).tolist() == [9] * 29 + [0]


@sb.kernel
def follow(rows, u, v):
    i = sb.global_id()
    if rows[i] >= 0:
        v[i] = u[rows[i]]


def check_a_launch_that_went_well_can_fault_later():
    rows, u, v = np.arange(30), sb.dist.zeros(30), sb.dist.zeros(30)
    for _ in range(3):
        follow.launch(rows, u, v, threads=30)
    rows[28] = 5
    assert "thread 28 " in failure(sb.BoundsError, follow.launch, rows, u, v, threads=30)


def check_a_large_launch_in_bands():
    x = np.random.default_rng(0).random((1700, 1000), np.float32)
    with sb.device("cpu", workers=1) if sb.device().on_host else sb.device():
        pairs = [[make(x), make(x)] for make in (plain, distributed)]
        for step in range(4):
            time.sleep(0.01 * (WORLD.rank == step))  # the others start without it
            for pair in pairs:
                smooth.launch(*pair, threads=x.shape)
                pair.reverse()
        assert sb.fingerprint(pairs[0][0]) == sb.fingerprint(pairs[1][0])


@sb.kernel
def rolled(u, v):
    i = sb.global_id()
    v[i] = u[(i - 1) % len(u)]


def check_only_a_periodic_array_wraps():
    x, v = np.arange(10.0), sb.dist.zeros(11)
    assert "periodic=True" in failure(sb.BoundsError, rolled.launch, distributed(x), v, threads=10)
    rolled.launch(distributed(x, periodic=True), v, threads=11)
    assert v.numpy().tolist() == [9, *range(10)]


@sb.kernel
def forbidden(u, table, which: sb.Const):
    i = sb.global_id()
    if which == "write to `table`":
        table[i] = u[i]
    elif which == "atomic_max":
        sb.atomic_max(table, 0, u[i])
    elif which == "old value":
        u[i] = sb.atomic_add(table, 0, 1)
    elif which == "across the grid":
        sb.grid_sync()
    else:
        u[i] = sb.local_id()


def check_refusals():
    u, table = sb.dist.zeros(8, sb.i64), np.zeros(8, np.int64)
    for which in ("write to `table`", "atomic_max", "old value", "across the grid", "groups"):
        assert which in failure(sb.LaunchError, forbidden.launch, u, table, which, threads=8)
    assert "groups=" in failure(sb.LaunchError, rolled.launch, u, u, groups=1)
    assert ".gather()" in failure(sb.LaunchError, sb.ops.sort, u)
    assert "no indexing" in failure(sb.LaunchError, lambda: u[0])
    for options in (
        {"halo": -1},
        {"halo": 1.0},
        {"periodic": (True, False)},
        {"dtype": object},
        {"comm": 3},
    ):
        failure(sb.LaunchError, sb.dist.zeros, 8, **options)
    assert "no axis" in failure(sb.LaunchError, distributed, np.zeros(()))
    for operate in (lambda u: u == u, lambda u: u**2, abs, np.sum):
        assert "no indexing, operators" in failure(sb.LaunchError, operate, sb.dist.zeros(3))
    assert "cannot have a structured dtype" in failure(sb.LaunchError, distributed, np.zeros(3, "f4,i4"))
    assert "rank 0 has None" in failure(sb.LaunchError, sb.dist.distribute, None)
    with sb.record():
        assert "cannot record" in failure(sb.LaunchError, rolled.launch, u, u, threads=8)


def check_a_mistake_on_one_rank():
    if WORLD.size == 1:
        return
    u, v = sb.dist.zeros((30, 9), sb.f32), sb.dist.zeros((30, 9), sb.f32)
    shifted.launch(u, v, 0, 0, 0, threads=(30, 9))  # so that the others are on the warm path
    for call in (
        lambda: sb.dist.zeros(8 + IS_LAST),
        lambda: shifted.launch(u, v, 0, 0, 0, threads=(30 - IS_LAST, 9)),
        lambda: shifted.launch(*((v, u) if IS_LAST else (u, v)), 0, 0, 0, threads=(30, 9)),
        lambda: sb.ops.sum(u, axis=int(IS_LAST)),
        lambda: u.gather() if IS_LAST else sb.fingerprint(u),
    ):
        assert f"but rank {WORLD.size - 1} is at" in failure(sb.LaunchError, call)
    assert "(9,)" in failure(sb.LaunchError, sb.dist.distribute, np.zeros(8 + IS_LAST))
    assert "`str`" in failure(
        sb.LaunchError, shifted.launch, u, v, "1" if IS_LAST else 0, 0, 0, threads=(30, 9)
    )
    assert sb.ops.sum(u).item() == 0


@sb.kernel
def weigh(u, weights, scale, total):
    i = sb.global_id()
    u[i] = weights[i] * scale[0] + scale[1]
    sb.atomic_add(total, 0, u[i])


@sb.kernel
def look_up(u, table, offset):
    u[sb.global_id()] = table[sb.global_id()] + offset


@sb.func
def capped(i, current, cap):
    return min(current[i] + 1, cap)


def check_values_that_differ_between_ranks():
    if WORLD.size == 1:
        return
    u, ones, odd = sb.dist.zeros(8), np.ones(8), float(IS_LAST)

    @sb.kernel
    def captures(u):
        u[sb.global_id()] = odd

    @sb.kernel
    def constant(u, value: sb.Const):
        u[sb.global_id()] = value

    for table in (np.zeros(8), np.zeros(50_001, np.int8), sb.zeros(10_000)):
        for _ in range(3):
            look_up.launch(u, table, 0.0, threads=8)
        assert "`offset` is 0.0, but on rank" in failure(
            sb.LaunchError, look_up.launch, u, table, -0.0 if IS_LAST else 0.0, threads=8
        )
        table[len(table) - 1] = odd
        assert "`table` has the" in failure(sb.LaunchError, look_up.launch, u, table, 0.0, threads=8)
    for words, call in (
        ("`scale", lambda: weigh.launch(u, ones, (1.0, np.float32(odd)), np.zeros(1), threads=8)),
        ("`total`", lambda: weigh.launch(u, ones, (1.0, 1.0), np.full(1, odd), threads=8)),
        ("captures", lambda: captures.launch(u, threads=8)),
        ("constants", lambda: constant.launch(u, odd, threads=8)),
        ("`value` is 0.0", lambda: u.fill(odd)),
        ("`b`", lambda: sb.ops.dot(u, ones + odd)),
        ("`b`", lambda: sb.ops.dot(u, [1.0] * 7 + [odd])),
        ("exclusive=True", lambda: sb.ops.scan(u, exclusive=IS_LAST)),
        ("`args", lambda: sb.fixpoint(capped, u, (odd,))),
        ("tol=1.0", lambda: sb.fixpoint(capped, u, (1.0,), tol=odd)),
        ("the path", lambda: sb.dist.load(f"{odd}.npy")),
    ):
        assert words in failure(sb.LaunchError, call), words
    assert not u.numpy().any()


def check_equal_values_may_be_laid_out_differently():
    u, table = sb.dist.zeros(8), np.arange(10_000.0)
    look_up.launch(u, table[::-1].copy()[::-1] if IS_LAST else table, np.nan, threads=8)
    assert np.isnan(u.numpy()).all()


@sb.kernel
def increment(u):
    u[sb.global_id()] += 1


def check_halos_move_only_when_stale_and_read():
    u, v = sb.dist.zeros((30, 9), sb.f32), sb.dist.zeros((30, 9), sb.f32)
    started, start = [], Transfer.start
    Transfer.start = lambda self: (started.append(self), start(self))
    for kernel, arrays, count in (
        (smooth, (u, v), 0),
        (increment, (u,), 0),
        (increment, (u,), 0),
        (smooth, (u, v), 1),
        (smooth, (u, v), 1),
        (smooth, (v, u), 2),
    ):
        kernel.launch(*arrays, threads=u.shape)
        assert len(started) == count
    Transfer.start = start


def check_a_rank_holds_only_its_share():
    tracemalloc.start()
    u = sb.dist.zeros((600, 1000), halo=2, device="cpu")
    assert tracemalloc.get_traced_memory()[1] < (600 / WORLD.size + 4) * 8000 + 50_000
    tracemalloc.stop()
    assert sum(WORLD.allgather(len(u.rows))) == 600
    assert (u.gather() is None) == (WORLD.rank > 0)


def check_results_go_into_out():
    x = wild(10, 3)
    u, flat, totals = distributed(x), sb.dist.zeros(30, sb.f32), np.ones(3, np.float32)
    assert sb.ops.cumsum(u, out=flat) is flat and sb.ops.sum(u, axis=0, out=totals) is totals
    sb.ops.cumsum(u, axis=0, out=u)
    expected = sb.ops.cumsum(x), sb.ops.sum(x, axis=0), sb.ops.cumsum(x, axis=0)
    assert sb.fingerprint(flat, totals, u) == sb.fingerprint(*expected)
    assert "`out` is not" in failure(sb.LaunchError, sb.ops.cumsum, u, out=np.zeros(30, np.float32))


@sb.kernel
def add_twice(terms, first, second, rows):
    i, j = sb.global_id()
    sb.atomic_add(first, 0, terms[i, j])
    sb.atomic_add(second, 0, terms[i, j] * 2.0**-80)
    sb.atomic_add(rows, i, terms[i, j])


def check_one_array_given_twice_is_rounded_once():
    terms, total, rows = np.zeros((6, 2)), np.ones(1), sb.dist.zeros(6)
    terms[0, 0] = terms[5, 1] = 2.0**-54  # with the 1 that is there, a tie, which the tiny terms break
    add_twice.launch(distributed(terms), total, total, rows, threads=(6, 2))
    assert total[0] == 1 + 2.0**-52 and rows.numpy().tolist() == terms.sum(axis=1).tolist()


def check_files(folder):
    path, x = folder / f"{WORLD.size}.npy", wild(7, 5, 3, dtype=np.float64)
    for stored in (np.asfortranarray(x), x.astype(">f4"), x.astype(sb.bf16), x > 0, x[:0]):
        if WORLD.rank == 0:
            np.save(path, stored)
        u = sb.dist.load(path, halo=2, periodic=True)
        assert sb.fingerprint(u) == sb.fingerprint(stored) and (u.halo, u.periodic) == (2, True)
        sb.dist.save(path, u)
        np.save(expected := io.BytesIO(), u.numpy())
        assert path.read_bytes() == expected.getvalue()
        WORLD.Barrier()

    u = distributed(x)
    sb.dist.save(path, u)
    whole = path.read_bytes()
    with contextlib.ExitStack() as stack:
        if IS_LAST:
            stack.enter_context(mock.patch("os.fsync", side_effect=OSError(28, "No space left on device")))
        assert "No space left" in failure(sb.LaunchError, sb.dist.save, path, sb.zeros_like(u))
    assert path.read_bytes() == whole and not list(folder.glob("*.part"))
    assert "cannot write" in failure(sb.LaunchError, sb.dist.save, folder / "absent" / "x.npy", u)
    assert "cannot read" in failure(sb.LaunchError, sb.dist.load, folder / "absent.npy")
    for broken in (whole[:-1], whole[:20], b"", whole.replace(b"}", b"(", 1)):
        if WORLD.rank == 0:
            path.write_bytes(broken)
        failure(sb.FormatError, sb.dist.load, path)


def check_another_communicator():
    comm, x = WORLD.Split(WORLD.rank % 2), wild(10, seed=WORLD.rank % 2)
    u = sb.dist.distribute(x if sb.dist.rank(comm) == 0 else None, comm=comm)
    assert sb.dist.size(comm) == comm.size and sb.fingerprint(u) == sb.fingerprint(x)
    message = failure(sb.LaunchError, rolled.launch, u, sb.dist.zeros(10), threads=10)
    assert "different communicators" in message


def check_freed_communicators_are_given_back():
    before = len(team._teams)
    comm = WORLD.Dup()
    u = sb.dist.zeros(3, comm=comm)
    own = u._team._comm
    comm.Free()
    assert u.numpy().tolist() == [0, 0, 0] and own
    del u
    assert len(team._teams) == before and not own


@sb.kernel
def deposit_twice(u, one, other):
    sb.atomic_add(one, 0, u[sb.global_id()])
    sb.atomic_add(other, 0, u[sb.global_id()])


def check_cells_with_two_ledgers_are_refused():
    cells = np.zeros(3)
    launch = deposit_twice.launch
    assert "overlap in part" in failure(sb.LaunchError, launch, sb.dist.zeros(9), cells, cells[:2], threads=9)


def check_four_axes():
    x = wild(7, 2, 3, 2)
    u = distributed(x)
    assert sb.fingerprint(u.copy(), sb.ops.sum(u, axis=(0, 2))) == sb.fingerprint(
        x, sb.ops.sum(x, axis=(0, 2))
    )


def check_verify_takes_and_returns_distributed_arrays():
    def smoothed(u):
        smooth.launch(u, v := sb.zeros_like(u), threads=u.shape)
        return v

    x = wild(30, 9)
    spread, whole = (sb.verify(smoothed, u, devices="reference") for u in (distributed(x), x))
    assert spread.ok and spread.digest == whole.digest


def check_the_checker_sees_races():
    u = distributed(wild(30, 9))
    with sb.checking():
        smooth.launch(u, sb.zeros_like(u), threads=u.shape)
        assert "race" in failure(sb.CheckError, smooth.launch, u, u, threads=u.shape)


@sb.kernel
def one_reads_a_neighbour(u, reader):
    i = sb.global_id()
    u[i] = u[(i - 1) % len(u)] + 1 if i == reader else 2


@sb.kernel
def first_adds_and_last_reads(u, cell):
    i = sb.global_id()
    if i == 0:
        sb.atomic_add(cell, 0, 1)
    if i == len(u) - 1:
        u[i] = cell[0]


def check_the_checker_finds_what_one_process_would():
    def report_of(kernel, u, other):
        try:
            with sb.checking():
                kernel.launch(u, other, threads=len(u))
        except sb.CheckError as error:
            return error.report.to_json()
        raise AssertionError("no finding")

    cases = [(one_reads_a_neighbour, 6, reader) for reader in range(6)]
    cases += [(first_adds_and_last_reads, rows, np.zeros(1, np.int64)) for rows in (2, 6)]
    for kernel, rows, other in [*cases, (follow_past_the_end, 6, 1)]:
        spread = sb.dist.zeros(rows, periodic=True)
        assert report_of(kernel, spread, other) == report_of(kernel, np.zeros(rows), other)
        assert not spread.numpy().any()


@sb.kernel
def follow_past_the_end(u, step):
    u[sb.global_id()] = u[sb.global_id() + step * (sb.global_id() == len(u) - 1)]


def check_verify_puts_a_captured_distributed_array_back():
    u, v = distributed(wild(2, 9)), sb.dist.zeros((2, 9), sb.f32)
    before = sb.fingerprint(u, v)

    def step():
        smooth.launch(u, v, threads=u.shape)
        smooth.launch(v, u, threads=u.shape)
        return u

    report = sb.verify(step, devices="reference")
    assert report.ok and sb.fingerprint(u, v) == before and report.digest == sb.fingerprint(step())


def check_all(folder):
    for name, check in list(globals().items()):
        if name.startswith("check_") and check is not check_all:
            check(*[Path(folder)][: check.__code__.co_argcount])


if __name__ == "__main__":
    with sb.device(sys.argv[1]):
        check_all(sys.argv[2])
