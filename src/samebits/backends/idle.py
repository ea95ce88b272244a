"""Give large scratch memory back once it is idle.

Fresh memory costs about as much as one pass over it, which a loop should not pay at every step. So memory
goes back at once after a lone use, and otherwise a second after the last of a series.
"""

from __future__ import annotations

import math
import threading
import time
import weakref
from collections.abc import Callable

from samebits.locking import Lock

MOST_KEPT_BYTES = 1 << 25  # smaller scratch memory stays for reuse

_PAUSE_SECONDS = 1.0


class IdleRelease:
    """A use holds `lock` from `begin` to `end`. `release` runs under it too, and must be a bound method."""

    def __init__(self, lock: Lock, release: Callable[[], None]) -> None:
        self._lock = lock
        self._release = weakref.WeakMethod(release)  # its owner's memory must go as soon as the owner does
        self._last_end = -math.inf
        self._is_in_series = False
        self._waiter: threading.Thread | None = None

    def begin(self) -> None:
        self._is_in_series = time.monotonic() < self._last_end + _PAUSE_SECONDS

    def end(self) -> None:
        self._last_end = time.monotonic()
        if not self._is_in_series:
            self._release_now()
        elif not self.release_later():
            self._release_now()

    def release_later(self) -> bool:
        """Release after a pause. It needs no lock, and says whether there is a thread to do that."""
        self._last_end = time.monotonic()
        if not (self._waiter and self._waiter.is_alive()):
            waiter = self._waiter = threading.Thread(target=self._wait, name="samebits-idle", daemon=True)
            try:
                waiter.start()
            except RuntimeError:  # Python is exiting, or has run out of threads
                return False
        return True

    def _wait(self) -> None:
        while True:
            time.sleep(max(self._last_end + _PAUSE_SECONDS - time.monotonic(), 0))
            with self._lock:
                if time.monotonic() >= self._last_end + _PAUSE_SECONDS:
                    self._waiter = None
                    self._release_now()
                    return

    def _release_now(self) -> None:
        if release := self._release():
            release()
