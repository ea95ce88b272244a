"""Named tuples and dataclasses: their fields, properties and methods."""

from __future__ import annotations

import functools
import inspect
from collections import namedtuple
from types import FunctionType

from samebits.frontend.python.definitions import Func
from samebits.frontend.semantics import overloads
from samebits.frontend.semantics.arrays import structured
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.operations import records
from samebits.frontend.semantics.values import Record, Static, Structured, Thing, Tuple
from samebits.introspection.guards import MISSING

_FIELD = type(vars(namedtuple("Sample", "field"))["field"])


def attribute(emit: Emitter, owner: Tuple | Record, name: str) -> Thing | None:
    """None if its class has no such member."""
    overloads.refuse_own(emit, owner, "an attribute", "__getattribute__")
    if name == "__class__":
        return Static(owner.sort)
    if isinstance(owner, Record) and name in owner.names:
        return owner.items[owner.names.index(name)]
    if isinstance(field := inspect.getattr_static(owner.sort, name, None), _FIELD):
        item: Thing = field.__get__(owner.items)
        return item
    member = emit.captures.member(owner.sort, name)
    if isinstance(member, property):
        return overloads.call_method(emit, member.fget, name, [owner], {})
    if isinstance(member, functools.cached_property):  # noqa: TID251, a user's, which once read is a field
        return overloads.call_method(emit, member.func, name, [owner], {})
    if member is MISSING:
        return None
    if hasattr(type(member), "__get__"):
        raise emit.error(
            f"`{owner.sort.__name__}.{name}` is not a field or a property", "call it, if it is a method"
        )
    if isinstance(owner, Tuple) and owner.sort.__dictoffset__:
        raise emit.error(
            f"a `{owner.sort.__name__}` may have its own `{name}`, which a kernel cannot see",
            f"write `{owner.sort.__name__}.{name}`, or give the class `__slots__ = ()`",
        )
    return emit.lift(member, name)


def method(emit: Emitter, owner: Thing, name: str) -> tuple[Thing, list[Thing]] | None:
    """A method and the argument that it is bound to, or None for any other member."""
    if isinstance(owner, Structured):
        return (Static(structured.copy), [owner]) if name == "copy" else None
    if isinstance(owner, Static) and records.is_record_class(owner.object):
        sort, instance = owner.object, list[Thing]()
    elif isinstance(owner, Static) and owner.record:
        sort, instance = type(owner.object), [owner]
        if name in getattr(owner.object, "__dict__", ()):
            return None
    elif isinstance(owner, Tuple) or (isinstance(owner, Record) and name not in owner.names):
        overloads.refuse_own(emit, owner, "an attribute", "__getattribute__")
        sort, instance = owner.sort, [owner]
    else:
        return None
    member = emit.captures.member(sort, name)
    if isinstance(member, staticmethod | classmethod):
        member, instance = member.__func__, [Static(sort)] if isinstance(member, classmethod) else []
    if isinstance(member, FunctionType):
        return Static(overloads.Method(member)), instance
    return (Static(member), instance) if isinstance(member, Func) else None
