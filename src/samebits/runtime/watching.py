"""Handlers that see the launches of other threads too, as the checker and the verifier must.

A new thread inherits no context, and nothing tells for whom a pool's thread is working. So an open watch sees
every thread that has no handler of its own, except the main thread, which works for no other.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from samebits import system
from samebits.locking import Lock
from samebits.runtime import launch
from samebits.runtime.launch import HANDLER, IS_HANDLED, OWN_HANDLER, Handler, Launch

_open: list[Watch] = []  # oldest first
_lock = Lock()


class Watch:
    """A handler that `moves` launches runs them itself, on a device of its choice. Any other submits them."""

    def __init__(self, handler: Handler, *, moves: bool = False) -> None:
        self._handler = handler
        self.moves = moves
        self.thread: threading.Thread | None = None  # the one that opened it; None if it is for all alike
        self.has_missed = False  # whether a launch that may have been its own went to another that moves

    def open(self) -> dict[ContextVar[Any], Any]:
        """Gives the settings that make it this context's handler."""
        settings = launch.handling(self._before(HANDLER.get()), is_final=False)
        self.thread = threading.current_thread()
        self.open_for_all()
        return settings

    def open_for_all(self) -> None:
        with _lock:
            _open.append(self)
            HANDLER.get = _handler_while_watching

    def close(self) -> None:
        """It may be called again, or without `open`."""
        with _lock:
            _open[:] = [watch for watch in _open if watch is not self]
            if not _open:
                HANDLER.get = OWN_HANDLER.get

    def _before(self, outer: Handler | None) -> Handler:
        handle = launch.chained(self._handler, outer)

        def handle_if_open(record: Launch) -> None:
            """A copy of the context, such as a task's, can outlive the block."""
            (handle if self in _open else outer or _watches() or launch.run)(record)

        return handle_if_open


def _handler_while_watching() -> Handler | None:
    return OWN_HANDLER.get() or _watches()


def _watches() -> Handler | None:
    """The handler for a context that has none of its own."""
    if IS_HANDLED.get():
        return None
    thread = threading.current_thread()
    is_main = thread is threading.main_thread()
    watches = [watch for watch in _open.copy() if not is_main or watch.thread in (None, thread)]
    movers = [watch for watch in watches if watch.moves]
    handler = _before_rivals(movers[-1], movers[:-1]) if movers else None
    for at, watch in enumerate(watches):
        is_hidden = any(inner.moves and inner.thread is watch.thread for inner in watches[at:])
        handler = handler if is_hidden else watch._before(handler)
    return handler


def _before_rivals(mover: Watch, older: Sequence[Watch]) -> Handler:
    """Only one watch can run a launch."""

    def handle(record: Launch) -> None:
        for rival in older:
            rival.has_missed |= rival.thread is not mover.thread
        mover._before(None)(record)

    return handle


def are_launches_moved() -> bool:
    """If so, where an array was made does not decide where a call runs."""
    return any(watch.moves for watch in _open)


def _forget_all() -> None:
    """What a forked child's copies saw would reach nobody. Only the parent may close them."""
    _open.clear()
    HANDLER.get = OWN_HANDLER.get


system.at_fork(after_in_child=_forget_all)
