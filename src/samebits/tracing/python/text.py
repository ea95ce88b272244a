"""Text and output. Text that holds a traced value is made after each run, and printing is an effect."""

from __future__ import annotations

import functools
import io
import logging
import sys
import warnings
from collections.abc import Callable
from typing import Any

from samebits.source import caller_span
from samebits.tracing.python import attributes, iteration, libraries, natives
from samebits.tracing.python.calls import call, containers_in, model, model_each
from samebits.tracing.python.values import (
    CONTAINERS,
    Deferred,
    built_in_base,
    holds_traced,
    is_plain,
    items_of,
    refill,
    type_of,
)
from samebits.tracing.refusals import Raised, refusal, unsupported
from samebits.tracing.state import Known, current
from samebits.tracing.tracer import ArrayLike, Tracer, lift

# The methods of `str` that give text.
_GIVE_TEXT = frozenset(
    """__add__ __mul__ __rmul__ __mod__ __getitem__ __format__ __str__ __repr__ format format_map join
    center ljust rjust zfill strip lstrip rstrip lower upper replace""".split()
)


def _snapshot(value: Any) -> Any:
    """With its contents of this moment. A constant of the tape becomes a real value."""
    if isinstance(value, ArrayLike):
        value = lift(value)
        if current().when_known(value.node) is Known.ALWAYS:
            return value.concrete()
        return Tracer(value.node, value.kind)
    if is_plain(value) or type(value) is Deferred:
        return value
    if not isinstance(value, (tuple, *CONTAINERS)):
        what = f"showing a `{type(value).__name__}` together with traced values"
        raise unsupported(what, "make it text first, with `str`")
    items = [_snapshot(item) for item in items_of(current().heap.fill(value))]
    if isinstance(value, tuple):
        return tuple.__new__(type(value), items)
    made = built_in_base(type(value)).__new__(type(value))
    refill(made, items)
    return made


def _made_by(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    containers_in((args, keywords))
    if not holds_traced((args, keywords)):
        return natives.pure(function, *args, **keywords)
    args, keywords = _snapshot((args, keywords))
    if holds_traced((args, keywords)):
        return Deferred(str, function, *args, **keywords)
    return natives.run(function, *args, **keywords)


def joined(separator: Any, parts: list[Any]) -> Any:
    return _made_by(str.join, separator, parts)


def method_of_str(descriptor: Any, text: Any, /, *args: Any, **keywords: Any) -> Any:
    if descriptor is str.join:
        return joined(text, iteration.listed(*args))
    if descriptor is str.__add__ and type_of(args[0]) is not str:
        return natives.pure(descriptor, text, *args)
    return (_made_by if descriptor.__name__ in _GIVE_TEXT else natives.pure)(
        descriptor, text, *args, **keywords
    )


def _shown(function: Callable[..., Any], name: str, value: Any, /, *args: Any) -> Any:
    if isinstance(value, ArrayLike | Deferred) or is_plain(value):
        return _made_by(function, value, *args)
    return call(attributes.required_method(value, name), *args)


def repr_of_container(container: Any) -> Any:
    if type(container).__repr__ is built_in_base(type(container)).__repr__:
        return _made_by(repr, container)
    return _made_by(repr, call(built_in_base(type(container)), container))  # for a subclass's `super()`


model(repr)(functools.partial(_shown, repr, "__repr__"))
model(ascii)(lambda value: _made_by(ascii, value))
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


# Output


def later(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Deferred:
    """Have a call made after every run, in order."""
    trace = current()
    if trace.scope is not trace.root:
        why = "this prints or logs from inside a body that the device runs any number of times"
        raise refusal(why, "return the value from the body, and show it afterwards")
    trace.calls.append(made := Deferred(object, function, *args, **keywords))
    return made


@model(print)
def _print(*values: Any, file: Any = None, **options: Any) -> None:
    file = attributes.load(sys, "stdout") if file is None else file
    later(print, *(call(str, value) for value in values), file=file, **options)


def _printable(value: Any) -> Any:
    return _snapshot(value) if isinstance(value, ArrayLike) or is_plain(value) else call(str, value)


def _logging(function: Callable[..., Any], count: int, /, *args: Any, **options: Any) -> None:
    """The first `count` arguments say where the text goes."""
    later(function, *args[:count], *map(_printable, args[count:]), **options)


for _name in "debug info warning error critical log".split():
    model(getattr(logging, _name))(functools.partial(_logging, getattr(logging, _name), 0))
    model(getattr(logging.Logger, _name))(functools.partial(_logging, getattr(logging.Logger, _name), 1))
model_each(libraries.replay, logging.getLogger, logging.Logger.isEnabledFor)
for _kind in (io.TextIOWrapper, io.StringIO):
    for _method in (_kind.write, _kind.flush):
        model(_method)(functools.partial(_logging, _method, 1))


@model(warnings.warn)
def _warn(message: Any, category: Any = None, stacklevel: int = 1) -> None:
    where = caller_span()
    category = type(message) if isinstance(message, Warning) else category or UserWarning
    later(warnings.warn_explicit, call(str, message), category, where.file, where.line, registry=_shown_once)


_shown_once = Deferred(dict, functools.cache(dict))
