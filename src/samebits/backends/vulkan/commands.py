"""Commands that run in order. They are recorded into batches, since a submission costs as much as several.

A batch is submitted when someone waits, or when it holds enough work. It never holds much, because a desktop
resets a GPU that spends about two seconds on one. Every method needs the queue's lock.
"""

from __future__ import annotations

import ctypes
import operator
import time
from itertools import starmap
from typing import Any, NamedTuple

from samebits.backends.gpu.launches import Triple
from samebits.backends.vulkan import driver
from samebits.backends.vulkan.logical import FOR_ARGUMENTS, LogicalDevice

MOST_PLACED_BYTES = 1 << 16

_BATCHES = 8  # with one more, the host waits for the oldest
_ROOM_BYTES = 2 * MOST_PLACED_BYTES  # of each batch, for data that its commands read
_WORTH_SUBMITTING_SECONDS = 5e-4
_TRANSFER_SECONDS, _TRANSFER_SECONDS_PER_BYTE = 1e-5, 1e-11
_SPIN_SECONDS = 2e-3  # a driver's own wait sleeps, and wakes late
_WAIT_NANOSECONDS = 50_000_000  # between two chances for Ctrl-C
_STALL_SECONDS = 0.5


class Place(NamedTuple):
    """Where some bytes lie, as a transfer needs to know it."""

    buffer: Any
    offset: int


class Commands:
    """Batches are numbered from 1, and a timeline semaphore counts those that have ended."""

    def __init__(self, logical: LogicalDevice) -> None:
        vk = self._vk = logical.vk
        ffi, lib = vk.ffi, vk.lib
        self._lib, self._device, self._layout = lib, logical.handle, logical.layout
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
        self._region = driver.new("BufferCopy")

        stages = lib.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | lib.VK_PIPELINE_STAGE_TRANSFER_BIT
        writes = lib.VK_ACCESS_SHADER_WRITE_BIT | lib.VK_ACCESS_TRANSFER_WRITE_BIT

        def barrier(stage: int, accesses: int) -> tuple[Any, ...]:
            memory = driver.new("MemoryBarrier", srcAccessMask=writes, dstAccessMask=accesses)
            return stages, stage, 0, 1, memory, 0, ffi.NULL, 0, ffi.NULL

        shading = lib.VK_ACCESS_SHADER_READ_BIT | lib.VK_ACCESS_SHADER_WRITE_BIT
        self._before_dispatch = barrier(lib.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, shading)
        self._before_indirect = barrier(
            lib.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | lib.VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT,
            shading | lib.VK_ACCESS_INDIRECT_COMMAND_READ_BIT,
        )
        self._before_transfer = barrier(
            lib.VK_PIPELINE_STAGE_TRANSFER_BIT,
            lib.VK_ACCESS_TRANSFER_READ_BIT | lib.VK_ACCESS_TRANSFER_WRITE_BIT,
        )
        self._before_host = barrier(lib.VK_PIPELINE_STAGE_HOST_BIT, lib.VK_ACCESS_HOST_READ_BIT)
        self._bind_point, self._stage = lib.VK_PIPELINE_BIND_POINT_COMPUTE, lib.VK_SHADER_STAGE_COMPUTE_BIT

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
            driver.refuse_if_forked()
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
        driver.refuse_if_forked()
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

    def place(self, data: bytes | int, nbytes: int) -> tuple[int, Place]:
        """Copy bytes, or those at a host's address, to where the next command alone can read them."""
        if self._placed + nbytes > _ROOM_BYTES:
            self.submit()
        if not self._open:
            self._begin()
        offset = self.submitted % _BATCHES * _ROOM_BYTES + self._placed
        self._placed += nbytes + 63 & -64
        ctypes.memmove(self._rooms.host_address + offset, data, nbytes)
        return self._rooms.address + offset, Place(self._rooms.handle, offset)

    def dispatch(
        self, pipeline: Any, pushed: bytes, grid: Triple | Place, seconds: float, overlaps: bool = False
    ) -> None:
        """The GPU reads a grid that is given by its place. One that `overlaps` waits for nothing more."""
        lib, commands = self._lib, self._open or self._begin()
        is_indirect = type(grid) is Place
        if not overlaps:
            lib.vkCmdPipelineBarrier(
                commands, *(self._before_indirect if is_indirect else self._before_dispatch)
            )
        lib.vkCmdBindPipeline(commands, self._bind_point, pipeline)
        lib.vkCmdPushConstants(commands, self._layout, self._stage, 0, len(pushed), pushed)
        (lib.vkCmdDispatchIndirect if is_indirect else lib.vkCmdDispatch)(commands, *grid)
        self._count_work(seconds)

    def copy(self, target: Place, source: Place, nbytes: int, *, for_host: bool = False) -> None:
        lib, commands, region = self._lib, self._open or self._begin(), self._region
        region.srcOffset, region.dstOffset, region.size = source.offset, target.offset, nbytes
        lib.vkCmdPipelineBarrier(commands, *self._before_transfer)
        lib.vkCmdCopyBuffer(commands, source.buffer, target.buffer, 1, region)
        if for_host:
            lib.vkCmdPipelineBarrier(commands, *self._before_host)
        self._count_work(_TRANSFER_SECONDS + _TRANSFER_SECONDS_PER_BYTE * nbytes)

    def clear(self, target: Place, nbytes: int) -> None:
        """Whole words of four bytes."""
        commands = self._open or self._begin()
        self._lib.vkCmdPipelineBarrier(commands, *self._before_transfer)
        self._lib.vkCmdFillBuffer(commands, *target, nbytes, 0)
        self._count_work(_TRANSFER_SECONDS + _TRANSFER_SECONDS_PER_BYTE * nbytes)
