"""Write commands into a command buffer, each behind a barrier, so that they run in order."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cache
from typing import Any, NamedTuple

from samebits.backends.gpu.launches import Triple
from samebits.backends.vulkan import driver
from samebits.backends.vulkan.logical import LogicalDevice

_TRANSFER_SECONDS, _TRANSFER_SECONDS_PER_BYTE = 1e-5, 1e-11


class Place(NamedTuple):
    """Where some bytes lie, as a transfer needs to know it."""

    buffer: Any
    offset: int


class _Barriers(NamedTuple):
    """The arguments of a barrier between all earlier commands and one kind of later one."""

    dispatch: tuple[Any, ...]
    transfer: tuple[Any, ...]
    either: tuple[Any, ...]
    reading_grids: tuple[Any, ...]
    host: tuple[Any, ...]


@cache
def _barriers() -> _Barriers:
    lib, null = driver.api().lib, driver.api().ffi.NULL
    compute, transfer = lib.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, lib.VK_PIPELINE_STAGE_TRANSFER_BIT
    writes = lib.VK_ACCESS_SHADER_WRITE_BIT | lib.VK_ACCESS_TRANSFER_WRITE_BIT
    shading = lib.VK_ACCESS_SHADER_READ_BIT | lib.VK_ACCESS_SHADER_WRITE_BIT

    def before(stages: int, accesses: int) -> tuple[Any, ...]:
        memory = driver.new("MemoryBarrier", srcAccessMask=writes, dstAccessMask=accesses)
        return compute | transfer, stages, 0, 1, memory, 0, null, 0, null

    moving = lib.VK_ACCESS_TRANSFER_READ_BIT | lib.VK_ACCESS_TRANSFER_WRITE_BIT
    return _Barriers(
        before(compute, shading),
        before(transfer, moving),
        before(compute | transfer, shading | moving),
        before(lib.VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT, lib.VK_ACCESS_INDIRECT_COMMAND_READ_BIT),
        before(lib.VK_PIPELINE_STAGE_HOST_BIT, lib.VK_ACCESS_HOST_READ_BIT),
    )


class Encoder(ABC):
    """Every method needs the queue's lock."""

    def __init__(self, logical: LogicalDevice) -> None:
        lib = self._lib = logical.vk.lib
        self._layout, self._before = logical.layout, _barriers()
        self._bind_point, self._stages = lib.VK_PIPELINE_BIND_POINT_COMPUTE, lib.VK_SHADER_STAGE_COMPUTE_BIT

    @abstractmethod
    def _buffer(self) -> Any:
        """The command buffer for the next command."""

    @abstractmethod
    def _count_work(self, seconds: float) -> None:
        """Follows each command, with a guess at its time."""

    @abstractmethod
    def place(self, data: bytes) -> int:
        """Put bytes where the next dispatch can read them, and give their address."""

    def dispatch(
        self, pipeline: Any, pushed: bytes, grid: Triple | Place, seconds: float, overlaps: bool = False
    ) -> None:
        """The GPU reads a grid that is given by its place. One that `overlaps` waits for nothing more."""
        lib, buffer = self._lib, self._buffer()
        if not overlaps:
            lib.vkCmdPipelineBarrier(buffer, *self._before.dispatch)
        lib.vkCmdBindPipeline(buffer, self._bind_point, pipeline)
        lib.vkCmdPushConstants(buffer, self._layout, self._stages, 0, len(pushed), pushed)
        (lib.vkCmdDispatchIndirect if type(grid) is Place else lib.vkCmdDispatch)(buffer, *grid)
        self._count_work(seconds)

    def publish_grids(self) -> None:
        """Let later dispatches read the grids that have been written."""
        self._lib.vkCmdPipelineBarrier(self._buffer(), *self._before.reading_grids)

    def _transfer(self, command: Any, args: tuple[Any, ...], nbytes: int, for_host: bool = False) -> None:
        buffer = self._buffer()
        self._lib.vkCmdPipelineBarrier(buffer, *self._before.transfer)
        command(buffer, *args)
        if for_host:
            self._lib.vkCmdPipelineBarrier(buffer, *self._before.host)
        self._count_work(_TRANSFER_SECONDS + _TRANSFER_SECONDS_PER_BYTE * nbytes)

    def copy(self, target: Place, source: Place, nbytes: int, *, for_host: bool = False) -> None:
        regions = [(source.offset, target.offset, nbytes)]
        self._transfer(
            self._lib.vkCmdCopyBuffer, (source.buffer, target.buffer, 1, regions), nbytes, for_host
        )

    def write(self, target: Place, data: bytes) -> None:
        """A few whole words of four bytes."""
        self._transfer(self._lib.vkCmdUpdateBuffer, (*target, len(data), data), len(data))

    def clear(self, target: Place, nbytes: int) -> None:
        """Whole words of four bytes."""
        self._transfer(self._lib.vkCmdFillBuffer, (*target, nbytes, 0), nbytes)
