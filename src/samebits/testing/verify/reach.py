"""Find the holders and arrays that a function can reach, by following its data and the names in its code."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from functools import cached_property, partial, partialmethod  # noqa: TID251 (only recognised)
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from samebits.errors import LaunchError
from samebits.ode import Model
from samebits.plans.plan import Plan
from samebits.runtime.distributed import Distributed
from samebits.runtime.views import View
from samebits.source import caller_span
from samebits.testing.verify import objects
from samebits.testing.verify.contents import leaves
from samebits.testing.verify.holders import (
    Bindings,
    Cell,
    ClassAttributes,
    Entries,
    Holder,
    Internals,
    Items,
    Slots,
)
from samebits.testing.verify.objects import SCALARS, SHARED
from samebits.tracing.function import Jit

_MOST_MAPPED_BYTES = 1 << 30  # a file may be larger than memory
# Of the libraries' objects that are searched when captured: tables, sparse matrices and the like.
_SIGNS_OF_ARRAYS = ("__array__", "toarray", "state_dict")

# The attributes by which each of these leads to code or to its data.
_LINKS: dict[type, tuple[str, ...]] = {
    MethodType: ("__self__", "__func__"),
    BuiltinMethodType: ("__self__",),
    partial: ("func", "args", "keywords"),
    partialmethod: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    cached_property: ("func",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    Jit: ("__wrapped__",),
}


class Reachable:
    """Data is followed first, and then code, which leads to what is captured. A library's code is not read.

    What the data of `owned` leads to is listed apart, under names that start with `own`.
    """

    def __init__(self, owned: Mapping[str, Any], others: Mapping[str, Any]) -> None:
        self.own_holders: list[Holder] = []
        self.own_opaque: list[object] = []  # libraries' objects, which cannot be put back in place
        self.own_arrays: dict[str, View] = {}
        self.holders: list[Holder] = []
        self.arrays: dict[str, View] = {}
        self.plan_arrays: dict[str, View] = {}  # those that recorded calls write, scratch memory included
        self.windows: list[View] = []  # this rank's parts of distributed arrays
        self.followed: dict[int, object] = {}  # all that was met, but for tuples and the like
        self._seen: dict[object, object] = {}
        self._data = deque(owned.items())
        self._code = deque(others.items())
        self._roots = {id(value) for value in owned.values()}
        self._is_own = True
        while self._data:
            self._visit(*self._data.popleft())
        self._is_own, self._data = False, self._code
        while self._data:
            self._visit(*self._data.popleft())

    def _visit(self, path: str, value: Any) -> None:
        if isinstance(value, (*SCALARS, Enum)) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        links = next((names for kind, names in _LINKS.items() if isinstance(value, kind)), ())
        self._data += ((f"{path}.{name}", getattr(value, name, None)) for name in links)
        if isinstance(value, tuple | frozenset):
            self._data += ((f"{path}[{at}]", item) for at, item in enumerate(value))
            self._code.append(("", type(value)))
        elif isinstance(value, FunctionType | type) and self._is_own:
            del self._seen[id(value)]
            self._code.append((path, value))
        elif isinstance(value, Jit) or not links:
            self.followed[id(value)] = value
            self._open(path, value)

    def _open(self, path: str, value: Any) -> None:
        if isinstance(value, FunctionType):
            self._open_function(value)
        elif isinstance(value, type):
            for base in value.__mro__:
                if not objects.is_library(base.__module__) and self._is_new(base):
                    self._hold(ClassAttributes(base))
        elif isinstance(value, (*SHARED, Jit)):
            pass
        elif isinstance(value, Plan):
            self._open_plan(path, value)
        elif isinstance(value, Model):
            self._hold(Internals(path, vars(value)))
            self._code += ((path, part) for part in vars(value).values() if callable(part))
        elif isinstance(value, Distributed):
            self._hold(Internals(path, vars(value)))
            self.windows.append(value._memory)
        elif (memory := objects.memory_of(value)) is not None:
            if isinstance(value, np.memmap) and memory.flags.writeable and value.nbytes > _MOST_MAPPED_BYTES:
                why = f"`{path}` maps a file that is too large to be put back after each run"
                raise LaunchError(why, caller_span(), 'open it with mode="r", or verify with a smaller one')
            self._add_array(path, memory)
            if objects.has_gradient(value):
                self._hold(Slots(path, value, ["grad"]))
            if memory.dtype == object:
                self._data += ((f"{path}.flat[{at}]", item) for at, item in enumerate(memory.flat))
        elif isinstance(value, dict | list | deque | set):
            self._hold(Entries(path, value) if isinstance(value, dict) else Items(path, value))
            self._open_attributes(path, value)
        elif objects.is_record(value) or id(value) in self._roots:
            self._open_attributes(path, value)
        else:
            self._code.append((path, getattr(value, "__dict__", {}).get("__wrapped__")))
            if self._is_own and type(value) is not object:  # a bare object has only its identity
                self.own_opaque.append(self.followed.pop(id(value)))
            elif any(hasattr(type(value), name) for name in _SIGNS_OF_ARRAYS):
                self._data += leaves({path: value}, arrays_only=True)

    def _open_attributes(self, path: str, value: object) -> None:
        if isinstance(namespace := getattr(value, "__dict__", None), dict):
            self._hold(Bindings(path, namespace))
        if slots := objects.slots_of(type(value)):
            self._hold(Slots(path, value, slots))
        self._code.append(("", type(value)))

    def _open_plan(self, path: str, plan: Plan) -> None:
        for number, call in enumerate(plan._calls):
            for launch in call.launches:
                for buffer, view in launch.written():
                    if self._is_new(view):
                        self.plan_arrays[f"`{buffer.name}` of call {number} of {path}"] = view

    def _open_function(self, function: FunctionType) -> None:
        self._code.append(("", vars(function).get("__wrapped__")))
        if objects.is_library(function.__globals__.get("__name__")):
            return
        name, code = function.__name__, function.__code__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        holders: list[Holder] = [Cell(variable, cell) for variable, cell in cells]
        for holder in (*holders, Bindings(name, vars(function))):
            self._hold(holder)
        self._code += [(f"{name}.__defaults__", function.__defaults__), (name, function.__kwdefaults__)]

        names = list(dict.fromkeys(_names_in(code)))
        found = [value for holder in holders for value in holder.saved.values()]
        found += [*map(function.__globals__.get, names), *map(sys.modules.get, names)]
        self._hold_globals("", function.__globals__, names)
        for module in _modules_among(found, names):
            self._hold_globals(module.__name__, vars(module), names)

    def _hold_globals(self, path: str, namespace: dict[str, Any], names: Iterable[str]) -> None:
        if new := [name for name in names if self._is_new(namespace, name)]:
            self._hold(Bindings(path, namespace, new))

    def _is_new(self, owner: object, name: str = "") -> bool:
        is_new = (id(owner), name) not in self._seen
        self._seen[id(owner), name] = owner
        return is_new

    def _hold(self, holder: Holder) -> None:
        (self.own_holders if self._is_own else self.holders).append(holder)
        if holder.is_searched and not all(isinstance(value, SCALARS) for value in holder.saved.values()):
            self._data += zip(holder.paths(holder.saved), holder.saved.values(), strict=True)

    def _add_array(self, path: str, memory: View) -> None:
        arrays = self.own_arrays if self._is_own else self.arrays
        # Two modules may each have an `x`.
        arrays[f"{path} #{len(arrays)}" if path in arrays else path] = memory


def _names_in(code: CodeType) -> Iterator[str]:
    """Of globals, attributes and imports alike."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _modules_among(values: list[Any], names: list[str]) -> list[ModuleType]:
    """The program's own modules, and those that the names lead to from them."""
    modules: list[ModuleType] = []
    while values:
        value = values.pop()
        if isinstance(value, ModuleType) and value not in modules and not objects.is_library(value.__name__):
            modules.append(value)
            values += map(vars(value).get, names)
    return modules
