"""What each function means on a tape. Importing these modules fills `registry.RULES`.

A rule raises what NumPy raises for bad input, and `refusals.reworded` puts that on the user's line.
"""

from samebits.tracing.rules import (
    calculus,
    choices,
    creation,
    draws,
    elementwise,
    grids,
    indexing,
    launches,
    methods,
    movement,
    norms,
    ordering,
    polynomials,
    primitives,
    products,
    reductions,
    searching,
    shapes,
    signals,
    statistics,
    taking,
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
