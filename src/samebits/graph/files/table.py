"""The rows of a file, as columns.

The text is cut into blocks, which are parsed side by side. In a large file, a kernel takes those of nothing
but plain numbers. Other blocks of plain rows go straight through Arrow's CSV reader, and the rest are tidied
first. A bad line is found by bisection.
"""

from __future__ import annotations

import csv
import re
import reprlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from samebits.errors import FormatError
from samebits.graph.adjacency import launch_on_host
from samebits.graph.files.text import Text, words_of
from samebits.graph.kernels import parsing
from samebits.source import counted

BLANKS = " "  # as a separator, any run of spaces and tabs
BROKEN_CELL = r"#(N/A|DIV/0!|NAME\?|[A-Z]+!)"  # what a spreadsheet writes; it starts no comment
PADDED = r"0(\d+|[xX][\da-fA-F]+)"  # a label that would merge with another if it were read as an integer

_BLOCK_BYTES = 1 << 20
_LEAST_KERNEL_BLOCKS = 8  # enough to pay for loading the kernel
_MOST_KERNEL_FIELDS = 6
_TEN_DIGITS, _PEEKED_BYTES = re.compile(rb"\d{10}"), 1 << 14
# NetworkX ends each line with the edge's attributes.
_ATTRIBUTES = re.compile(r"\s\{(?:.*'weight': (?:np\.\w+\()?([^,})]+))?.*\}\s*$")


class FieldKind(Enum):
    """What a field holds, as a message words it."""

    INTEGER = "an integer"
    WHOLE = "a whole number"  # an integer that may be written as a float
    NUMBER = "a number"
    TEXT = "a label"
    DIRECTION = "a direction, such as -> or Undirected,"  # read as 1 if the edge leads both ways
    TAG = "the letter that starts an edge's line"


_TYPES = {
    FieldKind.INTEGER: pa.int64(),
    FieldKind.NUMBER: pa.float64(),
    FieldKind.TEXT: pa.string(),
    FieldKind.TAG: pa.binary(1),
}
_NUMBERS = FieldKind.INTEGER, FieldKind.WHOLE, FieldKind.NUMBER, FieldKind.DIRECTION
_ONE_WAY = ["->", "-->", "=>", "→", "directed", "true", "1"]
_BOTH_WAYS = ["-", "--", "---", "<->", "<=>", "↔", "undirected", "mutual", "false", "0"]


@dataclass(frozen=True)
class TableFormat:
    separator: str
    width: int  # fields in each row
    columns: tuple[tuple[int, FieldKind], ...]  # the wanted ones, by position
    comment_marks: str
    fix: str  # for a line that does not fit
    tag: str = ""
    decimal_point: str = "."
    header: str = ""  # which comes again where files were joined
    has_attributes: bool = False
    forbids_padding: bool = False  # whether a label such as 007 is a `PaddedLabel`, and not the integer 7
    advice: Mapping[FieldKind, str] = field(default_factory=dict)  # added to `fix` for a malformed field

    @property
    def has_text(self) -> bool:
        return any(kind is FieldKind.TEXT for _, kind in self.columns)

    def with_text_labels(self) -> TableFormat:
        ends = ((position, FieldKind.TEXT) for position, _ in self.columns[:2])
        return replace(self, columns=(*ends, *self.columns[2:]), forbids_padding=False)

    @property
    def suits_the_kernel(self) -> bool:
        kinds = {kind for _, kind in self.columns}
        is_clear = self.separator in ",;|\t " and self.separator != self.decimal_point
        return (
            is_clear
            and self.width <= _MOST_KERNEL_FIELDS
            and kinds <= {FieldKind.INTEGER, FieldKind.NUMBER, FieldKind.TAG}
        )


class _Block(NamedTuple):
    start: int
    end: int


class PaddedLabel(Exception):
    """Labels that were taken for integers are text after all."""


class _Unfit(Exception):
    """Some line of those given does not fit the layout."""


