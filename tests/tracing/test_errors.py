"""Bad input is refused on the user's line, and changes nothing."""

import itertools

import numpy as np
import pytest
import scipy.linalg

import samebits as sb
from samebits.tracing.core import state

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x.any() and x, "on one path"),
        (lambda x: {x.argmax()}, "traced data"),
        (lambda x: np.unstack(x[x > 0]), "fixed length"),
        (lambda x: np.linalg.tensorinv(x), "np.linalg.tensorinv"),
        (lambda x: np.linalg.tensorsolve([[2.0]], [1.0]), "np.linalg.tensorsolve"),
        (lambda x: np.spacing(x), "spacing"),
        (lambda x: np.subtract.reduceat(x, [0]), "reduceat"),
        (lambda x: np.pad(x, 1, "median"), "median"),
        (lambda x: np.sum(x, fast=True), "np.sum.*fast"),
        (lambda x: x.tobytes(), "tobytes"),
        (lambda x: scipy.linalg.expm(x), "expm"),
        (lambda x: x + np.random.rand(3), "sb.random"),
        (lambda x: x + RNG.normal(), "sb.random"),
        (lambda x: x + x.T, r"broadcast together with shapes \(2, 3\) \(3, 2\)"),
        (lambda x: x @ x, "matrix product"),
        (lambda x: x.reshape(4), "reshape"),
        (lambda x: x.sum(2), "axis 2"),
        (lambda x: x[:0].max(), "no elements"),
        (lambda x: x.astype(int).__iadd__(0.5), "cannot store"),
        (lambda x: x.astype(np.int8) + 300, "300"),
        (lambda x: x.__setitem__(0, x), "does not broadcast"),
        (lambda x: np.broadcast_to(x, (2, 2, 3)).fill(0), "read-only"),
    ],
)
def test_refused(function, words):
    def outer(x):
        x += 1
        return function(x)

    x = np.ones((2, 3))
    with pytest.raises(sb.CompileError, match=words) as caught:
        sb.jit(outer)(x)
    assert caught.value.where[:2] == (__file__, function.__code__.co_firstlineno) and caught.value.fix
    assert (x == 1).all() and type(np.zeros(1)) is np.ndarray


def test_the_users_own_exception_passes():
    def function(x):
        raise ValueError("mine")

    with pytest.raises(ValueError, match=r"^mine$"):
        sb.jit(function)(np.ones(1))


def test_indices_out_of_range(device):
    def function(x, i):
        first = x[i]
        return x[i + 10] + first

    with pytest.raises(sb.BoundsError, match="index 3"):
        sb.jit(lambda x: x[3])(np.ones(3))
    with pytest.raises(sb.BoundsError, match="index -4") as caught:
        sb.jit(function)(np.ones(3), np.array([0, -4, 5]), device=device)
    assert caught.value.where.text() == "x[i]"


def test_a_mask_and_its_values_must_be_equally_many():
    f = sb.jit(lambda x, values: x.__setitem__(x > 0, values), device="reference")
    f(x := np.array([1, 0, 1]), np.array([5, 6]))
    assert x.tolist() == [5, 0, 6]
    with pytest.raises(sb.LaunchError, match=r"length (2 is paired with one of length 3|3 is .* length 2)"):
        f(np.array([1, 1, 1]), np.array([5, 6]))


def test_a_view_that_escapes_from_a_body():
    def function(x):
        row = sb.cond(x[0] > 0, lambda: kept.append(x[1:]), lambda: None)
        return row, kept[0]

    kept = []
    with pytest.raises(sb.CompileError, match="changes Python state from inside a body"):
        sb.jit(function)(np.ones(2))
    assert not kept


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (np.ones(2, np.clongdouble), "complex"),
        (np.ma.ones(2), "masked"),
        (np.broadcast_to(1.0, 2), "`a`, which is read-only"),
    ],
)
def test_bad_arguments(value, words):
    with pytest.raises(sb.LaunchError, match=words):
        sb.jit(lambda a: a.fill(0))(value)


def test_the_limit_on_a_traces_length(monkeypatch):
    def forever(x):
        for step in itertools.cycle([np.sin, np.cos]):
            x = step(x)

    monkeypatch.setattr(state, "MAX_OPERATIONS", 500)
    with pytest.raises(sb.CompileError, match=r"(?s)more than 500.*loop over a range"):
        sb.jit(forever)(np.ones(1))


def test_an_iterator_cannot_outlive_the_call():
    for function, name in (
        (lambda x: iter((x,)), "tuple_iterator"),
        (lambda x: (row for row in x), "generator"),
    ):
        with pytest.raises(sb.CompileError, match=f"`{name}` that was made in the function"):
            sb.jit(function)(np.ones(2))


def test_an_element_past_those_that_a_mask_selects_faults(device):
    with pytest.raises(sb.BoundsError, match="index -3 is out of bounds"):
        sb.jit(lambda x: x[x > 0][-3])(np.arange(3.0), device=device)


@pytest.mark.parametrize("writes", [False, True])
def test_a_loop_that_runs_off_its_array_stops(writes, device):
    def search(a):
        def step(i):
            if writes:
                a[i] += 1
            return i + 1

        return sb.while_loop(lambda i: a[i] > 0, step, 0)

    with pytest.raises(sb.BoundsError, match="index 50 is out of bounds"):
        sb.jit(search)(np.ones(50), device=device)
