"""How a kernel reads Python's names and objects while it compiles, and which of those reads get a guard."""

from __future__ import annotations

import builtins
import enum
import operator
from collections.abc import Callable, Hashable
from types import BuiltinFunctionType, CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from samebits.frontend.python.definitions import default_of
from samebits.introspection.guards import MISSING, Guards
from samebits.introspection.origins import is_ours, package_named, package_of
from samebits.introspection.trees import stored
from samebits.locking import cached_property


def is_built_in_class(sort: type) -> bool:
    return package_of(sort) in ("builtins", "numpy", "ml_dtypes")


class Captures:
    """Each method that reads gives `MISSING` for what is not there. Our own names never change."""

    def __init__(self) -> None:
        self._guards = Guards(failure=False)
        self._guarded: set[tuple[int, object, Hashable]] = set()  # an id, a way to read its object, a key
        self._read_whole: set[int] = set()  # the ids of objects that any change might bear on

    @cached_property
    def unchanged(self) -> Callable[[], bool]:
        """Says whether compiling again would read the same."""
        return self._guards.function()

    def _is_new(self, owner: object, way: object, key: Hashable = None) -> bool:
        """An unrolled loop repeats a read, and one guard serves. The guard keeps `owner`'s id in use."""
        is_new = (id(owner), way, key) not in self._guarded
        self._guarded.add((id(owner), way, key))
        return is_new

    def _read(self, read: Callable[..., Any], owner: object, key: Hashable, *default: object) -> Any:
        if not self._is_new(owner, read, key):
            return read(owner, key, *default)
        found = self._guards.read(read, *map(self._guards.constant, (owner, key, *default)))
        self._guards.require_equal(found)
        return found.value

    def _getattr(self, owner: object, name: str) -> object:
        return self._read(getattr, owner, name, MISSING)

    def _entry(self, table: dict[Any, Any], key: Hashable) -> object:
        if self._is_new(table, dict, key):
            self._guards.require_equal(self._guards.entry(self._guards.constant(table), key))
        return dict.get(table, key, MISSING)

    def read_any(self, places: set[tuple[int, Any]]) -> bool:
        """Each place is an object's id, with the name of an entry or attribute, or None for all of it."""
        in_part = ((holder, None) in places or (holder, key) in places for holder, _, key in self._guarded)
        return any(in_part) or any(holder in self._read_whole for holder, _ in places)

    def name(self, function: FunctionType, name: str) -> object:
        """A name from the function's closure, its globals or the builtins."""
        free, namespace = function.__code__.co_freevars, function.__globals__
        if name in free and function.__closure__:
            return self._cell(function.__closure__[free.index(name)])
        found = namespace.get(name, MISSING) if is_ours(function) else self._entry(namespace, name)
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
            package = package_named(owner.__name__)
            if package == "samebits" or (is_ours(reader) and package in ("math", "numpy")):
                return getattr(owner, name, MISSING)
            if name in vars(owner):
                return self._entry(vars(owner), name)
        package = package_of(type(owner))
        if isinstance(owner, np.dtype | np.finfo | np.iinfo) or (is_ours(reader) and package == "samebits"):
            return getattr(owner, name, MISSING)
        return self._getattr(owner, name)

    def field(self, record: object, name: str) -> object:
        return self._getattr(record, name)

    def member(self, sort: type, name: str) -> object:
        """What a class has under a name, unless it inherits that from one of Python's or NumPy's."""
        for base in sort.__mro__:
            members = vars(base)
            if is_built_in_class(base):
                if name in members:
                    break
                continue
            if package_of(base) not in ("samebits", "enum") and self._is_new(base, vars, name):
                self._guards.require_equal(self._guards.entry(self._guards.constant(members), name))
            if name in members:
                return members[name]
        return MISSING

    def item(self, table: dict[Any, Any], key: Hashable) -> object:
        if type(table) is dict:
            return self._entry(table, key)
        self._read_whole.add(id(table))
        try:
            return self._read(operator.getitem, table, key)
        except KeyError:
            return MISSING

    def contents(self, sequence: tuple[Any, ...] | list[Any]) -> tuple[Any, ...]:
        items = stored(sequence)
        if isinstance(sequence, list) and self._is_new(sequence, list):
            self._read_whole.add(id(sequence))
            self._guards.require_items(self._guards.constant(sequence))
        return items

    def elements(self, array: np.ndarray[Any, Any]) -> None:
        """The code has the array's present elements as constants."""
        self._read_whole.add(id(array))
        self._guards.require(_is_as_before, *map(self._guards.constant, (array, _state_of(array))))

    def answer(self, question: Callable[..., object], *subjects: object) -> bool:
        """Ask Python something about constants."""
        if all(map(_is_fixed, subjects)):
            return bool(question(*subjects))
        self._read_whole.update(map(id, subjects))
        return self._guards.answer(question, *map(self._guards.constant, subjects))

    def code(self, function: FunctionType) -> None:
        if not is_ours(function):
            self._getattr(function, "__code__")

    def default(self, function: FunctionType, name: str) -> object:
        """`inspect.Parameter.empty` if the parameter has none."""
        if name in (function.__kwdefaults__ or ()) and not is_ours(function):
            return self._read(default_of, function, name)
        if not is_ours(function):
            self._getattr(function, "__defaults__")
        return default_of(function, name)


def _state_of(array: np.ndarray[Any, Any]) -> tuple[object, ...]:
    return array.shape, array.dtype, array.tobytes()


def _is_as_before(array: np.ndarray[Any, Any], state: tuple[object, ...]) -> bool:
    return (array.shape, array.dtype, array.tobytes()) == state


def _is_fixed(value: object) -> bool:
    """Whether it has no state that its comparisons could depend on."""
    if isinstance(value, type):
        return is_built_in_class(value) or issubclass(value, enum.Enum)
    if value is None or type(value) is str or isinstance(value, np.dtype):
        return True
    return type(value).__eq__ is object.__eq__ and type(value).__ne__ is object.__ne__
