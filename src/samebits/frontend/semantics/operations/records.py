"""What Python writes for a dataclass or a named tuple: the constructor, the comparisons and `replace`.

That code has no source, so each piece is lowered here.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import FunctionType, MemberDescriptorType
from typing import Any

from samebits.errors import CompileError
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.operations.arithmetic import compare, items_match
from samebits.frontend.semantics.overloads import Method, stored_items
from samebits.frontend.semantics.promotion import truth
from samebits.frontend.semantics.sequences.iteration import items_of
from samebits.frontend.semantics.values import (
    Record,
    ScalarValue,
    Static,
    Thing,
    Tuple,
    as_record,
    boolean,
    describe,
)
from samebits.introspection import trees
from samebits.introspection.guards import MISSING

_SYMBOLS = {"__eq__": "==", "__lt__": "<", "__le__": "<=", "__gt__": ">", "__ge__": ">="}


def is_record_class(sort: object) -> bool:
    if not isinstance(sort, type):
        return False
    return hasattr(sort, "_fields") if issubclass(sort, tuple) else dataclasses.is_dataclass(sort)


def _is_generated(function: object) -> bool:
    if not isinstance(function, FunctionType):
        return False
    is_of_tuple = str(function.__globals__.get("__name__")).startswith("namedtuple_")
    return is_of_tuple or function.__code__.co_qualname.startswith("__create_fn__.")


def _fields_behind(sort: type, method: str) -> Sequence[dataclasses.Field[Any]]:
    """Those of the class for which a method was generated."""
    return dataclasses.fields(next(base for base in sort.__mro__ if method in vars(base)))


# Making one


def constructor(emit: Emitter, sort: type) -> FunctionType:
    """The generated `__new__` or `__init__`, which must be all that runs when the class is called."""
    main, other = ("__new__", "__init__") if issubclass(sort, tuple) else ("__init__", "__new__")
    made = emit.captures.member(sort, main)
    made = getattr(made, "__func__", made)
    others = {other: sort, "__call__": type(sort)}
    if main == "__init__":
        others |= dict.fromkeys(("__post_init__", "__setattr__"), sort)
    members = {main: made} | {name: emit.captures.member(owner, name) for name, owner in others.items()}
    for name, member in members.items():
        if not _is_generated(member) and (member is not MISSING or name == main):
            raise _own_code(emit, sort, name)
    assert isinstance(made, FunctionType)
    return made


def _own_code(emit: Emitter, sort: type, name: str) -> CompileError:
    return emit.error(
        f"making a `{sort.__name__}` runs its own `{name}`, which a kernel cannot",
        "make it before the launch, or move that work to a helper which returns a plain record",
    )


def made(emit: Emitter, sort: type, arguments: Mapping[str, Thing]) -> Thing:
    """`arguments` are bound to the constructor's parameters."""
    if issubclass(sort, tuple):
        return Tuple(tuple(arguments.values()), sort)
    items = {}
    for field in _fields_behind(sort, "__init__"):
        member = emit.captures.member(sort, field.name)
        if hasattr(type(member), "__set__") and not isinstance(member, MemberDescriptorType):
            raise _own_code(emit, sort, field.name)
        given = arguments.get(field.name)
        if field.default_factory is not dataclasses.MISSING and (not given or _asks_for_factory(given)):
            given = _from_factory(emit, field)
        elif not given and field.default is not dataclasses.MISSING:
            given = emit.lift(field.default, field.name)
        if given:
            items[field.name] = given
    return Record(tuple(items.values()), sort, tuple(items))


def _asks_for_factory(default: Thing) -> bool:
    return isinstance(default, Static) and type(default.object).__module__ == "dataclasses"


def _from_factory(emit: Emitter, field: dataclasses.Field[Any]) -> Thing:
    factory: Any = field.default_factory
    if factory in (tuple, list):
        return Tuple((), factory)
    if getattr(factory, "__name__", "") == "<lambda>":
        raise emit.error(f"the default of `{field.name}` comes from a lambda", "pass a value for that field")
    return emit.call(Method(factory) if isinstance(factory, FunctionType) else factory, [], {})


def captured(emit: Emitter, instance: object) -> Record | None:
    """A captured dataclass by its fields, unless one of them cannot be a constant."""
    names = tuple(trees.attributes_of(instance))
    try:
        items = tuple([emit.lift(emit.captures.field(instance, name), name) for name in names])
    except CompileError:
        return None
    return Record(items, type(instance), names)


def replace(emit: Emitter, record: Thing, /, **changes: Thing) -> Thing:
    if not isinstance(record := as_record(record), Record):
        why = f"`dataclasses.replace` takes a dataclass of numbers and small arrays, not {describe(record)}"
        raise emit.error(why, "pass it to the kernel as an argument; a named tuple has `_replace`")
    _require_fields(emit, record.names, changes)
    given = dict(zip(record.names, record.items, strict=True))
    kept = {field.name: given[field.name] for field in dataclasses.fields(record.sort) if field.init}
    return emit.call(record.sort, [], kept | changes)


def _replace(emit: Emitter, whole: Tuple, /, **changes: Thing) -> Thing:
    _require_fields(emit, whole.fields or (), changes)
    items = stored_items(emit, whole, "`_replace`")
    return whole.with_items(tuple(map(changes.get, whole.fields or (), items)))


def _make(emit: Emitter, sort: Static, iterable: Thing, /) -> Thing:
    whole = Tuple(items_of(emit, iterable), sort.object)
    if len(whole.items) != len(fields := whole.fields or ()):
        why = f"a `{whole.sort.__name__}` cannot be made of {describe(Tuple(whole.items))}"
        raise emit.error(why, f"give one item for each of {', '.join(fields)}")
    return whole


def _require_fields(emit: Emitter, fields: Sequence[str], changes: Mapping[str, Thing]) -> None:
    for name in changes:
        if name not in fields:
            raise emit.error(f"there is no field `{name}`", f"its fields are {', '.join(fields)}")


# Comparing two


def _compare(method: str, emit: Emitter, left: Thing, right: Thing, /) -> Thing:
    """As tuples of their fields."""
    left, right, symbol = as_record(left), as_record(right), _SYMBOLS[method]
    if not (isinstance(left, Record) and isinstance(right, Record) and left.sort is right.sort):
        return Static(NotImplemented)
    answer = boolean("=" in symbol).value
    for field in reversed(_fields_behind(left.sort, method)):
        if field.compare:
            a, b = (side.items[side.names.index(field.name)] for side in (left, right))
            is_equal = items_match(emit, a, b)
            decided = is_equal if symbol == "==" else truth(emit, compare(emit, symbol, a, b))
            answer = emit.op("select", is_equal, answer, decided)
    return ScalarValue(answer)


_COMPARISONS = {method: partial(_compare, method) for method in _SYMBOLS}
_OF_TUPLES: dict[str, Callable[..., Thing]] = {"_replace": _replace, "_make": _make}


def lowering_of(method: FunctionType) -> Callable[..., Thing] | None:
    """That of a method which Python wrote, or None."""
    if _is_generated(method):
        return _COMPARISONS.get(method.__name__)
    return _OF_TUPLES.get(method.__name__) if method.__globals__.get("__name__") == "collections" else None
