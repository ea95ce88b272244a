"""The logarithms and the inverse hyperbolic functions. All write x as 2^k (1 + f), with 1 + f near 1."""

import math

from samebits.frontend import func
from samebits.frontend.builtins.language import bitcast, fma
from samebits.numerics.formats import SINGLE, Bits, Format, Pair, Real, format_of
from samebits.numerics.steps import exact_fma, polynomial, power_of_two, usually, with_sign

Parts = tuple[Real, Real]  # k and f


@func
def _exponent(c: Format, x: Real) -> tuple[Real, Bits, Bits]:
    """For a positive normal x: k, k + BIAS, and the bits of 1 + f, which is in [sqrt(1/2), sqrt(2))."""
    shifted = bitcast(x, c.bits) + (c.ONE_BITS - c.SQRT_HALF_BITS)
    biased = shifted >> c.MANTISSA
    k = bitcast(biased | bitcast(c.ROUNDER, c.bits), c.real) - (c.ROUNDER + c.BIAS)
    return k, biased, (shifted & c.MANTISSA_MASK) + c.SQRT_HALF_BITS


@func
def split_normal(c: Format, x: Real) -> Parts:
    k, _, mantissa = _exponent(c, x)
    return k, bitcast(mantissa, c.real) - 1


@func
def _split_unusual(c: Format, x: Real) -> Parts:
    is_small = x < 1
    k, f = split_normal(c, x * (1 / c.EPSILON) if is_small else x)
    if 0 < x < c.INF:
        return (k - c.MANTISSA if is_small else k), f
    return (-c.INF if x == 0 else x if x > 0 else c.NAN), c.ZERO


@func
def split(c: Format, x: Real) -> Parts:
    """k and f. Where the logarithm is not finite, k is that logarithm, and so carries it to the result."""
    parts: Parts = split_normal(c, x)
    least = bitcast(c.LEAST_NORMAL, c.bits)
    is_normal = bitcast(x, c.bits) - least < bitcast(c.INF, c.bits) - least  # and positive, by wrapping
    return usually(is_normal, parts, _split_unusual, c, x)


@func
def _add_cubic_term(c: Format, f: Real, addend: Real) -> Real:
    """addend + log(1 + f) - f + f^2 / 2."""
    if c is SINGLE:
        return fma(f * f * f, polynomial(f, c.LOG), addend)
    s = f / (2 + f)  # log(1 + f) is 2 atanh(s), which takes a third of the terms
    square = s * s
    return fma(s, fma(square, polynomial(square, c.LOG), 0.5 * f * f), addend)


@func
def log_of_parts(c: Format, k: Real, f: Real, correction: Real) -> Real:
    """k ln 2 + log(1 + f) + correction."""
    small = _add_cubic_term(c, f, fma(k, c.LN2_DOWN[1], correction))
    return fma(k, c.LN2_DOWN[0], f + fma(-0.5 * f, f, small))


@func
def log(x: Real) -> Real:
    c = format_of(x)
    return log_of_parts(c, *split(c, x), -c.ZERO)


@func
def _scaled_log1p(c: Format, f: Real, factor: Pair, correction: Real) -> Real:
    high, error = exact_fma(-0.5 * f, f, f)
    low = _add_cubic_term(c, f, error)
    return fma(high, factor[0], fma(low, factor[0], fma(high, factor[1], correction)))


@func
def log2(x: Real) -> Real:
    c = format_of(x)
    k, f = split(c, x)
    return k + _scaled_log1p(c, f, c.LOG2_E, -c.ZERO)


@func
def log10(x: Real) -> Real:
    c = format_of(x)
    k, f = split(c, x)
    return fma(k, c.LOG10_2_DOWN[0], _scaled_log1p(c, f, c.LOG10_E, k * c.LOG10_2_DOWN[1]))


@func
def _split_sum_unusual(c: Format, total: Real) -> tuple[Real, Real, Real]:
    return *_split_unusual(c, total), c.ZERO


@func
def _split_sum(c: Format, x: Real) -> tuple[Real, Real, Real]:
    """k and f of 1 + x, which is never rounded, and a correction to its logarithm."""
    total = 1 + x
    k, biased, _ = _exponent(c, total)
    inverse = power_of_two(c, 2 * c.BIAS - biased)
    f = fma(x, inverse, inverse - 1)
    # f loses a bit only for x in [0.41, 0.5), where the logarithm's slope 1 / (1 + f) is near 1.375.
    correction = 1.375 * fma(x, inverse, (inverse - 1) - f)
    is_usual = (total > 0) & (total < c.GREATEST / 8)
    return usually(is_usual, (k, f, correction), _split_sum_unusual, c, total)


@func
def log1p(x: Real) -> Real:
    c = format_of(x)
    result = log_of_parts(c, *_split_sum(c, x))
    return x if x == 0 else result


@func
def _log1p_or_log_of_double(c: Format, t: Real, a: Real) -> Real:
    """log(1 + t), where t tends to 2a. For a huge a, whose square may have spoilt t, log(2a)."""
    is_huge = a > 1 / c.EPSILON
    k, f, correction = _split_sum(c, a - 1 if is_huge else t)
    return log_of_parts(c, k + 1 if is_huge else k, f, correction)


@func
def asinh(x: Real) -> Real:
    a = abs(x)
    t = fma(a, a / (1 + math.sqrt(fma(a, a, 1))), a)
    return with_sign(_log1p_or_log_of_double(format_of(x), t, a), x)


@func
def acosh(x: Real) -> Real:
    c, d = format_of(x), x - 1
    root = math.sqrt(fma(d, d, d + d))
    root_low = fma(d, d, fma(-root, root, d + d)) / fma(2, root, c.LEAST_NORMAL)
    return _log1p_or_log_of_double(c, root + (d + root_low) if x >= 1 else c.NAN, x)


@func
def atanh(x: Real) -> Real:
    c, a = format_of(x), abs(x)
    t = fma(a + a, a / (1 - a), a + a)
    return with_sign(0.5 * log_of_parts(c, *_split_sum(c, t if a <= 1 else c.NAN)), x)
