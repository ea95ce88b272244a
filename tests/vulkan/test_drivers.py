"""Drivers that are absent, unfit, emulated or lost."""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

import samebits as sb
from samebits import settings
from samebits.backends.vulkan import device as vulkan_device
from samebits.backends.vulkan import probing, profiles
from samebits.backends.vulkan.device import VulkanDevice
from samebits.cli import app
from samebits.passes.core.features import GpuFeatures
from samebits.runtime import devices

PRELUDE = "import os, sys, numpy as np, samebits as sb\n"


def printed(script, **environment):
    environment = os.environ | {"PYTHONPATH": str(Path(sb.__file__).parent.parent)} | environment
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + script]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_without_the_package_or_a_driver_the_error_says_what_to_install():
    pytest.importorskip("cffi")
    script = """
for module in (None, "real"):
    sys.modules.pop("vulkan") if module else sys.modules.update(vulkan=None)
    try:
        sb.device("vulkan")
    except sb.DeviceError as error:
        print(error.fix)
"""
    first, second = printed(script, VK_DRIVER_FILES="none.json", VK_ICD_FILENAMES="none.json").splitlines()
    assert "pip install 'samebits[vulkan]'" in first and "install the GPU's Vulkan driver" in second


def test_a_number_that_names_no_gpu_is_refused(vulkan):
    with pytest.raises(sb.DeviceError, match="there is no vulkan:99"):
        sb.device("vulkan:99")


@pytest.mark.parametrize(("has_cuda", "expected"), [(True, [1]), (False, [0, 1])])
def test_only_real_and_exact_gpus_that_cuda_leaves_are_listed(monkeypatch, has_cuda, expected):
    def operations(gpu):
        if gpu.ordinal == 2:
            raise sb.DeviceError("it cuts loops short")

    def physical(*, is_nvidia=False, is_software=False):
        answers = {"lacks": list, "features": GpuFeatures, "compute_units": lambda: 8}
        return SimpleNamespace(is_nvidia=is_nvidia, is_software=is_software, **answers)

    machine = [physical(is_nvidia=True), physical(), physical(), physical(is_software=True)]
    monkeypatch.setattr(vulkan_device, "_physical_devices", lambda: machine)
    monkeypatch.setattr(vulkan_device, "_has_cuda", lambda: has_cuda)
    monkeypatch.setattr(VulkanDevice, "operations", operations)
    monkeypatch.setattr(devices, "_opened", {})
    assert [each.ordinal for each in sb.devices() if isinstance(each, VulkanDevice)] == expected


def test_the_listing_says_what_is_native(vulkan):
    listing = CliRunner().invoke(app, ["devices"], env={"COLUMNS": "300"}).stdout.partition("vulkan:0")[2]
    assert re.search("f32: .*(native|in software)", listing) and "64-bit atomics: " in listing
    assert ("software that runs on the CPU" in listing.partition("\n")[0]) == sb.device(vulkan).is_emulated


def test_a_driver_that_cuts_loops_short_is_refused():
    def run(program, features, threads, arrays):
        np.minimum(arrays[0], 65535, out=arrays[0])

    old = SimpleNamespace(identity=lambda: "old", describe=lambda: "Mesa 22")
    for _ in range(2):  # the cache must not remember it as fit
        with pytest.raises(sb.DeviceError, match="ends a loop of 262,144 turns after 65,535: Mesa 22"):
            probing.probed(old, GpuFeatures(), run)


def test_a_lost_device_is_an_error(vulkan):
    gpu = VulkanDevice(0)  # with a queue of its own
    commands, block = gpu.queue.commands, gpu.allocate(8)
    gpu.zero(block.address, 8)
    commands.submit()
    real, commands._lib = commands._lib, SimpleNamespace(vkWaitSemaphores=lambda *_: -4)
    try:
        with pytest.raises(sb.DeviceError, match="the GPU was reset"):
            gpu.synchronize()
    finally:
        commands._lib = real


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_told_to_spawn(vulkan):
    script = """
x = sb.asarray(np.arange(3), device="vulkan")
if not os.fork():
    try:
        x.numpy()
    except sb.DeviceError as error:
        print(error.fix)
    del x
    sb.synchronize()
    sys.exit(3)
print(os.waitstatus_to_exitcode(os.wait()[1]), x.numpy())
"""
    advice, outcome = printed(script).splitlines()
    assert "spawn" in advice and outcome == "3 [0 1 2]"


def test_profiles_only_take_features_away():
    weak = GpuFeatures(has_f64=False, subgroup_size=8, shared_bytes=1024)
    for name in settings.VULKAN_PROFILES:
        limited = profiles.limited(weak, name)
        assert (limited.has_f64, limited.subgroup_size <= 8, limited.shared_bytes) == (False, True, 1024)
