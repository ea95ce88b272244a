"""The one type for the numbers that several paths, or the items of a list, bring to one place.

A Python int that meets a narrow NumPy integer takes that type, with a flag that tells when it is Python's.
There its arithmetic must not wrap.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samebits.introspection.guards import MISSING
from samebits.ir.types import BOOL, F64, I64, Type
from samebits.tape.ir import nodes
from samebits.tape.ir.nodes import Node
from samebits.tracing.core.refusals import LaunchOverflowError, MismatchError
from samebits.tracing.core.state import builder, current, element_type
from samebits.tracing.core.tracer import ARRAY, SCALAR, WEAK, ArrayLike, Tracer, ValueKind, lift, node_as
from samebits.tracing.python.bytecode import NULL
from samebits.tracing.python.state.values import type_of

_ROUNDED = nodes.Complaint(
    LaunchOverflowError, "the integer {value} shares a variable with floats", "keep the variable an integer"
)
_WRAPPED = nodes.Complaint(
    LaunchOverflowError,
    "this Python int is {value}, which does not fit the NumPy type that it has on another path",
    "convert it with `int()` on that path",
)


def joint_type(label: str, given: Sequence[Any]) -> tuple[Type, ValueKind]:
    """A Python number takes the type of NumPy's. Those must agree."""
    if any(type(value) is int and not I64.lowest <= value <= I64.highest for value in given):
        raise MismatchError(label, "is an int that does not fit 64 bits on one path")
    tracers = list(map(lift, given))
    typed = {each.type for each in tracers if each.kind is not WEAK}
    type_ = element_type(np.result_type(*(each.python_type() for each in tracers)))
    is_converted = typed and typed != {type_} and not (type_ is F64 and len(typed) == 1)
    if is_converted or (len({each.type is BOOL for each in tracers}) > 1 and type_.part.is_float):
        raise mismatch(label, given)
    if type_.is_integer and any(type(each) is int and each != type_.wrap(each) for each in given):
        raise mismatch(label, given)
    if type_ is F64 and any(type(each) is int and float(each) != each for each in given):
        raise mismatch(label, given)
    kind = SCALAR if typed == {type_} else WEAK  # an integer that meets Python's `inf` is Python's float
    return type_, kind


def is_number(value: Any) -> bool:
    if type(value) is Tracer:
        return value.kind is not ARRAY
    return type(value) in (bool, int, float, complex) or (
        isinstance(value, np.generic) and value.dtype.kind in "biufcV"
    )


def converted(value: Any, type_: Type) -> Node:
    b, node = builder(), node_as(value, type_)
    if type_ is F64 and type(value) is Tracer and value.type is I64:
        b.check(value.node, b.op("eq", b.cast(node, I64), value.node), _ROUNDED)
    return node


def is_narrow(type_: Type) -> bool:
    return type_.is_integer and type_.bits < I64.bits


def python_flag(value: Any) -> Node | bool:
    """Whether a number is Python's own."""
    if type(value) is Tracer:
        return value.kind is WEAK or current().python_flags.get(value.storage, False)
    return type(value) in (bool, int)


def flagged(number: Tracer, flag: Node) -> Tracer:
    current().python_flags[number.storage] = flag
    return number


def as_python_would(function: Callable[..., Any], operands: Sequence[Any], result: Any) -> Any:
    """The result of an operator, which faults if it has wrapped where all operands are Python's."""
    if (
        type(result) is not Tracer
        or not is_narrow(result.type)
        or not all(flags := [*map(python_flag, operands)])
    ):
        return result
    b = builder()
    flag = functools.reduce(functools.partial(b.op, "and"), flags, b.constant(True, BOOL))
    exact = function(*(Tracer(node_as(each, I64), SCALAR) for each in operands)).node
    b.check(exact, b.op("or", b.op("not", flag), b.op("eq", exact, b.cast(result.node, I64))), _WRAPPED)
    return flagged(result, flag)


def mismatch(label: str, given: Sequence[Any]) -> MismatchError:
    one, other = map(_described, (given[0], given[-1]))
    if any(value is MISSING or value is NULL for value in given):
        return MismatchError(
            label, "is set on one path and not on another", "give it a value before the paths part"
        )
    if one == other:
        return MismatchError(label, f"is {one} on one path, and an unlike one on another")
    return MismatchError(label, f"is {one} on one path, and {other} on another")


def _described(value: Any) -> str:
    if isinstance(value, ArrayLike) and type_of(value) is np.ndarray:
        return f"an array of {value.dtype} with {value.ndim} {'axis' if value.ndim == 1 else 'axes'}"
    return "None" if value is None else f"a `{type_of(value).__name__}`"
