"""What a kernel read from Python while it compiled, so that a launch can tell whether that still holds."""

from __future__ import annotations

import builtins
import enum
import operator
from collections.abc import Callable, Hashable
from types import BuiltinFunctionType, CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from samebits.frontend.python.definitions import default_of
from samebits.frontend.python.signature import constant_key, stored
from samebits.locking import cached_property

MISSING = object()

_Place = tuple[int, str, Hashable]  # an object's id, a way of reading it, and a name or key


class _Watch(NamedTuple):
    read: Callable[..., object]
    arguments: tuple[object, ...]
    seen: object
    key: Hashable  # consulted only if another object is read


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _is_ours(function: FunctionType) -> bool:
    return _package(function.__globals__.get("__name__")) == "samebits"


def is_built_in_class(sort: type) -> bool:
    return _package(sort.__module__) in ("builtins", "numpy", "ml_dtypes")


class Captures:
    """Each method that reads gives `MISSING` for what is not there. Our own names never change."""

    def __init__(self) -> None:
        self._watches: dict[_Place, _Watch] = {}
        self._read_whole: set[int] = set()  # the ids of objects that any change might bear on

    @cached_property
    def unchanged(self) -> Callable[[], bool]:
        """Says whether compiling again would read the same. It is true again once a change is undone.

        Every launch asks, so the test is generated: a loop would take twice as long.
        """
        scope: dict[str, Any] = {"key_of": constant_key}
        lines = ["def unchanged():", " try:"]
        for at, (read, arguments, seen, key) in enumerate(self._watches.values()):
            named = {f"argument_{at}_{number}": each for number, each in enumerate(arguments)}
            scope |= {f"read_{at}": read, f"seen_{at}": seen, f"key_{at}": key, **named}
            now = f"(now := read_{at}({', '.join(named)}))"
            lines.append(f"  if {now} is not seen_{at} and key_of(now) != key_{at}: return False")
        exec("\n".join([*lines, "  return True", " except Exception:", "  return False"]), scope)
        test: Callable[[], bool] = scope.pop("unchanged")
        return test

    def _watch(self, place: _Place, read: Callable[..., Any], *arguments: object) -> Any:
        """Read, now and at every launch. `read` or its arguments keep alive what `place` has the id of."""
        found = read(*arguments)
        if place not in self._watches:
            self._watches[place] = _Watch(read, arguments, found, constant_key(found))
        return found

    def _getattr(self, owner: object, name: str) -> object:
        return self._watch((id(owner), "attribute", name), getattr, owner, name, MISSING)

    def _entry(self, table: dict[Any, Any], key: Hashable) -> object:
        return self._watch((id(table), "entry", key), dict.get.__get__(table), key, MISSING)

    def read_any(self, places: set[tuple[int, Any]]) -> bool:
        """Each place is an object's id, with the name of an entry or attribute, or None for all of it."""
        in_part = ((holder, None) in places or (holder, key) in places for holder, _, key in self._watches)
        return any(in_part) or any(holder in self._read_whole for holder, _ in places)

    def name(self, function: FunctionType, name: str) -> object:
        """A name from the function's closure, its globals or the builtins."""
        free, namespace = function.__code__.co_freevars, function.__globals__
        if name in free and function.__closure__:
            return self._cell(function.__closure__[free.index(name)])
        found = namespace.get(name, MISSING) if _is_ours(function) else self._entry(namespace, name)
        if found is MISSING:
            found = vars(builtins).get(name, MISSING)
            if not isinstance(found, type | BuiltinFunctionType):
                self._entry(vars(builtins), name)
        return found

    def _cell(self, cell: CellType) -> object:
        try:
            return self._getattr(cell, "cell_contents")
        except ValueError:
            return MISSING

    def attribute(self, reader: FunctionType, owner: object, name: str) -> object:
        if type(owner) is ModuleType:
            package = _package(owner.__name__)
            if package == "samebits" or (_is_ours(reader) and package in ("math", "numpy")):
                return getattr(owner, name, MISSING)
            if name in vars(owner):
                return self._entry(vars(owner), name)
        package = _package(type(owner).__module__)
        if isinstance(owner, np.dtype | np.finfo | np.iinfo) or (_is_ours(reader) and package == "samebits"):
            return getattr(owner, name, MISSING)
        return self._getattr(owner, name)

    def member(self, sort: type, name: str) -> object:
        """What a class has under a name, unless it inherits that from one of Python's or NumPy's."""
        for base in sort.__mro__:
            members = vars(base)
            if is_built_in_class(base):
                if name in members:
                    break
                continue
            if _package(base.__module__) not in ("samebits", "enum"):
                self._watch((id(base), "member", name), members.get, name, MISSING)
            if name in members:
                return members[name]
        return MISSING

    def item(self, table: dict[Any, Any], key: Hashable) -> object:
        if type(table) is dict:
            return self._entry(table, key)
        self._read_whole.add(id(table))
        try:
            return self._watch((id(table), "item", key), operator.getitem, table, key)
        except KeyError:
            return MISSING

    def contents(self, sequence: tuple[Any, ...] | list[Any]) -> tuple[Any, ...]:
        items = stored(sequence)
        if isinstance(sequence, list):
            self._read_whole.add(id(sequence))
            self._watch((id(sequence), "contents", None), _holds, sequence, items, constant_key(items))
        return items

    def answer(self, question: Callable[..., object], *subjects: object) -> bool:
        """Ask Python something about constants."""
        if all(map(_is_fixed, subjects)):
            return bool(question(*subjects))
        ids = tuple(map(id, subjects))
        self._read_whole.update(ids)
        return bool(self._watch((ids[0], "answer", (question, ids)), question, *subjects))

    def code(self, function: FunctionType) -> None:
        if not _is_ours(function):
            self._getattr(function, "__code__")

    def default(self, function: FunctionType, name: str) -> object:
        """`inspect.Parameter.empty` if the parameter has none."""
        if name in (function.__kwdefaults__ or ()) and not _is_ours(function):
            return self._watch((id(function), "default", name), default_of, function, name)
        if not _is_ours(function):
            self._getattr(function, "__defaults__")
        return default_of(function, name)


def _holds(sequence: list[Any], before: tuple[Any, ...], key: Hashable) -> bool:
    now = sequence if type(sequence) is list else stored(sequence)
    return (len(now) == len(before) and all(map(operator.is_, now, before))) or constant_key(
        tuple(now)
    ) == key


def _is_fixed(value: object) -> bool:
    """Whether it has no state that its comparisons could depend on."""
    if isinstance(value, type):
        return is_built_in_class(value) or issubclass(value, enum.Enum)
    if value is None or type(value) is str or isinstance(value, np.dtype):
        return True
    return type(value).__eq__ is object.__eq__ and type(value).__ne__ is object.__ne__
