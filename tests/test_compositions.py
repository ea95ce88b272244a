"""Features that users reach for together. Complex arrays across MPI ranks are in dist/cases.py."""

import numpy as np
import pytest
from derivatives.judging import assert_derivatives
from device_names import compiled_devices
from ode.esm_files import EXAMPLE

import samebits as sb

pytestmark = pytest.mark.slow


@sb.kernel
def _deposit(position, density):
    at = position[sb.global_id()] % 1 * len(density)
    cell = int(at)
    sb.atomic_add(density, cell, cell + 1 - at)
    sb.atomic_add(density, (cell + 1) % len(density), at - cell)


def _deposit_in_numpy(position, density):
    at = position % 1 * len(density)
    cell = at.astype(int)
    np.add.at(density, cell, cell + 1 - at)
    np.add.at(density, (cell + 1) % len(density), at - cell)


def _plasma(deposit):
    def run(position):
        position, speed, time = position.copy(), np.zeros_like(position), 0.0
        while time < 1:
            deposit(position, density := np.zeros(8))
            field = np.fft.irfft(np.fft.rfft(density) * (-1j * np.array([0, 1, 1 / 2, 1 / 3, 0])))
            speed += 0.01 * field[(position % 1 * 8).astype(int)]
            position += 0.1 * speed
            time += 0.07 + 0.01 * np.sum(speed * speed)
        return position, speed

    return run


@compiled_devices
def test_a_gradient_through_a_kept_loop_with_a_transform_and_a_kernel(device):
    ours = _plasma(lambda position, density: _deposit.launch(position, density, threads=len(position)))
    position = np.random.default_rng(0).random(12)
    assert_derivatives(ours, position, device=device, plain=_plasma(_deposit_in_numpy))


def _two_speeds(t, y, params, forcing):
    return np.array([-forcing["rate"] * (y[0] - y[1]), -y[1]])


@compiled_devices
def test_a_stiff_ensemble_under_verify(device):
    def solve(rate):
        model = sb.ode.Model(_two_speeds, np.ones((len(rate), 2)), {}, {"rate": rate}, batch=True)
        return sb.ode.solve(model, (0, 1), "rodas4", rtol=1e-4, atol=1e-6).y[-1]

    rate = np.array([10.0, 1e3, 1e6])
    report = sb.verify(solve, rate, devices=["reference", device])
    assert report.ok, report
    with sb.device(device):
        np.testing.assert_allclose(solve(rate)[:, 0], (rate / np.e - np.exp(-rate)) / (rate - 1), rtol=1e-3)


def _implicit_step(u, sweeps):
    before = u.copy()
    while np.abs((new := (before + np.roll(u, 1) + np.roll(u, -1)) / 3) - u).max() > 1e-6:
        u[:] = new
        sweeps += 1


def test_a_jitted_while_inside_a_plan(device):
    expected = np.random.default_rng(0).random(10), np.zeros(1, np.int64)
    with sb.device(device):
        u, sweeps = (sb.asarray(each.copy()) for each in expected)
        with sb.record() as plan:
            sb.jit(_implicit_step)(u, sweeps)
        plan.run(times=3)
    for _ in range(3):
        _implicit_step(*expected)
    assert sb.fingerprint(u, sweeps) == sb.fingerprint(*expected)


def _squares_over(level, x):
    found = []
    for i in range(12):
        if x[i % len(x)] > level:
            found.append(x[i % len(x)] ** 2)
    return np.array(found)


def test_run_time_lengths_in_a_right_hand_side():
    def rhs(t, y, params, forcing):
        return -y * _squares_over(0.4, y).sum() - (_squares_over(0.3, params["a"]) * y[0]).sum()

    y, params = np.array([0.2, 0.5, 0.7]), {"a": np.array([0.1, 0.6])}
    model = sb.ode.Model(rhs, y, params, device="reference")
    np.testing.assert_allclose(model.rhs(0, y), rhs(0, y, params, {}))
    with pytest.raises(sb.Error, match="observed value 'large' depends on the data"):
        sb.ode.Model(lambda t, y, params, forcing: (y, {"large": y[y > 0.4]}), y)


def _decay(t, y, params, forcing):
    return -np.sqrt(params["k"]) * y, {"scaled": y / np.sum(params["k"])}


def test_a_model_that_is_set_up_in_a_plan_needs_no_run(device):
    y = sb.full(2, 20.0, device=device)
    with sb.record(device=device) as plan:
        model = sb.ode.Model(_decay, np.ones(2), {"k": np.ones(2)})
        model.set_params(k=np.array([1.0, 9]))
        y[...] = model.observe(0, y)["scaled"]
    assert model.rhs(0, np.ones(2)).tolist() == [-1, -3]
    plan.run(times=2)
    assert y.tolist() == [0.2, 0.2]


def _recorded(work):
    with sb.record():
        work()


@pytest.mark.parametrize(
    ("work", "words"),
    [
        (lambda model: _recorded(lambda: sb.ode.solve(model, (0, 1))), "solve in a function under sb.jit"),
        (lambda model: _recorded(lambda: model.set_params(k=sb.zeros(2) + 1)), "that call has not run"),
        (lambda model: sb.jit(lambda x: sb.ode.read(EXAMPLE).y0 * x)(1.0), "read it outside"),
        (lambda model: sb.jit(lambda x: sb.verify(np.sin, x))(1.0), "`sb.verify` is not supported"),
        (lambda model: sb.ode.Model(_decay, 1.0, {"k": np.zeros(2, "f8,f8")}), r"params\['k'\]` is a struct"),
    ],
)
def test_what_cannot_work_is_refused(work, words):
    with sb.device("reference"):
        model = sb.ode.Model(_decay, np.ones(2), {"k": np.ones(2)})
        with pytest.raises(sb.Error, match=words):
            work(model)
