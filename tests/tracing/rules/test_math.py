"""Python's `math` on traced numbers, and the functions behind it, against Python, NumPy and mpmath."""

import itertools
import math

import ml_dtypes
import mpmath
import numpy as np
import pytest
import scipy.special
from tracing.agreement import agrees, assert_same

import samebits as sb

FLOATS = [0.0, -0.0, 5e-324, -3e-310, 0.5, -1.0, 2.5, -7.5, 1e300, 1.7976931348623157e308]
FLOATS += [math.inf, -math.inf, math.nan]

CALLS = {
    **dict.fromkeys(("modf", "frexp", "ulp"), (FLOATS,)),
    **dict.fromkeys(("nextafter", "remainder"), (FLOATS, FLOATS[::2])),
    "ldexp": (FLOATS[1::2], [-(2**40), -1075, -1, 3, 2000]),
    "gamma": ([0.0, -2.0, 1.0, 5.0, 23.0, 172.0, 5e-324, -1000.5, math.inf, -math.inf, math.nan],),
}


def outcome(function, *args):
    try:
        return function(*args)
    except (ValueError, OverflowError) as error:
        return ValueError if isinstance(error, ValueError) else OverflowError


@pytest.mark.parametrize("name", CALLS)
def test_a_function_gives_what_python_gives_or_raises_as_it_does(name):
    function = getattr(math, name)
    jitted = sb.jit(lambda *args: function(*args), device="reference")
    for args in itertools.product(*CALLS[name]):
        wanted = outcome(function, *args)
        assert_same(outcome(jitted, *(np.array(each)[()] for each in args)), wanted)


def test_a_tie_of_remainder_goes_to_the_even_multiple():
    agrees(lambda y: [math.remainder(x, y) for x in (1, 3, -5, 7)], 2.0)


def test_fsum_is_exact_over_arrays_lists_and_generators():
    def sums(x):
        squares = math.fsum(each * each for each in x[1:-1])
        return math.fsum(x), math.fsum(x[x < 9]), math.fsum([x[0], 1, x[-1]]), squares, math.fsum([0.1] * 10)

    agrees(sums, np.array([1e100, *np.linspace(0.1, 2, 20), -1e100]))
    total = sb.jit(lambda x: math.fsum(x), device="reference")
    for terms in ([math.inf, -math.inf], [1e308, 1e308], [math.inf, 1.0], [math.nan, 1.0]):
        assert_same(outcome(total, np.array(terms)), outcome(math.fsum, terms))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_the_parts_and_neighbours_of_floats_have_numpys_bits(dtype):
    info, random = ml_dtypes.finfo(dtype), np.random.default_rng(0)
    x = random.integers(0, 256, 2000 * info.bits // 8, np.uint8).view(dtype)
    x[:6] = 0.0, -0.0, np.inf, info.max, info.smallest_subnormal, -info.smallest_normal
    with np.errstate(all="ignore"):
        x = np.where(np.isnan(x), dtype(1), x)
        exponents = random.integers(-3, 3 + info.nmant, len(x), np.int32) + np.frexp(x)[1] - info.minexp

    def parts(x, exponents):
        scaled = np.ldexp(x, -exponents), np.ldexp(x, exponents), np.frexp(x)
        return scaled, np.nextafter(x, x[::-1]), np.nextafter(x[:2, None], x[2:6])

    with np.errstate(all="ignore"):
        wanted = parts(x, exponents)
    assert sb.fingerprint(sb.jit(parts)(x, exponents, device="reference")) == sb.fingerprint(wanted)


@pytest.mark.parametrize(("dtype", "reach", "factorials"), [(np.float32, 35, 14), (np.float64, 171, 23)])
def test_gamma_is_within_its_limit(dtype, reach, factorials):
    info, random = np.finfo(dtype), np.random.default_rng(1)
    near = np.array([[0], [1], [-3], [-30]]) + random.normal(size=25) * 10 ** random.uniform(-3, -1, 25)
    x = np.r_[random.uniform(-25, 25, 300), random.uniform(-reach - 9, reach, 300), near.ravel()].astype(
        dtype
    )
    special = np.array([0, -0.0, -1, -1e20, np.inf, -np.inf, info.max, np.nan], dtype)
    whole = np.arange(1, factorials + 1, dtype=dtype)
    got = sb.jit(scipy.special.gamma)(np.r_[x, special, whole], device="reference")
    limits = [np.inf, -np.inf, np.nan, np.nan, np.inf, np.nan, np.inf, np.nan]
    np.testing.assert_array_equal(
        got[len(x) :], [*limits, *(float(math.factorial(n)) for n in range(factorials))]
    )
    with mpmath.workprec(100):
        for given, result in zip(x.tolist(), got.tolist(), strict=False):
            exact = mpmath.gamma(given)
            assert abs(result - exact) < 6 * float(info.eps) * max(abs(exact), float(info.tiny)), given
