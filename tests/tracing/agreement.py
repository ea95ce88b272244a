"""Compare a jitted function with NumPy running the same function."""

import copy
from collections import deque

import numpy as np

import samebits as sb


def assert_same(got, wanted, exact=True):
    assert type(got) is type(wanted)
    if isinstance(wanted, dict):
        assert list(got) == list(wanted)
        got, wanted = list(got.values()), list(wanted.values())
    if isinstance(wanted, tuple | list):
        assert len(got) == len(wanted)
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair, exact)
    elif isinstance(wanted, np.ndarray | np.generic | float | complex):
        got, wanted = np.asarray(got), np.asarray(wanted)
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "c" and exact:
            assert_same((got.real, got.imag), (wanted.real, wanted.imag))
        elif wanted.dtype.kind not in "fc":
            np.testing.assert_array_equal(got, wanted)
        elif exact:
            np.testing.assert_array_equal(got, wanted)
            assert (np.signbit(got) == np.signbit(wanted))[~np.isnan(wanted)].all()
        else:
            tolerance = float(np.finfo(wanted.dtype).eps) ** 0.75
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)
    else:
        assert got == wanted


def agrees(function, *args, device="reference", exact=True, fused=True):
    """Checks the result, and the arguments afterwards. Gives both."""
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    with np.errstate(all="ignore"):
        wanted = function(*theirs)
    jitted = sb.jit(function)
    run = jitted if fused else jitted.unfused
    got = run(*ours, device=device)
    again = copy.deepcopy(args)  # the warm path
    assert_same((run(*again, device=device), again), (got, ours))
    assert_same((got, ours), (wanted, theirs), exact)
    return got, ours


def described(value, met=None):
    """Equal for values of the same types and bits, whose objects and memory are shared in the same way."""
    met = {} if met is None else met
    if isinstance(value, np.generic | float | complex):
        return type(value), np.array(value).tobytes()
    if isinstance(value, int | str | None | type) or (callable(value) and not hasattr(value, "rate")):
        return "callable" if callable(value) else (type(value), value)
    if not isinstance(value, tuple):
        if id(value) in met:
            return "as", list(met).index(id(value))
        met[id(value)] = value
    if isinstance(value, np.ndarray):
        shares = [np.shares_memory(value, other) for other in met.values() if isinstance(other, np.ndarray)]
        return value.dtype, value.shape, value.tolist(), shares
    if isinstance(value, dict):
        parts = value.items()
    elif isinstance(value, tuple | list | set | deque):
        parts = sorted(value, key=repr) if isinstance(value, set) else value
    else:
        parts = [getattr(value, name, None) for name in getattr(value, "__slots__", ["__dict__"])]
    return type(value).__name__, [described(part, met) for part in parts]
