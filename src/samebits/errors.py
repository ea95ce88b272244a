"""The errors that samebits raises. Each says where, why, and how to fix it."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator, Sequence
from typing import Any

from samebits.source import Span, caller_span, is_built_in, printable


class Error(Exception):
    """The base of every samebits error. It has the cause `why`, the place `where` and the remedy `fix`.

    `notes` are other places that matter, each with a caption.

    >>> try:
    ...     sb.zeros(3).reshape(2, 2)
    ... except sb.Error as error:
    ...     print(error.where.line, bool(error.why and error.fix))
    2 True
    """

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
    """A kernel, a helper or a jitted function uses something that cannot be compiled.

    >>> try:
    ...     sb.jit(lambda a: np.linalg.eig(a))(np.eye(2))
    ... except sb.CompileError as error:
    ...     print("eigh" in error.fix)
    True
    """


class LaunchError(Error):
    """A call's arguments or sizes are wrong, or an `assert` in a kernel failed.

    >>> try:
    ...     sb.ops.dot(np.ones(2), np.ones(3))
    ... except sb.LaunchError:
    ...     print("the lengths differ")
    the lengths differ
    """


class LaunchValueError(LaunchError, ValueError):
    """A run met data for which Python or NumPy raises a `ValueError`."""


class BoundsError(Error, IndexError):
    """An index was out of range. It is an `IndexError` too.

    >>> @sb.kernel
    ... def clear(x):
    ...     x[sb.global_id()] = 0
    >>> try:
    ...     clear.launch(np.ones(3), threads=4)
    ... except sb.BoundsError:
    ...     print("one thread too many")
    one thread too many
    """


class DeviceError(Error):
    """A device is absent, out of memory, or failed.

    >>> try:
    ...     sb.device("cuda:99")
    ... except sb.DeviceError:
    ...     print("no other device stands in")
    no other device stands in
    """


class CheckError(Error):
    """The checker found a fault in a launch. `report` has its findings.

    >>> @sb.kernel
    ... def last_wins(x):
    ...     x[0] = sb.global_id() + 1
    >>> try:
    ...     with sb.checking():
    ...         last_wins.launch(np.zeros(1), threads=2)
    ... except sb.CheckError as error:
    ...     print(error.report.findings[0].array)
    x
    """

    report: Any


class FormatError(Error):
    """A file is malformed, or uses a feature or a version that samebits does not read.

    >>> from pathlib import Path
    >>> _ = Path("empty.esm").write_text("{}")
    >>> try:
    ...     sb.ode.read("empty.esm")
    ... except sb.FormatError:
    ...     print("not a model")
    not a model
    """


class ConvergenceWarning(UserWarning):
    """An iteration ran out of passes.

    >>> import warnings
    >>> @sb.func
    ... def grow(i, x):
    ...     return x[i] + 1
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     result = sb.fixpoint(grow, np.zeros(1), max_iterations=3)
    >>> caught[0].category is sb.ConvergenceWarning, result.converged
    (True, False)
    """


def invalid_option(name: str, value: object, fix: str) -> LaunchError:
    return LaunchError(f"{name}={reprlib.repr(value)} is not valid", caller_span(), fix)
