"""GPU memory, which is allocated and freed in the order of the device's stream."""

from __future__ import annotations

import sys
from abc import abstractmethod
from contextlib import suppress
from typing import Any

from samebits.backends.cuda import driver
from samebits.backends.gpu.memory import GpuPool, out_of_memory
from samebits.backends.protocol import Accelerator, Memory

# Blocks up to this size come in powers of two, and a few of each wait for reuse: the driver's two calls
# for a block take as long as a small launch.
_MOST_SPARE_BYTES = 1 << 20
_MOST_SPARES = 4


class MemoryPool(GpuPool):
    def __init__(self, context: driver.Context, stream: Any) -> None:
        self._context = context
        self._stream = stream
        self._api = context.api
        self._capacity = self._free_and_total()[1]
        self._spares: list[list[int]] = [[] for _ in range(_MOST_SPARE_BYTES.bit_length())]

    def block(self, device: Accelerator, nbytes: int) -> CudaMemory:
        if driver.forks.is_child:
            driver.forks.refuse_child()
        if nbytes > _MOST_SPARE_BYTES:
            return CudaMemory(device, self.allocate(nbytes), self)
        bits = (nbytes - 1).bit_length()
        spares = self._spares[bits]
        try:
            return CudaMemory(device, spares.pop(), self, None, spares)
        except IndexError:
            pass
        return CudaMemory(device, self.allocate(1 << bits), self, None, spares)

    def _free_spares(self) -> None:
        for spares in self._spares:
            with suppress(IndexError):
                while True:
                    self.free(spares.pop())

    def allocate(self, nbytes: int, purpose: str = "") -> int:
        if nbytes <= self._capacity:
            outcome = self._request(nbytes)
            if outcome[0] == driver.OUT_OF_MEMORY:
                self._reclaim()
                outcome = self._request(nbytes)
            if outcome[0] != driver.OUT_OF_MEMORY:
                return int(driver.checked(outcome))
        raise out_of_memory(nbytes, purpose, *self._free_and_total())

    def free(self, address: int, *, was_lent: bool = False) -> None:
        # A failure here has broken the context, and the next call that can raise reports it.
        if was_lent:  # another library's stream may still be using the memory
            self._context.attempt(self._api.cuCtxSynchronize)
        self._release(address)

    def zero(self, address: int, nbytes: int) -> None:
        self._context.call(self._api.cuMemsetD8Async, address, 0, nbytes, self._stream)

    def drain(self) -> None:
        self._context.attempt(self._api.cuStreamSynchronize, self._stream)

    def take_peak_bytes(self) -> tuple[int, int]:
        self._free_spares()
        self.drain()
        return self._take_peak_bytes()

    def _reclaim(self) -> None:
        super()._reclaim()
        self._free_spares()
        self.drain()

    def _free_and_total(self) -> tuple[int, int]:
        outcome = self._context.attempt(self._api.cuMemGetInfo)
        driver.checked(outcome)
        return outcome[1], outcome[2]

    @abstractmethod
    def _request(self, nbytes: int) -> Any:
        """The driver's status, and the address."""

    @abstractmethod
    def _release(self, address: int) -> None:
        """Launches that are queued may still use the memory."""

    @abstractmethod
    def _take_peak_bytes(self) -> tuple[int, int]: ...


class StreamOrderedPool(MemoryPool):
    """One of the driver's memory pools, where freeing never waits for a launch."""

    def __init__(self, context: driver.Context, stream: Any) -> None:
        super().__init__(context, stream)
        api = self._api
        properties = api.CUmemPoolProps()
        properties.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = context.ordinal
        self._handle = context.call(api.cuMemPoolCreate, properties)
        # Keep freed memory for reuse. The driver takes it back when another library runs short.
        threshold = api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        context.call(api.cuMemPoolSetAttribute, self._handle, threshold, api.cuuint64_t((1 << 64) - 1))

    def _request(self, nbytes: int) -> Any:
        return self._context.attempt(self._api.cuMemAllocFromPoolAsync, nbytes, self._handle, self._stream)

    def _release(self, address: int) -> None:
        self._context.attempt(self._api.cuMemFreeAsync, address, self._stream)

    def _reclaim(self) -> None:
        super()._reclaim()
        self._context.call(self._api.cuMemPoolTrimTo, self._handle, 0)

    def _take_peak_bytes(self) -> tuple[int, int]:
        api, names = self._api, self._api.CUmemPool_attribute
        peak, now = (
            int(self._context.call(api.cuMemPoolGetAttribute, self._handle, name))
            for name in (names.CU_MEMPOOL_ATTR_USED_MEM_HIGH, names.CU_MEMPOOL_ATTR_USED_MEM_CURRENT)
        )
        self._context.call(
            api.cuMemPoolSetAttribute, self._handle, names.CU_MEMPOOL_ATTR_USED_MEM_HIGH, api.cuuint64_t(0)
        )
        return max(peak, now), now


class PlainPool(MemoryPool):
    """For a GPU without memory pools, such as a virtual one. Freeing waits for the stream."""

    def __init__(self, context: driver.Context, stream: Any) -> None:
        super().__init__(context, stream)
        self._sizes: dict[int, int] = {}
        self._used = self._peak = 0

    def _request(self, nbytes: int) -> Any:
        status, address = outcome = self._context.attempt(self._api.cuMemAlloc, nbytes)
        if not status:
            self._sizes[int(address)] = nbytes
            self._used += nbytes
            self._peak = max(self._peak, self._used)
        return outcome

    def _release(self, address: int) -> None:
        self.drain()
        self._used -= self._sizes.pop(address)
        self._context.attempt(self._api.cuMemFree, address)

    def _take_peak_bytes(self) -> tuple[int, int]:
        peak, self._peak = self._peak, self._used
        return peak, self._used


class CudaMemory(Memory):
    """Memory of the pool or, with an `owner`, of another library."""

    __slots__ = ("_owner", "_pool", "_spares", "was_lent")

    def __init__(
        self,
        device: Accelerator,
        address: int,
        pool: MemoryPool,
        owner: object = None,
        spares: list[int] | None = None,
    ) -> None:
        self.device, self.address = device, address  # `super` would add a tenth to an operator's cost
        self.was_lent = False
        self._pool = pool
        self._owner = owner
        self._spares = spares

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:  # globals may be gone by then
        if is_finalizing() or driver.forks.is_child:
            return
        if self._spares is not None and len(self._spares) < _MOST_SPARES and not self.was_lent:
            self._spares.append(self.address)
        elif self._owner is None:
            self._pool.free(self.address, was_lent=self.was_lent)
        else:
            self._pool.drain()  # the owner may reuse the memory at once
