"""Arithmetic, comparisons, logic and rounding, element by element."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from samebits.ir.types import BOOL, F16, F64
from samebits.torch.lowerings.core.promotion import (
    Scalar,
    Tensor,
    as_floats,
    cast,
    common_type,
    converted,
    function,
    is_inexact,
    is_tensor,
    op,
    promoted,
    widened,
)
from samebits.torch.lowerings.table import aten, every_form, lowers
from samebits.tracing.core.refusals import LaunchZeroDivisionError
from samebits.tracing.core.state import builder
from samebits.tracing.core.tracer import Tracer, lift
from samebits.tracing.rules.checks import require


def _is_one(alpha: Scalar) -> bool:
    """As a default. A run-time 1 gives the same bits, through `fma`."""
    return type(alpha) is int and alpha == 1


def multiply_add(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """`a * b + c`, rounded once for real floats."""
    return op("fma", a, b, c) if c.type.is_float else a * b + c


def in_common_type(*values: Tensor | Scalar) -> list[Tensor]:
    """For work that only compares or moves elements, and so must not widen f16 or bf16."""
    type_ = common_type(*values)
    return [cast(value, type_) for value in values]


# Sums and products


@lowers(aten.add.Tensor, aten.add.Scalar)
def add(x: Tensor, other: Tensor | Scalar, alpha: Scalar = 1) -> Tensor:
    x, other = promoted(x, other)
    return x + other if _is_one(alpha) else _scaled_sum(x, other, alpha)


def _scaled_sum(x: Tensor, other: Tensor, alpha: Scalar) -> Tensor:
    if x.type.is_complex and not common_type(alpha).is_complex:
        return joined(_scaled_sum(x.real, other.real, alpha), _scaled_sum(x.imag, other.imag, alpha))
    return multiply_add(fitted(alpha, x), other, x)


def joined(real: Tensor, imaginary: Tensor) -> Tensor:
    return Tracer(builder().joined(real.node, imaginary.node))


@lowers(aten.sub.Tensor, aten.sub.Scalar)
def sub(x: Tensor, other: Tensor | Scalar, alpha: Scalar = 1) -> Tensor:
    x, other = promoted(x, other)
    return x - other if _is_one(alpha) else _scaled_sum(x, -other, alpha)


@lowers(aten.rsub.Tensor, aten.rsub.Scalar)
def rsub(x: Tensor, other: Tensor | Scalar, alpha: Scalar = 1) -> Tensor:
    return sub(other, x, alpha)


@lowers(aten.mul.Tensor, aten.mul.Scalar)
def mul(x: Tensor, other: Tensor | Scalar) -> Tensor:
    return np.multiply(*promoted(x, other))


@lowers(aten.addcmul.default)
def addcmul(x: Tensor, one: Tensor, other: Tensor, *, value: Scalar = 1) -> Tensor:
    x, one, other = promoted(x, one, other)
    return multiply_add(cast(value, x.type) * one, other, x)


@lowers(aten.addcdiv.default)
def addcdiv(x: Tensor, dividend: Tensor, divisor: Tensor, *, value: Scalar = 1) -> Tensor:
    x, dividend, divisor = as_floats(x, dividend, divisor)
    return multiply_add(cast(value, x.type), dividend / divisor, x)


@lowers(aten.lerp.Scalar, aten.lerp.Tensor)
def lerp(start: Tensor, end: Tensor, weight: Tensor | Scalar) -> Tensor:
    """From the nearer end, so that both ends are exact."""
    start, end, weight = promoted(start, end, weight)
    is_near = abs(weight) < 0.5
    return multiply_add(np.where(is_near, weight, weight - 1), end - start, np.where(is_near, start, end))


# Quotients and powers


def _nonzero(divisor: Tensor) -> Tensor:
    if not divisor.type.is_integer:
        return divisor
    why, fix = "an integer was divided by zero{element}", "replace the zeros first, with torch.where"
    return require(divisor != 0, why, fix, divisor, LaunchZeroDivisionError)


@lowers(aten.div.Tensor, aten.div.Scalar, aten.div.Tensor_mode, aten.div.Scalar_mode)
def div(x: Tensor, other: Tensor | Scalar, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return np.divide(*as_floats(x, other))
    x, other = promoted(x, other)
    other = _nonzero(other)
    if rounding_mode == "floor":
        return x // other
    return np.trunc(x / other) if x.type.is_float else (x - np.fmod(x, other)) // other


lowers(aten.floor_divide.default, aten.floor_divide.Scalar)(partial(div, rounding_mode="floor"))


def _remainder(ufunc: np.ufunc, x: Tensor | Scalar, other: Tensor | Scalar) -> Tensor:
    dividend, divisor = promoted(x, other)
    return ufunc(dividend, _nonzero(divisor))


lowers(aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor)(
    partial(_remainder, np.remainder)
)
lowers(aten.fmod.Tensor, aten.fmod.Scalar)(partial(_remainder, np.fmod))

# PyTorch has formulas for these exponents, if they are Python's numbers.
_POWERS: dict[float, Callable[[Tensor], Tensor]] = {
    1: lambda x: x * 1,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: np.sqrt,
    -0.5: lambda x: 1 / np.sqrt(x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@lowers(aten.pow.Tensor_Scalar)
def power_by_number(x: Tensor, exponent: Scalar) -> Tensor:
    (base, count), exponent = promoted(x, exponent), lift(exponent).concrete()
    if base.type is BOOL:
        return base | ~count
    if base.type.is_integer:
        return base**exponent
    return _POWERS[exponent](base) if exponent in _POWERS else power(base, count)


@lowers(aten.pow.Tensor_Tensor, aten.pow.Scalar)
def power(x: Tensor | Scalar, exponent: Tensor) -> Tensor:
    base, count = promoted(x, exponent)
    if base.type.is_float:
        return function("power", base, count)
    if base.type.is_complex:
        return np.where(
            count == 0, 1, np.where((base == 0) & (count.real > 0), 0, np.exp(count * np.log(base)))
        )
    whole = np.power(base, np.where(count < 0, count & 1, count))
    return np.where((count < 0) & (abs(base) != 1), 0, whole)


@lowers(aten.ldexp.Tensor)
def ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    is_whole = exponent.type.is_integer
    x, exponent = as_floats(x, exponent)
    if x.type.is_complex or not is_whole:
        return x * np.exp2(exponent)
    # The whole power may overflow. Three normal factors reach from the least number to the greatest.
    least, most = _normal_exponents(x)
    first = np.clip(exponent, least, most)
    second = np.clip(exponent - first, least, most)
    third = np.clip(exponent - first - second, least, most)
    return x * np.exp2(third) * np.exp2(second) * np.exp2(first)


def _normal_exponents(x: Tensor) -> tuple[int, int]:
    limits = np.finfo(x.dtype)
    return int(limits.minexp), int(limits.maxexp) - 1


lowers(aten.frexp.Tensor)(lambda x: np.frexp(widened(x)))


# Signs and rounding


@lowers(aten.neg.default)
def neg(x: Tensor) -> Tensor:
    return -x


lowers(aten.abs.default)(lambda x: abs(x))
lowers(aten.signbit.default)(lambda x: np.signbit(widened(x)) if x.type.is_float else x < 0)
lowers(aten.copysign.Tensor, aten.copysign.Scalar)(lambda x, other: np.copysign(*as_floats(x, other)))


@lowers(aten.sign.default, aten.sgn.default)
def sign(x: Tensor) -> Tensor:
    """That of NaN is zero."""
    x = widened(x)
    if x.type is BOOL or x.type.is_complex:
        return x if x.type is BOOL else np.sign(x)
    return cast(x > 0, x.type) - cast(x < 0, x.type)


def _rounding(name: str, x: Tensor) -> Tensor:
    return op(name, widened(x)) if x.type.is_float else x


for _name in ("floor", "ceil", "trunc", "round"):
    lowers(getattr(aten, _name).default)(partial(_rounding, _name))

lowers(aten.frac.default)(lambda x: widened(x) - _rounding("trunc", x))


@lowers(aten.round.decimals)
def round_to_decimals(x: Tensor, *, decimals: int) -> Tensor:
    return np.round(widened(x), decimals)


lowers(aten.nextafter.default)(lambda x, other: np.nextafter(*in_common_type(x, other)))


@lowers(aten.nan_to_num.default)
def nan_to_num(x: Tensor, nan: Scalar = None, posinf: Scalar = None, neginf: Scalar = None) -> Tensor:
    if x.type.is_complex:
        return joined(*(nan_to_num(part, nan, posinf, neginf) for part in (x.real, x.imag)))
    if not x.type.is_float:
        return x
    largest = Tracer(builder().filled(x.type.infinity_bits - 1, x.type, ()))
    x, fills = cast(x, x.type), ((nan, 0), (posinf, largest), (neginf, -largest))
    tests = np.isnan(x), widened(x) == math.inf, widened(x) == -math.inf
    for test, (given, default) in zip(tests, fills, strict=True):
        x = where(test, cast(default if given is None else given, x.type), x)
    return x


# Tests and choices


def _compare(ufunc: np.ufunc, x: Tensor, other: Tensor | Scalar) -> Tensor:
    """A number is rounded to the tensor's type first, so `x == 0.1` finds a bf16 that was made from 0.1."""
    return ufunc(*map(widened, in_common_type(x, other)))


