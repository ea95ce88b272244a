"""Queued launches fault long after they were called. Remember enough of each to word its error."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from samebits.backends.fault_record import RecordedFault
from samebits.backends.protocol import Origin
from samebits.errors import Error
from samebits.locking import Lock

# Words a fault, given where its launch was called. The fault's serial counts from the launch's first.
Blame = Callable[[RecordedFault, Origin], Error]

# After this many launches that can fault, the queue waits and looks, so that it can forget them.
MAX_PENDING = 8192


class GpuQueue(ABC):
    """Launches that run in order and share one fault record, in which each is known by a serial number."""

    def __init__(self) -> None:
        self._lock = Lock()  # guards all below, and keeps serials in the queue's order
        self._serial = 0
        self._pending: dict[int, tuple[Blame, Origin]] = {}
        self._error: Error | None = None  # found, but not yet raised

    @abstractmethod
    def wait(self) -> None:
        """Wait for the queued work. A fault stays pending."""

    @abstractmethod
    def _read_record(self) -> RecordedFault | None:
        """Wait for the queued work, and read the fault record."""

    @abstractmethod
    def _clear_record(self) -> None: ...

    def admit(self, can_fault: bool, blame: Blame, origin: Origin) -> int:
        """The next launch's serial number. Needs the lock."""
        serial = self._serial = self._serial + 1
        if can_fault:
            if len(self._pending) >= MAX_PENDING:
                self._settle()
            self._pending[serial] = blame, origin
        return serial

    @contextmanager
    def admitted(self, can_fault: bool, blame: Blame, origin: Origin) -> Iterator[int]:
        """The serial number for work that the caller queues inside the block."""
        with self._lock:
            yield self.admit(can_fault, blame, origin)

    def reserved(self) -> Lock:
        return self._lock

    @property
    def may_have_faulted(self) -> bool:
        return bool(self._pending or self._error)

    def synchronize(self) -> None:
        with self._lock:
            self._settle()
            error, self._error = self._error, None
        if error:
            raise error

    def _settle(self) -> None:
        """Wait, and turn the fault record into an error unless an earlier one is held."""
        if not self._pending:
            self.wait()
        elif fault := self._read_record():
            first = max(serial for serial in self._pending if serial <= fault.serial)
            blame, origin = self._pending[first]
            self._error = self._error or blame(fault._replace(serial=fault.serial - first), origin)
            self._clear_record()
        self._pending.clear()
