"""What each function means on a tape. Importing these modules fills `registry.RULES`.

A rule raises what NumPy raises for bad input, and `refusals.reworded` puts that on the user's line.
"""

from samebits.tracing.rules import (
    calculus,
    creation,
    elementwise,
    grids,
    indexing,
    launches,
    methods,
    movement,
    polynomials,
    primitives,
    products,
    python,
    reductions,
    searching,
    shapes,
    signals,
)

__all__ = [
    "calculus",
    "creation",
    "elementwise",
    "grids",
    "indexing",
    "launches",
    "methods",
    "movement",
    "polynomials",
    "primitives",
    "products",
    "python",
    "reductions",
    "searching",
    "shapes",
    "signals",
]
