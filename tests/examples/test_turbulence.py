import runpy
from pathlib import Path

import numpy as np
import pytest
from device_names import compiled_devices

import samebits as sb


@compiled_devices
@pytest.mark.slow
def test_it_follows_numpy_with_one_digest(device):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "turbulence.py"))
    advance, stirred = example["advance"], example["stirred"]
    with sb.device(device):
        start = stirred(16)
        end = sb.jit(advance)(start, np.int64(40))
    size = np.linalg.norm(end)
    assert np.linalg.norm(end - advance(start, 40)) < 1e-5 * size < np.linalg.norm(end - start) / 1e4
    assert sb.fingerprint(end) == "b76eedd43c3e1880c07172c38a85fb8a5e1fe9048479788846064dbab7593a59"
