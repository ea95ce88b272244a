"""A GPU's queue: its commands, its memory and its faults, and copies to and from the host."""

from __future__ import annotations

import atexit
import ctypes
import struct
from collections.abc import Callable

from samebits.backends.fault_record import RecordedFault
from samebits.backends.gpu.memory import StageScratch
from samebits.backends.gpu.queue import Blame, GpuQueue
from samebits.backends.protocol import Origin
from samebits.backends.vulkan import driver
from samebits.backends.vulkan.commands import MOST_PLACED_BYTES, Commands
from samebits.backends.vulkan.encoder import Place
from samebits.backends.vulkan.logical import FOR_STAGING, LogicalDevice
from samebits.backends.vulkan.memory import BufferPool
from samebits.backends.vulkan.physical import PhysicalDevice
from samebits.passes.gpu.fault_reports import RECORD_BYTES, REPORT, REPORT_END

# Copies pass through the two halves of a staging buffer in turn, so that the host and the GPU work at once.
_HALF_BYTES = 1 << 22


class Queue(GpuQueue):
    def __init__(self, physical: PhysicalDevice) -> None:
        super().__init__()
        self.logical = LogicalDevice(physical)
        self.commands = Commands(self.logical)
        self.pool = BufferPool(self.logical, self.commands, self._lock)
        self.scratch = StageScratch(self.pool, self._lock)
        self._staging = self.logical.new_buffer(2 * _HALF_BYTES, FOR_STAGING)
        self.record = self.pool.allocate(RECORD_BYTES + 8)
        self._serial_base = self.pool.place_of(self.record + RECORD_BYTES)
        self._is_watched = False
        self._is_spent = False  # the record holds a fault that has been read
        self._clear_record()
        atexit.register(self._finish)

    @staticmethod
    def recorded_serial(number: int) -> int:
        """What stands for a serial in a recording, where a launch is only the `number`-th that can fault."""
        return ~number % (1 << 64)

    def admit_recorded(self, count: int, blame: Blame, origin: Origin) -> None:
        """As `admit`, for so many launches of the recording that is played next."""
        first = self.admit(True, blame, origin)
        self._serial += count - 1
        self.commands.write(self._serial_base, first.to_bytes(8, "little"))

    def wait(self) -> None:
        with self._lock:
            self.commands.wait()
            self.logical.destroy_dead_objects()

    def upload(self, address: int, host_address: int, nbytes: int) -> None:
        commands, staging = self.commands, self._staging
        with self._lock:
            if nbytes <= MOST_PLACED_BYTES:
                commands.copy(self.pool.place_of(address), commands.stage(host_address, nbytes), nbytes)
                return
            readers = [commands.submit()] * 2  # of each half: the batch that last used it
            for start, half, count in _pieces(nbytes):
                commands.wait_for(readers.pop(0))
                ctypes.memmove(staging.host_address + half, host_address + start, count)
                commands.copy(self.pool.place_of(address + start), Place(staging.handle, half), count)
                readers.append(commands.submit())

    def download(self, host_address: int, address: int, nbytes: int) -> None:
        commands, staging, pieces = self.commands, self._staging, _pieces(nbytes)

        def request(start: int, half: int, count: int) -> int:
            commands.copy(
                Place(staging.handle, half), self.pool.place_of(address + start), count, for_host=True
            )
            return commands.submit()

        with self._lock:
            writers = [request(*piece) for piece in pieces[:2]]
            for number, (start, half, count) in enumerate(pieces):
                commands.wait_for(writers[number])
                ctypes.memmove(host_address + start, staging.host_address + half, count)
                writers += [request(*piece) for piece in pieces[number + 2 : number + 3]]
            self.logical.destroy_dead_objects()

    def read(self, address: int, nbytes: int) -> bytes:
        copy = ctypes.create_string_buffer(nbytes)
        self.download(ctypes.addressof(copy), address, nbytes)
        return copy.raw

    def copy(self, target: int, source: int, nbytes: int) -> None:
        with self._lock:
            self.commands.copy(self.pool.place_of(target), self.pool.place_of(source), nbytes)

    def watch(self, work: Callable[[], None]) -> None:
        """Queue work for which the record shows its own faults alone, until its end. Needs the lock."""
        if self._pending:
            self._settle()
        try:
            self._is_watched = True
            work()
        finally:
            self._is_watched = False
            if self._is_spent:
                self._clear_record()

    def has_faulted(self) -> bool:
        """Whether the work that is being watched has."""
        return any(self.read(self.record, 8))

    def _read_record(self) -> RecordedFault | None:
        record = self.read(self.record, 4 * REPORT_END)
        if self._is_spent or not (serial := int.from_bytes(record[:8], "little")):
            return None
        report = record[4 * REPORT :: 4]  # without the tickets
        thread, site, *operands = struct.unpack(f"<{len(report) // 8}q", report)
        return RecordedFault(serial, thread, site, tuple(operands))

    def _clear_record(self) -> None:
        if not self._is_watched:
            self.pool.zero(self.record, RECORD_BYTES)
        self._is_spent = self._is_watched

    def _finish(self) -> None:
        """A driver can crash if it is unloaded while it works."""
        if not driver.forks.is_child:
            self.synchronize()


def _pieces(nbytes: int) -> list[tuple[int, int, int]]:
    """Each one's start, its offset in the staging buffer, and its size."""
    return [
        (start, start % (2 * _HALF_BYTES), min(nbytes - start, _HALF_BYTES))
        for start in range(0, nbytes, _HALF_BYTES)
    ]
