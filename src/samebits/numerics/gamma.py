"""The logarithm of the gamma function's size."""

import math

import numpy as np

from samebits.frontend import func
from samebits.frontend.builtins.language import fma
from samebits.numerics.formats import Real, format_of
from samebits.numerics.logarithm import log
from samebits.numerics.steps import polynomial
from samebits.numerics.trigonometric import sin

_FAR = 8  # from here on, Stirling's series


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
