"""The places in which Python keeps references, each of which can be read and put back as it was."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from types import CellType
from typing import Any

from samebits.testing.verify.objects import subscript

Held = Mapping[Any, Any]


class Holder(ABC):
    """`path` names the object that it belongs to."""

    can_grow = False  # whether a new key is one more item, rather than a variable's first value
    is_searched = True  # whether what it holds is the program's

    def __init__(self, path: str) -> None:
        self.path = path
        self.saved = self.read()

    @abstractmethod
    def read(self) -> Held: ...

    @abstractmethod
    def _write(self, held: Held) -> None: ...

    def put(self, held: Held) -> None:
        if not self.is_same(self.read(), held):
            self._write(held)

    @staticmethod
    def is_same(one: Held, other: Held) -> bool:
        return list(one) == list(other) and all(map(operator.is_, one.values(), other.values()))

    def paths(self, held: Held) -> list[str]:
        return [f"{self.path}.{name}".removeprefix(".") for name in held]


class Entries(Holder):
    can_grow = True

    def __init__(self, path: str, entries: dict[Any, Any]) -> None:
        self._entries = entries
        super().__init__(path)

    def read(self) -> Held:
        return dict(self._entries.items())

    def _write(self, held: Held) -> None:
        self._entries.clear()
        for key, value in held.items():
            self._entries[key] = value

    def paths(self, held: Held) -> list[str]:
        return [self.path + subscript(key, position) for position, key in enumerate(held)]


class Items(Holder):
    can_grow = True

    def __init__(self, path: str, items: list[Any] | deque[Any] | set[Any]) -> None:
        self._items = items
        super().__init__(path)

    def read(self) -> Held:
        return dict(enumerate(self._items))

    def _write(self, held: Held) -> None:
        self._items.clear()
        (self._items.update if isinstance(self._items, set) else self._items.extend)(held.values())

    def paths(self, held: Held) -> list[str]:
        """What was appended counts from the end, and so has the same name in every run."""
        return [f"{self.path}[{at if at < len(self.saved) else at - len(held)}]" for at in held]


class Bindings(Holder):
    """Some names of a module, or all of an instance's `__dict__`."""

    def __init__(self, path: str, namespace: dict[str, Any], names: Collection[str] | None = None) -> None:
        self._namespace, self._names = namespace, names
        super().__init__(path)

    def read(self) -> Held:
        if self._names is None:
            return self._namespace.copy()
        return {name: self._namespace[name] for name in self._names if name in self._namespace}

    def _write(self, held: Held) -> None:
        for name in self.read().keys() - held.keys():
            del self._namespace[name]
        self._namespace.update(held)


class Internals(Bindings):
    """Those of an object of samebits' own."""

    is_searched = False


class Slots(Holder):
    def __init__(self, path: str, owner: object, names: Collection[str]) -> None:
        self._owner, self._names = owner, names
        super().__init__(path)

    def read(self) -> Held:
        held = {}
        for name in self._names:
            with suppress(AttributeError):
                held[name] = object.__getattribute__(self._owner, name)
        return held

    def _write(self, held: Held) -> None:
        for name in self.read().keys() - held.keys():
            object.__delattr__(self._owner, name)
        for name, value in held.items():
            object.__setattr__(self._owner, name, value)


class ClassAttributes(Holder):
    def __init__(self, kind: type) -> None:
        self._kind = kind
        super().__init__(kind.__name__)

    def read(self) -> Held:
        return dict(vars(self._kind))

    def _write(self, held: Held) -> None:
        now = self.read()
        for name in now.keys() - held.keys():
            delattr(self._kind, name)
        for name, value in held.items():
            if name not in now or now[name] is not value:
                setattr(self._kind, name, value)


class Cell(Holder):
    """A closure's variable."""

    def __init__(self, name: str, cell: CellType) -> None:
        self._name, self._cell = name, cell
        super().__init__("")

    def read(self) -> Held:
        try:
            return {self._name: self._cell.cell_contents}
        except ValueError:
            return {}

    def _write(self, held: Held) -> None:
        if held:
            self._cell.cell_contents = held[self._name]
        else:
            del self._cell.cell_contents
