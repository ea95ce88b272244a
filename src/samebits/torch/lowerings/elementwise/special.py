"""Special functions that samebits' numerics lack. The rarer ones are computed in f64, whatever their type."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial

import numpy as np

from samebits.ir.types import F64
from samebits.numerics.formats import DOUBLE, SINGLE
from samebits.torch.lowerings.core.loops import until_done
from samebits.torch.lowerings.core.promotion import Scalar, Tensor, cast, function, op
from samebits.torch.lowerings.elementwise.elementary import on_floats
from samebits.torch.lowerings.elementwise.factories import window_phase
from samebits.torch.lowerings.table import aten, every_form, lowers

_SQRT_HALF, _SQRT_PI = math.sqrt(0.5), math.sqrt(math.pi)
_EPSILON = math.ldexp(1, -53)
# B(2), B(4) and so on.
_BERNOULLI = [
    Fraction(each) for each in "1/6 -1/30 1/42 -1/30 5/66 -691/2730 7/6 -3617/510 43867/798".split()
]
_LARGE_SHAPE = 1e6  # for which the incomplete gamma function would take thousands of terms
_ASYMPTOTIC = 10  # from where the series in those numbers reach the precision of f64


def _in_f64(formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *operands: formula(*np.broadcast_arrays(*(cast(each, F64) for each in operands)))


def _polynomial(x: Tensor, coefficients: Sequence[float | Fraction]) -> Tensor:
    """From the constant term up."""
    total = cast(float(coefficients[-1]), x.type)
    for coefficient in coefficients[-2::-1]:
        total = op("fma", total, x, float(coefficient))
    return total


# The error function's kin


def _quantile_ratio(w: Tensor) -> Tensor:
    """sqrt(2) erfinv(x) / x, where w = -log(1 - x^2) is at most 43. `sb.random.normal` has the same fits."""
    fits = DOUBLE if w.type is F64 else SINGLE
    centre, tail = _polynomial(w - 3.125, fits.NORMAL_CENTRE), _polynomial(np.sqrt(w) - 4, fits.NORMAL_TAIL)
    return np.where(w < 6.25, centre, tail)


@lowers(aten.erfinv.default)
@on_floats
def erfinv(x: Tensor) -> Tensor:
    ratio = _quantile_ratio(-np.log(op("fma", -x, x, 1))) * _SQRT_HALF
    return x * np.where(abs(x) == 1, math.inf, ratio)


@lowers(aten.special_erfcx.default)
@_in_f64
def erfcx(x: Tensor) -> Tensor:
    """Where `erfc` would soon underflow, by its asymptotic series."""
    square = x * x
    near = (
        np.exp(square) * (1 + np.where(square < math.inf, op("fma", x, x, -square), 0)) * function("erfc", x)
    )
    series = _polynomial(-0.5 / square, [math.prod(range(1, 2 * k, 2)) for k in range(8)])
    return np.where(x < 25, near, series / _SQRT_PI / x)


@lowers(aten.special_log_ndtr.default)
@_in_f64
def log_ndtr(x: Tensor) -> Tensor:
    t = x * _SQRT_HALF
    return np.where(x < -1, np.log(erfcx(-t) / 2) - t * t, np.log1p(-function("erfc", t) / 2))


@lowers(aten.special_ndtri.default)
@_in_f64
def ndtri(p: Tensor) -> Tensor:
    w, target = -np.log(4 * p * (1 - p)), np.log(p)

    def refine(turn: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:  # Newton's method, from the asymptote
        return turn == 2, x - (log_ndtr(x) - target) * erfcx(-x * _SQRT_HALF) * (_SQRT_PI * _SQRT_HALF)

    (far,) = until_done(refine, ~(w > 40), -np.sqrt(-2 * target - np.log(-4 * math.pi * target)))
    return np.where(w == math.inf, (p - 0.5) * w, np.where(w > 40, far, (2 * p - 1) * _quantile_ratio(w)))


# The gamma function's kin


@lowers(aten.digamma.default)
@_in_f64
def digamma(x: Tensor) -> Tensor:
    positive = np.where(x < 0, 1 - x, x)
    far = positive + _ASYMPTOTIC
    series = _polynomial(1 / (far * far), [0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))])
    value = np.log(far) - 0.5 / far - series
    for k in range(_ASYMPTOTIC - 1, 0, -1):
        value = value - 1 / (positive + k)
    value, fraction = value - 1 / positive, x - np.rint(x)
    return np.where(
        x < 0, np.where(fraction == 0, math.nan, value - math.pi / np.tan(math.pi * fraction)), value
    )


@lowers(aten.special_zeta.default, aten.special_zeta.self_scalar, aten.special_zeta.other_scalar)
@_in_f64
def zeta(s: Tensor, q: Tensor) -> Tensor:
    """Hurwitz's: the first terms in turn, and the rest by the Euler-Maclaurin formula."""
    is_pole = (s == 1) | (s > 1) & (q <= 0) & (q == np.floor(q))
    is_undefined = ~(s > 1) | ~(q > 0) & (np.isnan(q) | (s != np.floor(s)))

    def add_term(turn: Tensor, start: Tensor, total: Tensor) -> tuple[Tensor, ...]:
        return (turn >= _ASYMPTOTIC) & (start >= _ASYMPTOTIC), start + 1, total + function("power", start, -s)

    start, total = until_done(add_term, is_pole | is_undefined, q, np.zeros_like(q))
    first = function("power", start, -s)
    rest, factor = start / (s - 1) + 0.5, s / start
    for k, bernoulli in enumerate(_BERNOULLI, 1):
        rest = rest + factor * float(bernoulli / math.factorial(2 * k))
        factor = factor * ((s + (2 * k - 1)) / start) * ((s + 2 * k) / start)
    total = np.where(first == 0, total, total + first * rest)
    return np.where(is_pole, math.inf, np.where(is_undefined, math.nan, total))


