"""End a launch with an error before the system runs out of memory and kills the process.

How much of its scratch memory a launch touches depends on its data, so it cannot be refused beforehand.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import lru_cache

from samebits.backends.cpu.pool import WorkerPool
from samebits.system.limits import available_bytes

# A launch that could touch more than this is stopped when less than this is left.
RESERVE_BYTES = 1 << 28

_POLL_SECONDS = 0.005


@lru_cache(maxsize=1)
def _recently_available(tick: int) -> float:
    return available_bytes()


def watched(pool: WorkerPool, most_bytes: int) -> AbstractContextManager[None]:
    """For this thread's launches, which touch at most so much scratch memory."""
    is_safe = most_bytes + RESERVE_BYTES < _recently_available(int(10 * time.monotonic()))
    return nullcontext() if is_safe else _watching(pool)


@contextmanager
def _watching(pool: WorkerPool) -> Iterator[None]:
    launcher, has_ended = threading.get_ident(), threading.Event()

    def watch() -> None:
        while not has_ended.wait(_POLL_SECONDS):
            if available_bytes() < RESERVE_BYTES:
                with pool.starving(launcher):
                    has_ended.wait()

    watcher = threading.Thread(target=watch, name="samebits-memory", daemon=True)
    try:
        watcher.start()
        yield
    finally:
        has_ended.set()
        with suppress(RuntimeError):  # it never started
            watcher.join()
