"""Whole programs in plain NumPy, with Python's own loops and branches. The tests run them small."""

from benchmarks.whole import algorithms, factorisations, models, solvers
from benchmarks.whole.registry import PROGRAMS

__all__ = ["PROGRAMS", "algorithms", "factorisations", "models", "solvers"]
