"""Locks that are safe across `fork`. samebits uses no others.

A child inherits every lock as it was, but only the thread that forked. So a fork waits for work that is sure
to end, which is compiling and importing. It cannot wait for a launch, so the child frees all other locks.
"""

from __future__ import annotations

import _imp
import _thread
import functools
import importlib
import sys
import threading
import time
import traceback
import weakref
from types import FrameType
from typing import Any, TypeVar

from samebits import system

T = TypeVar("T")

# The frontend and LLVM work under this, since LLVM's context is not safe to share between threads.
COMPILER_LOCK = _thread.RLock()


class Lock(_thread.RLock):  # type: ignore[misc]
    """A reentrant lock. If another thread held it at a fork, the child finds it free.

    So keep what it guards valid at every step, as Ctrl-C also demands: take an object out of its place
    while it is half changed, and put it back afterwards.
    """

    def __init__(self) -> None:
        _locks.add(self)


_locks: weakref.WeakSet[Lock] = weakref.WeakSet()


class cached_property(functools.cached_property[T]):  # noqa: TID251
    """Python 3.11's holds a lock of its own while it computes. Here threads may race, and the first wins."""

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        return vars(instance).setdefault(self.attrname or "", self.func(instance))


def imported(name: str) -> Any:
    """One of samebits' modules, on first use.

    Python locks each module apart. Two threads that enter one package by different modules can then wait for
    each other, and Python ends that by giving one of them a module that has only half run.
    """
    frames = traceback.walk_stack(sys._getframe())
    if any(frame.f_code.co_name == "<module>" and _package_of(frame) == "samebits" for frame, _ in frames):
        return importlib.import_module(name)  # the lock's holder may be waiting for that module
    with COMPILER_LOCK:
        return importlib.import_module(name)


def _is_importing(frame: FrameType) -> bool:
    """Whether the thread is inside an import that samebits began. Such an import holds its module's lock."""
    while caller := frame.f_back:
        if _package_of(frame) == "importlib" and _package_of(caller) == "samebits":
            return True
        frame = caller
    return False


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _hold() -> None:
    while True:
        COMPILER_LOCK.acquire()
        _imp.acquire_lock()  # no import can begin
        frames = sys._current_frames()
        del frames[threading.get_ident()]
        if not any(map(_is_importing, frames.values())):
            return
        _release()
        time.sleep(0.001)


def _release() -> None:
    _imp.release_lock()
    COMPILER_LOCK.release()


def _free_abandoned_locks() -> None:
    _release()
    for lock in _locks:
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()  # type: ignore[attr-defined]


system.at_fork(before=_hold, after_in_parent=_release, after_in_child=_free_abandoned_locks)
