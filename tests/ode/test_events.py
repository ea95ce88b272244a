"""Events against closed forms and SciPy."""

import functools
import pickle

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import samebits as sb
from samebits.ode.integration import running


def swing(t, y, params, forcing):
    return [y[1], -forcing["pitch"] * forcing["pitch"] * y[0]]


def height(t, y, params=None, forcing=None):
    return y[0] - 0.5


def speed(t, y, params=None, forcing=None):
    return y[1]


@pytest.fixture(autouse=True)
def plain_events():
    yield
    vars(height).clear()
    vars(speed).clear()


@functools.cache
def pendulum(device="cpu"):
    return sb.ode.Model(swing, [1.0, 0.0], forcing={"pitch": 1.0}, device=device)


@pytest.mark.parametrize("end", [70, -70])
@pytest.mark.parametrize(("direction", "terminal"), [(0, False), (1, False), (-1, True), (0, 3), (1, 99)])
def test_events_are_scipys(end, direction, terminal):
    height.direction, height.terminal, model = direction, terminal, pendulum()
    ours = sb.ode.solve(model, (0, end), events=[height, speed])
    theirs = solve_ivp(model.rhs, (0, end), model.y0, rtol=1e-6, atol=1e-9, events=[height, speed])
    assert terminal in (1, 3) or len(ours.t_events[1]) > running.MOST_LOGGED
    for found, expected in zip(
        (ours.t, ours.y, *ours.t_events, *ours.y_events),
        (theirs.t, theirs.y.T, *theirs.t_events, *theirs.y_events),
        strict=True,
    ):
        assert found.shape == expected.shape and np.allclose(found, expected, rtol=1e-6, atol=1e-6)
    assert np.allclose(ours.y_events[0][:, 0], 0.5, rtol=0, atol=1e-13)


def test_a_terminal_event_ends_the_outputs_at_one_time_on_every_device(device):
    height.terminal, speed.direction = 2, 1
    found = sb.ode.solve(
        pendulum(device), (0, 9), "rk4", dt=0.25, t_eval=np.arange(10), events=(height, speed)
    )
    assert np.allclose(found.t_events[0], [np.pi / 3, 5 * np.pi / 3], rtol=1e-4)
    assert np.allclose(found.t_events[1], [np.pi], rtol=1e-4) and found.y_events[1].shape == (1, 2)
    assert found.t.tolist() == [0, 1, 2, 3, 4, 5] and np.allclose(found.y[:, 0], np.cos(found.t), atol=1e-3)
    assert (
        sb.fingerprint(pickle.loads(pickle.dumps(found)).t_events, found.y_events)
        == "0f1bf0b3629e4aade88ea3acd722f384e2c6963b4c619ecde84d5ce0d07bfcf7"
    )


def test_events_in_one_step_count_up_to_the_first_terminal_one_and_a_zero_counts_once():
    def at(level, terminal=False):
        def event(t, y, params, forcing):
            return np.sign(t - level) if level == 1.5 else y["x"] - level

        event.terminal = terminal
        return event

    model = sb.ode.Model(lambda t, y, params, forcing: {"x": 1}, {"x": 0.0}, device="reference")
    found = sb.ode.solve(
        model, (0, 4), "rk4", dt=1, events=[at(1.8, True), at(1.9), at(1.7, True), at(1.5), at(1)]
    )
    assert [len(times) for times in found.t_events] == [0, 0, 1, 1, 1]
    assert np.allclose(np.concatenate(found.t_events), [1.7, 1.5, 1], rtol=1e-14)
    assert found.t[-1] == found.t_events[2][0] and found.y["x"][-1] == found.y_events[2]["x"][0] >= 1.7


@pytest.mark.slow
def test_the_systems_of_an_ensemble_stop_at_their_own_events(device):
    height.terminal, pitches, times = 2, np.linspace(0.1, 3, 20), np.linspace(0, 4, 9)
    start = np.tile([1.0, 0.0], (20, 1))
    model = sb.ode.Model(swing, start, forcing={"pitch": pitches}, batch=True, device=device)
    many = sb.ode.solve(model, (0, 4), t_eval=times, events=[height, speed])
    roots = np.array([[np.pi / 3], [5 * np.pi / 3]]) / pitches
    assert np.allclose(many.t_events[0], np.where(roots < 4, roots, np.nan), rtol=1e-5, equal_nan=True)
    heights = np.where(times[:, None] < roots[1], np.cos(times[:, None] * pitches), np.nan)
    assert np.allclose(many.y[..., 0], heights, atol=1e-5, equal_nan=True)
    one = sb.ode.solve(pendulum(), (0, 4), forcing={"pitch": pitches[-1]}, events=[height, speed])
    for alone, among in zip(one.t_events + one.y_events, many.t_events + many.y_events, strict=True):
        assert np.array_equal(alone, among[:, -1])


def test_a_nan_event_is_an_error():
    with pytest.raises(sb.LaunchError, match=r"`events\[0\]` is nan at t = 2"):
        sb.ode.solve(pendulum("reference"), (0, 3), "rk4", dt=1, events=lambda t, y, *_: np.sqrt(y[0]))


@pytest.mark.parametrize(
    ("events", "attributes", "message"),
    [
        (height, {"terminal": -1}, r"events\[0\].terminal=-1"),
        (height, {"terminal": 1.5}, "the number of occurrences"),
        ([speed, height], {"direction": "up"}, r"events\[1\].direction='up'"),
        ([3], {}, "is not a function"),
        (lambda t, y: y[0], {}, r"def event\(t, y, params, forcing\)"),
        (lambda t, y, *_: y, {}, r"`events\[0\]` is float64 of shape \(2,\)"),
        (lambda t, y, *_: y[0] > 0, {}, "whose sign changes"),
    ],
)
def test_bad_events(events, attributes, message):
    vars(height).update(attributes)
    with pytest.raises(sb.LaunchError, match=message):
        sb.ode.solve(pendulum(), (0, 1), events=events)
