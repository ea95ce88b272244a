"""sb.interp and sb.interp2 against their formula, NumPy and SciPy."""

import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

import samebits as sb

rng = np.random.default_rng(0)


def axis(length, dtype=np.float64):
    return np.cumsum(rng.uniform(0.1, 1, length)).astype(dtype)


def located(x, xs):
    x = np.clip(x, xs[0], xs[-1])
    i = np.clip(np.searchsorted(xs, x, "right") - 1, 0, len(xs) - 2)
    return i, (x - xs[i]) / (xs[i + 1] - xs[i])


@pytest.mark.parametrize(("length", "dtype"), [(2, np.float64), (12, np.float32), (1001, np.float64)])
def test_interp_has_the_bits_of_its_formula(device, length, dtype):
    xs, table = axis(length, dtype), rng.normal(size=length).astype(dtype)
    x = np.concatenate([xs, rng.uniform(-1, xs[-1] + 1, 500), [-np.inf, np.inf]]).astype(dtype)
    i, w = located(x, xs)
    found = sb.interp(x, xs, table, device=device)
    assert found.dtype == dtype
    assert np.array_equal(found, table[i] + w * (table[i + 1] - table[i]))
    assert np.allclose(found, np.interp(x, xs, table), atol=1e-5)


def test_interp2_goes_along_x_and_then_y(device):
    xs, ys, table = axis(7), axis(4), rng.normal(size=(7, 4))
    x, y = rng.uniform(-1, 6, (30, 1)), rng.uniform(-1, 4, 20)
    (i, u), (j, v) = located(x, xs), located(y, ys)
    low, high = (table[i, k] + u * (table[i + 1, k] - table[i, k]) for k in (j, j + 1))
    found = sb.interp2(x, y, xs, ys, table, device=device)
    assert np.array_equal(found, low + v * (high - low))
    clamped = np.clip(x, xs[0], xs[-1]), np.clip(y, ys[0], ys[-1])
    assert np.allclose(found, RegularGridInterpolator((xs, ys), table)(clamped))


def test_numbers_lists_integers_and_nan():
    assert sb.interp(3, [0, 4], [10, 2]) == 4.0
    assert sb.interp(np.uint8(1), np.uint8([0, 4]), np.uint8([10, 2])) == 8.0
    assert np.isnan(sb.interp(np.nan, [0.0, 4.0], [10.0, 2.0]))
    assert sb.interp(0.5, np.float32([0, 1]), np.float32([0, 1])).dtype == np.float32
    assert sb.interp(np.empty((0, 3)), [0, 1], [0, 1]).shape == (0, 3)


def test_a_lookup_works_under_jit_and_vmap():
    xs, table, x = axis(9), rng.normal(size=9), rng.uniform(0, 5, 40)
    lookup = sb.jit(sb.vmap(lambda one: 2 * sb.interp(one, xs, table)))
    assert np.array_equal(lookup(x), 2 * sb.interp(x, xs, table))


@pytest.mark.parametrize("outside", [-0.5, 2.5, np.nan])
def test_raise_names_the_first_point_outside(device, outside):
    xs = np.arange(3.0)
    assert sb.interp(np.array([0, 2, 1, 1.5]), xs, xs, "raise", device=device).tolist() == [0, 2, 1, 1.5]
    with pytest.raises(sb.BoundsError, match=rf"test_tables.py.*`x` is {outside}.*2.*outside `xs`"):
        sb.interp(np.array([0, 2, outside, 9]), xs, xs, edge="raise", device=device)


@pytest.mark.parametrize("xs", [[0, 1, 1], [2, 1, 0], [0, np.nan, 2], [0, 1, np.inf]])
def test_an_axis_must_strictly_increase(device, xs):
    with pytest.raises(sb.LaunchError, match="`xs` must strictly increase"):
        sb.interp(0.5, np.array(xs, float), np.zeros(3), device=device)
    with pytest.raises(sb.LaunchError, match="`ys` must strictly increase"):
        sb.interp2(0.5, 0.5, np.arange(2.0), np.array(xs, float), np.zeros((2, 3)), device=device)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sb.interp(0.0, [0.0], [1.0]), "two points or more"),
        (lambda: sb.interp(0.0, [0, 1], [1, 2, 3]), r"shape \(3,\), and its axes need \(2,\)"),
        (lambda: sb.interp(0.0, [0, 1], [1, 2], edge="wrap"), "'wrap' is not known"),
        (lambda: sb.interp("x", [0, 1], [1, 2]), "`x`"),
        (lambda: sb.interp2(0.0, 0.0, [0, 1], [0, 1, 2], np.zeros((3, 2))), r"need \(2, 3\)"),
        (lambda: sb.interp2(np.zeros(2), np.zeros(3), [0, 1], [0, 1], np.eye(2)), "grid of points"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(sb.Error, match=message):
        call()


def test_the_derivative_at_an_end_is_the_slope_inside():
    slopes = sb.grad(lambda x: sb.interp(x, np.array([0.0, 1]), np.array([0.0, 3])).sum())
    assert slopes(np.array([-1, 0, 0.5, 1, 2])).tolist() == [0, 3, 3, 3, 0]
