"""The functions that ask what a value is, and those of the standard library that copy or wrap one."""

from __future__ import annotations

import bisect
import collections
import copyreg
import dataclasses
import functools
import numbers
import operator
import sys
import threading
import typing
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

import numpy as np

from samebits.tracing.python import attributes, natives, text
from samebits.tracing.python.calls import call, caller, model, model_each
from samebits.tracing.python.values import MISSING, Deferred, type_of
from samebits.tracing.refusals import unsupported
from samebits.tracing.state import current
from samebits.tracing.tracer import ArrayLike


@model(type)
def _type(value: Any, *others: Any) -> type:
    if others:
        return attributes.new_class(value, others[0], dict(current().heap.fill(others[1])), {})
    return type_of(value)


@model(isinstance)
def _isinstance(value: Any, kinds: Any) -> Any:
    if isinstance(value, ArrayLike | Deferred):
        return natives.run(issubclass, type_of(value), kinds)
    return natives.run(isinstance, value, kinds)


@model(id)
def _id(value: Any) -> int:
    heap = current().heap
    if (outer := heap.outer(value)) is None:
        return id(value)
    heap.guards.require_equal(heap.guards.read(id, outer.source))
    return id(outer.source.value)


@model(sys.exc_info)
def _exc_info() -> tuple[Any, ...]:
    handled = current().handled
    return (type(handled.error), handled.error, None) if handled else (None, None, None)


model_each(natives.run, issubclass)
model(callable)(callable)
model(typing.cast)(lambda typ, val: val)
model(np.isscalar)(lambda element: issubclass(type_of(element), np.generic | numbers.Number | str | bytes))
model(np.iterable)(lambda y: bool(y.ndim) if isinstance(y, ArrayLike) else natives.pure(np.iterable, y))
model_each(natives.pure, bisect.bisect_left, bisect.bisect_right)
model_each(natives.run, dataclasses.field)

# Only this thread traces, and nothing outside changes until the call's effects are made.
model(threading.get_ident)(lambda: 0)
for _kind in (type(threading.Lock()), type(threading.RLock())):  # noqa: TID251
    model(_kind.__enter__)(lambda lock: True)
    model(_kind.__exit__)(lambda *args: None)


# Getters


model_each(natives.pure, operator.attrgetter, operator.itemgetter)


@caller(operator.attrgetter, operator.itemgetter)
def _get(getter: Any, owner: Any) -> Any:
    keys = current().heap.fixed(getter).__reduce__()[1]
    if type(getter) is operator.itemgetter:
        found = [call(operator.getitem, owner, key) for key in keys]
    else:
        found = [functools.reduce(attributes.load, key.split("."), owner) for key in keys]
    return found[0] if len(found) == 1 else tuple(found)


@model(operator.methodcaller)
def _method_caller(name: str, /, *args: Any, **keywords: Any) -> Any:
    return call(functools.partial, _call_method, name, args, keywords)


def _call_method(name: str, args: tuple[Any, ...], keywords: dict[str, Any], owner: Any) -> Any:
    return call(attributes.load(owner, name), *args, **keywords)


model(_call_method)(_call_method)


# Classes


@model(collections.namedtuple)
def _namedtuple(*args: Any, **options: Any) -> Any:
    current().heap.note_class(made := natives.pure(collections.namedtuple, *args, **options))
    return made


@model(dataclasses.dataclass)
def _dataclass(kind: Any = None, /, **options: Any) -> Any:
    if kind is None:
        return functools.partial(dataclasses.dataclass, **options)
    if current().heap.outer(kind):
        raise unsupported("making a dataclass of a class from outside", "decorate it where it is defined")
    current().heap.note_class(made := natives.run(dataclasses.dataclass, kind, **options))
    return made


@model(SimpleNamespace.__init__)
def _fill_namespace(namespace: Any, /, *args: Any, **values: Any) -> None:
    call(dict.update, call(vars, namespace), *args, **values)


@model(SimpleNamespace.__repr__)
def _show_namespace(namespace: Any) -> Any:
    values = current().heap.fill(call(vars, namespace))
    parts = [text.joined("=", [name, call(repr, value)]) for name, value in values.items()]
    return text.joined("", ["namespace(", text.joined(", ", parts), ")"])


@model(object.__reduce_ex__, object.__reduce__, SimpleNamespace.__reduce__)
def _reduce(value: Any, protocol: int = 0) -> Any:
    """How `copy` takes an object apart."""
    kind, heap = type(value), current().heap
    own = heap.lookup(kind, "__reduce__")
    if getattr(own, "__objclass__", None) not in (object, SimpleNamespace):
        return call(own, value)
    arguments = attributes.method(value, "__getnewargs__")
    items = call(iter, value) if isinstance(value, list) else None
    entries = call(iter, call(dict.items, value)) if isinstance(value, dict) else None
    state = call(attributes.required_method(value, "__getstate__"))
    return (
        copyreg.__newobj__,  # type: ignore[attr-defined]
        (kind, *(() if arguments is MISSING else call(arguments))),
        state,
        items,
        entries,
    )


@model(object.__getstate__)
def _state(value: Any) -> Any:
    heap = current().heap
    members = [
        each for base in type(value).__mro__ if "__slots__" in vars(base) for each in vars(base).values()
    ]
    held = {each.__name__: heap.field(value, each) for each in members if type(each) is MemberDescriptorType}
    slots = {name: item for name, item in held.items() if item is not MISSING}
    own = heap.fill(attributes.namespace_of(value)) or None
    return (own, heap.born(slots)) if slots else own
