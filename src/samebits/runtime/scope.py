"""A `with` block that sets context variables, and that Ctrl-C cannot leave open."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Generic, TypeVar

T = TypeVar("T")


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

    def __enter__(self) -> T:
        settings = self._settings()
        self._before = {variable: variable.get() for variable in settings}
        for variable, value in settings.items():
            variable.set(value)
        return self._result

    def _restore(self, _: object = None) -> None:
        for variable, value in self._before.items():
            variable.set(value)
        self._release()
        self._before, self._watch = {}, None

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
                if not scope._before:  # `with` asks before it enters; a debugger may ask later
                    scope._watch = weakref.ref(leave, scope._restore)
                return leave

        __exit__ = _Exit()
