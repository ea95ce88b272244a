"""The queue's commands. They are gathered into batches, since a submission costs as much as several.

A batch is submitted when someone waits, or when it holds enough work. It never holds much, because a desktop
resets a GPU that spends about two seconds on one.
"""

from __future__ import annotations

import ctypes
import operator
import time
from itertools import starmap
from typing import Any

from samebits.backends.vulkan import driver
from samebits.backends.vulkan.encoder import Encoder, Place
from samebits.backends.vulkan.logical import FOR_ARGUMENTS, LogicalDevice

MOST_PLACED_BYTES = 1 << 16

_BATCHES = 8  # with one more, the host waits for the oldest
_ROOM_BYTES = 2 * MOST_PLACED_BYTES  # of each batch, for data that its commands read
_WORTH_SUBMITTING_SECONDS = 1e-3
_SPIN_SECONDS = 2e-3  # a driver's own wait sleeps, and wakes late
_WAIT_NANOSECONDS = 50_000_000  # between two chances for Ctrl-C
_STALL_SECONDS = 0.5


class Commands(Encoder):
    """Batches are numbered from 1, and a timeline semaphore counts those that have ended."""

    def __init__(self, logical: LogicalDevice) -> None:
        super().__init__(logical)
        vk = self._vk = logical.vk
        ffi, lib = vk.ffi, vk.lib
        self._device = logical.handle
        self.stalls = 0  # how many waits have been far longer than any batch should be
        self.submitted = self._ended = 0
        self._spin_seconds = 0 if logical.physical.is_software else _SPIN_SECONDS  # which needs the core
        self._open: Any = None  # the command buffer that is being recorded
        self._seconds = 0.0  # of work in it
        self._placed = 0  # bytes of its room

        queue = ffi.new("VkQueue *")
        lib.vkGetDeviceQueue(self._device, logical.queue_family, 0, queue)
        self._queue = queue[0]
        self._pools = [
            logical.create("CommandPool", queueFamilyIndex=logical.queue_family) for _ in range(_BATCHES)
        ]
        self._buffers = ffi.new("VkCommandBuffer[]", _BATCHES)
        for number, pool in enumerate(self._pools):
            info = driver.new("CommandBufferAllocateInfo", commandPool=pool, commandBufferCount=1)
            driver.check(lib.vkAllocateCommandBuffers(self._device, info, self._buffers + number))
        self._rooms = logical.new_buffer(_BATCHES * _ROOM_BYTES, FOR_ARGUMENTS)

        timeline = driver.new("SemaphoreTypeCreateInfo", semaphoreType=lib.VK_SEMAPHORE_TYPE_TIMELINE)
        semaphore = self._semaphore = ffi.new("VkSemaphore *", logical.create("Semaphore", pNext=timeline))
        count = self._count = ffi.new("uint64_t *")
        self._signal = driver.new(
            "TimelineSemaphoreSubmitInfo", signalSemaphoreValueCount=1, pSignalSemaphoreValues=count
        )
        self._submission = driver.new(
            "SubmitInfo",
            pNext=self._signal,
            commandBufferCount=1,
            signalSemaphoreCount=1,
            pSignalSemaphores=semaphore,
        )
        self._waiting = driver.new(
            "SemaphoreWaitInfo", semaphoreCount=1, pSemaphores=semaphore, pValues=count
        )
        self._beginning = driver.new(
            "CommandBufferBeginInfo", flags=lib.VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT
        )

    def _buffer(self) -> Any:
        return self._open or self._begin()

    def _begin(self) -> Any:
        number = self.submitted % _BATCHES
        self.wait_for(self.submitted + 1 - _BATCHES)
        driver.check(self._lib.vkResetCommandPool(self._device, self._pools[number], 0))
        driver.check(self._lib.vkBeginCommandBuffer(self._buffers[number], self._beginning))
        self._seconds, self._placed, self._open = 0.0, 0, self._buffers[number]
        return self._open

    def submit(self) -> int:
        """The number of the batch that ends all commands so far."""
        if self._open:
            driver.forks.refuse_child()
            self._submission.pCommandBuffers = self._buffers + self.submitted % _BATCHES
            self._count[0] = self.submitted + 1
            ending = self._lib.vkEndCommandBuffer, self._open
            sending = self._lib.vkQueueSubmit, self._queue, 1, self._submission, self._vk.ffi.NULL
            calls = starmap(operator.call, (ending, sending))
            # Python handles no signal between these two lines, nor inside the second.
            self._open, self.submitted = None, self.submitted + 1
            ended, sent = calls
            driver.check(ended or sent)
        return self.submitted

    def wait_for(self, batch: int) -> None:
        if batch <= self._ended:
            return
        driver.forks.refuse_child()
        self._count[0], start = batch, time.perf_counter()
        patience = 0
        while (status := self._lib.vkWaitSemaphores(self._device, self._waiting, patience)) == driver.TIMEOUT:
            patience = _WAIT_NANOSECONDS * (time.perf_counter() - start > self._spin_seconds)
        driver.check(status)
        self.stalls += time.perf_counter() - start > _STALL_SECONDS
        self._ended = batch

    def wait(self) -> None:
        self.wait_for(self.submit())

    def _count_work(self, seconds: float) -> None:
        self._seconds += seconds
        if self._seconds >= _WORTH_SUBMITTING_SECONDS:
            self.submit()

    def place(self, data: bytes) -> int:
        return self._rooms.address + self.stage(data, len(data)).offset

    def stage(self, data: bytes | int, nbytes: int) -> Place:
        """Copy bytes, or those at a host's address, to where the next command alone can read them."""
        if self._placed + nbytes > _ROOM_BYTES:
            self.submit()
        self._buffer()
        offset = self.submitted % _BATCHES * _ROOM_BYTES + self._placed
        self._placed += nbytes + 63 & -64
        ctypes.memmove(self._rooms.host_address + offset, data, nbytes)
        return Place(self._rooms.handle, offset)

    def execute(self, secondary: Any, seconds: float) -> None:
        """A secondary buffer's own first barrier is not trusted to wait for the dispatch before it."""
        buffer = self._buffer()
        self._lib.vkCmdPipelineBarrier(buffer, *self._before.either)
        self._lib.vkCmdExecuteCommands(buffer, 1, [secondary])
        self._count_work(seconds)
