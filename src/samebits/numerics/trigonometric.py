"""sin, cos and tan, which reduce |x| to k pi/2 + r with |r| <= pi/4, and their inverses."""

import math

from samebits.frontend import func
from samebits.frontend.builtins.language import bitcast, fma, mulhi
from samebits.numerics.formats import SINGLE, Bits, Format, Real, format_of
from samebits.numerics.steps import (
    exact_product,
    exact_sum,
    odd_polynomial,
    polynomial,
    round_product,
    usually,
    with_sign,
)


@func
def _window(c: Format, start: Bits) -> tuple[Bits, Bits, Bits]:
    """Three words of 2/pi, from bit `start` of its digits with a word of zeros ahead of them."""
    first = second = third = fourth = position = c.bits(0)
    while position < start // c.WIDTH + 3:
        word = c.bits(0)
        for number, digits in enumerate(c.TWO_OVER_PI_WORDS):
            word = digits if position == number else word
        first, second, third, fourth = second, third, fourth, word
        position += 1
    left = start % c.WIDTH
    right = c.WIDTH - left
    return first << left | second >> right, second << left | third >> right, third << left | fourth >> right


@func
def _digits(c: Format, high: Bits, low: Bits, skipped: int) -> Real:
    """1 plus the fraction that a mantissa's worth of two words makes, after their first `skipped` bits."""
    word = high << skipped | low >> (c.WIDTH - skipped)
    return bitcast(word >> (c.WIDTH - c.MANTISSA) | c.ONE_BITS, c.real)


@func
def _reduce_huge(c: Format, a: Real) -> tuple[Bits, Real, Real]:
    """Payne and Hanek's way: multiply only by those digits of 2/pi that matter modulo 4."""
    bits = bitcast(a, c.bits)
    mantissa = bits & c.MANTISSA_MASK | (c.MANTISSA_MASK + 1)
    first, second, third = _window(c, (bits >> c.MANTISSA) - (c.BIAS + c.MANTISSA + 2 - c.WIDTH))
    low, carried = mantissa * third, mulhi(mantissa, third)
    middle = mantissa * second + carried
    half = 1 << (c.WIDTH - 3)  # added here and taken from the fraction, so that k is the nearest
    high = mantissa * first + mulhi(mantissa, second) + c.bits(middle < carried) + half
    turn, error = exact_sum(
        _digits(c, high, middle, 2) - 1.5, (_digits(c, high, middle, 2 + c.MANTISSA) - 1) * c.EPSILON
    )
    turn_low = fma(_digits(c, middle, low, 2 + 2 * c.MANTISSA - c.WIDTH) - 1, c.EPSILON**2, error)
    r, r_error = exact_product(turn + (a - a), c.HALF_PI[0])  # a - a is NaN unless a is finite
    return high >> (c.WIDTH - 2), *exact_sum(r, fma(turn_low, c.HALF_PI[0], fma(turn, c.HALF_PI[1], r_error)))


@func
def _reduce(c: Format, a: Real, as_pair: bool) -> tuple[Bits, Real, Real]:
    """k in the low bits of a word, and r. Three parts of pi/2 are enough unless `a` is huge."""
    k, k_bits = round_product(c, a, c.TWO_OVER_PI, c.ROUNDER)
    head = fma(k, -c.HALF_PI[0], a)  # exact
    if as_pair:
        product, product_low = exact_product(k, -c.HALF_PI[1])
        r, error = exact_sum(head, product)
        r_low = error + fma(k, -c.HALF_PI[2], product_low)
    else:
        r, r_low = fma(k, -c.HALF_PI[2], fma(k, -c.HALF_PI[1], head)), c.ZERO
    return usually(a < (2**17 if c is SINGLE else 2**30), (k_bits, r, r_low), _reduce_huge, c, a)


@func
def _flip(c: Format, value: Real, sign: Bits) -> Real:
    """The value, negated if the top bit of `sign` is set."""
    return value * bitcast(sign & c.SIGN_BIT | c.ONE_BITS, c.real)


