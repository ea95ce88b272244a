"""Places in a user's source, and how messages quote them."""

from __future__ import annotations

import functools
import linecache
import os
import sys
import sysconfig
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import Any, NamedTuple

from samebits.context import context_variable

_FX_GRAPH = "<eval_with_key>"  # the file name of the code that PyTorch writes for a graph
_PACKAGE = os.path.dirname(__file__) + os.sep

# The frames that `sb.jit` is interpreting, the innermost last. They stand in for Python's own.
INTERPRETED: ContextVar[list[Any]] = context_variable("samebits frames", default=[])


class Span(NamedTuple):
    """Part of one line. Columns count characters from 0; an empty range means the whole line."""

    file: str
    line: int
    start: int = 0
    end: int = 0
    caller: Span | None = None  # the call through which a helper's line was inlined

    def __str__(self) -> str:
        return f"{printable(_cell_name(self.file) or self.file)}:{self.line}"

    def full_line(self) -> str:
        return linecache.getline(self.file, self.line).rstrip()

    def text(self) -> str:
        line = self.full_line()
        return printable(line[self.start : self.end] or line.strip())

    def excerpt(self) -> list[str]:
        """The line, with carets under the span. Empty when the source is gone."""
        line = self.full_line()
        code = line.lstrip()
        if not code:
            return []
        rows = ["    " + printable(code)]
        if self.end > self.start:
            before = printable(line[len(line) - len(code) : self.start])
            rows.append("    " + " " * len(before) + "^" * len(self.text()))
        return rows


class QuotedLine(Span):
    """A line of a data file. It carries the text to show, since the file may be huge or compressed."""

    content = ""

    def full_line(self) -> str:
        return self.content


def _cell_name(file: str) -> str | None:
    """A notebook's cell has a temporary file's name, and is known to its user as `In[3]`."""
    shell = sys.modules["IPython"].get_ipython() if "IPython.core.interactiveshell" in sys.modules else None
    named = shell and shell.compile.format_code_name(file)
    return " ".join(named) if named else None


def printable(text: str) -> str:
    """Escape control characters, so that a user's text cannot drive a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def counted(count: int, noun: str, plural: str = "", spec: str = "") -> str:
    """As in "1 run" or "2 runs". `spec` formats the count."""
    return f"{count:{spec}} {noun if count == 1 else plural or noun + 's'}"


def caller_frame() -> FrameType:
    """The innermost frame that is not samebits' own, nor one by which operators and `with` come."""
    if frames := INTERPRETED.get():
        own = (each for each in reversed(frames) if not each.f_code.co_filename.startswith(_installed()))
        return next(own, frames[0])  # type: ignore[no-any-return]
    frame = sys._getframe()
    while (
        _is_passed_over(frame.f_globals.get("__name__")) or frame.f_code.co_filename.startswith(_FX_GRAPH)
    ) and (caller := frame.f_back):
        frame = caller
    return frame


@functools.lru_cache(maxsize=1024)
def _is_passed_over(module: object) -> bool:
    return str(module).startswith(("samebits.", "numpy.", "scipy.", "torch.", "contextlib"))


@functools.cache
def _installed() -> tuple[str, ...]:
    """How the names of files begin that are not the user's: Python's own, and other people's packages."""
    return *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib")), "<frozen ", _PACKAGE


def caller_origin() -> tuple[CodeType, int]:
    frame = caller_frame()
    return frame.f_code, frame.f_lasti


def caller_span() -> Span:
    frame = caller_frame()
    return Span(frame.f_code.co_filename, frame.f_lineno)


def is_pytorchs_file(file: str) -> bool:
    return "torch" in sys.modules and file.startswith(sys.modules["torch"].__path__[0] + os.sep)


def is_built_in(span: Span) -> bool:
    """Whether a line is part of one of samebits' libraries, which users should not be sent to."""
    return is_built_in_file(span.file)


def is_built_in_file(file: str) -> bool:
    return file.startswith(_PACKAGE) and not file.startswith(f"{_PACKAGE}cli{os.sep}demo{os.sep}")
