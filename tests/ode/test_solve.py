"""sb.ode.solve against closed forms, SciPy and plain loops."""

import functools
import io
import pickle

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import samebits as sb
from samebits.ode.integration import progress, running
from samebits.ode.methods import runge_kutta


def kepler(t, y, params, forcing):
    radius = np.sqrt(np.sum(y["q"] * y["q"]))
    energy = np.sum(y["p"] * y["p"]) / 2 - params["mass"] / radius
    return {"q": y["p"], "p": -params["mass"] * y["q"] / (radius * radius * radius)}, {"energy": energy}


def lorenz(t, state, params=None, forcing=None):
    x, y, z = state
    return [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]


def family(t, y, params, forcing):
    """One compiled model for many tests."""
    return params["a"] * np.cos(t) * y + params["b"] * y * y + params["c"] * np.sqrt(params["until"] - t)


@functools.cache
def _family(device, dtype):
    return sb.ode.Model(
        family, np.ones(3, dtype), {"a": 0.0, "b": 0.0, "c": 0.0, "until": 1e9}, device=device
    )


def member(device="cpu", dtype=np.float64, **params):
    model = _family(device, dtype)
    model.set_params(**{"a": 0, "b": 0, "c": 0, "until": 1e9} | params)
    return model


def exact(t):
    return np.exp(np.sin(np.asarray(t, float)))[:, None] * np.ones(3)


def orders(errors):
    return np.log2(np.divide(errors[:-1], errors[1:]))


def test_rk4_has_order_4_at_its_steps_and_between_them():
    model, times = member(a=1), np.linspace(0, 2, 54)
    errors = [
        abs(sb.ode.solve(model, (0, 2), "rk4", dt=2.0**-k, t_eval=times).y - exact(times)) for k in (3, 4, 5)
    ]
    assert np.allclose(orders([error[-1].max() for error in errors]), 4, atol=0.15)
    assert np.allclose(orders([error.max() for error in errors]), 4, atol=0.3)


def test_dopri5_has_order_5_at_its_steps_and_between_them():
    model, times = member(a=1), np.linspace(0, 2, 54)
    sizes = [{"dt": 2.0**-k, "max_step": 2.0**-k} for k in (3, 4, 5)]
    errors = [
        abs(sb.ode.solve(model, (0, 2), rtol=1, t_eval=times, **size).y - exact(times)) for size in sizes
    ]
    assert np.allclose(orders([error[-1].max() for error in errors]), 5, atol=0.3)
    assert np.allclose(orders([error.max() for error in errors]), 5, atol=0.4)


@pytest.mark.parametrize("span", [(0, 12), (3, -9)])
def test_dopri5_takes_scipys_steps(span):
    model = member(a=3)
    ours = sb.ode.solve(model, span, rtol=1e-5, atol=1e-8)
    theirs = solve_ivp(model.rhs, span, model.y0, rtol=1e-5, atol=1e-8, dense_output=True)
    assert ours.rejected > 0
    assert (ours.steps, 2 + 6 * (ours.steps + ours.rejected)) == (len(theirs.t) - 1, theirs.nfev)
    assert np.allclose(ours.t, theirs.t, rtol=1e-7) and np.allclose(ours.y, theirs.y.T, rtol=1e-6)
    times = np.linspace(*span, 300)
    dense = sb.ode.solve(model, span, rtol=1e-5, atol=1e-8, t_eval=times)
    assert np.allclose(dense.y, theirs.sol(times).T, rtol=1e-9)
    assert dense.steps == ours.steps and np.array_equal(dense.y[[0, -1]], ours.y[[0, -1]])


@pytest.mark.parametrize("most_unrolled", [0, 1000])
def test_a_chaotic_trajectory_is_the_same_bits_everywhere(device, most_unrolled, monkeypatch):
    monkeypatch.setattr(runge_kutta, "MOST_UNROLLED_OPERATIONS", most_unrolled)
    solution = sb.ode.solve(sb.ode.Model(lorenz, [1, 1, 1], device=device), (0, 3), rtol=1e-4)
    accurate = solve_ivp(lorenz, (0, 3), [1, 1, 1], "DOP853", rtol=1e-12, atol=1e-12)
    assert np.allclose(solution.y[-1], accurate.y[:, -1], atol=0.02)
    assert (
        sb.fingerprint(solution.t, solution.y)
        == "74f8693d704095c6a32d1e194a5499a30484308b20901826e47d478b9fbc5e83"
    )


