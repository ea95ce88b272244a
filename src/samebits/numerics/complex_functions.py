"""Complex arithmetic and functions, from the parts of their operands to those of their result.

Kernels compile these, and `sb.jit` runs them on whole traced arrays, so both have the same bits. That is why
they choose with `np.where`, and never branch.

Their derivatives are those of these formulas. So a special case must not hide the slope at an ordinary point,
such as one on the real axis, and `abs` is used only where its kink does no harm.
"""

import numpy as np

from samebits.frontend import func
from samebits.frontend.builtins import language
from samebits.numerics.formats import Format, Real

Parts = tuple[Real, Real]

_LOG_2, _LOG2_E, _LOG10_E = 0.6931471805599453, 1.4426950408889634, 0.4342944819032518
MOST_WHOLE_POWER = 99  # as in NumPy


def with_derivative_of(value: Real, source: Real) -> Real:
    """`value`, with the derivative of `source`. Kernels have a lowering of their own."""
    return value._with_derivative_of(source)


def is_whole(real: float, imag: float) -> bool:
    """Whether a constant exponent is one for `whole_power`."""
    return imag == 0 and real.is_integer() and abs(real) <= MOST_WHOLE_POWER


@func
def _either(test: Real, one: Parts, other: Parts) -> Parts:
    return np.where(test, one[0], other[0]), np.where(test, one[1], other[1])


@func
def multiply(c: Format, x: Real, y: Real, u: Real, v: Real) -> Parts:
    return x * u - y * v, x * v + y * u


@func
def fma(c: Format, x: Real, y: Real, u: Real, v: Real, real: Real, imag: Real) -> Parts:
    """One step of a matrix product. Only kernels have it."""
    return language.fma(-y, v, language.fma(x, u, real)), language.fma(y, u, language.fma(x, v, imag))


@func
def divide(c: Format, x: Real, y: Real, u: Real, v: Real) -> Parts:
    """Smith's method, in NumPy's form."""
    is_wide = abs(u) >= abs(v)
    larger, smaller = _either(is_wide, (u, v), (v, u))
    is_zero = (u == 0) & (v == 0)
    ratio = smaller / larger
    factor = 1 / np.where(is_zero, abs(u), larger + smaller * ratio)
    top = _either(is_wide, (x + y * ratio, y - x * ratio), (x * ratio + y, y * ratio - x))
    top = _either(is_zero, (x, y), top)
    return top[0] * factor, top[1] * factor


@func
def reciprocal(c: Format, x: Real, y: Real) -> Parts:
    is_wide = abs(x) >= abs(y)
    larger, smaller = _either(is_wide, (x, y), (y, x))
    ratio = smaller / larger
    bottom = larger + smaller * ratio
    top = _either(is_wide, (c.ONE, -ratio), (ratio, -c.ONE))
    return top[0] / bottom, top[1] / bottom


@func
def square(c: Format, x: Real, y: Real) -> Parts:
    return multiply(c, x, y, x, y)


@func
def sign(c: Format, x: Real, y: Real) -> Parts:
    u, v, _ = _rescaled(c, x, y)
    size = np.hypot(u, v)
    unit = _either(size == 0, (c.ZERO, c.ZERO), (u / size, v / size))
    unit = _either(np.isinf(y), (c.ZERO, np.copysign(c.ONE, y)), unit)
    unit = _either(np.isinf(x), (np.copysign(c.ONE, x), c.ZERO), unit)
    return _either(np.isinf(x) & np.isinf(y), (x - x, y - y), unit)


@func
def _times(factor: Real, size: Real) -> Real:
    """A zero stays one, even if the size has overflowed."""
    return factor * np.where((factor == 0) & ~np.isfinite(size), np.copysign(1, size), size)


@func
def _is_huge(c: Format, x: Real) -> Real:
    """Whether e^x may overflow although its product with a sine does not."""
    return x > 0.69 * c.BIAS


