"""Fixtures for all tests."""

import gc
import math
import os
import shutil
import tempfile

import pytest
from device_names import present

from samebits import settings
from samebits.device_kinds import GPU_KINDS, KINDS
from samebits.passes import pipeline
from samebits.tape import compiler
from samebits.tape.caching import entries

pipeline.check_each_pass = compiler.check_tapes = True
entries.LEAST_SECONDS = math.inf  # no key covers the changes that tests make to the planner
gc.set_threshold(50_000)  # compiling makes many small objects, and most tests are mostly that


def pytest_configure(config):
    """Start from default settings and an empty cache, which the workers of `pytest -n` inherit and share."""
    if hasattr(config, "workerinput"):
        return
    for setting in settings.ALL:
        if setting is not settings.VULKAN_PROFILE:  # which runs the tests as another maker's GPU would
            os.environ.pop(setting.variable, None)
    directory = os.environ["SAMEBITS_CACHE_DIR"] = tempfile.mkdtemp(prefix="samebits-tests-")
    config.add_cleanup(lambda: shutil.rmtree(directory))


@pytest.fixture(scope="module", autouse=True)
def _small_heap():
    """Tests for leaks collect garbage, and need not search what earlier files left in the caches."""
    gc.collect()
    gc.freeze()


@pytest.fixture(params=list(KINDS))
def device(request):
    """Each device's name in turn."""
    return present(request.param)


@pytest.fixture(params=GPU_KINDS)
def gpu(request):
    """Each kind of GPU's name in turn."""
    return present(request.param)


@pytest.fixture
def cuda():
    """The GPU's name, for a test of it alone."""
    return present("cuda")


@pytest.fixture
def vulkan():
    """Vulkan's name, for a test of it alone. These tests run on an emulated GPU too."""
    return present("vulkan", even_emulated=True)