def fields_of(line: str, separator: str) -> list[str]:
    """One line's fields, for guessing a layout and for wording errors."""
    if separator == BLANKS:
        line = re.sub(r"[ \t]+", " ", _ATTRIBUTES.sub(r" \1", line).strip())
    return [each.strip() for each in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def has_attributes(line: str) -> bool:
    return bool(_ATTRIBUTES.search(line))


class Table:
    """`columns` has each of the layout's, from the rows after offset `start`.

    Numbers are in NumPy's arrays, text is in Arrow's, and a tag's column is None.
    """

    def __init__(self, text: Text, start: int, layout: TableFormat) -> None:
        self._text, self._layout = text, layout
        self._blocks = list(_blocks_of(text.data, start))
        with ThreadPoolExecutor(min(pa.cpu_count(), len(self._blocks))) as pool:
            self._counts = list(pool.map(self._lines_in, self._blocks))
            first_rows = np.cumsum([0, *self._counts])
            has_long_labels = _TEN_DIGITS.search(text.data, start, start + _PEEKED_BYTES)
            types = dict.fromkeys(_NUMBERS, np.int64 if has_long_labels else np.int32) | {
                FieldKind.NUMBER: np.float64
            }
            self.columns: list[Any] = [
                np.empty(first_rows[-1], types[kind]) if kind in _NUMBERS else None
                for _, kind in layout.columns
            ]
            others = np.flatnonzero(~self._parse_by_kernel(first_rows)).tolist()
            parts = dict(
                zip(others, pool.map(self._read, [self._blocks[each] for each in others]), strict=True)
            )
        for number, part in parts.items():
            self._counts[number] = len(part[0])
        for place, (_, kind) in enumerate(layout.columns):
            chunks = {number: part[place] for number, part in parts.items()}
            if kind is FieldKind.TEXT:
                self.columns[place] = pa.chunked_array(chunks.values())
            elif kind in _NUMBERS:
                self.columns[place] = self._joined(self.columns[place], first_rows, chunks)

    def _lines_in(self, block: _Block) -> int:
        """A last line counts whether or not it ends in a line feed."""
        content = np.frombuffer(self._text.data, np.uint8)[block.start : block.end]
        return int(np.count_nonzero(content[:-1] == ord("\n"))) + bool(len(content))

    def _parse_by_kernel(self, first_rows: Any) -> Any:
        """Gives whether each block is done."""
        layout, data, is_done = self._layout, self._text.data, np.zeros(len(self._blocks), bool)
        blocks = [block for block in self._blocks if block.end + parsing.MARGIN <= len(data)]
        if len(blocks) < _LEAST_KERNEL_BLOCKS or not layout.suits_the_kernel:
            return is_done
        numbered = [position for position, kind in layout.columns if kind in _NUMBERS]
        fields = [numbered.index(each) if each in numbered else None for each in range(layout.width)]
        launch_on_host(
            parsing.parse_plain_rows,
            words_of(data),
            np.column_stack([blocks, first_rows[: len(blocks)]]),
            tuple(column for column in self.columns if column is not None),
            ("tag", *fields[1:]) if layout.tag else tuple(fields),
            *map(ord, (layout.tag or " ", layout.separator, layout.decimal_point)),
            is_done,
            groups=len(blocks),
        )
        return is_done

    def _joined(self, column: Any, first_rows: Any, chunks: dict[int, Any]) -> Any:
        """Put in the blocks that Arrow read, and close the gaps that lines without a row have left."""
        row = 0
        for number, (first, count) in enumerate(zip(first_rows, self._counts, strict=False)):
            if number in chunks:
                values = chunks[number].to_numpy()
                if column.dtype == np.int32 and (values != values.astype(np.int32)).any():
                    column = column.astype(np.int64)
                column[row : row + count] = values
            elif first != row:
                column[row : row + count] = column[first : first + count]
            row += count
        return column[:row]

    def __len__(self) -> int:
        return sum(self._counts)

    def line_of(self, row: int) -> int:
        for block, count in zip(self._blocks, self._counts, strict=True):
            if row < count:
                return self._number(block, self._tidy(block)[1], row)
            row -= count
        raise IndexError(row)

    def _number(self, block: _Block, is_kept: Any, row: int) -> int:
        return self._text.number_at(block.start) + int(pc.indices_nonzero(is_kept)[row].as_py())

    def _read(self, block: _Block) -> list[Any]:
        try:
            return self._read_plain(block)
        except (pa.ArrowInvalid, _Unfit):
            lines, is_kept = self._tidy(block)
        try:
            return self._read_tidy(lines)
        except (pa.ArrowInvalid, _Unfit):
            row = self._first_unfit(lines)
        raise self._complaint(self._number(block, is_kept, row), lines[row].as_py())

    def _read_plain(self, block: _Block) -> list[Any]:
        layout, data = self._layout, self._text.data
        kinds = dict(layout.columns)

        def holds(part: str) -> bool:
            return data.find(part.encode(), *block) >= 0

        has_tabs = layout.separator == BLANKS and holds("\t")
        if layout.has_attributes or FieldKind.WHOLE in kinds.values():
            raise _Unfit
        # A first column of numbers trips over all that is no plain row. Any other does not.
        if layout.has_text or 0 not in kinds:
            signs = [*layout.comment_marks, "\ufeff", "\x1a", layout.header, " " * has_tabs]
            if any(map(holds, filter(None, signs))) or (layout.separator == BLANKS and holds('"')):
                raise _Unfit
            if holds('"'):
                if data[block.end - 1] != ord("\n"):  # an open quote would go unnoticed
                    raise _Unfit
                return self._read_quoted(pa.py_buffer(data)[block.start : block.end], self._lines_in(block))
        types = {position: _TYPES.get(kind, pa.string()) for position, kind in kinds.items()}
        buffer = pa.py_buffer(data)[block.start : block.end]
        may_be_padded = layout.forbids_padding and _has_leading_zeros(buffer, layout.separator)
        if may_be_padded:
            types |= {position: pa.string() for position, _ in layout.columns[:2]}
        columns = self._parse(buffer, "\t" if has_tabs else layout.separator, types, quote=False)
        if may_be_padded:
            columns[:2] = (self._convert(fields, FieldKind.INTEGER) for fields in columns[:2])
        if layout.tag and pc.unique(columns[0]).to_pylist() != [layout.tag.encode()]:
            raise _Unfit
        if layout.has_text:
            columns[:2] = map(_trimmed, columns[:2])
        if FieldKind.DIRECTION in kinds.values():
            columns[-1] = self._convert(columns[-1], FieldKind.DIRECTION)
        return columns

    def _parse(self, buffer: Any, separator: str, types: dict[int, Any], quote: str | bool) -> list[Any]:
        layout = self._layout
        wanted = [str(position) for position, _ in layout.columns]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(buffer),
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(layout.width))),
                use_threads=False,
                block_size=len(buffer) + 1,
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, quote_char=quote),
            pyarrow.csv.ConvertOptions(
                column_types={str(position): type_ for position, type_ in types.items()},
                include_columns=wanted,
                null_values=[],
                decimal_point=layout.decimal_point,
            ),
        )
        return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table]

    def _tidy(self, block: _Block) -> tuple[Any, Any]:
        """The lines that hold rows, and which of the block's lines those are."""
        layout, raw = self._layout, self._text.data[block.start : block.end]
        try:
            content = raw.decode(errors="strict" if layout.has_text else "replace")
        except UnicodeDecodeError as error:
            number = self._text.number_at(block.start + error.start)
            fix = 'save the file as UTF-8, or name its encoding, as in encoding="cp1252"'
            raise self._text.error(number, "this is not UTF-8 text", fix) from None
        lines = pc.split_pattern(pa.array([content]), "\n").flatten()
        bare = pc.utf8_ltrim(lines, f" \t\ufeff\x1a\xa0{layout.separator}")
        is_comment = pc.is_in(pc.utf8_slice_codeunits(bare, 0, 1), pa.array([*layout.comment_marks]))
        if layout.has_text:
            self._refuse_doubtful_comments(block, lines, is_comment)
        elif re.search(BROKEN_CELL, content):
            is_comment = pc.and_not(is_comment, pc.match_substring_regex(bare, f"^{BROKEN_CELL}"))
        is_kept = pc.and_not(pc.not_equal(bare, ""), pc.or_(is_comment, pc.equal(lines, layout.header)))
        lines = pc.utf8_ltrim(lines.filter(is_kept), "\ufeff")
        if layout.has_attributes:
            lines = pc.replace_substring_regex(lines, _ATTRIBUTES.pattern, r" \1")
        if not layout.has_text and "#" in content:
            lines = pc.replace_substring_regex(lines, r"\s#[^,;|\t\"]*$", "")
        if layout.separator == BLANKS:
            lines = pc.binary_join(pc.ascii_split_whitespace(pc.utf8_trim_whitespace(lines)), " ")
        return lines, is_kept

    def _refuse_doubtful_comments(self, block: _Block, lines: Any, is_comment: Any) -> None:
        for row, line in enumerate(lines.filter(is_comment).to_pylist()):
            if may_be_an_edge(line, self._layout):
                raise doubtful_comment(self._text, self._number(block, is_comment, row))

    def _read_tidy(self, lines: Any) -> list[Any]:
        joined = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
        return self._read_quoted(pc.binary_join_element_wise(joined, "", "\n")[0].as_buffer(), len(lines))

    def _read_quoted(self, buffer: Any, rows: int) -> list[Any]:
        layout = self._layout
        types = {position: pa.string() for position, _ in layout.columns}
        columns = self._parse(buffer, layout.separator, types, quote='"')
        if len(columns[0]) != rows:  # an open quote has swallowed lines
            raise _Unfit
        return [
            self._convert(fields, kind) for fields, (_, kind) in zip(columns, layout.columns, strict=True)
        ]

    def _convert(self, fields: Any, kind: FieldKind) -> Any:
        if pc.any(pc.starts_with(fields, ' "')).as_py():
            fields = pc.replace_substring_regex(fields, '^ "(.*)" *$', r"\1")
        _require(pc.invert(pc.ends_with(fields, "\n")))
        fields = _trimmed(fields)
        if kind is FieldKind.TEXT:
            return fields
        if kind is FieldKind.DIRECTION:
            found = pc.index_in(pc.utf8_lower(fields), pa.array(_ONE_WAY + _BOTH_WAYS))
            _require(pc.is_valid(found))
            return pc.greater_equal(found, len(_ONE_WAY)).cast(pa.int32())
        if kind is not FieldKind.NUMBER and self._layout.forbids_padding:
            if pc.any(pc.match_substring_regex(fields, f"^{PADDED}$")).as_py():
                raise PaddedLabel
        if kind is FieldKind.TAG:
            _require(pc.equal(fields, self._layout.tag))
        elif kind is FieldKind.INTEGER:
            fields = pc.utf8_ltrim(fields, "+")
        elif self._layout.decimal_point == ",":
            _require(pc.invert(pc.match_substring(fields, ".")))
            fields = pc.replace_substring(fields, ",", ".")
        if kind is FieldKind.WHOLE:
            numbers = fields.cast(pa.float64())
            _require(pc.less(pc.abs(numbers), 2.0**53))
            return numbers.cast(pa.int64())
        return fields.cast(_TYPES[kind])

    def _first_unfit(self, lines: Any) -> int:
        low, high = 0, len(lines)
        while high - low > 1:
            middle = (low + high) // 2
            try:
                self._read_tidy(lines[low:middle])
                low = middle
            except (pa.ArrowInvalid, _Unfit):
                high = middle
        return low

    def _complaint(self, number: int, line: str) -> FormatError:
        layout = self._layout
        fields = fields_of(line[: csv.field_size_limit()], layout.separator)
        why, fix = "a quote is not closed, or is out of place", layout.fix
        if line.count('"') % 2:
            why = "a quote is not closed on its line, and a field cannot go on in the next"
        elif len(fields) != layout.width:
            why = f"the line has {counted(len(fields), 'field')}, not {layout.width}"
        else:
            for position, kind in layout.columns:
                try:
                    self._convert(pa.array([fields[position]]), kind)
                except (pa.ArrowInvalid, _Unfit):
                    found = reprlib.repr(fields[position]) if fields[position] else "empty"
                    is_too_large = fields[position].isascii() and fields[position].isdigit()
                    wanted = "an integer that fits 64 bits" if is_too_large else kind.value
                    why = f"field {position + 1} is {found}, where {wanted} is expected"
                    if kind in layout.advice and (fields[position] or kind is FieldKind.NUMBER):
                        fix += f"; {layout.advice[kind]}"
                    break
        return self._text.error(number, why, fix)


