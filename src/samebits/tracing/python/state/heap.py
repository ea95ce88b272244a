"""The world outside a trace, as the traced code sees it. Nothing there changes while it is traced.

Whatever is read from outside is *adopted*. An array becomes an input of the tape. A list, dict, set or deque
gets a *mirror*, a private copy that is filled only when its contents are needed. Any other object stands for
itself, and its fields are read one by one. Writes stay here, until `effects.py` has them made at every call.
"""

from __future__ import annotations

import enum
import operator
import types
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from samebits.errors import Error
from samebits.introspection import trees
from samebits.introspection.guards import MISSING, Guards, Source
from samebits.introspection.origins import is_built_in, is_ours
from samebits.runtime import copying
from samebits.runtime.array import is_array, view_of
from samebits.runtime.kernel import Kernel
from samebits.tracing.arguments import form_of, is_dynamic
from samebits.tracing.core.refusals import refusal
from samebits.tracing.core.state import Trace
from samebits.tracing.core.tracer import ArrayLike, Tracer
from samebits.tracing.python.state.values import CONTAINERS, built_in_base, is_plain, items_of, refill

# These are known by their identity: no other like them would serve.
_PINNED = (
    *(type, ModuleType, CodeType, Kernel, enum.Enum, int, float, str, np.ufunc, type(np.sum)),
    *(type(list.append), type(list.__len__), type(FunctionType.__code__), type(FunctionType.__globals__)),
)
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
    def __init__(self, trace: Trace, new_input: Callable[[Source, str, bool], Tracer]) -> None:
        self.guards = Guards()
        self.changes = 0  # how often something outside has been written
        self._trace, self._new_input = trace, new_input
        self._adopted: dict[int, tuple[Any, Source]] = {}  # by the id of the original
        self._outer: dict[int, Outer] = {}  # by the id of what the traced code sees
        self._mirrors: dict[int, Mirror] = {}
        self._fields: dict[tuple[int, Any], Any] = {}
        self._stores: dict[tuple[int, Any], Effect] = {}
        self._own_classes: set[type] = set()
        self._changed: set[int] = set()  # the ids of the originals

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
        if all(is_plain(item) and not (is_argument and _holds_dynamic(item)) for item in items.value):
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
        mirror = self._unfilled(mapping)
        if mirror is None or not is_plain(key):
            return dict.get(self.fill(mapping), key, MISSING)
        if key not in mirror.entries:
            outer, guards = self._outer[id(mapping)], self.guards
            found = guards.entry(outer.source, key)
            if type(found.value) is _LAZY_IMPORT:
                found = guards.read(_LAZY_IMPORT.resolve, found)
            mirror.entries[key] = self.adopt(found, label or _item_label(outer.label, key), outer.is_argument)
        return mirror.entries[key]

    def set_entry(self, mapping: dict[Any, Any], key: Any, value: Any) -> None:
        """MISSING deletes it."""
        mirror, base = self._unfilled(mapping), built_in_base(type(mapping))
        if mirror is None or value is MISSING or not is_plain(key):
            if dict.get(self.fill(mapping), key, MISSING) is not value:  # as after `self.u += change`
                self.changing(mapping)
                base.__delitem__(mapping, key) if value is MISSING else base.__setitem__(mapping, key, value)
        elif mirror.entries.get(key, MISSING) is not value:
            self.changing(mapping)
            mirror.entries[key] = mirror.stored[key] = value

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
        return self._fields[place]

    def set_field(self, holder: Any, descriptor: Any, value: Any) -> None:
        """MISSING empties it."""
        place = id(holder), descriptor
        if id(holder) not in self._outer:
            if _field(holder, descriptor) is not value:
                self.changing(holder)
                _set_field(holder, descriptor, value)
        elif place not in self._fields or self._fields[place] is not value:
            self.changing(holder)
            self._fields[place], self._stores[place] = value, Effect(_set_field, (holder, descriptor, value))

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
            self._fields[place] = self.adopt(found, f"{kind.__name__}.{name}")
        return self._fields[place]

    def set_member(self, kind: type, name: str, value: Any) -> None:
        if kind in self._own_classes:
            self.changing(kind)
            _set_member(kind, name, value)
        else:
            self.changing(self.pin(kind))
            place = id(kind), name
            self._fields[place], self._stores[place] = value, Effect(_set_member, (kind, name, value))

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

    def changing(self, holder: Any) -> None:
        """Call this before any object changes. A body is traced once, however often it will run."""
        scope = self._trace.scope
        if scope is not self._trace.root and id(holder) not in scope.objects:
            why = "this changes Python state from inside a body that the device runs any number of times"
            raise refusal(why, "pass the value in the state and return it, or keep it in an array")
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
