"""A GPU's memory as its queue needs it: a pool, and the scratch memory that launches in stages share."""

from __future__ import annotations

import gc
from abc import ABC, abstractmethod
from collections.abc import Callable

from samebits.backends.idle import IdleRelease
from samebits.errors import DeviceError
from samebits.locking import Lock
from samebits.source import caller_span


class GpuPool(ABC):
    """Memory that is allocated and freed in the order of a queue."""

    on_shortage: Callable[[], None] | None = None  # gives back memory that is only kept for reuse

    @abstractmethod
    def allocate(self, nbytes: int, purpose: str = "") -> int: ...

    @abstractmethod
    def free(self, address: int) -> None:
        """Launches that are queued may still use the memory."""

    @abstractmethod
    def zero(self, address: int, nbytes: int) -> None: ...

    @abstractmethod
    def take_peak_bytes(self) -> tuple[int, int]:
        """The most bytes in use since the last call, and those in use now."""

    def _reclaim(self) -> None:
        """Free what can be freed, before an allocation is tried again."""
        if self.on_shortage:
            self.on_shortage()
        gc.collect()  # arrays in reference cycles


def out_of_memory(nbytes: int, purpose: str, free: int, total: int) -> DeviceError:
    needed = f"{nbytes:,} bytes are needed{purpose and ' for '}{purpose}"
    why = f"the GPU is out of memory: {needed}, and {free:,} of its {total:,} are free"
    return DeviceError(why, caller_span(), "free other arrays, or work in smaller pieces")


class _Region:
    """Memory that launches reuse, and that is zero when it has grown."""

    def __init__(self, pool: GpuPool, purpose: str) -> None:
        self._pool = pool
        self._purpose = purpose
        self.address = self.size = 0

    def grow(self, size: int) -> None:
        if size > self.size:
            self.release()
            address = self._pool.allocate(size, self._purpose)
            self._pool.zero(address, size)
            self.address, self.size = address, size

    def release(self) -> None:
        address, size, self.address, self.size = self.address, self.size, 0, 0
        if size:
            self._pool.free(address)


class StageScratch:
    """Work memory and ledgers, used under the queue's `lock`. A large use tells `idle` of itself."""

    def __init__(self, pool: GpuPool, lock: Lock) -> None:
        self._pool, self._lock = pool, lock
        self._work = _Region(pool, "the values that outlive a grid sync")
        self._ledgers = _Region(pool, "exact sums")  # launches leave it all zeros
        self.version = 0  # changes whenever an address may
        pool.on_shortage = self.release
        self.idle = IdleRelease(lock, self.release)

    def holds(self, work_bytes: int, ledger_bytes: int) -> bool:
        return self._work.size >= work_bytes and self._ledgers.size >= ledger_bytes

    def reserve(self, work_bytes: int, ledger_bytes: int) -> tuple[int, int]:
        if not self.holds(work_bytes, ledger_bytes):
            self.version += 1
            self._pool.on_shortage = None  # or growing one region could release the other
            try:
                self._work.grow(work_bytes)
                self._ledgers.grow(ledger_bytes)
            finally:
                self._pool.on_shortage = self.release
        return self._work.address, self._ledgers.address

    def release(self) -> None:
        with self._lock:
            self.version += 1
            self._ledgers.release()
            self._work.release()
