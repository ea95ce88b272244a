"""The world outside a trace, as the traced code sees it. Nothing there changes while it is traced.

Whatever is read from outside is *adopted*. An array becomes an input of the tape. A list, dict, set or deque
gets a *mirror*, a private copy that is filled only when its contents are needed. Any other object stands for
itself, and its fields are read one by one. Writes stay here, until `effects.py` has them made at every call.
"""

from __future__ import annotations

import functools
import types
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from samebits.errors import CompileError
from samebits.introspection import trees
from samebits.introspection.guards import MISSING
from samebits.introspection.origins import is_built_in, is_ours
from samebits.ir.types import BOOL
from samebits.locking import cached_property
from samebits.source import Span, caller_span
from samebits.tracing.core.refusals import MismatchError, refusal
from samebits.tracing.core.state import Trace, TraceScope
from samebits.tracing.core.storage import Storage
from samebits.tracing.core.tracer import Tracer
from samebits.tracing.python.state.adoption import (
    MOST_WATCHED_ITEMS,
    Adoption,
    Mirror,
    NewInput,
    NewNumber,
    item_label,
)
from samebits.tracing.python.state.locations import HeapLocation
from samebits.tracing.python.state.values import (
    Contents,
    Deferred,
    Unjoinable,
    as_entry,
    built_in_base,
    extend,
    is_plain,
    items_of,
    put_if_set,
    refill,
)

_T = TypeVar("_T")
_LAZY_IMPORT: Any = getattr(types, "LazyImportType", None)  # from Python 3.15 on


class Effect(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]


