"""The table of programs, and the shapes of their arguments."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Program(NamedTuple):
    function: Callable
    make: Callable  # takes `Data`, and gives the arguments
    has_loops: bool  # then Numba is its peer, since JAX would unroll them
    tolerance: float

    @property
    def half(self):
        return self.function.__module__.rpartition(".")[2]


PROGRAMS = {}


def program(make, has_loops=False, tolerance=1e-4):
    def register(function):
        PROGRAMS[function.__name__] = Program(function, make, has_loops, tolerance)
        return function

    return register


class Data:
    """Seeded arguments. A scale of 1 suits a CPU, and `n` and `side` stretch an extent to another."""

    def __init__(self, scale):
        self._scale, self._random = scale, np.random.default_rng(0)

    def n(self, count):
        return max(int(count * self._scale), 9)

    def side(self, count, axes=2):
        return max(int(count * self._scale ** (1 / axes)), 9)

    def normal(self, *shape, dtype=np.float64):
        return self._random.standard_normal(shape).astype(dtype)

    def uniform(self, *shape, dtype=np.float64, low=0.0, high=1.0):
        return self._random.uniform(low, high, shape).astype(dtype)

    def integers(self, limit, *shape, dtype=np.int64):
        return self._random.integers(0, limit, shape).astype(dtype)
