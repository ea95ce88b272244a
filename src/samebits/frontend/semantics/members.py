"""Named tuples: how one is made, and its fields, properties and methods."""

from __future__ import annotations

import inspect
from collections import namedtuple
from types import FunctionType

from samebits.frontend.python.definitions import Func
from samebits.frontend.semantics import overloads
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.values import Static, Thing, Tuple
from samebits.introspection.guards import MISSING

_FIELD = type(vars(namedtuple("Sample", "field"))["field"])


def constructor(emit: Emitter, sort: type) -> FunctionType:
    """The `__new__` that `namedtuple` wrote, which must be all that runs when the class is called."""
    new = getattr(emit.captures.member(sort, "__new__"), "__func__", None)
    if not (isinstance(new, FunctionType) and str(new.__globals__.get("__name__")).startswith("namedtuple_")):
        own = "__new__"
    elif emit.captures.member(sort, "__init__") is not MISSING:
        own = "__init__"
    elif emit.captures.member(type(sort), "__call__") is not MISSING:
        own = "__call__"
    else:
        return new
    raise emit.error(
        f"making a `{sort.__name__}` runs its own `{own}`, which a kernel cannot",
        "make it before the launch, or move that work to a helper which returns a plain named tuple",
    )


def attribute(emit: Emitter, owner: Tuple, name: str) -> Thing | None:
    """None if the tuple's class has no such member."""
    overloads.refuse_own(emit, owner, "an attribute", "__getattribute__")
    if isinstance(field := inspect.getattr_static(owner.sort, name, None), _FIELD):
        item: Thing = field.__get__(owner.items)
        return item
    member = emit.captures.member(owner.sort, name)
    if isinstance(member, property):
        return overloads.call_method(emit, member.fget, name, [owner], {})
    if member is MISSING:
        return None
    if hasattr(type(member), "__get__"):
        raise emit.error(
            f"`{owner.sort.__name__}.{name}` is not a field or a property", "call it, if it is a method"
        )
    if owner.sort.__dictoffset__:
        raise emit.error(
            f"a `{owner.sort.__name__}` may have its own `{name}`, which a kernel cannot see",
            f"write `{owner.sort.__name__}.{name}`, or give the class `__slots__ = ()`",
        )
    return emit.lift(member, name)


def method(emit: Emitter, owner: Tuple, name: str) -> tuple[Thing, list[Thing]] | None:
    """A method and the argument that it is bound to, or None for any other member."""
    overloads.refuse_own(emit, owner, "an attribute", "__getattribute__")
    member = emit.captures.member(owner.sort, name)
    if isinstance(member, staticmethod | classmethod):
        return Static(member.__func__), [Static(owner.sort)] if isinstance(member, classmethod) else []
    return (Static(member), [owner]) if isinstance(member, Func | FunctionType) else None
