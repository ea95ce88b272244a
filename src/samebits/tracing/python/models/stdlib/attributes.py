"""Python's rules for attributes, descriptors and classes, on the heap's view of objects."""

from __future__ import annotations

import _thread
import enum
import functools
import operator
import types
from collections import namedtuple
from types import (
    ClassMethodDescriptorType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any, NamedTuple

import numpy as np

from samebits.interchange import is_labelled
from samebits.introspection.guards import MISSING
from samebits.introspection.origins import is_built_in, is_of_compiled_library, is_ours, package_of
from samebits.tracing.core.refusals import Raised, unsupported
from samebits.tracing.core.state import current
from samebits.tracing.core.tracer import ArrayLike, lift
from samebits.tracing.python import followed
from samebits.tracing.python.bytecode import getattr_for_first_item
from samebits.tracing.python.flow.numbers import require_items
from samebits.tracing.python.models import natives, unions
from samebits.tracing.python.models.calls import call, first_of, model
from samebits.tracing.python.models.foreign import labelled, libraries
from samebits.tracing.python.models.stdlib import stacking
from samebits.tracing.python.state.values import (
    CONTAINERS,
    Deferred,
    built_in_base,
    is_choice,
    is_plain,
    type_of,
)

_METHODS = FunctionType, MethodDescriptorType, WrapperDescriptorType
_FIELDS = MemberDescriptorType, GetSetDescriptorType
_TUPLE_FIELD = type(namedtuple("Named", "field").field)  # type: ignore[attr-defined]
_TRANSPARENT = tuple, SimpleNamespace, FunctionType, BaseException, *CONTAINERS  # they hide no attribute


class Super(NamedTuple):
    """What `super()` gives."""

    kind: type
    owner: Any


def field(holder: Any, name: str) -> Any:
    """A field that C manages, such as a function's `__code__`."""
    return current().heap.field(holder, _static(type(holder), name))


def _static(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), MISSING)


def namespace_of(owner: Any) -> dict[str, Any] | None:
    """The object's `__dict__`."""
    if isinstance(owner, ModuleType):
        return current().heap.pin(vars(owner), owner.__name__)  # type: ignore[no-any-return]
    if isinstance(owner, _thread._local):  # each thread has its own
        return libraries.replay(_thread._local.__getattribute__, owner, "__dict__")  # type: ignore[no-any-return]
    return field(owner, "__dict__") if type(_static(type(owner), "__dict__")) in _FIELDS else None


def _absent(owner: Any, name: str) -> Raised:
    what = (
        f"type object {owner.__name__!r}"
        if isinstance(owner, type)
        else f"{type_of(owner).__name__!r} object"
    )
    return Raised(AttributeError(f"{what} has no attribute {name!r}"))


# Reading


@model(getattr)
def load(owner: Any, name: str, *default: Any) -> Any:
    try:
        return _load(owner, natives.expose(name))
    except Raised as raised:
        if default and raised.is_catchable and isinstance(raised.error, AttributeError):
            return default[0]
        raise


@model(getattr_for_first_item)
def _load_for_first_item(owner: Any, name: str) -> Any:
    return _of_traced(owner, name) if isinstance(owner, ArrayLike) else load(owner, name)


