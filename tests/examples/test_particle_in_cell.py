"""The particle-in-cell example: its deposit, its physics and its digest."""

import math
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import samebits as sb

pic = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "examples" / "particle_in_cell.py")))

DIGEST = "1c1b03339adcf5d9763854fe7ff05801b67a305bf78c3cfeaad91ad94b4f55f0"


def test_every_device_gives_one_digest(device):
    with sb.device(device):
        assert sb.fingerprint(*pic.simulate(5001, 50, 40)) == DIGEST


def test_the_deposit_is_the_exact_sum_in_any_order():
    position = np.random.default_rng(0).uniform(0, pic.LENGTH, 50_000).astype(np.float32)
    scaled = position * np.float32(20 / pic.LENGTH)
    left, share, weight = scaled.astype(int), scaled % 1, np.float32(20 / len(position))
    cells, charges = np.r_[left, left + 1] % 20, np.r_[weight * (1 - share), weight * share]
    expected = np.float32([math.fsum(charges[cells == cell]) for cell in range(20)])
    for particles in (position, np.sort(position)):
        density = np.zeros(20, np.float32)
        pic.deposit.launch(particles, density, threads=len(particles))
        assert np.array_equal(density, expected)


def test_the_wave_grows_at_the_rate_of_linear_theory():
    early, late = (abs(np.fft.rfft(pic.simulate(200_000, 64, steps)[-1].numpy())[1]) for steps in (70, 110))
    assert abs(math.log(late / early) / (40 * pic.TIME_STEP) - 8**-0.5) < 0.05


def test_no_launch_has_a_race():
    with sb.checking():
        pic.simulate(601, 50, 1)
