"""Ordinary differential equations whose right-hand sides are NumPy code."""

from samebits.ode import traced  # noqa: F401 (it says what jitted code gets for these)
from samebits.ode.esm.reading import read
from samebits.ode.model import Model
from samebits.ode.solver import Solution, solve

__all__ = ["Model", "Solution", "read", "solve"]


def __dir__() -> list[str]:
    return __all__
