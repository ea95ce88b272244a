"""What only a GPU does: queueing, pooling, and sharing a context and streams with other libraries."""

import gc
import os
import subprocess
import sys
import types

import numpy as np
import pytest
from systems import needs_fork

import samebits as sb
from samebits.backends.cuda.memory import PlainPool

pytestmark = pytest.mark.usefixtures("cuda")

ROUNDS = 2_000_000  # some milliseconds: a missing wait would be seen


@sb.kernel
def increment(x):
    x[sb.global_id()] += 1


@sb.kernel
def slow_increment(x, rounds):
    value = x[sb.global_id()]
    for _ in range(rounds):
        value += 1.0
    x[sb.global_id()] = value


@pytest.mark.parametrize(
    "wait", [lambda x: sb.synchronize(), sb.Array.numpy, lambda x: x[0].item(), sb.fingerprint, np.asarray]
)
def test_the_first_fault_is_raised_once_at_the_next_wait(wait):
    x = sb.zeros(4, device="cuda")
    increment.launch(x, threads=5)
    increment.launch(x[:2], threads=9)
    with pytest.raises(sb.BoundsError, match=r"x\[4\]") as raised:
        wait(x)
    assert raised.value.notes[0][1].text() == "increment.launch(x, threads=5)"
    assert x.tolist() == [2, 2, 1, 1]


def test_a_fault_outlasts_the_list_of_pending_launches(monkeypatch):
    monkeypatch.setattr("samebits.backends.gpu.queue.MAX_PENDING", 4)
    x = sb.zeros(4, device="cuda")
    increment.launch(x, threads=5)
    for _ in range(20):
        increment.launch(x[:2], threads=3)
    assert len(sb.device("cuda").queue._pending) <= 4
    with pytest.raises(sb.BoundsError, match=r"x\[4\]"):
        sb.synchronize()
    assert x.tolist() == [21, 21, 1, 1]


def test_a_gpu_array_is_not_moved_silently():
    with pytest.raises(sb.LaunchError, match="`x` is on cuda:0, but the call runs on cpu"):
        increment.launch(sb.zeros(1, device="cuda"), threads=1, device="cpu")


def test_running_out_of_memory_is_recoverable():
    gpu, held = sb.device("cuda"), []
    block = gpu.queue.pool._capacity // 3 + 1
    with pytest.raises(sb.DeviceError, match="out of memory"):
        for _ in range(3):
            held.append(gpu.allocate(block))
    held.append(held)  # only the collector can free them now
    del held
    gpu.allocate(block)
    assert sb.full(3, 7, device="cuda").tolist() == [7, 7, 7]
    gpu.queue.pool._reclaim()


SCRIPT = """
import os, sys, samebits as sb

@sb.kernel
def increment(x):
    x[sb.global_id()] += 1

x = sb.zeros(4, device="cuda")
increment.launch(x, threads=4)
if os.fork() == 0:
    print([str(device) for device in sb.devices()], flush=True)
    sb.synchronize()
    try:
        increment.launch(x, threads=4)
    except sb.DeviceError as error:
        print(error.fix, flush=True)
    del x
    os._exit(0)
os.wait()
print(x.tolist())
increment.launch(x, threads=5)
"""


@needs_fork
def test_fork_and_exit(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, tmp_path / "script.py"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)
    assert done.stdout.splitlines() == [
        "['reference', 'cpu']",
        'start workers with multiprocessing.get_context("spawn")',
        "[1.0, 1.0, 1.0, 1.0]",
    ]
    assert "BoundsError" in done.stderr  # a fault that nobody waited for is still shown
    assert done.returncode == 0


@pytest.fixture(params=["default stream", "side stream"])
def torch(request):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this build of PyTorch has no CUDA")
    with torch.cuda.stream(torch.cuda.Stream() if request.param == "side stream" else None):
        yield torch


def test_a_tensor_is_ordered_before_and_after_a_launch(torch):
    tensor = torch.zeros(64, device="cuda")
    for total in (ROUNDS + 1, 2 * ROUNDS + 2):  # the second time, no compiling hides a race
        torch.cuda._sleep(20_000_000)
        tensor += 1
        slow_increment.launch(tensor, ROUNDS, threads=64)
        assert (tensor + 0).tolist() == [total] * 64


