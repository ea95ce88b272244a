"""Say which derivatives a solve's values have, while `sb.grad` or its kin trace it. No value changes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from samebits.tracing.core.state import CURRENT, current
from samebits.tracing.core.tracer import Tracer
from samebits.tracing.derivatives import jvp, stop_gradient
from samebits.tracing.python.models.calls import call
from samebits.tracing.rules.checks import require


def is_differentiated() -> bool:
    trace = CURRENT.get()
    return trace is not None and trace.order > 0


def frozen(value: Any) -> Any:
    """With no derivative."""
    return call(stop_gradient, value) if isinstance(value, Tracer) else value


def varying_as(value: Any, other: Any) -> Any:
    """With the derivatives of `other`, which is finite."""
    if not (isinstance(other, Tracer) and is_differentiated()):
        return frozen(value)
    return frozen(value) - (frozen(other) - other)


def root_that_moves(value_at: Callable[[Any], Any], root: Any) -> Any:
    """With the derivatives that keep it a root. Each of Newton's steps doubles how many orders are right."""
    moved = root = frozen(root)
    for _ in range(current().order.bit_length()):
        value, rate = jvp(value_at, (moved,), (1.0,))
        why = "sb.ode: an event's function has the slope {value} at its zero, so its time has no derivative"
        rate = require(
            np.isfinite(rate) & (rate != 0), why, "write a function that crosses zero smoothly", rate
        )
        moved = varying_as(root, moved - (value - frozen(value)) / rate)
    return moved