def may_be_an_edge(comment: str, layout: TableFormat) -> bool:
    """Whether a line with a comment's mark could as well start with a label, such as a hashtag."""
    fields = fields_of(comment[: csv.field_size_limit()], layout.separator)
    return len(fields) == layout.width and fields[0][1:2].isalnum()


def doubtful_comment(text: Text, number: int) -> FormatError:
    fix = "put a space after the mark of a comment, or put the label in double quotes"
    return text.error(number, "this may be a comment, or an edge whose label starts with the same mark", fix)


def _has_leading_zeros(buffer: Any, separator: str) -> bool:
    """Whether a field of any column may be padded. This is far quicker than a regular expression."""
    content = np.frombuffer(buffer, np.uint8)
    is_padding = (content[:-1] == ord("0")) & (content[1:] >= ord("0"))
    is_padding[1:] &= (content[:-2] <= ord(" ")) | (content[:-2] == ord(separator))
    return bool(is_padding.any())


def _trimmed(fields: Any) -> Any:
    fields = pc.utf8_trim_whitespace(fields)
    _require(pc.not_equal(fields, ""))
    return fields


def _require(conditions: Any) -> None:
    if not pc.all(conditions, min_count=0).as_py():
        raise _Unfit


def _blocks_of(data: bytes, start: int) -> Iterator[_Block]:
    """At least one, so that even no rows have columns."""
    while True:
        end = data.find(b"\n", start + _BLOCK_BYTES) + 1 or len(data)
        yield _Block(start, end)
        if end == len(data):
            return
        start = end
