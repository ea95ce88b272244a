"""How a trace takes in what is older than it. Each read becomes a guard, or an input of the tape."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from samebits.errors import Error
from samebits.introspection.guards import MISSING, Source
from samebits.ir.types import I64
from samebits.runtime import copying
from samebits.runtime.array import is_array
from samebits.runtime.kernel import Kernel
from samebits.tracing.arguments import DynamicInt, form_of, is_dynamic, value_of
from samebits.tracing.core.state import Origin, Trace
from samebits.tracing.core.tracer import ArrayLike, Tracer
from samebits.tracing.python.state.identities import Identities
from samebits.tracing.python.state.snapshots import SnapshotGuards
from samebits.tracing.python.state.values import (
    CONTAINERS,
    built_in_base,
    is_plain,
    items_of,
)

# These are known by their identity: no other like them would serve.
_PINNED = (
    *(type, ModuleType, CodeType, Kernel, enum.Enum, int, float, str, np.ufunc, type(np.sum)),
    *(type(list.append), type(list.__len__), type(FunctionType.__code__), type(FunctionType.__globals__)),
)
MOST_WATCHED_ITEMS = 16  # of a container whose numbers may become run-time values

NewInput = Callable[[Source, str, bool], Tracer]
NewNumber = Callable[[Source, str], Tracer]


@dataclass(slots=True)
class Outer:
    """An object that is older than the trace. `label` is how the user would write it."""

    source: Source
    label: str
    is_argument: bool = False  # its floats are run-time values, and its arrays' contents are never known


@dataclass(slots=True)
class Mirror:
    copy: Any
    given: list[Any] | None = None  # the outer container's items, once they have been read
    entries: dict[Any, Any] = field(default_factory=dict)  # of a dict, until then
    stored: dict[Any, Any] = field(default_factory=dict)  # those of them that were written
    appended: list[Any] = field(default_factory=list)  # to a list, until then


class Adoption:
    def __init__(self, trace: Trace, new_input: NewInput, new_number: NewNumber) -> None:
        self.guards = SnapshotGuards()
        self.identities = Identities(self.guards)
        self._trace, self._new_input, self._new_number = trace, new_input, new_number
        self._adopted: dict[int, tuple[Any, Source]] = {}  # by the id of the original
        self._outer: dict[int, Outer] = {}  # by the id of what the traced code sees
        self._mirrors: dict[int, Mirror] = {}
        self._compared: dict[int, Source] = {}  # by the id of the original
        self._numbers: list[tuple[str, Any, Callable[[], Any]]] = []  # fixed ones, and how to read each again

    def outer(self, value: Any) -> Outer | None:
        """None for what the trace made itself."""
        return self._outer.get(id(value))

    def fixed(self, value: Any) -> Any:
        """The original, on whose identity the trace now depends."""
        if (outer := self._outer.get(id(value))) is None:
            return value
        outer.source = self.guards.require_identical(outer.source)
        return outer.source.value

    def source_of(self, value: Any) -> Source | None:
        """Where guards find the very object that the traced code has as this value."""
        return outer.source if (outer := self._outer.get(id(value))) else self.identities.source_of(value)

    def require_contents(self, array: Source) -> None:
        """The trace holds only while an outer array keeps its present contents."""
        self.guards.require_equal(self.guards.read(_contents, array), _itself)

    def pin(self, value: Any, label: str = "") -> Any:
        """Adopt an object that the trace has not reached by a path, and so keeps."""
        if id(value) in self._outer or isinstance(value, ArrayLike):
            return value
        return self.adopt(self.guards.constant(value), label or getattr(value, "__name__", "captured"))

    def adopt(self, source: Source, label: str, is_argument: bool = False) -> Any:
        value, guards = source.value, self.guards
        is_constant = guards.is_constant(source)
        if is_argument and is_dynamic(value) and not is_array(value):
            return self._new_input(source, label, True)
        if _may_change(value) and not is_constant and self._trace.hints.is_run_time(label, value):
            number = self._new_number(guards.read(_as_run_time, source), label)
            self._trace.origins[number.node] = Origin(frozenset([label]))
            return number
        if value is MISSING or (is_plain(value) and not (is_argument and type(value) is tuple)):
            if value is None or value is MISSING:
                guards.require_identical(source)
            else:
                guards.require_equal(source)
                self.identities.note(source)
            return value
        if known := self._adopted.get(id(value)):
            guards.require_same(source, known[1])
            return known[0]
        made = value
        if _is_traceable(value):
            made = self._new_input(source, label, is_argument)
        elif _is_bound_to_the_unchanging(value) and not is_constant:
            guards.require_equal(source, _itself)  # it is made anew each time that it is looked up
            source = guards.constant(value)
        elif isinstance(value, _PINNED):
            source = guards.require_identical(source)
        else:
            if not is_constant:
                guards.require_type(source)
            guards.note_container(source)
            if isinstance(value, tuple):
                made = self._adopt_tuple(source, label, is_argument)
            elif isinstance(value, CONTAINERS):
                made = built_in_base(type(value)).__new__(type(value))
                self._mirrors[id(made)] = Mirror(made)
        self._adopted[id(value)] = made, source
        self._outer[id(made)] = Outer(source, label, is_argument)
        return made

    def note_argument(self, tracer: Tracer, source: Source, label: str) -> None:
        self._outer.setdefault(id(tracer), Outer(source, label, True))

    def _adopt_tuple(self, source: Source, label: str, is_argument: bool) -> Any:
        items = self._adopt_items(source, label, is_argument)
        is_unchanged = all(map(operator.is_, items, items_of(source.value)))
        return source.value if is_unchanged else tuple.__new__(type(source.value), items)

    def _adopt_items(self, container: Source, label: str, is_argument: bool) -> list[Any]:
        guards, is_dict = self.guards, isinstance(container.value, dict)
        if isinstance(container.value, tuple) and guards.is_constant(container):
            constants = enumerate(map(guards.constant, items_of(container.value)))
            return [self.adopt(item, item_label(label, position)) for position, item in constants]
        items = container if type(container.value) in (tuple, list) else guards.items(container)
        is_small = len(items.value) <= MOST_WATCHED_ITEMS and any(map(_may_change, items.value))
        if not is_small and all(
            is_plain(item) and not (is_argument and _holds_dynamic(item)) for item in items.value
        ):
            guards.require_items(items)
            self.identities.note_items(items)
            return list(items.value)
        guards.require_length(items)
        adopted = []
        for position in range(len(items.value)):
            is_key = isinstance(container.value, set) or (is_dict and position % 2 == 0)
            key = items.value[position - 1] if is_dict else position
            item = guards.item(items, position)
            adopted.append(self.adopt(item, item_label(label, key), is_argument and not is_key))
            if is_key and not _is_hashed_by_identity(type(item.value)):
                self.fixed(adopted[-1])  # a search compares it natively, so no guard would read its fields
        return adopted

    def _watch(self, label: str, value: Any, read: Callable[[], Any]) -> None:
        if _may_change(value):
            self._numbers.append((label, value, read))

    def rewritten_numbers(self) -> set[str]:
        """The fixed numbers that the trace has replaced, so that the next call would find others."""
        return {
            label
            for label, value, read in self._numbers
            if (now := read()) is not value and (_may_change(now) or type(now) is Tracer)
        }

    def note_compared(self, source: Source) -> None:
        """The trace depends on which of these are one object, but not on which objects they are."""
        if (first := self._compared.setdefault(id(source.value), source)) is not source:
            self.guards.require_same(source, first)

    def guard_aliases(self, *, of_arrays: bool, of_containers: bool) -> None:
        """Objects that were two must stay two, since the trace did not pass a write from one to the other."""
        by_type: dict[type, list[Source]] = {}
        for made, source in self._adopted.values():
            matters = (
                of_arrays if isinstance(made, ArrayLike) else of_containers or type(made) not in CONTAINERS
            )
            if matters and not isinstance(made, tuple):
                by_type.setdefault(type(source.value), []).append(source)
        for sources in (*by_type.values(), list(self._compared.values())):
            if len(sources) > 1 and not all(map(self.guards.is_constant, sources)):
                self.guards.require_distinct(sources)


def _may_change(value: Any) -> bool:
    """Whether it is a number that could be a run-time value."""
    if type(value) is int:
        return I64.lowest <= value <= I64.highest
    return type(value) in (float, complex) or (isinstance(value, np.number) and is_dynamic(value))


def _as_run_time(value: Any) -> Any:
    return DynamicInt(value) if type(value) is int and _may_change(value) else value


def _is_traceable(value: Any) -> bool:
    """An array of another kind is an error only if it is used."""
    if not is_array(value):
        return False
    try:
        form_of(value)
    except Error:
        return False
    return True


def _is_bound_to_the_unchanging(value: Any) -> bool:
    """Whether it is a function of C that belongs to no object with state of its own."""
    return isinstance(value, BuiltinFunctionType) and (
        value.__self__ is None or isinstance(value.__self__, ModuleType | type | np.ufunc)
    )


def _is_hashed_by_identity(kind: Any) -> bool:
    return kind.__hash__ is object.__hash__


def _holds_dynamic(value: Any) -> bool:
    return any(map(_holds_dynamic, value)) if type(value) is tuple else is_dynamic(value)


def item_label(label: str, key: Any) -> str:
    return f"{label}[{key!r}]" if is_plain(key) else f"{label}[...]"


def _itself(value: Any) -> Any:
    return value


def _contents(array: Any) -> bytes:
    return copying.to_host(value_of(array)).tobytes()
