"""How a line of each length is transformed, and the table of constants for that. This alone decides the bits.

docs/fft.md states the order of operations, and tests/ops/fft_definition.py has it in plain Python.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from samebits.ops.fft.roots import roots
from samebits.runtime.views import View

# The kinds of transform. Half a spectrum stands for a real line.
COMPLEX, TO_HALF, FROM_HALF = "complex", "to_half", "from_half"

LARGEST_PRIME = 199  # a length with a larger factor becomes a convolution
_CONVOLUTION_FACTORS = (1, 3, 5)  # times a power of two
_SPARE_ROWS = 32  # which lanes without a line may read


class Recipe(NamedTuple):
    """The last four fields are rows of the table, which starts with the twiddle factors."""

    kind: str
    length: int  # of the line, which is the real one if there is one
    core: int  # the length of the complex transform, which takes an even number of reals in pairs
    size: int  # the product of the primes: `core`, or the length of Bluestein's convolution
    primes: tuple[int, ...]  # one for each stage, in order
    circles: tuple[int, ...]  # for each stage, where the roots of its prime's order start
    tangles: int
    chirp: int
    spectrum: int


def prime_factors(number: int) -> tuple[int, ...] | None:
    """In descending order, unless one is too large."""
    found = []
    for factor in range(2, LARGEST_PRIME + 1):
        while number % factor == 0:
            found.append(factor)
            number //= factor
    return tuple(reversed(found)) if number == 1 else None


@functools.lru_cache(maxsize=256)
def recipe_for(kind: str, length: int) -> Recipe:
    size = core = length if kind == COMPLEX or length % 2 else length // 2
    while (primes := prime_factors(size)) is None:
        size = min(odd << ((2 * core - 3) // odd).bit_length() for odd in _CONVOLUTION_FACTORS)
    circles = tuple(size + sum(primes[:stage]) for stage in range(len(primes)))
    tangles = size + sum(primes)
    chirp = tangles + (core + 1 if core < length else 0)
    return Recipe(kind, length, core, size, primes, circles, tangles, chirp, chirp + core)


def table_for(recipe: Recipe, dtype: np.dtype[np.floating]) -> View:
    """Complex numbers, as rows of two parts."""
    core, length = recipe.core, recipe.length
    pieces = [_twiddles(recipe), *(roots(np.arange(prime), prime) for prime in recipe.primes)]
    if core < length:
        pieces.append(roots(4 * np.arange(core + 1) + length, 4 * length))
    if core < recipe.size:
        chirp = roots(np.arange(core) ** 2, 2 * core)
        pieces += [chirp, _spectrum(chirp, recipe)]
    return np.concatenate([*pieces, np.zeros((_SPARE_ROWS, 2))], dtype=dtype)


def _twiddles(recipe: Recipe) -> View:
    """Where transforms of length m are joined, row r m + k has the factor for element k of the r-th."""
    turns, done = np.zeros(recipe.size, np.int64), 1
    for prime in recipe.primes:
        step = recipe.size // (done * prime)
        turns[done : done * prime] = np.outer(np.arange(1, prime) * step, np.arange(done)).ravel()
        done *= prime
    return roots(turns, recipe.size)


def _spectrum(chirp: View, recipe: Recipe) -> View:
    """The transform of the chirp's conjugate, laid round a circle, and divided by the circle's length."""
    size, done = recipe.size, 1
    circle = roots(np.arange(size), size).T
    real, imag = line = np.zeros((2, size))
    line[:, : len(chirp)] = chirp[:, 0], -chirp[:, 1]
    line[:, : -len(chirp) : -1] = line[:, 1 : len(chirp)]
    for prime in recipe.primes:
        xs, ys = (part.reshape(done, prime, -1) for part in (real, imag))
        own = circle[:, :: size // (done * prime)]
        real, imag = xs[:, 0], ys[:, 0]
        for r in range(1, prime):
            u, v = np.tile(own, r)[:, ::r].reshape(2, prime, done, 1)
            real, imag = real + (u * xs[:, r] - v * ys[:, r]), imag + (u * ys[:, r] + v * xs[:, r])
        done *= prime
    return np.stack([real.ravel(), imag.ravel()], -1) / size