def test_a_dict_state_with_observed_values(device):
    start = {"q": np.array([0.5, 0]), "p": np.array([0, 3**0.5])}
    model = sb.ode.Model(kepler, start, {"mass": 1.0}, device=device)
    times = np.linspace(0, 2 * np.pi, 9)
    orbit = sb.ode.solve(model, (0, 2 * np.pi), t_eval=times, atol={"q": 1e-7, "p": [1e-7, 1e-6]})
    model.set_params(mass=2)  # too late to change what is observed
    assert np.array_equal(orbit.t, times) and orbit.y["q"].shape == orbit.y["p"].shape == (9, 2)
    assert np.allclose(orbit.y["q"][[0, 4, 8]], [[0.5, 0], [-1.5, 0], [0.5, 0]], atol=1e-3)
    assert orbit.observed["energy"].shape == (9,) and np.allclose(orbit.observed["energy"], -0.5, atol=1e-4)
    assert (
        sb.fingerprint(orbit.y, orbit.observed)
        == "53fd99945419095667b1265b0d766b313fc8e8f3c6fe60df2866948692a7dc0f"
    )


def test_f32_stays_f32(device):
    solution = sb.ode.solve(member(device, np.float32, a=1), (0, 1), "rk4", dt=0.125)
    assert (solution.y.dtype, solution.t.dtype) == (np.float32, np.float64)
    assert np.allclose(solution.y, exact(solution.t), rtol=1e-5)
    assert sb.fingerprint(solution.y) == "f73437594aa34515c619a1527644aabeeae002d11e207bd8e0b9dc33bd7b1180"


@pytest.mark.parametrize(
    ("span", "dt", "times"),
    [
        ((0, 0.3), 0.1, [0, 0.1, 0.2, 0.3]),
        ((0, 1), 0.4, [0, 0.4, 0.8, 1]),
        ((1, 0), 0.5, [1, 0.5, 0]),
        ((1, 0), -0.5, [1, 0.5, 0]),
        ((0, 0.25), 7, [0, 0.25]),
        ((2, 2), 1, [2]),
    ],
)
def test_fixed_steps_end_on_the_span(span, dt, times):
    solution = sb.ode.solve(member(a=1), span, "rk4", dt=dt, y0=exact(span)[0])
    assert solution.t.tolist() == times
    assert np.allclose(solution.y, exact(times), rtol=1e-3)


def test_outputs_may_repeat_be_absent_or_be_all_at_the_start():
    for span, times in [((0, 1), [0, 0, 0.5, 0.5, 1, 1]), ((0, 1), []), ((0, 0), [0])]:
        assert np.allclose(sb.ode.solve(member(a=1), span, t_eval=times).y, exact(times), rtol=1e-5)


def test_where_the_runs_end_changes_no_bit(monkeypatch):
    solve = functools.partial(sb.ode.solve, member(a=1), (0, 600), rtol=1e-9)
    whole = solve()
    assert whole.steps > 2 * running.MOST_SPARE_ROWS and (np.diff(whole.t) > 0).all()
    assert np.allclose(whole.y, exact(whole.t), rtol=1e-5)
    monkeypatch.setattr(progress, "_SECONDS_A_RUN", 1e-9)
    assert sb.fingerprint(solve().y) == sb.fingerprint(whole.y)


def test_a_warm_solve_notices_every_change_and_shares_nothing():
    rates, times, atol = np.array([1.0, 2.0]), np.array([0.5, 1.0]), np.full(2, 1e-9)

    def rhs(t, y, params, forcing):
        return -params["k"] * rates * y

    def solved(k=1.0, **options):
        found = sb.ode.solve(model, (0, 1), t_eval=times, atol=atol, **options)
        assert np.allclose(
            found.y, model.y0 * np.exp(-k * rates * times[:, None]), rtol=0, atol=100 * atol[0] + 1e-5
        )
        return found

    model = sb.ode.Model(rhs, np.ones(2), {"k": 1.0}, device="cpu")
    cold, warm = solved(), solved()
    assert np.array_equal(cold.y, warm.y) and cold.steps == warm.steps
    warm.t[...] = warm.y[...] = 7
    assert np.array_equal(solved().y, cold.y)
    for array in rates, times, model.y0:
        array[0] /= 2
        solved()
    solved(3.0, params={"k": 3.0})
    steps, atol[...] = solved().steps, 1e-3
    assert solved().steps < steps
    model.set_params(k=2.0)
    solved(2.0)


