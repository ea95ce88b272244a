"""The user's locks. A call reads, runs and writes at three moments, so it holds them through all three."""

from __future__ import annotations

import _thread
from collections.abc import Collection
from typing import Any

from samebits.tracing.core.state import current
from samebits.tracing.python.models.calls import model


def _enter(lock: Any) -> bool:
    trace = current()
    trace.locks.add(trace.heap.fixed(lock))
    return True


for _kind in (_thread.LockType, _thread.RLock):
    model(_kind.__enter__)(_enter)
    model(_kind.__exit__)(lambda *args: None)


class Held(list[Any]):
    """The locks that one call holds."""

    def take(self, locks: Collection[Any]) -> bool:
        """Whether any was new. It never waits for one while it holds another, so it cannot deadlock."""
        if not locks or all(lock in self for lock in locks):
            return False
        wanted = [*self, *(lock for lock in locks if lock not in self)]
        while len(self) < len(wanted):
            lock = wanted[len(self)]
            if lock.acquire(blocking=not self):
                self.append(lock)
            else:
                self._release()
                wanted.insert(0, wanted.pop(wanted.index(lock)))
        return True

    def __enter__(self) -> Held:
        return self

    def __exit__(self, *error: object) -> None:
        self._release()

    def _release(self) -> None:
        while self:
            self.pop().release()
