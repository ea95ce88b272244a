"""The gamma function, and the logarithm of its size."""

import math

import numpy as np

from samebits.frontend import func
from samebits.frontend.builtins.language import fma
from samebits.numerics.exponential import exp
from samebits.numerics.formats import Pair, Real, format_of
from samebits.numerics.logarithm import log
from samebits.numerics.power import pow
from samebits.numerics.steps import at_most, polynomial
from samebits.numerics.trigonometric import sin

_FAR = 8  # from here on, Stirling's series
_STEPS = tuple(range(1, 22))  # of the recurrence for gamma itself, which reach every factorial that f64 holds
_ROOT_OF_TAU = math.sqrt(math.tau)


@func
def _right_of_a_pole(x: Real) -> Real:
    """For x above -1/2. The recurrence leads from 2 + t, where t is the distance to the nearest integer."""
    c = format_of(x)
    whole = np.rint(x)
    t, factors = x - whole, c.ONE
    for k in (1, 2, 3, 4, 5, 6):
        factors = factors * (x - k) if k + 2 <= whole else factors
    factors = abs(fma(x, x, x)) if whole == 0 else x if whole == 1 else factors
    logarithm = log(factors if x < _FAR else x)
    near = fma(t, polynomial(t, c.LGAMMA_NEAR), logarithm if whole > 1 else -logarithm)
    inverse = 1 / x
    far = fma(x - 0.5, logarithm - 1, fma(inverse, polynomial(inverse * inverse, c.LGAMMA_FAR), c.STIRLING))
    return near if x < _FAR else far


@func
def lgamma(x: Real) -> Real:
    is_reflected = x <= -0.5
    result = _right_of_a_pole(-x if is_reflected else x)
    if is_reflected:
        result = -log(abs(x * sin(math.pi * (x - np.rint(x)))) / math.pi) - result
    return format_of(x).INF if x <= 0 and x == np.rint(x) else result


@func
def _gamma_factors(x: Real) -> Pair:
    """For x above -1/2: two whose product is gamma, and which stay finite where a reflection needs them."""
    c = format_of(x)
    whole = np.rint(x)
    near, factors = exp((x - whole) * polynomial(x - whole, c.LGAMMA_NEAR)), c.ONE
    for k in _STEPS:
        factors = factors * (x - k) if k + 2 <= whole else factors
    first, second = (near / (x + 1) / x if whole == 0 else near / x if whole == 1 else near), factors
    if whole > len(_STEPS) + 2:
        x = at_most(x, c.real(45 if c.WIDTH == 32 else 200))  # past which every result is infinite or zero
        inverse, root = 1 / x, pow(x, (x - 0.5) / 2)
        series = exp(inverse * polynomial(inverse * inverse, c.LGAMMA_FAR))
        first, second = root * exp(-x) * (series * _ROOT_OF_TAU), root
    return first, second


@func
def gamma(x: Real) -> Real:
    is_reflected, whole = x <= -0.5, np.rint(x)
    first, second = _gamma_factors(-x if is_reflected else x)
    result = first * second
    if is_reflected:
        sine = sin(math.pi * (x - whole))
        sine = sine if np.rint(whole / 2) == whole / 2 else -sine
        result = -math.pi / (x * sine) / first / second
    return format_of(x).NAN if x < 0 and x == whole else result
