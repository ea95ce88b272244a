"""erf and erfc."""

from samebits.frontend import func
from samebits.frontend.builtins.language import fma
from samebits.numerics.exponential import exp2_unscaled, exp_of_pair
from samebits.numerics.formats import Real, format_of
from samebits.numerics.steps import at_most, exact_product, polynomial, power_of_two, scale, with_sign


@func
def erf(x: Real) -> Real:
    c = format_of(x)
    a = at_most(abs(x), c.ERF_LIMIT)
    result = fma(a, polynomial(a * a, c.ERF_NEAR), a)
    if a >= 1:
        unscaled, k_bits = exp2_unscaled(c, polynomial(a - 1, c.ERF_FAR))  # erfc(a)
        result = fma(-unscaled, power_of_two(c, k_bits - c.BIAS), 1)
    return with_sign(result, x)


@func
def erfc(x: Real) -> Real:
    """e^(-a^2) (1 + p) / (1 + 2a), where p stays below 0.3. The two factors are pairs, rounded once."""
    c = format_of(x)
    a = at_most(abs(x), c.ERFC_LIMIT)
    v = a / (a + c.ERFC_POLE)
    rest = polynomial(v - 0.5, c.ERFC)  # p / v
    inverse = 1 / fma(2, a, 1)
    ratio = fma(v * inverse, rest, inverse)
    ratio_low = fma(v, rest, fma(-2 * a, ratio, 1) - ratio) * inverse
    high, low, k_bits = exp_of_pair(c, *exact_product(-a, a))
    result = scale(c, fma(ratio, high, fma(ratio, low, ratio_low * high)), k_bits)
    return 2 - result if x < 0 else result
