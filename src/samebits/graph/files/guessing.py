"""An edge list's layout, from its first lines: the separator, the header, the columns and their kinds."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from samebits.errors import LaunchError
from samebits.graph.files.table import BLANKS, BROKEN_CELL, Kind, Layout, fields_of, has_attributes
from samebits.graph.files.text import Line, Text
from samebits.source import caller_span

COMMENT_MARKS = "#%"

_SAMPLE_ROWS = 200
_MOST_TITLES = 8
_NO_ROW = re.compile(rf"""[\s,;|\x1a]*($|(?!{BROKEN_CELL})[{COMMENT_MARKS}])|"?sep=.\W*$""")
_INTEGER = re.compile(r"[-+]?\d+", re.ASCII)
_PADDED = re.compile(r"0\d+", re.ASCII)
_WHOLE = re.compile(r"[-+]?\d+(\.0*|(\.\d*)?[eE]\+\d+)?", re.ASCII)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(inf|infinity|nan)", re.ASCII | re.IGNORECASE)
_MEANT_AS_NUMBER = re.compile(r"\W{0,2}\d[\d\s.,']*\W?", re.ASCII)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+")
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")

# Column names, in lower case and without what is neither letter nor digit.
_AFFIX = "(node|vertex|id|name|label)*"
_SOURCE = re.compile(f"{_AFFIX}(source|src|from|origin|start|parent){_AFFIX}")
_TARGET = re.compile(f"{_AFFIX}(target|tgt|dst|dest|destination|to|end|child){_AFFIX}")
_WEIGHT = re.compile("(edge)?(weights?|w|cost|length|dist|distance)")
_EDGE_ID = re.compile("|id|index|edgeid|unnamed0")
_LETTERS = (["u", "v"], ["i", "j"], ["head", "tail"], ["tail", "head"], ["row", "col"])


class Choices(NamedTuple):
    """What the caller has settled. None leaves it to the file."""

    separator: str | None
    header: bool | None
    columns: Sequence[int | str] | None
    labels: str | None
    decimal: str | None


def is_row(line: Line) -> bool:
    return not _NO_ROW.match(line.content)


def sample_of(text: Text) -> list[Line]:
    return list(islice(filter(is_row, text.lines()), _SAMPLE_ROWS))


def guess_layout(text: Text, sample: list[Line], choices: Choices) -> Layout:
    """The layout has a `header` if the first of the sample is one."""
    separator = choices.separator or _separator([line.content for line in sample])
    rows = [fields_of(_without_remark(line.content), separator) for line in sample]
    if choices.header is None:
        _refuse_titles(text, sample, rows)
    width = len(rows[0])
    if width < 2:
        fix = "start a title or a comment with #; for an unusual separator, pass separator="
        raise text.error(sample[0].number, "the line has 1 field, but an edge needs two", fix)
    rows = [row for row in rows if len(row) == width]  # the table reports the others
    has_header = choices.header
    if has_header is None:
        has_header = any(isinstance(column, str) for column in choices.columns or ()) or _is_header(rows)
    names = rows.pop(0) if has_header else None
    if choices.columns is None:
        positions = _positions(names, rows, width)
    else:
        positions = [_position_of(column, names, width) for column in choices.columns]
    label_kind = _label_kind([row[position] for row in rows for position in positions[:2]], choices.labels)
    weights = [row[position] for row in rows for position in positions[2:]]
    decimal = choices.decimal or (_decimal_mark(text, sample, weights) if separator == ";" else ".")
    fix = "correct the line, or start it with # if it is no edge"
    if label_kind is not Kind.TEXT:
        fix += '; if labels need not be integers, pass labels="text"'
    if decimal == "." and any(map(_DECIMAL_COMMA.fullmatch, weights)):
        fix += '; if the comma is a decimal mark, pass decimal=","'
    if len(positions) > 2:
        fix += f"; to do without weights, pass columns={positions[0], positions[1]}"
    return Layout(
        separator,
        width,
        tuple(zip(positions, (label_kind, label_kind, Kind.NUMBER), strict=False)),
        COMMENT_MARKS,
        fix,
        decimal_point=decimal,
        header=sample[0].content if has_header else "",
        has_attributes=separator == BLANKS and has_attributes(sample[0].content),
    )


def _refuse_titles(text: Text, sample: list[Line], rows: list[list[str]]) -> None:
    """What stands above a header would be taken for the header or for edges."""
    top = [None not in (_named(_SOURCE, row), _named(_TARGET, row)) for row in rows[:_MOST_TITLES]]
    if any(top) and not top[0]:
        header = top.index(True)
        others = {field for number, row in enumerate(rows) if number != header for field in row}
        if len(rows) > header + 1 and others.isdisjoint(filter(None, rows[header])):
            why = f"this stands above what looks like the header, on line {sample[header].number}"
            fix = "start a title or a comment with #; or, if there is no header, pass header=False"
            raise text.error(sample[0].number, why, fix)


def _decimal_mark(text: Text, sample: list[Line], weights: list[str]) -> str:
    """Of a file with semicolons, which come from places that write 1.234,5."""
    if any(map(_DECIMAL_COMMA.fullmatch, weights)):
        return ","
    dotted = [weight for weight in weights if "." in weight]
    if dotted and all(map(_THOUSANDS.fullmatch, dotted)):
        number = next(line.number for line in sample if dotted[0] in line.content)
        fix = 'pass decimal="." for the first, or remove the points for the second'
        raise text.error(number, f"the point in {dotted[0]} may mark decimals or thousands", fix)
    return "."


