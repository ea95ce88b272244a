"""Which arguments of a jitted function are values of each call, and which are part of its trace."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from samebits.errors import LaunchError
from samebits.frontend.python.signature import ConstArg
from samebits.interchange import is_array_type, is_labelled
from samebits.introspection import trees
from samebits.ir.types import I64
from samebits.runtime import views
from samebits.runtime.array import Array, is_array, operand_view_of, view_of
from samebits.runtime.dispatch import summaries
from samebits.runtime.dispatch.summaries import Role
from samebits.runtime.recorder import Iteration
from samebits.source import caller_span
from samebits.tracing.core import storage
from samebits.tracing.core.tracer import ARRAY, PYTHON_TYPES, SCALAR, WEAK, ArrayLike, lift


class DynamicInt(int):
    """A Python int that is a run-time value, like a float."""


_NUMBERS = frozenset({float, complex, DynamicInt, *(np.dtype(code).type for code in "?bBhHiIlLqQefdFD")})
# These are part of the trace by their values. Any other object is known by its type, and read under guards.
_STATIC = frozenset(
    {int, bool, str, bytes, range, type(None), type(...), type, np.ufunc, type(np.sum), ConstArg}
)
_ROLES: dict[object, Role] = {
    np.ndarray: summaries.HOST_ARRAY,
    Array: summaries.ARRAY,
    **dict.fromkeys(_NUMBERS, summaries.NUMBER),
    **dict.fromkeys(_STATIC, summaries.STATIC),
}


def is_dynamic(leaf: Any) -> bool:
    """Whether it is a value of each call, rather than part of the trace."""
    is_number = isinstance(leaf, np.generic) and not isinstance(leaf, np.str_ | np.bytes_)
    is_plain_array = is_array(leaf) and not is_structured(leaf)
    return is_number or type(leaf) in (float, complex, DynamicInt, Iteration) or is_plain_array


def is_structured(leaf: Any) -> bool:
    """Such an array is an object, whose fields a trace reads for itself."""
    return isinstance(leaf, np.ndarray | Array) and leaf.dtype.names is not None


def is_static(leaf: Any) -> bool:
    return type(leaf) in _STATIC or isinstance(leaf, np.dtype)


def is_object(leaf: Any, guards_ints: bool = False) -> bool:
    """With `guards_ints`, an int is read under guards too, and so can become a run-time value."""
    return not is_dynamic(leaf) and (not is_static(leaf) or (guards_ints and type(leaf) is int))


def _is_tuple(kind: type) -> bool:
    """Whether its items are all that there is to a value of this type."""
    return kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_fields") and not kind.__dictoffset__)


def flatten(args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[list[Any], trees.Structure]:
    """Take tuples apart. Lists, dicts and objects may change, so a trace reads them for itself."""
    return trees.flatten(
        (args, keywords), children=lambda item: keywords if item is keywords else _items(item)
    )


def parts(args: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
    """The leaves that `flatten` gives, and the tuples that hold them."""
    return [part for _, part, _ in trees.walk((*args, *keywords.values()), _items, trees.MAX_NESTING)][1:]


def _items(value: Any) -> Mapping[Any, Any] | None:
    return trees.children_of(value) if _is_tuple(type(value)) else None


def role_of(kind: type, depth: int) -> Role | None:
    """The convention of warm calls, which sorts arguments by their types as `signature_of` does by value."""
    if role := _ROLES.get(kind) or summaries.guest_role(kind):
        return role
    if issubclass(kind, np.dtype):
        return summaries.STATIC
    if _is_tuple(kind):
        return summaries.TUPLE
    if issubclass(kind, np.str_ | np.bytes_):
        return summaries.OBJECT
    is_unusual = is_array_type(kind) or issubclass(kind, np.generic | Iteration | ArrayLike)
    return None if is_unusual else summaries.OBJECT


def role_with_guarded_ints(kind: type, depth: int) -> Role | None:
    return summaries.OBJECT if kind is int else role_of(kind, depth)


def signature_of(leaf: Any, name: str) -> Any:
    """What a trace depends on, besides its guards."""
    if isinstance(leaf, ArrayLike):
        lift(leaf).require_alive()
    if isinstance(leaf, Iteration):
        leaf._require_recording()
    if is_dynamic(leaf):
        return form_of(leaf, f"argument `{name}`")
    is_array_like = hasattr(type(leaf), "__array__") and not isinstance(leaf, np.generic)
    if is_array_like and not is_labelled(type(leaf)) and not is_structured(leaf):
        why = f"argument `{name}` is a `{type(leaf).__name__}`"
        raise LaunchError(why, caller_span(), "convert it with np.asarray")
    return (leaf if type(leaf) is ConstArg else ConstArg(leaf)) if is_static(leaf) else type(leaf)


def form_of(leaf: Any, name: str = "an argument") -> tuple[Any, ...]:
    """The type, shape and kind of a dynamic leaf."""
    if is_array(leaf):
        view = operand_view_of(leaf.view(leaf.dtype.newbyteorder()) if is_swapped(leaf) else leaf, name)
        return views.element_type(view.dtype), view.shape, ARRAY
    if isinstance(leaf, np.generic):
        return views.element_type(leaf.dtype, name), (), SCALAR
    return PYTHON_TYPES.get(type(leaf), I64), (), WEAK


def is_swapped(leaf: Any) -> bool:
    """Whether it is a big-endian array, which each call converts."""
    return isinstance(leaf, np.ndarray) and not leaf.dtype.isnative


def value_of(leaf: Any) -> Any:
    """The view or the scalar behind a dynamic leaf."""
    if is_swapped(leaf):
        return np.asarray(leaf)
    return view_of(leaf, "an array") if is_array(leaf) else leaf


def layout_of(value: Any) -> storage.Strides:
    if not is_array(value) or (view := value_of(value)).flags.c_contiguous:
        return None
    return tuple(stride // view.itemsize for stride in view.strides)


def leaf_names(function: Any, structure: Any) -> list[str]:
    """For the structure of `(args, keywords)`."""
    args, keywords = structure.children
    code = getattr(inspect.unwrap(function), "__code__", None)
    known = code.co_varnames[inspect.ismethod(function) : code.co_argcount] if code else ()
    names = [
        *(known[at] if at < len(known) else f"args[{at}]" for at in range(len(args.children))),
        *keywords.keys,
    ]
    branches = zip((*args.children, *keywords.children), names, strict=True)
    return [name for branch in branches for name in trees.names(*branch)]
