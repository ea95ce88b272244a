"""Keep Python's collector of cycles out of the compiler's way."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from samebits import system

_pauses: list[None] = []  # not empty while the collector is off on account of compiling


@contextmanager
def without_collection() -> Iterator[None]:
    """Compiling makes millions of objects that stay alive, and looking through them can double its time."""
    if not gc.isenabled():
        yield
        return
    try:
        _pauses.append(None)
        gc.disable()
        yield
    finally:
        _resume_collection()


def _resume_collection() -> None:
    if _pauses:
        gc.enable()
        _pauses.clear()


system.at_fork(after_in_child=_resume_collection)  # the thread that was compiling is gone
