"""An edge list's layout, from its first lines: the separator, the header, the columns and their kinds."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from samebits.graph.files import columns, doubts, fields, table
from samebits.graph.files import names as naming
from samebits.graph.files.fields import INTEGER, MISSING, NUMBER, WHOLE, Row
from samebits.graph.files.table import FieldKind, TableFormat
from samebits.graph.files.text import Line, Text

COMMENT_MARKS = "#%"

_SAMPLE_ROWS = 200
_NO_ROW = re.compile(rf"""[\s,;|\x1a]*($|(?!{table.BROKEN_CELL})[{COMMENT_MARKS}])|"?sep=.\W*$""")
_PADDED = re.compile(table.PADDED, re.ASCII)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+")
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")


class Choices(NamedTuple):
    """What the caller has settled. None leaves it to the file."""

    separator: str | None
    header: bool | None
    columns: Sequence[int | str] | None
    labels: str | None
    decimal: str | None


class Guess(NamedTuple):
    layout: TableFormat  # it has a `header` if the first of the sample is one
    names: Row | None
    columns: columns.Columns


def is_row(line: Line) -> bool:
    return not _NO_ROW.match(line.content)


def sample_of(text: Text) -> list[Line]:
    return list(islice(filter(is_row, text.lines()), _SAMPLE_ROWS))


def guess(
    text: Text, comments: list[Line], sample: list[Line], choices: Choices, directed: bool | None
) -> Guess:
    """`comments` are those above the sample."""
    first = sample[0]
    separator = choices.separator or _separator([line.content for line in sample])
    rows = [table.fields_of(_without_remark(line.content), separator) for line in sample]
    if choices.header is None:
        doubts.refuse_titles(text, sample, rows)
    if choices.header is not False and _leaves_out_a_name(rows):
        rows[0].insert(0, "")
    if choices.columns is None:
        doubts.refuse_other_shapes(text, sample, rows, is_whole_file=len(sample) < _SAMPLE_ROWS)
    width = len(rows[0])
    if width < 2:
        fix = "start a title or a comment with #; for an unusual separator, pass separator="
        raise text.error(first.number, "the line has 1 field, but an edge needs two", fix)
    rows = [row for row in rows if len(row) == width]  # the table reports the others
    has_header = choices.header
    if has_header is None:
        has_header = any(isinstance(column, str) for column in choices.columns or ()) or _is_header(rows)
        if not has_header:
            doubts.refuse_numbered_header(text, first, rows)
    names = rows.pop(0) if has_header else _commented_names(comments, separator, width)

    direction = columns.arrow_column(rows, width)
    if direction is None and names and directed is None:
        direction = columns.direction_column(names, rows)
    if choices.columns is None:
        found = columns.guessed(text, first, names, rows, [at for at in range(width) if at != direction])
    else:
        found = columns.chosen(choices.columns, names, width)
    labels = [row[position] for row in rows for position in found.positions[:2]]
    label_kind = _label_kind(labels, choices.labels)
    if choices.labels is None:
        doubts.refuse_rounded_labels(text, sample, labels)
    weights = [row[position] for row in rows for position in found.positions[2:]]
    kinds = list(zip(found.positions, (label_kind, label_kind, FieldKind.NUMBER), strict=False))
    if direction is not None and direction not in found.positions:
        kinds.append((direction, FieldKind.DIRECTION))
    layout = TableFormat(
        separator,
        width,
        tuple(kinds),
        COMMENT_MARKS,
        "correct the line, or start it with # if it is no edge",
        decimal_point=choices.decimal or (_decimal_mark(text, sample, weights) if separator == ";" else "."),
        header=first.content if has_header else "",
        has_attributes=separator == table.BLANKS and table.has_attributes(first.content),
        forbids_padding=choices.labels is None and label_kind is not FieldKind.TEXT,
        advice=_advice(found.positions, weights),
    )
    return Guess(layout, names, found)


