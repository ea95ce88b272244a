"""Which type a mix of scalars takes, and how a scalar becomes another type."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce

from samebits.frontend.semantics import accesses, overloads
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.values import (
    WEAK_FLOAT,
    ArrayValue,
    ComplexValue,
    Literal,
    Number,
    PullArray,
    Record,
    ScalarKind,
    ScalarValue,
    Static,
    Structured,
    Thing,
    Tuple,
    describe,
    is_complex,
    is_small,
    known_integer,
)
from samebits.ir.nodes import Const, Space, Value
from samebits.ir.types import BOOL, F32, F64, I16, I32, I64, U64, Type

_SIGNED_ABOVE = {8: I16, 16: I32, 32: I64}

# The low bits of their results depend only on the low bits of their operands, or they take a pattern of bits.
_WRAPPING = frozenset("add sub mul neg and or xor not popcount clz ctz reverse_bits".split())


def computed_as(kind: ScalarKind) -> ScalarKind:
    return ScalarKind(F32) if kind.type.kind == "h" else kind


def join(emit: Emitter, first: ScalarKind, second: ScalarKind) -> ScalarKind:
    """The kind that holds both. A 16-bit float survives only among its own."""
    if first == second:
        return first
    a, b = computed_as(first), computed_as(second)
    if a.type.is_float or b.type.is_float:
        typed = [kind for kind in (a, b) if kind.type.is_float and not kind.weak]
        return max(typed, key=lambda kind: kind.type.bits) if typed else WEAK_FLOAT
    if a.weak or b.weak:
        other = b if a.weak else a
        return ScalarKind(I64) if other.type is BOOL else other
    narrow, wide = sorted((a.type, b.type), key=lambda type_: (type_.bits, not type_.is_signed))
    if wide.is_signed or not narrow.is_signed:
        return ScalarKind(wide)
    if wide is U64:
        raise emit.error(*no_common_type(narrow))
    return ScalarKind(_SIGNED_ABOVE[wide.bits])


def no_common_type(signed: Type) -> tuple[str, str]:
    return f"no integer type holds both u64 and {signed}", "cast one side, with sb.u64(...) or sb.i64(...)"


def join_all(emit: Emitter, scalars: Iterable[ScalarValue]) -> ScalarKind:
    # Floats go first: beside one, a u64 and a signed integer need no common type.
    kinds = sorted((scalar.kind for scalar in scalars), key=lambda kind: not kind.type.is_float)
    return reduce(lambda a, b: join(emit, a, b), kinds)


def number_kind(emit: Emitter, scalars: Iterable[ScalarValue]) -> ScalarKind:
    """The kind in which arithmetic on these is done. Bools count as 0 and 1."""
    kind = computed_as(join_all(emit, scalars))
    return ScalarKind(I64) if kind.type is BOOL else kind


def float_kind(emit: Emitter, scalars: Sequence[ScalarValue]) -> ScalarKind:
    return number_kind(emit, scalars) if any(scalar.type.is_float for scalar in scalars) else WEAK_FLOAT


def convert(emit: Emitter, scalar: ScalarValue, type_: Type) -> Value:
    return _literal_as(emit, scalar.literal, type_) if scalar.literal else emit.cast(scalar.value, type_)


def convert_exactly(
    emit: Emitter, scalar: ScalarValue, type_: Type, subject: str = "a Python integer"
) -> Value:
    """Like `convert`, but a weak integer that does not fit is an error or a fault, and never wraps."""
    if scalar.weak and type_.is_integer:
        number = known_integer(scalar)
        if number is not None and type_.wrap(number) != number:
            emit.note(emit.error(*misfit(number, type_)))
        elif test := fit_test(emit, scalar, type_):
            emit.require(test, f"{subject} does not fit {type_}")
    return convert(emit, scalar, type_)


def fit_test(emit: Emitter, scalar: ScalarValue, type_: Type) -> Value | None:
    """Whether a weak integer fits an integer type, unless that is known while compiling."""
    if not (scalar.weak and scalar.type is I64 and type_.is_integer) or isinstance(scalar.value, Const):
        return None
    least, greatest = emit.limits(scalar.value)
    if type_.lowest <= least and greatest <= type_.highest:
        return None
    not_below = emit.op("le", type_.lowest, scalar.value)
    return emit.op("and", not_below, emit.op("le", scalar.value, min(type_.highest, I64.highest)))


def misfit(number: int, type_: Type) -> tuple[str, str]:
    text = str(number) if number.bit_length() <= 128 else f"of {number.bit_length()} bits"
    holds = f", which holds {type_.lowest} to {type_.highest}" if type_.is_integer else ""
    fix = "write a value in that range, or cast to a type that holds it"
    return f"the integer {text} does not fit {type_}{holds}", fix


def operate(emit: Emitter, op: str, kind: ScalarKind, scalars: Iterable[ScalarValue]) -> ScalarValue:
    """Apply an op to scalars, each converted to `kind`."""
    conversion = convert if op in _WRAPPING else convert_exactly
    result = emit.op(op, *[conversion(emit, scalar, kind.type) for scalar in scalars])
    return ScalarValue(result, kind.weak and result.type is kind.type)


def _literal_as(emit: Emitter, literal: Literal, type_: Type) -> Value:
    number = literal.number
    if type_ is BOOL:
        return Const(BOOL, int(number != 0))
    if type_.is_integer:
        if literal.computed and not type_.lowest <= number <= type_.highest:
            number = I64.wrap(number)
        if type_.lowest <= number <= type_.highest:
            return Const.of(type_, number)
    elif number.bit_length() < 1024:
        if (
            type_ is not F64
        ):  # keep what is dropped in the last bit, so that the second rounding is the only one
            dropped = max(number.bit_length() - 52, 0)
            number = (number >> dropped | (number % (1 << dropped) != 0)) << dropped
        return emit.cast(Const.of(F64, float(number)), type_)
    emit.note(emit.error(*misfit(literal.number, type_)))
    return Value(type_)


def cast(emit: Emitter, scalar: ScalarValue, type_: Type) -> ScalarValue:
    """An explicit cast. Even from a float type to itself, it gives the one NaN."""
    if scalar.type is type_ and type_.is_float:
        return ScalarValue(
            emit.cast(emit.op("mul", emit.cast(scalar.value, computed_as(scalar.kind).type), 1), type_)
        )
    return ScalarValue(convert(emit, scalar, type_))


def load(emit: Emitter, element: ArrayValue) -> Number:
    parts = list(map(ScalarValue, accesses.load(emit, [element])))
    return ComplexValue(*parts) if element.type.is_complex else parts[0]


def fetch_view(emit: Emitter, view: ArrayValue) -> Thing:
    return view if view.ndim else load(emit, view)


def as_scalar(emit: Emitter, thing: Thing, role: str) -> ScalarValue:
    number = as_number(emit, thing, role)
    if isinstance(number, ComplexValue):
        raise emit.error(
            f"{role} must be a real number, not {describe(number)}",
            "take its `.real`, `.imag` or `abs`; a variable is complex if it is so on any path to here",
        )
    return number


def as_complex(emit: Emitter, things: Sequence[Thing], role: str) -> list[ComplexValue]:
    """The numbers, all in the one complex kind that holds them."""
    numbers = [as_number(emit, thing, role) for thing in things]
    pairs = [each if isinstance(each, ComplexValue) else ComplexValue.of(each) for each in numbers]
    kind = float_kind(emit, [pair.real for pair in pairs])
    return [
        ComplexValue(*(ScalarValue(convert(emit, part, kind.type), kind.weak) for part in pair.parts))
        for pair in pairs
    ]


def as_number(emit: Emitter, thing: Thing, role: str) -> Number:
    if isinstance(thing, ScalarValue | ComplexValue):
        return thing
    if isinstance(thing, ArrayValue) and not thing.ndim:
        if thing.prefix or thing.buffer.space is Space.GLOBAL:
            return load(emit, thing)  # such as `v[..., 0]`, or a sum that was left on the device
    fix = "use a number here"
    if is_small(thing):
        fix = "pick an element, reduce it as with `.sum()` or `.any()`, or use NumPy's function of that name"
    elif isinstance(thing, ArrayValue):
        indices = ", ".join("ijklmn"[: thing.buffer.ndim]) or "()"
        fix = f"this takes one element at a time: write `{thing.buffer.name}[{indices}]`"
        fix += "; NumPy's functions, such as np.sqrt and np.maximum, take a short row as a whole"
    elif isinstance(thing, Static) and isinstance(thing.object, PullArray):
        why = f"{role} cannot be {describe(thing)}, since there is no room to store one"
        raise emit.run_time_shape(why, "reduce it, as with `.sum()`, or write a loop over the slices")
    elif isinstance(thing, Record | Structured):
        fix = f"take one of its fields: {', '.join(thing.names)}"
    elif isinstance(thing, Tuple):
        fix = "pick an item with `[0]`, or unpack it; in a 2-D or 3-D launch, ids are tuples"
    elif isinstance(thing, Static) and overloads.is_number(thing.object):
        fix = "its class has operators of its own; make a plain number of it with float(...) or int(...)"
    raise emit.error(f"{role} must be a number, not {describe(thing)}", fix)


def as_integer(emit: Emitter, thing: Thing, role: str) -> ScalarValue:
    scalar = as_scalar(emit, thing, role)
    if not scalar.type.is_integer:
        fix = "convert it with int(...)"
        if scalar.type.is_float:
            fix += ", or divide with `//`; a variable is a float if it is one on any path to here"
        raise emit.error(f"{role} must be an integer, not {describe(scalar)}", fix)
    return scalar


def truth(emit: Emitter, thing: Thing) -> Value:
    if is_complex(thing):
        (number,) = as_complex(emit, [thing], "a condition")
        return emit.op("or", *(convert(emit, part, BOOL) for part in number.parts))
    if not isinstance(thing, ScalarValue):
        for name in ("__bool__", "__len__"):
            if answer := overloads.call_own(emit, name, thing):
                return convert(emit, as_scalar(emit, answer, f"the result of `{name}`"), BOOL)
        thing = overloads.plain_number(emit, thing)
    if isinstance(thing, Record):
        return Const(BOOL, 1)
    if isinstance(thing, Tuple):
        return Const(BOOL, int(bool(thing.items)))
    if isinstance(thing, Static) and (thing.object is None or isinstance(thing.object, str)):
        return Const(BOOL, int(emit.captures.answer(bool, thing.object)))
    if isinstance(thing, Static):
        raise emit.error(
            f"{describe(thing)} is neither true nor false in a kernel",
            "call it, or test it with `is not None`",
        )
    return convert(emit, as_scalar(emit, thing, "a condition"), BOOL)
