"""Algebraic simplification: the identities that `simplify.py` applies, none of which changes a bit.

Floats have almost none: even `x * 1` makes a NaN canonical. For an integer `k`:

    (k + 2) - 5     =>      k + -3
    k % 8           =>      k & 7
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from samebits.ir import nodes
from samebits.ir.evaluate import fold
from samebits.ir.nodes import Const, Value
from samebits.ir.ops import OPS
from samebits.ir.types import BOOL, Type
from samebits.passes.core.lowered import is_function

_Build = Callable[[str, tuple[Value, ...], Type], Value]


def reduce_op(
    op: str, args: tuple[Value, ...], type_: Type, apply: _Build, defined: Mapping[Value, nodes.Apply]
) -> Value | None:
    """A simpler value equal to the op, built with `apply`, or None."""
    first = args[0]
    if op == "within":
        return args[1] if args[1] == args[2] else first if isinstance(first, Const) else None
    if op == "canonical":
        return fold("cast", [first], type_) if isinstance(first, Const) else None
    if is_function(op):
        return None
    constants = [arg for arg in args if isinstance(arg, Const)]
    if len(constants) == len(args):
        return fold(op, constants, type_)
    if op == "select":
        return _reduce_select(args, apply)
    if op in ("cast", "bitcast"):
        return _reduce_conversion(op, first, type_, apply, defined.get(first))
    if OPS[op].commutes and isinstance(first, Const):
        return apply(op, args[::-1], type_)
    if first.type.is_float:
        return None
    inner = defined.get(first)
    if op == "not":
        return inner.args[0] if inner and inner.op == "not" else None
    if len(args) == 2 and isinstance(args[1], Const):
        return _reduce_with_constant(op, first, args[1], apply, inner)
    if len(args) == 2 and first is args[1]:
        if op in ("and", "or", "min", "max"):
            return first
        if op in ("sub", "xor", "eq", "ne", "lt", "le"):
            return Const.of(type_, op in ("eq", "le"))
    return None


def _reduce_select(args: tuple[Value, ...], apply: _Build) -> Value | None:
    condition, yes, no = args
    if isinstance(condition, Const):
        return yes if condition.bits else no
    if yes == no:
        return yes
    if yes.type is BOOL:
        if isinstance(no, Const):
            condition = apply("not", (condition,), BOOL) if no.bits else condition
            return apply("or" if no.bits else "and", (condition, yes), BOOL)
        if isinstance(yes, Const):
            condition = condition if yes.bits else apply("not", (condition,), BOOL)
            return apply("or" if yes.bits else "and", (condition, no), BOOL)
    return None


def _reduce_conversion(
    op: str, value: Value, type_: Type, apply: _Build, inner: nodes.Apply | None
) -> Value | None:
    if value.type is type_ and (op == "bitcast" or not type_.is_float):
        return value
    if op == "bitcast":
        if value.type.is_integer and type_.is_integer:
            return apply("cast", (value,), type_)
        return apply(op, inner.args, type_) if inner and inner.op == "bitcast" else None
    if inner and inner.op == "cast" and value.type.is_integer and not (source := inner.args[0]).type.is_float:
        keeps_value = value.type.lowest <= source.type.lowest and source.type.highest <= value.type.highest
        if keeps_value or (type_.is_integer and type_.bits <= value.type.bits):
            return apply("cast", (source,), type_)
    return None


def _reduce_with_constant(
    op: str, value: Value, constant: Const, apply: _Build, inner: nodes.Apply | None
) -> Value | None:
    type_, number = value.type, constant.integer
    ones = type_.wrap(-1)
    neutral = {"mul": 1, "floordiv": 1, "and": ones} | dict.fromkeys(("add", "or", "xor", "shl", "shr"), 0)
    if number == neutral.get(op):
        return value
    if number == {"mul": 0, "and": 0, "or": ones}.get(op):
        return constant
    if op == "sub":
        return apply("add", (value, Const.of(type_, -number)), type_)
    if op == "add" and inner and inner.op == "add" and isinstance(earlier := inner.args[1], Const):
        return apply("add", (inner.args[0], Const.of(type_, earlier.integer + number)), type_)
    if number > 0 and number.bit_count() == 1:  # the floor rule makes these hold for negative values too
        if op == "floordiv":
            return apply("shr", (value, Const.of(type_, number.bit_length() - 1)), type_)
        if op == "mod":
            return apply("and", (value, Const.of(type_, number - 1)), type_)
    return None
