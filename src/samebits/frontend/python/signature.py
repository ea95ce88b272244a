"""What the frontend knows of a kernel's arguments. Equal descriptions compile to equal programs."""

from __future__ import annotations

from enum import EnumType
from typing import NamedTuple

from samebits.introspection.keys import constant_key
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


Argument = ArrayArg | ScalarArg | ConstArg | TupleArg
