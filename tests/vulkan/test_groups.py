"""Groups, subgroups and atomics on hardware that lacks them, forced on whatever driver is here."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import samebits as sb
from samebits.backends import scratch
from samebits.backends.reference.device import ReferenceDevice
from samebits.ir.effects import effects_of
from samebits.ir.nodes import Scope, Space
from samebits.ir.uniformity import Uniformity
from samebits.passes.core.lowered import may_thin
from samebits.passes.gpu.lockstep import keep_in_lockstep
from samebits.passes.grid import outliers
from samebits.passes.grid.continuations import Sync

# The most that the hardware is said to have.
NATIVE = {}
UNPROMISED = {"reconverges": False}
NARROW = {"subgroup_size": 4}
NO_SUBGROUPS = {"subgroup_size": 0}
SMALL = {"most_threads": 64, "shared_bytes": 256}
HALVES = {"has_64_bit_atomics": False}


def limits(*cases):
    return pytest.mark.parametrize(
        "launch", cases, indirect=True, ids=lambda case: "-".join(case) or "native"
    )


@pytest.fixture
def launch(request, vulkan, monkeypatch):
    """Compiles a function anew for the limited device, and launches it."""
    device = sb.device(vulkan)
    limited = {name: min(most, getattr(device.features, name)) for name, most in request.param.items()}
    monkeypatch.setattr(device, "_features", device.features._replace(**limited))
    return lambda function, *args, **sizes: sb.kernel(function).launch(*args, device=vulkan, **sizes)


def agrees(launch, function, *arrays, **sizes):
    expected = [array.copy() for array in arrays]
    sb.kernel(function).launch(*expected, device="reference", **sizes)
    launch(function, *arrays, **sizes)
    for got, wanted in zip(arrays, expected, strict=True):
        np.testing.assert_array_equal(got.view(np.uint8), wanted.view(np.uint8))


def wander(x, turns, out):
    """Subgroups take their own branches and numbers of turns, and lose threads on the way."""
    i, lane, tile = sb.global_id(), sb.lane_id(), sb.shared(160, sb.f32)
    v, seen = x[i], sb.local(3, sb.u32)
    for turn in range(turns[sb.group_id(), sb.subgroup_id()]):
        if (i + turn) % 13 == 0:
            return
        if (sb.subgroup_id() + turn) % 2:
            v += sb.subgroup_scan(v, "sum", exclusive=True)
            continue
        seen[turn % 3] = sb.subgroup_ballot(v > 0)
        v -= sb.subgroup_shuffle(v, lane * 7 % 37 - 2)
        if sb.subgroup_reduce(v, "max") > 200:
            break
    for _ in range(turns[sb.group_id(), 0]):
        tile[sb.local_id()] = v
        sb.barrier()
        v += tile[149 - sb.local_id()]
        sb.barrier()
        if v > 60:
            return
    out[i] = sb.group_reduce(v) + sb.f32(seen[0] ^ seen[1] ^ seen[2])


def check_wandering(launch):
    rng = np.random.default_rng(0)
    x, turns = rng.normal(size=750).astype(np.float32), rng.integers(0, 6, (5, 5))
    agrees(launch, wander, x, turns, out := np.zeros_like(x), threads=750, group_size=150)
    assert 100 < np.count_nonzero(out) < 600


@limits(NATIVE, UNPROMISED, NARROW, NO_SUBGROUPS, SMALL)
def test_subgroups_part_and_threads_return(launch):
    check_wandering(launch)


@pytest.mark.parametrize("scope", [Scope.SUBGROUP, Scope.GROUP])
def test_in_lockstep_no_thread_misses_a_sync(monkeypatch, scope):
    """This needs no driver: the pass gives a program that the reference can run."""
    prepare, bodies = ReferenceDevice.prepare, []

    def in_lockstep(device, program, *rest):
        bodies.append(keep_in_lockstep(program.body, 150, scope))
        return prepare(device, replace(program, body=bodies[-1]), *rest)

    def launch(function, *args, **sizes):
        monkeypatch.setattr(ReferenceDevice, "prepare", in_lockstep)
        sb.kernel(function).launch(*args, device="reference", **sizes)

    check_wandering(launch)
    (body,) = bodies
    syncs = {s: control for s, control in Uniformity(body).control.items() if isinstance(s, Sync)}
    assert all(control.scope >= max(sync.scope, scope) for sync, control in syncs.items())
    assert syncs and not may_thin(body, Scope.GROUP)


def reverse_through_shared(x, out):
    tile, base = sb.shared(6144, sb.i64), sb.group_id() * 6144
    for k in range(sb.local_id(), 6000, 1024):
        tile[k] = x[base + k]
    sb.barrier()
    for k in range(sb.local_id(), 6144, 1024):
        out[base + k] = tile[6143 - k]


@limits(NATIVE, {"most_threads": 448, "shared_bytes": 16384})
def test_the_largest_group_has_all_its_shared_memory(launch):
    x, out = np.arange(1, 3 * 6144 + 1), np.ones(3 * 6144, np.int64)
    launch(reverse_through_shared, x, out, groups=3, group_size=1024)
    tiles = np.where(np.arange(6144) < 6000, x.reshape(3, -1), 0)
    np.testing.assert_array_equal(out, tiles[:, ::-1].ravel())


def blind_updates(x, cells):
    i, own = sb.global_id(), sb.shared(3, sb.i64)
    sb.atomic_add(own, i % 3, x[i])
    sb.atomic_sub(cells, (1, i % 3), x[i])
    sb.atomic_xor(cells, (2, i % 3), x[i])
    sb.atomic_and(cells, (3, i % 3), ~(1 << i % 50))
    sb.barrier()
    if sb.local_id() < 3:
        sb.atomic_add(cells, (0, sb.local_id()), own[sb.local_id()])


@limits(HALVES)
def test_wide_atomics_are_taken_in_halves(launch):
    rng = np.random.default_rng(1)
    x, cells = rng.integers(-(2**63), 2**63, 960) >> rng.integers(0, 64, 960), np.full((4, 3), -1)
    agrees(launch, blind_updates, x, cells, threads=960, group_size=96)


def ordered_updates(x, floats, extremes, counter, tickets):
    i = sb.global_id()
    for k in range(i % 3):
        sb.atomic_max(extremes, k, x[i])
    sb.atomic_min(floats, i % 2, sb.f64(x[i]))
    if i % 10 == 0:
        tickets[i // 10] = sb.atomic_add(counter, 0, 2**31)


@limits(HALVES)
def test_wide_atomics_that_need_the_old_value_take_turns(launch):
    count = 9000  # more than one block takes
    x = np.random.default_rng(2).integers(-(2**33), 2**33, count)
    floats, extremes, counter, tickets = np.zeros(2), np.full(2, -(2**62)), np.array([5]), np.zeros(900, int)
    launch(ordered_updates, x, floats, extremes, counter, tickets, threads=count)
    assert floats.tolist() == [x[::2].min(), x[1::2].min()]
    assert extremes.tolist() == [x[np.arange(count) % 3 > k].max() for k in range(2)]
    assert sorted([*tickets, *counter]) == [5 + k * 2**31 for k in range(901)]


def scatter(cells, x, sums):
    sb.atomic_add(sums, cells[sb.global_id()], x[sb.global_id()])


@pytest.mark.slow
@limits(NATIVE, HALVES)
@pytest.mark.parametrize(("dtype", "has_lists"), [(np.float32, False), (np.float64, True)])
def test_sums_are_exact(launch, monkeypatch, dtype, has_lists):
    if has_lists:  # and nobody waits for a link to be filled
        monkeypatch.setattr(scratch, "_SMALL_ROOM_BYTES", 0)
        monkeypatch.setattr(outliers, "_PATIENCE", 0)
    rng = np.random.default_rng(3)
    large = (rng.normal(size=300) * 2.0 ** rng.integers(-140, 120, 300)).astype(dtype)
    x = np.concatenate([large, -large[3:], dtype([np.inf, -np.inf, np.inf, -np.inf, np.nan, -0.0])])
    cells = np.concatenate([np.arange(300) % 4, np.arange(3, 300) % 4, [4, 5, 6, 6, 7, 8]])
    sums = np.full(10, -0.0, dtype)
    launch(scatter, cells, x, sums, threads=len(x))
    finite = map(math.fsum, map(partial(np.compress, a=x), cells == np.arange(4)[:, None]))
    assert sums.tobytes() == dtype([*finite, np.inf, -np.inf, np.nan, np.nan, 0.0, -0.0]).tobytes()


def above_the_least(x):
    x[sb.global_id()] -= sb.grid_reduce(x[sb.global_id()], "min")


@pytest.mark.slow
@limits(HALVES)
def test_a_least_value_needs_no_wide_atomic(launch):
    agrees(launch, above_the_least, (np.arange(40) - 7) ** 2 - 2**40, threads=40)


@pytest.mark.parametrize(
    ("name", "shapes"), [("matmul", [(8, 201), (201, 31)]), ("bincount", [4999]), ("sort", [1601])]
)
def test_libraries_keep_to_a_small_device(monkeypatch, name, shapes):
    reference, prepare, needs = sb.device("reference"), ReferenceDevice.prepare, []
    small = reference.capabilities._replace(most_threads=512, fast_shared_bytes=16384)

    def noting(device, program, *rest):
        needs.append(sum(buffer.nbytes for buffer in effects_of(program.body).buffers(Space.SHARED)))
        return prepare(device, program, *rest)

    monkeypatch.setattr(reference, "capabilities", small)
    monkeypatch.setattr(ReferenceDevice, "prepare", noting)
    dtype, most = (np.float32, 200) if name == "matmul" else (np.int64, 5000)
    arrays = [np.random.default_rng(4).integers(0, most, shape).astype(dtype) for shape in shapes]
    np.testing.assert_array_equal(
        getattr(sb.ops, name)(*arrays, device=reference), getattr(np, name)(*arrays)
    )
    assert needs and max(needs) <= small.fast_shared_bytes
