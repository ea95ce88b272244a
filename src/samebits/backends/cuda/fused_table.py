"""Share the launches of a fused kernel among its resident blocks, and write the table that it reads.

Strands of launches that no hazard connects each get a team of blocks, which waits only for itself. Within a
team, the launches of a phase take different blocks while there are enough.

The table starts with the offset of each block's first row. A row has a function's number, the row's length,
the first block that calls the function, the number of such blocks, and then the arguments.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

from samebits.backends.cuda.compiler import CudaLaunch

END, SYNC, FIRST_PART = range(3)
HEAD_WORDS = 4
COUNTER_BYTES = 128  # a cache line for each team's barrier


class Ready(NamedTuple):
    compiled: CudaLaunch
    head: bytes  # its parameters, up to the sizes
    strand: int = 0


Phases = Sequence[Sequence[Ready]]


class Team(NamedTuple):
    blocks: range
    phases: Phases


def teams_for(phases: Phases, block_threads: int, resident: int) -> list[Team]:
    """One for each strand if all then have the blocks that they can use, and else one in all."""

    def most_blocks(own: Phases) -> int:
        return max(sum(_blocks_for(ready, block_threads) for ready in phase) for phase in own)

    strands: dict[int, dict[int, list[Ready]]] = {}
    for number, phase in enumerate(phases):
        for ready in phase:
            strands.setdefault(ready.strand, {}).setdefault(number, []).append(ready)
    teams, end = [], 0
    for strand in strands.values():
        own = list(strand.values())
        teams.append(Team(range(end, end := end + most_blocks(own)), own))
    return teams if end <= resident else [Team(range(min(most_blocks(phases), resident)), phases)]


def table_for(teams: Sequence[Team], numbers: Mapping[str, int], block_threads: int, counters: int) -> bytes:
    """`counters` is the address of `COUNTER_BYTES` zeros for each team."""
    starts, rows, offset = [], [], 8 * teams[-1].blocks.stop
    for position, team in enumerate(teams):
        starts += [offset] * len(team.blocks)
        rows.append(b"".join(_rows(team, numbers, block_threads, counters + position * COUNTER_BYTES)))
        offset += len(rows[-1])
    return b"".join([struct.pack(f"<{len(starts)}q", *starts), *rows])


def _rows(team: Team, numbers: Mapping[str, int], block_threads: int, counter: int) -> Iterator[bytes]:
    for position, phase in enumerate(team.phases):
        if position:
            yield _row(SYNC, team.blocks, struct.pack("<Q", counter))
        free = team.blocks
        for ready in phase:
            count, compiled = _blocks_for(ready, block_threads), ready.compiled
            if count > len(free):
                free = team.blocks
            yield _row(numbers[compiled.key], free[:count], ready.head + compiled.grids[0][1])
            free = free[count:]
    yield _row(END, team.blocks, b"")


def _row(function: int, blocks: range, arguments: bytes) -> bytes:
    """The last row has the length 0, since the kernel reads ahead."""
    length = 0 if function == END else 8 * HEAD_WORDS + len(arguments)
    return struct.pack(f"<{HEAD_WORDS}q", function, length, blocks.start, len(blocks)) + arguments


def _blocks_for(ready: Ready, block_threads: int) -> int:
    compiled = ready.compiled
    threads = sum(prod(grid) for grid, _ in compiled.grids) * prod(compiled.block) * compiled.threads_each
    return -(-threads // block_threads)
