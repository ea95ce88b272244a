"""The physics of the demo."""

import numpy as np
import pytest

from samebits.cli.demo import runoff, terrain


@pytest.fixture
def elevation():
    return terrain.load_elevation()[100:160, 150:215]


def test_all_the_rain_is_on_the_ground_or_has_left_by_the_edge(elevation):
    steps, left = 3600, 0.0
    water, step = runoff.storm(elevation, "cpu")
    for _ in range(steps):
        step.run()
        east, south = np.asarray(water.east, float)[:-1], np.asarray(water.south, float)[:, :-1]
        left += (east[:, -1] - east[:, 0]).sum() * runoff.DT / runoff.DX
        left += (south[-1] - south[0]).sum() * runoff.DT / runoff.DY
        assert np.asarray(water.depth).min() >= 0
    fallen = runoff.DOWNPOUR * steps * runoff.DT * elevation.size
    assert 0.1 * fallen < left < 0.9 * fallen
    assert water.depth.numpy().sum(dtype=float) + left == pytest.approx(fallen, rel=1e-4)


def test_a_lake_fills_level():
    north, east = np.ogrid[-10:11, -10:11]
    bowl = (north * north + east * east) / 8
    water, step = runoff.storm(bowl, "cpu")
    step.run(3600)
    depth = water.depth.numpy()
    lake = bowl < 2
    assert lake.sum() > 30 and depth[lake].min() > 0.3
    assert np.ptp((bowl + depth)[lake]) < 0.01
