"""Drivers and GPUs of other kinds than the one at hand, played by mock_driver.py."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from runtime.mock_driver import SHIM

pytest.importorskip("cuda.bindings.driver")

PRELUDE = """
import numpy as np, pytest, samebits as sb, sys, types
from mock_driver import Driver

driver = Driver(sys.argv[1], **{options!r})

@sb.kernel
def divide(x):
    x[sb.global_id()] /= 2

@sb.jit
def halve(x):
    def turn(x):
        x = x.copy()
        divide.launch(x, threads=5000)
        return x
    return sb.while_loop(lambda x: x[0] > 1, turn, x)

@sb.kernel
def deposit(x):
    sb.atomic_add(x, sb.global_id() % 2, 0.1)

@sb.jit
def deposit_until_full(x):
    def turn(x):
        x = x.copy()
        deposit.launch(x, threads=5000)
        return x
    return sb.while_loop(lambda x: x[0] < 9, turn, x)
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("the mock driver needs Linux and a C compiler")
    path = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", path, "-x", "c", "-"]
    subprocess.run(command, input=SHIM, text=True, check=True)
    return path


@pytest.fixture
def run(library, tmp_path):
    def run(body, **options):
        (script := tmp_path / "script.py").write_text(PRELUDE.format(options=options) + textwrap.dedent(body))
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path])}
        done = subprocess.run(
            [sys.executable, script, library], capture_output=True, text=True, env=environment, timeout=300
        )
        if done.returncode or done.stderr:
            pytest.fail(f"the script ended with status {done.returncode}:\n{done.stderr}", pytrace=False)
        return done.stdout.split()

    return run


@pytest.mark.parametrize(
    ("options", "deciders"),
    [
        ({"version": 13000}, ["gpu", "gpu"]),
        ({"version": 12060}, ["gpu", "gpu"]),
        ({"version": 12060, "gpus": [{"mps": 1}]}, ["gpu", "host"]),
        ({"version": 12040}, ["gpu", "host"]),
        ({"version": 12000}, ["host", "host"]),
    ],
    ids=str,
)
@pytest.mark.slow
def test_the_host_runs_the_loops_that_a_graph_cannot_hold(run, options, deciders):
    body = """
        for function in (halve, deposit_until_full):
            launches = []
            for turns in (0, 3):
                driver.flags, before = [1] * turns + [0], driver.calls["cuGraphLaunch"]
                function(sb.zeros(5000, device="cuda"))
                launches.append(driver.calls["cuGraphLaunch"] - before)
            print({0: "gpu", 3: "host"}[launches[1] - launches[0]])
    """
    assert run(body, **options) == deciders


def test_a_driver_that_is_too_old(run):
    body = """
        with pytest.raises(sb.DeviceError, match="12.0"):
            sb.device("cuda")
        print(*sb.devices())
    """
    assert run(body, version=11080) == ["reference", "cpu"]


def test_an_old_gpu_is_not_listed_and_one_without_pools_works(run):
    body = """
        print(*sb.devices())
        with pytest.raises(sb.DeviceError, match="capability 6.0, and samebits needs 7.0"):
            sb.device("cuda:0")
        pool = sb.device("cuda:1").queue.pool
        before = len(driver.blocks), pool.take_peak_bytes()[1]
        x = sb.asarray(np.arange(1e6), device="cuda:1")
        assert x.copy()[-3:].tolist() == [999997, 999998, 999999]
        del x
        assert pool.take_peak_bytes() == (before[1] + 16_000_000, before[1])
        assert len(driver.blocks) == before[0]
    """
    assert run(body, gpus=[{"major": 6}, {"pools": 0}]) == ["reference", "cpu", "cuda:1"]


def test_launches_are_sized_for_the_gpu_that_the_driver_describes(run):
    body = """
        @sb.kernel
        def tally(counts):
            sb.atomic_add(counts, sb.global_id() % 7, 1)

        for gpu in sb.devices()[2:]:
            sb.ops.sum(sb.zeros(1 << 24, np.float32, device=gpu))
            first = driver.grids[0]
            tally.launch(sb.zeros(7, np.int32, device=gpu), threads=1 << 24)
            print(first, driver.grids[-1])
            driver.grids.clear()
    """
    assert run(body, gpus=[{"multiprocessors": 16}, {"multiprocessors": 32}]) == "2048 128 4096 256".split()


def test_warm_calls_give_a_gpu_the_addresses_of_their_own_arrays(run):
    body = """
        gpu, given = sb.device("cuda"), set()
        gpu.prepare = lambda *launch: lambda values, origin: given.update(values)
        address = lambda array: array._value
        shifted = sb.jit(lambda x: x[1:] * 2)

        @sb.jit
        def accumulate(x, y):
            y += x
            return y

        for call in (
            lambda x, y: sb.ops.cumsum(x),
            lambda x, y: sb.ops.sort(x, out=y),
            lambda x, y: x + y,
            lambda x, y: shifted(x),
            accumulate,
        ):
            kept = []
            for _ in range(3):
                x, y = (sb.zeros(1 << 16, np.float32, device=gpu) for _ in "xy")
                given.clear()
                kept.append((x, y, result := call(x, y)))
                assert {address(x), address(result)} <= given
                assert not given & {address(each) for earlier in kept[:-1] for each in earlier}
        with sb.record() as plan:
            x + y
        print(len(plan), type(sb.ops.sum(np.zeros(0), device=gpu)).__name__)
    """
    assert run(body) == ["1", "float64"]


