"""Small steps that the functions share."""

import math
from typing import Any, TypeVar

from samebits.frontend import func
from samebits.frontend.builtins import library
from samebits.frontend.builtins.language import bitcast, fma
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.joins import choose
from samebits.frontend.semantics.promotion import truth
from samebits.frontend.semantics.values import Static, Thing
from samebits.ir import nodes
from samebits.numerics.formats import Bits, Format, Pair, Real

T = TypeVar("T")


def usually(condition: Any, value: T, otherwise: Any, *args: Any) -> T:
    """`value if condition else otherwise(*args)`, kept as a branch however short the rare side is."""
    return value if condition else otherwise(*args)


def _lower_usually(
    emit: Emitter, condition: Thing, value: Thing, otherwise: Static, /, *args: Thing
) -> Thing:
    holds = truth(emit, condition)
    result = choose(emit, holds, lambda: value, lambda: emit.call(otherwise.object, args, {}))
    if not isinstance(holds, nodes.Const):
        branch = emit.body[-1]
        assert isinstance(branch, nodes.If)
        branch.expected = True
    return result


library.register(_lower_usually, usually)


@func
def _horner(x: Real, coefficients: Any) -> Real:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


@func
def polynomial(x: Real, coefficients: Any) -> Real:
    """A long one runs as two chains, which halves the wait. Its first terms, which set the error, do not."""
    if len(coefficients) < 8:
        return _horner(x, coefficients)
    square = x * x
    rest = fma(_horner(square, coefficients[3::2]), x, _horner(square, coefficients[2::2]))
    return fma(fma(rest, x, coefficients[1]), x, coefficients[0])


@func
def odd_polynomial(x: Real, coefficients: Any) -> Real:
    """x + x^3 P(x^2)."""
    square = x * x
    return fma(x * square, polynomial(square, coefficients), x)


@func
def exact_sum(large: Real, small: Real) -> Pair:
    total = large + small
    return total, (large - total) + small


@func
def exact_product(a: Real, b: Real) -> Pair:
    product = a * b
    return product, fma(a, b, -product)


@func
def exact_fma(a: Real, b: Real, large: Real) -> Pair:
    """a * b + large, where `large` is within a factor of two of the result."""
    total = fma(a, b, large)
    return total, fma(a, b, large - total)


@func
def at_most(x: Real, limit: Real) -> Real:
    """One instruction, unlike `min`. A NaN passes."""
    return limit if x > limit else x


@func
def clamp(x: Real, low: Real, high: Real) -> Real:
    return at_most(low if x < low else x, high)


@func
def with_sign(magnitude: Real, x: Real) -> Real:
    return math.copysign(magnitude, x) * 1  # the product makes a NaN canonical


@func
def round_product(c: Format, x: Real, factor: Real, rounder: Real) -> tuple[Real, Bits]:
    """The whole number nearest to x * factor: as a float, and added to the bits of `rounder`."""
    total = fma(x, factor, rounder)
    return total - rounder, bitcast(total, c.bits)


@func
def power_of_two(c: Format, biased_exponent: Bits) -> Real:
    """Bits above the exponent's are shifted out."""
    return bitcast(biased_exponent << c.MANTISSA, c.real)


@func
def scale(c: Format, x: Real, k_bits: Bits) -> Real:
    """x * 2^k, for a k from EXPONENT_ROUNDER. Two steps reach the subnormals and infinity, rounding once."""
    half = k_bits >> 1
    return x * power_of_two(c, half) * power_of_two(c, k_bits - half)
