"""Spell out all that a plan depends on. What cannot be spelled out is not cached.

Source lines, exceptions and the user's kernels are *borrowed*: the key says which of them are equal, and the
plan refers to them by number. So a plan from the disk names this process's lines, and raises its exceptions.
"""

from __future__ import annotations

import functools
import hashlib
import struct
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import fields
from operator import attrgetter
from types import CodeType, NoneType
from typing import Any, cast

import numpy as np

from samebits.backends import cache
from samebits.ir.nodes import Program
from samebits.ir.types import Type
from samebits.ops.replay import FORCED_EXECUTION
from samebits.passes.kernel_traits import traits_of
from samebits.runtime import views
from samebits.source import Span, is_built_in
from samebits.tape.caching.requests import Request
from samebits.tape.ir.faults import Complaint
from samebits.tape.ir.nodes import BoundKernel, Check, Node, Tape
from samebits.tape.ir.primitive import Primitive
from samebits.tape.ir.symbolic import Symbolic

_PLAIN = frozenset([int, bool, str, NoneType, Type])
_SHARED = Node, Tape, Span, Symbolic


class UncacheableError(Exception):
    """Something that means nothing to another process."""


class Borrowed:
    """Objects of this process, each with a number."""

    def __init__(self) -> None:
        self.items: list[Any] = []
        self._numbers: dict[Hashable, int] = {}

    def add(self, item: Any) -> int:
        number = self._numbers.setdefault(_identity(item), len(self.items))
        if number == len(self.items):
            self.items.append(item)
        return number

    def find(self, item: Any) -> int | None:
        return self._numbers.get(_identity(item))


def is_origin(item: Any) -> bool:
    return type(item) is tuple and len(item) == 2 and type(item[0]) is CodeType


def _identity(item: Any) -> Hashable:
    return item if type(item) is Span else (id(item[0]), item[1]) if is_origin(item) else id(item)


def key_of(request: Request, borrowed: Borrowed) -> list[str]:
    tape, device, given, updates, fused, origin = request
    layouts = [
        (each.shape, each.strides, views.is_writable(each), device.on_host or views.address_of(each) % 16)
        if isinstance(each, np.ndarray)
        else each
        for each in given
    ]
    options = device.name, device.capabilities, FORCED_EXECUTION.get(), fused
    borrowed.add(origin)
    return [_version(), repr((options, layouts, sorted(updates.items()))), _Speller(borrowed).digest(tape)]


@functools.cache
def _version() -> str:
    """A plan holds the lines of samebits' own kernels, so the package's place counts too."""
    return repr((sys.version, np.__version__, __file__, cache.source_digest("")))


@functools.cache
def _fields_of(kind: type) -> Callable[[Any], tuple[Any, ...]]:
    """Names in the order of the spelling take the place of `serial`."""
    return attrgetter(*(field.name for field in fields(kind) if field.name != "serial"))


class _Speller:
    """What may be shared is spelled once, part by part, and has a name wherever it appears."""

    def __init__(self, borrowed: Borrowed) -> None:
        self._borrowed = borrowed
        self._names: dict[Any, str] = {}
        self._named: list[Any] = []
        self._complaints: dict[Any, int] = {}

    def digest(self, tape: Tape) -> str:
        digest = hashlib.sha256(self._text(tape).encode())
        for item in self._named:  # which grows meanwhile
            digest.update(self._spelling(item).encode(errors="surrogatepass"))
        return digest.hexdigest()

    def _text(self, value: Any) -> str:
        kind = type(value)
        if kind in _PLAIN:
            return repr(value)
        if kind is tuple or kind is list:
            return f"({','.join(map(self._text, value))})" if value else "()"
        if not isinstance(value, _SHARED):
            return self._spelling(value)
        if (name := self._names.get(value)) is None:
            name = self._names[value] = f"%{len(self._named)}"
            self._named.append(value)
        return name

    def _spelling(self, value: Any) -> str:
        return type(value).__name__ + self._text(self._parts(value))

    def _parts(self, value: Any) -> Sequence[Any]:
        borrow, kind = self._borrowed.add, cast(type, type(value))
        match value:
            case Check() if type(value.complaint) is not int:
                return [*_fields_of(kind)(value)[:-1], self._complaint(value.complaint)]
            case Node() | Tape():
                return _fields_of(kind)(value)
            case Span():
                return [borrow(value), is_built_in(value)]
            case Symbolic():
                return [value.addend, value.terms]
            case Primitive() if kind.__module__.startswith("samebits."):
                return [kind.__module__, *vars(value).items()]
            case BoundKernel():
                *launch, origin, kernel = value
                return [launch, borrow(origin), borrow(kernel)]
            case Program():  # a variant of it, which loads its scalars, has the same parts
                parts = [borrow(each) for each in (value, *value.parameters, *value.body)]
                return [traits_of(value).digest, value.keeps_axis_order, value.span, parts]
            case np.generic():
                return [value.tobytes().hex()]
            case float():
                return [struct.pack("<d", value).hex()]
            case tuple():
                return list(value)
        raise UncacheableError

    def _complaint(self, complaint: Any) -> list[Any]:
        """The planner asks only of which kind it is, and whether it equals another."""
        equal = self._complaints.setdefault(complaint, len(self._complaints))
        return [isinstance(complaint, Complaint), equal, self._borrowed.add(complaint)]
