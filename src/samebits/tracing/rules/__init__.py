"""What each function means on a tape. Importing these modules fills `registry.RULES`.

A rule raises what NumPy raises for bad input, and `refusals.reworded` puts that on the user's line.
"""

from samebits.tracing.python.models import launches
from samebits.tracing.rules import (
    choices,
    creation,
    draws,
    elementwise,
    grids,
    indexing,
    methods,
    movement,
    primitives,
    shapes,
    taking,
)
from samebits.tracing.rules.numeric import (
    calculus,
    norms,
    ordering,
    polynomials,
    products,
    reductions,
    searching,
    signals,
    statistics,
)

__all__ = [
    "calculus",
    "choices",
    "creation",
    "draws",
    "elementwise",
    "grids",
    "indexing",
    "launches",
    "methods",
    "movement",
    "norms",
    "ordering",
    "polynomials",
    "primitives",
    "products",
    "reductions",
    "searching",
    "shapes",
    "signals",
    "statistics",
    "taking",
]
