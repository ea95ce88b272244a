"""The types of the numbers that several paths, or the items of a list, bring to one place."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from samebits.errors import LaunchError
from samebits.introspection.guards import MISSING
from samebits.ir.types import BOOL, C128, F64, I64, Type
from samebits.tape.ir.faults import Complaint
from samebits.tape.ir.nodes import Node
from samebits.tracing.core import unions
from samebits.tracing.core.refusals import MismatchError
from samebits.tracing.core.state import builder, current, element_type
from samebits.tracing.core.tracer import ARRAY, WEAK, ArrayLike, Tracer, lift
from samebits.tracing.core.unions import NumberType
from samebits.tracing.python.bytecode import NULL
from samebits.tracing.python.state.values import is_optional, type_of


def joint_types(label: str, given: Sequence[Any]) -> tuple[NumberType, ...]:
    """Those of a union of these numbers. Python's may meet NumPy's, but those must agree."""
    if any(type(value) is int and not I64.lowest <= value <= I64.highest for value in given):
        raise MismatchError(label, "is an int that does not fit 64 bits on one path")
    tracers = list(map(lift, given))
    typed = {each.type for each in tracers if each.kind is not WEAK}
    type_ = element_type(np.result_type(*(each.python_type() for each in tracers)))
    is_converted = typed and typed != {type_} and not (type_ in (I64, F64, C128) and len(typed) == 1)
    if is_converted or (len({each.type is BOOL for each in tracers}) > 1 and type_.part.is_float):
        raise mismatch(label, given)
    if type_.is_integer and any(type(each) is int and each != type_.wrap(each) for each in given):
        raise mismatch(label, given)
    return unions.joint_types(list(map(unions.types_of, given)))


def is_number(value: Any) -> bool:
    if type(value) is Tracer:
        return value.kind is not ARRAY
    return type(value) in (bool, int, float, complex) or (
        isinstance(value, np.generic) and value.dtype.kind in "biufcV"
    )


def require_attained(type_: Type, present: Sequence[tuple[Type, Node]]) -> None:
    """A list has items of each of these types if its flag holds, and becomes an array of their promotion.

    A run in which they promote to another type is a fault.
    """
    b, owns = builder(), dict.fromkeys(own for own, _ in present if own is not type_)
    if not owns:
        return
    has = {each: unions.any_of(flag for own, flag in present if own is each) for each in (*owns, type_)}
    pairs = (
        pair for pair in combinations(owns, 2) if np.result_type(*(x.dtype for x in pair)) == type_.dtype
    )
    is_attained = unions.any_of([has[type_], *(b.op("and", has[one], has[other]) for one, other in pairs)])
    for own in sorted(owns, key=lambda each: (each.part.is_float, each.bits), reverse=True):
        ok = b.op("or", is_attained, b.op("not", has[own]))
        why = f"this list makes an array of {own.dtype} in this run, and one of {type_.dtype} on another path"
        fix = "give its items one type, with `0.0` or `np.float32(...)`, or pass `dtype=` to np.array"
        b.check(ok, ok, Complaint(LaunchError, why, fix))


def require_items(array: Any, *, for_axes: bool = False) -> None:
    """For a use of an array's type, or only its axes, that no stand-in follows (`models/empty_lists.py`)."""
    if type(array) is Tracer and (noted := current().stand_ins.get((array.storage, array.path))):
        is_empty, stand_in = noted
        if not for_axes or stand_in.ndim != array.ndim:
            fault_if_empty(is_empty, array, stand_in)


def fault_if_empty(is_empty: Node, ours: Tracer, numpys: Tracer) -> None:
    usual, here = (f"{each.dtype} with {each.ndim} axes" for each in (ours, numpys))
    why = f"a list is empty in this run, so this would give {here}, but {usual} on another path"
    fix = "pass `dtype=` to np.array, with `.reshape(-1, n)` if the items are rows"
    builder().check(is_empty, builder().op("not", is_empty), Complaint(LaunchError, why, fix))


def mismatch(label: str, given: Sequence[Any]) -> MismatchError:
    one, other = map(_described, (given[0], given[-1]))
    if any(value is MISSING or value is NULL for value in given):
        return MismatchError(
            label, "is set on one path and not on another", "give it a value before the paths part"
        )
    if {type(given[0]), type(given[-1])} == {list, Tracer}:
        fix = "start it as an array, such as np.empty(0), or keep it a list until the end"
        return MismatchError(label, f"is {one} on one path, and {other} on another", fix)
    if one == other:
        return MismatchError(label, f"is {one} on one path, and an unlike one on another")
    return MismatchError(label, f"is {one} on one path, and {other} on another")


def _described(value: Any) -> str:
    if is_optional(value):
        return f"None or {_described(value.args[1])}"
    if isinstance(value, ArrayLike) and type_of(value) is np.ndarray:
        return f"an array of {value.dtype} with {value.ndim} {'axis' if value.ndim == 1 else 'axes'}"
    return "None" if value is None else f"a `{type_of(value).__name__}`"
