"""Ensembles against closed forms, and against their systems alone."""

import copy
import functools

import numpy as np
import pytest

import samebits as sb
from samebits.ode.integration import progress


def logistic(t, y, params, forcing):
    growth = forcing["rate"] * forcing["season"] * y["crowd"] * (1 - y["crowd"] / params["room"])
    return {"crowd": growth, "age": np.sqrt(forcing["until"] - t)}, {"growth": growth}


SYSTEMS = 37
START = {"crowd": np.linspace(0.1, 3, 2 * SYSTEMS).reshape(SYSTEMS, 2), "age": np.zeros(SYSTEMS)}
FORCING = {"rate": np.linspace(0.5, 9, SYSTEMS), "season": 1.0, "until": np.full(SYSTEMS, 9.0)}
TIMES = np.linspace(0, 2, 5)


@functools.cache
def crowds(device="cpu"):
    return sb.ode.Model(logistic, START, {"room": 2.0}, FORCING, batch=True, device=device)


def exact(times):
    decay = np.exp(-FORCING["rate"][:, None] * np.reshape(times, (-1, 1, 1)))
    return 2 / (1 + (2 / START["crowd"] - 1) * decay)


def test_each_system_takes_its_own_steps_and_has_the_bits_that_it_has_alone(device):
    many = sb.ode.solve(crowds(device), (0, 2), t_eval=TIMES)
    assert many.y["age"].shape == (5, SYSTEMS) and np.allclose(many.y["crowd"], exact(TIMES), rtol=1e-5)
    assert many.steps.shape == many.rejected.shape == (SYSTEMS,) and many.steps[-1] > 2 * many.steps[0]
    alone = sb.ode.Model(
        logistic,
        {"crowd": [0, 0], "age": 0},
        {"room": 2.0},
        FORCING | {"rate": 0.0, "until": 9.0},
        device="reference",
    )
    for system in (0, 20, SYSTEMS - 1):
        start = {name: field[system] for name, field in START.items()}
        one = sb.ode.solve(alone, (0, 2), t_eval=TIMES, y0=start, forcing={"rate": FORCING["rate"][system]})
        assert (one.steps, one.rejected) == (many.steps[system], many.rejected[system])
        assert all(np.array_equal(one.y[name], many.y[name][:, system]) for name in START)
        assert np.array_equal(one.observed["growth"], many.observed["growth"][:, system])
    assert (
        sb.fingerprint(many.y, many.steps)
        == "198a31bc814168dd39751e58c029a2b5a3f1f1402a63c7a774a29c4fb7daf6d9"
    )


def test_without_times_an_adaptive_ensemble_keeps_its_ends_and_a_fixed_one_every_step():
    ends = sb.ode.solve(
        crowds("reference"), (0, -0.05), atol={"crowd": np.full((SYSTEMS, 2), 1e-8), "age": 1e-6}
    )
    assert ends.t.tolist() == [0, -0.05] and np.allclose(ends.y["crowd"], exact(ends.t), rtol=1e-5)
    steps = sb.ode.solve(crowds("reference"), (0, 0.05), "rk4", dt=0.02)
    assert steps.t.tolist() == [0, 0.02, 0.04, 0.05] and steps.steps.tolist() == [3] * SYSTEMS
    assert np.allclose(steps.y["crowd"], exact(steps.t), rtol=1e-4)


def test_the_flat_state_has_all_systems():
    model = copy.deepcopy(crowds("reference"))
    model.set_forcing(season=2.0)
    growth = 2 * FORCING["rate"][:, None] * START["crowd"] * (1 - START["crowd"] / 2)
    assert np.array_equal(model.unflatten(model.y0)["crowd"], START["crowd"]) and "37 systems of 3" in repr(
        model
    )
    assert np.array_equal(model.unflatten(model.rhs(0, model.y0))["crowd"], growth)
    assert np.array_equal(model.observe(0, model.y0)["growth"], growth)