@func
def _turned(c: Format, x: Real, y: Real, size: Real, rest: Real) -> Parts:
    """e^iy times e^x, which is `size * rest`."""
    is_lost = np.isinf(x) & ~np.isfinite(y)
    y = np.where(is_lost & (x < 0), np.where(y < 0, -c.ZERO, c.ZERO), y)
    return np.where(is_lost, size, np.cos(y) * size * rest), _times(_times(np.sin(y), size), rest)


@func
def exp(c: Format, x: Real, y: Real) -> Parts:
    size = np.exp(np.where(_is_huge(c, x), x / 2, x))
    return _turned(c, x, y, size, np.where(_is_huge(c, x), size, 1))


@func
def _rescaled(c: Format, x: Real, y: Real) -> tuple[Real, Real, Real]:
    """Both, times an even power of two that keeps their norm normal; and half of that exponent."""
    larger = np.maximum(abs(x), abs(y))
    is_huge, is_tiny = larger > c.real(2.0 ** (c.BIAS - 2)), larger < c.real(2.0 ** (2 - c.BIAS))
    factor = np.where(is_huge, c.real(1 / 16), np.where(is_tiny, c.real(2.0**64), c.ONE))
    return x * factor, y * factor, np.where(is_huge, c.real(-2), np.where(is_tiny, c.real(32), c.ZERO))


@func
def log(c: Format, x: Real, y: Real) -> Parts:
    u, v, half_exponent = _rescaled(c, x, y)
    size = np.hypot(u, v)
    larger, smaller = _either(abs(x) >= abs(y), (x, y), (y, x))
    near_one = np.log1p((larger - 1) * (larger + 1) + smaller * smaller) / 2
    elsewhere = np.log(size) - 2 * half_exponent * _LOG_2
    return np.where((size > 0.71) & (size < 1.73), near_one, elsewhere), np.arctan2(y, x)


@func
def log2(c: Format, x: Real, y: Real) -> Parts:
    u, v = log(c, x, y)
    return u * _LOG2_E, v * _LOG2_E


@func
def log10(c: Format, x: Real, y: Real) -> Parts:
    u, v = log(c, x, y)
    return u * _LOG10_E, v * _LOG10_E


@func
def exp2(c: Format, x: Real, y: Real) -> Parts:
    size = np.exp2(np.where(x > c.BIAS, x / 2, x))
    return _turned(c, x, y * _LOG_2, size, np.where(x > c.BIAS, size, 1))


@func
def log1p(c: Format, x: Real, y: Real) -> Parts:
    u, v = log(c, x + 1, y)
    return np.where((abs(x) < 0.5) & (abs(y) < 0.5), np.log1p(x * (x + 2) + y * y) / 2, u), v


@func
def expm1(c: Format, x: Real, y: Real) -> Parts:
    half_sine, (u, v) = np.sin(y / 2), exp(c, x, y)
    return np.where(abs(x) < 1, np.expm1(x) * np.cos(y) - 2 * half_sine * half_sine, u - 1), v


@func
def sqrt(c: Format, x: Real, y: Real) -> Parts:
    u, v, half_exponent = _rescaled(c, x, y)
    undo = np.where(half_exponent < 0, c.real(4), np.where(half_exponent > 0, c.real(2.0**-32), c.ONE))
    larger = np.sqrt((np.where(x < 0, -u, u) + np.hypot(u, v)) / 2) * undo
    smaller = np.where(larger == 0, larger, y * np.copysign(c.ONE, y) / (2 * larger))
    real, imaginary = _either(x < 0, (smaller, larger), (larger, smaller))
    return _either(np.isinf(y), (abs(y), y), (real, imaginary * np.copysign(c.ONE, y)))


@func
def _hyperbolic(c: Format, x: Real) -> tuple[Real, Real, Real]:
    """sinh and cosh, and a factor that both still lack."""
    is_huge = _is_huge(c, abs(x))
    x = np.where(is_huge, x / 2, x)
    sine, cosine = np.sinh(x), np.cosh(x)
    return sine, cosine, np.where(is_huge, 2 * cosine, 1)


