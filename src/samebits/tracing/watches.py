"""What a trace read from Python, so that a later call can tell whether it still holds."""

from __future__ import annotations

import operator
from collections import Counter, deque
from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from samebits.frontend.signature import constant_key
from samebits.runtime import copying
from samebits.runtime.views import View
from samebits.tracing.counters import Uses, is_state
from samebits.tracing.unfollowed import reads_of_methods, summary

MISSING: Any = object()

Reader = Callable[[], Any]


def is_plain(value: object) -> bool:
    """Whether an equal value would serve as well."""
    if type(value) is tuple:
        return all(map(is_plain, value))
    return value is None or isinstance(value, int | float | str | np.generic | np.dtype | range)


class Watches:
    """A place is a name, an attribute or an item. An array in one may give way to another like it."""

    def __init__(self) -> None:
        self.arrays: list[Any] = []  # those captured, as they were found
        self._places: dict[Hashable, tuple[Reader, Any]] = {}
        self._reads: Counter[Hashable] = Counter()
        self._writes: Counter[Hashable] = Counter()
        self._uses: dict[Hashable, Uses] = {}
        self._wholes: set[int] = set()
        self._snapshots: WeakValueDictionary[int, View] = WeakValueDictionary()  # temporaries drop out
        self._conditions: list[Callable[[], bool]] = []
        self._fixed: list[tuple[Reader, Any, Hashable]] = []
        self._readers: list[Reader] = []

    def place(self, name: Hashable, read: Reader) -> Any:
        found = read()
        if name not in self._writes:  # else the function reads back its own value
            self._places.setdefault(name, (read, found))
        self._reads[name] += 1
        return found

    def was_read(self, name: Hashable) -> bool:
        return name in self._places

    def written(self, name: Hashable, uses: Uses | None) -> None:
        """The function itself assigns there. Give `uses` unless each read and write is reported."""
        self._writes[name] += 1
        if uses is not None:
            self._uses[name] = uses

    def whole(self, value: Any) -> None:
        """Code that is not followed reads the value, so any change within it counts."""
        if id(value) not in self._wholes and not isinstance(value, type):
            self._wholes.add(id(value))
            self._whole_at(lambda: value)

    def methods(self, kind: type) -> None:
        """They run as they are, so whatever they could read must stay as it is."""
        if id(kind) not in self._wholes:
            self._wholes.add(id(kind))
            for read in reads_of_methods(kind):
                self._whole_at(read)

    def _whole_at(self, read: Reader) -> None:
        seen = summary(read(), {})
        self.condition(lambda: summary(read(), {}) == seen)

    def items(self, items: list[Any] | deque[Any]) -> None:
        seen = tuple(items)
        self.condition(lambda: len(items) == len(seen) and all(map(operator.is_, items, seen)))

    def contents(self, view: View) -> None:
        self._snapshots[id(view)] = view

    def condition(self, holds: Callable[[], bool]) -> None:
        self._conditions.append(holds)

    def expire(self) -> None:
        """The trace serves this call alone."""
        self.condition(lambda: False)

    def close(self) -> None:
        """Call this when the trace is over."""
        for name in self._writes.keys() & self._places.keys():
            read, seen = self._places[name]
            if not is_state(seen, self._uses.get(name) or Uses(self._reads[name], self._writes[name])):
                del self._places[name]
            elif constant_key(read()) != constant_key(seen):
                self.expire()  # even if the old value comes back: only tracing assigns
        places = self._places.values()
        homes: dict[int, list[Reader]] = {id(array): [] for array in self.arrays}
        for read, seen in places:
            homes.get(id(seen), []).append(read)
        self._readers = [_reader(array, homes[id(array)]) for array in self.arrays]
        self._fixed = [
            (read, seen, constant_key(seen) if is_plain(seen) else MISSING)
            for read, seen in places
            if id(seen) not in homes
        ]
        for view in self._snapshots.values():
            self.condition(_keeps_contents(view))
        self._places.clear()

    @property
    def is_empty(self) -> bool:
        return not (self._fixed or self._conditions or self._readers)

    def read(self) -> list[Any] | None:
        """What now stands where the captured arrays stood; None if anything else has changed."""
        try:
            for read, seen, key in self._fixed:
                now = read()
                if now is not seen and (key is MISSING or constant_key(now) != key):
                    return None
            for holds in self._conditions:
                if not holds():
                    return None
            return [read() for read in self._readers] if self._readers else []
        except ValueError:  # a closure's cell was emptied
            return None

    def pin(self, array: Any) -> None:
        """No other array may stand in for this one."""
        for read, seen in self._places.values():
            if seen is array:
                self.condition(lambda read=read: read() is array)  # type: ignore[misc]


def _reader(array: Any, homes: list[Reader]) -> Reader:
    if len(homes) < 2:
        return homes[0] if homes else lambda: array

    def read_all() -> Any:
        first, *others = (read() for read in homes)
        return first if all(other is first for other in others) else MISSING

    return read_all


def _keeps_contents(view: View) -> Callable[[], bool]:
    seen = copying.to_host(view).tobytes()
    return lambda: copying.to_host(view).tobytes() == seen