def _load(owner: Any, name: str) -> Any:
    kind, heap = type(owner), current().heap
    if isinstance(owner, ArrayLike):
        if name in ("dtype", "itemsize"):
            require_items(owner)
        elif name in ("shape", "ndim"):
            require_items(owner, for_axes=True)
        return _of_traced(owner, name)
    if is_labelled(type_of(owner)) and (found := labelled.attribute(owner, name)) is not MISSING:
        return found
    if kind is Deferred and is_choice(owner) and _has_only_named_members(owner.kind):
        *others, last = owner.kind
        cases = [
            (call(operator.is_, owner, each), functools.partial(_of_member, each, name)) for each in others
        ]
        return first_of(cases, functools.partial(_of_member, last, name))
    if kind is Deferred and owner.kind is not str:
        raise natives.not_known(owner)
    if kind is Super:
        is_class = isinstance(owner.owner, type) and issubclass(owner.owner, owner.kind)
        start = owner.owner if is_class else type(owner.owner)
        if (member := heap.lookup(start, name, after=owner.kind)) is MISSING:
            raise Raised(AttributeError(f"'super' object has no attribute {name!r}"))
        return bind(member, MISSING if is_class else owner.owner, start)
    if libraries.is_selectable(owner):
        if (found := libraries.attribute(owner, name)) is MISSING:
            raise _absent(owner, name)
        return found
    if is_of_compiled_library(kind) and not is_built_in(kind) and heap.outer(owner) is None:
        return natives.run(getattr, owner, name)  # such as `np.finfo(dtype)`
    if (
        kind is ModuleType
        and not hasattr(kind, name)
        and name not in vars(owner)
        and "__getattr__" in vars(owner)
    ):
        return _of_lazy_module(owner, name)
    getter = heap.lookup(type_of(owner), "__getattribute__")
    try:
        return find(owner, name) if _is_of_c(getter, "__getattribute__") else call(getter, owner, name)
    except Raised as raised:
        fallback = heap.lookup(kind, "__getattr__") if isinstance(raised.error, AttributeError) else MISSING
        if fallback is MISSING or not raised.is_catchable:
            raise
    return call(fallback, owner, name)


def _has_only_named_members(kind: type) -> bool:
    return issubclass(kind, enum.Enum) and not issubclass(kind, enum.Flag)


def _of_member(member: enum.Enum, name: str) -> Any:
    return _load(current().heap.pin(member), name)


def _of_lazy_module(module: ModuleType, name: str) -> Any:
    hook = vars(module)["__getattr__"]
    if is_ours(hook) or is_of_compiled_library(hook):
        return libraries.replay(getattr, module, name)
    own = current().heap.pin(vars(module), module.__name__)
    if (found := current().heap.entry(own, name)) is not MISSING:
        return found
    return call(current().heap.entry(own, "__getattr__"), name)


def _is_of_c(member: Any, name: str) -> bool:
    """Not so for a method under another name, as in `__setattr__ = dict.__setitem__`."""
    return type(member) is WrapperDescriptorType and member.__name__ == name


def _of_traced(owner: ArrayLike, name: str) -> Any:
    kind = type_of(owner)
    if unions.are_among((owner,)):
        if name != "__class__" and callable(getattr(kind, name, None)):
            return current().heap.born(functools.partial(_method_of_union, owner, name))
        return unions.over_cases(_load, owner, name)
    if name == "__class__":
        return kind
    if kind is int and name == "bit_length":
        return MethodType(followed.bit_length, owner)
    if kind is np.ndarray and name == "tolist":
        return MethodType(stacking.to_list, owner)
    if not hasattr(kind, name):
        if name[0] == "_" or name not in current().foreign_names:
            raise _absent(owner, name)
        outer = current().heap.outer(owner)
        if not outer or outer.is_argument or lift(owner).storage.was_written:
            raise unsupported(f"the attribute `{name}` of another library's array", libraries.OUTSIDE)
        if (found := libraries.attribute(owner, name)) is MISSING:
            raise _absent(owner, name)
        return found
    if not hasattr(type(owner), name) and not hasattr(owner, "__dict__"):
        raise unsupported(f"the attribute `{name}` of a traced `{kind.__name__}`")
    return natives.as_numpy(getattr, owner, name)


def _method_of_union(owner: Any, name: str, /, *args: Any, **keywords: Any) -> Any:
    return unions.over_cases(lambda case: call(_load(case, name), *args, **keywords), owner)


model(_method_of_union)(_method_of_union)


