import copy
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import samebits as sb
from samebits import settings
from samebits.runtime.launch import intercept


@sb.kernel
def add(x, y):
    x[sb.global_id()] += y[sb.global_id()]


def device_of(*arrays, **options):
    seen = []
    with intercept(seen.append):
        add.launch(*arrays, threads=1, **options)
    return seen[0].device


def test_the_host_devices_are_always_listed():
    assert [str(device) for device in sb.devices()][:2] == ["reference", "cpu"]
    assert all(sb.device(str(device)) is device and device.describe() for device in sb.devices())


def test_a_call_finds_its_device_in_order(monkeypatch):
    host, on_cpu = np.zeros(1), sb.zeros(1, device="cpu")
    assert device_of(host, host).name == "cpu"
    monkeypatch.setenv("SAMEBITS_DEVICE", "reference")
    assert device_of(host, host).name == "reference"
    with sb.device("cpu"):
        assert device_of(host, host).name == "cpu"
        with sb.device("reference"):
            assert device_of(host, host).name == "reference"
            assert device_of(host, on_cpu).name == "cpu"
            assert device_of(host, on_cpu, device="reference").name == "reference"
        assert sb.zeros(1).device.name == "cpu"
    assert sb.zeros(1).device.name == "reference"


def test_workers_resolve_in_order(monkeypatch):
    x = sb.zeros(1, device="cpu")
    monkeypatch.setenv("SAMEBITS_WORKERS", "3")
    assert device_of(x, x).workers == 3
    with sb.device("cpu", workers=1):
        assert device_of(x, x).workers == device_of(x, x, device="cpu").workers == 1
        assert device_of(x, x, device=sb.device("cpu", workers=2)).workers == 2
        assert sb.device("cpu", cpu_target="host").workers == 1


def test_a_worker_that_starts_during_a_recording_does_not_go_on_recording():
    x = sb.zeros(2)
    with ThreadPoolExecutor(1) as pool:
        with sb.record():
            pool.submit(int).result()
            sb.zeros(2)
        pool.submit(x.fill, 7).result()
    assert x.tolist() == [7, 7]


def test_a_with_block_belongs_to_its_thread_and_ends_with_an_exception():
    seen = []
    with pytest.raises(KeyError), sb.device("reference"):
        thread = threading.Thread(target=lambda: seen.append(sb.device().name))
        thread.start()
        thread.join()
        raise KeyError
    assert seen == [sb.device().name] == ["cpu"]


def test_arrays_on_two_devices_are_refused():
    with pytest.raises(sb.LaunchError, match="different devices: `x` is on cpu and `y` is on reference"):
        add.launch(sb.zeros(1, device="cpu"), sb.zeros(1, device="reference"), threads=1)


@pytest.mark.parametrize(
    ("variable", "text", "choices"),
    [
        ("SAMEBITS_DEVICE", "GPU", "reference, cpu, cuda, vulkan, cuda:N or vulkan:N"),
        ("SAMEBITS_WORKERS", "0", "all, or 1 to 1024"),
        ("SAMEBITS_WORKERS", "Yes", "all, or 1 to 1024"),
        ("SAMEBITS_CPU_TARGET", "avx", "host, x86-64, x86-64-v3, x86-64-v4"),
    ],
)
def test_a_bad_variable_is_named_even_after_a_good_launch(monkeypatch, variable, text, choices):
    x = np.zeros(1)
    add.launch(x, x, threads=1)
    monkeypatch.setenv(variable, text)
    with pytest.raises(sb.DeviceError) as raised:
        add.launch(x, x, threads=1)
    assert (raised.value.why, raised.value.fix) == (f"{variable}='{text}' is not valid", f"use {choices}")
    assert raised.value.where.file == __file__


def test_sizes_take_units(monkeypatch):
    monkeypatch.setenv("SAMEBITS_CACHE_SIZE", "3M")
    assert settings.CACHE_SIZE.get() == 3 * 2**20
    monkeypatch.setenv("SAMEBITS_CACHE_SIZE", "-1")
    with pytest.raises(sb.Error, match="SAMEBITS_CACHE_SIZE='-1' is not valid"):
        settings.CACHE_SIZE.get()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("gpu", {}, "device='gpu' is not valid"),
        (0, {}, "device=0 is not valid"),
        ("cpu", {"workers": 0}, "workers=0 is not valid"),
        ("cpu", {"workers": 1.5}, "workers=1.5 is not valid"),
        ("reference", {"workers": 2}, "options of the cpu device"),
        ("cuda:99", {}, "no CUDA GPU is usable|there is no cuda:99|needs the package cuda-bindings"),
    ],
)
def test_bad_devices_are_refused(name, options, message):
    with pytest.raises(sb.DeviceError, match=message):
        sb.device(name, **options)


def run_python(code):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment)


def test_a_missing_extra_is_named():
    done = run_python(
        "import sys; sys.modules['cuda'] = None; import samebits; samebits.zeros(1, device='cuda')"
    )
    assert "fix: pip install 'samebits[cuda]'" in done.stderr


def test_importing_loads_nothing_heavy():
    loaded = run_python("import sys, samebits; print(*sys.modules)").stdout.split()
    assert "samebits" in loaded
    assert not {"llvmlite", "ml_dtypes", "rich", "typer", "cuda", "scipy", "numpy.ma"} & set(loaded)


def test_a_copy_of_a_device_is_that_device(device):
    for original in (sb.device(device), sb.device("cpu", workers=999)):
        assert pickle.loads(pickle.dumps(original)) is copy.deepcopy(original) is original
        assert eval(repr(original)) is original


def test_other_libraries_names_get_advice():
    with pytest.raises(AttributeError, match=r"no attribute 'float32': use sb\.f32"):
        _ = sb.float32
