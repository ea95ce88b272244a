"""What the frontend knows of a kernel's arguments. Equal descriptions compile to equal programs."""

from __future__ import annotations

from collections.abc import Sequence
from enum import EnumType
from typing import Any, NamedTuple

import numpy as np

from samebits.introspection.keys import constant_key
from samebits.introspection.trees import Attribute, spelled
from samebits.ir.types import Type

Shape = tuple[int | None, ...]  # None for an extent that code may not rely on


class ArrayArg(NamedTuple):
    type: Type
    ndim: int


class ScalarArg(NamedTuple):
    """A Python float is a weak F64, a complex a weak C128, an int an I64 and a bool a BOOL."""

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


class TupleArg(NamedTuple):
    items: tuple[Argument, ...]
    sort: type = tuple  # or a subclass, such as a named tuple


class RecordArg(NamedTuple):
    """A dataclass, or a structured array or scalar, whose `sort` is then its dtype."""

    items: tuple[Argument, ...]
    sort: type | np.dtype[Any]
    names: tuple[str, ...]


Argument = ArrayArg | ScalarArg | ConstArg | TupleArg | RecordArg


def field_names(name: str, sort: object, fields: Sequence[str]) -> list[str]:
    """How the user would write each field of a record that is called `name`."""
    return [spelled(name, (Attribute(each) if isinstance(sort, type) else each,)) for each in fields]
