"""Python's operators on scalars and tuples. Those on arrays are NumPy's."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from samebits.frontend.semantics import overloads
from samebits.frontend.semantics.arrays import structured
from samebits.frontend.semantics.arrays.pull_arrays import is_array
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.identity import is_one_object
from samebits.frontend.semantics.operations import complex_numbers
from samebits.frontend.semantics.promotion import (
    as_scalar,
    computed_as,
    convert,
    convert_exactly,
    float_kind,
    join,
    number_kind,
    operate,
    truth,
)
from samebits.frontend.semantics.sequences.iteration import as_lazy, items_of
from samebits.frontend.semantics.values import (
    Number,
    Record,
    ScalarKind,
    ScalarValue,
    Static,
    Structured,
    Thing,
    Tuple,
    as_record,
    boolean,
    describe,
    has_axes,
    integer,
    is_complex,
    known_integer,
    scalars_in,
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
    "<<": ("shl", lambda a, b: a << min(b, MAX_LITERAL_BITS) if b >= 0 else 0),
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


def _exact(*scalars: ScalarValue) -> list[int]:
    """The operands, if they are literals that are worked out as in Python; and else none.

    One that a variable holds wraps, as it would at run time, unless no i64 could hold it.
    """
    literals = [scalar.literal for scalar in scalars if scalar.literal]
    numbers = [literal.number for literal in literals]
    wraps = any(literal.held for literal in literals) and all(
        I64.wrap(number) == number for number in numbers
    )
    return numbers if len(numbers) == len(scalars) and not wraps else []


def _check_bits(emit: Emitter, bits: int) -> None:
    if bits > MAX_LITERAL_BITS:
        raise emit.error(
            f"this constant has more than {MAX_LITERAL_BITS} bits, and no type holds it",
            "use a smaller integer, or a float",
        )


def unary(emit: Emitter, symbol: str, operand: Thing) -> Thing:
    if own := overloads.call_own(emit, overloads.UNARY[symbol], operand):
        return own
    if is_array(operand):
        return emit.call_numpy(getattr(operator, overloads.UNARY[symbol]), [operand], {})
    if is_complex(operand := overloads.plain_number(emit, operand)):
        return complex_numbers.unary(emit, symbol, operand)
    scalar = as_scalar(emit, operand, f"the operand of `{symbol}`")
    if symbol == "~":
        _refuse_floats(emit, symbol, scalar)
        if isinstance(scalar.origin, type):
            return _other_flags(emit, scalar.origin, known_integer(scalar))
        return operate(emit, "not", scalar.kind, [scalar])
    if symbol == "+":
        if scalar.type.is_float or scalar.arrays:  # a new object
            return ScalarValue(scalar.value, scalar.weak, origin=scalar.origin, join=scalar.join)
        return replace(scalar, origin=None) if isinstance(scalar.origin, type) else scalar
    if scalar.literal and _exact(scalar):
        return integer(-scalar.literal.number, computed=scalar.literal.computed)
    return operate(emit, "neg", ScalarKind(I64) if scalar.type is BOOL else scalar.kind, [scalar])


def _other_flags(emit: Emitter, flags: type, number: int | None) -> Thing:
    if number is not None:
        with suppress(ValueError):
            return emit.lift(~flags(number))
    raise emit.error(
        f"`~` of a `{flags.__name__}` is its class's own, which a kernel has only for its constants",
        "invert every bit with `~int(...)`, or those that you mean with `^`",
    )


def binary(emit: Emitter, symbol: str, left: Thing, right: Thing, *, in_place: bool = False) -> Thing:
    if not (isinstance(left, ScalarValue) and isinstance(right, ScalarValue)):
        if not is_array(left) and (own := overloads.binary(emit, symbol, left, right, in_place=in_place)):
            return own
        if in_place and isinstance(left, Tuple) and left.is_list:
            why = f"`{symbol}=` would change this list, and a kernel cannot"
            raise emit.error(why, "build a new tuple, as in `t = (*t, v)`")
        if joined := _on_tuples(emit, symbol, left, right):
            return joined
        left, right = (overloads.plain_number(emit, side) for side in (left, right))
        if is_array(left) or is_array(right):
            return emit.call_numpy(overloads.function_of(symbol, in_place=in_place), [left, right], {})
        if is_complex(left) or is_complex(right):
            return complex_numbers.binary(emit, symbol, left, right)
    if symbol == "@":
        raise emit.error(
            f"`@` multiplies arrays, not {describe(left)} and {describe(right)}",
            "make an array with np.array(...), or multiply numbers with `*`",
        )
    a, b = (as_scalar(emit, side, f"an operand of `{symbol}`") for side in (left, right))
    if symbol == "**":
        return _power(emit, a, b)
    result = _on_numbers(emit, symbol, a, b)
    if symbol in ("&", "|", "^"):  # flags stay flags
        result.origin = a.origin or (b.origin if a.weak else None)
    return result


def _on_numbers(emit: Emitter, symbol: str, a: ScalarValue, b: ScalarValue) -> ScalarValue:
    op, on_integers = _BINARY[symbol]
    if on_integers and (numbers := _exact(a, b)):
        result = on_integers(*numbers)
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


def _refuse_floats(emit: Emitter, symbol: str, *scalars: ScalarValue) -> None:
    for scalar in scalars:
        if scalar.type.is_float:
            raise emit.error(
                f"`{symbol}` takes integers or bools, not {describe(scalar)}",
                "convert it with int(...), or take its bits with sb.bitcast; put comparisons in parentheses",
            )


def _on_tuples(emit: Emitter, symbol: str, left: Thing, right: Thing) -> Tuple | None:
    if symbol == "+" and isinstance(left, Tuple) and isinstance(right, Tuple):
        emit.check_length(len(left.items) + len(right.items))
        return Tuple(left.items + right.items, list if left.is_list and right.is_list else tuple)
    repeated, count = (
        (left, known_integer(right)) if isinstance(left, Tuple) else (right, known_integer(left))
    )
    if symbol == "*" and isinstance(repeated, Tuple) and count is not None:
        count = max(count, 0) if repeated.items else 0
        emit.check_length(len(repeated.items) * count)
        return Tuple(repeated.items * count, list if repeated.is_list else tuple)
    return None


def _mixes_u64_and_signed(a: ScalarValue, b: ScalarValue) -> bool:
    return any(x.type is U64 and y.type.is_signed and not y.weak for x, y in ((a, b), (b, a)))


def _shift(emit: Emitter, op: str, shifted: ScalarValue, count: ScalarValue) -> ScalarValue:
    kind = shifted.kind if _mixes_u64_and_signed(shifted, count) else number_kind(emit, (shifted, count))
    width = kind.type.bits
    distance = count.value
    if count.literal:
        distance = Const.of(I64, count.literal.number if 0 <= count.literal.number < width else width)
    elif distance.type.bits > width:  # narrowing it must not bring it into range
        distance = emit.op("min", emit.cast(distance, U64), width)
    bits = (convert if op == "shl" else convert_exactly)(emit, shifted, kind.type)
    return ScalarValue(emit.op(op, bits, emit.cast(distance, kind.type)), kind.weak)


def _power(emit: Emitter, base: ScalarValue, exponent: ScalarValue) -> Thing:
    count = known_integer(exponent)
    if count is None:
        if not base.type.is_float and not exponent.type.is_float:
            return _integer_power(emit, base, exponent)
        if isinstance(exponent.value, Const) and exponent.value.number == 0.5:
            return operate(emit, "sqrt", float_kind(emit, (base, exponent)), [base])
        return emit.call(math.pow, (base, exponent), {})
    if count >= 0 and (numbers := _exact(base, exponent)):
        _check_bits(emit, (abs(numbers[0]).bit_length() - 1) * count)
        return integer(numbers[0] ** count, computed=True)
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
    return ScalarValue(result, kind.weak)


def _integer_power(emit: Emitter, base: ScalarValue, exponent: ScalarValue) -> ScalarValue:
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
    return ScalarValue(power, kind.weak)


# Comparisons


def compare(emit: Emitter, symbol: str, left: Thing, right: Thing) -> Thing:
    if symbol in ("is", "is not"):
        return boolean(_is_same(emit, left, right) == (symbol == "is"))
    if symbol in ("in", "not in"):
        found = _contains(emit, right, left)
        return ScalarValue(found if symbol == "in" else emit.op("not", found))
    if not (isinstance(left, ScalarValue) and isinstance(right, ScalarValue)):
        if not is_array(left) and (own := overloads.binary(emit, symbol, left, right)):
            return own
        left, right = (overloads.plain_number(emit, side) for side in (left, right))
        if is_array(left) or is_array(right):
            return emit.call_numpy(overloads.function_of(symbol), [left, right], {})
        if symbol in ("==", "!=") and (answer := _compare_objects(emit, symbol, left, right)):
            return ScalarValue(answer)
        if is_complex(left) or is_complex(right):
            return complex_numbers.compare(emit, symbol, left, right)
    a, b = (as_scalar(emit, side, f"an operand of `{symbol}`") for side in (left, right))
    return ScalarValue(_compare_numbers(emit, symbol, a, b))


def _contains(emit: Emitter, whole: Thing, part: Thing) -> Value:
    if own := overloads.call_own(emit, "__contains__", whole, part):
        return truth(emit, own)
    if has_axes(whole):
        return truth(emit, emit.call_numpy(np.any, [compare(emit, "==", whole, part)], {}))
    if not (isinstance(whole, Tuple) or as_lazy(whole)):
        raise emit.error(f"`in` needs a tuple, not {describe(whole)}", "compare with `<` and `<=`, or loop")
    items = whole.items if isinstance(whole, Tuple) else items_of(emit, whole)
    return _combine(emit, "or", [items_match(emit, item, part) for item in items])


def items_match(emit: Emitter, left: Thing, right: Thing) -> Value:
    """As Python compares the items of tuples: an object matches itself, even if it is a NaN."""
    equal = truth(emit, compare(emit, "==", left, right))
    if isinstance(left, Number) and type(left) is type(right):
        pairs = list(zip(scalars_in(left), scalars_in(right), strict=True))
        if all(a.type.is_float and b.type.is_float for a, b in pairs):
            same = _combine(emit, "and", [is_one_object(emit, a, b) for a, b in pairs])
            return equal if same == boolean(False).value else emit.op("or", same, equal)
    return equal


def _compare_numbers(emit: Emitter, symbol: str, a: ScalarValue, b: ScalarValue) -> Value:
    op, swapped, on_integers = _COMPARISONS[symbol]

    def compared_as(kind: ScalarKind) -> Value:
        return operate(emit, op, kind, (b, a) if swapped else (a, b)).value

    if a.type.is_float or b.type.is_float:
        return compared_as(computed_as(join(emit, a.kind, b.kind)))

    # Integers compare exactly. A constant outside the other side's type stands to all of it as it does to 0.
    x, y = known_integer(a), known_integer(b)
    if a.literal and b.literal:
        return boolean(on_integers(x, y)).value
    for number, scalar, other in ((x, a, b), (y, b, a)):
        if number is not None and scalar.weak and not other.literal:
            if other.type.lowest <= number <= other.type.highest:
                return compared_as(other.kind)
            return boolean(on_integers(number, 0) if scalar is a else on_integers(0, number)).value
    a, b = ScalarValue(a.value), ScalarValue(b.value)  # or a weak one would take the other's type
    if U64 not in (a.type, b.type):
        return compared_as(join(emit, a.kind, b.kind))
    unsigned = compared_as(ScalarKind(U64))
    if not _mixes_u64_and_signed(a, b):
        return unsigned
    signed, if_negative = (a, on_integers(-1, 0)) if b.type is U64 else (b, on_integers(0, -1))
    return emit.op("select", emit.op("lt", signed.value, 0), if_negative, unsigned)


def _combine(emit: Emitter, op: str, conditions: list[Value]) -> Value:
    emit.spend(len(conditions))
    return reduce(lambda a, b: emit.op(op, a, b), conditions) if conditions else boolean(op == "and").value


def _compare_objects(emit: Emitter, symbol: str, left: Thing, right: Thing) -> Value | None:
    """`==` or `!=` where it does not compare two numbers."""
    if isinstance(left, Static) and isinstance(right, Static):
        return boolean(_compare_in_python(emit, symbol, left, right)).value
    if isinstance(left, Record) or isinstance(right, Record):  # whose classes have given no answer
        if symbol == "!=":
            return emit.op("not", truth(emit, compare(emit, "==", left, right)))
        sorts = {getattr(as_record(side), "sort", None) for side in (left, right)}
        return boolean(False).value if len(sorts) > 1 else None
    if isinstance(left, Structured) and isinstance(right, Structured):
        equal = _equal_fields(emit, left, right)
        return equal if symbol == "==" else emit.op("not", equal)
    if isinstance(left, Tuple) and isinstance(right, Tuple):
        if len(left.items) == len(right.items) and left.is_list == right.is_list:
            pairs = zip(left.items, right.items, strict=True)
            equal = _combine(emit, "and", [items_match(emit, a, b) for a, b in pairs])
            return equal if symbol == "==" else emit.op("not", equal)
    elif not any(isinstance(side, Static) and _equals_only_its_like(side.object) for side in (left, right)):
        return None
    return boolean(symbol == "!=").value


def _equal_fields(emit: Emitter, left: Structured, right: Structured) -> Value:
    if left.ndim or right.ndim or left.sort != right.sort:
        raise emit.error("a kernel compares only single elements of one dtype", "compare their fields")
    pairs = zip(structured.leaves(left), structured.leaves(right), strict=True)
    answers = [compare(emit, "==", a, b) for a, b in pairs]
    wholes = [emit.call_numpy(np.all, [each], {}) if has_axes(each) else each for each in answers]
    return _combine(emit, "and", [truth(emit, each) for each in wholes])


def _equals_only_its_like(value: object) -> bool:
    return value is None or all(
        getattr(type(value), name) is getattr(str, name) for name in ("__eq__", "__ne__")
    )


def _compare_in_python(emit: Emitter, symbol: str, left: Static, right: Static) -> bool:
    first, second = left.object, right.object
    if any(a is None and isinstance(b, np.dtype) for a, b in ((first, second), (second, first))):
        return symbol == "!="  # NumPy takes None for float64
    try:
        return emit.captures.answer(_COMPARISONS[symbol][2], first, second)
    except Exception as error:
        raise emit.error(
            f"comparing these constants failed: {error}", "compare them outside the kernel"
        ) from None


def _is_same(emit: Emitter, left: Thing, right: Thing) -> bool:
    if isinstance(left, Static) and isinstance(right, Static):
        if type_ := type_named_by(left.object):
            return type_ is type_named_by(right.object)
        return left.object is right.object or (
            type(left.object) is str is type(right.object) and left.object == right.object
        )
    may_be_copy = all(isinstance(side, Record) or getattr(side, "record", None) for side in (left, right))
    if (isinstance(left, Static) or isinstance(right, Static)) and not may_be_copy:
        return False
    raise emit.error(
        "`is` compares only compile-time objects, such as None and types", "compare numbers with `==`"
    )