def test_device_arrays_stay_on_the_device_and_y0_is_left_alone(device):
    start = sb.full(3, 2.0, device=device)
    solution = sb.ode.solve(member(device, np.float32, a=1), (0, 1), "rk4", dt=0.125, y0=start)
    assert isinstance(solution.y, sb.Array) and solution.y.device == start.device
    assert np.allclose(solution.y.numpy(), 2 * exact(solution.t), rtol=1e-5) and start.tolist() == [2, 2, 2]


def relax(t, y, params, forcing, dt):
    y += dt * t
    return y / (1 + dt * params["a"])


def test_after_step_follows_each_fixed_step(device):
    model, y, expected = member(device, a=1), np.ones(3), [np.ones(3)]
    for t in np.arange(7) * 0.1:
        k1 = np.cos(t) * y
        k2 = np.cos(t + 0.05) * (y + 0.05 * k1)
        k3 = np.cos(t + 0.05) * (y + 0.05 * k2)
        y = y + 0.1 / 6 * (k1 + 2 * k2 + 2 * k3 + np.cos(t + 0.1) * (y + 0.1 * k3))
        expected.append(y := (y + 0.1 * (t + 0.1)) / 1.1)
    found = sb.ode.solve(model, (0, 0.7), "rk4", dt=0.1, t_eval=np.linspace(0, 0.7, 8), after_step=relax)
    assert np.allclose(found.y, expected, rtol=1e-14)


def test_after_step_follows_accepted_steps_alone_and_renews_the_slope():
    solution = sb.ode.solve(member(a=1), (0, 9), dt=5, rtol=1e-9, after_step=relax)
    t, y, h = solution.t[:, None], solution.y, np.diff(solution.t)[:, None]
    assert solution.rejected > 0
    assert np.allclose(y[1:], (y[:-1] * np.exp(np.diff(np.sin(t), axis=0)) + h * t[1:]) / (1 + h), rtol=1e-8)


def test_a_nan_in_a_trial_step_only_shortens_it():
    model = sb.ode.Model(lambda t, y, params, forcing: -np.sqrt(y), 1.0)
    solution = sb.ode.solve(model, (0, 1.9), dt=1.9, t_eval=[1.9])
    assert solution.rejected > 0 and solution.y == pytest.approx([0.05**2], rel=1e-3)


@pytest.mark.parametrize("options", [{}, {"method": "rk4", "dt": 0.125}])
def test_a_nan_derivative_is_named(options):
    with pytest.raises(sb.LaunchError, match=r"test_solve.py.*derivative of `y\[0\]` is nan at t = 1\.0"):
        sb.ode.solve(member(c=1, until=1), (0, 2), **options)
    with pytest.raises(sb.LaunchError, match=r"derivative of `y\[0\]` is nan at t = 0"):
        sb.ode.solve(member(c=1, until=-1), (0, 2), **options)


def test_a_solution_that_blows_up_is_an_error():
    with pytest.raises(sb.LaunchError, match=r"the step size collapsed to .* at t = (1\.0000|0\.9999)"):
        sb.ode.solve(member(b=1), (0, 2))
    with pytest.raises(sb.LaunchError, match=r"`y\[0\]` is inf"):
        sb.ode.solve(member(b=1), (0, 9), "rk4", dt=0.5)


