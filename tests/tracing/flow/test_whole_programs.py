"""Programs with Python's own loops give NumPy's results, with their loops kept, and one set of bits."""

import copy
import functools

import numpy as np
import pytest
from tracing.agreement import described

import samebits as sb
from benchmarks.whole import PROGRAMS


def outcome(function, name):
    """The result and the arrays among the arguments."""
    args = copy.deepcopy(arguments(name))
    return function(*args), [arg for arg in args if isinstance(arg, np.ndarray)]


@functools.cache
def arguments(name):
    return PROGRAMS[name].make(np.random.default_rng(1), PROGRAMS[name].small)


@functools.cache
def on_reference(name):
    return outcome(sb.jit(PROGRAMS[name].function, device="reference"), name)


def assert_close(got, wanted):
    if isinstance(wanted, tuple | list):
        assert type(got) is type(wanted)
        for pair in zip(got, wanted, strict=True):
            assert_close(*pair)
    elif wanted is not None:
        tolerance = 1e-5 if np.asarray(wanted).dtype == np.float32 else 1e-8
        np.testing.assert_allclose(got, wanted, tolerance, tolerance, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, device):
    function = PROGRAMS[name].function
    if device == "reference":
        assert_close(on_reference(name), outcome(function, name))
    else:
        assert described(outcome(sb.jit(function, device=device), name)) == described(on_reference(name))
