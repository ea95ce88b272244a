"""Choose a product's tile. Where sizes vary, choose it from a few that are compiled once for all sizes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import TypeVar

from samebits.ops.products.operands import Extents
from samebits.precedents import is_rehearsal, quickest

Tile = TypeVar("Tile")

# A family needs no further tile if at each size it is within so many times the best, and so many nanoseconds.
_SLOWDOWN, _SLACK = 1.2, 8000


def tiles_for(
    name: Hashable, extents: Extents, tiles: Iterable[Tile], time_of: Callable[[Extents, Tile], float]
) -> Sequence[Tile]:
    """Those to launch: the quickest, or in a rehearsal a whole family."""
    family = _family(extents.samples(), list(tiles), time_of) if is_rehearsal() else tiles
    return quickest(name, family, partial(time_of, extents))


def _family(
    samples: list[Extents], tiles: list[Tile], time_of: Callable[[Extents, Tile], float]
) -> list[Tile]:
    """A greedy cover of the samples."""
    best = {sample: min(time_of(sample, tile) for tile in tiles) for sample in samples}

    def merit(tile: Tile) -> tuple[int, float]:
        served = [each for each in best if time_of(each, tile) <= _SLOWDOWN * best[each] + _SLACK]
        return len(served), -sum(time_of(each, tile) for each in served)

    family = []
    while best:
        family.append(tile := max(tiles, key=merit))
        best = {each: time for each, time in best.items() if time_of(each, tile) > _SLOWDOWN * time + _SLACK}
    return family
