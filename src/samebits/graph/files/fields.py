"""What a field, or a sample of a column's fields, seems to hold."""

from __future__ import annotations

import re
from collections.abc import Sequence

Row = list[str]

MISSING = "NA"  # as R writes it
INTEGER = re.compile(r"[-+]?\d+", re.ASCII)
WHOLE = re.compile(r"[-+]?\d+(\.0*|(\.\d*)?[eE]\+\d+)?", re.ASCII)
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(inf|infinity|nan)", re.ASCII | re.IGNORECASE)

_MEANT_AS_NUMBER = re.compile(r"\W{0,2}\d[\d\s.,']*\W?", re.ASCII)
_DATE_OR_CLOCK = re.compile(r"(\d{4}-\d\d-\d\d|\d\d?/\d\d?/\d{2,4}|\d\d?:\d\d)([ T:].*)?", re.ASCII)
# From 1989 to 2039 in seconds since 1970, or in a finer unit; or a date as YYYYMMDD.
_TIME_STAMP = re.compile(
    r"([6-9]\d|1\d\d|2[01]\d)\d{7}(\d{3}){0,3}(\.\d*)?|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d",
    re.ASCII,
)


def column_of(rows: Sequence[Row], position: int) -> list[str]:
    """Without the empty and missing fields."""
    return [row[position] for row in rows if row[position] not in ("", MISSING)]


def is_meant_as_number(field: str) -> bool:
    return bool(NUMBER.fullmatch(field) or _MEANT_AS_NUMBER.fullmatch(field))


def are_all(pattern: re.Pattern[str], fields: Sequence[str]) -> bool:
    return bool(fields) and all(map(pattern.fullmatch, fields))


def are_numeric(fields: Sequence[str]) -> bool:
    """Whether they are meant to be numbers, though some may be misspelt."""
    count = sum(map(is_meant_as_number, fields))
    return count > 0 and 2 * count >= len(fields)


def are_times(fields: Sequence[str]) -> bool:
    are_round = all(field.endswith("0000000") for field in fields)
    return are_all(_DATE_OR_CLOCK, fields) or (are_all(_TIME_STAMP, fields) and not are_round)


def are_words(fields: Sequence[str]) -> bool:
    return bool(fields) and not are_numeric(fields) and not are_times(fields)
