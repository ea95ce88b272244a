"""Compare a jitted function with NumPy running the same function."""

import copy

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
    elif isinstance(wanted, np.ndarray | np.generic | float):
        got, wanted = np.asarray(got), np.asarray(wanted)
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind != "f":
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
