"""The `cpu` device: size a launch's job, and run it."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from samebits.backends.cpu.compiler import compile_task
from samebits.backends.cpu.machine import DATA_OFFSET
from samebits.backends.cpu.pool import MOST_WORKERS, Job, aligned_bytes, the_pool
from samebits.backends.cpu.targets import cpu_for, runnable_targets
from samebits.backends.llvm.abi import facts_of, ordered_threads, pack_sizes, packer
from samebits.backends.llvm.fault_record import RECORD_BYTES, read_fault
from samebits.backends.llvm.toolchain import lock
from samebits.backends.protocol import Device, Geometry, Layout, Origin, Runner
from samebits.errors import DeviceError
from samebits.ir.nodes import Program
from samebits.passes.survey import survey_of

# In the survey's cycles of one thread, which lanes and pipelines cut by twenty or so: a few microseconds.
_LEAST_SHARE = 200_000
# Enough to even out uneven work, and few enough that taking one costs nothing.
_GRAINS_PER_WORKER = 32

_probe = np.empty(1)
assert ctypes.c_void_p.from_address(id(_probe) + DATA_OFFSET).value == _probe.ctypes.data, (
    "NumPy's layout changed"
)


class _Arena(threading.local):
    """Working memory for the launches of one Python thread."""

    memory = np.empty(0, np.uint8)
    size = address = 0

    def at_least(self, size: int) -> int:
        if size > self.size:
            self.memory = aligned_bytes(size)
            self.size, self.address = size, self.memory.ctypes.data
        return self.address


_arena = _Arena()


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
        facts = facts_of(program, geometry, layouts, alignment=False)
        task = compile_task(program, facts, cpu_for(self.target))
        threads = ordered_threads(geometry, facts)
        cost = survey_of(program).cost + 1
        if program.group_size:
            units, grain, participants = self._share(
                prod(geometry.groups), cost * prod(program.group_size), 1
            )
        else:
            units, grain, participants = self._share(prod(threads), cost, task.lanes, threads[-1])
        job = Job(task.address, pack_sizes(threads, layouts), units, grain, participants, task.arena_bytes)
        with lock:
            pool = the_pool()
        pack = packer(program, f"{RECORD_BYTES}x", "id({})")
        launch, pool_address, job_address = pool.launch, ctypes.c_void_p(pool.address), ctypes.byref(job)

        def run(values: Sequence[Any], origin: Origin) -> None:
            if pool.size < participants:
                pool.grow(participants)
            block = pack(values)
            arena = _arena.at_least(task.arena_bytes * participants) if task.arena_bytes else None
            if launch(pool_address, job_address, block, arena) and (fault := read_fault(block)):
                raise fault.error(program, geometry, layouts, origin)

        return run

    def _share(self, units: int, cost: int, chunk: int, row: int = 1) -> tuple[int, int, int]:
        """The units, how many a worker takes at once, and how many workers are worth having."""
        participants = max(1, min(self.workers, units * cost // _LEAST_SHARE, -(-units // chunk)))
        grain = max(units // (participants * _GRAINS_PER_WORKER), _LEAST_SHARE // 2 // cost, 1)
        step = row if 1 < row <= grain else chunk  # whole rows where they are short, else whole chunks
        return units, -(-grain // step) * step, participants
