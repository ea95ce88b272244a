"""Context variables that a new thread does not inherit, in any build of Python."""

from __future__ import annotations

import sys
import threading
from contextvars import ContextVar, Token
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")


def context_variable(name: str, default: T) -> ContextVar[T]:
    """In a free-threaded Python, a thread starts with a copy of its parent's context.

    A pool's worker that happened to start while a plan was being recorded would then record for ever.
    """
    if getattr(sys.flags, "thread_inherit_context", False):
        return cast(ContextVar[T], _Uninherited(name, default))
    return ContextVar(name, default=default)


class _Uninherited(Generic[T]):
    def __init__(self, name: str, default: T) -> None:
        self._default = default
        self._owned: ContextVar[tuple[threading.Thread, T] | None] = ContextVar(name, default=None)

    def get(self) -> T:
        owned = self._owned.get()
        return owned[1] if owned and owned[0] is threading.current_thread() else self._default

    def set(self, value: T) -> Token[Any]:
        return self._owned.set((threading.current_thread(), value))

    def reset(self, token: Token[Any]) -> None:
        self._owned.reset(token)
