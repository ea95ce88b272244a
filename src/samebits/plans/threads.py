"""Refuse a recording for which other threads launch: their launches would run once, not at each run."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence

from samebits.backends.faults import span_of_origin
from samebits.errors import LaunchError
from samebits.runtime.launch import Launch, submit
from samebits.runtime.replay.hazards import accesses_of
from samebits.runtime.views import overlap
from samebits.runtime.watching import Watch

_KEPT_LAUNCHES = 32  # they keep their arrays alive


class OtherThreads:
    """Nothing tells for whom a thread works, and one that minds its own business must be left to it.

    A thread works for the block if it starts while the main thread records. So does one whose kernels share
    memory with the recorded calls, or are all that the block launched.
    """

    def __init__(self) -> None:
        self._watch = Watch(self._see)
        self._older: set[threading.Thread] | None = None
        self._refused: Launch | None = None
        self._latest: deque[Launch] = deque(maxlen=_KEPT_LAUNCHES)

    def open(self) -> None:
        self._watch.thread = threading.current_thread()
        if self._watch.thread is threading.main_thread():
            self._older = set(threading.enumerate())
        self._watch.open_for_all()

    def close(self) -> None:
        self._watch.close()

    def _see(self, launch: Launch) -> None:
        if self._older is not None and threading.current_thread() not in self._older:
            self._refused = self._refused or launch
            raise _error(launch)
        if launch.is_users:
            self._latest.append(launch)
        submit(launch)

    def refuse_their_work(self, recorded: Sequence[Launch]) -> None:
        if self._refused:  # its thread may have dropped the error
            raise _error(self._refused)
        ours = list(accesses_of(recorded)) if self._latest else []
        for launch in self._latest.copy():
            pairs = ((one, other) for one in accesses_of([launch]) for other in ours)
            if not recorded or any((a.writes or b.writes) and overlap(a.view, b.view) for a, b in pairs):
                raise _error(launch)


def _error(launch: Launch) -> LaunchError:
    why = "another thread is recording a plan, so this call would run now and not at each of the plan's runs"
    fix = "make it in the thread of `with sb.record()`, or outside that block"
    return LaunchError(why, span_of_origin(launch.origin), fix)
