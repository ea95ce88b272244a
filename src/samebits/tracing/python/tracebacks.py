"""Give an exception of traced code the traceback that Python would have given it."""

from __future__ import annotations

from collections.abc import Sequence
from types import CodeType, TracebackType
from typing import NoReturn


def throw(frames: Sequence[tuple[CodeType, int]], error: BaseException) -> NoReturn:
    raise with_frames(frames, error) from error.__cause__


def with_frames(
    frames: Sequence[tuple[CodeType, int]], error: BaseException, traceback: TracebackType | None = None
) -> BaseException:
    """`frames` has the code and the line of each that the error has left, after those of `traceback`."""
    for code, line in frames:
        found = _traceback_at(code, line)
        traceback = TracebackType(traceback, found.tb_frame, found.tb_lasti, line)
    return error.with_traceback(traceback)


def _traceback_at(code: CodeType, line: int) -> TracebackType:
    """Only running code has a frame, so this runs a line that claims to be that one."""
    stand_in = compile("raise LookupError", code.co_filename, "exec")
    entry = bytes([0b1_1101_000 | 7, 0])  # eight instructions with no columns; see CPython's locations.md
    no_columns = entry * (len(stand_in.co_code) // 16 + 1)
    stand_in = stand_in.replace(co_name=code.co_name, co_firstlineno=line, co_linetable=no_columns)
    try:
        exec(stand_in, {})
    except LookupError as error:
        assert error.__traceback__ and error.__traceback__.tb_next
        return error.__traceback__.tb_next
    raise AssertionError("it did not raise")
