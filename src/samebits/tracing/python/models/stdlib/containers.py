"""The methods of Python's lists, tuples, dicts, sets and deques."""

from __future__ import annotations

import collections
import functools
import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any

from samebits.introspection.guards import MISSING
from samebits.tape.ir.symbolic import is_static
from samebits.tracing.core.refusals import Raised, unsupported
from samebits.tracing.core.state import current
from samebits.tracing.core.tracer import ArrayLike, lift
from samebits.tracing.python import followed
from samebits.tracing.python.flow import logs
from samebits.tracing.python.flow.patterns import Split
from samebits.tracing.python.models import natives
from samebits.tracing.python.models.calls import call, model
from samebits.tracing.python.models.natives import expose, hashable
from samebits.tracing.python.models.stdlib import attributes, iteration, keys, lists, stacking, text
from samebits.tracing.python.state.values import (
    CONTAINERS,
    Deferred,
    holds_traced,
    is_list_as_tuple,
    items_of,
    type_of,
)

KINDS = list, tuple, dict, set, frozenset, deque, OrderedDict, defaultdict

_CHANGING = frozenset(
    """__init__ __setitem__ __delitem__ __iadd__ __imul__ __ior__ __iand__ __isub__ __ixor__ add append
    appendleft clear discard extend extendleft insert move_to_end pop popitem popleft remove reverse rotate
    update difference_update intersection_update symmetric_difference_update""".split()
)
_COMPARING = frozenset("__eq__ __ne__ __lt__ __le__ __gt__ __ge__ __hash__".split())
_SEARCHING = {"__contains__": followed.contains, "index": followed.index, "count": followed.count}
_KEYED = frozenset("__contains__ __delitem__ add discard move_to_end pop remove".split())
_TAKING_ITEMS = frozenset("__init__ __iadd__ extend extendleft".split())
_POSITIONAL = frozenset(
    "__getitem__ __setitem__ __delitem__ __mul__ __rmul__ __imul__ insert pop rotate".split()
)


def method(descriptor: Any, container: Any, /, *args: Any, **keywords: Any) -> Any:
    heap, name = current().heap, descriptor.__name__
    if is_list_as_tuple(container):
        raise natives.not_known(container)
    if not isinstance(container, descriptor.__objclass__):
        raise Raised(
            TypeError(f"`{descriptor.__qualname__}` does not apply to a {type_of(container).__name__!r}")
        )
    if isinstance(container, dict) and name in _OF_DICTS:
        return _OF_DICTS[name](container, *args, **keywords)
    is_sequence, log = isinstance(container, list | tuple | deque), heap.log_in(container)
    if is_sequence and (found := lists.method(name, container, *args)) is not MISSING:
        return found
    if name == "__len__" and isinstance(container, list) and (lengths := heap.length(container)):
        return call(operator.add, *lengths)
    if (
        name == "__getitem__"
        and isinstance(container, list)
        and not log
        and type(args[0]) is int
        and args[0] < 0
    ):
        if (found := heap.item_from_end(container, args[0])) is not MISSING:
            return found
    if name == "__repr__":
        return text.repr_of_container(container)
    if isinstance(container, set | frozenset):
        return _of_set(descriptor, container, *args, **keywords)
    if is_sequence and name in _SEARCHING and len(args) == 1 and holds_traced((heap.fill(container), args)):
        return call(_SEARCHING[name], tuple(items_of(container)), *args)
    if name in _COMPARING or (is_sequence and name in _SEARCHING):
        plain = natives.run(descriptor.__objclass__, _own_items(descriptor.__objclass__, container))
        heap.identities.require_nans(*_contents(plain), *map(_contents, args))
        return natives.pure(descriptor, plain, *args, **keywords)
    if args:
        args = _of_sequence(name, *args) if is_sequence else _of_dict(name, *args)
    heap.fill(container)
    if name in _CHANGING:
        heap.changing_items(container)
    made = natives.run(descriptor, container, *args, **keywords)
    is_new = (name not in _CHANGING and name != "__getitem__") or (args and type(args[0]) is slice)
    return heap.born(made) if is_new else made


def _own_items(base: Any, container: Any) -> Any:
    return (base.items if isinstance(container, dict) else base.__iter__)(current().heap.fill(container))


