"""Memory stays level. As a script, given a device, this makes 100,000 launches and 1,000 compiles."""

import ctypes
import gc
import itertools
import os
import platform
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import samebits as sb
from samebits.backends.cpu import loader
from samebits.backends.cpu.targets import cpu_for
from samebits.backends.llvm.toolchain import translate
from samebits.device_kinds import GPU_KINDS
from samebits.frontend.python import syntax
from samebits.ode.rhs import staging
from samebits.runtime import launch

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="asks glibc about its heap")

_amounts = itertools.count(1)


class HeapInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def usage(device):
    """Bytes held through `malloc`, Python's small objects, memory mappings, and pooled bytes on the GPU."""
    sb.synchronize(device)
    for recent in (launch.runner_for, launch.effects_of_program, syntax.names_of):
        recent.cache_clear()  # each keeps its last 1,024 entries on purpose
    gc.collect()
    sb.synchronize(device)  # at which a GPU may give back dead code
    ask = ctypes.CFUNCTYPE(HeapInfo)(("mallinfo2", ctypes.CDLL(None)))
    counts = ask().counts
    # The pool's own count, since the GPU's free memory moves with other processes.
    on_gpu = sb.device(device).queue.pool.take_peak_bytes()[1] if device in GPU_KINDS else 0
    mappings = Path("/proc/self/maps").read_text().count("\n")
    return counts[4] + counts[7], sys.getallocatedblocks(), mappings, on_gpu


def growth(action, device, count):
    action(device, max(count // 10, 2))
    before = usage(device)
    action(device, count)
    return [now - then for now, then in zip(usage(device), before, strict=True)]


@sb.kernel
def deposit(x, cells, step):
    sb.atomic_add(cells, step % 3, x[sb.global_id()] + step)


def launches(device, count):
    for step in range(count):
        cells = sb.zeros(2, device=device)
        try:  # a third of them fault
            deposit.launch(sb.zeros(64, device=device), cells, step, threads=64)
            assert cells.numpy().sum() == 64 * step
        except sb.BoundsError:
            assert step % 3 == 2


def compiles(device, count):
    for amount in itertools.islice(_amounts, count):

        @sb.kernel(bounds="unchecked")
        def fill(x, amount: sb.Const):
            x[0] = amount

        fill.launch(x := sb.zeros(1, device=device), amount, threads=1)
        assert x.item() == amount


def test_launches(device, count=500):
    # A driver may enlarge a pool of its own once, but a leak shows in both rounds.
    heap, objects, mappings, on_gpu = found = min(growth(launches, device, count) for _ in range(2))
    print("launches:", found)
    assert heap < 16_000 and objects < 450 and mappings < 4 and on_gpu < 4 << 20


def test_compiles(device, count=20):
    heap, objects, mappings, on_gpu = found = growth(compiles, device, count)
    print("compiles:", found)
    # llvmlite keeps about 2 KB of each compile, and each linker that is still in use some 300 KB.
    assert (
        heap < 800_000 + (15_000 if device in GPU_KINDS else 3_000) * count
        and mappings < 8
        and on_gpu < 4 << 20
    )
    assert objects < 600


def test_each_call_of_vjp_shares_one_way_back():
    with sb.device("reference"):
        pullbacks = [sb.vjp(np.square, x)[1] for x in (1.0, 2.0, 3.0)]
        assert [pullback(1.0) for pullback in pullbacks] == [(2,), (4,), (6,)]
    assert len({pullback.func for pullback in pullbacks}) == 1


def test_a_model_forgets_the_loops_of_old_functions(monkeypatch):
    def event(t, y, params, forcing):
        return t

    monkeypatch.setattr(staging, "_MOST_COMPILED", 2)
    model = sb.ode.Model(lambda t, y, params, forcing: y, 1.0, device="reference")
    for _ in range(4):
        sb.ode.solve(model, (0, 0), events=event, after_step=lambda t, y, params, forcing, dt: y)
    assert max(len(each.compiled) for each in gc.get_objects() if type(each) is staging.TapeSlice) <= 2


def test_a_linker_goes_with_its_libraries(monkeypatch):
    code = translate("define void @nothing() { ret void }", cpu_for(None).target, "object")
    linkers, make = [], loader._linker
    monkeypatch.setattr(loader, "_linker", lambda n: linkers.append(weakref.ref(made := make(n))) or made)
    for _ in range(100):
        library = loader.Library(code, ["nothing"], {})
        ctypes.CFUNCTYPE(None)(library["nothing"])()
    assert linkers[-1]() and not any(linker() for linker in linkers[20:80])


if __name__ == "__main__":
    os.environ["SAMEBITS_CACHE_SIZE"] = "0"
    test_launches(sys.argv[1], 100_000)
    test_compiles(sys.argv[1], 1000)
