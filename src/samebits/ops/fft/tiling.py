"""Group stages into passes and launches, and choose the size of a tile. No choice changes a bit."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from math import prod

import numpy as np

from samebits.backends.capabilities import Capabilities
from samebits.ops.fft.kernels.butterflies import LARGEST_UNROLLED, PAIRS_PER_ITEM, Pass
from samebits.ops.fft.recipes import Recipe
from samebits.ops.fft.roots import roots

Primes = tuple[int, ...]

RADIX = 8  # the most values that a pass keeps in registers, unless it has a larger prime
SHORTEST_CUT = 256  # a shorter line takes one launch, even if it leaves most lanes idle

_LONGEST_IN_LANES = 1 << 15
_BANKS_BYTES = 128  # of shared memory, which serves that much at once
_SECTOR_BYTES, _CACHE_LINE_BYTES = 32, 128
_LEAST_THREADS, _MOST_THREADS = 128, 512  # in a group


@functools.lru_cache(maxsize=1024)
def grouped(primes: Primes, most: int) -> tuple[Primes, ...]:
    """The fewest runs with products up to `most`, as even as can be, and the larger first."""

    def choices() -> Iterator[tuple[Primes, ...]]:
        for count in range(len(primes), 0, -1):
            if count == 1 or prod(primes[:count]) <= most:
                yield primes[:count], *grouped(primes[count:], most)

    return min(choices(), key=lambda runs: (len(runs), sum(map(prod, runs))), default=())


def passes_of(recipe: Recipe, *, is_first: bool, banks: int = 0) -> tuple[Pass, ...]:
    """With `banks`, gaps keep the threads that write shared memory out of each other's way."""
    passes, done = list[Pass](), 1
    for primes in grouped(recipe.primes, RADIX):
        own, is_looped = prod(primes), primes[0] > LARGEST_UNROLLED
        stride = recipe.size // own
        passes.append(
            Pass(
                primes,
                own,
                done,
                stride,
                items=stride * (-(-(own // 2) // PAIRS_PER_ITEM) if is_looped else 1),
                is_first=is_first and done == 1,
                filters=False,
                circles=() if is_looped else tuple(map(_circle, primes)),
                circle=recipe.circles[recipe.primes.index(own)] if is_looped else 0,
                gap=done if own % 2 == 0 and done < min(banks, stride) else 0,
            )
        )
        done *= own
    if recipe.core < recipe.size:
        passes += [passes[0]._replace(filters=True), *passes[1:]]
    return tuple(passes)


@functools.cache
def _circle(prime: int) -> tuple[tuple[float, float], ...]:
    return () if prime == 2 else tuple(map(tuple, roots(np.arange(prime), prime).tolist()))


def lanes_of(capabilities: Capabilities, itemsize: int, *, is_across: bool = False) -> int:
    """One vector. Each row of a tile that lies across memory is on another page, so that takes two."""
    lanes = max(capabilities.vector_bytes // itemsize, 4)
    return 2 * lanes if is_across and 2 * lanes * itemsize < _CACHE_LINE_BYTES else lanes


def fits_lanes(recipe: Recipe, lines: int, lanes: int) -> bool:
    """Whether a CPU takes so many lines side by side in one launch."""
    return recipe.size < SHORTEST_CUT or (recipe.size <= _LONGEST_IN_LANES and 2 * lines > lanes)


class Teams:
    """A GPU's tile. It has no lines if it would not fit, or would take too little from each sector."""

    def __init__(
        self, recipe: Recipe, itemsize: int, capabilities: Capabilities, *, is_first: bool, is_across: bool
    ) -> None:
        banks = _BANKS_BYTES // itemsize
        self.passes = passes_of(recipe, is_first=is_first, banks=banks)
        room = recipe.size + max((step.stride // step.done * step.gap for step in self.passes), default=0)
        counts = [step.items for step in self.passes] or [1]
        team = min(counts) if all(count % min(counts) == 0 for count in counts) else max(counts)
        least = _SECTOR_BYTES // (2 * itemsize) if is_across else 1
        lines = max(_CACHE_LINE_BYTES // (2 * itemsize) if is_across else 1, _LEAST_THREADS // team)
        lines = 1 << lines.bit_length() - 1
        while lines >= least:
            # The threads that one line has in a subgroup take that many banks, and the next line the next.
            spread = max(banks // lines, 1) if is_across else team
            self.pitch = room + (spread - room) % min(2 * spread, banks)
            if 2 * lines * self.pitch * itemsize <= capabilities.fast_shared_bytes:
                break
            lines //= 2
        self.lines = lines if lines >= least else 0
        while team * lines > max(min(_MOST_THREADS, capabilities.most_threads), lines):
            team = -(-team // 2)
        self.team = team