def _of_sequence(name: str, first: Any, *others: Any) -> tuple[Any, ...]:
    if name in _TAKING_ITEMS:
        return iteration.listed(first), *expose(others)
    if name == "__setitem__" and type(first) is slice:
        others = (iteration.listed(*others),)
    if name in _POSITIONAL:
        return expose(first), *others
    return current().heap.fill(first) if name == "__add__" else first, *others


def _contents(value: Any) -> tuple[Any, ...]:
    is_container = isinstance(value, (tuple, *CONTAINERS))
    return tuple(items_of(current().heap.fill(value))) if is_container else (value,)


def _of_dict(name: str, *args: Any) -> tuple[Any, ...]:
    return (hashable(args[0]), *args[1:]) if name in _KEYED else tuple(map(current().heap.fill, args))


# Sets


def _of_set(descriptor: Any, members: Any, /, *args: Any, **keywords: Any) -> Any:
    heap, name = current().heap, descriptor.__name__
    if name == "__contains__" and (found := keys.matches(members, *args)) is not None:
        return keys.is_among(found)
    is_unordered = any(map(heap.is_unordered, (members, *args)))
    if name in _KEYED and args:
        args = hashable(args[0]), *args[1:]
    else:
        is_operator = name.startswith("__") and name != "__init__"
        args = tuple(map(heap.original_set if is_operator else _keys, args))
    if name not in _CHANGING:
        made = heap.born(natives.run(descriptor, heap.original_set(members), *args, **keywords))
    else:
        if name == "pop":
            _require_own_order(members)
        heap.changing_items(heap.fill(members))
        made = natives.run(descriptor, members, *args, **keywords)
    if is_unordered and isinstance(changed := members if name in _CHANGING else made, set):
        heap.note_unordered(changed)
    return made


def _require_own_order(members: set[Any]) -> None:
    if current().heap.in_order(members) is not members and len(members) > 1:
        raise unsupported("`pop` from a set from outside", "choose a member with `min`, and `remove` it")


def _keys(iterable: Any) -> Any:
    """A set stays one, since Python orders what it takes from a set in another way."""
    is_set = type(iterable) in (set, frozenset)
    return current().heap.original_set(iterable) if is_set else [*map(hashable, iteration.items(iterable))]


model(set.__iter__)(lambda members: current().heap.born(set.__iter__(current().heap.in_order(members))))
model(frozenset)(
    lambda iterable=(): frozenset(
        current().heap.in_order(iterable) if type(iterable) is set else _keys(iterable)
    )
)


# Lists


model(list.append)(logs.append)


@model(tuple)
def _tuple(iterable: Any = ()) -> Any:
    if type(iterable) is tuple or is_list_as_tuple(iterable):
        return iterable
    if lists.has_unknown_length(iterable):
        return Deferred(tuple, tuple, _list(iterable))
    return tuple(iteration.listed(iterable))


@model(list)
def _list(iterable: Any = ()) -> list[Any]:
    items: list[Any] = current().heap.born([])
    _extend(items, iterable)
    return items


@model(list.extend, deque.extend)
def _extend(items: Any, iterable: Any) -> None:
    if stacking.take_all(items, iterable):
        return
    is_plain_range = type(iterable) is range or (
        isinstance(iterable, ArrayLike) and is_static(lift(iterable).shape)
    )
    given = iteration.listed(iterable) if is_plain_range else iterable
    if iterable is items:
        given = logs.made([], logs.contents_of(items))
    iteration.for_each(given, functools.partial(logs.append if isinstance(items, list) else _push, items))


@model(deque.append)
def _push(items: deque[Any], item: Any) -> None:
    if isinstance(item, ArrayLike) and not current().heap.is_new(items):  # a join may move it into a table
        Split(item).copied()
    method(deque.append, items, item)


@model(deque.__init__)
def _start_deque(items: deque[Any], iterable: Any = (), maxlen: Any = None) -> None:
    method(deque.__init__, items, (), maxlen)
    _extend(items, iterable)


@model(list.__iadd__, deque.__iadd__)
def _extended(items: Any, iterable: Any) -> Any:
    _extend(items, iterable)
    return items


@model(list.__add__)
def _added(items: list[Any], other: Any) -> Any:
    if not isinstance(other, list):
        return method(list.__add__, items, other)
    return _extended(method(list.copy, items), method(list.copy, other))


