"""pow, cbrt and hypot."""

import math

import numpy as np

from samebits.frontend import func
from samebits.frontend.builtins.language import fma
from samebits.numerics.exponential import exp_of_pair
from samebits.numerics.formats import DOUBLE, Format, Pair, Real, format_of
from samebits.numerics.logarithm import split
from samebits.numerics.steps import (
    clamp,
    exact_fma,
    exact_product,
    polynomial,
    power_of_two,
    round_product,
    scale,
    usually,
    with_sign,
)


@func
def _log_as_pair(c: Format, a: Real) -> Pair:
    """With 12 bits to spare, since `pow` multiplies the error by up to 745."""
    k, f = split(c, a)
    # log(1 + f) = 2s + s^3 (2/3 + s^2 P(s^2)), with s = f / (2 + f).
    inverse = 1 / (2 + f)
    s = f * inverse
    s_low = fma(-s, f, fma(-2, s, f)) * inverse
    square, square_low = exact_product(s, s)
    cube, cube_error = exact_product(s, square)
    rest = polynomial(square, c.POW)
    factor, factor_error = exact_fma(square, rest, c.TWO_THIRDS[0])
    factor_low = fma(square_low, rest, factor_error + c.TWO_THIRDS[1])
    high, error = exact_fma(cube, factor, s + s)
    slope = fma(2, fma(square, square, square), 2)
    low = fma(cube, factor_low, fma(fma(s, square_low, cube_error), factor, fma(s_low, slope, error)))
    total = fma(k, c.LN2[0], high)
    return total, (fma(k, c.LN2[0], -total) + high) + fma(k, c.LN2[1], low)


@func
def _pow_unusual(c: Format, x: Real, y: Real, magnitude: Real) -> Real:
    is_whole = np.trunc(y) == y
    is_odd = is_whole & (np.trunc(0.5 * y) != 0.5 * y)
    if (y == 0) | (x == 1) | ((x == -1) & math.isinf(y)):
        return c.ONE
    if (x < 0) & (x > -c.INF) & ~is_whole:
        return c.NAN
    return with_sign(magnitude, x) if is_odd else magnitude


@func
def pow(x: Real, y: Real) -> Real:
    c = format_of(x)
    logarithm, logarithm_low = _log_as_pair(c, abs(x))
    product, error = exact_product(y, logarithm)
    bounded = clamp(product, -c.EXP_LIMIT, c.EXP_LIMIT)
    product_low = fma(y, logarithm_low, error)
    high, low, k_bits = exp_of_pair(c, bounded, product_low if bounded == product else c.ZERO)
    magnitude = scale(c, high + low, k_bits)
    return usually((x > 0) & (product == product), magnitude, _pow_unusual, c, x, y, magnitude) * 1


@func
def cbrt(x: Real) -> Real:
    c, a = format_of(x), abs(x)
    k, f = split(c, a)
    third, third_bits = round_product(c, k, c.ONE / 3, c.EXPONENT_ROUNDER)
    left = fma(-3, third, k)  # -1, 0 or 1
    w = (1 + f) * fma(fma(0.25, left, 0.75), left, 1)  # 2^left (1 + f)
    step = c.CBRT_STEPS[0] if left < 0 else c.CBRT_STEPS[1] if left > 0 else c.ONE
    inverse = polynomial(f, c.CBRT) * step  # of the root of w, to 16 bits
    if c is DOUBLE:
        inverse = fma(fma(-w * inverse, inverse * inverse, 1), inverse * (1 / 3), inverse)
    # A last Newton step, on the root itself and with an exact residual.
    root = w * (inverse * inverse)
    square, square_low = exact_product(root, root)
    residual = fma(-square_low, root, fma(-square, root, w))
    root = fma(residual, inverse * inverse * (1 / 3), root) * power_of_two(c, third_bits - c.BIAS)
    return with_sign(root if math.isfinite(k) else a, x)


@func
def _hypot_unusual(c: Format, large: Real, small: Real) -> Real:
    factor = c.real(2.0 ** (c.BIAS * 3 // 4))
    there, back = (1 / factor, factor) if large > 1 else (factor, 1 / factor)
    a, b = large * there, small * there
    return c.INF if (large == c.INF) | (small == c.INF) else math.sqrt(fma(a, a, b * b)) * back


@func
def hypot(x: Real, y: Real) -> Real:
    c, a, b = format_of(x), abs(x), abs(y)
    large, small = (a, b) if a > b else (b, a)
    square = fma(large, large, small * small)
    is_usual = (square > c.LEAST_NORMAL / c.EPSILON) & (square < c.INF)
    return usually(is_usual, math.sqrt(square), _hypot_unusual, c, large, small)
