"""IEEE 754 arithmetic in integer ops alone, rounded to nearest with ties to even. A NaN may be any NaN.

Each op works out its result's leading bits exactly, sets the last of them if any later bit is set, and has
`_rounded` round once. That *sticky* bit lies at least two places below the result's last, so it stands for
what was dropped. The code has no branches, since a GPU's threads would take them all in turn.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from samebits.ir.builder import Builder
from samebits.ir.nodes import Const, Value
from samebits.ir.types import BOOL, F64, I32, I64, U64, Type
from samebits.passes.core.routines import Routine, call
from samebits.passes.floats.terms import Encoding, Term, bias_of, power_bits

COMPARISONS = ("eq", "ne", "lt", "le")
ROUNDINGS = ("floor", "ceil", "trunc", "round")
_EXPONENT_OF_ZERO = -(1 << 14)  # below any product's
_DIGIT_BITS = 28  # of a quotient, from each step of long division


def in_software(b: Builder, op: str, args: tuple[Value, ...], result: Type) -> Value:
    """An op on floats, or a cast to or from one. All but the shortest are calls of routines."""
    first = Term(b, args[0])
    if op in COMPARISONS:
        return _compare(op, *(Encoding(Term(b, arg)) for arg in args)).value
    if op == "sub":
        negated = Term(b, args[1]).viewed_as(result.unsigned) ^ result.sign_bit
        op, args = "add", (args[0], negated.viewed_as(result).value)
    elif op == "cast" and result is BOOL:
        return (~Encoding(first).is_zero).value
    elif op == "cast" and not first.type.is_float:
        args = (first.to(U64 if first.type is U64 else I64).value,)
    elif op == "cast" and result.is_integer and result.bits < 64:
        whole = Term(b, in_software(b, op, args, I64))
        return whole.op("max", result.lowest).op("min", result.highest).to(result).value
    return call(b, routine_for(op, tuple(arg.type for arg in args), result), (), args)


@cache
def routine_for(op: str, types: tuple[Type, ...], result: Type) -> Routine:
    b, parameters = Builder(), tuple(map(Value, types))
    operands = [Term(b, parameter) for parameter in parameters]
    if op != "cast":
        bits = _ARITHMETIC[op](*map(Encoding, operands))
    elif types[0].is_float:
        bits = (_resize if result.is_float else _to_integer)(Encoding(operands[0]), result)
    else:
        bits = _from_integer(operands[0], result)
    value = bits.viewed_as(result).value
    return Routine(f"software_{op}_{types[0]}_{result}", parameters, b.body, value, is_rare=True)


class _Unpacked(NamedTuple):
    """A finite magnitude. `exponent` is the biased one of a place in `significand`, which its maker names."""

    significand: Term
    exponent: Term


def _unpacked(magnitude: Term, type_: Type) -> _Unpacked:
    """The exponent is that of the place of a normal number's leading bit."""
    exponent = (magnitude >> type_.fraction_bits).to(I32).op("max", 1)
    return _Unpacked(magnitude - ((exponent - 1).to(magnitude.type) << type_.fraction_bits), exponent)


def _normalized(x: Encoding, place: int) -> _Unpacked:
    """With the leading bit in a given place, even for a subnormal. The exponent is that place's."""
    significand, exponent = _unpacked(x.magnitude, x.type)
    zeros, top = significand.op("clz").to(I32), x.type.bits - 1
    return _Unpacked(significand << zeros - (top - place), exponent - zeros + (top - x.type.fraction_bits))


def _sticky(bits: Term, is_inexact: Term) -> Term:
    return bits | is_inexact.to(bits.type)


def _shifted_right(bits: Term, count: Term | int) -> Term:
    kept = bits >> count
    return _sticky(kept, (kept << count).differs(bits))


def _rounded(significand: Term, exponent: Term, type_: Type) -> Term:
    """A magnitude's encoding. The significand's top bit is clear, and the exponent is that of the next."""
    spare = significand.type.bits - 2 - type_.fraction_bits
    shift = (significand.op("clz").to(I32) - 1).op("min", exponent - 1)  # a subnormal stops short
    aligned = _shifted_right(significand << shift.op("max", 0), (-shift).op("max", 0))
    kept = (aligned + ((1 << spare - 1) - 1) + (aligned >> spare & 1) >> spare).to(type_.unsigned)
    # The leading bit, and any carry out of the fraction, add to the exponent's field.
    field = (exponent - 1 - shift).op("min", 2 * bias_of(type_)).to(type_.unsigned)
    magnitude = ((field << type_.fraction_bits) + kept).op("min", type_.infinity_bits)
    return significand.equals(0).choose(0, magnitude)


def _add(x: Encoding, y: Encoding) -> Term:
    type_ = x.type
    larger, smaller = x.magnitude.op("max", y.magnitude), x.magnitude.op("min", y.magnitude)
    large, small = _unpacked(larger, type_), _unpacked(smaller, type_)
    room = type_.bits - 3 - type_.fraction_bits
    left = large.significand << room
    right = _shifted_right(small.significand << room, large.exponent - small.exponent)
    subtracts = x.sign.differs(y.sign)
    total = left + subtracts.choose(-right, right)
    special = (subtracts & smaller.equals(type_.infinity_bits)).choose(type_.nan_bits, larger)
    magnitude = (larger < type_.infinity_bits).choose(_rounded(total, large.exponent + 1, type_), special)
    sign = (x.magnitude < y.magnitude).choose(y.sign, x.sign)
    return magnitude | magnitude.equals(0).choose(x.sign & y.sign, sign)