@model(list.remove, deque.remove)
def _remove(items: Any, item: Any) -> None:
    base: Any = list if isinstance(items, list) else deque
    method(base.__delitem__, items, method(base.index, items, item))


# Dicts, whose entries are read and written one at a time


def _entry(mapping: Any, key: Any) -> Any:
    return natives.run(current().heap.entry, mapping, hashable(key))


def _set(mapping: Any, key: Any, value: Any) -> None:
    if not keys.store(mapping, key, value):
        natives.run(current().heap.require_settled, mapping, key := hashable(key))
        natives.run(current().heap.set_entry, mapping, key, value)


def _store(mapping: Any, key: Any, value: Any) -> None:
    """An `OrderedDict`'s methods go through its subclass's `__setitem__`, and a `dict`'s do not."""
    if isinstance(mapping, OrderedDict):
        call(operator.setitem, mapping, key, value)
    else:
        _set(mapping, key, value)


def _looked_up(mapping: Any, key: Any, otherwise: Callable[[], Any]) -> Any:
    if (found := keys.matches(mapping, key)) is not None:
        return keys.chosen(found, functools.partial(_entry, mapping), otherwise)
    return otherwise() if (value := _entry(mapping, key)) is MISSING else value


def _item(mapping: Any, key: Any) -> Any:
    def absent() -> Any:
        if (otherwise := attributes.method(mapping, "__missing__")) is not MISSING:
            return call(otherwise, hashable(key))
        if holds_traced(key):
            keys.note_present(mapping, key)
        raise Raised(KeyError(key))

    return _looked_up(mapping, key, absent)


def _get(mapping: Any, key: Any, default: Any = None) -> Any:
    return _looked_up(mapping, key, lambda: default)


def _has(mapping: Any, key: Any) -> Any:
    found = keys.matches(mapping, key)
    return _entry(mapping, key) is not MISSING if found is None else keys.is_among(found)


def _set_default(mapping: Any, key: Any, default: Any = None) -> Any:
    if (found := _entry(mapping, key)) is MISSING:
        _store(mapping, key, found := default)
    return found


def _make_default(mapping: Any, key: Any) -> Any:
    if (factory := attributes.field(mapping, "default_factory")) is None:
        raise Raised(KeyError(key))
    call(operator.setitem, mapping, key, made := call(factory))
    return made


def _pairs(source: Any) -> Iterable[Any]:
    if isinstance(source, dict) and current().heap.lookup(type(source), "__iter__") is dict.__iter__:
        return dict.items(current().heap.fill(source))
    if (listing := attributes.load(source, "keys", None)) is None:
        return (iteration.unpack(pair, 2, None) for pair in iteration.items(source))
    return ([key, call(operator.getitem, source, key)] for key in iteration.listed(call(listing)))


def _update(mapping: Any, source: Any = (), /, **named: Any) -> None:
    for key, value in (*_pairs(source), *named.items()):
        _store(mapping, key, value)


def _initialise(mapping: Any, /, *args: Any, **named: Any) -> None:
    if isinstance(mapping, defaultdict) and args:
        mapping.default_factory, args = args[0], args[1:]
    _update(mapping, *args, **named)


def _merge(mapping: Any, other: Any) -> Any:
    _update(mapping, other)
    return mapping


@model(dict)
def _dict(*args: Any, **named: Any) -> dict[Any, Any]:
    return _merge(_merge(current().heap.born({}), *args or [()]), named.items())  # type: ignore[no-any-return]


@model(collections._count_elements)  # type: ignore[attr-defined]
def _count(counter: Any, iterable: Any) -> None:
    for item in iteration.items(iterable):
        _set(counter, item, call(operator.add, _get(counter, item, 0), 1))


def from_keys(kind: type, iterable: Any, value: Any = None) -> Any:
    return _merge(call(kind), [(key, value) for key in iteration.items(iterable)])


_OF_DICTS: dict[str, Callable[..., Any]] = {
    "__getitem__": _item,
    "__setitem__": _set,
    "__contains__": _has,
    "__missing__": _make_default,
    "__init__": _initialise,
    "__ior__": _merge,
    "get": _get,
    "setdefault": _set_default,
    "update": _update,
}
