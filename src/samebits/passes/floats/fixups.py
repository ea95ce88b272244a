"""Division and square roots from the hardware's estimates, a Newton step, and a proof.

The proof is a test of exact residuals, made with a fused `fma` when the code runs. It assumes nothing of the
estimate, and holds whether or not the hardware flushes subnormals. A thread whose result fails it, which is
very rare, or whose operands are out of its range, takes the result from software.
"""

from __future__ import annotations

from math import ldexp, nan

from samebits.ir.builder import Builder
from samebits.ir.nodes import Const, Value
from samebits.passes.floats.software import in_software
from samebits.passes.floats.terms import Encoding, Term, bias_of


def fixed_up(b: Builder, op: str, args: tuple[Value, ...]) -> Value:
    terms = [Term(b, arg) for arg in args]
    candidate, is_proved = _quotient(*terms) if op == "div" else _root(*terms)
    result = b.variable(candidate.value)
    with b.unless(is_proved.value, expected=True):
        special, is_special = _special_quotient(*terms) if op == "div" else _special_root(*terms)
        b.write(result, special.value)
        with b.unless(is_special.value, expected=True):
            b.write(result, in_software(b, op, args, candidate.type))
    value = b.read(result)
    b.forget(result)
    return value


def with_sign_of_product(b: Builder, product: Value, factors: tuple[Value, ...]) -> Value:
    """For a driver that multiplies by `fma(x, y, 0)`, which turns -0 into +0."""
    type_ = product.type
    bits, left, right = (Term(b, value).viewed_as(type_.unsigned) for value in (product, *factors))
    return (bits | (left ^ right) & type_.sign_bit).viewed_as(type_).value


def _quotient(x: Term, y: Term) -> tuple[Term, Term]:
    """q is x / y rounded if |x - q y| < |y| h, where h is half of q's last place.

    Rounding is monotonic, so the test is sound although both of its sides are rounded. A normal quotient is
    never a tie. Floats are closer together below a power of two, but no quotient lies within h below one.
    Where the right side underflows, q y is far smaller than x, and so the left side does not.
    """
    type_, least = x.type, 1 - bias_of(x.type)
    reciprocal, minus_y = _reciprocal(y), y.native("neg")
    estimate = x * reciprocal
    quotient = minus_y.op("fma", estimate, x).op("fma", reciprocal, estimate)

    binade = (quotient.viewed_as(type_.unsigned) & type_.infinity_bits).viewed_as(type_)
    bound = binade * ldexp(1, -type_.fraction_bits - 1) * y.native("abs")
    is_close = minus_y.op("fma", quotient, x).native("abs") < bound
    is_in_range = x.native("abs") >= ldexp(1, least + type_.fraction_bits + 3)
    return quotient, is_close & is_in_range & (y.native("abs") >= ldexp(1, least))


def _reciprocal(y: Term) -> Term:
    """Nearly always rounded correctly, and then so is a quotient after its Newton step."""
    if isinstance(y.value, Const):
        return y.like(1.0).op("div", y)
    # This is one instruction, where a driver that is told to round may spend a dozen on a division.
    inverse = _inverse_root(y.native("abs"))
    estimate = (inverse * inverse).op("copysign", y)
    return y.native("neg").op("fma", estimate, 1.0).op("fma", estimate, estimate)


def _root(x: Term) -> tuple[Term, Term]:
    """Tuckerman's test: s is the rounded root of x if s s' < x <= s s", for its neighbours s' and s".

    Each `fma` has the sign of the exact difference, since x is too large for one to underflow.
    """
    type_, inverse, minus_x = x.type, _inverse_root(x), x.native("neg")
    estimate = x * inverse
    root = estimate.op("fma", estimate, minus_x).op("fma", inverse * -0.5, estimate)

    bits = root.viewed_as(type_.unsigned)
    below, above = (root.op("fma", (bits + step).viewed_as(type_), minus_x) for step in (-1, 1))
    is_in_range = x >= ldexp(1, 1 - bias_of(type_) + 2 * type_.fraction_bits + 4)
    return root, (below < 0.0) & (above >= 0.0) & (root > 0.0) & is_in_range


def _inverse_root(x: Term) -> Term:
    return Term(x.b, x.b.apply("inverse_sqrt", (x.value,), x.type))


# These operands are common, as where a kernel selects a result afterwards, so they stay out of software.


def _special_quotient(x: Term, y: Term) -> tuple[Term, Term]:
    """A result, and whether it is the one: for an operand that is zero or NaN."""
    type_, top, bottom = x.type, Encoding(x), Encoding(y)
    is_invalid = top.is_nan | bottom.is_nan | top.is_zero & bottom.is_zero
    size = bottom.is_zero.choose(top.bits.like(type_.infinity_bits), 0)
    bits = is_invalid.choose(type_.nan_bits, size | top.sign ^ bottom.sign)
    return bits.viewed_as(type_), is_invalid | top.is_zero | bottom.is_zero


def _special_root(x: Term) -> tuple[Term, Term]:
    """Likewise, for an operand that is not a positive, finite number."""
    number = Encoding(x)
    special = (number.is_negative & ~number.is_zero).choose(nan, x)
    return special, number.bits - 1 >= x.type.infinity_bits - 1
