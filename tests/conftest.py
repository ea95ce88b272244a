"""Fixtures for all tests."""

import gc
import os
import shutil
import tempfile

import pytest

import samebits as sb
from samebits import settings
from samebits.passes import pipeline
from samebits.tape import compiler

pipeline.check_each_pass = compiler.check_tapes = True
gc.set_threshold(50_000)  # compiling makes many small objects, and most tests are mostly that


def pytest_configure(config):
    """Start from default settings and an empty cache, which the workers of `pytest -n` inherit and share."""
    if hasattr(config, "workerinput"):
        return
    for setting in settings.ALL:
        os.environ.pop(setting.variable, None)
    directory = os.environ["SAMEBITS_CACHE_DIR"] = tempfile.mkdtemp(prefix="samebits-tests-")
    config.add_cleanup(lambda: shutil.rmtree(directory))


def _present(name):
    try:
        sb.device(name)
    except sb.DeviceError as error:
        if name != "cuda":
            raise
        pytest.skip(error.why)
    return name


@pytest.fixture(params=["reference", "cpu", "cuda"])
def device(request):
    """Each device's name in turn."""
    return _present(request.param)


@pytest.fixture
def cuda():
    """The GPU's name, for a test of it alone."""
    return _present("cuda")
