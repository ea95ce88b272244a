"""`sb.fixpoint`, against a loop on the host."""

import warnings

import numpy as np
import pytest

import samebits as sb
from samebits.runtime.launch import intercept, submit


def host_loop(step, state, limit, tol=None):
    for passes in range(1, limit + 1):
        old, state = state, step(state)
        if state.tobytes() == old.tobytes() if tol is None else (np.abs(state - old) <= tol).all():
            return state, passes, True
    return state, limit, False


def assert_same(result, expected):
    assert (result.passes, result.converged) == expected[1:]
    assert sb.fingerprint(result.state) == sb.fingerprint(expected[0])


@sb.func
def spread(i, current, walls):
    return current[i] if walls[i] else max(current[i], current[max(i - 1, 0)])


def corridor(n):
    rng = np.random.default_rng(n)
    walls = np.arange(n) % 7 == 0
    return (
        rng.integers(0, 1000, n, np.int32),
        walls,
        lambda s: np.where(walls, s, np.maximum(s, np.roll(s, 1))),
    )


@pytest.mark.parametrize("n", [1, 256, 257, 1_000_000])
def test_it_equals_a_host_loop_at_any_size(device, n):
    start, walls, on_host = corridor(n)
    before = start.copy()
    assert_same(sb.fixpoint(spread, start, args=(walls,), device=device), host_loop(on_host, start, 1000))
    assert np.array_equal(start, before)


@pytest.mark.parametrize("limit", [0, 1, 6, 7, 10**30])
def test_running_out_of_passes_warns_on_the_callers_line(device, limit):
    start, walls, on_host = corridor(257)
    assert host_loop(on_host, start, 1000)[1] == 7
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = sb.fixpoint(spread, start, (walls,), max_iterations=limit, device=device)
    assert_same(result, host_loop(on_host, start, limit))
    assert [(w.category, w.filename) for w in caught] == [(sb.ConvergenceWarning, __file__)] * (limit < 7)


@sb.func
def relax(at, u):
    i, j = at
    if i == 0 or j == 0:
        return u[at]
    return 0.5 * (u[i - 1, j] + u[i, j - 1])


@pytest.mark.parametrize("tol", [None, 1e-3])
def test_a_plane_of_floats(device, tol):
    def on_host(u):
        new = u.copy()
        new[1:, 1:] = 0.5 * (u[:-1, 1:] + u[1:, :-1])
        return new

    start = np.random.default_rng(0).random((35, 19), np.float32).T
    result = sb.fixpoint(relax, sb.asarray(start, device=device), tol=tol)
    assert isinstance(result.state, sb.Array)
    assert_same(result, host_loop(on_host, start, 1000, tol))


def test_a_volume_of_bools(device):
    @sb.func
    def grow(at, wet):
        i, j, k = at
        return wet[at] or wet[max(i - 1, 0), max(j - 1, 0), max(k - 1, 0)]

    start = np.zeros((3, 4, 5), bool)
    start[0, 0, 0] = True
    assert_same(sb.fixpoint(grow, start, device=device), (np.ones_like(start), 5, True))


@sb.func
def become(i, current, target):
    return target[i]


@pytest.mark.parametrize(
    ("dtype", "old", "new", "tol", "passes"),
    [
        (np.float64, 0.0, -0.0, None, 2),
        (np.float64, 0.0, -0.0, 0, 1),
        (np.float64, np.nan, np.nan, None, 1),
        (np.float64, np.nan, -np.nan, 1, 1),
        (np.float64, 1, np.nan, np.inf, 2),
        (np.float64, np.nan, 1, 1, 2),
        (np.float64, np.inf, np.inf, 1, 1),
        (np.float16, 1, 1.5, None, 2),
        (np.float16, 1, 1.5, 0.5, 1),
        (np.int64, -(2**63), 2**63 - 1, 2**64 - 2, 2),
        (np.int64, 2**62, 2**62 + 1, 0.9, 2),
        (np.int64, 5, 3, np.inf, 1),
    ],
)
def test_what_counts_as_a_change(device, dtype, old, new, tol, passes):
    result = sb.fixpoint(become, np.array([old], dtype), (np.array([new], dtype),), tol=tol, device=device)
    assert_same(result, (np.array([new], dtype), passes, True))


def test_an_empty_state_has_converged():
    assert_same(sb.fixpoint(become, np.zeros(0), (np.zeros(0),)), (np.zeros(0), 1, True))


def test_it_is_one_launch_of_one_program_whatever_the_limit_and_free_of_races():
    start, walls, _ = corridor(600)
    launches = []
    with sb.checking(), intercept(lambda launch: (launches.append(launch), submit(launch))):
        for limit in (8, 1_000_000):
            sb.fixpoint(spread, start, (walls,), limit)
    assert len(launches) == 2
    assert launches[0].program is launches[1].program


@sb.func
def scatter(i, current):
    current[0] = 1
    return 0


@sb.func
def past_the_end(i, current):
    return current[i + 1]


@sb.func
def halve(i, current):
    return current[i] / 2


@pytest.mark.parametrize(
    ("step", "options", "error", "message"),
    [
        (abs, {}, sb.LaunchError, "pass a function marked with @sb.func"),
        (spread, {"args": np.ones(3)}, sb.LaunchError, r"pass a tuple, as in args=\(offsets,\)"),
        (halve, {"max_iterations": -1}, sb.LaunchError, "max_iterations=-1 is not valid"),
        (halve, {"tol": np.nan}, sb.LaunchError, "tol=nan is not valid"),
        (scatter, {}, sb.LaunchError, r"(?s)`current`, which is read-only.*current\[0\] = 1"),
        (past_the_end, {}, sb.BoundsError, r"thread 2 .* read current\[3\], but `current` has shape \(3,\)"),
        (halve, {}, sb.CompileError, "needs an explicit cast"),
        (spread, {}, sb.CompileError, "walls"),
    ],
)
def test_bad_calls_are_blamed_on_the_user(step, options, error, message):
    with pytest.raises(error, match=message) as caught:
        sb.fixpoint(step, np.arange(3), **options)
    assert caught.value.where.file == __file__
