"""A forked child lacks the threads of a driver that its parent had started, and so cannot use that driver."""

from __future__ import annotations

from samebits import system
from samebits.errors import DeviceError
from samebits.source import caller_span


class ForkGuard:
    """`is_child` says whether this process was forked after `start`."""

    __slots__ = ("_driver", "is_child")

    def __init__(self, driver: str) -> None:
        self._driver = driver
        self.is_child = False

    def start(self) -> None:
        system.at_fork(after_in_child=self._note_fork)

    def _note_fork(self) -> None:
        self.is_child = True

    def refuse_child(self) -> None:
        if self.is_child:
            name = self._driver
            why = f"{name} cannot be used in a process that was forked after {name} had started"
            raise DeviceError(why, caller_span(), 'start workers with multiprocessing.get_context("spawn")')