@pytest.mark.parametrize("seconds", [1e-9, 9])
def test_the_system_that_fails_first_is_named_whatever_the_pace(seconds, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_A_RUN", seconds)
    until = FORCING["until"].copy()
    until[[5, 11, 30]] = -1, 1, 1
    with pytest.raises(sb.LaunchError, match=r"in system 11, the derivative of `y\['age'\]` is nan at t = 1"):
        sb.ode.solve(crowds(), (0, 2), t_eval=TIMES, forcing={"until": until})
    rates = np.where(np.arange(SYSTEMS) == 8, 1e7, 1)
    with pytest.raises(sb.LaunchError, match=r'(?s)in system 8, 90 steps .* is stiff, .* 1e\+07.*"rodas4"'):
        sb.ode.solve(crowds(), (0, 2), t_eval=TIMES, forcing={"rate": rates}, max_steps=90)


@pytest.mark.parametrize(
    ("start", "forcing", "message"),
    [
        (1.0, {}, "`y0` is one number"),
        ({"a": np.ones(3), "b": np.ones(4)}, {}, r"`y0\['a'\]` has 3 systems, and `y0\['b'\]` has 4"),
        (
            np.ones((3, 2)),
            {"k": np.ones(2)},
            r"`forcing\['k'\]` has the shape \(2,\), but there are 3 systems",
        ),
        (np.ones((2, 2)), {"k": [1.0, 2.0]}, r"`forcing\['k'\]` is a `list` of numbers"),
        (np.ones((2, 2)), {"k": {"j": [[1, 2], [3, 4]]}}, r"`forcing\['k'\]\['j'\]\[0\]` is a `list`"),
        (np.ones((0, 2)), {}, "no elements"),
    ],
)
def test_a_missing_axis_of_systems_is_refused(start, forcing, message):
    with pytest.raises(sb.LaunchError, match=message):
        sb.ode.Model(lambda t, y, params, forcing: y, start, forcing=forcing, batch=True)


@pytest.mark.slow
def test_systems_that_scatter_advance_together_with_their_own_bits():
    used, made = np.array([0, 1, 0, 2]), np.array([1, 2, 2, 0])

    def exchange(t, y, params, forcing):
        flows = forcing["rates"] * y[used]
        return np.bincount(made, flows, 3) - np.bincount(used, flows, 3)

    def drained(t, y, params, forcing):
        return y[0] - 0.6

    drained.terminal = True
    rates, start = np.random.default_rng(0).uniform(0.1, 2, (17, 4)), np.tile([1.0, 0, 0], (17, 1))
    solve = functools.partial(sb.ode.solve, span=(0, 0.4), rtol=1e-3, t_eval=[0.1, 0.4], events=drained)
    many = solve(sb.ode.Model(exchange, start, forcing={"rates": rates}, batch=True, device="reference"))
    alone = sb.ode.Model(exchange, start[0], forcing={"rates": rates[0]}, device="reference")
    stops = np.isfinite(many.t_events[0][0])
    assert 0 < stops.sum() < 17
    for system in np.argmax(stops), np.argmin(stops):
        one = solve(alone, forcing={"rates": rates[system]})
        assert np.array_equal(one.y, many.y[: len(one.t), system]) and one.steps == many.steps[system]
        assert one.t_events[0].tolist() == many.t_events[0][: int(stops[system]), system].tolist()


def test_new_forcing_needs_its_axis_of_systems_too():
    model = sb.ode.Model(lambda t, y, params, forcing: y, np.ones(2), forcing={"k": None}, batch=True)
    for change in (model.set_forcing, sb.jit(lambda k: model.set_forcing(k=k))):
        for value, message in (([1.0, 2.0], "`list` of numbers"), (np.ones(3), "there are 2 systems")):
            with pytest.raises(sb.LaunchError, match=message):
                change(k=value)