@model(object.__getattribute__, type.__getattribute__)
def find(owner: Any, name: str) -> Any:
    """The usual search: a data descriptor, then the object's own attribute, then its class's."""
    heap, kind = current().heap, type_of(owner)
    member = heap.lookup(kind, name)
    if member is not MISSING and _is_data_descriptor(member):
        return bind(member, owner, kind)
    if isinstance(owner, type):
        if (found := heap.lookup(owner, name)) is not MISSING:
            return bind(found, MISSING, owner)
    elif (own := namespace_of(owner)) is not None:
        outer = heap.outer(owner)
        if (found := heap.entry(own, name, f"{outer.label}.{name}" if outer else "")) is not MISSING:
            return found
    if member is not MISSING:
        return bind(member, owner, kind)
    if kind is MethodType:
        return load(field(owner, "__func__"), name)
    if heap.outer(owner) and _may_hide(kind):
        if (found := libraries.replay(_hidden, owner, name)) is not MISSING:
            return found
    raise _absent(owner, name)


def _may_hide(kind: type) -> bool:
    """Whether C may give its instances attributes that are in no `__dict__`, as it does a weak proxy."""
    return built_in_base(kind) is not object and not issubclass(kind, (type, *_TRANSPARENT))


def _hidden(owner: Any, name: str) -> Any:
    try:
        return built_in_base(type(owner)).__getattribute__(owner, name)
    except AttributeError:
        return MISSING


def _is_data_descriptor(member: Any) -> bool:
    return _static(type(member), "__set__") is not MISSING and _static(type(member), "__get__") is not MISSING


def bind(member: Any, owner: Any, kind: type) -> Any:
    """What a class's member is as an attribute of an instance; or of the class, if `owner` is MISSING."""
    form = type(member)
    if form in _METHODS:
        return member if owner is MISSING else _method(member, owner)
    getter = current().heap.lookup(form, "__get__")
    if getter is MISSING:
        return member
    if type(getter) is not WrapperDescriptorType:
        return call(getter, member, None if owner is MISSING else owner, kind)
    if isinstance(member, staticmethod):
        return field(member, "__func__")
    if isinstance(member, classmethod):
        return MethodType(field(member, "__func__"), kind)
    if form is ClassMethodDescriptorType:
        return member.__get__(None, kind)
    if owner is MISSING or form is MethodType:
        return member
    if isinstance(member, property):
        return call(field(member, "fget"), owner)
    if form in _FIELDS:
        return _field_of(owner, member)
    if form is _TUPLE_FIELD:
        return member.__get__(owner)
    if not callable(member):
        raise unsupported(f"an attribute that a `{form.__name__}` computes", libraries.OUTSIDE)
    return _method(member, owner)


def _method(function: Any, owner: Any) -> Any:
    return functools.partial(function, None) if owner is None else MethodType(function, owner)


def _field_of(owner: Any, descriptor: Any) -> Any:
    heap, name = current().heap, descriptor.__name__
    if name == "__class__":
        return type_of(owner)
    if name == "__dict__" and not isinstance(owner, type):
        return namespace_of(owner)
    if isinstance(owner, type) or name in ("__globals__", "__builtins__"):
        if name == "__dict__":
            libraries.require_unchanged(owner)
        found = natives.run(descriptor.__get__, owner)
        return found if is_plain(found) or isinstance(found, type | tuple) else heap.pin(found)
    if (found := heap.field(owner, descriptor)) is MISSING:
        raise _absent(owner, name)
    return found


def method(owner: Any, name: str) -> Any:
    """A special method, which Python looks for in the class alone; or MISSING."""
    kind = type_of(owner)
    if isinstance(owner, ArrayLike):
        return getattr(owner, name) if hasattr(kind, name) and hasattr(type(owner), name) else MISSING
    if libraries.is_selectable(owner) or is_labelled(kind):
        return _load(owner, name) if hasattr(kind, name) else MISSING
    member = current().heap.lookup(kind, name)
    return MISSING if member is MISSING or member is None else bind(member, owner, kind)


def required_method(owner: Any, name: str) -> Any:
    if (found := method(owner, name)) is MISSING:
        raise Raised(TypeError(f"a {type_of(owner).__name__!r} object has no `{name}`"))
    return found


