"""GPU memory: blocks that are cut from a few large buffers, by best fit.

Commands run in order, so a block can be reused as soon as it is freed. Only giving a buffer back to the
driver has to wait. That happens once it has been idle for a second, or to make room.
"""

from __future__ import annotations

import sys
from bisect import bisect_left, bisect_right, insort
from collections import deque
from contextlib import suppress
from typing import Any

from samebits.backends.gpu.memory import GpuPool, out_of_memory
from samebits.backends.idle import MOST_KEPT_BYTES, IdleRelease
from samebits.backends.protocol import Accelerator, Memory
from samebits.backends.vulkan import driver
from samebits.backends.vulkan.commands import Commands
from samebits.backends.vulkan.encoder import Place
from samebits.backends.vulkan.logical import ANYWHERE, ON_DEVICE, Buffer, LogicalDevice, OutOfMemory
from samebits.errors import DeviceError
from samebits.locking import Lock
from samebits.source import caller_span

_ALIGNMENT = 256
_SHARED_BYTES = MOST_KEPT_BYTES  # of a buffer that blocks share; a larger block has one to itself
_MOST_IDLE_BYTES = 3 * _SHARED_BYTES
_PAGE_BYTES = 1 << 21
_MOST_WASTE = 1.25  # in a large block's buffer


class FreeRanges:
    """Ranges of addresses, which merge where they touch. Ctrl-C can lose a range, but never double one."""

    def __init__(self) -> None:
        self._by_size: list[tuple[int, int]] = []
        self._ends: dict[int, int] = {}  # by start
        self._starts: dict[int, int] = {}  # by end

    def add(self, start: int, end: int) -> None:
        if start in self._starts and self.remove(earlier := self._starts[start], start):
            start = earlier
        if end in self._ends and self.remove(end, later := self._ends[end]):
            end = later
        self._ends[start], self._starts[end] = end, start
        insort(self._by_size, (end - start, start))

    def remove(self, start: int, end: int) -> bool:
        """Whether exactly that range was there."""
        position = bisect_left(self._by_size, entry := (end - start, start))
        if self._by_size[position : position + 1] != [entry]:
            return False
        del self._by_size[position], self._ends[start], self._starts[end]
        return True

    def take(self, least: int, most: float) -> tuple[int, int] | None:
        """The smallest range whose size is between the two."""
        position = bisect_left(self._by_size, (least, 0))
        if position == len(self._by_size) or self._by_size[position][0] > most:
            return None
        size, start = self._by_size[position]
        self.remove(start, start + size)
        return start, start + size


