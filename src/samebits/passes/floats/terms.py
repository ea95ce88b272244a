"""Values with Python's operators, so that code on the bits of floats reads as it would in C."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from samebits.ir.builder import Builder, as_value
from samebits.ir.nodes import Const, Value
from samebits.ir.types import F64, U32, U64, Type


def _operator(op: str, *, is_reflected: bool = False) -> Callable[[Term, Term | float], Term]:
    if is_reflected:
        return lambda self, other: self.like(other).op(op, self)
    return lambda self, other: self.op(op, other)


@dataclass(frozen=True, eq=False, slots=True)
class Term:
    """A value of the code that a builder is writing. Each operator adds the IR's op, with its meaning."""

    b: Builder
    value: Value

    @property
    def type(self) -> Type:
        return self.value.type

    def like(self, other: Term | float) -> Term:
        """A term as it is, or a number as a constant of this one's type."""
        return other if isinstance(other, Term) else self.constant(self.type, other)

    def constant(self, type_: Type, number: float) -> Term:
        return Term(self.b, Const.of(type_, number))

    def op(self, name: str, *others: Term | float) -> Term:
        return Term(self.b, self.b.op(name, self.value, *(self.like(other).value for other in others)))

    def native(self, op: str) -> Term:
        """`neg` or `abs` as the hardware has it, which costs nothing but may flush a subnormal."""
        if isinstance(self.value, Const):
            return self.op(op)
        return Term(self.b, self.b.apply(f"native_{op}", (self.value,), self.type))

    def to(self, type_: Type) -> Term:
        return Term(self.b, self.b.cast(self.value, type_))

    def viewed_as(self, type_: Type) -> Term:
        return Term(self.b, self.b.bitcast(self.value, type_))

    def choose(self, yes: Term | float, no: Term | float) -> Term:
        """`yes if self else no`, of which one must be a term."""
        type_ = next(each.type for each in (yes, no) if isinstance(each, Term))
        arms = (each.value if isinstance(each, Term) else as_value(each, type_) for each in (yes, no))
        return Term(self.b, self.b.op("select", self.value, *arms))

    def __lshift__(self, count: Term | int) -> Term:
        return self.op("shl", self.like(count).to(self.type))

    def __rshift__(self, count: Term | int) -> Term:
        return self.op("shr", self.like(count).to(self.type))

    def __neg__(self) -> Term:
        return self.op("neg")

    def __invert__(self) -> Term:
        return self.op("not")

    def __bool__(self) -> bool:
        raise TypeError("a term is known only when the code runs")

    __add__, __sub__, __mul__ = _operator("add"), _operator("sub"), _operator("mul")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lt__, __le__ = _operator("lt"), _operator("le")
    __gt__, __ge__ = _operator("lt", is_reflected=True), _operator("le", is_reflected=True)
    __rsub__ = _operator("sub", is_reflected=True)
    equals, differs = _operator("eq"), _operator("ne")


class Encoding:
    """The fields of a float, as unsigned integers of its width."""

    def __init__(self, number: Term) -> None:
        self.type = number.type
        self.bits = number.viewed_as(self.type.unsigned)
        self.sign = self.bits & self.type.sign_bit
        self.magnitude = self.bits & self.type.sign_bit - 1

    @property
    def is_negative(self) -> Term:
        return self.sign.differs(0)

    @property
    def is_zero(self) -> Term:
        return self.magnitude.equals(0)

    @property
    def is_finite(self) -> Term:
        return self.magnitude < self.type.infinity_bits

    @property
    def is_nan(self) -> Term:
        return self.magnitude > self.type.infinity_bits


def bias_of(type_: Type) -> int:
    return type_.infinity_bits >> type_.fraction_bits + 1


def power_bits(type_: Type, exponent: int) -> int:
    """The encoding of a normal power of two."""
    return bias_of(type_) + exponent << type_.fraction_bits


def is_clear_of_zero(x: Term, exponent: int, *, may_be_subnormal: bool = True) -> Term:
    """Whether a float is zero, NaN, or at least a normal power of two in size. It takes two 32-bit ops."""
    if x.type is F64:
        bits = x.viewed_as(U64)
        word = (bits >> 32).to(U32)
        word = word | bits.to(U32).op("min", 1) if may_be_subnormal else word
    else:
        word = x.viewed_as(U32)
    least = power_bits(x.type, exponent) >> x.type.bits - 32
    return word + word - 1 >= 2 * least - 1  # doubling drops the sign, and zero wraps to the top
