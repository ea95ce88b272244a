"""The `cpu` device: run launches and scripts on the worker pool."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from samebits.backends.capabilities import SIMD_WORKERS, Capabilities
from samebits.backends.cpu import memory, pressure
from samebits.backends.cpu.jobs import CpuLaunch
from samebits.backends.cpu.machine import DATA_OFFSET
from samebits.backends.cpu.pool import the_pool
from samebits.backends.cpu.shortcut import Probe, shortcut_of
from samebits.backends.cpu.targets import cpu_for, runnable_targets
from samebits.backends.fault_record import read_fault
from samebits.backends.protocol import Device, Geometry, Layout, Origin, Runner
from samebits.errors import DeviceError
from samebits.ir.nodes import Program
from samebits.locking import cached_property
from samebits.settings import MAX_WORKERS
from samebits.system.limits import available_cores

if TYPE_CHECKING:
    from samebits.backends.script import Replay, Script

_UNCHECKED_CALL = ctypes.CFUNCTYPE(ctypes.c_int64)
_pointer = ctypes.c_void_p.from_param

_probe = np.empty(1)
if ctypes.c_void_p.from_address(id(_probe) + DATA_OFFSET).value != _probe.ctypes.data:
    raise DeviceError(
        f"the cpu device does not know how NumPy {np.__version__} lays out an array's object in this Python",
        fix="update samebits, or install an earlier NumPy",
    )


class CpuDevice(Device):
    name = "cpu"
    on_host = True

    def __init__(self, workers: int | None = None, target: str | None = None) -> None:
        self.workers = min(workers or available_cores(), MAX_WORKERS)
        self.target = target
        if target is not None and target not in (runnable := runnable_targets()):
            fix = f"choose from {', '.join(runnable)}, or leave the target unset"
            raise DeviceError(f"this processor cannot run code for {target!r}", fix=fix)

    def __repr__(self) -> str:
        workers = f", workers={self.workers}" * (self.workers != available_cores())
        return f"sb.device('cpu'{workers}{f', cpu_target={self.target!r}' * bool(self.target)})"

    @cached_property
    def capabilities(self) -> Capabilities:
        """Found on first use, because that loads LLVM."""
        return Capabilities(SIMD_WORKERS, self.workers, cpu_for(self.target).vector_bytes)

    def describe(self) -> str:
        cpu = cpu_for(self.target)
        return f"{cpu.target.cpu}, {8 * cpu.vector_bytes}-bit vectors"

    def prepare(self, program: Program, geometry: Geometry, layouts: Sequence[Layout]) -> Runner:
        launch = program, geometry, layouts
        return CpuRunner(CpuLaunch(*launch, cpu_for(self.target), self.workers), *launch).run

    def prepare_script(self, script: Script) -> Replay:
        from samebits.backends.cpu.replay import CpuReplay

        return CpuReplay(script, cpu_for(self.target), self.workers, the_pool())


class CpuRunner:
    def __init__(
        self, compiled: CpuLaunch, program: Program, geometry: Geometry, layouts: Sequence[Layout]
    ) -> None:
        self._compiled, self._launch = compiled, (program, geometry, layouts)
        pool = self._pool = the_pool()
        self._pack = compiled.packer("id({})")
        self._spares = memory.spares_for(compiled.needs) if compiled.needs.total else None
        native = ctypes.cast(pool.launch, _UNCHECKED_CALL)
        native.argtypes = None  # type: ignore[assignment]  # converting would cost more than the call
        self._native = partial(native, _pointer(pool.address), ctypes.byref(compiled.job))

    def run(self, values: Sequence[Any], origin: Origin) -> None:
        compiled = self._compiled
        if self._pool.size < compiled.participants:
            self._pool.grow(compiled.participants)
        if self._spares is None:
            if self._native(block := self._pack(values), None):
                self.fail(block, origin)
        elif compiled.most_touched_bytes <= pressure.RESERVE_BYTES:
            self._run_in_workspace(self._spares, values, origin)
        else:
            with pressure.watched(self._pool, compiled.most_touched_bytes):
                self._run_in_workspace(self._spares, values, origin)

    def _run_in_workspace(self, spares: memory.Spares, values: Sequence[Any], origin: Origin) -> None:
        compiled, space = self._compiled, spares.take()
        space.reserve(compiled.needs)
        if compiled.has_stages:
            ctypes.memset(space.work.address, 0, compiled.task.work.zeroed_bytes)
            block = self._pack(*compiled.header(self._pool, space, values), values)
        else:
            block = self._pack(values)
        outcome = self._native(block, _pointer(space.arenas.address))
        if outcome >= 0:  # or else it was stopped, perhaps in mid-sum
            spares.put_back(space)
        del space  # which an error's traceback would keep
        if outcome:
            self.fail(block, origin)

    def fail(self, record: bytes, origin: Origin) -> None:
        self._pool.raise_interruption()
        if fault := read_fault(record):
            raise fault.error(*self._launch, origin)

    @property
    def has_shortcut(self) -> bool:
        """Whether it needs no memory but stacks."""
        return self._spares is None

    def shortcut(self, probes: Sequence[Probe]) -> Callable[..., Any]:
        """For a launch that has run. It works while this object lives."""
        return shortcut_of(self._pool, self._compiled.job, probes)
