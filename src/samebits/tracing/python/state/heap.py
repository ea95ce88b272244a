"""The world outside a trace, as the traced code sees it. Nothing there changes while it is traced.

Whatever is read from outside is *adopted*. An array becomes an input of the tape. A list, dict, set or deque
gets a *mirror*, a private copy that is filled only when its contents are needed. Any other object stands for
itself, and its fields are read one by one. Writes stay here, until `effects.py` has them made at every call.
"""

from __future__ import annotations

import enum
import functools
import operator
import types
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from samebits.errors import CompileError, Error
from samebits.introspection import trees
from samebits.introspection.guards import MISSING, Guards, Source
from samebits.introspection.origins import is_built_in, is_ours
from samebits.ir.types import I64
from samebits.runtime import copying
from samebits.runtime.array import is_array, view_of
from samebits.runtime.kernel import Kernel
from samebits.source import Span, caller_span
from samebits.tracing.arguments import DynamicInt, form_of, is_dynamic
from samebits.tracing.core.refusals import MismatchError, refusal
from samebits.tracing.core.state import Origin, Trace, TraceScope
from samebits.tracing.core.tracer import ArrayLike, Tracer
from samebits.tracing.python.state.locations import HeapLocation
from samebits.tracing.python.state.values import (
    CONTAINERS,
    Deferred,
    built_in_base,
    is_plain,
    items_of,
    refill,
)

# These are known by their identity: no other like them would serve.
_PINNED = (
    *(type, ModuleType, CodeType, Kernel, enum.Enum, int, float, str, np.ufunc, type(np.sum)),
    *(type(list.append), type(list.__len__), type(FunctionType.__code__), type(FunctionType.__globals__)),
)
_MOST_WATCHED_ITEMS = 16  # of a container whose numbers may become run-time values
_Log = TypeVar("_Log")
_LAZY_IMPORT: Any = getattr(types, "LazyImportType", None)  # from Python 3.15 on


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


class Effect(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]


