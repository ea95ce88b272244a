"""Find the text that a function was compiled from."""

from __future__ import annotations

import linecache
import sys
import warnings
import zlib
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType


def text_of(function: FunctionType) -> tuple[str, list[str]]:
    """The name under which `linecache` has it, and its lines; none if it is lost."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename, function.__globals__)
    if len(lines) < code.co_firstlineno:
        for text in _unfiled_texts(code.co_filename):
            with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
                if _holds(compile(text, code.co_filename, "exec", dont_inherit=True), code):
                    return _filed(code.co_filename, text)
    return code.co_filename, lines


def _unfiled_texts(file: str) -> Iterator[str]:
    if file == "<string>":  # python -c
        yield from sys.orig_argv[1:]
    elif file == "<timed exec>":  # a cell under %%time, which IPython is still running
        frame = sys._getframe()
        while frame := frame.f_back:  # type: ignore[assignment]
            if frame.f_code.co_name == "time" and isinstance(text := frame.f_locals.get("expr"), str):
                yield text


def _holds(outer: CodeType, code: CodeType) -> bool:
    return outer == code or any(_holds(part, code) for part in outer.co_consts if isinstance(part, CodeType))


def _filed(file: str, text: str) -> tuple[str, list[str]]:
    name = f"{file[:-1]} {zlib.crc32(text.encode(errors='replace')):08x}>"
    lines = [f"{line}\n" for line in text.split("\n")]
    linecache.cache[name] = len(text), None, lines, name
    return name, lines
