"""The README's programs print the digests that it shows, on every device."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from device_names import compiled_devices
from readme import KERNELS, SIMULATION, TRAINING

import samebits as sb


@compiled_devices
def test_the_simulation_is_chaotic_and_has_one_digest(device):
    with sb.device(device):
        printed, names = SIMULATION.run()
        assert printed == SIMULATION.digest

        collapse, stars = names["collapse"], names["stars"]
        nudged = stars.copy()
        nudged[0, 0] = np.nextafter(stars[0, 0], 1)
        assert np.median(np.abs(collapse(nudged, 5000) - collapse(stars, 5000))) > 0.1
        assert np.allclose(collapse(stars, 20), collapse.__wrapped__(stars, 20), rtol=0, atol=1e-12)


@compiled_devices
def test_the_kernels_have_one_digest(device):
    with sb.device(device):
        assert KERNELS.run()[0] == KERNELS.digest


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
def test_the_training_run_learns_and_has_one_digest(device, tmp_path):
    """It runs in a child, from which a GPU can be hidden."""
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    script = tmp_path / "training.py"
    script.write_text(f"{TRAINING.source}print(x.device.type, loss.item() < 0.1)\n", encoding="utf-8")
    environment = os.environ | {"PYTHONPATH": str(Path(sb.__file__).parent.parent)}
    if device == "cpu":
        environment["CUDA_VISIBLE_DEVICES"] = "-1"
    done = subprocess.run(
        [sys.executable, script], env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.stdout.split() == [TRAINING.digest, device, "True"], done.stderr
