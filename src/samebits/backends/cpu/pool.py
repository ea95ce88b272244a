"""The worker pool: daemon threads that stay in native code, spin briefly after a job, and then sleep.

The caller deals a job's units evenly to seats, so that a worker meets the same data in each launch, and
opens an epoch whose low 16 bits are the number of seats. Whoever is out of work takes from the other seats.
The caller then closes the epoch and waits only for workers that entered, never for one that is still waking.
A caller that finds the pool busy with another thread's job runs its own alone.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from string import Template

import numpy as np

from samebits import system
from samebits.backends.cpu.loader import Library
from samebits.backends.cpu.prelude import prelude
from samebits.backends.cpu.targets import cpu_for
from samebits.backends.llvm.toolchain import Target, cached_object
from samebits.errors import DeviceError
from samebits.locking import COMPILER_LOCK, Lock
from samebits.settings import MAX_WORKERS
from samebits.source import caller_span

_SPINS = 8192  # a few hundred microseconds
_LEAST_SHARE_NANOSECONDS = 4000
_SHARING_NANOSECONDS = 2000
_SIGNAL_NANOSECONDS = 100_000_000
_SEAT_WORDS = 16
_LOCK_WORD = 3
_SEATS_WORD = 4

_EXPORTS = ("launch", "run_stage", "serve", "must_stop", "main_thread", "interrupted", "exception", "starved")


class Job(ctypes.Structure):
    _fields_ = (
        ("task", ctypes.c_void_p),
        ("sizes", ctypes.c_char_p),
        ("units", ctypes.c_int64),
        ("grain", ctypes.c_int64),
        ("participants", ctypes.c_int64),
        ("arena_bytes", ctypes.c_int64),
    )


def pool_object(target: Target) -> bytes:
    pool, signals = (Path(__file__).with_name(name).read_text() for name in ("pool.ll", "signals.ll"))
    module = Template(pool).substitute(
        prelude=prelude(target),
        signals=Template(signals).substitute(signal_interval=_SIGNAL_NANOSECONDS),
        spins=_SPINS,
        least_share=_LEAST_SHARE_NANOSECONDS,
        sharing_cost=_SHARING_NANOSECONDS,
    )
    return cached_object(module, target)


class WorkerPool:
    def __init__(self) -> None:
        self._library = Library(pool_object(cpu_for(None).target), _EXPORTS)
        self.must_stop = self._library["must_stop"]
        self._interrupted = ctypes.c_int64.from_address(self._library["interrupted"])
        self._starved = ctypes.c_uint64.from_address(self._library["starved"])
        self._starving = Lock()
        word = ctypes.c_void_p
        self.launch = ctypes.CFUNCTYPE(ctypes.c_int64, word, word, ctypes.c_char_p, word)(
            self._library["launch"]
        )
        self.run_stage = self._library["run_stage"]
        self._serve = ctypes.CFUNCTYPE(None, word, ctypes.c_int64)(self._library["serve"])
        # The first rows are the pool's own fields; the seats follow.
        self._pages = system.zeroed_pages(8 * _SEAT_WORDS * (3 + MAX_WORKERS))
        self._rows = np.frombuffer(self._pages, np.uint64).reshape(-1, _SEAT_WORDS)
        self.address = self._rows.ctypes.data
        self._reset()
        system.at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._rows[:] = 0
        self._rows[0, _SEATS_WORD] = self._rows[3:].ctypes.data
        self.size = 1  # the caller counts
        self._interrupted.value = self._starved.value = 0
        ctypes.c_uint64.from_address(self._library["main_thread"]).value = threading.main_thread().ident or 0

    @contextmanager
    def starving(self, thread: int) -> Iterator[None]:
        """Meanwhile, that thread's launches stop for lack of memory."""
        with self._starving:
            self._starved.value = thread
            yield
            self._starved.value = 0

    def raise_interruption(self) -> None:
        """Raise what stopped the calling thread's launch, if anything did."""
        if self._interrupted.value and threading.current_thread() is threading.main_thread():
            self._interrupted.value = 0
            restore = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 3)(("PyErr_Restore", ctypes.pythonapi))
            restore(*(ctypes.c_void_p * 3).from_address(self._library["exception"]))
        if self._starved.value == threading.get_ident():
            why = "the machine is out of memory for this launch's exact sums and the values that it keeps"
            raise DeviceError(why, caller_span(), "free other arrays, or work in smaller pieces")

    def grow(self, size: int) -> None:
        allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
        acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
            ("PyThread_acquire_lock", ctypes.pythonapi)
        )
        with COMPILER_LOCK:
            for seat in range(self.size, size):
                sleeping_lock = self._rows[3 + seat, _LOCK_WORD] = allocate()
                acquire(sleeping_lock, 1)
                threading.Thread(
                    target=self._work, args=(seat,), name=f"samebits-{seat}", daemon=True
                ).start()
                self.size = seat + 1

    def _work(self, seat: int) -> None:
        self._serve(self.address, seat)  # never returns, so this frame keeps the code and memory alive


_new_pool = cache(WorkerPool)


def the_pool() -> WorkerPool:
    with COMPILER_LOCK:
        return _new_pool()
