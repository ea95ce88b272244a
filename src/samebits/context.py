"""Context variables that no new thread inherits, and `with` blocks that Ctrl-C cannot leave open."""

from __future__ import annotations

import functools
import signal
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, ContextDecorator, ExitStack
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, cast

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

    def set(self, value: T) -> None:
        self._owned.set((threading.current_thread(), value))


class ContextScope(Generic[T]):
    """`with` gives `result`. `settings` is asked on entry, and `finish` is told whether the block raised.

    `release` undoes what else `settings` did. It runs before `finish`, and again if it was interrupted.
    """

    def __init__(
        self,
        result: T,
        settings: Callable[[], dict[ContextVar[Any], Any]],
        finish: Callable[[bool], None] = lambda has_raised: None,
        release: Callable[[], None] = lambda: None,
    ) -> None:
        self._result, self._settings, self._finish, self._release = result, settings, finish, release
        self._before: dict[ContextVar[Any], Any] = {}
        self._is_open = False

    def __enter__(self) -> T:
        self._is_open = True
        settings = self._settings()
        self._before = {variable: variable.get() for variable in settings}
        for variable, value in settings.items():
            variable.set(value)
        return self._result

    def _restore(self, _: object = None) -> None:
        for variable, value in self._before.items():
            variable.set(value)
        self._release()
        self._before, self._watch, self._is_open = {}, None, False

    def _leave(self, kind: object, *_: object) -> None:
        self._restore()
        self._finish(kind is not None)

    if TYPE_CHECKING:

        def __exit__(self, *exception: object) -> None: ...

    else:

        class _Exit:
            """An interrupt can cut `__enter__` or `__exit__` short at any line. But the `with` statement
            alone holds what this gives, and drops it however it ends.
            """

            def __get__(self, scope, owner=None):
                if scope is None:
                    return owner._leave
                leave = functools.partial(scope._leave)
                if not scope._is_open:  # `with` asks before it enters; a debugger may ask later
                    scope._watch = weakref.ref(leave, scope._restore)
                return leave

        __exit__ = _Exit()


def setting(values: dict[ContextVar[Any], Any]) -> ContextScope[None]:
    """A block in which the variables have these values."""
    return ContextScope(None, values.copy)


class Uninterrupted(ContextScope[None], ContextDecorator):
    """The block that `make` gives, whose entry and exit take many steps. Ctrl-C waits for each to end."""

    def __init__(
        self,
        make: Callable[[], AbstractContextManager[object]],
        finish: Callable[[bool], None] = lambda has_raised: None,
    ) -> None:
        def enter() -> dict[ContextVar[Any], Any]:
            try:
                _before_ctrl_c(lambda: entered.enter_context(make()))
            except BaseException:
                self._release()
                raise
            return {}

        self._make, entered = make, ExitStack()
        super().__init__(None, enter, finish, lambda: _before_ctrl_c(entered.close))

    def _recreate_cm(self) -> Self:
        """Each call of a decorated function has a block of its own."""
        return type(self)(self._make, self._finish)


def _before_ctrl_c(work: Callable[[], object]) -> None:
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        work()
        return
    waiting: list[Any] = []
    try:
        signal.signal(signal.SIGINT, lambda *arguments: waiting.append(arguments))
        work()
    finally:
        signal.signal(signal.SIGINT, handler)
        if waiting:
            handler(*waiting[0])
