"""Extend a check or a verification to the processes that are started during it.

Each open block has a file in a private directory, which an environment variable names. The file starts with
a pickled handler. A child that imports samebits, or is forked, gives its launches to that handler for as long
as the file exists, and the handler's messages are appended to the file.
"""

from __future__ import annotations

import atexit
import itertools
import os
import pickle
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

from samebits import system
from samebits.runtime import launch
from samebits.runtime.launch import Launch
from samebits.runtime.watching import Watch
from samebits.source import caller_span

Post = Callable[[object], None]
Deputy = Callable[[Post, Launch], None]

_VARIABLE = "_SAMEBITS_PARENTS"  # `samebits/__init__.py` looks for it too

_numbers = itertools.count()
_directories: dict[int, Path] = {}  # by process. Each lasts, since a fork server keeps its first environment
_open: list[WatchWithChildren] = []
_informed_servers: set[int | None] = {None}  # the fork servers that were started inside a block
_warned: dict[Any, Any] = {}


class WatchWithChildren(Watch):
    """`deputy` is the children's handler. If it `moves` launches, it hides them from the blocks around it."""

    def __init__(self, handler: launch.Handler, deputy: Deputy, *, moves: bool = False) -> None:
        super().__init__(handler, moves=moves)
        self._orders = pickle.dumps((deputy, moves))
        self._file: Path | None = None
        self._read = 0  # bytes
        self._messages: list[Any] = []

    def open(self) -> dict[ContextVar[Any], Any]:
        _warn_of_earlier_children()
        self._earlier_server = _fork_server()
        _open.append(self)
        with suppress(OSError):  # there is no temporary directory
            self._file = _directory() / f"{next(_numbers):012}"
            self._read = self._file.write_bytes(self._orders)
        _announce()
        return super().open()

    def close(self) -> None:
        super().close()
        if self in _open:
            self._collect()
            if self._file:
                self._file.unlink(missing_ok=True)
            _informed_servers.update({_fork_server()} - {self._earlier_server})
            _open.remove(self)
        _announce()

    def messages(self) -> list[Any]:
        """Those that have been posted since the last call."""
        if self in _open:
            self._collect()
        messages, self._messages = self._messages, []
        return messages

    def _collect(self) -> None:
        if self._file:
            with suppress(FileNotFoundError, EOFError, pickle.UnpicklingError), self._file.open("rb") as file:
                file.seek(self._read)
                while True:
                    self._messages.append(pickle.load(file))
                    self._read = file.tell()


def _directory() -> Path:
    process = os.getpid()
    if process not in _directories or not _directories[process].exists():
        _directories[process] = Path(tempfile.mkdtemp(prefix="samebits-"))
    return _directories[process]


@atexit.register
def remove_directory() -> None:
    if directory := _directories.get(os.getpid()):
        shutil.rmtree(directory, ignore_errors=True)


def _announce() -> None:
    """Name this process's directory to new children while a block is open, after those of its ancestors."""
    if own := _directories.get(os.getpid()):
        named = [name for name in _announced() if name != str(own)] + ([str(own)] if _open else [])
        if named:
            os.environ[_VARIABLE] = os.pathsep.join(named)
        else:
            os.environ.pop(_VARIABLE, None)


def _announced() -> list[str]:
    return list(filter(None, os.environ.get(_VARIABLE, "").split(os.pathsep)))


def _warn_of_earlier_children() -> None:
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and (multiprocessing.active_children() or _fork_server() not in _informed_servers):
        message = (
            "launches in the child processes that are already running, or that come from a fork server which "
            "is, are not seen: start them inside"
        )
        where = caller_span()
        warnings.warn_explicit(message, UserWarning, where.file, where.line, registry=_warned)


def _fork_server() -> int | None:
    """Its process, if `multiprocessing` has started one."""
    server = getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None)
    return getattr(server, "_forkserver_pid", None)


def report_to_parents() -> None:
    """In a child: follow the orders of each block that is open in an ancestor."""
    _open.clear()  # after a fork, these are the parent's
    for directory in map(Path, _announced()):
        with suppress(OSError, EOFError):  # the block has ended
            if system.is_own_temporary(directory):  # the name is free for anyone once its owner has gone
                for file in sorted(directory.iterdir()):
                    with (
                        suppress(FileNotFoundError, EOFError),
                        open(file, "rb", opener=system.open_shared) as orders,
                    ):
                        _follow(file, *pickle.load(orders))


def _follow(file: Path, deputy: Deputy, moves: bool) -> None:
    def handle(record: Launch) -> None:
        if file.exists():
            deputy(partial(_post, file), record)
        else:
            watch.close()
            launch.submit(record)

    watch = Watch(handle, moves=moves)
    watch.open_for_all()


def _post(file: Path, message: object) -> None:
    with suppress(FileNotFoundError):
        with open(system.open_shared(file, os.O_WRONLY | os.O_APPEND), "wb", buffering=0) as stream:
            stream.write(pickle.dumps(message))


system.at_fork(after_in_child=report_to_parents)