@lowers(aten.polygamma.default)
def polygamma(n: int, x: Tensor) -> Tensor:
    if n < 0:
        raise ValueError(f"polygamma needs n >= 0, not {n}")
    if not n:
        return digamma(x)
    factorial = float(math.factorial(n)) if n <= 170 else math.inf
    return (factorial if n % 2 else -factorial) * zeta(n + 1, x)


lowers(aten.polygamma_.default)(lambda x, n: polygamma(n, x))


@lowers(aten.mvlgamma.default)
def mvlgamma(x: Tensor, p: int) -> Tensor:
    terms = (function("lgamma", cast(x, F64) - k / 2) for k in range(p))
    return sum(terms, np.log(cast(math.pi, F64)) * (p * (p - 1) / 4))


def _incomplete_gamma(is_upper: Tensor | bool, a: Tensor, x: Tensor) -> Tensor:
    """Regularised. The lower by its series where x < a + 1, and else the upper by its continued fraction."""
    is_ordinary = (a > 0) & (a < math.inf) & (x > 0) & (x < math.inf)
    is_series, is_iterated = x < a + 1, is_ordinary & (a < _LARGE_SHAPE)

    def add_term(turn: Tensor, term: Tensor, total: Tensor) -> tuple[Tensor, ...]:
        term = term * x / (a + (turn + 1))
        return ~(term > total * _EPSILON), term, total + term

    def deepen(turn: Tensor, c: Tensor, d: Tensor, total: Tensor) -> tuple[Tensor, ...]:  # Lentz's method
        numerator, denominator = (turn + 1) * (a - (turn + 1)), x - a + (2 * turn + 3)
        c, d = denominator + numerator / c, 1 / (denominator + numerator * d)
        return ~(abs(c * d - 1) > 4 * _EPSILON), c, d, total * (c * d)

    _, series = until_done(add_term, ~(is_iterated & is_series), 1 / a, 1 / a)
    start = 1 / (x - a + 1)
    *_, fraction = until_done(deepen, ~is_iterated | is_series, np.full_like(x, math.inf), start, start)
    part = np.where(is_series, series, fraction) * np.exp(a * np.log(x) - x - function("lgamma", a))
    limit = np.where((a >= 0) & (x >= 0) & (a != x), cast((a > x) == is_upper, F64), math.nan)
    iterated = np.where(is_series == is_upper, 1 - part, part)
    return np.where(is_iterated, iterated, np.where(is_ordinary, _for_large_shape(is_upper, a, x), limit))