@func
def sinh(c: Format, x: Real, y: Real) -> Parts:
    sine, cosine, rest = _hyperbolic(c, x)
    real = np.where(np.isinf(x) & ~np.isfinite(y), cosine, _times(sine, np.cos(y)) * rest)
    return real, _times(_times(np.sin(y), cosine), rest)


@func
def cosh(c: Format, x: Real, y: Real) -> Parts:
    sine, cosine, rest = _hyperbolic(c, x)
    real = np.where(np.isinf(x) & ~np.isfinite(y), cosine, cosine * np.cos(y) * rest)
    is_lost = (x == 0) & ~np.isfinite(y)
    return real, _times(np.where(is_lost, _times(x, np.sin(y)), _times(np.sin(y), sine)), rest)


@func
def tanh(c: Format, x: Real, y: Real) -> Parts:
    """Kahan's formula."""
    y = np.where(np.isinf(x) & ~np.isfinite(y), np.where(y < 0, -c.ZERO, c.ZERO), y)
    tangent, sine = np.tan(y), np.sinh(x)
    secant_squared = 1 + tangent * tangent
    bottom = 1 + secant_squared * sine * sine
    near = secant_squared * np.sqrt(1 + sine * sine) * sine / bottom, tangent / bottom
    far = np.copysign(c.ONE, x), 4 * tangent / secant_squared * np.exp(-2 * abs(x))
    u, v = _either((abs(x) > 0.4 * c.MANTISSA + 1) & np.isfinite(y), far, near)
    return np.where((x == 0) & ~np.isfinite(y), x, u), np.where((y == 0) & np.isnan(x), y, v)


@func
def sin(c: Format, x: Real, y: Real) -> Parts:
    u, v = sinh(c, -y, x)
    return v, u * -1  # unlike `-u`, it keeps a NaN canonical


@func
def cos(c: Format, x: Real, y: Real) -> Parts:
    return cosh(c, -y, x)


@func
def tan(c: Format, x: Real, y: Real) -> Parts:
    u, v = tanh(c, -y, x)
    return v, u * -1  # unlike `-u`, it keeps a NaN canonical


@func
def whole_power(c: Format, x: Real, y: Real, count: Real, _zero: Real) -> Parts:
    """By squaring, from the count's lowest bit. A constant count leaves only the products that it needs."""
    result, rest, is_first = (c.ONE, c.ZERO), abs(count), count == count
    for _ in (0,) * 7:  # a kernel unrolls a loop over a tuple
        half = np.floor(rest / 2)
        is_odd = rest != 2 * half
        result = _either(is_odd, _either(is_first, (x, y), multiply(c, result[0], result[1], x, y)), result)
        is_first, rest = is_first & ~is_odd, half
        x, y = square(c, x, y)
    return _either(count < 0, divide(c, c.ONE, c.ZERO, result[0], result[1]), result)


@func
def power(c: Format, x: Real, y: Real, u: Real, v: Real) -> Parts:
    logarithm = log(c, x, y)
    exponent = multiply(c, logarithm[0], logarithm[1], u, v)
    of_zero = np.where(u > 0, c.ZERO, c.NAN)
    is_zero, whole = (x == 0) & (y == 0), whole_power(c, x, y, u, v)
    general = _either(is_zero, (of_zero, of_zero), exp(c, exponent[0], exponent[1]))
    is_squared = (v == 0) & (u == np.floor(u)) & (abs(u) <= MOST_WHOLE_POWER)
    found, smooth = _either(is_squared, whole, general), _either(is_squared & is_zero, whole, general)
    return with_derivative_of(found[0], smooth[0]), with_derivative_of(found[1], smooth[1])


# By NumPy's names. `abs` is `hypot`, and the other ufuncs work on each part alone.
FUNCTIONS = {
    each.__name__: each  # type: ignore[attr-defined]
    for each in (
        *(multiply, divide, reciprocal, square, sign, power, sqrt),
        *(exp, exp2, expm1, log, log2, log10, log1p, sin, cos, tan, sinh, cosh, tanh),
    )
}