class Heap:
    def __init__(
        self,
        trace: Trace,
        new_input: Callable[[Source, str, bool], Tracer],
        new_number: Callable[[Source, str], Tracer],
    ) -> None:
        self.guards = Guards()
        self.changes = 0  # how often something outside has been written
        self._trace, self._new_input, self._new_number = trace, new_input, new_number
        self._adopted: dict[int, tuple[Any, Source]] = {}  # by the id of the original
        self._outer: dict[int, Outer] = {}  # by the id of what the traced code sees
        self._mirrors: dict[int, Mirror] = {}
        self._fields: dict[tuple[int, Any], Any] = {}
        self._stores: dict[tuple[int, Any], Effect] = {}
        self._own_classes: set[type] = set()
        self._changed: set[int] = set()  # the ids of the originals
        self.logs: dict[int, Any] = {}  # by the id of the list
        self._logged: list[list[Any]] = []
        self._copies: dict[int, list[Any]] = {}  # by the id of an object, those that a run may find it to be
        self._spent: dict[int, tuple[Any, Span]] = {}  # the objects whose state the trace has lost track of
        self._numbers: list[tuple[str, Any, Callable[[], Any]]] = []  # fixed ones, and how to read each again

    # Adoption

    def outer(self, value: Any) -> Outer | None:
        """None for what the trace made itself."""
        return self._outer.get(id(value))

    def fixed(self, value: Any) -> Any:
        """The original, on whose identity the trace now depends."""
        if (outer := self._outer.get(id(value))) is None:
            return value
        outer.source = self.guards.require_identical(outer.source)
        return outer.source.value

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
            return [self.adopt(item, _item_label(label, position)) for position, item in constants]
        items = container if type(container.value) in (tuple, list) else guards.read(items_of, container)
        is_small = len(items.value) <= _MOST_WATCHED_ITEMS and any(map(_may_change, items.value))
        if not is_small and all(
            is_plain(item) and not (is_argument and _holds_dynamic(item)) for item in items.value
        ):
            guards.require_items(items)
            return list(items.value)
        guards.require_length(items)
        adopted = []
        for position in range(len(items.value)):
            is_key = isinstance(container.value, set) or (is_dict and position % 2 == 0)
            key = items.value[position - 1] if is_dict else position
            item = guards.item(items, position)
            adopted.append(self.adopt(item, _item_label(label, key), is_argument and not is_key))
            if is_key and not _is_hashed_by_identity(type(item.value)):
                self.fixed(adopted[-1])  # a search compares it natively, so no guard would read its fields
        return adopted

    # Containers

    def fill(self, container: Any) -> Any:
        """Have a mirror hold what it stands for. Call this before Python's own code looks at any value."""
        self.require_unspent(container)
        if (log := self.logs.get(id(container))) and log.length != 0:
            for item in log.drained():
                self.append(container, item)
        return self.fill_known(container)

    def fill_known(self, container: Any) -> Any:
        """Without what a log has for it."""
        mirror = self._mirrors.get(id(container))
        if mirror is not None and mirror.given is None:
            outer = self._outer[id(container)]
            if isinstance(container, deque):
                deque.__init__(container, (), self.field(container, deque.maxlen))
            elif isinstance(container, defaultdict):
                container.default_factory = self.field(container, vars(defaultdict)["default_factory"])
            mirror.given = self._adopt_items(outer.source, outer.label, outer.is_argument)
            stored = [part for pair in mirror.stored.items() for part in pair]
            known = self._with_known_entries(mirror) if isinstance(container, dict) else mirror.given
            refill(container, [*known, *stored, *mirror.appended])
            is_dict = isinstance(container, dict)
            for key, item in zip(known[::2], known[1::2], strict=True) if is_dict else enumerate(known):
                self._watch(_item_label(outer.label, key), item, functools.partial(_item, container, key))
        return container

    def members(self, container: set[Any]) -> Iterator[Any]:
        """Their order depends on a set's history, which its mirror does not share."""
        mirror = self._mirrors.get(id(self.fill(container)))
        if mirror is None or self.has_changed(self._outer[id(container)].source.value):
            return set.__iter__(container)
        return iter(mirror.given or ())

    def _with_known_entries(self, mirror: Mirror) -> list[Any]:
        """A run-time number that was read before must not become a second input."""
        given = mirror.given or []
        for position in range(0, len(given), 2):
            if is_plain(key := given[position]) and key not in mirror.stored:
                given[position + 1] = mirror.entries.get(key, given[position + 1])
        return given

    def _unfilled(self, container: Any) -> Mirror | None:
        mirror = self._mirrors.get(id(container))
        return mirror if mirror is not None and mirror.given is None else None

    def entry(self, mapping: dict[Any, Any], key: Any, label: str = "") -> Any:
        """`mapping[key]`, or MISSING. It depends on no other entry."""
        mirror = self._unfilled(self.require_unspent(mapping))
        if mirror is None or not is_plain(key):
            return dict.get(self.fill(mapping), key, MISSING)
        if key not in mirror.entries:
            outer, guards = self._outer[id(mapping)], self.guards
            found = guards.entry(outer.source, key)
            if type(found.value) is _LAZY_IMPORT:
                found = guards.read(_LAZY_IMPORT.resolve, found)
            label = label or self._entry_label(mapping, key)
            mirror.entries[key] = self.adopt(found, label, outer.is_argument)
            self._watch(label, mirror.entries[key], functools.partial(self.entry, mapping, key))
        return mirror.entries[key]

    def _entry_label(self, mapping: dict[Any, Any], key: Any) -> str:
        outer = self._outer.get(id(mapping))
        return (
            _item_label(outer.label if outer else "", key)
            if not outer or outer.label != "globals()"
            else str(key)
        )

    def entry_location(self, mapping: dict[Any, Any], key: Any) -> HeapLocation:
        read, restore = (
            functools.partial(self.entry, mapping, key),
            functools.partial(self._put_entry, mapping, key),
        )
        label = f"`{key}`" if type(key) is str else "this entry"
        return HeapLocation(mapping, key, label, read, restore, self.changing)

    def set_entry(self, mapping: dict[Any, Any], key: Any, value: Any) -> None:
        """MISSING deletes it."""
        mirror = self._unfilled(mapping)
        if mirror is None or value is MISSING or not is_plain(key):
            present = dict.get(self.fill(mapping), key, MISSING)
        else:
            present = mirror.entries.get(key, MISSING)
        if present is not value:  # it is after `self.u += change`
            self.entry_location(mapping, key).replace(value)

    def _put_entry(self, mapping: dict[Any, Any], key: Any, value: Any) -> None:
        mirror, base = self._unfilled(mapping), built_in_base(type(mapping))
        if mirror is not None:
            mirror.entries[key] = mirror.stored[key] = value
            if value is MISSING:
                del mirror.stored[key]
        elif value is not MISSING:
            base.__setitem__(mapping, key, value)
        elif base.__contains__(mapping, key):
            base.__delitem__(mapping, key)

    def changing_items(self, container: Any) -> None:
        """Call this before Python's own code changes a filled container."""
        if self.is_new(container):
            self.changing(container)
        elif isinstance(container, dict):
            for key in dict.keys(container):
                self.changing(container, self.entry_location(container, key))
        else:
            read = functools.partial(_items_tuple, container)
            restore = functools.partial(refill, container)
            self.changing(
                container,
                HeapLocation(
                    container, None, f"this {type(container).__name__}", read, restore, self.changing
                ),
            )

    def append(self, items: list[Any], value: Any) -> None:
        """It depends on nothing that the list holds."""
        self.changing(items)
        mirror = self._unfilled(items)
        list.append(items if mirror is None else mirror.appended, value)

    # Objects and classes

    def field(self, holder: Any, descriptor: Any) -> Any:
        """What a slot, a cell or another field that C manages holds; or MISSING."""
        outer = self._outer.get(id(holder))
        if outer is None:
            return _field(holder, descriptor)
        if (place := (id(holder), descriptor)) not in self._fields:
            guards, name = self.guards, descriptor.__name__
            if _field(outer.source.value, descriptor) is MISSING:
                found = guards.read(_field, outer.source, guards.constant(descriptor))
            else:
                found = guards.field(outer.source, descriptor)
            label = (
                outer.label if name.startswith("__") or name == "cell_contents" else f"{outer.label}.{name}"
            )
            self._fields[place] = self.adopt(found, label, outer.is_argument and trees.is_dataclass(holder))
            self._watch(label, self._fields[place], functools.partial(self.field, holder, descriptor))
        return self._fields[place]

    def set_field(self, holder: Any, descriptor: Any, value: Any, label: str = "") -> None:
        """MISSING empties it. A cell has its variable's name as a `label`."""
        place, is_outer = (id(holder), descriptor), id(holder) in self._outer
        if (self._fields.get(place, _item) if is_outer else _field(holder, descriptor)) is value:
            return

        def restore(value: Any) -> None:
            if is_outer:
                self._fields[place], self._stores[place] = (
                    value,
                    Effect(_set_field, (holder, descriptor, value)),
                )
            else:
                _set_field(holder, descriptor, value)

        read, name = functools.partial(self.field, holder, descriptor), f"`{label or descriptor.__name__}`"
        HeapLocation(holder, descriptor, name, read, restore, self.changing, is_variable=bool(label)).replace(
            value
        )

    def lookup(self, kind: type, name: str, after: type | None = None) -> Any:
        """The member that a class has or inherits, from past `after` as `super` goes; or MISSING."""
        bases = kind.__mro__
        for base in bases[bases.index(after) + 1 :] if after else bases:
            if (found := self.member(base, name)) is not MISSING:
                return found
        return MISSING

    def member(self, kind: type, name: str) -> Any:
        if is_built_in(kind) or kind in self._own_classes or is_ours(kind):
            return vars(kind).get(name, MISSING)
        if (place := (id(kind), name)) not in self._fields:
            if len(kind.__mro__) > 2:
                self.guards.require_bases(kind)
            found = self.guards.entry(self.guards.constant(vars(self.pin(kind))), name)
            self._fields[place] = self.adopt(found, label := f"{kind.__name__}.{name}")
            self._watch(label, self._fields[place], functools.partial(self.member, kind, name))
        return self._fields[place]

    def set_member(self, kind: type, name: str, value: Any) -> None:
        def restore(value: Any) -> None:
            if kind in self._own_classes:
                _set_member(kind, name, value)
            else:
                place = id(kind), name
                self._fields[place], self._stores[place] = value, Effect(_set_member, (kind, name, value))

        holder, read = (
            kind if kind in self._own_classes else self.pin(kind),
            functools.partial(self.member, kind, name),
        )
        HeapLocation(holder, name, f"`{kind.__name__}.{name}`", read, restore, self.changing).replace(value)

    def note_class(self, kind: type) -> None:
        """The traced code has defined it."""
        self._own_classes.add(kind)

    # Writes

    def born(self, value: Any) -> Any:
        """Note a new object, which the body that made it may change."""
        scope = self._trace.scope
        if scope is not self._trace.root and id(value) not in self._outer:
            scope.objects[id(value)] = value
        return value

    def is_new(self, value: Any) -> bool:
        """Whether the present scope may change it without keeping a journal."""
        return self._trace.scope is self._trace.root or id(value) in self._trace.scope.objects

    def home_of(self, value: Any) -> TraceScope:
        """The scope that made it, if only scopes that follow Python lie between."""
        scope = self._trace.scope
        while scope.outer and id(value) not in scope.objects:
            if not scope.follows_python:
                raise _changed_in_a_body()
            scope = scope.outer
        return scope

    def copied(self, copy: Any, originals: Iterable[Any]) -> Any:
        """A join has made a copy of objects. On one path it *is* each, so changing one loses the others."""
        own = [each for original in originals for each in (original, *self._copies.get(id(original), ()))]
        for one, other in ((copy, original) for original in own):
            for pair in ((one, other), (self.namespace(one), self.namespace(other))):
                for first, second in (pair, pair[::-1]) if pair[0] is not None else ():
                    self._copies.setdefault(id(first), []).append(second)
        self.born(self.namespace(copy))
        return self.born(copy)

    def namespace(self, value: Any) -> Any:
        descriptor = next(
            (vars(base)["__dict__"] for base in type(value).__mro__ if "__dict__" in vars(base)), None
        )
        return descriptor and self.field(value, descriptor)

    def spend(self, value: Any) -> None:
        """Only a run could tell its state from now on."""
        self._spent[id(value)] = value, caller_span()

    def reclaim(self, iterator: Any) -> None:
        """A loop's own iterator is in a known state on the one path that goes on looping."""
        self._spent.pop(id(iterator), None)
        self.born(iterator)

    def require_unspent(self, value: _Log) -> _Log:
        if spent := self._spent.get(id(value)):
            why = f"the state of this `{type(value).__name__}` depends on which way a run goes"
            raise CompileError(
                why, caller_span(), "make a new one, or a copy", [("it was changed here", spent[1])]
            )
        return value

    def changing(self, holder: Any, location: HeapLocation | None = None) -> None:
        """Call this before any object changes. Without a location, no branch or loop could undo that."""
        scope = self._trace.scope
        self.require_unspent(holder)
        for other in self._copies.get(id(holder), ()):
            if id(other) in self._outer:
                raise MismatchError(
                    f"this `{type(holder).__name__}`", "is the caller's on one path, and is changed"
                )
            self.spend(other)
        if not self.is_new(holder):
            if not scope.follows_python:
                raise _changed_in_a_body()
            if location is None:
                why = f"this changes an older `{type(holder).__name__}` in a compiled loop or branch"
                raise refusal(why, "keep the values in an array, or only append to a list")
            if location not in scope.before:
                scope.before[location] = location.read()
        if outer := self._outer.get(id(holder)):
            self.changes += 1
            self._changed.add(id(outer.source.value))

    def has_changed(self, original: Any) -> bool:
        return id(original) in self._changed

    def effects(self) -> Iterator[Effect]:
        """The calls that leave the outer objects as the traced code left them."""
        yield from self._stores.values()
        for mirror in self._mirrors.values():
            container = mirror.copy
            if mirror.given is None:
                for key, value in mirror.stored.items():
                    yield Effect(built_in_base(type(container)).__setitem__, (container, key, value))
                if mirror.appended:
                    yield Effect(list.extend, (container, mirror.appended))
            elif self.has_changed(self._outer[id(container)].source.value):
                if list(map(id, items := items_of(container))) != list(map(id, mirror.given)):
                    yield Effect(refill, (container, items))
            for records in self.logged_in(container):
                yield Effect(list.extend, (container, records))

    def logged_in(self, items: Any) -> list[Deferred]:
        """What a list has at its end, but only after the run: one more list, or none."""
        log = self.logs.get(id(items))
        return [log.records()] if log and log.length != 0 else []

    def start_log(self, items: list[Any], log: _Log) -> _Log:
        self.logs[id(items)] = log
        self._logged.append(items)
        return log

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

    def written(self) -> set[tuple[int, Any]]:
        """The originals that are out of date: the id of each, with a name or else None for all of it."""
        owners = {id(held): holder for (holder, _), held in self._fields.items() if isinstance(held, dict)}
        places = set()
        for effect in self.effects():
            holder, key = effect.args[:2]
            name = getattr(key, "__name__", key) if len(effect.args) == 3 else None
            places.add((id(self._outer[id(holder)].source.value), None if name == "cell_contents" else name))
            places.add((owners.get(id(holder), 0), name))
        return places

    def guard_aliases(self, of_arrays: bool) -> None:
        """Objects that were two must stay two, since the trace did not pass a write from one to the other."""
        by_type: dict[type, list[Source]] = {}
        for made, source in self._adopted.values():
            if not isinstance(made, tuple) and (of_arrays or not isinstance(made, ArrayLike)):
                by_type.setdefault(type(source.value), []).append(source)
        for sources in by_type.values():
            if len(sources) > 1 and not all(map(self.guards.is_constant, sources)):
                self.guards.require_distinct(sources)