@func
def _sine(c: Format, k_bits: Bits, r: Real, sign: Bits) -> Real:
    square = r * r
    sine, cosine = odd_polynomial(r, c.SIN), fma(square, polynomial(square, c.COS), 1)
    return _flip(c, cosine if k_bits & 1 else sine, k_bits << (c.WIDTH - 2) ^ sign)


@func
def sin(x: Real) -> Real:
    c = format_of(x)
    k_bits, r, _ = _reduce(c, abs(x), False)
    return _sine(c, k_bits, r, bitcast(x, c.bits))


@func
def cos(x: Real) -> Real:
    c = format_of(x)
    k_bits, r, _ = _reduce(c, abs(x), False)
    return _sine(c, k_bits + 1, r, c.bits(0))


@func
def tan(x: Real) -> Real:
    c = format_of(x)
    k_bits, r, r_low = _reduce(c, abs(x), True)
    square = r * r
    tangent, low = exact_sum(r, fma(r * square, polynomial(square, c.TAN), fma(r_low, square, r_low)))
    inverse = -1 / tangent
    inverse = fma(inverse, fma(inverse, low, fma(inverse, tangent, 1)), inverse)
    return _flip(c, inverse if k_bits & 1 else tangent, bitcast(x, c.bits))


@func
def _arc(c: Format, quarter_turns: Real, u: Real, square: Real) -> Real:
    """quarter_turns pi/2 + u (1 + square P(square)), which is asin(u) or 2 asin(u/2) past those turns."""
    high, error = exact_sum(quarter_turns * c.HALF_PI[0], u)
    return high + fma(u * square, polynomial(square, c.ASIN), fma(quarter_turns, c.HALF_PI[1], error))


@func
def asin(x: Real) -> Real:
    c, a = format_of(x), abs(x)
    rest = fma(-0.5, a, 0.5)  # asin(a) = pi/2 - 2 asin(sqrt(rest))
    far, near = (c.ONE, -2 * math.sqrt(rest), rest), (c.ZERO, a, a * a)
    return with_sign(_arc(c, *(far if a > 0.5 else near)), x)


@func
def acos(x: Real) -> Real:
    c, a = format_of(x), abs(x)
    rest = fma(-0.5, a, 0.5)
    sign = math.copysign(c.ONE, x)
    far, near = (1 - sign, (sign + sign) * math.sqrt(rest), rest), (c.ONE, -x, a * a)
    return _arc(c, *(far if a > 0.5 else near))


@func
def _angle(c: Format, rise: Real, run: Real, is_left: bool) -> Real:
    """The angle of (run, rise), or of (-run, rise): eighths of a turn, and the atan of at most 1/2."""
    is_steep = rise > run
    large, small = (rise, run) if is_steep else (run, rise)
    is_diagonal = small + small > large
    t = (small - large if is_diagonal else small) / (small + large if is_diagonal else large)
    quarter_turns = c.real(0.5) if is_diagonal else c.ZERO
    if is_steep:
        quarter_turns, t = 1 - quarter_turns, -t
    if is_left:
        quarter_turns, t = 2 - quarter_turns, -t
    square = t * t
    low = fma(t * square, polynomial(square, c.ATAN), quarter_turns * c.HALF_PI[1])
    return fma(quarter_turns, c.HALF_PI[0], t + low)


@func
def atan(x: Real) -> Real:
    c = format_of(x)
    return with_sign(_angle(c, abs(x), c.ONE, False), x)


@func
def _same_angle(c: Format, rise: Real, run: Real) -> tuple[Real, Real]:
    """Sides at that angle, by C's rules, that can be added and divided."""
    if rise == run:
        return (c.ZERO if rise == 0 else c.ONE), c.ONE
    return 0.5 * rise, 0.5 * run


@func
def atan2(y: Real, x: Real) -> Real:
    c, rise, run = format_of(x), abs(y), abs(x)
    total = rise + run
    rise, run = usually((total > 0) & (total < c.INF), (rise, run), _same_angle, c, rise, run)
    return with_sign(_angle(c, rise, run, math.copysign(c.ONE, x) < 0), y)
