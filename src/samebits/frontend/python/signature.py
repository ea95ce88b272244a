"""What the frontend knows of a kernel's arguments. Equal descriptions compile to equal programs."""

from __future__ import annotations

import struct
from collections.abc import Hashable
from dataclasses import dataclass
from enum import EnumType
from types import MethodType
from typing import Any

import numpy as np

from samebits.ir.types import Type


@dataclass(frozen=True, slots=True)
class ArrayArg:
    type: Type
    ndim: int


@dataclass(frozen=True, slots=True)
class ScalarArg:
    """A Python float is a weak F64, a Python int an I64 and a bool a BOOL."""

    type: Type
    weak: bool = False
    flags: EnumType | None = None  # the class of an `enum.IntFlag`


class ConstArg:
    """A value that is known while compiling: an `sb.Const` argument, or None."""

    __slots__ = ("_key", "value")

    def __init__(self, value: object) -> None:
        self.value = value
        self._key = constant_key(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ConstArg) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"ConstArg({self.value!r})"


@dataclass(frozen=True, slots=True)
class TupleArg:
    items: tuple[Argument, ...]
    sort: type = tuple  # or a subclass, such as a named tuple


Argument = ArrayArg | ScalarArg | ConstArg | TupleArg


class _Identity:
    """Compares an object by identity, and keeps it alive so that its id is not used again."""

    __slots__ = ("target",)

    def __init__(self, target: object) -> None:
        self.target = target

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.target is other.target

    def __hash__(self) -> int:
        return id(self.target)


_KEY_DEPTH = 8  # containers may hold themselves; below this depth the captures watch their contents


def constant_key(value: object, depth: int = _KEY_DEPTH) -> Hashable:
    """Equal for values that a kernel cannot tell apart: not for 1 and 1.0, nor for 0.0 and -0.0."""
    kind: Any = type(value)
    if value is None or kind in (int, bool, str) or isinstance(value, np.dtype):
        return kind, value
    if kind is float:
        return kind, struct.pack("<d", value)
    if isinstance(value, int | str):
        return _of_subclass(value, int.__int__(value) if isinstance(value, int) else str.__str__(value))
    if isinstance(value, np.generic):
        return _of_subclass(value, value.tobytes())
    if isinstance(value, float):
        return _of_subclass(value, struct.pack("<d", value))
    if isinstance(value, range):
        return kind, value.start, value.stop, value.step
    if isinstance(value, MethodType):
        return kind, _Identity(value.__func__), _Identity(value.__self__)
    if depth and isinstance(value, tuple | list):
        return kind, *(constant_key(item, depth - 1) for item in (value if kind is tuple else stored(value)))
    if depth and isinstance(value, dict):
        return _of_subclass(value, tuple(constant_key(item, depth - 1) for item in dict.items(value)))
    if depth and hasattr(kind, "__dataclass_fields__") and hasattr(value, "__dict__"):
        return kind, constant_key(vars(value), depth - 1)
    return _Identity(value)


def _of_subclass(value: object, contents: Hashable) -> Hashable:
    """An object that has attributes besides its contents stands only for itself."""
    kind: Any = type(value)
    has_more = getattr(kind, "__slots__", None) or (kind.__dictoffset__ and vars(value))
    return (_Identity(value) if has_more else kind), contents


def stored(sequence: tuple[Any, ...] | list[Any]) -> tuple[Any, ...]:
    """Its items, whatever a subclass's `__iter__` gives."""
    if type(sequence) is tuple:
        return sequence
    return tuple(list.__iter__(sequence) if isinstance(sequence, list) else tuple.__iter__(sequence))
