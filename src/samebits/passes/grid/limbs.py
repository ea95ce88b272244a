"""Superaccumulator arithmetic: floats as signed 64-bit limbs, 32 bits of weight apart, and their rounded sum.

An f32 lands in one limb and an f64 in two. Integer adds commute, so their order cannot show. A limb that
wraps carries into the one two above it, so no number of adds is too many.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from samebits.ir.builder import Builder
from samebits.ir.nodes import Const, Value
from samebits.ir.types import F32, F64, I32, I64, Type

_LOWEST_POWER = -1075  # the weight of limb 0

# Adds amounts to the limbs from a given one on, and gives what those held before.
AddToLimbs = Callable[[Value, Sequence[Value]], list[Value]]


def split(b: Builder, value: Value) -> tuple[Value, list[Value]]:
    """A float's first limb, and what it adds to that and the next. Infinities and NaNs add nothing."""
    type_, fraction_bits = value.type, value.type.fraction_bits
    one = Const.of(type_, 1.0).bits >> fraction_bits
    bits = b.bitcast(value, type_.signed)
    magnitude = b.op("and", bits, type_.sign_bit - 1)
    exponent = b.op("max", b.op("shr", magnitude, fraction_bits), 1)
    significand = b.op("sub", magnitude, b.op("shl", b.op("sub", exponent, 1), fraction_bits))
    significand = b.op("select", b.op("lt", magnitude, type_.infinity_bits), significand, 0)
    exponent = b.op("select", b.op("eq", significand, 0), one, exponent)  # keeps a zero among the usual limbs
    position = b.cast(b.op("add", exponent, -_LOWEST_POWER - one - fraction_bits), I64)
    signed = b.cast(b.op("select", b.op("lt", bits, 0), b.op("neg", significand), significand), I64)
    shift = b.op("and", position, 31)
    parts = [b.op("shl", signed, shift)]
    if type_ is F64:
        parts = [b.op("and", parts[0], 0xFFFFFFFF), b.op("shr", signed, b.op("sub", 32, shift))]
    return b.op("shr", position, 5), parts


def add_float(b: Builder, value: Value, add_to_limbs: AddToLimbs) -> None:
    first, parts = split(b, value)
    limb, *amounts = map(b.variable, (first, *parts))
    with b.loop(limb, *amounts) as absorbed:
        added = list(map(b.read, amounts))
        carries = [_carry(b, *each) for each in zip(add_to_limbs(b.read(limb), added), added, strict=True)]
        with b.when(b.op("eq", b.op("or", carries[0], carries[-1]), 0)):
            b.jump(absorbed)
        for variable, following in zip(
            (limb, *amounts), (b.op("add", b.read(limb), 2), *carries), strict=True
        ):
            b.write(variable, following)


def _carry(b: Builder, old: Value, amount: Value) -> Value:
    new = b.op("add", old, amount)
    wraps = b.op("lt", b.op("and", b.op("xor", old, new), b.op("xor", amount, new)), 0)
    return b.op("select", wraps, b.op("or", b.op("shr", amount, 63), 1), 0)


def rounded_sum(
    b: Builder, first: Value, last: Value, amount_of: Callable[[Value], Value], type_: Type
) -> Value:
    """The sum of limbs `first` to `last`, whose amounts are below 2^62. It also asks for the next two.

    It carries upwards, making digits in -2^31..2^31-1, and rounds the leading ones.
    """
    zero = Const.of(I64, 0)
    # A digit and the two below it, the first nonzero digit below those, and the digit's limb.
    window = [b.variable(zero) for _ in range(4)]
    leading = [b.variable(zero) for _ in range(5)]
    carry = b.variable(zero)
    with b.count(first, b.op("add", last, 3), 1, carry, *window, *leading) as limb:
        pending = b.op("add", b.read(carry), amount_of(limb))
        digit = b.cast(b.cast(pending, I32), I64)
        b.write(carry, b.op("shr", b.op("sub", pending, digit), 32))
        top, middle, bottom, rest = map(b.read, window)
        shifted = [digit, top, middle, b.op("select", b.op("eq", bottom, 0), rest, bottom)]
        for variable, value in zip(window, shifted, strict=True):
            b.write(variable, value)
        for variable, value in zip(leading, [*shifted, limb], strict=True):
            b.write(variable, b.op("select", b.op("eq", digit, 0), b.read(variable), value))
    *digits, rest, limb = map(b.read, leading)
    digits.append(b.op("max", b.op("min", rest, 1), -1))
    top, middle, bottom, nudge = (
        b.op("mul", b.cast(b.cast(digit, I32), F64), weight)
        for digit, weight in zip(digits, (2.0**64, 2.0**32, 1.0, 0.25), strict=True)
    )
    head, error = two_sum(b, top, middle)
    total = pair_sum(b, head, b.op("add", error, b.op("add", bottom, nudge)), type_)  # the tail is exact
    power = b.op("add", b.op("mul", limb, 32), _LOWEST_POWER - 64)
    half = b.op("shr", power, 1)
    for step in (half, b.op("sub", power, half)):  # exact: a subnormal sum has no bits to lose
        total = b.op("mul", total, b.bitcast(b.op("shl", b.op("add", step, 1023), 52), F64))
    return b.cast(total, type_)


def two_sum(b: Builder, left: Value, right: Value) -> tuple[Value, Value]:
    """The rounded sum and its exact error, whichever of the two is larger. An overflow's error is NaN."""
    total = b.op("add", left, right)
    right_part = b.op("sub", total, left)
    left_error = b.op("sub", left, b.op("sub", total, right_part))
    return total, b.op("add", left_error, b.op("sub", right, right_part))


def pair_sum(b: Builder, high: Value, low: Value, type_: Type) -> Value:
    """A double that, cast to the type, is the exact sum of two finite doubles rounded once."""
    if type_ is not F32:
        return b.op("add", high, low)
    total, lost = two_sum(b, high, low)  # round to odd
    overshot = b.cast(b.op("lt", b.op("mul", lost, total), 0.0), I64)
    is_inexact = b.cast(b.op("ne", lost, 0.0), I64)
    return b.bitcast(b.op("or", b.op("sub", b.bitcast(total, I64), overshot), is_inexact), F64)