def test_elements_and_host_copies_of_a_gpu_array(run):
    body = """
        pair = sb.asarray([1.0, 2.0], device="cuda")
        pair[0], pair[1] = pair[1], pair[0]
        with sb.record():
            assert float(pair[0]) == 2
        assert np.array(pair).flags.writeable and not np.asarray(pair).flags.writeable
        assert np.from_dlpack(pair[0], device="cpu") == 2
        print(*pair.tolist())
    """
    assert run(body) == ["2.0", "1.0"]


def test_other_libraries_arrays_on_a_second_gpu(run):
    body = """
        ours = sb.asarray(np.arange(6.0), device="cuda:1")
        interface = {"shape": (3,), "typestr": "<f8", "data": (ours._value, False), "strides": (16,)}

        def bare(**changes):
            return types.SimpleNamespace(__cuda_array_interface__=interface | changes)

        shared = sb.asarray(bare(stream=77, strides=None), copy=False)
        shared[1:] = np.array([8.0, 9.0])
        assert ours.tolist() == [0, 8, 9, 3, 4, 5] and shared.device is ours.device
        assert driver.waits == [(77, ours.device.stream)]
        assert sb.asarray(bare()).strides == (16,)
        assert sb.asarray(bare(shape=(0,), data=(0, False))).size == 0
        for call in (halve, sb.ops.sum, sb.ops.sort, lambda x: ours[:3] + x):
            assert call(bare()).device is ours.device
        deposit.launch(bare(), threads=2)
        for changes, message in [
            ({"data": (ours._value, True)}, "read-only"),
            ({"data": (8, False)}, "in no GPU's memory"),
            ({"mask": bare()}, "masked"),
            ({"typestr": "<M8"}, "datetime64"),
            ({"data": None}, "cannot be shared"),
        ]:
            with pytest.raises(sb.Error, match=message):
                deposit.launch(bare(**changes), threads=2)

        # PyTorch exports a tensor only while its GPU is the current one.
        import contextlib
        current = ["cuda:0"]

        @contextlib.contextmanager
        def make_current(device):
            current.append(device)
            yield
            current.pop()

        class Tensor:
            device, __dlpack_device__ = "cuda:1", ours.__dlpack_device__

            def __dlpack__(self, **options):
                if current[-1] != self.device:
                    raise BufferError("Can't export tensors on a different CUDA device index")
                return ours.__dlpack__(**options)

        cuda = types.SimpleNamespace(device=make_current)
        sys.modules["torch"] = types.SimpleNamespace(Tensor=Tensor, cuda=cuda)
        print(sb.asarray(Tensor()).device, *current)
    """
    assert run(body, gpus=[{}, {}]) == ["cuda:1", "cuda:0"]


def test_a_plan_from_the_disk_makes_the_same_calls(run):
    body = """
        from samebits.tape.caching import entries

        entries.LEAST_SECONDS = 0
        x, index = sb.zeros((300, 77), device="cuda"), sb.zeros(9, np.int64, device="cuda")
        sb.jit(lambda x, index: np.sort(x[index, 1:] @ x[:, 1:].T).sum(0))(x, index)
        calls = sum(count for name, count in driver.calls.items() if "Graph" in name)
        print("samebits.tape.compiler" in sys.modules, calls)
    """
    (was_planned, calls), again = run(body), run(body)
    assert was_planned == "True" and int(calls) > 0 and again == ["False", calls]


def test_pytorchs_arrays_on_a_gpu_are_ordered_by_stream_and_not_waited_for(run):
    body = """
        import contextlib
        gpu, stream = sb.device("cuda"), [0]

        class Tensor:
            __module__, device, requires_grad, is_cuda = "torch", "cuda:0", False, True
            is_neg = is_conj = get_device = lambda self: 0

            def __init__(self, length):
                self.ours, self.shape, self.dtype = sb.zeros(length, device=gpu), (length,), "f8"

            data_ptr, stride = lambda self: self.ours._value, lambda self: (1,)
            __dlpack_device__ = lambda self: self.ours.__dlpack_device__()
            __dlpack__ = lambda self, **options: self.ours.__dlpack__(**options)

        sys.modules["torch"] = types.SimpleNamespace(
            Tensor=Tensor,
            cuda=types.SimpleNamespace(device=contextlib.nullcontext),
            _C=types.SimpleNamespace(_cuda_getCurrentRawStream=lambda ordinal: stream[0]),
        )
        x, index, double = Tensor(100), sb.zeros(3, np.int64, device=gpu), sb.jit(lambda x: x * 2)
        gather = sb.jit(lambda x, index: x[index])
        calls = (
            lambda: divide.launch(x, threads=100),
            lambda: double(x),
            lambda: sb.ops.cumsum(x),
            lambda: divide.launch(x, threads=101),
            lambda: gather(x, index),
        )
        for stream[0] in (0, 77):
            for call in calls:
                call(), call(), sb.synchronize()
                before, driver.waits = driver.calls["cuStreamSynchronize"], []
                call()
                assert driver.waits == ([(77, gpu.stream), (gpu.stream, 77)] if stream[0] else [])
                print(driver.calls["cuStreamSynchronize"] > before)
    """
    assert run(body) == ["False", "False", "False", "True", "True"] * 2
