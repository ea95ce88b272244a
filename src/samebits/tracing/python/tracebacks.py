"""Give an exception of traced code the traceback that Python would have given it."""

from __future__ import annotations

from types import CodeType, TracebackType

from samebits.tracing.refusals import Raised


def as_raised(raised: Raised) -> BaseException:
    traceback = None
    for code, line in raised.frames:
        found = _traceback_at(code, line)
        traceback = TracebackType(traceback, found.tb_frame, found.tb_lasti, line)
    return (raised.reworded or raised.error).with_traceback(traceback)


def _traceback_at(code: CodeType, line: int) -> TracebackType:
    """Only running code has a frame, so this runs a line that claims to be that one."""
    stand_in = compile("raise LookupError", code.co_filename, "exec")
    no_columns = bytes([0b1_1101_000 | 7, 0]) * (
        len(stand_in.co_code) // 16 + 1
    )  # see CPython's locations.md
    stand_in = stand_in.replace(co_name=code.co_name, co_firstlineno=line, co_linetable=no_columns)
    try:
        exec(stand_in, {})
    except LookupError as error:
        assert error.__traceback__ and error.__traceback__.tb_next
        return error.__traceback__.tb_next
    raise AssertionError("it did not raise")
