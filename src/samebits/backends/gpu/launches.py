"""Decide how a GPU's blocks share a launch, and what scratch memory the launch needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

from samebits.backends.abi import facts_of, ordered_threads, private_rooms
from samebits.backends.capabilities import Capabilities
from samebits.backends.protocol import Geometry, Layout
from samebits.backends.scratch import Ledgers
from samebits.ir.nodes import SUBGROUP_SIZE, Program
from samebits.passes.core.ledger_layout import PAGE
from samebits.passes.core.stages import WorkSize
from samebits.passes.gpu.coarsening import direction_for
from samebits.passes.kernel_traits import traits_of
from samebits.precedents import chosen

Triple = tuple[int, int, int]  # along x, y and z; x is a launch's last axis

_BLOCK_THREADS = 128
# A GPU starts about 1,500 blocks a microsecond, which holds back a huge launch of short threads.
_LARGE_BLOCK_THREADS = 256
RESIDENT_BLOCK_THREADS = 512  # fewer blocks meet sooner at a grid sync
_THREADS_PER_LONE_BLOCK = 1 << 13  # enough to outweigh a dispatch

# A small array's exact sums are spread over copies, so that its atomics do not queue at a few cache lines.
_SPREAD_CELLS = 1 << 17
_MOST_COPIES = 33  # which the blocks of Hopper's 132 multiprocessors share evenly
_CROWDED_CELLS = 64  # so few get twice as many

# A histogram of this many threads is tallied in shared memory, by so few blocks that merging costs little.
_TALLY_LEAST_THREADS = 1 << 17
_TALLY_ROOMS = (1 << 8, 1 << 12)
_TALLY_LEAST_TURNS = 8
_TALLY_MOST_WAVES = 4  # a wave is as many blocks as fill the GPU


class StageMemory(NamedTuple):
    """What a launch in stages needs: work memory, whose first bytes must be zero, and ledgers of zeros."""

    zeroed_bytes: int
    own_bytes: int  # of work memory, before the ledgers' page lists
    ledgers: Ledgers

    @property
    def work_bytes(self) -> int:
        return self.ledgers.work_bytes(self.own_bytes)

    def words(self, work: int, zeros: int, values: Sequence[Any]) -> list[int]:
        """The launch's scratch words, given the addresses of the two memories."""
        return [work, *self.ledgers.words(zeros, work + self.own_bytes, values)]


