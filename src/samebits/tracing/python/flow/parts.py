"""Take apart the values that paths may bring in different copies, and put one together again."""

from __future__ import annotations

import enum
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Sequence
from types import CellType, FunctionType, MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

from samebits.introspection.guards import MISSING
from samebits.tracing.core.refusals import Raised
from samebits.tracing.core.state import current
from samebits.tracing.python.flow.counting import TracedRange
from samebits.tracing.python.state import labels
from samebits.tracing.python.state.values import (
    Deferred,
    built_in_base,
    is_plain,
    items_of,
    with_items,
)

_CONTENTS = CellType.cell_contents


class Parts(NamedTuple):
    """Two values can be joined if their outlines are equal. `names` follow the value's own in messages."""

    outline: Any
    items: Sequence[Any]
    names: Sequence[str]
    rebuild: Callable[[list[Any]], Any]


def is_mutable(value: Any) -> bool:
    return not isinstance(value, tuple | slice | MethodType | Deferred | TracedRange) and not is_plain(value)


def parts_of(value: Any) -> Parts | None:
    """None for what has no parts that samebits could join."""
    value = labels.traced(value) or value
    heap, kind = current().heap, type(value)
    if isinstance(value, tuple | list | deque) and not hasattr(value, "__dict__"):
        items = items_of(heap.fill(value))
        return _numbered(kind, items, lambda items: with_items(value, items))
    if kind in (dict, OrderedDict, defaultdict):
        keys, items = tuple(heap.fill(value)), items_of(value)[1::2]
        names = [f"[{key!r}]" if is_plain(key) else "[...]" for key in keys]
        return Parts((kind, keys), items, names, lambda items: _dict_like(value, keys, items))
    if kind is slice or kind is TracedRange:
        return _numbered(kind, (value.start, value.stop, value.step), lambda items: kind(*items))
    if kind is MethodType:
        return _numbered(
            kind,
            [heap.field(value, vars(kind)[name]) for name in ("__func__", "__self__")],
            lambda items: kind(*items),
        )
    if kind is Deferred:
        call = value.function, value.args, tuple(value.keywords.items())
        return _numbered(
            (kind, value.kind),
            call,
            lambda items: Deferred(value.kind, items[0], *items[1], **dict(items[2])),
        )
    if kind is CellType:
        return Parts(
            kind,
            [heap.field(value, _CONTENTS)],
            [""],
            lambda items: kind() if items[0] is MISSING else kind(*items),
        )
    if kind is FunctionType and not heap.outer(value):
        held = value.__defaults__, value.__closure__, value.__kwdefaults__
        return _numbered(value.__code__, held, lambda items: _function_like(value, *items))
    if isinstance(value, BaseException) and id(value) in current().caught and not heap.outer(value):
        return _of_exception(value)
    if built_in_base(kind) in (object, SimpleNamespace) and _is_users(kind):
        return _fields_of(value)
    return None


def _numbered(outline: Any, items: Sequence[Any], rebuild: Callable[[list[Any]], Any]) -> Parts:
    return Parts((outline, len(items)), items, [f"[{at}]" for at in range(len(items))], rebuild)


def _is_users(kind: type) -> bool:
    return (
        kind is not object
        and not issubclass(kind, enum.Enum)
        and not kind.__module__.startswith(("samebits.", "numpy"))
    )


def _dict_like(model: Any, keys: Sequence[Any], items: Sequence[Any]) -> Any:
    return with_items(model, [part for pair in zip(keys, items, strict=True) for part in pair])


def _function_like(model: FunctionType, defaults: Any, closure: Any, keyword_defaults: Any) -> FunctionType:
    made = FunctionType(model.__code__, model.__globals__, model.__name__, defaults, closure)
    made.__kwdefaults__ = keyword_defaults
    vars(made).update(vars(model))
    return made


def _of_exception(error: BaseException) -> Parts:
    """One that is on its way to a handler. Its traceback belongs to the outline."""
    caught, base = current().caught, built_in_base(type(error))
    raised, own = caught[id(error)], vars(error)

    def rebuild(items: list[Any]) -> Any:
        args, *fields = items
        made = base.__new__(type(error), *args)
        base.__init__(made, *args)
        made.__cause__, made.__context__ = error.__cause__, error.__context__
        vars(made).update(zip(own, fields, strict=True))
        caught[id(made)] = again = Raised(made, raised.reworded)
        again.frames = list(raised.frames)
        return made

    outline = type(error), tuple(own), tuple(raised.frames), raised.reworded
    names = [f".{name}" for name in ("args", *own)]
    return Parts(outline, [base.__reduce__(error)[1], *own.values()], names, rebuild)


def _fields_of(value: Any) -> Parts:
    heap, kind = current().heap, type(value)
    members = (member for base in kind.__mro__ for member in vars(base).values())
    slots = [each for each in members if type(each) is MemberDescriptorType and each.__name__ != "__dict__"]
    own = {} if (namespace := heap.namespace(value)) is None else dict(heap.fill(namespace))
    items = [*own.values(), *(heap.field(value, slot) for slot in slots)]

    def rebuild(items: list[Any]) -> Any:
        made = built_in_base(kind).__new__(kind)
        if (namespace := heap.namespace(made)) is not None:
            namespace.update(zip(own, items, strict=False))
        for slot, item in zip(slots, items[len(own) :], strict=True):
            if item is not MISSING:
                slot.__set__(made, item)
        return made

    names = [f".{name}" for name in (*own, *(slot.__name__ for slot in slots))]
    return Parts((kind, tuple(own)), items, names, rebuild)
