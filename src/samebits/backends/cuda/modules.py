"""Load PTX into a GPU's context."""

from __future__ import annotations

import weakref
from typing import Any

from samebits.backends.cuda import driver
from samebits.backends.cuda.queue import Queue
from samebits.errors import DeviceError
from samebits.source import caller_span

_DEFAULT_SHARED_LIMIT = 48 * 1024
_LOG_BYTES = 4096


class Function:
    """A kernel that can be launched by its `handle`, for as long as this object lives."""

    def __init__(self, queue: Queue, ptx: str, symbol: str, shared_bytes: int) -> None:
        api, context = queue.api, queue.context
        log = bytearray(_LOG_BYTES)
        options = [
            api.CUjit_option.CU_JIT_ERROR_LOG_BUFFER,
            api.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ]
        image = ptx.encode() + b"\0"
        outcome = context.attempt(api.cuModuleLoadDataEx, image, len(options), options, [log, len(log)])
        if outcome[0] and log[0]:
            complaint = log.partition(b"\0")[0].decode(errors="replace")
            fix = "update NVIDIA's driver; if that does not help, this is a bug in samebits"
            raise DeviceError(f"the CUDA driver rejected the kernel: {complaint}", caller_span(), fix)
        module = driver.checked(outcome)
        weakref.finalize(self, _unload, queue, module).atexit = False
        self.handle = context.call(api.cuModuleGetFunction, module, symbol.encode())
        if shared_bytes > _DEFAULT_SHARED_LIMIT:
            limit = api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            context.call(api.cuFuncSetAttribute, self.handle, limit, shared_bytes)


def _unload(queue: Queue, module: Any) -> None:
    if not driver.forks.is_child:
        queue.pool.drain()  # a launch of it may still be queued
        queue.context.attempt(queue.api.cuModuleUnload, module)
