"""What each function means on a tape. Importing these modules fills `registry.RULES`.

A rule raises what NumPy raises for bad input, and `refusals.reworded` puts that on the user's line.
"""

from samebits.tracing.rules import (
    borrowed,
    creation,
    elementwise,
    indexing,
    launches,
    methods,
    primitives,
    products,
    python,
    reductions,
    searching,
    shapes,
)

__all__ = [
    "borrowed",
    "creation",
    "elementwise",
    "indexing",
    "launches",
    "methods",
    "primitives",
    "products",
    "python",
    "reductions",
    "searching",
    "shapes",
]