def _special_product(x: Encoding, y: Encoding) -> tuple[Term, Term]:
    """Whether a factor is infinite or NaN, and then the product's magnitude."""
    larger = x.magnitude.op("max", y.magnitude)
    return larger >= x.type.infinity_bits, (x.is_zero | y.is_zero).choose(x.type.nan_bits, larger)


def _multiply(x: Encoding, y: Encoding) -> Term:
    type_ = x.type
    (left, left_exponent), (right, right_exponent) = (
        _normalized(x, type_.bits - 1),
        _normalized(y, type_.bits - 2),
    )
    product = _sticky(left.op("mulhi", right), (left * right).differs(0))
    magnitude = _rounded(product, left_exponent + right_exponent + (1 - bias_of(type_)), type_)
    is_special, special = _special_product(x, y)
    return is_special.choose(special, magnitude) | x.sign ^ y.sign


class _Wide(NamedTuple):
    """An integer of two words."""

    high: Term
    low: Term

    def unless(self, condition: Term, other: _Wide) -> _Wide:
        return _Wide(condition.choose(other.high, self.high), condition.choose(other.low, self.low))

    def plus(self, other: _Wide) -> _Wide:
        low = self.low + other.low
        return _Wide(self.high + other.high + (low < other.low).to(low.type), low)

    def negated_if(self, condition: Term) -> _Wide:
        return self.unless(condition, _Wide(~self.high + self.low.equals(0).to(self.low.type), -self.low))

    def shifted_right(self, count: Term) -> _Wide:
        """With a sticky bit."""
        width = self.low.type.bits
        near = _Wide(self.high >> count, self.high << width - count | _shifted_right(self.low, count))
        far = _sticky(_shifted_right(self.high, count - width), self.low.differs(0))
        return near.unless(count >= width, _Wide(far.like(0), far))


def _fma(x: Encoding, y: Encoding, z: Encoding) -> Term:
    """Both terms end in many zeros, so bits are dropped only from a term too small to cancel much."""
    type_, width = x.type, x.type.bits
    (left, left_exponent), (right, right_exponent) = _normalized(x, width - 1), _normalized(y, width - 3)
    product, product_sign = _Wide(left.op("mulhi", right), left * right), x.sign ^ y.sign
    product_exponent = left_exponent + right_exponent + (1 - bias_of(type_))
    product_exponent = (x.is_zero | y.is_zero).choose(_EXPONENT_OF_ZERO, product_exponent)
    high, addend_exponent = _normalized(z, width - 3)
    addend, addend_exponent = _Wide(high, high.like(0)), z.is_zero.choose(_EXPONENT_OF_ZERO, addend_exponent)

    gap = product_exponent - addend_exponent
    addend_leads, subtracts = gap < 0, product_sign.differs(z.sign)
    trailing = addend.unless(addend_leads, product).shifted_right(gap.op("abs"))
    total = product.unless(addend_leads, addend).plus(trailing.negated_if(subtracts))
    flip = total.high & type_.sign_bit
    total = total.negated_if(flip.differs(0))

    shift = total.high.op("clz").to(I32) - 1
    leading = _sticky(total.high << shift | total.low >> width - shift, (total.low << shift).differs(0))
    magnitude = _rounded(leading, product_exponent.op("max", addend_exponent) + 1 - shift, type_)
    sign = addend_leads.choose(z.sign, product_sign) ^ flip
    finite = magnitude | leading.equals(0).choose(product_sign & z.sign, sign)

    is_special, special = _special_product(x, y)
    is_invalid = z.is_nan | ~z.is_finite & subtracts
    special = is_invalid.choose(type_.nan_bits, special | product_sign)
    return is_special.choose(special, z.is_finite.choose(finite, z.bits))


