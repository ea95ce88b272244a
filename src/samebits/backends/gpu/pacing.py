"""Keep each dispatch short: a desktop's watchdog resets a GPU that is busy with one for about two seconds.

Only running a launch shows how long it takes. So one that is not known to be short runs in pieces, which grow
while they stay short, and which the host times. A block cannot be split, however long its threads run.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from samebits.backends.gpu.launches import Triple, split_grid
from samebits.ir import nodes
from samebits.ir.nodes import Program, Value

# A piece should take no longer. The margin is for data that makes a launch slower than it was.
PIECE_SECONDS = 0.05
_GROWTH = 4
_LEAST_PIECES = 16  # since later blocks may have more to do than the first
_SCALAR_MARGIN = 2

Piece = tuple[Triple, tuple[int, ...]]  # a grid, and the position of its first block


class Pace:
    """What is known of the time that a launch takes. A scalar may decide how often its loops turn."""

    def __init__(self, program: Program) -> None:
        has_loops = any(nodes.find(program.body, nodes.Loop))
        scalars = [position for position, each in enumerate(program.parameters) if isinstance(each, Value)]
        self._ranges = [(position, math.inf, -math.inf) for position in scalars if has_loops]
        self._stalls = -1
        self.seconds = math.inf

    def is_short(self, values: Sequence[Any], stalls: int) -> bool:
        """`stalls` counts the times that the queue was slower than all paces promised."""
        for position, low, high in self._ranges:
            size = abs(float(values[position]))
            if size < low or size > high:
                return False
        return self.seconds <= PIECE_SECONDS and stalls == self._stalls

    def note(self, values: Sequence[Any], stalls: int, seconds: float) -> None:
        """It vouches for scalars like these, and for those that it has seen, if they were all short."""
        was_short = self.seconds <= PIECE_SECONDS and stalls == self._stalls
        ranges = []
        for position, low, high in self._ranges:
            size = abs(float(values[position]))
            low, high = (low, high) if was_short else (math.inf, -math.inf)
            ranges.append((position, min(low, size / _SCALAR_MARGIN), max(high, size * _SCALAR_MARGIN)))
        self.seconds, self._stalls, self._ranges = seconds, stalls, ranges


def run_timed(grid: Triple, wave: int, run: Callable[[int, int], None]) -> float:
    """The seconds that a grid takes. `run` is given a first block and a count, and waits for them.

    A `wave` of blocks runs at once, so fewer would end no sooner.
    """
    total, first, count, elapsed = math.prod(grid), 0, wave, 0.0
    while first < total:
        start = time.perf_counter()
        run(first, min(count, total - first))
        seconds = time.perf_counter() - start
        first, elapsed = first + count, elapsed + seconds
        growth = PIECE_SECONDS / max(seconds, PIECE_SECONDS / _GROWTH)
        count = max(min(int(count * growth), total // _LEAST_PIECES), wave)
    return elapsed


def pieces_of(grid: Triple, first: int, count: int, largest: Triple, most: int) -> Iterator[Piece]:
    """Grids within `largest`, of at most `most` blocks, that cover some consecutive blocks of `grid`."""
    width, height, _ = grid
    end = first + count
    while first < end:
        rows, x = divmod(first, width)
        z, y = divmod(rows, height)
        left = min(end - first, most)
        if x or left < width:
            box = min(width - x, left), 1, 1
        elif y or left < width * height:
            box = width, min(height - y, left // width), 1
        else:
            box = width, height, left // (width * height)
        for part, (dx, dy, dz) in split_grid(box, largest):
            yield part, (x + dx, y + dy, z + dz)
        first += math.prod(box)