def _for_large_shape(is_upper: Tensor | bool, a: Tensor, x: Tensor) -> Tensor:
    """The first term of Temme's uniform expansion."""
    excess, side = (x - a) / a, np.where(is_upper, 1.0, -1.0)
    is_near = abs(excess) < 0.01
    series = excess * excess * _polynomial(-excess, [1 / k for k in range(2, 10)])
    half_square = np.where(is_near, series, excess - np.log1p(excess))
    eta = np.copysign(np.sqrt(2 * half_square), excess)
    term = np.where(is_near, _polynomial(eta, [-1 / 3, 1 / 12, -2 / 135]), 1 / excess - 1 / eta)
    correction = term * np.exp(-a * half_square) / np.sqrt(2 * math.pi * a)
    return function("erfc", side * eta * np.sqrt(a / 2)) / 2 + side * correction


lowers(aten.igamma.default)(_in_f64(partial(_incomplete_gamma, False)))
lowers(aten.igammac.default)(_in_f64(partial(_incomplete_gamma, True)))


@lowers(aten._standard_gamma_grad.default, meta=lambda a, sample: a.new_empty(a.shape))
@_in_f64
def gamma_sample_slope(a: Tensor, sample: Tensor) -> Tensor:
    """How a sample moves with its shape at a fixed quantile, by a central difference of the lesser tail."""
    step, is_upper = 1e-5 * np.minimum(a, np.sqrt(a)), sample > a
    before, after = (_incomplete_gamma(is_upper, a + each, sample) for each in (-step, step))
    density = np.exp(a * np.log(sample) - sample - function("lgamma", a))
    return abs(after - before) / (2 * step) * (sample / density)


# Modified Bessel functions of the first kind


def _bessel(order: int, is_scaled: bool, x: Tensor) -> Tensor:
    """By the power series up to 20, and from there by Hankel's expansion. A scaled one is over exp(|x|)."""
    size = abs(x)
    powers = [Fraction(1, math.factorial(k) * math.factorial(k + order)) for k in range(36)]
    hankel = [Fraction(1)]
    for k in range(1, 28):
        hankel.append(hankel[-1] * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k))
    near = _polynomial(x * x / 4, powers) * (size / 2 if order else 1)
    far = _polynomial(1 / size, hankel) / np.sqrt(2 * math.pi * size)
    if is_scaled:
        near = near * np.exp(-size)
    else:
        far = far * np.exp(size / 2) * np.exp(size / 2)  # the whole would overflow before the result does
    value = np.where(size <= 20, near, far)
    return np.copysign(value, x) if order else value


i0 = lowers(aten.i0.default, aten.special_modified_bessel_i0.default)(_in_f64(partial(_bessel, 0, False)))
lowers(aten.special_i1.default, aten.special_modified_bessel_i1.default)(_in_f64(partial(_bessel, 1, False)))
lowers(aten.special_i0e.default)(_in_f64(partial(_bessel, 0, True)))
lowers(aten.special_i1e.default)(_in_f64(partial(_bessel, 1, True)))


@lowers(*every_form(aten.kaiser_window))
def kaiser(length: int, periodic: bool = True, beta: Scalar = 12.0, **options: object) -> Tensor:
    phase = window_phase(length, periodic)
    return i0(2 * beta * np.sqrt(phase * (1 - phase))) / i0(beta)
