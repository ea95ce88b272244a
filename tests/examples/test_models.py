"""The examples that are written in NumPy: their physics, and their digests."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from device_names import compiled_devices
from scipy.integrate import solve_ivp

import samebits as sb


def example(name):
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py")))


def test_gray_scott_follows_scipy(device):
    gray_scott = example("gray_scott")
    with sb.device(device):
        solution = gray_scott.simulate(32, 16)
    params = {"du": 0.16, "dv": 0.08, "feed": 0.037, "kill": 0.06}

    def plain(t, flat):
        change, _ = gray_scott.gray_scott(
            t, dict(zip("uv", flat.reshape(2, 32, 32), strict=True)), params, {}
        )
        return np.ravel(list(change.values()))

    expected = solve_ivp(plain, (0, 16), np.ravel(list(gray_scott.seeded(32).values())), rtol=1e-7).y[:, -1]
    assert np.allclose(solution.y["v"][-1], expected.reshape(2, 32, 32)[1], atol=1e-3)
    assert solution.y["v"][-1].max() > 0.2
    assert (
        sb.fingerprint(solution.y, solution.observed)
        == "1d0ffd75f542162b6b1e641a678306e777cb8323a1d71053fc15082772031da4"
    )


@compiled_devices
@pytest.mark.slow
def test_the_city_fouls_its_air(device):
    air = example("air_quality")
    with sb.device(device):
        (state,) = air.simulate(8, 4, 1)
    assert state["NO2"][0].max() > state["NO2"][-1].max() and state["O3"].min() < 25
    assert state["HNO3"].max() > 0 and 0 < state["O"].max() < 1e-5
    assert sb.fingerprint(state) == "fa2852b7ceafe6735015c2bf0f366b68fa9a0ea17b181954992354051095089b"


def test_the_column_solve_is_a_tridiagonal_solve():
    coupling, right = np.random.default_rng(0).random((2, 4, 8, 8))
    coupling[-1] = 0
    flux = coupling[:-1] * np.diff(
        solved := sb.jit(example("air_quality").solve_columns)(coupling, right), axis=0
    )
    assert np.allclose(solved - np.diff(flux, axis=0, prepend=0, append=0), right, rtol=1e-12)


def test_each_box_follows_scipy(device):
    boxes = example("chemistry_boxes")
    with sb.device(device):
        model = sb.ode.Model(boxes.smog, [[8, 2, 20], [4, 1, 20]], {"organics": np.array([300.0, 900])})
        solution = sb.ode.solve(model, (20_000, 20_600), t_eval=[20_600])

    def plain(t, y):
        return boxes.box(y, 900, 8e-3 * np.sin(np.pi * t / boxes.DAYLIGHT) ** 2)

    expected = solve_ivp(plain, (20_000, 20_600), [4, 1, 20], "Radau", rtol=1e-8).y[:, -1]
    assert np.allclose(solution.y[-1, 1], expected, rtol=1e-4)
    assert sb.fingerprint(solution.y) == "76c9c2b6b01d2ef825d109d955a85f1dfa9a1371eb14d2c1241973220594b09d"


@compiled_devices
@pytest.mark.slow
def test_regridding_keeps_the_integral(device):
    regridding = example("regridding")
    with sb.device(device):
        before, after = regridding.simulate(6, 2)
        assert regridding.integral(*after) == pytest.approx(regridding.integral(*before), rel=1e-14)
    assert before[0].min() < after[0].min() < after[0].max() < before[0].max()
    assert sb.fingerprint(after) == "9f86392fbd9f777b277c914d13e9f0a9d8d5d8593c374f55d6a8340af8976877"


@compiled_devices
@pytest.mark.slow
def test_a_token_does_not_depend_on_its_batch(device):
    transformer = example("transformer")
    with sb.device(device):
        alone, among_others = transformer.first_token(sb.jit(transformer.block), 32, [(2, 7), (3, 9)])
    assert np.array_equal(alone, among_others)
    assert np.allclose(alone, transformer.first_token(transformer.block, 32, [(1, 1)]), atol=1e-5)
    assert sb.fingerprint(alone) == "8dfbd1fb0fefa73a7da509cfb2c8533e032bcd7c342f536b3661300184f6a34c"


@compiled_devices
@pytest.mark.slow
def test_the_kalman_filter_stays_near_the_truth(device):
    kalman = example("kalman")
    with sb.device(device):
        given = kalman.inputs(300)
        history = sb.jit(kalman.follow)(*given)
    assert np.allclose(history[:, :20], kalman.follow(*given[:2], given[2][:20]))
    assert kalman.distance(*history)[100:].mean() < 0.3  # a measurement's error is 1
    assert sb.fingerprint(history) == "90053c7e1d0402f65910e658f6835c6854ca50903dbc8750c8140815ec0f8fbf"