def _divide(x: Encoding, y: Encoding) -> Term:
    """Long division, whose digits come from a reciprocal that is low by less than one part in 2^30.

    A digit is below 2^29, and so is low by less than two. The rest therefore stays below twice the divisor,
    and is exact although the products on the way to it wrap.
    """
    type_ = x.type
    (rest, upper), (divisor, lower) = (_normalized(each, type_.fraction_bits) for each in (x, y))
    rest, divisor = (each.to(U64) << F64.fraction_bits - type_.fraction_bits for each in (rest, divisor))
    reciprocal = divisor.like(1 << 63).op("floordiv", (divisor >> 21) + 1)  # about 2^84 / divisor
    quotient, steps = rest.like(0), -(-(type_.fraction_bits + 3) // _DIGIT_BITS)
    for _ in range(steps):
        digit = (rest >> 22) * reciprocal >> 84 - 22 - _DIGIT_BITS
        quotient, rest = (quotient << _DIGIT_BITS) + digit, (rest << _DIGIT_BITS) - digit * divisor
    quotient = _sticky(quotient + (rest >= divisor).to(U64), rest.differs(0) & rest.differs(divisor))
    exponent = upper - lower + (bias_of(type_) + type_.bits - 2 - steps * _DIGIT_BITS)
    magnitude = y.is_finite.choose(_rounded(quotient.to(type_.unsigned), exponent, type_), 0)
    magnitude = (y.is_zero | ~x.is_finite).choose(type_.infinity_bits, magnitude)
    is_invalid = x.is_nan | y.is_nan | x.is_zero & y.is_zero | ~(x.is_finite | y.is_finite)
    return is_invalid.choose(type_.nan_bits, magnitude | x.sign ^ y.sign)


def _square_root(x: Encoding) -> Term:
    """One bit of the root for each two of the radicand, as on paper."""
    type_, b = x.type, x.bits.b
    significand, exponent = _normalized(x, type_.bits - 1)
    exponent = exponent + bias_of(type_)
    zero, places = Const(type_.unsigned, 0), type_.fraction_bits + 2
    state = [b.variable(start) for start in ((significand >> (~exponent & 1)).value, zero, zero)]
    with b.count(0, places, 1, *state):
        radicand, root, rest = (Term(b, b.read(variable)) for variable in state)
        rest, trial = rest << 2 | radicand >> type_.bits - 2, root << 2 | 1
        fits = trial <= rest
        following = radicand << 2, _sticky(root << 1, fits), fits.choose(rest - trial, rest)
        for variable, term in zip(state, following, strict=True):
            b.write(variable, term.value)
    _, root, rest = (Term(b, b.read(variable)) for variable in state)
    # A root is normal, and never a tie, so its one further bit decides the rounding.
    magnitude = (((exponent >> 1) - 1).to(type_.unsigned) << type_.fraction_bits) + (root + 1 >> 1)
    is_own_root = x.is_zero | x.bits.equals(type_.infinity_bits)
    return is_own_root.choose(x.bits, (x.bits < type_.infinity_bits).choose(magnitude, type_.nan_bits))


def _round_to_whole(op: str, x: Encoding) -> Term:
    type_, one = x.type, power_bits(x.type, 0)
    exponent = (x.magnitude >> type_.fraction_bits).to(I32) - bias_of(type_)
    fraction = x.bits.like((1 << type_.fraction_bits) - 1) >> exponent
    if op == "round":
        is_odd = (x.magnitude & fraction + 1).differs(0)
        nudge = (fraction >> 1) + is_odd.to(fraction.type) & fraction
        reaches_one = x.magnitude > power_bits(type_, -1)
    else:
        goes_out = {"floor": x.is_negative, "ceil": ~x.is_negative}.get(op, x.bits.constant(BOOL, False))
        nudge, reaches_one = goes_out.choose(fraction, 0), goes_out & ~x.is_zero
    small = reaches_one.choose(x.bits.like(one), 0)
    return (x.magnitude < one).choose(small, x.magnitude + nudge & ~fraction) | x.sign


def _compare(op: str, x: Encoding, y: Encoding) -> Term:
    left, right = (
        each.is_negative.choose(-each.magnitude, each.magnitude).viewed_as(x.type.signed) for each in (x, y)
    )
    is_unordered = x.is_nan | y.is_nan
    return left.op(op, right) | is_unordered if op == "ne" else left.op(op, right) & ~is_unordered


def _resize(x: Encoding, type_: Type) -> Term:
    significand, exponent = _unpacked(x.magnitude, x.type)
    rebias = bias_of(type_) - bias_of(x.type) + 62 - x.type.fraction_bits
    finite = _rounded(significand.to(U64), exponent + rebias, type_)
    magnitude = x.is_finite.choose(finite, x.is_nan.choose(finite.like(type_.nan_bits), type_.infinity_bits))
    return magnitude | x.is_negative.to(finite.type) << type_.bits - 1


def _from_integer(whole: Term, type_: Type) -> Term:
    size = whole.op("abs").to(U64)
    excess = (size >> 63).to(I32)
    magnitude = _rounded(_shifted_right(size, excess), excess + (bias_of(type_) + 62), type_)
    return magnitude | (whole < 0).to(magnitude.type) << type_.bits - 1


def _to_integer(x: Encoding, type_: Type) -> Term:
    significand, exponent = _unpacked(x.magnitude, x.type)
    top = significand.to(U64) << 63 - x.type.fraction_bits
    size = (top >> bias_of(x.type) + 63 - exponent).to(type_)
    fits = x.magnitude < power_bits(x.type, type_.highest.bit_length())
    negative = fits.choose(-size, type_.lowest) if type_.is_signed else 0
    return x.is_nan.choose(0, x.is_negative.choose(negative, fits.choose(size, type_.highest)))


_ARITHMETIC: dict[str, Callable[..., Term]] = {
    "add": _add,
    "mul": _multiply,
    "fma": _fma,
    "div": _divide,
    "sqrt": _square_root,
    **{op: partial(_round_to_whole, op) for op in ROUNDINGS},
}
