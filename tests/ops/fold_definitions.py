"""The reductions and scans in plain Python, and inputs that tell wrong orders apart."""

import functools
from fractions import Fraction

import numpy as np

import samebits as sb


def tree(terms, combine=np.add):
    """Along the first axis."""
    if len(terms) == 1:
        return terms[0]
    half = 1 << (len(terms) - 1).bit_length() - 1
    return combine(tree(terms[:half], combine), tree(terms[half:], combine))


def quick_tree(terms, combine=np.add):
    """The same, a level at a time."""
    while len(terms) > 1:
        paired = len(terms) & ~1
        terms = np.concatenate([combine(terms[:paired:2], terms[1:paired:2]), terms[paired:]])
    return terms[0]


def tree_scan(terms, combine=np.add):
    """`tree(terms[:i + 1])` for each i: the aligned block to the left of each, the smallest first."""
    prefixes, at = terms.copy(), np.arange(len(terms))
    for size in (1 << level for level in range((len(terms) - 1).bit_length())):
        right = at[at & size != 0]
        prefixes[right] = combine(prefixes[(right & -size) - 1], prefixes[right])
    return prefixes


def serial(terms, combine=np.add):
    return functools.reduce(combine, terms, terms.dtype.type(combine.identity))


def exact_sum(terms):
    """The nearest f32 or f64 to the sum of finite terms, with ties to even."""
    total = sum(map(Fraction, terms.tolist()))
    near = terms.dtype.type(float(total))
    neighbours = (near, np.nextafter(near, np.inf), np.nextafter(near, -np.inf))
    return min(neighbours, key=lambda v: (abs(Fraction(float(v)) - total), v.view(f"u{v.itemsize}") & 1))


def lines(x, axes):
    """The axes first, flattened in C order."""
    axes = range(x.ndim) if axes is None else sorted(np.atleast_1d(axes) % x.ndim)
    moved = np.moveaxis(x, axes, range(len(axes)))
    return moved.reshape(-1, *moved.shape[len(axes) :])


def sample(shape, dtype=np.float32, seed=0):
    random = np.random.default_rng(seed)
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return random.random(shape) < 0.5
    if dtype.kind in "iu":
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return (random.standard_normal(shape) * 2.0 ** random.integers(-4, 5, shape)).astype(dtype)


def assert_same(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    bits = f"u{actual.itemsize}"
    np.testing.assert_array_equal(actual.view(bits), expected.view(bits))


def resident(x):
    """On the default device, so that views of it keep their strides there."""
    return sb.asarray(x)


def waited(result):
    """A GPU raises its faults when results are waited for."""
    sb.synchronize()
    return result
