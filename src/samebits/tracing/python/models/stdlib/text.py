"""Text. If it holds a traced value, it is made after each run."""

from __future__ import annotations

import functools
import operator
from collections import deque
from collections.abc import Callable
from typing import Any

from samebits.tracing.core.refusals import Raised, unsupported
from samebits.tracing.core.state import Known, current
from samebits.tracing.core.tracer import ArrayLike, Tracer, lift
from samebits.tracing.core.unions import union_of
from samebits.tracing.python.models import natives
from samebits.tracing.python.models.calls import call, containers_in, model, model_each
from samebits.tracing.python.models.stdlib import attributes
from samebits.tracing.python.state import labels, optionals
from samebits.tracing.python.state.values import (
    CONTAINERS,
    Deferred,
    built_in_base,
    holds_traced,
    is_optional,
    is_plain,
    items_of,
    type_of,
    with_items,
)

# The methods of `str` that give text.
_GIVE_TEXT = frozenset(
    """__add__ __mul__ __rmul__ __mod__ __getitem__ __format__ __str__ __repr__ format format_map join
    center ljust rjust zfill strip lstrip rstrip lower upper replace""".split()
)


def snapshot(value: Any) -> Any:
    """With its contents of this moment. A constant number becomes a real one. An array's text has options."""
    if isinstance(value, ArrayLike):
        if union_of(value := lift(value)):
            return value
        if not value.ndim and current().when_known(value.node) is Known.ALWAYS:
            return value.concrete()
        return Tracer(value.node, value.kind)
    if array := labels.traced(value):
        return Deferred(array.kind, array.function, Tracer(array.args[0].node), *array.args[1:])
    if is_optional(value):
        is_none, inner = optionals.parts_of(value)
        return optionals.optional(is_none, snapshot(inner))
    if is_plain(value) or type(value) is Deferred:
        return value
    if not isinstance(value, (tuple, *CONTAINERS)):
        what = f"showing a `{type(value).__name__}` together with traced values"
        raise unsupported(what, "make it text first, with `str`")
    heap = current().heap
    value = heap.fill(value) if isinstance(value, dict) else heap.fill_known(value)
    known = with_items(value, [snapshot(item) for item in items_of(value)])
    heap.born(known)
    return (
        Deferred(type(value), operator.iadd, known, log.records()) if (log := heap.log_in(value)) else known
    )


def made_by(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    containers_in((args, keywords))
    if not holds_traced((args, keywords)):
        return natives.pure(function, *args, **keywords)
    args, keywords = snapshot((args, keywords))
    if holds_traced((args, keywords)):
        return Deferred(str, function, *args, **keywords)
    return natives.run(function, *args, **keywords)


def joined(separator: Any, parts: list[Any]) -> Any:
    return made_by(str.join, separator, parts)


def method_of_str(descriptor: Any, text: Any, /, *args: Any, **keywords: Any) -> Any:
    if descriptor is str.join:
        if current().heap.log_in(parts := call(list, *args)):
            return Deferred(str, str.join, text, snapshot(parts))
        return joined(text, parts)
    if descriptor is str.__add__ and type_of(args[0]) is not str:
        return natives.pure(descriptor, text, *args)
    return (made_by if descriptor.__name__ in _GIVE_TEXT else natives.pure)(
        descriptor, text, *args, **keywords
    )


def _shown(function: Callable[..., Any], name: str, value: Any, /, *args: Any) -> Any:
    if isinstance(value, ArrayLike | Deferred) or is_plain(value):
        return made_by(function, value, *args)
    return call(attributes.required_method(value, name), *args)


def repr_of_container(container: Any) -> Any:
    if current().heap.log_in(container) and type(container) in (list, deque):
        return Deferred(str, repr, snapshot(container))
    if type(container).__repr__ is built_in_base(type(container)).__repr__:
        return made_by(repr, container)
    return made_by(repr, call(built_in_base(type(container)), container))  # for a subclass's `super()`


model(repr)(functools.partial(_shown, repr, "__repr__"))
model(ascii)(lambda value: made_by(ascii, value))
model(format)(lambda value, spec="": _shown(format, "__format__", value, spec))
model(object.__str__)(lambda value: call(repr, value))
model(object.__repr__, type.__repr__)(
    lambda value: built_in_base(type(value)).__repr__(current().heap.fixed(value))
)


@model(str)
def _str(*args: Any, **keywords: Any) -> Any:
    return (
        _shown(str, "__str__", *args)
        if len(args) == 1 and not keywords
        else natives.pure(str, *args, **keywords)
    )


@model(object.__format__)
def _format_object(value: Any, spec: Any) -> Any:
    if spec != "":
        raise Raised(TypeError(f"unsupported format string passed to {type(value).__name__}.__format__"))
    return call(str, value)


def _of_exception(method: Any, error: BaseException) -> Any:
    if all(map(is_plain, args := attributes.field(error, "args"))):
        return method(error)
    return made_by(functools.partial(_as_exception, method, type(error)), *args)


def _as_exception(method: Any, kind: type, *args: Any) -> Any:
    return method(built_in_base(kind).__new__(kind, *args))


model_each(_of_exception, BaseException.__str__, BaseException.__repr__, KeyError.__str__)
