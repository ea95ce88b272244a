"""The memory that launches work in. Each Python thread keeps its own, and reuses it."""

from __future__ import annotations

import ctypes
import mmap
import sys
import threading
from contextlib import suppress

from samebits.errors import DeviceError
from samebits.source import caller_span

# A ledger is mostly never touched, so it need not be backed by memory or swap.
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0
# Dense use of a region up to this size gains from huge pages; sparse use of a larger one would bloat.
_MOST_HUGE_BYTES = 1 << 29
_LEAST_HUGE_BYTES = 1 << 22


class Pages:
    """Pages that are zero when first handed out."""

    size = address = 0

    def __init__(self, purpose: str) -> None:
        self._purpose = purpose

    def at_least(self, size: int) -> int:
        if size > self.size:
            try:
                self._pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
            except (OSError, OverflowError):
                why = (
                    f"the launch needs {size:,} bytes for {self._purpose}, which this machine cannot provide"
                )
                raise DeviceError(why, caller_span(), "work in smaller pieces") from None
            if _LEAST_HUGE_BYTES <= size <= _MOST_HUGE_BYTES and sys.platform == "linux":
                with suppress(OSError):  # only a hint
                    self._pages.madvise(mmap.MADV_HUGEPAGE)
            self.size, self.address = size, ctypes.addressof(ctypes.c_char.from_buffer(self._pages))
        return self.address

    def forget(self) -> None:
        """Make all of it zero again."""
        if self.size and sys.platform == "linux":
            self._pages.madvise(mmap.MADV_DONTNEED)
        else:
            ctypes.memset(self.address, 0, self.size)


class _Own(threading.local):
    def __init__(self) -> None:
        self.arenas = Pages("shared and local memory")
        self.work = Pages("the values that outlive a grid sync")
        self.ledgers = Pages("exact sums")  # launches leave it all zeros


own = _Own()