model(hasattr)(lambda owner, name: load(owner, name, MISSING) is not MISSING)
model(vars)(lambda *owner: load(*owner, "__dict__") if owner else call(locals))


# Writing


@model(setattr)
def store(owner: Any, name: str, value: Any) -> None:
    """MISSING deletes the attribute."""
    if isinstance(owner, ArrayLike):
        if (
            getattr(getattr(type(owner), name, None), "fset", None) is None
            or value is MISSING
            or (name == "shape" and current().heap.outer(owner))
        ):
            raise unsupported(f"assigning to an array's `{name}`")
        natives.ours(setattr, owner, name, value)
        return
    special, given = ("__delattr__", ()) if value is MISSING else ("__setattr__", (value,))
    setter = current().heap.lookup(type_of(owner), special)
    put(owner, name, value) if _is_of_c(setter, special) else call(setter, owner, name, *given)


@model(object.__setattr__, type.__setattr__)
def put(owner: Any, name: str, value: Any) -> None:
    heap, kind = current().heap, type_of(owner)
    if isinstance(owner, Deferred) or (heap.outer(owner) and is_of_compiled_library(kind)):
        raise _unassignable(kind)
    member = heap.lookup(kind, name)
    if member is not MISSING and _is_data_descriptor(member):
        _put_through(member, owner, name, value)
    elif isinstance(owner, type):
        if value is MISSING and heap.member(owner, name) is MISSING:
            raise _absent(owner, name)
        heap.set_member(owner, name, value)
    elif (own := namespace_of(owner)) is None:
        raise _unassignable(kind) if heap.outer(owner) and _may_hide(kind) else _absent(owner, name)
    elif value is MISSING and heap.entry(own, name) is MISSING:
        raise _absent(owner, name)
    else:
        heap.set_entry(own, name, value)


def _unassignable(kind: type) -> Exception:
    return unsupported(
        f"assigning to an attribute of a `{kind.__name__}`", "do it outside the jitted function"
    )


def _put_through(descriptor: Any, owner: Any, name: str, value: Any) -> None:
    heap, given = current().heap, () if value is MISSING else (value,)
    special = heap.lookup(type(descriptor), "__set__" if given else "__delete__")
    if type(special) is FunctionType:
        call(special, descriptor, owner, *given)
    elif type(descriptor) in _FIELDS and not isinstance(owner, tuple):
        if name in ("__class__", "__dict__", "__bases__"):
            raise unsupported(f"assigning to `{name}`", "assign each attribute")
        natives.run(heap.set_field, owner, descriptor, value)
    elif isinstance(descriptor, property) and (setter := field(descriptor, "fset" if given else "fdel")):
        call(setter, owner, *given)
    else:
        raise Raised(
            AttributeError(f"the attribute {name!r} of a {type(owner).__name__!r} cannot be changed")
        )


model(delattr)(lambda owner, name: store(owner, name, MISSING))
model(object.__delattr__, type.__delattr__)(lambda owner, name: put(owner, name, MISSING))


def new_class(name: str, bases: tuple[Any, ...], members: dict[str, Any], keywords: dict[str, Any]) -> type:
    """Python makes it natively, so none of the user's hooks may take part."""
    hooks = [
        *(_static(type(member), "__set_name__") for member in members.values()),
        *(_static(base, "__init_subclass__") for base in bases if isinstance(base, type)),
        *(_static(meta, "__new__") for meta in (*map(type, bases), keywords.get("metaclass", type))),
    ]
    functions = (getattr(hook, "__func__", hook) for hook in hooks)
    if any(type(each) is FunctionType and package_of(each) not in _CLASS_MAKERS for each in functions):
        raise unsupported(f"defining the class `{name}`", "define it outside the jitted function")
    made = natives.run(types.new_class, name, bases, keywords, lambda namespace: namespace.update(members))
    current().heap.note_class(made)
    return current().heap.born(made)  # type: ignore[no-any-return]


_CLASS_MAKERS = "abc", "dataclasses", "typing", "functools", "samebits"
