"""The devices that tests run on. A new row of `KINDS` joins them by itself."""

import os

import pytest

import samebits as sb
from samebits.device_kinds import KINDS, is_gpu

ON_EMULATED = "SAMEBITS_TEST_EMULATED"
COMPILED = [name for name in KINDS if name != "reference"]

# For a test that takes `device`, but would be too slow on the reference.
compiled_devices = pytest.mark.parametrize("device", COMPILED, indirect=True)


def present(name):
    """The name. If it is an absent GPU's, the test is skipped, and as a rule if the GPU is emulated."""
    if is_gpu(name) and opened(name).is_emulated and not os.environ.get(ON_EMULATED):
        pytest.skip(f"{name} is emulated, and takes only its own tests unless {ON_EMULATED}=1")
    return name


def opened(name):
    """The device. If it is an absent GPU, the test is skipped."""
    try:
        return sb.device(name)
    except sb.DeviceError as error:
        if not is_gpu(name):
            raise
        pytest.skip(error.why)
