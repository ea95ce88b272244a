"""Solves inside sb.jit against the same outside, and their derivatives against closed forms and SciPy."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm, expm_frechet

import samebits as sb


@pytest.fixture
def on_reference():
    """It compiles nothing."""
    with sb.device("reference"):
        yield


pytestmark = pytest.mark.usefixtures("on_reference")


def decay(t, y, params, forcing):
    return forcing["source"] - params["rate"] * y, {"loss": params["rate"] * y}


def decayed(rate, source, start, t):
    return source / rate + (start - source / rate) * np.exp(-rate * t)


def ball(t, y, params, forcing):
    return {"height": y["speed"], "speed": -params["gravity"]}


def lands(t, y, params, forcing):
    return y["height"]


lands.terminal, lands.direction = True, -1


def test_a_jitted_solve_gives_what_it_gives_outside():
    def run(rate, start, end):
        model = sb.ode.Model(decay, start, {"rate": rate}, {"source": 0.5})
        dense = sb.ode.solve(model, (0, end), t_eval=[0, end / 3, end], rtol=1e-3)
        steps = sb.ode.solve(model, (0, 1), "rk4", dt=0.4, after_step=lambda t, y, *_: np.minimum(y, 1))
        ends = sb.ode.solve(model, (end, 0), "rk4", dt=0.4, params={"rate": -rate})
        return dense, steps, ends.y[-1], model.unflatten(model.rhs(0, start)), model.observe(0, start)

    arguments = 1.5, np.array([1.0, 2.0]), 0.9
    assert sb.verify(lambda: sb.jit(run)(*arguments), devices=["reference"] * 2).ok
    inside, outside = (
        [vars(each) | {"observed": each.observed, "_observe": 0} for each in found[:2]] + list(found[2:])
        for found in (sb.jit(run)(*arguments), run(*arguments))
    )
    np.testing.assert_equal(inside, outside)


def test_a_jitted_function_may_change_a_model():
    model = sb.ode.Model(decay, np.ones(2), {"rate": np.zeros(2)}, {"source": 0.0})

    @sb.jit
    def last(rates):
        model.set_params(rate=rates)
        return sb.ode.solve(model, (0, 1), "rk4", dt=0.05).y[-1]

    for source in (0.0, 1.0):
        model.set_forcing(source=source)
        rates = np.array([1, 2 + source])
        assert np.allclose(last(rates), decayed(rates, source, 1, 1))
    rates[:] = 0
    assert model.rhs(0, model.y0).tolist() == [0, -2]


def test_what_only_a_run_can_tell_is_an_error_on_the_line_of_the_solve():
    model = sb.ode.Model(decay, np.ones(3), {"rate": 1.0}, {"source": np.zeros(3)}, batch=True)

    @sb.jit
    def run(end, sources, most):
        return sb.ode.solve(
            model, (0, end), "rk4", dt=1, t_eval=[2], forcing={"source": sources}, max_steps=most
        ).y

    for arguments, message in [
        ((np.inf, np.zeros(3), 9.0), r"span=\(0.0, inf\)"),
        ((1.0, np.zeros(3), 9.0), "the time 2.0, which is outside"),
        ((3.0, np.array([0, np.nan, np.nan]), 9.0), "in system 1, the solve failed at t = 1"),
        ((3.0, np.zeros(3), 2.0), "in system 0, 2 steps only reached t = 2"),
    ]:
        with pytest.raises(sb.LaunchError, match=f"(?s)test_traced.py.*{message}.*sb.ode.solve"):
            run(*arguments)


def test_the_steps_between_the_ends_are_refused_unless_their_number_is_known():
    model = sb.ode.Model(decay, 1.0, {"rate": 1.0}, {"source": 0.0})
    with pytest.raises(sb.CompileError, match=r"(?s)only its first and last states.*t_eval"):
        sb.jit(lambda end: sb.ode.solve(model, (0, end), "rk4", dt=0.1).y.sum())(1.0)


@pytest.mark.parametrize(
    "options",
    [{"method": "rk4", "dt": 0.05}, {}, pytest.param({"method": "rodas4"}, marks=pytest.mark.slow)],
    ids=lambda options: options.get("method", "dopri5"),
)
def test_gradients_by_parameters_forcing_state_and_times(options):
    def loss(rate, source, start, end):
        model = sb.ode.Model(decay, start, {"rate": rate}, {"source": source})
        return sb.ode.solve(model, (0, end), t_eval=[end / 3, end], **options).observed["loss"].sum()

    def exact(rate, source, start, end):
        return (rate * decayed(rate, source, start, np.array([end / 3, end]))).sum()

    point = np.array([1.5, 0.5, 2.0, 1.0])
    expected = [exact(*point + 1e-30j * way).imag / 1e-30 for way in np.eye(4)]
    assert np.allclose(sb.grad(loss, (0, 1, 2, 3))(*point), expected, rtol=1e-4)


@pytest.mark.slow
def test_a_rejected_step_adds_no_nan_even_through_a_product():
    def drain(t, y, params, forcing):
        return -params["matrix"] @ np.sqrt(y)

    def left(matrix):
        found = sb.ode.solve(sb.ode.Model(drain, np.ones(2), {"matrix": matrix}), (0, 1.9), dt=1.9, rtol=1e-8)
        return found.y[-1][0], found.rejected

    gradient, rejected = sb.grad(left, has_aux=True)(np.eye(2))
    assert rejected > 0 and np.allclose(gradient, [[-0.095, -0.095], [0, 0]], atol=1e-5)


@pytest.mark.slow
def test_an_events_time_and_state_have_first_and_second_derivatives():
    def landing(gravity, height):
        model = sb.ode.Model(ball, {"height": height, "speed": 0.0}, {"gravity": gravity})
        found = sb.ode.solve(model, (0, 9), "rk4", dt=0.4, events=lands)
        return found.t_events[0][0] + 10 * found.y["speed"][-1]

    def exact(gravity, height):
        return np.sqrt(2 * height / gravity) - 10 * np.sqrt(2 * height * gravity)

    assert np.allclose(sb.grad(landing, (0, 1))(9.8, 5.0), sb.grad(exact, (0, 1))(9.8, 5.0), rtol=1e-10)
    ours, theirs = (
        sb.jvp(lambda g, f=f: sb.jvp(f, (g, 5.0), (1.0, 0.0))[1], (9.8,), (1.0,)) for f in (landing, exact)
    )
    assert np.allclose(ours, theirs, rtol=1e-9)


@pytest.mark.slow
def test_an_ensembles_gradient_has_one_value_on_every_device(device):
    def linear(t, y, params, forcing):
        return forcing["speed"] * (params["matrix"] @ y)

    def loss(matrix, speeds):
        model = sb.ode.Model(linear, np.ones((5, 2)), {"matrix": matrix}, {"speed": speeds}, batch=True)
        return sb.ode.solve(model, (0, 1)).y[-1].sum()

    matrix, speeds = np.array([[-1, 2], [-3, 0.5]]), np.linspace(0.5, 2, 5)
    with sb.device(device):
        by_matrix, by_speeds = sb.grad(loss, (0, 1))(matrix, speeds)
    assert np.allclose(by_speeds, [(matrix @ expm(s * matrix)).sum() for s in speeds], atol=1e-4)
    assert np.allclose(
        by_matrix, sum(s * expm_frechet(s * matrix.T, np.ones((2, 2)))[1] for s in speeds), atol=1e-4
    )
    assert (
        sb.fingerprint(by_matrix, by_speeds)
        == "e27c823d75fc599be104f5ba58b387afb145e73d8d99f26c7da10f05db517429"
    )


@pytest.mark.slow
def test_robertsons_sensitivities_are_scipys():
    def robertson(t, y, params, forcing):
        slow, fast, back = params["slow"] * y[0], 3e7 * y[1] ** 2, 1e4 * y[1] * y[2]
        return np.array([back - slow, slow - back - fast, fast])

    def with_sensitivities(t, both):
        y, s = both[:3], both[3:]
        moved = robertson(t, y + 1e-30j * s, {"slow": 0.04 + 1e-30j}, None)
        return np.concatenate([moved.real, moved.imag / 1e-30])

    model = sb.ode.Model(robertson, [1, 0, 0], {"slow": 0.0}, device="cpu")

    def last(slow):
        return sb.ode.solve(model, (0, 40), "rodas4", params={"slow": slow}, atol=1e-12).y[-1]

    theirs = solve_ivp(with_sensitivities, (0, 40), [1, 0, 0, 0, 0, 0], "LSODA", rtol=1e-10, atol=1e-14)
    found = sb.jvp(last, (0.04,), (1.0,), device="cpu")
    assert np.allclose(np.concatenate(found), theirs.y[:, -1], rtol=1e-4, atol=0)
