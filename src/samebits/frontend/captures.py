"""What a kernel read from Python while it compiled, so that a launch can tell whether that still holds."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Hashable
from functools import partial
from types import CellType, FunctionType, ModuleType
from typing import Any

from samebits.frontend.signature import constant_key

MISSING = object()

_STABLE_PACKAGES = ("samebits", "math", "numpy")


def _is_stable(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _STABLE_PACKAGES


class Captures:
    """Each method that reads gives `MISSING` for what is not there."""

    def __init__(self) -> None:
        self._places: set[Hashable] = set()
        # Each watch ends with what was read and its key, which is consulted only for another object.
        self._entries: list[tuple[dict[Any, Any], Hashable, object, Hashable]] = []
        self._readers: list[tuple[Callable[[], object], object, Hashable]] = []
        self._lists: list[tuple[list[Any], tuple[Any, ...], Hashable]] = []

    def unchanged(self) -> bool:
        """Whether compiling again would read the same. It is true again once a change is undone."""
        for namespace, name, seen, key in self._entries:
            now = namespace.get(name, MISSING)
            if now is not seen and constant_key(now) != key:
                return False
        if not (self._readers or self._lists):  # as is usual, and every launch asks
            return True
        for read, seen, key in self._readers:
            try:
                now = read()
            except Exception:
                return False
            if now is not seen and constant_key(now) != key:
                return False
        for items, before, key in self._lists:
            same = len(items) == len(before) and all(map(operator.is_, items, before))
            if not same and constant_key(items) != key:
                return False
        return True

    def read_any(self, places: set[tuple[int, Any]]) -> bool:
        """Each place is an object's id, with the name of an entry or attribute, or None for all of it."""
        read: Any = self._places
        return any((each[0], None) in places or (each[0], each[-1]) in places for each in read)

    def name(self, function: FunctionType, name: str) -> object:
        """A name from the function's closure, its globals or the builtins."""
        free = function.__code__.co_freevars
        if name in free and function.__closure__:
            return self._cell(function.__closure__[free.index(name)])
        namespace = function.__globals__
        stable = _is_stable(namespace.get("__name__"))
        found = namespace.get(name, MISSING) if stable else self.entry(namespace, name)
        return vars(builtins).get(name, MISSING) if found is MISSING else found

    def attribute(self, owner: object, name: str) -> object:
        found = getattr(owner, name, MISSING)
        if isinstance(owner, ModuleType):
            if _is_stable(owner.__name__):
                return found
            if name in vars(owner):
                return self.entry(vars(owner), name)
        if not _is_stable(type(owner).__module__) and self._is_new(owner, "attribute", name):
            self._readers.append((partial(getattr, owner, name, MISSING), found, constant_key(found)))
        return found

    def entry(self, namespace: dict[Any, Any], name: Hashable) -> object:
        found = namespace.get(name, MISSING)
        if self._is_new(namespace, "entry", name):
            self._entries.append((namespace, name, found, constant_key(found)))
        return found

    def contents(self, items: list[Any]) -> None:
        if self._is_new(items):
            self._lists.append((items, tuple(items), constant_key(items)))

    def _cell(self, cell: CellType) -> object:
        try:
            found = cell.cell_contents
        except ValueError:
            return MISSING
        if self._is_new(cell):
            self._readers.append((partial(getattr, cell, "cell_contents"), found, constant_key(found)))
        return found

    def _is_new(self, holder: object, *part: Hashable) -> bool:
        known = len(self._places)
        self._places.add((id(holder), *part))
        return len(self._places) > known
