"""The dam break, the cloth and the elastic block: their first steps' physics, races and digests."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from device_names import compiled_devices, present

import samebits as sb
from samebits.device_kinds import GPU_KINDS

EXAMPLES = Path(__file__).parents[2] / "examples"
dam_break, cloth, elastic_block = (
    SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))
    for name in ("dam_break", "cloth", "elastic_block")
)


def assert_draws(example, tmp_path, *args):
    example.draw(*args, tmp_path / "picture.png")
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")


@compiled_devices
@pytest.mark.slow
def test_a_column_of_water_spreads_and_is_hardly_compressed(device, tmp_path):
    with sb.device(device):
        water = dam_break.column(10)
        dam_break.advance(water, round(0.3 / water.dt))
    x, v = water.x.numpy(), water.v.numpy()
    assert 1.3 < x[:, 0].max() < 1 + 2 * 9.81**0.5 * 0.3  # no front outruns that of shallow water
    assert x.min() > 0
    assert water.density.numpy().max() < 1.03
    assert np.mean((v**2).sum(axis=1) / 2 + 9.81 * x[:, 1]) < 9.81 * 0.5
    assert sb.fingerprint(water) == "fe52b414610a2f29de69a7aa26a268881488df9ee7d415b234406787d6a4b19c"
    assert_draws(dam_break, tmp_path, dict.fromkeys(range(6), (x, v)))


@compiled_devices
def test_a_cloth_falls_freely_and_then_rests_on_the_ball(device, tmp_path):
    with sb.device(device):
        particles, springs = cloth.weave(13)
        cloth.advance(particles, springs, 400)
        speed = 9.81 / cloth.DRAG * (1 - np.exp(-cloth.DRAG * 400 * cloth.TIME_STEP))
        assert np.allclose(particles["v"].numpy(), (0, 0, -speed), atol=1e-3)
        cloth.advance(particles, springs, 1000)
    x, springs = particles["x"].numpy(), springs.numpy()
    assert abs(np.linalg.norm(x - cloth.BALL, axis=1).min() / cloth.RADIUS - 1) < 0.01
    a, b = springs["ends"].T
    assert np.allclose(np.linalg.norm(x[a] - x[b], axis=1), springs["rest"], rtol=0.1)
    assert sb.fingerprint(particles) == "2848dcb7373e454d0e0a51819eb914c3f711e1794705f2b8d3f9b1bcf8924e62"
    assert_draws(cloth, tmp_path, dict.fromkeys(range(2), x.reshape(13, 13, 3)))


@compiled_devices
@pytest.mark.slow
def test_a_block_in_flight_keeps_its_shape_and_its_spin(device, tmp_path):
    with sb.device(device):
        particles = elastic_block.block(12)
        before = particles.v.numpy().mean(axis=0)
        elastic_block.advance(particles, 200)
    time, x = 200 * elastic_block.TIME_STEP, particles.x.numpy()
    assert np.allclose(particles.v.numpy().mean(axis=0), before + time * elastic_block.GRAVITY, atol=1e-4)
    cos, sin = np.cos(2 * time), np.sin(2 * time)
    assert np.allclose(particles.deformation.numpy(), [[cos, sin], [-sin, cos]], atol=2e-3)
    assert sb.fingerprint(particles) == "b7f2d51a560a80d2d02b3294731a98e2de32383c907a2368e2c51fc40a1ca6bd"
    assert_draws(elastic_block, tmp_path, dict.fromkeys(range(2), x), 12)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["reference", *GPU_KINDS])  # the CPU's kernels are slow to compile
def test_descent_brings_a_thrown_block_nearer_its_target(name, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    aimed_block = SimpleNamespace(**runpy.run_path(str(EXAMPLES / "aimed_block.py")))
    with sb.device(present(name)):
        throws = list(aimed_block.aim(3, 8, 2))
    (before, miss, path), (after, nearer, _) = throws
    slope = 2 * (path[-1].mean(axis=0) - aimed_block.TARGET) * 8 * elastic_block.TIME_STEP  # in free flight
    assert nearer < miss and np.allclose(before - after, aimed_block.LEARNING_RATE * slope, rtol=1e-3)
    assert (
        sb.fingerprint([path for _, _, path in throws])
        == "3e9effe154db253ab545f7231bbdebf481ce0e4cdbb389e1c367eaefc8efc546"
    )
    assert_draws(aimed_block, tmp_path, throws)


def test_no_launch_has_a_race():
    with sb.checking():
        dam_break.advance(dam_break.column(4), 1)
        cloth.advance(*cloth.weave(4), 1)
        elastic_block.advance(elastic_block.block(4), 1)
