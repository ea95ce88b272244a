"""`sb.jit`: trace NumPy code onto a tape, by following its bytecode."""

# Importing these registers the models of Python's functions, and the rules of NumPy's.
from samebits.tracing import vectorizing  # noqa: F401
from samebits.tracing.arguments import DynamicInt
from samebits.tracing.control import cond, loop, shift, sweep, take, vmap, while_loop
from samebits.tracing.core.tracer import Tracer
from samebits.tracing.function import jit
from samebits.tracing.python import caching, callables  # noqa: F401
from samebits.tracing.python.models import launches, numpy_objects  # noqa: F401
from samebits.tracing.python.models.stdlib import complex_math, operators, ordering, reflection  # noqa: F401
from samebits.tracing.rules import methods  # noqa: F401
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