def _advice(positions: list[int], weights: list[str]) -> dict[FieldKind, str]:
    for_labels = 'if labels need not be integers, pass labels="text"'
    for_weights = f"to do without weights, pass columns={positions[0], positions[1]}"
    if weights:
        for_labels += f"; if other columns are meant, name them in place of columns={tuple(positions)}"
    if any(map(_DECIMAL_COMMA.fullmatch, weights)):
        for_weights = f'if the comma is a decimal mark, pass decimal=","; {for_weights}'
    return {FieldKind.INTEGER: for_labels, FieldKind.WHOLE: for_labels, FieldKind.NUMBER: for_weights}


def _leaves_out_a_name(rows: list[Row]) -> bool:
    """R's `write.table` and a printed DataFrame have row names, and nothing above them in the header."""
    top, *rest = rows
    if len(top) < 2 or {len(row) for row in rest} != {len(top) + 1}:
        return False
    row_names = [row[0] for row in rest]
    is_header = naming.name_the_ends(top) or (
        fields.are_all(INTEGER, row_names) and not any(map(NUMBER.match, top))
    )
    return (is_header or top[: len(rest)] == row_names) and len(set(row_names)) == len(rest)


def _commented_names(comments: list[Line], separator: str, width: int) -> Row | None:
    """SNAP and `np.savetxt` put the header in the last comment."""
    last = comments[-1].content.lstrip(f"{COMMENT_MARKS} \t") if comments else ""
    names = table.fields_of(last, "\t" if "\t" in last else separator)
    return names if len(names) == width and (naming.usual_ends(names) or any(naming.paired(names))) else None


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
    words = [table.fields_of(line, table.BLANKS) for line in lines[1:] or lines]
    if all(len(row) > 1 and all(map(NUMBER.fullmatch, row)) for row in words):
        # A header's names may have spaces in them.
        is_ragged = "\t" in lines[0] and len(table.fields_of(lines[0], table.BLANKS)) != len(words[0])
        if is_ragged or len(table.fields_of(lines[0], table.BLANKS)) > 1:
            return "\t" if is_ragged else table.BLANKS
    starts_with_integers = all(len(row) > 1 and all(map(INTEGER.fullmatch, row[:2])) for row in words)
    splits = {
        separator: sum(len(table.fields_of(line, separator)) > 1 for line in lines)
        for separator in ("\t;|" if starts_with_integers or table.has_attributes(lines[0]) else "\t;,|")
    }
    best = max(splits, key=splits.__getitem__)
    return best if 2 * splits[best] >= len(lines) else table.BLANKS


def _is_header(rows: list[Row]) -> bool:
    first, *rest = rows
    if any(map(NUMBER.fullmatch, first[:2])):
        return False
    for position, field in enumerate(first):
        is_word = field not in ("", MISSING) and not fields.is_meant_as_number(field)
        if is_word and fields.are_numeric(fields.column_of(rest, position)):
            return True
    if any(map(NUMBER.fullmatch, first)) or {*first[:2]} & {field for row in rest for field in row[:2]}:
        return False
    name = naming.plain(first[0])
    # In "node1 node2", "node3 node4" the first row is an edge like the second.
    is_like_the_rest = any(
        naming.plain(row[0]).startswith(name[:-1]) and row[0][-1].isdigit() for row in rest if row[0]
    )
    return naming.name_the_ends(first) and not (name[-1:].isdigit() and is_like_the_rest)


def _label_kind(labels: list[str], chosen: str | None) -> FieldKind:
    """Where a few labels among integers are not, they count as mistakes."""
    integers = [bool(WHOLE.fullmatch(label)) for label in labels]
    is_mostly_text = not all(integers[:2]) and 2 * sum(integers) <= len(labels)
    if chosen == "text" or (chosen is None and (is_mostly_text or any(map(_PADDED.fullmatch, labels)))):
        return FieldKind.TEXT
    has_floats = any(WHOLE.fullmatch(label) and not INTEGER.fullmatch(label) for label in labels)
    return FieldKind.WHOLE if has_floats else FieldKind.INTEGER