class BlockSharing:
    """How blocks share a launch. `facts`, `coarsens`, `block_threads` and `is_sparse` are compiled in."""

    def __init__(
        self, program: Program, geometry: Geometry, layouts: Sequence[Layout], capabilities: Capabilities
    ) -> None:
        self._program, self._geometry, self._capabilities = program, geometry, capabilities
        self._count = count = prod(geometry.threads)
        self._has_stages = traits_of(program).has_stages
        narrow_atomics = not capabilities.has_64_bit_atomics
        self._ledgers = ledgers = Ledgers(program, layouts, count, narrow_atomics=narrow_atomics)
        ledgers.lay_out(partial(_copies_for, threads=count), pays_on_touch=False)
        facts = ledgers.with_facts(facts_of(program, geometry, layouts, alignment=True))
        self.facts = facts._replace(private=self._private_rooms(layouts), may_stall=capabilities.may_stall)
        self.threads = ordered_threads(geometry, self.facts)
        digest = traits_of(program).digest
        self.coarsens = chosen(("coarsens", digest), direction_for(program, self.threads))
        most = 1 << capabilities.most_threads.bit_length() - 1
        if program.group_size:
            self.block_threads = prod(program.group_size)
        elif self._has_stages or self.facts.private:
            self.block_threads = min(RESIDENT_BLOCK_THREADS, most)
        else:
            self.block_threads = min(
                _LARGE_BLOCK_THREADS if self.coarsens and program.rank == 1 else _BLOCK_THREADS, most
            )
        # A large block with a multiprocessor to itself gains nothing from being sparing with registers.
        self.is_sparse = (
            self.block_threads > _LARGE_BLOCK_THREADS
            and bool(program.group_size and not self._has_stages)
            and chosen(("sparse", digest), prod(geometry.groups) <= capabilities.compute_units)
        )

    def _private_rooms(self, layouts: Sequence[Layout]) -> tuple[tuple[int, int], ...]:
        program = self._program
        if program.group_size or chosen(
            ("few", traits_of(program).digest), self._count < _TALLY_LEAST_THREADS
        ):
            return ()
        rooms = private_rooms(program, layouts, _TALLY_ROOMS, _TALLY_ROOMS[-1])
        nbytes = sum(room * program.parameters[position].type.size for position, room in rooms)
        return rooms if nbytes <= self._capabilities.fast_shared_bytes else ()

    def stage_memory(self, work: WorkSize) -> StageMemory | None:
        if not self._has_stages:
            return None
        return StageMemory(work.zeroed_bytes, work.for_threads(self._count), self._ledgers)

    def lone_grid(self) -> Triple:
        """For code whose blocks run one at a time and loop over the work, if the launch has no stages."""
        return -(-self._count // _THREADS_PER_LONE_BLOCK), 1, 1

    def block_and_grid(self, threads_each: tuple[int, int], largest_grid: Triple) -> tuple[Triple, Triple]:
        """For code in which one hardware thread runs `threads_each` columns and rows.

        The blocks of a launch in stages loop over its work, and its grid is the most that it has work for.
        """
        count, size, groups = self._count, self.block_threads, self._geometry.groups
        if self._has_stages:
            own = prod(groups) if self._program.group_size else -(-count // size)
            rounding = min(self._ledgers.most_cells, PAGE * count) // size
            return (size, 1, 1), (min(max(own, rounding), largest_grid[0]), 1, 1)
        if self.facts.private:
            most = _TALLY_MOST_WAVES * self._capabilities.saturating_threads // size
            return (size, 1, 1), (min(-(-count // (size * _TALLY_LEAST_TURNS)), most), 1, 1)
        if self._program.group_size:
            return (size, 1, 1), _as_xyz(groups)
        x, y, z = _as_xyz(self.threads)
        columns, rows = threads_each
        if columns > 1:
            x = -(-x // (columns * SUBGROUP_SIZE)) * SUBGROUP_SIZE
        y = -(-y // rows)
        block = _block_for(x, y, z, size)
        return block, (-(-x // block[0]), -(-y // block[1]), -(-z // block[2]))


def _copies_for(cells: int, threads: int) -> int:
    most = 2 * _MOST_COPIES if cells <= _CROWDED_CELLS else _MOST_COPIES
    return max(1, min(_SPREAD_CELLS // max(cells, 1), most, threads >> 10))


def split_grid(grid: Triple, largest: Triple) -> Iterator[tuple[Triple, tuple[int, ...]]]:
    """Grids that a driver accepts and that cover `grid`, each with the position of its first block."""
    for offset in product(*(range(0, grid[axis], largest[axis]) for axis in range(3))):
        x, y, z = (min(grid[axis] - offset[axis], largest[axis]) for axis in range(3))
        yield (x, y, z), offset


def _as_xyz(sizes: Sequence[int]) -> Triple:
    z, y, x = (1, 1, *sizes)[-3:]
    return x, y, z


def _block_for(x: int, y: int, z: int, room: int) -> Triple:
    """A subgroup along x, since that walks memory; then rows, which share cache lines in a stencil."""
    sizes = []
    for extent, most in ((x, SUBGROUP_SIZE), (y, room), (z, 64)):
        sizes.append(min(1 << (extent - 1).bit_length(), most, room))
        room //= sizes[-1]
    return sizes[0] * room if x > SUBGROUP_SIZE else sizes[0], sizes[1], sizes[2]