def _without_remark(line: str) -> str:
    """After numbers, a # starts a comment anywhere."""
    numbers = re.fullmatch(r"([-+.\deE]+[\s,;|]+[-+.\deE][-+.\deE\s,;|]*)\s#.*", line)
    return numbers[1] if numbers else line


def _separator(lines: list[str]) -> str:
    lines = [_without_remark(line) for line in lines]
    words = [fields_of(line, BLANKS) for line in lines[1:] or lines]
    if all(len(row) > 1 and all(map(_NUMBER.fullmatch, row)) for row in words):
        # A header's names may have spaces in them.
        is_ragged = "\t" in lines[0] and len(fields_of(lines[0], BLANKS)) != len(words[0])
        if is_ragged or len(fields_of(lines[0], BLANKS)) > 1:
            return "\t" if is_ragged else BLANKS
    starts_with_integers = all(len(row) > 1 and all(map(_INTEGER.fullmatch, row[:2])) for row in words)
    splits = {
        separator: sum(len(fields_of(line, separator)) > 1 for line in lines)
        for separator in ("\t;|" if starts_with_integers or has_attributes(lines[0]) else "\t;,|")
    }
    best = max(splits, key=splits.__getitem__)
    return best if 2 * splits[best] >= len(lines) else BLANKS


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _named(pattern: re.Pattern[str], names: Sequence[str]) -> int | None:
    return next((position for position, name in enumerate(names) if pattern.fullmatch(_plain(name))), None)


def names_the_ends(fields: Sequence[str]) -> bool:
    """Whether these are usual names for an edge list's columns."""
    plain = [_plain(field) for field in fields[:2]]
    is_numbered = re.fullmatch(r"([a-z]{2,})(1|a) \1(2|b)", " ".join(plain)) is not None
    return is_numbered or plain in _LETTERS or None not in (_named(_SOURCE, fields), _named(_TARGET, fields))


def _is_header(rows: list[list[str]]) -> bool:
    first, *rest = rows
    if any(map(_NUMBER.fullmatch, first[:2])):
        return False
    for position, field in enumerate(first):
        is_name = field and not (_NUMBER.fullmatch(field) or _MEANT_AS_NUMBER.fullmatch(field))
        if is_name and _is_numeric(rest, position):
            return True
    if any(map(_NUMBER.fullmatch, first)) or {*first[:2]} & {field for row in rest for field in row[:2]}:
        return False
    plain = [_plain(field) for field in first[:2]]
    # In "node1 node2", "node3 node4" the first row is an edge like the second.
    is_like_the_rest = any(
        _plain(row[0]).startswith(plain[0][:-1]) and row[0][-1].isdigit() for row in rest if row[0]
    )
    return names_the_ends(first) and not (plain[0][-1:].isdigit() and is_like_the_rest)


def _is_numeric(rows: list[list[str]], position: int) -> bool:
    """Whether a column is meant to hold numbers, though some may be missing or misspelt."""
    fields = [row[position] for row in rows if row[position]]
    numeric = sum(bool(_NUMBER.fullmatch(field) or _MEANT_AS_NUMBER.fullmatch(field)) for field in fields)
    return numeric > 0 and 2 * numeric >= len(fields)


def _positions(names: list[str] | None, rows: list[list[str]], width: int) -> list[int]:
    """Of source and target, and of the weight if there is one."""
    free = list(range(width))
    if names is None and width > 2 and rows[0][1] in ("->", "--", "=>"):
        free.remove(1)
    if names is not None:
        source, target = _named(_SOURCE, names), _named(_TARGET, names)
        if source is not None and target is not None:
            others = (position for position in free if position not in (source, target))
            free = [source, target, *(each for each in others if not _EDGE_ID.fullmatch(_plain(names[each])))]
        else:  # without empty columns, and without the row numbers that pandas and R put first
            used = [each for each in free if names[each] or (each > 0 and any(row[each] for row in rows))]
            free = used if len(used) >= 2 else free
        if (weight := _named(_WEIGHT, [names[position] for position in free[2:]])) is not None:
            return [*free[:2], free[2 + weight]]
    return free[: 3 if len(free) > 2 and _is_numeric(rows, free[2]) else 2]


def _position_of(column: int | str, names: list[str] | None, width: int) -> int:
    if isinstance(column, str) and names and column in names:
        return names.index(column)
    if not isinstance(column, str) and 0 <= column < width:
        return column
    fix = f"pass positions from 0 to {width - 1}" + (
        f", or names from {reprlib.repr(names)}" if names else ""
    )
    raise LaunchError(f"the file has no column {column!r}", caller_span(), fix)


def _label_kind(labels: list[str], chosen: str | None) -> Kind:
    """Where a few labels among integers are not, they count as mistakes."""
    integers = [bool(_WHOLE.fullmatch(label)) for label in labels]
    is_mostly_text = not all(integers[:2]) and 2 * sum(integers) <= len(labels)
    if chosen == "text" or (chosen is None and (is_mostly_text or any(map(_PADDED.fullmatch, labels)))):
        return Kind.TEXT
    has_floats = any(_WHOLE.fullmatch(label) and not _INTEGER.fullmatch(label) for label in labels)
    return Kind.WHOLE if has_floats else Kind.INTEGER
