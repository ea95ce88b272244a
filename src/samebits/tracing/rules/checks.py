"""Faults for what NumPy would refuse, where only the data can tell."""

from __future__ import annotations

from typing import Any

from samebits.errors import Error, LaunchError
from samebits.ir.types import BOOL
from samebits.tape.nodes import Complaint
from samebits.tracing.state import builder, current
from samebits.tracing.tracer import ARRAY, Tracer, lift, node_as


def require(ok: Any, why: str, fix: str, value: Any = None, kind: type[Error] = LaunchError) -> Any:
    """Fault where `ok` is false, and give `value`. `why` may have "{value}" and "{element}" in it."""
    current().step()
    shown = lift(ok if value is None else value)
    checked = builder().check(shown.node, node_as(ok, BOOL), Complaint(kind, why, fix))
    return Tracer(checked, ARRAY if checked.shape else shown.kind)
