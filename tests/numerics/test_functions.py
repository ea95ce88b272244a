"""The math functions: their errors against mpmath, C's special values, and their frozen bits."""

import functools
import json
import math
from pathlib import Path

import numpy as np
import pytest
import scipy.special
from math_cases import TWO_ARGUMENTS, TYPES, ULP_LIMITS, inputs, ulp_error

import samebits as sb
from samebits.testing.conform.language.numerics import apply_each

GOLDEN = json.loads(Path(__file__).with_name("golden.json").read_text())["digests"]
ONE_ARGUMENT = tuple(name for name in ULP_LIMITS if name not in TWO_ARGUMENTS)
SAMPLES = 8000

each_type = pytest.mark.parametrize("type_", TYPES)
each_function = pytest.mark.parametrize("name", ULP_LIMITS)


@functools.cache
def results(type_, device):
    """Each function's arguments and results."""
    found = {}
    for names in (ONE_ARGUMENT, TWO_ARGUMENTS):
        args = np.stack([inputs(name, TYPES[type_], SAMPLES) for name in names], axis=1)
        out = np.empty_like(args[0])
        functions = tuple(getattr(math, name) for name in names)
        apply_each.launch(functions, tuple(args), out, threads=out.shape[1], device=device)
        found |= {name: (args[:, row], out[row]) for row, name in enumerate(names)}
    return found


def by_the_host(name, args):
    with np.errstate(all="ignore"):
        function = getattr(np, name, None) or getattr(scipy.special, name)
        return function(*(arg.astype(np.float64) * 1 for arg in args))  # the product quiets a NaN


@each_type
def test_bits_are_frozen_and_the_same_on_every_device(type_, device):
    digests = {name: sb.fingerprint(got)[:32] for name, (_, got) in results(type_, device).items()}
    assert digests == GOLDEN[type_]


@each_type
@each_function
def test_error_is_within_the_limit(name, type_):
    args, got = results(type_, "cpu")[name]
    host = by_the_host(name, args)
    with np.errstate(all="ignore"):
        is_ordinary = (np.isfinite(args) & (args != 0)).all(0) & np.isfinite(host) & (host != 0)
        distance = np.nan_to_num(abs(got - host) / np.spacing(abs(got)))
    # mpmath is slow, so it sees those on which the host's library differs most, and a share of the rest.
    ordinary = np.flatnonzero(is_ordinary)
    chosen = {*ordinary[np.argsort(distance[ordinary])[-100:]], *ordinary[::20]}
    error, at = max((ulp_error(name, got[at], *args[:, at]), at) for at in chosen)
    assert 0.4 < error < ULP_LIMITS[name], args[:, at]


@each_type
@each_function
def test_special_values_are_those_of_c(name, type_):
    args, got = results(type_, "cpu")[name]
    with np.errstate(all="ignore"):
        host = by_the_host(name, args)
        is_number = ~np.isnan(host)
        is_limit = ~(np.isfinite(args) & (args != 0)).all(0) & is_number
        assert np.array_equal(got[is_limit], host[is_limit].astype(got.dtype))
        assert np.array_equal(np.signbit(got[is_number]), np.signbit(host[is_number]))
        assert np.array_equal(np.isinf(got), np.isinf(host.astype(got.dtype)))
        assert np.all(abs(got[host == 0]) < np.finfo(got.dtype).smallest_normal)
    nans = got[~is_number]
    assert len(nans) and nans.tobytes() == np.full_like(nans, np.nan).tobytes()


@each_type
def test_results_that_a_float_holds_are_exact(type_):
    n = np.arange(11.0)
    ones = {"exp2": (n * 12 - 140, 2 ** (n * 12 - 140)), "log2": (2 ** (n * 24 - 140), n * 24 - 140)}
    ones |= {
        "log10": (10**n, n),
        "cbrt": (-((n * 7) ** 3), -n * 7),
        "log": (n**0, n * 0),
        "acos": (n**0, n * 0),
    }
    ones |= dict.fromkeys(("exp", "cos", "cosh", "erfc"), (n * 0, n**0))
    twos = {"pow": (n * 0 - 3, n, (-3) ** n), "hypot": (n * 5, n * -12, n * 13)}
    for cases in (ones, twos):
        *args, expected = np.stack(list(cases.values()), axis=1).astype(TYPES[type_])
        got = np.empty_like(expected)
        functions = tuple(getattr(math, name) for name in cases)
        apply_each.launch(functions, tuple(args), got, threads=len(n), device="reference")
        assert np.array_equal(got, expected)


def test_f32_functions_use_no_f64():
    for names, count in ((ONE_ARGUMENT, 1), (TWO_ARGUMENTS, 2)):
        x = np.zeros((len(names), 64), np.float32)
        functions = tuple(getattr(math, name) for name in names)
        code = apply_each.source(functions, (x,) * count, x.copy(), threads=64, form="ptx")
        assert "fma.rn.f32" in code and ".f64" not in code
