"""`sb.jit`: trace NumPy code onto a tape, by following its bytecode."""

from samebits.tracing import rules as rules
from samebits.tracing import vectorizing as vectorizing
from samebits.tracing.arguments import DynamicInt
from samebits.tracing.control import cond, loop, shift, sweep, take, vmap, while_loop
from samebits.tracing.core.tracer import Tracer
from samebits.tracing.function import jit
from samebits.tracing.python import callables  # noqa: F401
from samebits.tracing.python.models import (
    caching,  # noqa: F401
    numpy_objects,  # noqa: F401
    operators,  # noqa: F401
    reflection,  # noqa: F401
)
from samebits.tracing.rules.checks import require
from samebits.tracing.traced import trace

__all__ = [
    "DynamicInt",
    "Tracer",
    "cond",
    "jit",
    "loop",
    "require",
    "shift",
    "sweep",
    "take",
    "trace",
    "vmap",
    "while_loop",
]
