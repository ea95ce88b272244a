"""Printing, logging and warning, which happen after every run."""

from __future__ import annotations

import functools
import io
import sys
import warnings
from collections.abc import Callable
from typing import Any

from samebits.source import INTERPRETED, caller_frame
from samebits.tracing.core.refusals import refusal
from samebits.tracing.core.state import current
from samebits.tracing.core.tracer import ArrayLike
from samebits.tracing.python.flow import logs
from samebits.tracing.python.models.calls import call, model, model_each, model_named
from samebits.tracing.python.models.foreign import libraries
from samebits.tracing.python.models.stdlib import attributes
from samebits.tracing.python.models.stdlib.text import snapshot
from samebits.tracing.python.state.values import Deferred, is_plain, items_of


def later(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Deferred:
    """Have a call made after every run, in order."""
    trace = current()
    if not trace.scope.follows_python and trace.scope is not trace.root:
        why = "this prints or logs from inside a body that the device runs any number of times"
        raise refusal(why, "return the value from the body, and show it afterwards")
    logs.append(trace.calls, made := Deferred(object, function, *args, **keywords))
    return made


@model(print)
def _print(*values: Any, sep: Any = None, end: Any = None, file: Any = None, flush: bool = False) -> None:
    texts = [call(str, value) for value in values]
    standard = attributes.load(sys, "stdout")
    if (
        file is None
        or file is standard
        or isinstance(file, io.IOBase)
        or file is attributes.load(sys, "stderr")
    ):
        later(print, *texts, file=standard if file is None else file, sep=sep, end=end, flush=flush)
        return
    parts = [part for each in texts for part in (" " if sep is None else sep, each)]
    for part in (*parts[1:], "\n" if end is None else end):  # the user's own object, whose state may be read
        call(attributes.load(file, "write"), part)
    if flush:
        call(attributes.load(file, "flush"))


@model_named("ipykernel.iostream.OutStream.write", "ipykernel.iostream.OutStream.flush")
def _write(method: Callable[..., Any], file: Any, /, *text: Any) -> Any:
    written = later(method, file, *text)
    return written if text else None


for _kind in (io.TextIOWrapper, io.StringIO):
    model_each(_write, _kind.write, _kind.flush)


def _caller(level: int) -> Any:
    """The frame that a message is blamed on, where 1 is the user's innermost."""
    frames = INTERPRETED.get()
    return frames[max(frames.index(caller_frame()) + 1 - level, 0)] if frames else caller_frame()


@model(warnings.warn)
def _warn(message: Any, category: Any = None, stacklevel: int = 1) -> None:
    frame = _caller(max(stacklevel, 1))
    category = type(message) if isinstance(message, Warning) else category or UserWarning
    where = frame.f_code.co_filename, frame.f_lineno, frame.f_globals.get("__name__", "<string>")
    later(warnings.warn_explicit, call(str, message), category, *where, Deferred(dict, _shown, where[0]))


_shown: Callable[[str], dict[Any, Any]] = functools.cache(lambda file: {})  # the warnings that each has given


# Logging is followed down to these, so a message below the logger's level is no effect.

model_named("logging.getLogger")(libraries.replay)


@model_named("logging.basicConfig")
def _configure(function: Any, /, **options: Any) -> None:
    """`logging.info` and the like call it without options, even if they go on to log nothing."""
    later(function, **options) if options else libraries.replay(function)


@model_named("logging.Logger.isEnabledFor")
def _is_enabled(function: Any, logger: Any, level: int) -> bool:
    libraries.require_unchanged(logger)
    return libraries.answer(function, logger, level)


@model_named("logging.Logger._log")
def _log(
    function: Any,
    logger: Any,
    level: int,
    message: Any,
    args: tuple[Any, ...],
    exc_info: Any = None,
    extra: Any = None,
    stack_info: bool = False,
    stacklevel: int = 1,
) -> None:
    frame, handled = _caller(stacklevel), current().handled
    where = frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name
    needs_repr = type(message) is not str or "%r" in message or "%a" in message
    given = tuple(_argument(each, needs_repr) for each in args)
    error = exc_info if isinstance(exc_info, BaseException) else exc_info and handled and handled.error
    later(_emit, logger, level, where, call(str, message), given, error, extra)


def _emit(logger: Any, level: int, where: Any, message: str, args: Any, error: Any, extra: Any) -> None:
    file, line, name = where
    raised = (type(error), error, None) if error else None
    logger.handle(logger.makeRecord(logger.name, level, file, line, message, args, raised, name, extra))


def _argument(value: Any, needs_repr: bool) -> Any:
    """A message's argument, as it is at this moment."""
    if isinstance(value, int | float):
        return value
    if _is_data(value):
        return snapshot(value)
    return Deferred(object, _Shown, call(str, value), call(repr, value) if needs_repr else "")


def _is_data(value: Any) -> bool:
    if type(value) in (tuple, list, dict):
        return all(map(_is_data, items_of(current().heap.fill(value))))
    return is_plain(value) or isinstance(value, ArrayLike | Deferred)


class _Shown:
    def __init__(self, as_str: str, as_repr: str) -> None:
        self._str, self._repr = as_str, as_repr

    def __str__(self) -> str:
        return self._str

    def __repr__(self) -> str:
        return self._repr
