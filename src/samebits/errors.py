"""The errors that samebits raises. Each says where, why, and how to fix it."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator, Sequence
from typing import Any

from samebits.source import Span, caller_span, is_built_in, printable


class Error(Exception):
    """Base of every samebits error. `notes` are other places that matter, each with a caption."""

    def __init__(
        self, why: str, where: Span | None = None, fix: str = "", notes: Sequence[tuple[str, Span]] = ()
    ) -> None:
        super().__init__(why)
        self.why = why
        self.where = where
        self.fix = fix
        self.notes = tuple(notes)
        if where and is_built_in(where):
            self.where = next(_users_lines(where), None) or caller_span()
            self.notes += (("found inside samebits, here", where),)

    def __str__(self) -> str:
        rows = _captioned(self.why, self.where)
        for caller in _users_lines(self.where.caller if self.where else None):
            rows += _captioned("called from here", caller)
        for caption, span in self.notes:
            rows += _captioned(caption, span)
        if self.fix:
            rows.append(f"fix: {printable(self.fix)}")
        return "\n".join(rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return Exception.__new__, (type(self), *self.args), self.__dict__


def _users_lines(span: Span | None) -> Iterator[Span]:
    """A span and its callers, without those in samebits' own libraries."""
    while span:
        if not is_built_in(span):
            yield span
        span = span.caller


def _captioned(caption: str, span: Span | None) -> list[str]:
    return [f"{span}: {printable(caption)}", *span.excerpt()] if span else [printable(caption)]


class CompileError(Error):
    """A kernel or helper is not in the kernel language."""


class LaunchError(Error):
    """A call's arguments or sizes are wrong, or an `assert` in a kernel failed."""


class LaunchValueError(LaunchError, ValueError):
    """A run met data for which Python or NumPy raises a `ValueError`."""


class BoundsError(Error, IndexError):
    """An index was out of range."""


class DeviceError(Error):
    """A device is absent, out of memory, or failed."""


class CheckError(Error):
    """The checker found a fault in a launch."""

    report: Any


class FormatError(Error):
    """A file is malformed."""


class ConvergenceWarning(UserWarning):
    """An iteration ran out of passes."""


def invalid_option(name: str, value: object, fix: str) -> LaunchError:
    return LaunchError(f"{name}={reprlib.repr(value)} is not valid", caller_span(), fix)