def _changed_in_a_body() -> CompileError:
    why = "this changes Python state from inside a body that the device runs any number of times"
    return refusal(why, "write the loop or the branch in plain Python, or pass the value in the state")


def _items_tuple(container: Any) -> tuple[Any, ...]:
    return tuple(items_of(container))


def _may_change(value: Any) -> bool:
    """Whether it is a number that could be a run-time value."""
    if type(value) is int:
        return I64.lowest <= value <= I64.highest
    return type(value) is float or (
        isinstance(value, np.number) and is_dynamic(value) and value.dtype.kind != "c"
    )


def _as_run_time(value: Any) -> Any:
    return DynamicInt(value) if type(value) is int and _may_change(value) else value


def _item(container: Any, key: Any) -> Any:
    if isinstance(container, dict):
        return dict.get(container, key)
    return items_of(container)[key] if key < len(container) <= _MOST_WATCHED_ITEMS else None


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


def _item_label(label: str, key: Any) -> str:
    return f"{label}[{key!r}]" if is_plain(key) else f"{label}[...]"


def _itself(value: Any) -> Any:
    return value


def _field(holder: Any, descriptor: Any) -> Any:
    try:
        return descriptor.__get__(holder)
    except (AttributeError, ValueError):  # the latter from an empty cell
        return MISSING


def _set_field(holder: Any, descriptor: Any, value: Any) -> None:
    if value is not MISSING:
        descriptor.__set__(holder, value)
    elif _field(holder, descriptor) is not MISSING:
        descriptor.__delete__(holder)


def _set_member(kind: type, name: str, value: Any) -> None:
    if value is not MISSING:
        type.__setattr__(kind, name, value)
    elif name in vars(kind):
        type.__delattr__(kind, name)


def _contents(array: Any) -> bytes:
    return copying.to_host(view_of(array, "a captured array")).tobytes()
