"""Casts that must not change a value. An integer's known range often spares the check."""

from __future__ import annotations

from samebits.ir.types import F64, I64, Type
from samebits.tape.ir.faults import Complaint
from samebits.tape.ir.integers import range_of
from samebits.tape.ir.nodes import Node
from samebits.tracing.core.refusals import LaunchOverflowError
from samebits.tracing.core.state import current


def exact_cast(x: Node, type_: Type) -> Node:
    """A cast to an integer type, which faults where that cannot hold the whole part of the value."""
    b = current().b
    if x.type.is_complex:
        return b.cast(x, type_)
    if x.type.is_float:
        whole = b.op("trunc", b.cast(x, F64))
        ok = b.op("and", b.op("le", type_.lowest, whole), b.op("lt", whole, type_.highest + 1))
    else:
        lowest, highest = range_of(x) if x.type is I64 else (x.type.lowest, x.type.highest)
        if type_.lowest <= lowest and highest <= type_.highest:
            return b.cast(x, type_)
        lowest, highest = max(type_.lowest, x.type.lowest), min(type_.highest, x.type.highest)
        ok = b.op("and", b.op("le", lowest, x), b.op("le", x, highest))
    why = f"{{value}} does not fit {type_.dtype}{{element}}"
    fix = "use a wider type, or convert a NumPy value with `.astype`, which never faults"
    return b.cast(b.check(x, ok, Complaint(LaunchOverflowError, why, fix)), type_)