class Heap(Adoption):
    def __init__(
        self, trace: Trace, new_input: NewInput, new_number: NewNumber, new_log: Callable[[Any], Any]
    ) -> None:
        super().__init__(trace, new_input, new_number)
        self.changes = 0  # how often something outside has been written
        self._new_log = new_log
        self._logs: dict[int, Any] = {}  # by the id of the list, which its log keeps
        self._joined_in: dict[int, TraceScope] = {}  # by the id of a copy
        self._frozen: dict[int, Any] = {}
        self._fields: dict[tuple[int, Any], Any] = {}
        self._stores: dict[tuple[int, Any], Effect] = {}
        self._own_classes: set[type] = set()
        self._changed: dict[int, tuple[Any, int]] = {}  # by id: each original, and `changes` at its last
        self._partial: set[int] = set()  # the ids of the dicts that may have entries on some paths alone
        self._unordered: dict[int, set[Any]] = {}
        self._copies: dict[int, list[Any]] = {}  # by the id of an object, those that a run may find it to be
        self.spent: dict[int, tuple[Any, Span]] = {}  # the objects whose state the trace has lost track of

    # Containers

    def fill(self, container: Any) -> Any:
        """Have a mirror hold what it stands for. Call this before Python's own code looks at any value."""
        if log := self.log_in(container):
            log.drain()
        if id(container) in self._partial:
            for value in items_of(self.fill_known(container)):
                if type(value) is Unjoinable:
                    raise value.error.on_reading()
        return self.fill_known(container)

    def fill_known(self, container: Any) -> Any:
        """Without what a log has for it."""
        mirror = self._mirrors.get(id(self.require_unspent(container)))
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
                self._watch(item_label(outer.label, key), item, functools.partial(_item, container, key))
        return container

    def original_set(self, members: Any) -> Any:
        """A set to read natively. The order of members depends on a history that a mirror does not share."""
        if id(self.fill(members)) not in self._mirrors or self.is_unordered(members):
            return members
        source = self._outer[id(members)].source
        self.guards.require_equal(self.guards.read(set.__sizeof__, source))  # it orders the sets made from it
        return source.value

    def is_unordered(self, members: Any) -> bool:
        """Whether it is an outer set that the trace has changed, or was made from one."""
        outer = self._outer.get(id(members)) if isinstance(members, set) else None
        return id(members) in self._unordered or bool(outer and self.has_changed(outer.source.value))

    def note_unordered(self, members: set[Any]) -> None:
        self._unordered[id(members)] = members

    def in_order(self, members: set[Any]) -> Any:
        if self.is_unordered(members):
            why = "this depends on the order of a set from outside that the function has changed"
            raise refusal(why, "use `sorted(members)`, or keep them as the keys of a dict")
        return self.original_set(members)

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
        if log := self.log_in(mapping):
            raise log.unknown()
        value = self._known_entry(mapping, key, label)
        return value.read() if type(value) is Unjoinable else value

    def require_settled(self, mapping: dict[Any, Any], key: Any) -> None:
        """For a store. If the entry is there on some paths alone, so is its place among the others."""
        if id(mapping) in self._partial and type(value := self._known_entry(mapping, key)) is Unjoinable:
            raise value.error

    def _known_entry(self, mapping: dict[Any, Any], key: Any, label: str = "") -> Any:
        if (mirror := self._unfilled(mapping)) is None or not is_plain(key):
            return dict.get(self.fill_known(mapping), key, MISSING)
        if key not in mirror.entries:
            outer, guards = self._outer[id(mapping)], self.guards
            found = guards.entry(outer.source, key)
            if type(found.value) is _LAZY_IMPORT:
                found = guards.read(_LAZY_IMPORT.resolve, found)
            label = label or self._entry_label(mapping, key)
            mirror.entries[key] = self.adopt(found, label, outer.is_argument)
            self._watch(label, mirror.entries[key], functools.partial(self._known_entry, mapping, key))
        return mirror.entries[key]

    def _entry_label(self, mapping: dict[Any, Any], key: Any) -> str:
        outer = self._outer.get(id(mapping))
        return (
            item_label(outer.label if outer else "", key)
            if not outer or outer.label != "globals()"
            else str(key)
        )

    def entry_location(self, mapping: dict[Any, Any], key: Any) -> HeapLocation:
        read, restore = (
            functools.partial(self._known_entry, mapping, key),
            functools.partial(self._put_entry, mapping, key),
        )
        label = f"`{key}`" if type(key) is str else "this entry"
        write = functools.partial(_set_entry, key) if is_plain(key) else None
        return HeapLocation(mapping, key, label, read, restore, self.changing, write=write)

    def set_entry(self, mapping: dict[Any, Any], key: Any, value: Any) -> None:
        """MISSING deletes it."""
        mirror = self._unfilled(mapping)
        if mirror is None or value is MISSING or self.log_in(mapping) or not is_plain(key):
            is_plain_store = value is not MISSING and not self.log_in(mapping)
            present = dict.get((self.fill_known if is_plain_store else self.fill)(mapping), key, MISSING)
        else:
            present = mirror.entries.get(key, MISSING)
        if present is not value:  # it is after `self.u += change`
            self.entry_location(mapping, key).replace(value)

    def _put_entry(self, mapping: dict[Any, Any], key: Any, value: Any) -> None:
        if type(value) is Unjoinable:
            self._partial.add(id(mapping))
        mirror = self._unfilled(mapping)
        if mirror is not None:
            mirror.entries[key] = mirror.stored[key] = value
            if value is MISSING:
                del mirror.stored[key]
        else:
            _set_entry(key, mapping, value)

    def changing_items(self, container: Any) -> None:
        """Call this before Python's own code changes a filled container."""
        if self.is_new(container):
            self.changing(container)
        elif isinstance(container, dict):
            for key in dict.keys(container):
                self.changing(container, self.entry_location(container, key))
        else:
            self.changing(container, self.items_location(container))

    def items_location(self, items: Any) -> HeapLocation:
        def read() -> Contents:
            return Contents(tuple(items_of(items)), getattr(self._logs.get(id(items)), "table", None))

        def restore(contents: Contents) -> None:
            refill(items, list(contents.known))
            self.log_of(items).table = contents.table

        return HeapLocation(items, None, f"this {type(items).__name__}", read, restore, self.changing)

    def log_of(self, items: Any) -> Any:
        if id(items) not in self._logs:
            self._logs[id(items)] = self._new_log(items)
        return self._logs[id(items)]

    def log_in(self, items: Any) -> Any:
        """None unless it may hold items."""
        log = self._logs.get(id(self.require_unspent(items)))
        return log if log and log.length != 0 else None

    @cached_property
    def witness(self) -> Storage:
        """It goes stale at a store into an array of which a log has a copy."""
        return Storage(self._trace.b.constant(True, BOOL), self._trace.root)

    def length(self, items: list[Any]) -> tuple[Any, int] | None:
        """How long an outer list was, and what it has gained; None once its items have been read."""
        if (mirror := self._unfilled(items)) is None:
            return None
        if len not in mirror.entries:
            outer = self._outer[id(items)]
            found, label = self.guards.read(list.__len__, outer.source), f"len({outer.label})"
            mirror.entries[len] = length = self.adopt(found, label)
            self._watch(label, length, lambda: length + len(mirror.appended))
        return mirror.entries[len], len(mirror.appended)

    def item_from_end(self, items: list[Any], position: int) -> Any:
        """`items[position]` for a negative one, or MISSING. It depends on no other item."""
        mirror = self._unfilled(items)
        if mirror is None or -position <= len(mirror.appended):
            return _item_from_end(items if mirror is None else mirror.appended, position)
        if (position := position + len(mirror.appended)) not in mirror.entries:
            outer, guards = self._outer[id(items)], self.guards
            found = guards.read(_item_from_end, outer.source, guards.constant(position))
            mirror.entries[position] = self.adopt(found, item_label(outer.label, position), outer.is_argument)
        return mirror.entries[position]

    def append(self, items: list[Any], value: Any) -> None:
        """It depends on nothing that the list holds."""
        self.changing(items)
        mirror = self._unfilled(items)
        list.append(items if mirror is None else mirror.appended, value)

    # Objects and classes

    def field(self, holder: Any, descriptor: Any) -> Any:
        """What a slot, a cell or another field that C manages holds; or MISSING."""
        outer = self._outer.get(id(self.require_unspent(holder)))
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

        def write(holder: Any, value: Any) -> None:
            _set_field(holder, descriptor, value)

        HeapLocation(
            holder, descriptor, name, read, restore, self.changing, is_variable=bool(label), write=write
        ).replace(value)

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

    def freeze(self, value: Any) -> None:
        """A log has a copy of it, or it is such a copy, so no change could show in both."""
        self._frozen.update({id(each): each for each in (value, self.namespace(value)) if each is not None})
        self._trace.hints.is_bold = True

    def is_frozen(self, value: Any) -> bool:
        return id(value) in self._frozen

    def copied(self, copy: Any, originals: Iterable[Any]) -> Any:
        """A join has made a copy of objects. On one path it *is* each, so changing one loses the others."""
        own = {id(each): each for original in originals for each in (original, *self.copies_of(original))}
        for one, other in ((copy, original) for original in own.values() if original is not copy):
            for pair in ((one, other), (self.namespace(one), self.namespace(other))):
                for first, second in (pair, pair[::-1]) if pair[0] is not None else ():
                    self._copies.setdefault(id(first), []).append(second)
        if own:  # or nothing would keep its id
            self._joined_in[id(copy)] = self._trace.scope
        self.born(self.namespace(copy))
        return self.born(copy)

    def copies_of(self, value: Any) -> list[Any]:
        return self._copies.get(id(value), [])

    def may_be_same(self, one: Any, other: Any) -> bool:
        return any(each is other for each in self.copies_of(one))

    def may_be_outer(self, value: Any) -> bool:
        return any(id(each) in self._outer for each in self.copies_of(value))

    def namespace(self, value: Any) -> Any:
        descriptor = next(
            (vars(base)["__dict__"] for base in type(value).__mro__ if "__dict__" in vars(base)), None
        )
        return descriptor and self.field(value, descriptor)

    def spend(self, value: Any) -> None:
        """Only a run could tell its state from now on."""
        self.spent[id(value)] = value, caller_span()

    @contextmanager
    def before(self, spent: dict[int, tuple[Any, Span]]) -> Iterator[None]:
        """Look at objects as they were when only these were spent."""
        self.spent, later = spent, self.spent
        try:
            yield
        finally:
            self.spent = later

    def reclaim(self, iterator: Any) -> None:
        """A loop's own iterator is in a known state on the one path that goes on looping."""
        self.spent.pop(id(iterator), None)
        self.born(iterator)

    def require_unspent(self, value: _T) -> _T:
        if spent := self.spent.get(id(value)):
            why = f"the state of this `{type(value).__name__}` depends on which way a run goes"
            raise CompileError(
                why, caller_span(), "make a new one, or a copy", [("it was changed here", spent[1])]
            )
        return value

    def changing(self, holder: Any, location: HeapLocation | None = None) -> None:
        """Call this before any object changes. Without a location, no branch or loop could undo that."""
        scope = self._trace.scope
        self.require_unspent(holder)
        if self.is_frozen(holder):
            problem = "is changed while it is an item of a list that traced data index or lengthen"
            raise MismatchError(
                f"this `{type(holder).__name__}`",
                problem,
                "keep the values in one array, with an axis for each list",
            )
        for other in self.copies_of(holder):
            if id(other) in self._outer:
                raise MismatchError(
                    f"this `{type(holder).__name__}`", "is the caller's on one path, and is changed"
                )
            if self._joined_in.get(id(other), scope).is_open:  # or it is on another path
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
            self._changed[id(outer.source.value)] = outer.source.value, self.changes

    def has_changed(self, original: Any) -> bool:
        return id(original) in self._changed

    def versions(self) -> dict[int, tuple[Any, Any]]:
        """By id, each original that has been changed, with something that differs after every change."""
        arrays = {
            at: (source.value, made.storage.node)
            for at, (made, source) in self._adopted.items()
            if type(made) is Tracer and made.storage.was_written
        }
        return self._changed | arrays

    def effects(self) -> Iterator[Effect]:
        """The calls that leave the outer objects as the traced code left them."""
        yield from self._stores.values()
        for mirror in self._mirrors.values():
            container = mirror.copy
            if mirror.given is None:
                for key, value in mirror.stored.items():
                    yield Effect(_store_of(container, value), (container, key, as_entry(value)))
                if mirror.appended:
                    yield Effect(list.extend, (container, mirror.appended))
            elif self.has_changed(self._outer[id(container)].source.value):
                if list(map(id, items := items_of(container))) != list(map(id, mirror.given)):
                    yield Effect(refill, (container, list(map(as_entry, items))))
            for records in self.logged_in(container):
                yield Effect(extend, (container, records))

    def logged_in(self, items: Any) -> list[Deferred]:
        """What a list has at its end, but only after the run: one more list, or none."""
        return [log.records()] if (log := self.log_in(items)) else []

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


def _store_of(mapping: dict[Any, Any], value: Any) -> Any:
    return put_if_set if type(value) is Unjoinable else built_in_base(type(mapping)).__setitem__


def _changed_in_a_body() -> CompileError:
    why = "this changes Python state from inside a body that the device runs any number of times"
    return refusal(why, "write the loop or the branch in plain Python, or pass the value in the state")


def _item_from_end(items: list[Any], position: int) -> Any:
    return list.__getitem__(items, position) if -position <= list.__len__(items) else MISSING


def _item(container: Any, key: Any) -> Any:
    if isinstance(container, dict):
        return dict.get(container, key)
    return items_of(container)[key] if key < len(container) <= MOST_WATCHED_ITEMS else None


def _field(holder: Any, descriptor: Any) -> Any:
    try:
        return descriptor.__get__(holder)
    except (AttributeError, ValueError):  # the latter from an empty cell
        return MISSING


def _set_entry(key: Any, mapping: dict[Any, Any], value: Any) -> None:
    base = built_in_base(type(mapping))
    if value is not MISSING:
        base.__setitem__(mapping, key, value)
    elif base.__contains__(mapping, key):
        base.__delitem__(mapping, key)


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
