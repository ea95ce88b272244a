"""The table of programs, and makers of their arguments."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Program(NamedTuple):
    function: Callable
    make: Callable  # takes a generator of random numbers and a size, and gives the arguments
    small: int
    large: int


PROGRAMS = {}


def program(make, small, large):
    def register(function):
        PROGRAMS[function.__name__] = Program(function, make, small, large)
        return function

    return register


def dominant(rng, n):
    """A symmetric matrix with a heavy diagonal."""
    a = rng.random((n, n))
    return a + a.T + n * np.eye(n)


def matrix(rng, n):
    return (dominant(rng, n),)


def system(rng, n):
    return dominant(rng, n), rng.random(n)


def grid(rng, n):
    return (rng.random((n, n)),)


def vector(rng, n):
    return (rng.normal(size=n),)


def sparse_rows(rng, n):
    starts = np.concatenate([[0], np.cumsum(rng.integers(0, 12, n))])
    return starts, rng.integers(0, n, starts[-1]), rng.random(starts[-1]), rng.random(n)


def two_words(rng, n):
    return rng.integers(0, 4, n, np.uint8), rng.integers(0, 4, n + 3, np.uint8)
