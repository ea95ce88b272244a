"""The pytest plugin, in pytest runs of its own."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import pytest_samebits
import samebits as sb

PINNED = """
import os
import numpy as np, pytest, samebits as sb

@pytest.mark.parametrize("n", [2, 3])
def test_range(samebits_device, samebits_digest, n):
    assert sb.zeros(1).device is samebits_device
    samebits_digest(sb.arange(n + int(os.environ.get("MORE", 0))))

class TestMany:
    def test_three(self, samebits_digest):
        samebits_digest(1), samebits_digest(2, name="two"), samebits_digest(3)
"""


@pytest.fixture
def run(tmp_path):
    def run(source, *options, **variables):
        (tmp_path / "test_it.py").write_text(source)
        environment = {"PYTHONPATH": os.pathsep.join(sys.path), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        command = [sys.executable, "-m", "pytest", "-p", "pytest_samebits", "-rA", *options]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | environment | variables, capture_output=True, text=True
        )
        return done.returncode, done.stdout

    return run


def test_it_is_registered_and_imports_nothing_until_used(run):
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    assert project["entry-points"]["pytest11"] == {"samebits": "pytest_samebits"}
    assert run("import sys\ndef test(): assert not {'samebits', 'numpy'} & set(sys.modules)")[0] == 0


def test_check_fails_a_racy_test_only_on_request(run):
    source = """
import threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np, pytest, samebits as sb

@sb.kernel
def racy(out):
    out[0] = sb.global_id()

def test_plain():
    racy.launch(np.zeros(1), threads=2, device="reference")

@pytest.mark.samebits_unchecked
def test_exempt():
    test_plain()

def test_in_a_thread():
    thread = threading.Thread(target=test_plain)
    thread.start()
    thread.join()

def test_sound(samebits_device):
    assert ThreadPoolExecutor().submit(sb.zeros, 1).result().device is samebits_device
"""
    assert run(source)[0] == 0
    code, text = run(source, "--samebits-check", "--strict-markers")
    assert code == 1 and "failed its check: race" in text and "PASSED test_it.py::test_exempt" in text
    assert "FAILED test_it.py::test_in_a_thread" in text and "2 failed" in text


def test_its_hooks_ask_for_nothing_that_pluggy_1_0_lacks():
    options = [getattr(value, "pytest_impl", {}) for value in vars(pytest_samebits).values()]
    assert any(each.get("hookwrapper") for each in options) and not any(
        each.get("wrapper") for each in options
    )


def test_digests_are_pinned_on_request_and_shared_by_devices(run, tmp_path):
    file = tmp_path / "test_it.digests.json"
    code, text = run(PINNED)
    assert code == 1 and "has no digest for 'test_range[2]'" in text and not file.exists()

    file.write_text('{"format": "samebits digests 1", "digests": {"test_not_run": "kept"}}')
    assert run(PINNED, "--samebits-update", "-p", "xdist.plugin", "-n", "2")[0] == 0
    assert json.loads(pinned := file.read_text())["digests"] == {
        "test_not_run": "kept",
        "test_range[2]": sb.fingerprint(np.arange(2)),
        "test_range[3]": sb.fingerprint(np.arange(3)),
        "TestMany::test_three": sb.fingerprint(1),
        "TestMany::test_three two": sb.fingerprint(2),
        "TestMany::test_three #2": sb.fingerprint(3),
    }
    code, text = run(PINNED)
    assert code == 0 and "on_reference" in text and "on_cpu" in text
    code, text = run(PINNED, MORE="1")
    assert code == 1 and "the bits of 'test_range[2]' changed" in text and file.read_text() == pinned


def test_an_update_refuses_devices_that_disagree(run, tmp_path):
    source = "def test(samebits_device, samebits_digest): samebits_digest(samebits_device.name)"
    code, text = run(source, "--samebits-update")
    assert code == 1 and "its runs gave different bits" in text
    assert not (tmp_path / "test_it.digests.json").exists()


def test_a_named_device_must_be_there_and_another_format_is_left_alone(run, tmp_path):
    file = tmp_path / "test_it.digests.json"
    file.write_text(newer := '{"format": "samebits digests 2", "digests": {}}')
    code, text = run(PINNED, "--samebits-update", "--samebits-devices=cuda:99")
    assert code == 1 and "DeviceError" in text and "in the newer format" in text and file.read_text() == newer
