"""Collect the launches that some code makes, instead of running them.

Plans, warm primitives and the unfused operations of a tape all get their launches this way.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, NamedTuple

from samebits.context import ContextScope
from samebits.runtime import views
from samebits.runtime.launch import Launch, handling
from samebits.runtime.recorder import RECORDER, Iteration
from samebits.runtime.views import View
from samebits.source import Span, caller_span


class Unrepeatable(Exception):
    """The launches do not stand for all that the captured code does, as when it reads an array's contents."""


class Capture:
    """The launches, and what the captured code said about repeating them."""

    def __init__(self) -> None:
        self.launches: list[Launch] = []
        self.iteration = Iteration()
        self.guards: dict[Callable[[], bool], tuple[str, Span]] = {}
        self.surroundings: set[Callable[[], AbstractContextManager[object]]] = set()

    def settings(self) -> dict[ContextVar[Any], Any]:
        """The values of the context variables while it captures."""
        return {RECORDER: self, **handling(self.add, is_final=True)}

    def call(self, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        with ContextScope(None, self.settings):
            return function(*args, **keywords)

    def add(self, launch: Launch) -> None:
        self.launches.append(launch)

    def add_control(self, make: Callable[..., Any], *bodies: Callable[[], None]) -> None:
        """A branch or a loop. `make` takes a list of what each body launches."""
        raise Unrepeatable

    def refuse_to_read(self, view: View) -> None:
        """The host is about to read the view."""
        raise Unrepeatable

    def guard(self, is_current: Callable[[], bool], what: str) -> None:
        """See `guard_recording`."""
        if is_current not in self.guards:
            self.guards[is_current] = what, caller_span()

    def surround(self, context: Callable[[], AbstractContextManager[object]]) -> None:
        """Have each run of the launches take place inside a new `context()`. Equal ones count once."""
        self.surroundings.add(context)


class ByteRange(NamedTuple):
    low: int
    high: int
    is_written: bool


def memory_outside(given: Sequence[View], launches: Sequence[Launch]) -> list[ByteRange]:
    """The disjoint ranges that the launches use besides these arrays: scratch memory, and constants."""
    inside = [range(*views.byte_range(view)) for view in given if view.size]
    used = sorted(
        ByteRange(*views.byte_range(view), buffer in launch.effects.written)
        for launch in launches
        for buffer, view in launch.arrays()
        if view.size and not _starts_in(inside, view)
    )
    merged: list[ByteRange] = []
    for low, high, is_written in used:
        if merged and low < merged[-1].high:
            last = merged.pop()
            low, high, is_written = last.low, max(high, last.high), is_written or last.is_written
        merged.append(ByteRange(low, high, is_written))
    return merged


def _starts_in(ranges: Sequence[range], view: View) -> bool:
    address = views.address_of(view)
    return any(address in each for each in ranges)
