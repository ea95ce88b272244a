"""NumPy's demands on arguments. Where only the data can tell, a breach is a fault."""

from __future__ import annotations

from typing import Any

import numpy as np

from samebits.errors import Error
from samebits.ir.types import BOOL
from samebits.runtime.array import is_array
from samebits.tape.ir.faults import Complaint
from samebits.tracing.core.refusals import LaunchValueError
from samebits.tracing.core.selection import array_or_selection
from samebits.tracing.core.state import Known, builder, current
from samebits.tracing.core.tracer import ARRAY, ArrayLike, Operand, Tracer, lift, node_as


def require(
    ok: Operand, why: str, fix: str, value: Operand | None = None, kind: type[Error] = LaunchValueError
) -> Tracer:
    """Fault where `ok` is false, and give `value`. `why` may have "{value}" and "{element}" in it."""
    current().step()
    shown = lift(ok if value is None else value)
    checked = builder().check(shown.node, node_as(ok, BOOL), Complaint(kind, why, fix))
    return Tracer(checked, ARRAY if checked.shape else shown.kind)


def folded(value: Tracer) -> Tracer:
    """Worked out now if it is the same at every call, so that a test of it costs nothing when it runs."""
    trace = current()
    if trace.when_known(value.node) is not Known.ALWAYS:
        return value
    return Tracer(trace.constant(np.asarray(value.known())), value.kind)


def require_cast(source: Any, target: Any, casting: Any) -> None:
    if not np.can_cast(source, target, casting):
        raise TypeError(f"cannot cast {source} to {target} by the rule {casting!r}")


def destination(value: Operand) -> Tracer:
    """An array to store into. A list would be converted, and the store lost."""
    if not (isinstance(value, ArrayLike) or is_array(value)):
        raise TypeError(f"the destination must be an array, not a `{type(value).__name__}`")
    return lift(value)


def where_mask(where: Operand) -> Tracer:
    """The `where=` of a ufunc or a reduction."""
    mask = lift(where)
    if mask.kind is ARRAY and not isinstance(where, list | tuple):
        require_cast(mask.dtype, BOOL.dtype, "safe")
    return Tracer(node_as(mask, BOOL))


def whole_numbers(value: Operand) -> Any:
    """Indices or counts, as i64."""
    is_empty = isinstance(value, list | tuple) and not value
    numbers = array_or_selection(np.zeros(0, int) if is_empty else value)
    if numbers.dtype.kind not in "biu":
        raise TypeError(f"this takes integers, not {numbers.dtype}")
    return numbers.astype(np.int64, copy=False)


def one_number(value: Operand, name: str) -> Any:
    if lift(value).ndim:
        raise ValueError(f"{name} must be one number, not an array of shape {lift(value).shape}")
    return value
