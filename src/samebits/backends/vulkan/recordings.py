"""Commands that are encoded once, and can then be queued many times at the cost of one."""

from __future__ import annotations

import weakref
from typing import Any

from samebits.backends.vulkan import driver
from samebits.backends.vulkan.encoder import Encoder
from samebits.backends.vulkan.queue import Queue

_MOST_DEAD = 256


class Recording(Encoder):
    """A secondary command buffer. Its pipelines and memory are its user's to keep alive."""

    def __init__(self, queue: Queue) -> None:
        super().__init__(logical := queue.logical)
        lib = self._lib
        self._queue = queue
        if logical.dead_objects > _MOST_DEAD:  # in a program that never waits
            queue.wait()
        self._handle = logical.new_secondary_buffer(owner=self)
        self._placed: list[int] = []
        weakref.finalize(self, _free, queue, self._placed).atexit = False
        self.seconds = 0.0
        inherited = driver.new("CommandBufferInheritanceInfo")
        flags = lib.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT
        info = driver.new("CommandBufferBeginInfo", flags=flags, pInheritanceInfo=inherited)
        driver.check(lib.vkBeginCommandBuffer(self._handle, info))

    def _buffer(self) -> Any:
        return self._handle

    def _count_work(self, seconds: float) -> None:
        self.seconds += seconds

    def place(self, data: bytes) -> int:
        pool = self._queue.pool
        self._placed.append(address := pool.allocate(len(data)))
        self._queue.commands.write(pool.place_of(address), data)
        return address

    def finish(self) -> None:
        """It ends with a barrier of its own, for drivers that track each command buffer by itself."""
        self._lib.vkCmdPipelineBarrier(self._handle, *self._before.either)
        driver.check(self._lib.vkEndCommandBuffer(self._handle))

    def play(self) -> None:
        self._queue.commands.execute(self._handle, self.seconds)


def _free(queue: Queue, addresses: list[int]) -> None:
    while addresses and not driver.forks.is_child:
        queue.pool.free(addresses.pop())
