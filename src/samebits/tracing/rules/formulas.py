"""Each ufunc as nodes. Operands have the types of NumPy's loop, with f32 for the 16-bit floats."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from samebits.errors import LaunchError
from samebits.ir.nodes import Const
from samebits.ir.types import BOOL, F64, I64, U64
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.complexes import without_order
from samebits.tape.ir.faults import Complaint
from samebits.tape.ir.functions import MATH
from samebits.tape.ir.nodes import Constant, Node
from samebits.tracing.core.complexes import ComplexBuilder
from samebits.tracing.core.refusals import unsupported
from samebits.tracing.core.tracer import Tracer, lift
from samebits.tracing.rules import float_parts

Formula = Callable[..., Any]

_LOG2_OF_E = 1.4426950408889634
_NEGATIVE_POWER = Complaint(
    LaunchError, "an integer was raised to the negative power {value}{element}", "make the base a float"
)


def _by_kind(floats: str, integers: str = "", bools: str = "") -> Formula:
    names = {"i": integers, "u": integers, "b": bools or integers}
    return lambda b, *operands: b.op(names.get(operands[0].type.kind) or floats, *operands)


def _on_floats(name: str, otherwise: bool | None = None) -> Formula:
    """For other types it is the operand itself, or a constant."""

    def formula(b: Builder, x: Node) -> Node:
        if x.type.is_float:
            return b.op(name, x)
        return x if otherwise is None else b.constant(otherwise, BOOL, x.shape)

    return formula


def _function(function: str, b: Builder, *operands: Node) -> Node:
    return b.apply(function, operands, operands[0].type)


def _comparison(name: str, swapped: bool = False) -> Formula:
    def formula(b: Builder, x: Node, y: Node) -> Node:
        x, y = (y, x) if swapped else (x, y)
        if x.type is y.type:
            return b.op(name, x, y)
        signed = x if x.type is I64 else y  # the other is a u64
        if_negative = {"eq": False, "ne": True}.get(name, signed is x)
        unsigned = b.op(name, b.cast(x, U64), b.cast(y, U64))
        return b.op("select", b.op("lt", signed, 0), if_negative, unsigned)

    return formula


def _logical(name: str) -> Formula:
    return lambda b, *operands: b.op(name, *(b.cast(x, BOOL) for x in operands))


def _sign(b: Builder, x: Node) -> Node:
    positive = b.op("select", b.op("lt", 0, x), 1, b.op("select", b.op("eq", x, 0), 0, x))
    return positive if x.type.kind == "u" else b.op("select", b.op("lt", x, 0), -1, positive)


def whole_power(b: Builder, x: Node, count: int) -> Node:
    """Square and multiply from the top bit, then a reciprocal if the exponent is negative."""
    if not x.size:
        return x
    if count < 0 and not x.type.is_float:
        raise ValueError("integers to negative integer powers are not allowed")
    power = x if count else b.constant(1, x.type, x.shape)
    for bit in f"{abs(count):b}"[1:]:
        power = b.op("mul", power, power)
        power = b.op("mul", power, x) if bit == "1" else power
    return b.op("div", 1, power) if count < 0 else b.op("mul", power, 1) if count == 1 else power


def power_by_stand_in(b: Builder, x: Node, y: Node) -> Node:
    """For floats: what a constant exponent gives, where the scalar `y` stands in for one."""
    if y.type.is_float:
        if isinstance(y, Constant):
            return _power(b, x, y)
        power = general = b.apply("power", (x, y), x.type)
        for exact in (2, 1, -1, 0.5):
            power = b.op("select", b.op("eq", y, exact), _power(b, x, b.constant(exact, y.type)), power)
        return Tracer(power)._with_derivative_of(Tracer(general)).node
    count = b.op("abs", y := b.cast(y, I64))
    bits = b.op("sub", I64.bits, b.op("clz", count))
    with b.nested():
        turn, power = b.input(I64, ()), b.input(*x.form)
        is_set = b.op("ne", b.op("and", b.op("shr", count, b.op("sub", b.op("sub", bits, turn), 1)), 1), 0)
        square = b.op("mul", power, power)
        body = b.finish([b.op("select", is_set, b.op("mul", square, x), square)])
    (power,) = b.loop(bits, body, [b.constant(1, *x.form)])
    return b.op("select", b.op("lt", y, 0), b.op("div", 1, power), power)


def _power(b: Builder, x: Node, y: Node) -> Node:
    if isinstance(y, Constant) and not y.shape:
        number = Const(y.type, y.bits).number
        if not y.type.is_float or number in (2, 1, -1):  # NumPy's are exact for these
            return whole_power(b, x, int(number))
        if number == 0.5:
            return b.op("sqrt", x)
    if x.type.is_float:
        return b.apply("power", (x, y), x.type)
    y = b.check(y, b.op("le", 0, y), _NEGATIVE_POWER)
    power = b.constant(1, x.type)
    for bit in range(x.type.bits - x.type.is_signed):
        is_set = b.cast(b.op("and", b.op("shr", y, bit), 1), BOOL)
        power, x = b.op("select", is_set, b.op("mul", power, x), power), b.op("mul", x, x)
    return power


def _reciprocal(b: Builder, x: Node) -> Node:
    if x.type.is_float:
        return b.op("div", 1, x)
    return b.op("select", b.op("eq", b.op("abs", x), 1), x, 0)


def _heaviside(b: Builder, x: Node, at_zero: Node) -> Node:
    return b.op("select", b.op("eq", x, 0), at_zero, b.op("max", _sign(b, x), 0))


def _logaddexp(exp: str, scale: float, b: Builder, x: Node, y: Node) -> Node:
    """With no `max` or `abs`, whose kinks at a tie would spoil the second derivative."""
    larger, smaller = (b.op("select", b.op("lt", x, y), *pair) for pair in ((y, x), (x, y)))
    is_infinite_tie = b.op("and", b.op("eq", x, y), b.op("isinf", x))
    gap = b.op("select", is_infinite_tie, 0, b.op("sub", smaller, larger))
    rest = _function("log1p", b, _function(exp, b, gap))
    return b.op("add", larger, b.op("mul", rest, scale))


def _signbit(b: Builder, x: Node) -> Node:
    return b.op("lt", b.apply("bitcast", (x,), x.type.signed), 0)


def _modf(b: Builder, x: Node) -> tuple[Node, Node]:
    whole = b.op("trunc", x)
    part = b.op("select", b.op("isinf", x), 0, b.op("sub", x, whole))
    return Tracer(b.op("copysign", part, x))._with_derivative_of(Tracer(part)).node, whole


def _expit(b: Builder, x: Node) -> Node:
    return b.op("div", 1, b.op("add", 1, _function("exp", b, b.op("neg", x))))


def _xlogy(b: Builder, x: Node, y: Node) -> Node:
    is_zero = b.op("and", b.op("eq", x, 0), b.op("eq", y, y))
    factors = x, _function("log", b, y)
    return b.op("select", is_zero, _function("scale", b, *factors), b.op("mul", *factors))


# By the ufunc's name.
FORMULAS: dict[str, Formula] = {
    **{name: partial(_function, name) for name in MATH},
    "expit": _expit,
    "gammaln": partial(_function, "lgamma"),
    "logit": lambda b, x: _function("log", b, b.op("div", x, b.op("sub", 1, x))),
    "ndtr": lambda b, x: b.op("mul", _function("erfc", b, b.op("mul", x, -math.sqrt(0.5))), 0.5),
    "xlogy": _xlogy,
    "add": _by_kind("add", bools="or"),
    "subtract": _by_kind("sub"),
    "multiply": _by_kind("mul", bools="and"),
    "divide": _by_kind("div"),
    "floor_divide": _by_kind("floordiv"),
    "remainder": _by_kind("mod"),
    "fmod": _by_kind("fmod"),
    "divmod": lambda b, x, y: (b.op("floordiv", x, y), b.op("mod", x, y)),
    "modf": _modf,
    "frexp": float_parts.frexp,
    "ldexp": float_parts.ldexp,
    "nextafter": float_parts.nextafter,
    "power": _power,
    "float_power": _power,
    "square": lambda b, x: b.op("mul", x, x),
    "sqrt": _by_kind("sqrt"),
    "reciprocal": _reciprocal,
    "negative": _by_kind("neg"),
    "positive": lambda b, x: x,
    "conjugate": lambda b, x: x,
    "absolute": lambda b, x: x if x.type is BOOL else b.op("abs", x),
    "fabs": _by_kind("abs"),
    "sign": _sign,
    "signbit": _signbit,
    "copysign": _by_kind("copysign"),
    "heaviside": _heaviside,
    "logaddexp": partial(_logaddexp, "exp", 1.0),
    "logaddexp2": partial(_logaddexp, "exp2", _LOG2_OF_E),
    "minimum": _by_kind("min"),
    "maximum": _by_kind("max"),
    "fmin": _by_kind("fmin", "min"),
    "fmax": _by_kind("fmax", "max"),
    "floor": _on_floats("floor"),
    "ceil": _on_floats("ceil"),
    "trunc": _on_floats("trunc"),
    "rint": _on_floats("round"),
    "isnan": _on_floats("isnan", False),
    "isinf": _on_floats("isinf", False),
    "isfinite": _on_floats("isfinite", True),
    "equal": _comparison("eq"),
    "not_equal": _comparison("ne"),
    "less": _comparison("lt"),
    "less_equal": _comparison("le"),
    "greater": _comparison("lt", swapped=True),
    "greater_equal": _comparison("le", swapped=True),
    "logical_and": _logical("and"),
    "logical_or": _logical("or"),
    "logical_xor": _logical("xor"),
    "logical_not": _logical("not"),
    "bitwise_and": _by_kind("and"),
    "bitwise_or": _by_kind("or"),
    "bitwise_xor": _by_kind("xor"),
    "invert": _by_kind("not"),
    "left_shift": _by_kind("shl"),
    "right_shift": _by_kind("shr"),
    "bitwise_count": lambda b, x: b.op("popcount", b.op("abs", x)),
}

COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"})

# Of those, the ones that need no formula of their own for complex operands.
_ALSO_COMPLEX = frozenset("positive equal not_equal logical_and logical_or logical_xor logical_not".split())
_LINEAR = {"add": "add", "subtract": "sub", "negative": "neg", "multiply": "mul"}
_OF_EACH_PART = {"isnan": "or", "isinf": "or", "isfinite": "and"}


def on_complex(name: str, b: ComplexBuilder, *operands: Node) -> Node:
    if name in _ALSO_COMPLEX:
        return FORMULAS[name](b, *operands)  # type: ignore[no-any-return]
    if name in _LINEAR:
        return b.op(_LINEAR[name], *operands)
    x, y, *_ = parts = [part for each in operands for part in b.parts(each)]
    if name in _OF_EACH_PART:
        return b.op(_OF_EACH_PART[name], b.op(name, x), b.op(name, y))
    match name:
        case "absolute":
            return _function("hypot", b, x, y)
        case "conjugate":
            return b.conjugate(operands[0])
        case "rint":
            return b.joined(b.op("round", x), b.op("round", y))
    from samebits.numerics import complex_functions, formats  # which most programs never need

    if not (function := complex_functions.FUNCTIONS.get(name.removeprefix("float_"))):
        is_order = name in COMPARISONS or name.endswith(("imum", "min", "max"))
        raise without_order() if is_order else unsupported(f"`np.{name}` of complex numbers")
    exponent = [Const(part.type, part.bits).number for part in parts[2:] if isinstance(part, Constant)]
    if function is complex_functions.power and len(exponent) == 2 and complex_functions.is_whole(*exponent):
        function = complex_functions.whole_power  # which has the same bits, and a cheaper derivative
    format_ = formats.DOUBLE if x.type is F64 else formats.SINGLE
    return b.joined(*(lift(each).node for each in function(format_, *map(Tracer, parts))))


# These work on a float's own bits, so a 16-bit float is not widened for them.
ON_BITS = frozenset({"negative", "absolute", "fabs", "copysign", "nextafter"})
