"""The memory that launches work in, and how it is reused."""

from __future__ import annotations

import mmap
from typing import NamedTuple

import numpy as np

from samebits import system
from samebits.backends.idle import MOST_KEPT_BYTES, IdleRelease
from samebits.errors import DeviceError
from samebits.locking import Lock
from samebits.source import caller_span


def discard(scratch: np.ndarray) -> None:
    """Give the system a contiguous array's whole pages. Each byte then reads as zero, or as it was."""
    start = -(-scratch.ctypes.data // mmap.PAGESIZE) * mmap.PAGESIZE
    stop = (scratch.ctypes.data + scratch.nbytes) // mmap.PAGESIZE * mmap.PAGESIZE
    if start < stop:
        system.release_pages(start, stop - start)


class Needs(NamedTuple):
    """The bytes for each purpose."""

    arenas: int
    work: int
    ledgers: int
    is_sparse: bool  # so few updates reach the ledgers that huge pages would bloat them

    @property
    def total(self) -> int:
        return self.arenas + self.work + self.ledgers


class Pages:
    """Pages that are zero when first handed out."""

    size = address = 0

    def __init__(self, purpose: str) -> None:
        self._purpose = purpose
        self.bytes = np.empty(0, np.uint8)

    def grow(self, size: int, *, is_sparse: bool = False) -> None:
        if size <= self.size:
            return
        try:
            pages = system.zeroed_pages(size, is_sparse=is_sparse)
        except (OSError, OverflowError):
            why = f"the launch needs {size:,} bytes for {self._purpose}, which this machine cannot provide"
            raise DeviceError(why, caller_span(), "work in smaller pieces") from None
        self.bytes = np.frombuffer(pages, np.uint8)
        self.size, self.address = size, self.bytes.ctypes.data


class Workspace:
    """Serves one launch at a time. A launch that runs to its end leaves the ledgers all zeros."""

    def __init__(self) -> None:
        self.arenas = Pages("shared and local memory")
        self.work = Pages("the values that outlive a grid sync")
        self.ledgers = Pages("exact sums")
        self._needs: Needs | None = None  # the latest that it has met

    def reserve(self, needs: Needs) -> None:
        if needs is not self._needs:
            self.arenas.grow(needs.arenas)
            self.work.grow(needs.work)
            self.ledgers.grow(needs.ledgers, is_sparse=needs.is_sparse)
            self._needs = needs


class Spares:
    """Workspaces that no launch is using. One whose launch was cut short is never put back."""

    def __init__(self) -> None:
        self._spaces: list[Workspace] = []

    def take(self) -> Workspace:
        try:
            return self._spaces.pop()
        except IndexError:
            return Workspace()

    def put_back(self, space: Workspace) -> None:
        self._spaces.append(space)


class _LargeSpares(Spares):
    def __init__(self) -> None:
        super().__init__()
        self._lock = Lock()
        self._idle = IdleRelease(self._lock, self._drop)

    def take(self) -> Workspace:
        with self._lock:
            self._idle.begin()
            return super().take()

    def put_back(self, space: Workspace) -> None:
        with self._lock:
            super().put_back(space)
            self._idle.end()

    def _drop(self) -> None:
        self._spaces.clear()


_small, _large = Spares(), _LargeSpares()


def spares_for(needs: Needs) -> Spares:
    return _small if needs.total <= MOST_KEPT_BYTES else _large
