"""Which columns of an edge list hold the ends, the weight and the direction."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Sequence
from typing import NamedTuple

from samebits.errors import FormatError, LaunchError
from samebits.graph.files import doubts
from samebits.graph.files import names as naming
from samebits.graph.files.fields import INTEGER, Row, are_all, are_numeric, are_times, column_of
from samebits.graph.files.text import Line, Text
from samebits.source import caller_span

_ARROW = re.compile(r"[-=<>→←↔]+")
_GEPHI_TYPE = re.compile("(un)?directed|mutual", re.IGNORECASE)
_TRUTH = re.compile("true|false|[01]", re.IGNORECASE)


class Columns(NamedTuple):
    positions: list[int]  # of source, target and perhaps weight
    are_named: bool  # whether the caller or the header said which the ends are
    weight_doubt: FormatError | None = None  # why no weights are read, though the file may have some


def chosen(columns: Sequence[int | str], names: Row | None, width: int) -> Columns:
    return Columns([_position_of(column, names, width) for column in columns], are_named=True)


def _position_of(column: int | str, names: Row | None, width: int) -> int:
    if isinstance(column, str) and names and column in names:
        return names.index(column)
    if not isinstance(column, str) and 0 <= column < width:
        return column
    fix = f"pass positions from 0 to {width - 1}" + (
        f", or names from {reprlib.repr(names)}" if names else ""
    )
    raise LaunchError(f"the file has no column {column!r}", caller_span(), fix)


def arrow_column(rows: list[Row], width: int) -> int | None:
    """As in `a -> b`."""
    return 1 if width > 2 and are_all(_ARROW, column_of(rows, 1)) else None


def direction_column(names: Row, rows: list[Row]) -> int | None:
    """Gephi's `Type`, or `directed` with true and false."""
    for position, name in enumerate(map(naming.plain, names)):
        values = {"type": _GEPHI_TYPE, "direction": _GEPHI_TYPE, "directed": _TRUTH}.get(name)
        if values and are_all(values, column_of(rows, position)):
            return position
    return None


def guessed(text: Text, first: Line, names: Row | None, rows: list[Row], free: list[int]) -> Columns:
    """Among the `free` columns."""
    ends = _named_ends(names, rows) if names else None
    if ends:
        free = [*ends, *(position for position in free if position not in ends)]
    else:
        free = _without_row_numbers(names, rows, free) if names else free
        doubts.refuse_other_ends(text, first, names, rows, free)
    weight, doubt = _weight(names, rows, free[2:], min(free[:2]))
    if doubt:
        fix = f"pass columns={free[0], free[1], weight} if it does, or else columns={free[0], free[1]}"
        why = f"column {weight}, counted from 0, {doubt}"
        return Columns(free[:2], bool(ends), text.error(first.number, why, fix))
    return Columns(free[:2] if weight is None else [*free[:2], weight], bool(ends))


def _named_ends(names: Row, rows: list[Row]) -> naming.Pair | None:
    for source, target in naming.usual_ends(names):
        is_period = naming.plain(names[source]) == "start" and are_times(column_of(rows, source))
        if not is_period or len(names) == 2:
            return source, target
    return None


def _without_row_numbers(names: Row, rows: list[Row], free: list[int]) -> list[int]:
    """And without empty columns. pandas and R put the row numbers first, and leave them unnamed."""

    def is_spare(position: int) -> bool:
        name, fields = names[position], column_of(rows, position)
        is_leading = all(naming.is_a(naming.ROW_NUMBER, each) for each in names[: position + 1])
        if is_leading and are_all(INTEGER, fields):
            return len(set(fields)) == len(fields)
        return not name and not fields

    used = [position for position in free if not is_spare(position)]
    return used if len(used) >= 2 else free


def _weight(names: Row | None, rows: list[Row], others: list[int], first_end: int) -> tuple[int | None, str]:
    """Its position, and a doubt about it if there is one."""
    if names:
        others = [at for at in others if not _numbers_things(names[at], column_of(rows, at), at < first_end)]
        for position in others:
            if naming.is_a(naming.WEIGHT, names[position]):
                return position, ""
    for position in others if names else others[:1]:
        fields = column_of(rows, position)
        if names and any(naming.is_a(kind, names[position]) for kind in (naming.INSTANT, naming.NO_QUANTITY)):
            continue
        if are_numeric(fields) and are_times(fields):
            if not (names and naming.plain(names[position]) in ("t", "time")):
                return position, "looks like times, but may hold the weights"
        elif are_numeric(fields):
            return position, "" if position == others[0] else "may hold the weights"
    return None, ""


def _numbers_things(name: str, fields: list[str], is_leading: bool) -> bool:
    """Whether a column holds the numbers of rows or of something else, which are no quantities."""
    if naming.plain(name) == "id" or naming.is_a(naming.ROW_NUMBER, name) or naming.is_identifier(name):
        return True
    is_counter = any(fields == [str(start + row) for row in range(len(fields))] for start in (0, 1))
    return (
        is_leading
        and (is_counter or naming.plain(name).endswith("id"))
        and not naming.is_a(naming.WEIGHT, name)
    )