def test_an_exported_array_is_ordered_and_kept_alive(torch):
    for _ in range(2):
        array = sb.zeros(64, sb.f32, device="cuda")
        slow_increment.launch(array, ROUNDS, threads=64)
        tensor = torch.from_dlpack(array[::2])
        early = tensor + 0
        del array
        gc.collect()
        sb.full(64, -1, sb.f32, device="cuda")
        assert early.tolist() == tensor.tolist() == [ROUNDS] * 32


def test_bf16_goes_both_ways_without_a_copy(torch):
    tensor = torch.ones(4, 6, dtype=torch.bfloat16, device="cuda").T
    array = sb.asarray(tensor)
    assert (array.dtype, array.device.name, array.strides) == (sb.bf16, "cuda:0", (2, 12))
    assert torch.from_dlpack(array).data_ptr() == tensor.data_ptr()


def test_cupy():
    cupy = pytest.importorskip("cupy")
    for _ in range(2):
        with cupy.cuda.Stream(non_blocking=True):
            theirs = cupy.zeros(64, cupy.float32)
            ours = sb.asarray(theirs)
            slow_increment.launch(ours, ROUNDS, threads=64)
            back = cupy.from_dlpack(ours)
            assert back.data.ptr == theirs.data.ptr
            assert back.get().tolist() == [ROUNDS] * 64
            slow_increment.launch(theirs, ROUNDS, threads=64)
            assert theirs.get().tolist() == [2 * ROUNDS] * 64


def test_small_blocks_are_reused_only_once_they_are_free():
    gpu = sb.device("cuda")
    gpu.queue.pool._reclaim()
    first, second = gpu.allocate(100), gpu.allocate(128)
    address = first.address
    del first
    third, fourth = gpu.allocate(65), gpu.allocate(65)
    assert third.address == address
    assert len({second.address, third.address, fourth.address}) == 3


def test_an_array_with_only_the_cuda_array_interface():
    cupy = pytest.importorskip("cupy")
    for _ in range(2):
        with cupy.cuda.Stream(non_blocking=True):
            theirs = cupy.zeros((8, 16), cupy.float32)
            theirs += 1
            bare = types.SimpleNamespace(__cuda_array_interface__=theirs[:, 3].__cuda_array_interface__)
            slow_increment.launch(bare, ROUNDS, threads=8)
            assert theirs.get()[:, 2:4].tolist() == [[1, ROUNDS + 1]] * 8
            assert sb.ops.max(bare).item() == ROUNDS + 1


@sb.kernel
def deposit(x):
    sb.atomic_add(x, sb.global_id() % 2, 0.1)


def loops_and_branches(x):
    def turn(x):
        x = sb.cond(x[2] > 1, lambda x: x / 2, lambda x: x * 3, x)
        deposit.launch(x, threads=5000)
        return x

    x = sb.while_loop(lambda x: x[0] < 5000, turn, x)
    return sb.loop(100, lambda i, x: np.roll(x, 1) + i, x)


@pytest.mark.parametrize("has_conditional_nodes", [False, True])
def test_the_host_s_decisions_give_the_same_bits(monkeypatch, has_conditional_nodes):
    gpu, x = sb.device("cuda"), np.linspace(0.1, 1, 5000)
    monkeypatch.setattr(gpu, "has_conditional_nodes", has_conditional_nodes and gpu.has_conditional_nodes)
    monkeypatch.setattr(gpu, "has_cooperative_bodies", False)
    on_gpu = sb.jit(loops_and_branches)(sb.asarray(x, device=gpu))
    assert sb.fingerprint(on_gpu) == sb.fingerprint(sb.jit(loops_and_branches)(x))


def test_a_gpu_without_memory_pools(monkeypatch):
    gpu = sb.device("cuda")
    pool = PlainPool(gpu.queue.context, gpu.queue.stream)
    monkeypatch.setattr(gpu, "allocate", lambda nbytes: pool.block(gpu, nbytes))
    assert (sb.full(1 << 20, 2.0, device=gpu) + 1).sum().item() == 3 << 20
    assert pool.take_peak_bytes()[0] >= 16 << 20
