"""What `is` and `id` depend on.

An equal number, string or tuple may take another's place without a new trace. That stops once the traced
code has asked which object it is. Few functions ever ask, so nothing is guarded until one does.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from samebits.introspection.guards import Guards, Source
from samebits.tracing.python.state.values import is_plain

Finder = Callable[[], Source]  # writes the reads that lead to a value


class Identities:
    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._unsorted: list[tuple[Any, Finder]] = []
        self._finders: dict[int, list[Finder]] = {}  # by the id of a value, or of any part of it
        self._rebuilt: dict[int, tuple[Any, Finder]] = {}  # by the id of the tuple that the traced code sees
        self.reads_arguments = False  # whether guards need those parts, as the last of their `objects`

    def note(self, source: Source) -> None:
        """It is guarded by its value."""
        self._unsorted.append((source.value, lambda: source))

    def note_items(self, items: Source) -> None:
        for position, item in enumerate(items.value):
            self._unsorted.append((item, functools.partial(self._guards.item, items, position)))

    def note_arguments(self, seen: Sequence[Any], given: Sequence[Any]) -> None:
        """The parts of the arguments. The traced code sees a copy of each tuple."""

        def find(position: int) -> Source:
            self.reads_arguments = True
            return self._guards.item(self._guards.argument(given, -1), position)

        for position, part in enumerate(seen):
            if part is not given[position]:
                self._rebuilt[id(part)] = part, functools.partial(find, position)
            elif is_plain(part):
                self._unsorted.append((part, functools.partial(find, position)))

    def source_of(self, value: Any) -> Source | None:
        """None for an object that the trace made, which is new at every call."""
        if id(value) in self._rebuilt:
            return self._rebuilt[id(value)][1]()
        if not is_plain(value):
            return None
        while self._unsorted:
            whole, find = self._unsorted.pop()
            for part in _parts(whole):
                self._finders.setdefault(id(part), []).append(find)
        # The value does not say by which path it came, so each of them must lead to the same object again.
        for find in self._finders.pop(id(value), ()):
            self._guards.require_identical(find())
        return self._guards.constant(value)

    def require_nans(self, *values: Any) -> None:
        """Python's containers take a NaN to equal itself, but no other."""
        for part in _parts(values):
            if isinstance(part, float | complex | np.inexact) and part != part:
                self.source_of(part)


def _parts(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, slice | range):
        value = value.start, value.stop, value.step
    for part in value if type(value) in (tuple, frozenset) else ():
        yield from _parts(part)
