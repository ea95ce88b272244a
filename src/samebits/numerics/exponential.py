"""exp, exp2, expm1 and the hyperbolic functions. All reduce x to k ln 2 + r, with |r| <= ln 2 / 2."""

from samebits.frontend import func
from samebits.frontend.builtins.language import fma
from samebits.numerics.formats import Bits, Format, Real, format_of
from samebits.numerics.steps import (
    at_most,
    clamp,
    exact_fma,
    exact_sum,
    odd_polynomial,
    polynomial,
    power_of_two,
    round_product,
    scale,
    with_sign,
)


@func
def _reduce(c: Format, x: Real) -> tuple[Real, Bits, Real]:
    """k, its bits, and exactly x - k LN2[0]."""
    k, k_bits = round_product(c, x, c.LOG2_E[0], c.EXPONENT_ROUNDER)
    return k, k_bits, fma(k, -c.LN2[0], x)


@func
def _exp_unscaled(c: Format, x: Real) -> tuple[Real, Bits]:
    k, k_bits, head = _reduce(c, x)
    r = fma(k, -c.LN2[1], head)
    return fma(fma(polynomial(r, c.EXP), r, 1), r, 1), k_bits


@func
def exp(x: Real) -> Real:
    c = format_of(x)
    vanishes = x < -c.EXP_LIMIT  # as under a mask; a product that underflows is slow on a CPU
    result = scale(c, *_exp_unscaled(c, at_most(c.ZERO if vanishes else x, c.EXP_LIMIT)))
    return c.ZERO if vanishes else result


@func
def exp2_unscaled(c: Format, x: Real) -> tuple[Real, Bits]:
    k, k_bits = round_product(c, x, c.ONE, c.EXPONENT_ROUNDER)
    r = x - k
    return fma(polynomial(r, c.EXP2), r, 1), k_bits


@func
def exp2(x: Real) -> Real:
    c = format_of(x)
    limit = c.real(c.BIAS + c.MANTISSA + 2)
    return scale(c, *exp2_unscaled(c, clamp(x, -limit, limit)))


@func
def _expm1_reduced(c: Format, x: Real, x_low: Real) -> tuple[Real, Real, Bits]:
    """e^r - 1 as a pair with some five bits to spare, and k."""
    k, k_bits, r = _reduce(c, x)
    r_low = fma(k, -c.LN2[1], x_low)
    high, error = exact_fma(0.5 * r, r, r)
    low = fma(r * r * r, polynomial(r, c.EXPM1), error)
    return high, fma(r_low, high + low, r_low) + low, k_bits


@func
def exp_of_pair(c: Format, x: Real, x_low: Real) -> tuple[Real, Real, Bits]:
    """e^(x + x_low) as a pair that is still to be scaled by 2^k."""
    high, low, k_bits = _expm1_reduced(c, x, x_low)
    total, error = exact_sum(c.ONE, high)
    return total, error + low, k_bits


@func
def expm1(x: Real) -> Real:
    c = format_of(x)
    high, low, k_bits = _expm1_reduced(c, clamp(x, *c.EXPM1_RANGE), -c.ZERO)
    # Half of (2^k - 1) + 2^k (e^r - 1), since 2^k itself may overflow.
    power = power_of_two(c, k_bits - (c.BIAS + 1))
    base, base_error = exact_sum(power, c.real(-0.5))
    total, error = exact_fma(power, high, base)
    half = total + fma(power, low, error + base_error)
    return x if abs(x) < 0.25 * c.EPSILON else half + half


@func
def _hyperbolic_parts(c: Format, a: Real) -> tuple[Real, Real, Real, Real, Real]:
    """2^k / 4 and 2^-k / 4, which cannot overflow; cosh r - 1; and sinh r as a pair."""
    k, k_bits, head = _reduce(c, at_most(a, c.COSH_LIMIT))
    r_low = k * -c.LN2[1]
    r = head + r_low
    square = r * r
    up = power_of_two(c, k_bits - (c.BIAS + 2))
    down = power_of_two(c, 3 * c.BIAS - 2 - k_bits) if k < c.WIDTH else c.ZERO
    return (
        up,
        down,
        square * polynomial(square, c.COSH),
        head,
        fma(r * square, polynomial(square, c.SINH), r_low),
    )


@func
def sinh(x: Real) -> Real:
    c, a = format_of(x), abs(x)
    up, down, even, odd, odd_low = _hyperbolic_parts(c, a)
    plus, minus = up + down, up - down
    half = fma(plus, odd, minus) + fma(minus, even, plus * odd_low)
    return with_sign(a if a < c.EPSILON else half + half, x)


@func
def cosh(x: Real) -> Real:
    up, down, even, odd, odd_low = _hyperbolic_parts(format_of(x), abs(x))
    falling = fma(down, (even - odd_low) - odd, down)
    half = up + fma(up, (even + odd_low) + odd, falling)
    return half + half


@func
def tanh(x: Real) -> Real:
    c, a = format_of(x), abs(x)
    near = odd_polynomial(a, c.TANH)
    unscaled, k_bits = _exp_unscaled(c, at_most(a + a, c.real(40)))
    far = 1 - 2 / fma(unscaled, power_of_two(c, k_bits - c.BIAS), 1)
    return with_sign(near if a < 0.625 else far, x)
