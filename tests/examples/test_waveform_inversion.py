import runpy
from pathlib import Path

import numpy as np
import pytest
from device_names import compiled_devices

import samebits as sb


@compiled_devices
@pytest.mark.slow
def test_it_finds_the_body(device):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "waveform_inversion.py"))
    n = 36
    with sb.device(device):
        truth = example["body"](n)
        observed = sb.jit(example["survey"])(truth, 70)
        found, history = example["invert"](observed, n, iterations=10)
    assert history[-1] < history[0] / 20
    assert np.linalg.norm(found - truth) < 0.7 * np.linalg.norm(1 - truth)
