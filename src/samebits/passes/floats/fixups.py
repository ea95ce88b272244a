"""Division and square roots from the hardware's estimates, a Newton step, and a proof.

The proof is a test of exact residuals, made with a fused `fma` when the code runs. It assumes nothing of the
estimate, and holds whether or not the hardware flushes subnormals. A thread whose result fails it, which is
very rare, or whose operands are out of its range, takes the result from software.
"""

from __future__ import annotations

from math import inf, ldexp, nan

from samebits.ir.builder import Builder
from samebits.ir.nodes import Const, Value
from samebits.passes.floats.software import in_software
from samebits.passes.floats.terms import Encoding, Term, bias_of, is_clear_of_zero


def fixed_up(b: Builder, op: str, args: tuple[Value, ...]) -> Value:
    terms = [Term(b, arg) for arg in args]
    candidate, is_proved = _quotient(*terms) if op == "div" else _root(*terms)
    result = b.variable(candidate.value)
    with b.unless(is_proved.value, expected=True):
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
    reciprocal, minus_y = y.like(1.0).op("div", y), _native("neg", y)
    if not isinstance(y.value, Const):
        reciprocal = minus_y.op("fma", reciprocal, 1.0).op("fma", reciprocal, reciprocal)
    estimate = x * reciprocal
    quotient = minus_y.op("fma", estimate, x).op("fma", reciprocal, estimate)

    binade = (quotient.viewed_as(type_.unsigned) & type_.infinity_bits).viewed_as(type_)
    bound = binade * ldexp(1, -type_.fraction_bits - 1) * _native("abs", y)
    is_close = _native("abs", minus_y.op("fma", quotient, x)) < bound
    is_proved = is_close & (_native("abs", x) >= ldexp(1, least + type_.fraction_bits + 3))
    top, bottom = Encoding(x), Encoding(y)
    zero = ((top.bits ^ bottom.bits) & type_.sign_bit).viewed_as(type_)
    is_normal = _native("abs", y) >= ldexp(1, least)
    return top.is_zero.choose(zero, quotient), (is_proved | top.is_zero) & is_normal


def _root(x: Term) -> tuple[Term, Term]:
    """Tuckerman's test: s is the rounded root of x if s s' < x <= s s", for its neighbours s' and s".

    Each `fma` has the sign of the exact difference, since x is too large for one to underflow.
    """
    type_ = x.type
    inverse = Term(x.b, x.b.apply("inverse_sqrt", (x.value,), type_))
    estimate = x * inverse
    root = _native("neg", estimate).op("fma", estimate, x).op("fma", inverse * 0.5, estimate)

    bits, minus_root = root.viewed_as(type_.unsigned), _native("neg", root)
    below, above = (minus_root.op("fma", (bits + step).viewed_as(type_), x) for step in (-1, 1))
    is_proved = (below > 0.0) & (above <= 0.0) & (root > 0.0)
    # Other operands are common where a kernel selects a result afterwards, so they stay out of software.
    is_usual, special = (x > 0.0) & (x < inf), (x < 0.0).choose(nan, x)
    is_in_range = is_clear_of_zero(x, 1 - bias_of(type_) + 2 * type_.fraction_bits + 4)
    return is_usual.choose(root, special), is_in_range & (is_proved | ~is_usual)


def _native(op: str, x: Term) -> Term:
    """`neg` or `abs` as the hardware has it, which costs nothing but may flush a subnormal."""
    return Term(x.b, x.b.apply(f"native_{op}", (x.value,), x.type))
