"""The `cpu` device: size a launch's job, and run it."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from samebits.backends.cpu import memory
from samebits.backends.cpu.compiler import compile_task, lanes_of
from samebits.backends.cpu.machine import DATA_OFFSET, STAGE_WORDS
from samebits.backends.cpu.pool import MOST_WORKERS, Job, Pool, the_pool
from samebits.backends.cpu.targets import cpu_for, runnable_targets
from samebits.backends.llvm.abi import facts_of, ordered_threads, pack_sizes, packer
from samebits.backends.llvm.fault_record import RECORD_BYTES, read_fault
from samebits.backends.llvm.scratch import Ledgers, WorkSize, scratch_word_count
from samebits.backends.llvm.toolchain import lock
from samebits.backends.protocol import Device, Geometry, Layout, Origin, Runner
from samebits.errors import DeviceError
from samebits.ir.nodes import Program
from samebits.passes.survey import survey_of

# In the survey's cycles of one thread, which lanes and pipelines cut by twenty or so: a few microseconds.
_LEAST_SHARE = 200_000
# Enough to even out uneven work, and few enough that taking one costs nothing.
_GRAINS_PER_WORKER = 32

# Up to this many cells in all, each worker adds into its own ledger, with no locked instruction.
_MOST_PRIVATE_CELLS = 1 << 24

_probe = np.empty(1)
assert ctypes.c_void_p.from_address(id(_probe) + DATA_OFFSET).value == _probe.ctypes.data, (
    "NumPy's layout changed"
)


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class CpuDevice(Device):
    name = "cpu"
    on_host = True

    def __init__(self, workers: int | None = None, target: str | None = None) -> None:
        self.workers = min(workers or available_cores(), MOST_WORKERS)
        self.target = target
        if target is not None and target not in (runnable := runnable_targets()):
            fix = f"choose from {', '.join(runnable)}, or leave the target unset"
            raise DeviceError(f"this processor cannot run code for {target!r}", fix=fix)

    def describe(self) -> str:
        cpu = cpu_for(self.target)
        return f"{cpu.target.cpu}, {8 * cpu.vector_bytes}-bit vectors"

    def prepare(self, program: Program, geometry: Geometry, layouts: Sequence[Layout]) -> Runner:
        survey, facts = survey_of(program), facts_of(program, geometry, layouts, alignment=False)
        threads, cpu = ordered_threads(geometry, facts), cpu_for(self.target)
        if program.group_size:
            units, grain, participants = self._share(
                prod(geometry.groups), survey.cost * prod(program.group_size), 1
            )
        else:
            units, grain, participants = self._share(
                prod(threads), survey.cost, lanes_of(program, cpu), threads[-1]
            )
        ledgers = Ledgers(program, layouts)
        own_sums = participants == 1 or ledgers.most_cells * participants <= _MOST_PRIVATE_CELLS
        ledgers.lay_out(lambda _: participants if own_sums else 1)
        task = compile_task(
            program,
            facts._replace(small_sums=ledgers.are_small, own_sums=own_sums and bool(survey.summed)),
            cpu,
        )
        sizes = pack_sizes(threads, layouts)
        job = Job(task.address, sizes, units, grain, participants, task.arena_bytes)
        with lock:
            pool = the_pool()
        first_job, pack = job, packer(program, f"{RECORD_BYTES}x", "id({})")
        if survey.has_stages:  # the caller alone runs the driver, which shares out `job` stage by stage
            first_job = Job(task.address, sizes, 1, 1, 1, 0)
            pack = _staged_packer(program, geometry, task.work, ledgers, pool, job)
        launch, pool_address, job_address = (
            pool.launch,
            ctypes.c_void_p(pool.address),
            ctypes.byref(first_job),
        )

        def run(values: Sequence[Any], origin: Origin) -> None:
            if pool.size < participants:
                pool.grow(participants)
            block = pack(values)
            arena = memory.arenas.at_least(task.arena_bytes * participants) if task.arena_bytes else None
            if launch(pool_address, job_address, block, arena) and (fault := read_fault(block)):
                raise fault.error(program, geometry, layouts, origin)

        return run

    def _share(self, units: int, cost: int, chunk: int, row: int = 1) -> tuple[int, int, int]:
        """The units, how many a worker takes at once, and how many workers are worth having."""
        cost += 1
        participants = max(1, min(self.workers, units * cost // _LEAST_SHARE, -(-units // chunk)))
        grain = max(units // (participants * _GRAINS_PER_WORKER), _LEAST_SHARE // 2 // cost, 1)
        step = row if 1 < row <= grain else chunk  # whole rows where they are short, else whole chunks
        return units, -(-grain // step) * step, participants


def _staged_packer(
    program: Program, geometry: Geometry, size: WorkSize, ledgers: Ledgers, pool: Pool, job: Job
) -> Callable[[Sequence[Any]], bytes]:
    pack = packer(program, f"{RECORD_BYTES}x" + "Q" * (STAGE_WORDS + scratch_word_count(program)), "id({})")
    own_bytes = size.for_threads(prod(geometry.threads))

    def pack_with_scratch(values: Sequence[Any]) -> bytes:
        work = memory.work.at_least(own_bytes + ledgers.list_bytes)
        ctypes.memset(work, 0, size.zeroed_bytes)
        zeros = memory.ledgers.at_least(ledgers.nbytes) if ledgers.nbytes else 0
        words = ledgers.words(zeros, work + own_bytes, values, lambda array: array.ctypes.data)
        return pack(pool.run_stage, pool.address, ctypes.addressof(job), 0, work, *words, values)

    return pack_with_scratch
