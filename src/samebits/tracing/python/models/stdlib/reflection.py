"""The functions that ask what a value is, and those of the standard library that copy or wrap one."""

from __future__ import annotations

import _thread
import abc
import collections
import copy
import copyreg
import dataclasses
import functools
import numbers
import operator
import sys
import typing
from types import FunctionType, MemberDescriptorType, SimpleNamespace, UnionType
from typing import Any

import numpy as np

from samebits.introspection.guards import MISSING
from samebits.introspection.origins import package_of
from samebits.source import INTERPRETED
from samebits.tracing.core.refusals import unsupported
from samebits.tracing.core.state import current
from samebits.tracing.core.tracer import ArrayLike
from samebits.tracing.python.flow.numbers import is_number
from samebits.tracing.python.models import natives, unions
from samebits.tracing.python.models.calls import call, caller, model, model_each, model_named
from samebits.tracing.python.models.foreign import libraries
from samebits.tracing.python.models.stdlib import attributes, text
from samebits.tracing.python.state import exceptions
from samebits.tracing.python.state.values import Deferred, is_plain, type_of


@model(type)
def _type(value: Any, *others: Any) -> Any:
    if others:
        return attributes.new_class(value, others[0], dict(current().heap.fill(others[1])), {})
    if exceptions.kinds_of(value):
        return exceptions.class_of(value)
    return unions.over_cases(type_of, value) if unions.are_among((value,)) else type_of(value)


def _check(test: Any, special: str, value: Any, kind: Any, /) -> Any:
    """`isinstance` or `issubclass`."""
    heap = current().heap
    if unions.are_among((value,)):
        return unions.over_cases(functools.partial(_check, test, special), value, kind)
    if type(kind) is tuple or typing.get_origin(kind) in (UnionType, typing.Union):
        return call(any, [_check(test, special, value, each) for each in typing.get_args(kind) or kind])
    hook = heap.lookup(type(kind), special)
    if type(hook) is FunctionType and package_of(hook) not in ("abc", "typing"):
        return call(operator.truth, call(hook, kind, value))
    if type(value) is Deferred and value.function is type and test is issubclass:
        return exceptions.is_instance(value.args[0], kind)
    if exceptions.kinds_of(value):
        return exceptions.is_instance(value, kind)
    if isinstance(value, ArrayLike | Deferred):
        test, value = issubclass, type_of(value)
    is_so = natives.run(test, value, kind)
    if not isinstance(kind, abc.ABCMeta):
        return is_so
    # The answer can change, as when a class is registered or an object gains a protocol's method.
    if test is issubclass or heap.outer(value):
        return libraries.answer(test, value, kind)
    if is_so or getattr(kind, "_is_protocol", False):
        return is_so
    return libraries.answer(issubclass, value.__class__, kind)


model(isinstance)(functools.partial(_check, isinstance, "__instancecheck__"))
model(issubclass)(functools.partial(_check, issubclass, "__subclasscheck__"))
model_each(libraries.replay, type.__subclasses__, _thread.get_ident, sys.getrecursionlimit)
model_named("importlib.import_module")(libraries.replay)
model_named("json.loads", "json.dumps")(natives.pure)


@model(id)
def _id(value: Any) -> int:
    heap = current().heap
    is_for_memo = INTERPRETED.get()[-1].f_globals is vars(copy)  # which only tells objects apart
    if (is_for_memo and (is_plain(value) or is_number(value))) or (source := heap.source_of(value)) is None:
        return id(value)
    if is_for_memo:
        heap.note_compared(source)
    elif not heap.guards.is_constant(source):
        heap.guards.require_equal(heap.guards.read(id, source))
    return id(source.value)


@model(sys.exc_info)
def _exc_info() -> tuple[Any, ...]:
    handled = current().handled
    if not handled:
        return None, None, None
    return exceptions.class_of(error := exceptions.seen(handled.error)), error, None


model(callable)(callable)
model(typing.cast)(lambda typ, val: val)
model(np.isscalar)(lambda element: issubclass(type_of(element), np.generic | numbers.Number | str | bytes))
model(np.iterable)(lambda y: bool(y.ndim) if isinstance(y, ArrayLike) else natives.pure(np.iterable, y))
model_each(natives.run, dataclasses.field)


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


@model(SimpleNamespace.__eq__)
def _namespaces_equal(one: Any, other: Any) -> Any:
    if not isinstance(other, SimpleNamespace):
        return NotImplemented
    return call(operator.eq, call(vars, one), call(vars, other))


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
