"""The errors of tracing. Each is on the user's line."""

from __future__ import annotations

import traceback

from samebits.errors import BoundsError, CompileError, Error
from samebits.source import Span, caller_span

_AS_IN_NUMPY = "check the shapes, axes and types on this line; the function must also run without sb.jit"


class CompileValueError(CompileError, ValueError):
    pass


class CompileTypeError(CompileError, TypeError):
    pass


class CompileOverflowError(CompileError, OverflowError):
    pass


_COUNTERPARTS: dict[type[Exception], type[Error]] = {
    ValueError: CompileValueError,
    IndexError: BoundsError,
    TypeError: CompileTypeError,
    OverflowError: CompileOverflowError,
}


def refusal(why: str, fix: str) -> CompileError:
    return CompileError(why, caller_span(), fix)


def unsupported(what: str, fix: str = "") -> CompileError:
    fix = fix or "do it outside the jitted function, or write it with the functions listed in docs/numpy.md"
    return refusal(f"{what} is not supported in traced code", fix)


def shape_depends_on_data(what: str, where: Span | None = None) -> CompileError:
    fix = "keep the shape with np.where(mask, a, fill), or select outside the jitted function"
    return CompileError(f"the shape of {what} depends on the data", where or caller_span(), fix)


def reworded(error: Exception) -> Error | None:
    """Rules raise what NumPy would. Give such an error as ours; None if the user's code raised it."""
    kind = next((ours for theirs, ours in _COUNTERPARTS.items() if isinstance(error, theirs)), None)
    if isinstance(error.__cause__, Error):  # NumPy wraps what a conversion raised
        return error.__cause__
    where, is_users = None, False
    for frame, line in traceback.walk_tb(error.__traceback__):
        is_users = not str(frame.f_globals.get("__name__")).startswith(("samebits.", "numpy."))
        if is_users:
            where = Span(frame.f_code.co_filename, line)
    if kind is None or is_users or isinstance(error, Error):
        return None
    return kind(str(error), where or caller_span(), _AS_IN_NUMPY)