@pytest.mark.parametrize("method", ["dopri5", pytest.param("rodas4", marks=pytest.mark.slow)])
def test_steps_below_the_rounding_of_t_pass_a_jump_but_no_pole(method):
    def rhs(t, y, params, forcing):
        since = t - 1.7e9 - 1e-7  # no value of t makes it 0
        return np.where(since > 0, params["jump"], 0) + params["pole"] / since**2 - params["loss"] * y

    model = sb.ode.Model(rhs, 0.0, {"jump": 0.0, "pole": 0.0, "loss": 0.0})
    for way in (1, -1):
        span = 1.7e9 - way * 50, 1.7e9 + way * 50
        found = sb.ode.solve(model, span, method, rtol=1e-10, atol=1e-14, params={"jump": 1e6})
        assert found.y[-1] == pytest.approx(way * 5e7, rel=1e-7) and (way * np.diff(found.t) > 0).all()
    span = 1.7e9, 1.7e9 + 2**-15
    found = sb.ode.solve(model, span, method, y0=1.0, params={"loss": 2.0**17}, rtol=1e-10, atol=0)
    assert found.y[-1] == pytest.approx(np.exp(-4), rel=2.0**17 * np.spacing(1.7e9) / 2 + 1e-3)
    for rtol in (1e-3, 1e-6):
        with pytest.raises(sb.LaunchError, match="the step size collapsed"):
            sb.ode.solve(model, (1.7e9 - 1, 1.7e9 + 1), method, rtol=rtol, params={"pole": 1.0})


def test_a_nan_from_after_step_is_blamed_on_it():
    with pytest.raises(sb.LaunchError, match=r"`after_step` made `y\[1\]` nan"):
        sb.ode.solve(member(), (0, 9), dt=1, y0=[1, -9, 1], after_step=lambda t, y, *_: np.sqrt(y))


def test_too_many_steps_are_an_error():
    with pytest.raises(sb.LaunchError, match=r"(?s)100 steps.*max_steps"):
        sb.ode.solve(member(a=1), (0, 1e6), max_steps=100)


def test_a_long_run_shows_a_bar_on_a_terminal_only(monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BEFORE_BAR", 0)
    monkeypatch.setenv("TERM", "xterm")
    for is_terminal, is_wanted in [(True, True), (True, False), (False, True)]:
        monkeypatch.setattr("sys.stderr", stream := io.StringIO())
        monkeypatch.setenv("TTY_COMPATIBLE", str(int(is_terminal)))
        sb.ode.solve(member(a=1), (0, 50), progress=is_wanted)
        assert "%" in stream.getvalue() if is_terminal and is_wanted else stream.getvalue() == ""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "RK45"}, "'RK45' is not known"),
        ({"method": "rk4"}, "needs a step size"),
        ({"method": "rk4", "dt": 0}, "dt=0.0"),
        ({"method": "rk4", "dt": -0.1}, "dt=-0.1"),
        ({"method": "rk4", "dt": 1e-20}, "too small"),
        ({"method": "rk4", "dt": 1e-14}, "out of memory"),
        ({"span": (0, np.inf)}, "two finite times"),
        ({"span": 3}, "sequence of numbers"),
        ({"t_eval": [0.5, 2]}, "outside the span"),
        ({"t_eval": [np.nan]}, "outside the span"),
        ({"t_eval": [0.5, 0.25]}, "out of order"),
        ({"rtol": -1}, "negative"),
        ({"rtol": 0, "atol": 0}, "both 0"),
        ({"atol": [1, 2]}, r"shape \(2,\)"),
        ({"y0": np.ones(4)}, r"shape \(4,\)"),
        ({"y0": {"u": np.ones(3)}}, "the state is one array"),
        ({"y0": [1, np.nan, 1]}, r"`y\[1\]` is nan"),
        ({"after_step": 3}, "is not a function"),
        ({"after_step": lambda t, y, params, forcing, dt: None}, "returned None"),
        ({"after_step": lambda t, y: y}, r"\(t, y, params, forcing, dt\)"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(sb.Error, match=message):
        sb.ode.solve(member(), **{"span": (0, 1)} | options)


def test_a_solution_can_be_pickled():
    model = sb.ode.Model(lambda t, y, params, forcing: (-y, {"twice": 2 * y}), 1.0, device="reference")
    solution = sb.ode.solve(model, (0, 1), "rk4", dt=1)
    copy = pickle.loads(pickle.dumps(solution))
    assert (copy.steps, copy.observed["twice"].tolist()) == (1, (2 * solution.y).tolist())
