"""What each row of the op table computes, in NumPy. This is the definition that every back end must match."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from samebits.ir import rounding
from samebits.ir.float_mode import default_float_mode
from samebits.ir.nodes import Const
from samebits.ir.ops import OPS
from samebits.ir.rounding import Vector
from samebits.ir.types import BOOL, Type, type_of_dtype

Meaning = Callable[..., Vector]


def evaluate(op: str, args: Sequence[Vector], result: Type) -> Vector:
    """Apply an op to arrays that broadcast together."""
    operand = type_of_dtype(args[-1].dtype)
    assert operand is not None
    with default_float_mode():
        values = meaning(op, operand, result)(*map(np.atleast_1d, args))
    return values.reshape(np.broadcast_shapes(*(arg.shape for arg in args)))


def fold(op: str, args: Sequence[Const], result: Type) -> Const:
    """Apply an op to constants."""
    if op == "select":
        return args[1] if args[0].bits else args[2]
    if op == "bitcast":
        return Const(result, args[0].bits)
    if not args[0].type.is_float and not result.is_float:
        if op == "cast":
            return Const.of(result, args[0].bits != 0 if result is BOOL else args[0].integer)
        if op in _ON_PYTHON_INTEGERS:
            return Const.of(result, _ON_PYTHON_INTEGERS[op](*[arg.integer for arg in args]))
    with default_float_mode():
        value = meaning(op, args[-1].type, result)(*map(vector_of, args))
    return Const(result, int(bits_of(value)[0]))


def vector_of(constant: Const) -> Vector:
    """A constant as an array of one element."""
    return np.array([constant.bits], f"u{constant.type.size}").view(constant.type.dtype)


def bits_of(values: Vector) -> Vector:
    """A view of the elements as unsigned integers."""
    return values.view(_UNSIGNED[values.itemsize])


@cache
def meaning(op: str, operand: Type, result: Type) -> Meaning:
    """An op as a function of arrays with at least one axis, to be called under `default_float_mode`.

    `operand` is the type of the last operand. The function never changes its operands, but may return a view.
    """
    function: Meaning
    if op == "bitcast":
        return lambda values: values.view(result.dtype)
    if op == "cast":
        function = partial(_cast, operand, result)
    else:
        function = (_ON_FLOATS if operand.is_float else _ON_INTEGERS)[op]
    if result.is_float and not OPS[op].moves_bits:
        return lambda *args: canonical(function(*args), result)
    return function


def canonical(values: Vector, type_: Type) -> Vector:
    """The floats, with every NaN replaced by the positive quiet one."""
    is_nan = np.isnan(rounding.widen(values, type_))
    if not np.count_nonzero(is_nan):
        return values
    return np.where(is_nan, type_.nan_bits, bits_of(values)).view(values.dtype)


_UNSIGNED: dict[int, np.dtype[Any]] = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def _width(values: Vector) -> int:
    return values.itemsize * 8


def _cast(source: Type, target: Type, values: Vector) -> Any:
    values = rounding.widen(values, source)
    if target is BOOL:
        return values != 0
    if target.is_float:
        return rounding.to_float(values, target)
    if not source.is_float:
        return values.astype(target.dtype)
    # Both limits are powers of two, which every float type holds exactly.
    too_high = values >= float(target.highest + 1)
    inside = np.where(too_high | np.isnan(values), 0, np.maximum(values, float(target.lowest)))
    return np.where(too_high, target.dtype.type(target.highest), inside.astype(target.dtype))


# Floats


def _sign(values: Vector) -> int:
    return 1 << _width(values) - 1


def _negate(a: Vector) -> Any:
    return (bits_of(a) ^ _sign(a)).view(a.dtype)


def _magnitude(a: Vector) -> Any:
    return (bits_of(a) & _sign(a) - 1).view(a.dtype)


def _copysign(a: Vector, b: Vector) -> Any:
    return (bits_of(a) & _sign(a) - 1 | bits_of(b) & _sign(a)).view(a.dtype)


def _extreme(pick: Meaning, merge_signs: Meaning, a: Vector, b: Vector) -> Vector:
    """NumPy may pick either of two equal operands, and those differ only in the sign of a zero."""
    return np.where(a == b, merge_signs(bits_of(a), bits_of(b)).view(a.dtype), pick(a, b))


def _ignoring_nan(pick: Meaning, a: Vector, b: Vector) -> Vector:
    return np.where(np.isnan(a), b, np.where(np.isnan(b), a, pick(a, b)))


_float_min = partial(_extreme, np.minimum, np.bitwise_or)
_float_max = partial(_extreme, np.maximum, np.bitwise_and)


# Integers


def _rotate_left(a: Vector, b: Vector) -> Any:
    count = bits_of(b) & _width(a) - 1
    return (bits_of(a) << count | bits_of(a) >> _width(a) - count).view(a.dtype)


def _popcount(a: Vector) -> Any:
    return np.bitwise_count(bits_of(a)).astype(a.dtype)


def _leading_zeros(a: Vector) -> Any:
    smeared = bits_of(a)
    for step in range(_width(a).bit_length() - 1):
        smeared = smeared | smeared >> (1 << step)
    return _popcount(~smeared).view(a.dtype)


def _reverse_bits(a: Vector) -> Any:
    bits = bits_of(a).byteswap()
    every_byte = ((1 << _width(a)) - 1) // 0xFF
    for distance, pattern in ((4, 0x0F), (2, 0x33), (1, 0x55)):
        mask = pattern * every_byte
        bits = (bits & mask) << distance | bits >> distance & mask
    return bits.view(a.dtype)


def _mulhi(a: Vector, b: Vector) -> Any:
    if a.itemsize < 8:
        return (a.astype(f"{a.dtype.kind}8") * b >> _width(a)).astype(a.dtype)
    low = 0xFFFFFFFF
    a_high, a_low, b_high, b_low = a >> 32, a & low, b >> 32, b & low
    middle = a_high * b_low + (bits_of(a_low * b_low) >> 32).view(a.dtype)
    return a_high * b_high + (middle >> 32) + (a_low * b_high + (middle & low) >> 32)


def _add_saturating(a: Vector, b: Vector) -> Any:
    limits = np.iinfo(a.dtype)
    return np.clip(a, limits.min - np.minimum(b, 0), limits.max - np.maximum(b, 0)) + b


def _subtract_saturating(a: Vector, b: Vector) -> Any:
    limits = np.iinfo(a.dtype)
    return np.clip(a, limits.min + np.maximum(b, 0), limits.max + np.minimum(b, 0)) - b


_ON_NUMBERS: dict[str, Meaning] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "fmod": np.fmod,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "select": np.where,
}

_ON_FLOATS: dict[str, Meaning] = _ON_NUMBERS | {
    "div": np.divide,
    "neg": _negate,
    "abs": _magnitude,
    "copysign": _copysign,
    "min": _float_min,
    "max": _float_max,
    "fmin": partial(_ignoring_nan, _float_min),
    "fmax": partial(_ignoring_nan, _float_max),
    "sqrt": np.sqrt,
    "fma": rounding.fma,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.rint,
    "isnan": np.isnan,
    "isinf": np.isinf,
    "isfinite": np.isfinite,
}

_ON_INTEGERS: dict[str, Meaning] = _ON_NUMBERS | {
    "neg": np.negative,
    "abs": np.absolute,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "rotl": _rotate_left,
    "rotr": lambda a, b: _rotate_left(a, -b),
    "popcount": _popcount,
    "clz": _leading_zeros,
    "ctz": lambda a: _popcount(~a & a - 1),
    "reverse_bits": _reverse_bits,
    "mulhi": _mulhi,
    "add_sat": _add_saturating,
    "sub_sat": _subtract_saturating,
}

# The ops that index arithmetic folds all the time, without a trip through NumPy. Results wrap afterwards.
_ON_PYTHON_INTEGERS: dict[str, Callable[..., int]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "eq", "ne", "lt", "le", "xor")},
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "abs": abs,
    "min": min,
    "max": max,
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "shl": lambda a, b: a << b if 0 <= b < 64 else 0,
    "shr": lambda a, b: a >> (b if 0 <= b < 64 else 64),
}
