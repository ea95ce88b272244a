"""A GPU's stream, and the launching of kernels on it."""

from __future__ import annotations

import atexit
import ctypes
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from samebits.backends import fault_record
from samebits.backends.cuda import driver
from samebits.backends.cuda.memory import PlainPool, StreamOrderedPool
from samebits.backends.gpu.memory import StageScratch
from samebits.backends.gpu.queue import Blame, GpuQueue
from samebits.backends.idle import MOST_KEPT_BYTES
from samebits.backends.protocol import Origin, Runner

if TYPE_CHECKING:
    from samebits.backends.cuda.compiler import CudaLaunch

_MAX_PARAMETER_BYTES = 32 * 1024
_BUFFER_POINTER, _BUFFER_SIZE, _END = 1, 2, 0  # CU_LAUNCH_PARAM_*


class Queue(GpuQueue):
    def __init__(self, ordinal: int, *, has_pools: bool) -> None:
        super().__init__()
        context = self.context = driver.Context(ordinal)
        api = self.api = context.api
        # A blocking stream: it is ordered with the default stream, where other libraries mostly work.
        self.stream = context.call(api.cuStreamCreate, int(api.CUstream_flags.CU_STREAM_DEFAULT))
        self.pool = (StreamOrderedPool if has_pools else PlainPool)(context, self.stream)
        untimed = int(api.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        self._event, *self._marks = (context.call(api.cuEventCreate, untimed) for _ in range(3))
        self.record = self.pool.allocate(fault_record.RECORD_BYTES)
        self._clear_record()

        # The lock guards these too.
        self._parameters = ctypes.create_string_buffer(_MAX_PARAMETER_BYTES)
        self._parameter_bytes = ctypes.c_size_t()
        buffer, size = ctypes.addressof(self._parameters), ctypes.addressof(self._parameter_bytes)
        self._extra = (ctypes.c_void_p * 5)(_BUFFER_POINTER, buffer, _BUFFER_SIZE, size, _END)
        words = range(buffer, buffer + _MAX_PARAMETER_BYTES, 8)
        self._each_word = (ctypes.c_void_p * len(words))(*words)
        self._scratch = StageScratch(self.pool, self._lock)
        atexit.register(self._raise_last_fault)

    def wait_for_last_mark(self) -> None:
        """Mark the end of the stream, and wait for the mark before: the queue stays busy but short."""
        self._marks.reverse()
        self.context.call(self.api.cuEventRecord, self._marks[0], self.stream)
        self.context.call(self.api.cuEventSynchronize, self._marks[1])

    def cooperative_runner(self, function: Any, compiled: CudaLaunch, blame: Blame, resident: int) -> Runner:
        """For a launch in stages, of which the GPU can hold `resident` blocks at once."""
        memory = compiled.stage_memory
        assert memory
        [((blocks, _, _), suffix)] = compiled.grids
        shape = (min(blocks, resident), 1, 1, *compiled.block, compiled.shared_bytes)
        api, call = self.api, self.context.call
        is_large = memory.work_bytes + memory.ledgers.nbytes > MOST_KEPT_BYTES

        def run(values: Sequence[Any], origin: Origin) -> None:
            driver.forks.refuse_child()
            with self._lock:
                if is_large:
                    self._scratch.idle.begin()
                work, zeros = self._scratch.reserve(memory.work_bytes, memory.ledgers.nbytes)
                words = memory.words(work, zeros, values)
                serial = self.admit(compiled.can_fault, blame, origin)
                self._parameters.raw = compiled.pack(self.record, serial, *words, values) + suffix
                self.pool.zero(work, memory.zeroed_bytes)
                call(
                    api.cuLaunchCooperativeKernel,
                    function,
                    *shape,
                    self.stream,
                    ctypes.addressof(self._each_word),
                )
                if is_large:
                    self._scratch.idle.end()

        return run

    def runner(self, function: Any, compiled: CudaLaunch, blame: Blame) -> Runner:
        extra = ctypes.addressof(self._extra)
        calls = [
            ((self._config(grid, compiled), function, 0, extra), suffix) for grid, suffix in compiled.grids
        ]
        pack, can_fault, launch = compiled.pack, compiled.can_fault, self.api.cuLaunchKernelEx
        parameters, size = self._parameters, self._parameter_bytes

        def run(values: Sequence[Any], origin: Origin) -> None:
            if driver.forks.is_child:
                driver.forks.refuse_child()
            with self._lock:
                packed = pack(self.record, self.admit(can_fault, blame, origin), values)
                for call, suffix in calls:
                    parameters.raw = whole = packed + suffix
                    size.value = len(whole)
                    # The context is nearly always current. If it is not, the driver refuses and nothing runs.
                    if launch(*call)[0]:
                        self.context.call(launch, *call)

        return run

    def _config(self, grid: tuple[int, int, int], compiled: CudaLaunch) -> Any:
        config = self.api.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = grid
        config.blockDimX, config.blockDimY, config.blockDimZ = compiled.block
        config.sharedMemBytes, config.hStream = compiled.shared_bytes, self.stream
        return config

    def wait(self) -> None:
        self.context.call(self.api.cuStreamSynchronize, self.stream)

    def order(self, first: int, second: int) -> None:
        """Make the second stream wait for the work that is queued on the first so far."""
        driver.forks.refuse_child()
        with self._lock:
            self.context.call(self.api.cuEventRecord, self._event, self.api.CUstream(first))
            self.context.call(self.api.cuStreamWaitEvent, self.api.CUstream(second), self._event, 0)

    def _read_record(self) -> fault_record.RecordedFault | None:
        record = ctypes.create_string_buffer(fault_record.RECORD_BYTES)
        self.context.call(
            self.api.cuMemcpyDtoHAsync, ctypes.addressof(record), self.record, len(record), self.stream
        )
        self.wait()
        return fault_record.read_fault(record.raw)

    def _clear_record(self) -> None:
        self.pool.zero(self.record, fault_record.RECORD_BYTES)

    def _raise_last_fault(self) -> None:
        if not driver.forks.is_child and self.may_have_faulted:
            self.synchronize()
