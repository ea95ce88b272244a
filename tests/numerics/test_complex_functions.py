"""The complex functions in kernels: their errors against mpmath, and NumPy's special values."""

import functools

import mpmath
import numpy as np
import pytest

import samebits as sb
from samebits.numerics.complex_functions import FUNCTIONS
from samebits.testing.conform.language.numerics import apply_each

TWO_ARGUMENTS = ("multiply", "divide", "power")
ONE_ARGUMENT = (*(name for name in FUNCTIONS if name not in TWO_ARGUMENTS), "abs", "angle")
EXACT = {
    "multiply": lambda z, w: z * w,
    "divide": lambda z, w: z / w,
    "reciprocal": lambda z: 1 / z,
    "square": lambda z: z * z,
    "exp2": lambda z: 2**z,
    "log2": lambda z: mpmath.log(z, 2),
    "abs": abs,
    "angle": mpmath.arg,
}
LIMIT = 4  # times the type's epsilon and the result's modulus
SAMPLES = 240

each_type = pytest.mark.parametrize("dtype", [sb.c64, sb.c128])


def ordinary(dtype, seed):
    """Moderate, of any size, and close to the unit circle, to 1 and to an axis."""
    random, count = np.random.default_rng(seed), SAMPLES // 6
    z = random.normal(size=(6, count)) + 1j * random.normal(size=(6, count))
    small, top = 10.0 ** random.uniform(-7, -1, count), np.finfo(dtype).maxexp // 2 - 2
    wide = z[2] * 2.0 ** random.integers(-top, top, count)
    near = z[3] / abs(z[3]) * (1 + small), 1 + z[4] * small, z[5].real + 1j * small
    return np.concatenate([z[0], z[1] * 20, wide, *near]).astype(dtype)


def special(dtype):
    info = np.finfo(dtype)
    sizes = np.array(
        [0, info.smallest_subnormal, 1e-10, 1, 2, np.log(info.max) + 0.9, 2000, info.max, np.inf]
    )
    parts = [*sizes, *-sizes, np.nan]
    return np.array([complex(real, imag) for real in parts for imag in parts], dtype)


@functools.cache
def results(dtype):
    """Each function's arguments and results: the ordinary ones first."""
    edges, found = special(dtype), {}
    z = np.concatenate([ordinary(dtype, 0), edges])
    w = np.concatenate(
        [ordinary(dtype, 1)[np.arange(SAMPLES) % 40], np.random.default_rng(2).permutation(edges)]
    )
    w[:SAMPLES:5] = w[:SAMPLES:5].real.round()
    for names, args in ((ONE_ARGUMENT, [z]), (TWO_ARGUMENTS, [z, w])):
        out = np.zeros((len(names), len(z)), dtype)
        rows = tuple(np.broadcast_to(arg, out.shape) for arg in args)
        functions = tuple(getattr(np, name) for name in names)
        apply_each.launch(functions, rows, out, threads=len(z), device="reference")
        found |= {name: (args, row) for name, row in zip(names, out, strict=True)}
    return found


@each_type
@pytest.mark.parametrize("name", ONE_ARGUMENT + TWO_ARGUMENTS)
def test_error_is_within_the_limit(name, dtype):
    (args, got), info, errors = results(dtype)[name], np.finfo(dtype), []
    with mpmath.workprec(120):
        for *given, result in zip(*(map(complex, each[:SAMPLES]) for each in (*args, got)), strict=True):
            if 0 in given or (abs(given[0]) > 1e6 and name[:3] in ("exp", "sin", "cos", "tan")):
                continue
            exact = (EXACT.get(name) or getattr(mpmath, name))(*map(mpmath.mpc, given))
            # These round an exponent, as NumPy's do, so they lose as many bits as it has.
            exponent = {"power": abs(given[-1] * np.log(given[0])), "exp2": abs(given[0].imag)}.get(name, 0)
            if float(info.tiny) < abs(exact) < float(info.max):
                errors.append(abs(result - exact) / abs(exact) / float(info.eps) / (1 + exponent))
    assert len(errors) > SAMPLES // 2
    assert all(error < LIMIT for error in errors), max(errors)


@each_type
@pytest.mark.parametrize(
    "name", "reciprocal sqrt exp log log2 log10 sin cos tan sinh cosh tanh abs angle".split()
)
def test_special_values_are_those_of_numpy(name, dtype):
    (args, got), info = results(dtype)[name], np.finfo(dtype)
    z, got = args[0][SAMPLES:], got[SAMPLES:]
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(z).astype(dtype)
    is_defined = np.isfinite(z) | ~np.isnan(expected)  # C leaves signs beside a NaN open
    for ours, theirs in ((got.real, expected.real), (got.imag, expected.imag)):
        np.testing.assert_allclose(abs(ours), abs(theirs), 16 * info.eps, 4 * info.smallest_subnormal)
        has_sign = is_defined & ~np.isnan(theirs) & ~np.isnan(z)
        assert np.array_equal(np.signbit(ours[has_sign]), np.signbit(theirs[has_sign]))


@each_type
def test_products_and_quotients_have_the_bits_of_numpys_scalars(dtype):
    for name, operator in (("multiply", dtype.__mul__), ("divide", dtype.__truediv__)):
        args, got = results(dtype)[name]
        with np.errstate(all="ignore"):
            expected = np.array(list(map(operator, *args)))
        np.testing.assert_array_equal(got.view(got.real.dtype), expected.view(got.real.dtype))


@each_type
def test_every_nan_is_the_canonical_one(dtype):
    parts = np.concatenate([got.view(got.real.dtype) for _, got in results(dtype).values()])
    assert set(parts[np.isnan(parts)].view(f"u{parts.itemsize}")) == {
        parts.dtype.type("nan").view(f"u{parts.itemsize}")
    }
