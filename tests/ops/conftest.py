"""Each primitive has kernels for CPUs and for GPUs, and all of them must run anywhere."""

import functools
from contextlib import ExitStack

import numpy as np
import pytest
from device_names import COMPILED, present

import samebits as sb
from samebits.backends.capabilities import SIMD_WORKERS, SIMT_GROUPS, Execution
from samebits.device_kinds import GPU_KINDS
from samebits.ops import calls, replay
from samebits.ops.binning import bins
from samebits.ops.calls import kernels_for
from samebits.ops.fold import lines


@pytest.fixture(autouse=True)
def dirty_memory(monkeypatch):
    """A host's new memory is mostly zeros, which would hide a kernel that reads it before it is written."""
    allocator = replay.allocator

    def dirty(device, shape, dtype):
        view = allocator(device, shape, dtype)()
        if device.on_host:
            view.reshape(-1).view(np.uint8)[:] = 0x5B
        return view

    for module in (calls, replay):
        monkeypatch.setattr(module, "allocator", lambda *layout: functools.partial(dirty, *layout))


@pytest.fixture(params=list(Execution))
def execution(request):
    """Forces each kind of kernel in turn."""
    with kernels_for(request.param):
        yield request.param


@pytest.fixture
def on_device(device):
    """Makes each device the default in turn, with its own kind of kernel."""
    with sb.device(device):
        yield device


def cut_finely(monkeypatch):
    """The checker is slow on long loops, so share out inputs of a few thousand terms as if they were huge."""
    monkeypatch.setattr(lines, "_split", lines._split.__wrapped__)
    monkeypatch.setattr(lines, "_ONE_LAUNCH", {SIMD_WORKERS: 1024, SIMT_GROUPS: 2048})
    monkeypatch.setattr(lines, "_LEAST_TERMS", {SIMD_WORKERS: 256, SIMT_GROUPS: 1024})
    monkeypatch.setattr(lines, "_MOST_GPU_TEAMS", 3)
    monkeypatch.setattr(bins, "_GROUP_TERMS", (64, 1 << 30))


@pytest.fixture
def long(anywhere):
    """A length that takes several chunks."""
    return 5003 if anywhere == "checked" else 140_001


@pytest.fixture(params=["checked-simd", "checked-simt", *COMPILED, *(f"{gpu}-simd" for gpu in GPU_KINDS)])
def anywhere(request):
    """Each kind of kernel under the checker and on a GPU, and the CPU with its own and three workers."""
    name, _, execution = request.param.partition("-")
    with ExitStack() as stack:
        if execution:
            stack.enter_context(kernels_for(Execution(execution)))
        if name == "checked":
            stack.enter_context(sb.device("reference"))
            stack.enter_context(sb.checking())
            cut_finely(request.getfixturevalue("monkeypatch"))
        else:
            stack.enter_context(sb.device("cpu", workers=3) if name == "cpu" else sb.device(present(name)))
        yield name


@pytest.fixture(params=COMPILED)
def compiled(request):
    """Makes each device but the reference the default in turn."""
    with sb.device(present(request.param)):
        yield


@pytest.fixture
def ptx_sources(monkeypatch):
    """The PTX of each launch that a primitive makes."""
    sources, launch = [], calls.Call.launch

    def emit(call, kernel, *args, **sizes):
        sources.append(kernel.source(*args, form="ptx", **sizes))
        launch(call, kernel, *args, **sizes)

    monkeypatch.setattr(calls.Call, "launch", emit)
    return sources
