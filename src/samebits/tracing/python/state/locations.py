"""The places in Python's objects that a branch or a loop can change, as its journal knows them."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any


class HeapLocation:
    """`changing` is told of each change that counts, and `restore` makes one that does not.

    `write` puts a real value in the real holder.
    """

    __slots__ = ("_changing", "_key", "holder", "is_variable", "label", "read", "restore", "write")

    def __init__(
        self,
        holder: Any,
        key: Hashable,
        label: str,
        read: Callable[[], Any],
        restore: Callable[[Any], None],
        changing: Callable[..., None],
        *,
        is_variable: bool = False,
        write: Callable[[Any, Any], None] | None = None,
    ) -> None:
        self.holder, self._key, self.label, self.is_variable = holder, (id(holder), key), label, is_variable
        self.read, self.restore, self.write, self._changing = read, restore, write, changing

    def replace(self, value: Any) -> None:
        self._changing(self.holder, self)
        self.restore(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, HeapLocation) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)
