"""The devices that tests run on. A new row of `KINDS` joins them by itself."""

import os

import pytest

import samebits as sb
from samebits.device_kinds import KINDS, is_gpu

ON_EMULATED = "SAMEBITS_TEST_EMULATED"
COMPILED = [name for name in KINDS if name != "reference"]

# For a test that takes `device`, but would be too slow on the reference.
compiled_devices = pytest.mark.parametrize("device", COMPILED, indirect=True)
# For a test that takes `device`, and shares its arrays with other libraries.
sharing_devices = pytest.mark.parametrize(
    "device", [name for name in KINDS if name != "vulkan"], indirect=True
)


def present(name, *, even_emulated=False):
    """The name. The test is skipped for a GPU that is absent or unfit, and as a rule for an emulated one."""
    try:
        device = sb.device(name)
        if is_gpu(name) and device.is_emulated and not (even_emulated or os.environ.get(ON_EMULATED)):
            pytest.skip(f"{name} is emulated, and takes only its own tests unless {ON_EMULATED}=1")
        device.operations()  # which tests the driver
    except sb.DeviceError as error:
        if not is_gpu(name):
            raise
        pytest.skip(error.why)
    return name
