"""Python's operators on scalars and tuples."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from samebits.frontend.emitter import Emitter
from samebits.frontend.promotion import (
    as_scalar,
    computed_as,
    convert,
    float_kind,
    join,
    number_kind,
    operate,
)
from samebits.frontend.values import (
    Kind,
    Scalar,
    Static,
    Thing,
    Tuple,
    boolean,
    describe,
    integer,
    known_integer,
    type_named_by,
)
from samebits.ir.nodes import Const, Value
from samebits.ir.types import BOOL, I64, U64

MAX_LITERAL_BITS = 4096

# Each operator's op, and what it does to exact integers.
_BINARY: dict[str, tuple[str, Callable[[int, int], int] | None]] = {
    "+": ("add", operator.add),
    "-": ("sub", operator.sub),
    "*": ("mul", operator.mul),
    "/": ("div", None),
    "//": ("floordiv", lambda a, b: a // b if b else 0),
    "%": ("mod", lambda a, b: a % b if b else 0),
    "&": ("and", operator.and_),
    "|": ("or", operator.or_),
    "^": ("xor", operator.xor),
    "<<": ("shl", lambda a, b: a << b if 0 <= b < MAX_LITERAL_BITS // 2 else 0),
    ">>": ("shr", lambda a, b: a >> b if b >= 0 else -(a < 0)),
}

# Each comparison's op, whether that takes its operands swapped, and what it does to exact integers.
_COMPARISONS: dict[str, tuple[str, bool, Callable[[Any, Any], bool]]] = {
    "==": ("eq", False, operator.eq),
    "!=": ("ne", False, operator.ne),
    "<": ("lt", False, operator.lt),
    "<=": ("le", False, operator.le),
    ">": ("lt", True, operator.gt),
    ">=": ("le", True, operator.ge),
}


def _exact(scalar: Scalar) -> int | None:
    """The value of an expression of literals, which is worked out as Python would."""
    return scalar.literal.number if scalar.literal and not scalar.literal.held else None


def _check_bits(emit: Emitter, bits: int) -> None:
    if bits > MAX_LITERAL_BITS:
        raise emit.error(
            f"this constant has more than {MAX_LITERAL_BITS} bits, and no type holds it",
            "use a smaller integer, or a float",
        )


def unary(emit: Emitter, symbol: str, operand: Thing) -> Scalar:
    scalar = as_scalar(emit, operand, f"the operand of `{symbol}`")
    if symbol == "~":
        _refuse_floats(emit, symbol, scalar)
        return operate(emit, "not", scalar.kind, [scalar])
    if symbol == "+":
        return scalar
    if scalar.literal and not scalar.literal.held:
        return integer(-scalar.literal.number, computed=scalar.literal.computed)
    return operate(emit, "neg", Kind(I64) if scalar.type is BOOL else scalar.kind, [scalar])


def binary(emit: Emitter, symbol: str, left: Thing, right: Thing) -> Thing:
    if (isinstance(left, Tuple) or isinstance(right, Tuple)) and (
        joined := _on_tuples(emit, symbol, left, right)
    ):
        return joined
    a, b = (as_scalar(emit, side, f"an operand of `{symbol}`") for side in (left, right))
    if symbol == "**":
        return _power(emit, a, b)
    op, on_integers = _BINARY[symbol]
    if on_integers and (x := _exact(a)) is not None and (y := _exact(b)) is not None:
        result = on_integers(x, y)
        _check_bits(emit, result.bit_length())
        return integer(result, computed=True)
    if symbol == "/":
        return operate(emit, op, float_kind(emit, (a, b)), (a, b))
    if symbol in ("&", "|", "^"):
        _refuse_floats(emit, symbol, a, b)
        return operate(emit, op, join(emit, a.kind, b.kind), (a, b))
    if symbol in ("<<", ">>"):
        _refuse_floats(emit, symbol, a, b)
        return _shift(emit, op, a, b)
    return operate(emit, op, number_kind(emit, (a, b)), (a, b))


def _refuse_floats(emit: Emitter, symbol: str, *scalars: Scalar) -> None:
    for scalar in scalars:
        if scalar.type.is_float:
            raise emit.error(
                f"`{symbol}` takes integers or bools, not {describe(scalar)}",
                "convert it with int(...), or take its bits with sb.bitcast; put comparisons in parentheses",
            )


def _on_tuples(emit: Emitter, symbol: str, left: Thing, right: Thing) -> Tuple | None:
    if symbol == "+" and isinstance(left, Tuple) and isinstance(right, Tuple):
        emit.check_length(len(left.items) + len(right.items))
        return Tuple(left.items + right.items)
    repeated, count = (
        (left, known_integer(right)) if isinstance(left, Tuple) else (right, known_integer(left))
    )
    if symbol == "*" and isinstance(repeated, Tuple) and count is not None:
        count = max(count, 0) if repeated.items else 0
        emit.check_length(len(repeated.items) * count)
        return Tuple(repeated.items * count)
    return None


def _mixes_u64_and_signed(a: Scalar, b: Scalar) -> bool:
    return any(x.type is U64 and y.type.is_signed and not y.weak for x, y in ((a, b), (b, a)))


def _shift(emit: Emitter, op: str, shifted: Scalar, count: Scalar) -> Scalar:
    kind = shifted.kind if _mixes_u64_and_signed(shifted, count) else number_kind(emit, (shifted, count))
    width = kind.type.bits
    distance = count.value
    if count.literal:
        distance = Const.of(I64, count.literal.number if 0 <= count.literal.number < width else width)
    elif distance.type.bits > width:  # narrowing it must not bring it into range
        distance = emit.op("min", emit.cast(distance, U64), width)
    return Scalar(emit.op(op, convert(emit, shifted, kind.type), emit.cast(distance, kind.type)), kind.weak)


def _power(emit: Emitter, base: Scalar, exponent: Scalar) -> Thing:
    count = known_integer(exponent)
    if count is None:
        if not base.type.is_float and not exponent.type.is_float:
            return _integer_power(emit, base, exponent)
        if isinstance(exponent.value, Const) and exponent.value.number == 0.5:
            return operate(emit, "sqrt", float_kind(emit, (base, exponent)), [base])
        return emit.call(math.pow, (base, exponent), {})
    if count >= 0 and (number := _exact(base)) is not None and _exact(exponent) is not None:
        _check_bits(emit, (abs(number).bit_length() - 1) * count)
        return integer(number**count, computed=True)
    if count.bit_length() > 64:
        raise emit.error("this exponent has more than 64 bits", "use a smaller integer, or a float")
    kind = float_kind(emit, [base]) if count < 0 else number_kind(emit, (base, exponent))
    factor = convert(emit, base, kind.type)
    result = factor if count else Const.of(kind.type, 1)
    for bit in f"{abs(count):b}"[1:]:
        result = emit.op("mul", result, result)
        if bit == "1":
            result = emit.op("mul", result, factor)
    if count < 0:
        result = emit.op("div", 1, result)
    elif count == 1 and kind.type.is_float:
        result = emit.op("mul", result, 1)  # like all arithmetic, it gives the one NaN
    return Scalar(result, kind.weak)


def _integer_power(emit: Emitter, base: Scalar, exponent: Scalar) -> Scalar:
    kind = number_kind(emit, (base, exponent))
    count = emit.cast(exponent.value, I64) if exponent.type is BOOL else exponent.value
    if count.type.is_signed:
        emit.require(
            emit.op("le", 0, count), "an integer was raised to a negative power; make the base a float"
        )
    result = emit.variable(Const.of(kind.type, 1))
    factor = emit.variable(convert(emit, base, kind.type))
    rest = emit.variable(count)
    with emit.loop(result, factor, rest) as done:
        product, square, bits = map(emit.read, (result, factor, rest))
        with emit.unless(emit.op("lt", 0, bits)):
            emit.forget(factor)
            emit.forget(rest)
            emit.jump(done)
        is_odd = emit.cast(emit.op("and", bits, 1), BOOL)
        emit.write(result, emit.op("select", is_odd, emit.op("mul", product, square), product))
        emit.write(factor, emit.op("mul", square, square))
        emit.write(rest, emit.op("shr", bits, 1))
    power = emit.read(result)
    emit.forget(result)
    return Scalar(power, kind.weak)


# Comparisons


def compare(emit: Emitter, symbol: str, left: Thing, right: Thing) -> Value:
    if symbol in ("is not", "not in"):
        return emit.op("not", compare(emit, "is" if symbol == "is not" else "in", left, right))
    if symbol == "is":
        return boolean(_is_same(emit, left, right)).value
    if symbol == "in":
        if not isinstance(right, Tuple):
            raise emit.error(
                f"`in` needs a tuple, not {describe(right)}", "compare with `<` and `<=`, or loop"
            )
        return _combine(emit, "or", [compare(emit, "==", left, item) for item in right.items])
    if symbol in ("==", "!=") and (equal := _equal_objects(emit, left, right)):
        return equal if symbol == "==" else emit.op("not", equal)
    a, b = (as_scalar(emit, side, f"an operand of `{symbol}`") for side in (left, right))
    op, swapped, on_integers = _COMPARISONS[symbol]
    if a.type.is_float or b.type.is_float:
        kind = computed_as(join(emit, a.kind, b.kind))
        return operate(emit, op, kind, (b, a) if swapped else (a, b)).value

    # Integers compare exactly. A constant outside the other side's type stands to all of it as it does to 0.
    x, y = known_integer(a), known_integer(b)
    if a.literal and b.literal:
        return boolean(on_integers(x, y)).value
    for number, scalar, other in ((x, a, b), (y, b, a)):
        if number is not None and scalar.weak and not other.literal:
            if other.type.lowest <= number <= other.type.highest:
                return operate(emit, op, other.kind, (b, a) if swapped else (a, b)).value
            if scalar.literal:
                return boolean(on_integers(number, 0) if scalar is a else on_integers(0, number)).value
    if U64 not in (a.type, b.type):
        kind = join(emit, Kind(a.type), Kind(b.type))
        return operate(emit, op, kind, (b, a) if swapped else (a, b)).value
    unsigned = operate(emit, op, Kind(U64), (b, a) if swapped else (a, b)).value
    if not _mixes_u64_and_signed(a, b):
        return unsigned
    signed, if_negative = (a, on_integers(-1, 0)) if b.type is U64 else (b, on_integers(0, -1))
    return emit.op("select", emit.op("lt", signed.value, 0), if_negative, unsigned)


def _combine(emit: Emitter, op: str, conditions: list[Value]) -> Value:
    emit.spend(len(conditions))
    return reduce(lambda a, b: emit.op(op, a, b), conditions) if conditions else boolean(op == "and").value


def _equal_objects(emit: Emitter, left: Thing, right: Thing) -> Value | None:
    """`==` where it does not compare two numbers."""
    if isinstance(left, Tuple) and isinstance(right, Tuple):
        if len(left.items) != len(right.items):
            return boolean(False).value
        pairs = zip(left.items, right.items, strict=True)
        return _combine(emit, "and", [compare(emit, "==", a, b) for a, b in pairs])
    for one, other in ((left, right), (right, left)):
        if isinstance(one, Static) and isinstance(other, Static):
            return boolean(_is_same(emit, one, other) or _equal_in_python(emit, one, other)).value
        if isinstance(one, Static) and (one.object is None or isinstance(one.object, str)):
            return boolean(False).value
    return None


def _equal_in_python(emit: Emitter, left: Static, right: Static) -> bool:
    if left.object is None or right.object is None:  # NumPy takes None for float64
        return False
    try:
        return bool(left.object == right.object)
    except Exception as error:
        raise emit.error(
            f"comparing these constants failed: {error}", "compare them outside the kernel"
        ) from None


def _is_same(emit: Emitter, left: Thing, right: Thing) -> bool:
    if isinstance(left, Static) and isinstance(right, Static):
        if type_ := type_named_by(left.object):
            return type_ is type_named_by(right.object)
        return left.object is right.object or (isinstance(left.object, str) and left.object == right.object)
    if isinstance(left, Static) or isinstance(right, Static):
        return False
    raise emit.error(
        "`is` compares only compile-time objects, such as None and types", "compare numbers with `==`"
    )
