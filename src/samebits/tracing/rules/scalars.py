"""Traced values as Python's own numbers."""

from __future__ import annotations

from samebits.tracing.core import extents
from samebits.tracing.core.state import Known, builder, current
from samebits.tracing.core.tracer import PYTHON_TYPES, WEAK, Operand, Tracer, lift, node_as


def number(kind: type, value: Operand) -> Tracer:
    """`float(value)`, `int(value)` or `bool(value)`: a real one unless it depends on data."""
    value = lift(value)
    if extents.differ((value.size,), (1,)):
        raise TypeError(f"an array of shape {value.shape} is not one number")
    node = builder().reshape(node_as(value, PYTHON_TYPES[kind]), ())
    made = Tracer(node, WEAK)
    return made.concrete() if current().when_known(node) is Known.ALWAYS else made
