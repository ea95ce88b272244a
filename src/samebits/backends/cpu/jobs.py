"""Compile a launch for the CPU, and decide how workers share it."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from math import inf, prod
from typing import Any

from samebits.backends.abi import facts_of, ordered_threads, pack_sizes, packer, private_rooms
from samebits.backends.cpu import compiler, strips
from samebits.backends.cpu.machine import STAGE_WORDS
from samebits.backends.cpu.memory import Needs, Workspace
from samebits.backends.cpu.pool import Job, WorkerPool
from samebits.backends.cpu.streaming import streamed_arguments
from samebits.backends.cpu.targets import Cpu, cpu_for
from samebits.backends.fault_record import RECORD_BYTES
from samebits.backends.idle import MOST_KEPT_BYTES
from samebits.backends.protocol import ArrayLayout, Geometry, Layout
from samebits.backends.scratch import Ledgers, scratch_word_count
from samebits.ir.nodes import Program
from samebits.ir.types import F32, F64
from samebits.passes.cpu.vector_cost import usual_lanes
from samebits.passes.kernel_traits import traits_of
from samebits.precedents import chosen, varies

# In the traits's cycles of one thread, which lanes and pipelines cut by twenty or so: a few microseconds.
LEAST_SHARE = 200_000
# Enough to even out uneven work, and few enough that taking one costs nothing.
_GRAINS_PER_WORKER = 32
_MOST_GRAIN_COST = 1 << 28  # signals are heeded between grains
_LEAST_HUGE_ELEMENTS = 1 << 27

# Each worker adds into its own copy of a ledger, with no locked instruction, while the copies past the first
# two have few cells in all; or, if there is an update for each of those cells, up to a limit on all copies.
_FREE_COPIES, _FEW_PRIVATE_CELLS = 2, 1 << 19
_MOST_PRIVATE_BYTES = {F32: 1 << 28, F64: 1 << 25}  # so a large array's f64 cell takes under 48 bytes
# With so few cells, each add would wait for the one before, unless a worker has several copies.
_CROWDED_CELLS, _CROWDED_THREADS, _CROWDED_COPIES = 4, 1 << 16, 4
_BYTES_PER_UPDATE = 4 * 4096  # the most pages of a ledger that one update makes resident
# Ledgers whose usual words take this much are worth prefetching.
_LEAST_FAR_BYTES = 1 << 22
# With fewer cells, rounding them in vectors does not repay the time to compile that.
_SETTLING_LANES, _LEAST_CELLS_FOR_LANES = 8, 1 << 15

# The sizes of private copies for integer atomics, and how many threads must share each cell of one.
_ROOMS = (1 << 8, 1 << 12, 1 << 16)
_THREADS_PER_CELL = 16


class _WorkerSharing:
    """How the workers share a launch. Some of that is compiled in, as `facts`."""

    def __init__(
        self, program: Program, geometry: Geometry, layouts: Sequence[Layout], cpu: Cpu, workers: int
    ) -> None:
        traits, facts = traits_of(program), facts_of(program, geometry, layouts, alignment=False)
        threads = ordered_threads(geometry, facts)
        self.cost = (traits.cost + 1) * prod(threads)
        if program.group_size:
            units, chunk, row = prod(geometry.groups), 1, 1
        else:
            units, chunk, row = prod(threads), usual_lanes(program, cpu.vector_bytes), threads[-1]
        self.participants = max(1, min(workers, self.cost // LEAST_SHARE, -(-units // chunk)))
        grain = max(
            units // (self.participants * _GRAINS_PER_WORKER), LEAST_SHARE // 2 * units // self.cost, 1
        )
        grain = min(grain, max(_MOST_GRAIN_COST * units // self.cost, 1))
        private = private_rooms(
            program, layouts, _ROOMS, prod(threads) // self.participants // _THREADS_PER_CELL
        )
        if private:  # each grain merges its copies, so it must be long enough to pay for that
            least = _THREADS_PER_CELL * sum(room for _, room in private) * units // prod(threads)
            grain, facts = max(grain, least), facts._replace(private=private)
        strip = strips.strip_width(program, facts.axis_order, threads[-1], layouts)
        if strip := chosen(("strip", traits.digest), strip):
            least = min(
                strips.LEAST_ROWS * row, units // self.participants, _MOST_GRAIN_COST * units // self.cost
            )
            grain, facts = max(grain, least), facts._replace(strip=strip)
        chunk *= 2 if chunk < grain and not program.group_size else 1  # the compiler may double the lanes
        step = row if 1 < row <= grain else chunk  # whole rows where they are short, else whole chunks

        self.ledgers = Ledgers(program, layouts, prod(threads))
        own_sums = _own_copies(self.ledgers, self.participants, prod(threads))
        own_sums = chosen(("own sums", traits.digest), own_sums)
        self.ledgers.lay_out(lambda _: self.participants * own_sums or 1, pays_on_touch=True)
        self.units, self.grain = units, -(-grain // step) * step
        sizes = (prod(layout.shape) for layout in layouts if isinstance(layout, ArrayLayout))
        tuning: dict[str, Any] = {
            "far_sums": self.ledgers.usual_bytes(F32, F64) >= _LEAST_FAR_BYTES,
            "settling_lanes": _SETTLING_LANES if self.ledgers.most_cells >= _LEAST_CELLS_FOR_LANES else 1,
            "streamed": streamed_arguments(program, threads, layouts, cpu),
            "has_huge_arrays": max(sizes, default=0) >= _LEAST_HUGE_ELEMENTS,
        }
        tuning = chosen(("tuning", traits.digest), tuning)
        self.facts = self.ledgers.with_facts(facts)._replace(own_sums=own_sums, **tuning)


def _own_copies(ledgers: Ledgers, workers: int, threads: int) -> int:
    """For `Facts.own_sums`."""
    if not ledgers.most_cells or (workers > _FREE_COPIES and varies(ledgers.most_cells)):
        return 0
    if ledgers.most_cells <= _CROWDED_CELLS and threads >= _CROWDED_THREADS:
        return _CROWDED_COPIES
    cells = ledgers.most_cells * (workers - _FREE_COPIES)
    fit = all(workers * ledgers.usual_bytes(type_) <= most for type_, most in _MOST_PRIVATE_BYTES.items())
    return int(cells <= _FEW_PRIVATE_CELLS or (fit and cells <= ledgers.most_updates()))


def source(
    program: Program,
    geometry: Geometry,
    layouts: Sequence[Layout],
    form: str,
    target: str | None = None,
    workers: int = 1,
) -> str:
    """The optimised "llvm" or the "asm" that a launch runs."""
    cpu = cpu_for(target)
    return compiler.source(program, _WorkerSharing(program, geometry, layouts, cpu, workers).facts, cpu, form)


class CpuLaunch(_WorkerSharing):
    """`job` is for the pool. It runs in a workspace that meets its `needs`."""

    def __init__(
        self, program: Program, geometry: Geometry, layouts: Sequence[Layout], cpu: Cpu, workers: int
    ) -> None:
        super().__init__(program, geometry, layouts, cpu, workers)
        threads = ordered_threads(geometry, self.facts)
        self._program = program
        self.task = compiler.compile_task(program, self.facts, cpu)
        self.sizes = pack_sizes(threads, layouts)
        shares = self.units, self.grain, self.participants, self.task.arena_bytes
        self.job = self._shared_job = Job(self.task.address, self.sizes, *shares)
        self.has_stages = traits_of(program).has_stages
        if self.has_stages:  # the caller alone runs the driver, which shares out the job stage by stage
            self.job = Job(self.task.address, self.sizes, 1, 1, 1, 0)
        self._own_bytes = self.task.work.for_threads(prod(threads))
        ledgers, arena_bytes = self.ledgers, self.task.arena_bytes * self.participants
        reached, is_sparse = ledgers.dense_bytes, False
        if reached > MOST_KEPT_BYTES:
            updates = ledgers.most_updates()
            is_sparse = (prod(threads) if updates == inf else updates) * _BYTES_PER_UPDATE < reached
            reached = int(min(reached, updates * _BYTES_PER_UPDATE))
        self.needs = Needs(arena_bytes, ledgers.work_bytes(self._own_bytes), ledgers.nbytes, is_sparse)
        self.most_touched_bytes = self.needs.total - ledgers.dense_bytes + reached

    def packer(self, array: str) -> Callable[..., bytes]:
        """A function of the `header`, if there are stages, and the values. `array` spells an array's word."""
        words = STAGE_WORDS + scratch_word_count(self._program) if self.has_stages else 0
        return packer(self._program, self.facts, f"{RECORD_BYTES}x" + "Q" * words, array)

    def header(self, pool: WorkerPool, space: Workspace, values: Sequence[Any]) -> list[int]:
        work = space.work.address
        words = self.ledgers.words(space.ledgers.address, work + self._own_bytes, values)
        return [pool.run_stage, pool.address, ctypes.addressof(self._shared_job), 0, work, *words]