class BufferPool(GpuPool):
    """`lock` is the queue's."""

    def __init__(self, logical: LogicalDevice, commands: Commands, lock: Lock) -> None:
        self._logical, self._commands, self._lock = logical, commands, lock
        self._capacity = logical.physical.memory_bytes
        self._kind = ANYWHERE if logical.physical.is_integrated else ON_DEVICE
        self._largest = min(logical.physical.largest_allocation() - _PAGE_BYTES, self._capacity)
        self._buffers: list[tuple[int, Buffer]] = []  # by address
        self._free = FreeRanges()
        self._sizes: dict[int, int] = {}  # of the blocks in use
        self._freed: deque[int] = (
            deque()
        )  # the garbage collector frees at any time, so that only notes it here
        self._used = self._peak = 0
        self._holds_much = False
        self._idle = IdleRelease(lock, self._release_idle)

    @property
    def held_bytes(self) -> int:
        return sum(buffer.size for _, buffer in self._buffers)

    def block(self, device: Accelerator, nbytes: int) -> Memory:
        return VulkanMemory(device, self.allocate(nbytes), self)

    def allocate(self, nbytes: int, purpose: str = "") -> int:
        size = nbytes + _ALIGNMENT - 1 & -_ALIGNMENT or _ALIGNMENT
        with self._lock:
            if not (found := self._find(size)) and size <= self._largest:
                self._reclaim()
                self._release_empty()
                found = self._find(size)
            if not found:
                raise self._refusal(nbytes, purpose)
            start, end = found
            if size <= _SHARED_BYTES and start + size < end:
                self._free.add(start + size, end)
                end = start + size
            self._sizes[start] = end - start
            self._used += end - start
            self._peak = max(self._peak, self._used)
        return start

    def _refusal(self, nbytes: int, purpose: str) -> DeviceError:
        if self._largest < nbytes <= self._capacity:
            why = f"{nbytes:,} bytes are needed in one piece, and the driver gives only {self._largest:,}"
            return DeviceError(why, caller_span(), f"work in smaller pieces, or {driver.OTHER_DEVICE}")
        return out_of_memory(nbytes, purpose, self._capacity - self._used, self._capacity)

    def _find(self, size: int) -> tuple[int, int] | None:
        self._take_back_freed()
        if size <= _SHARED_BYTES:
            return self._free.take(size, _SHARED_BYTES) or self._grow(_SHARED_BYTES)
        return self._free.take(size, _MOST_WASTE * size) or self._grow(size + _PAGE_BYTES - 1 & -_PAGE_BYTES)

    def _grow(self, size: int) -> tuple[int, int] | None:
        # Where the GPU shares the host's memory, a driver does not refuse until far too late.
        if self.held_bytes > 2 * self._used + 8 * _SHARED_BYTES:
            self._release_empty()
        if size > self._largest or self.held_bytes + size > self._capacity:
            return None
        try:  # the margin serves to align, and keeps the ranges of two buffers from touching
            buffer = self._logical.new_buffer(size + 2 * _ALIGNMENT, self._kind)
        except OutOfMemory:
            return None
        insort(self._buffers, (buffer.address, buffer))
        self._holds_much = self.held_bytes > _MOST_IDLE_BYTES
        return _range_of(buffer)

    def free(self, address: int) -> None:
        self._freed.append(address)
        if self._holds_much:
            self._idle.release_later()

    def _take_back_freed(self) -> None:
        while self._freed:
            size = self._sizes.pop(start := self._freed.pop())
            self._used -= size
            self._free.add(start, start + size)

    def _release_empty(self) -> None:
        """It waits for nothing if there is nothing to release."""
        self._take_back_freed()
        for entry in list(self._buffers):
            if self._free.remove(*_range_of(entry[1])):
                self._commands.wait()
                self._buffers.remove(entry)
                self._logical.destroy_buffer(entry[1])
        self._holds_much = self.held_bytes > _MOST_IDLE_BYTES

    def _release_idle(self) -> None:
        with suppress(DeviceError):  # the next call that can raise finds a lost device again
            self._release_empty()

    def take_peak_bytes(self) -> tuple[int, int]:
        with self._lock:
            self._take_back_freed()
            peak, self._peak = self._peak, self._used
            return peak, self._used

    def place_of(self, address: int) -> Place:
        """Needs the lock."""
        start, buffer = self._buffers[bisect_right(self._buffers, (address + 1,)) - 1]
        return Place(buffer.handle, address - start)

    def zero(self, address: int, nbytes: int) -> None:
        head = min(-address % 4, nbytes)
        words = nbytes - head & -4
        with self._lock:
            if words:
                self._commands.clear(self.place_of(address + head), words)
            for start, count in ((address, head), (address + head + words, nbytes - head - words)):
                if count:
                    self._commands.copy(self.place_of(start), self._commands.stage(bytes(4), 4), count)


def _range_of(buffer: Buffer) -> tuple[int, int]:
    start = buffer.address + _ALIGNMENT - 1 & -_ALIGNMENT
    return start, start + buffer.size - 2 * _ALIGNMENT


class VulkanMemory(Memory):
    __slots__ = ("_pool",)

    def __init__(self, device: Accelerator, address: int, pool: BufferPool) -> None:
        self.device, self.address, self._pool = device, address, pool

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:  # globals may be gone by then
        if not (is_finalizing() or driver.forks.is_child):
            self._pool.free(self.address)
