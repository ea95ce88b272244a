"""The devices that tests run on. A new row of `KINDS` joins them by itself."""

import pytest

import samebits as sb
from samebits.device_kinds import KINDS, is_gpu

COMPILED = [name for name in KINDS if name != "reference"]

# For a test that takes `device`, but would be too slow on the reference.
compiled_devices = pytest.mark.parametrize("device", COMPILED, indirect=True)


def present(name):
    """The name. If it is an absent GPU's, the test is skipped."""
    try:
        sb.device(name)
    except sb.DeviceError as error:
        if not is_gpu(name):
            raise
        pytest.skip(error.why)
    return name
