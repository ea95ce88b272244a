"""When one constant may stand for another in compiled code."""

from __future__ import annotations

import datetime
import struct
from collections.abc import Hashable
from types import MethodType
from typing import Any

import numpy as np

from samebits.introspection.trees import stored

_BY_VALUE = frozenset({type(None), bool, int, str, bytes, datetime.date, datetime.timedelta})
_KEY_DEPTH = 8  # containers may hold themselves; below this depth, guards watch their contents


class _Identity:
    """Compares an object by identity, and keeps it alive so that its id is not used again."""

    __slots__ = ("target",)

    def __init__(self, target: object) -> None:
        self.target = target

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.target is other.target

    def __hash__(self) -> int:
        return id(self.target)


def constant_key(value: Any, depth: int = _KEY_DEPTH) -> Hashable:
    """Equal for values that no program can tell apart: not for 1 and 1.0, nor for 0.0 and -0.0."""
    kind: Any = type(value)
    if kind is float or kind is complex:
        return kind, struct.pack("<dd", value.real, value.imag)
    if kind in _BY_VALUE or isinstance(value, np.dtype):
        return kind, value
    if isinstance(value, int | str):
        return _of_subclass(value, int.__int__(value) if isinstance(value, int) else str.__str__(value))
    if isinstance(value, np.generic):
        return _of_subclass(value, (value.dtype, value.tobytes()))
    if isinstance(value, float):
        return _of_subclass(value, struct.pack("<d", value))
    if isinstance(value, range):
        return kind, value.start, value.stop, value.step
    if kind is datetime.datetime and value.tzinfo is None:  # a zone can run Python
        return kind, value
    if depth and isinstance(value, slice):
        return kind, constant_key((value.start, value.stop, value.step), depth - 1)
    if depth and kind is frozenset:
        return kind, constant_key(tuple(value), depth - 1)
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
