"""`sb.jit`: trace NumPy code onto a tape, through NumPy's own dispatch protocols."""

from samebits.tracing import rules as rules
from samebits.tracing.control import cond, loop, shift, sweep, take, vmap, while_loop
from samebits.tracing.function import jit
from samebits.tracing.rules.checks import require
from samebits.tracing.traced import Whole, trace
from samebits.tracing.tracer import Tracer

__all__ = [
    "Tracer",
    "Whole",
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