for _name, _ufunc in {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}.items():
    lowers(getattr(aten, _name).Tensor, getattr(aten, _name).Scalar)(partial(_compare, _ufunc))

lowers(aten.isnan.default)(lambda x: np.isnan(widened(x)))
lowers(aten.isinf.default)(lambda x: np.isinf(widened(x)))
lowers(aten.isposinf.default)(lambda x: np.isinf(widened(x)) & (widened(x) > 0))
lowers(aten.isneginf.default)(lambda x: np.isinf(widened(x)) & (widened(x) < 0))


@lowers(aten.where.self)
def where(condition: Tensor, x: Tensor | Scalar, other: Tensor | Scalar) -> Tensor:
    return op("select", cast(condition, BOOL), *in_common_type(x, other))


@lowers(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def masked_fill(x: Tensor, mask: Tensor, value: Tensor | Scalar) -> Tensor:
    return where(mask, fitted(value, x), x)


def fitted(value: Tensor | Scalar, model: Tensor) -> Tensor:
    """A number to store in `model`. As in PyTorch, one that overflows a narrow type is an error."""
    type_, stored = model.type, cast(value, model.type)
    if not is_tensor(value) and common_type(value).is_complex and not (type_.is_complex or type_ is BOOL):
        why = f"a complex number cannot be converted to {type_.dtype}"
        require(lift(value).imag == 0, why, "take its real part")
    if is_tensor(value) or not (type_ is F16 or (type_.is_integer and type_.size < 8)):
        return stored
    wide = cast(value, F64)
    if type_ is F16:
        fits = (abs(wide) <= float(np.finfo(np.float16).max)) | ~np.isfinite(wide)
    else:  # an unsigned type takes negative numbers too, which wrap
        fits = (wide >= (type_.lowest or -type_.highest)) & (wide <= type_.highest)
    require(
        fits, f"{{value}} cannot be converted to {type_.dtype} without overflow", "use a wider dtype", wide
    )
    return stored


def _with_bounds(x: Tensor, *bounds: Tensor | Scalar) -> list[Tensor]:
    """Promoted. A number that a narrow integer cannot hold would wrap, and become another bound."""
    x, *rounded = promoted(x, *bounds)
    return (
        [x, *(each if each is None else fitted(each, x) for each in bounds)]
        if x.type.is_integer
        else [x, *rounded]
    )


@lowers(aten.maximum.default, aten.clamp_min.default, aten.clamp_min.Tensor)
def maximum(x: Tensor, other: Tensor | Scalar) -> Tensor:
    return np.maximum(*_with_bounds(x, other))


@lowers(aten.minimum.default, aten.clamp_max.default, aten.clamp_max.Tensor)
def minimum(x: Tensor, other: Tensor | Scalar) -> Tensor:
    return np.minimum(*_with_bounds(x, other))


@lowers(aten.clamp.default, aten.clamp.Tensor)
def clamp(x: Tensor, low: Tensor | Scalar = None, high: Tensor | Scalar = None) -> Tensor:
    x, low, high = _with_bounds(x, low, high)
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


@lowers(aten.heaviside.default)
def heaviside(x: Tensor, at_zero: Tensor) -> Tensor:
    x, at_zero = promoted(x, at_zero)
    return np.where(x == 0, at_zero, cast(x > 0, x.type))


lowers(aten.fmax.default)(lambda x, other: np.fmax(*promoted(x, other)))
lowers(aten.fmin.default)(lambda x, other: np.fmin(*promoted(x, other)))


# Logic and bits


def _logical(name: str, *operands: Tensor) -> Tensor:
    return op(name, *converted(BOOL, *operands))


def _bitwise(name: str, *operands: Tensor | Scalar) -> Tensor:
    if is_inexact(type_ := common_type(*operands)) or (type_ is BOOL and name.startswith("sh")):
        raise TypeError(f"this operation on bits needs integers, not {type_.dtype}")
    return op(name, *promoted(*operands))


for _name in ("and", "or", "xor", "not"):
    lowers(getattr(aten, f"logical_{_name}").default)(partial(_logical, _name))
    lowers(*every_form(getattr(aten, f"bitwise_{_name}")))(partial(_bitwise, _name))

lowers(*every_form(aten.bitwise_left_shift), *every_form(aten.__lshift__))(partial(_bitwise, "shl"))
lowers(*every_form(aten.bitwise_right_shift), *every_form(aten.__rshift__))(partial(_bitwise, "shr"))
