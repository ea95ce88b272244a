"""Choose how each op on floats is done, from what the hardware can be trusted with."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum, auto

from samebits.ir.nodes import Apply
from samebits.ir.types import BOOL, F32, F64, Type
from samebits.passes.core.features import NOTHING_NATIVE, GpuFeatures, Native
from samebits.passes.floats.software import COMPARISONS
from samebits.passes.floats.underflow import can_be_met, demands_of

_FOR_PROOFS = Native.MULTIPLY | Native.FMA | Native.SIGN | Native.COMPARE  # in `fixups.py`
_NEEDS = {
    "add": Native.ADD,
    "sub": Native.ADD,
    "mul": Native.MULTIPLY,
    "fma": Native.FMA,
    "div": Native.DIVIDE | _FOR_PROOFS,
    "sqrt": Native.SQRT | _FOR_PROOFS,
    "round": Native.ROUND,
    **dict.fromkeys(("floor", "ceil", "trunc"), Native.TRUNCATE),
    **dict.fromkeys(COMPARISONS, Native.COMPARE),
}


class Method(Enum):
    NATIVE = auto()
    GUARDED = auto()  # native, if its operands meet the demands of `underflow.py`
    FIXED_UP = auto()
    SOFTWARE = auto()


def trusted_for(type_: Type, features: GpuFeatures) -> Native:
    return {F32: features.f32, F64: features.f64}.get(type_, NOTHING_NATIVE)


def needs_of(op: str, operand: Type, result: Type) -> tuple[Type, Native] | None:
    """What an op needs of the hardware for one type of float, unless it does no float arithmetic."""
    if op != "cast":
        return (operand, _NEEDS[op]) if operand.is_float and op in _NEEDS else None
    if operand is result or result is BOOL or not (operand.is_float or result.is_float):
        return None
    if operand.is_float and result.is_float:
        return F64, Native.RESIZE
    real, whole = (operand, result) if operand.is_float else (result, operand)
    return real, Native.CONVERT_64 if whole.bits == 64 else Native.CONVERT


def usual_method(op: str, operand: Type, result: Type, features: GpuFeatures) -> Method | None:
    """For numbers that are far from subnormal."""
    if not (needs := needs_of(op, operand, result)):
        return None
    if needs[1] not in trusted_for(needs[0], features):
        return Method.SOFTWARE
    return Method.FIXED_UP if op in ("div", "sqrt") else Method.NATIVE


def method_of(apply: Apply, features: GpuFeatures) -> Method | None:
    operand, result = apply.args[0].type, apply.result.type
    if (method := usual_method(apply.op, operand, result, features)) is not Method.NATIVE:
        return method
    if all(
        Native.SUBNORMALS in trusted_for(type_, features) for type_ in (operand, result) if type_.is_float
    ):
        return Method.NATIVE
    return Method.GUARDED if can_be_met(demands_of(apply)) else Method.SOFTWARE


def may_scrutinize(guarded: Iterable[Apply], features: GpuFeatures) -> bool:
    """Whether these ops can test their own results, which takes native comparisons."""
    types = {apply.result.type for apply in guarded if apply.result.type.is_float}
    return all(Native.COMPARE | Native.SIGN in trusted_for(type_, features) for type_ in types)
