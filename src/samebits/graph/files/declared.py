"""Formats whose header declares the graph's size: Matrix Market, DIMACS and PACE. Their labels start at 1."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from samebits.errors import FormatError
from samebits.graph.adjacency import MOST_ITEMS
from samebits.graph.files import foreign
from samebits.graph.files.table import BLANKS, FieldKind, Table, TableFormat
from samebits.graph.files.text import Line, Text
from samebits.graph.structure import Graph, mirrored
from samebits.runtime.views import View

# Beyond this many nodes, a header is believed only as far as the file's size bears it out.
_FREE_NODES = 1 << 24
_NODES_PER_BYTE = 4

_PROBLEM = re.compile(r"\s*p\s+([A-Za-z]\w*)\s+(\S+)\s+(\S+)(?:\s+\d+)*\s*")
_COUNT = re.compile(r"\d{1,18}", re.ASCII)
_DIRECTED_PROBLEMS = ("sp", "max")
_OTHER_PROBLEMS = {
    **dict.fromkeys(("cnf", "wcnf", "gcnf", "knf", "dnf", "xor", "sat", "satx", "sate"), "a logical formula"),
    **dict.fromkeys(("hs", "htd"), "a hypergraph"),
    "aux": "coordinates or queries",
    "min": "a flow problem with bounds and costs",
    "ocr": "a drawing problem",
}
_COMMENTED_COUNTS = re.compile(r"\s*%+\s*(\d{1,18})\s+(\d{1,18})\s+(\d{1,18})\s*", re.ASCII)


def read_matrix_market(text: Text, directed: bool | None) -> Graph:
    lines = text.lines()
    banner = next(lines, Line(1, 0, 0, ""))
    words = banner.content.lower().lstrip("% \t").split()
    if len(words) != 5 or words[:2] != ["matrixmarket", "matrix"]:
        fix = "start the file with a line such as `%%MatrixMarket matrix coordinate real general`"
        raise text.error(banner.number, "this is no Matrix Market banner", fix)
    storage, field, symmetry = words[2:]
    for word, choices in [
        (storage, ("coordinate",)),
        (field, ("pattern", "real", "double", "integer", "unsigned-integer")),
        (symmetry, ("general", "symmetric", "skew-symmetric", "hermitian")),
    ]:
        if word not in choices:
            fix = f"store the matrix as one of: {', '.join(choices)}"
            raise text.error(banner.number, f"a matrix that is `{word}` cannot be read as a graph", fix)
    header = _line_of_sizes(text, banner, lines)
    rows, columns, entries = _counts(text, header, header.content.split(), "rows, columns and entries", 3)
    if rows != columns:
        why = f"the matrix has {rows:,} rows but {columns:,} columns"
        raise text.error(header.number, why, "use a square matrix, whose rows and columns are the nodes")
    layout = _layout("", field != "pattern", "%#")
    edges = _edges(text, header, rows, entries, layout)
    if symmetry == "skew-symmetric":
        return Graph(np.arange(1, rows + 1), *mirrored(*edges, negates=True), directed is not False)
    return _graph(rows, edges, symmetry != "general", directed)


def _line_of_sizes(text: Text, previous: Line, lines: Iterator[Line]) -> Line:
    for line in lines:
        if line.content.lstrip()[0] not in "%#":
            commented, words = _COMMENTED_COUNTS.fullmatch(previous.content), line.content.split()
            is_square = commented and len(set(commented.groups())) < 3
            if commented and is_square and sorted(words) != sorted(commented.groups()):
                fix = "remove the %, so that the line gives the rows, columns and entries"
                raise text.error(previous.number, "the line of sizes is commented out", fix)
            return line
        previous = line
    raise text.error(text.last_number(), "the file ends before its line of sizes", "fetch it again")


def problem_line(text: Text) -> Line | None:
    """The `p` line of DIMACS and PACE, if nothing but comments comes before it."""
    lines = (line for line in text.lines() if not re.match(r"\s*([#%]|c(?![^ \t=*-]))", line.content))
    first = next(lines, None)
    return first if first and _PROBLEM.fullmatch(first.content) else None


def read_dimacs(text: Text, directed: bool | None) -> Graph:
    header = problem_line(text)
    if header is None:
        found = (line.number for line in text.lines() if line.content.lstrip()[0] not in "c#%")
        fix = "put a line such as `p sp NODES EDGES` before the edges"
        raise text.error(next(found, text.last_number()), "a problem line is expected here", fix)
    _, problem, *sizes = header.content.split()[:4]
    if problem in _OTHER_PROBLEMS:
        why = f"a `p {problem}` file holds {_OTHER_PROBLEMS[problem]}, not a graph's edges"
        raise text.error(header.number, why, foreign.EXPORT)
    nodes, count = _counts(text, header, sizes, "nodes and edges", 2)
    marks = "cn#%"  # an `n` line describes a node
    rows = (line.content.split() for line in text.lines(header.end) if line.content.lstrip()[0] not in marks)
    first = next(rows, ["1", "1"])
    tag = "a" if problem in _DIRECTED_PROBLEMS else first[0] if first[0] in ("a", "e") else ""
    layout = _layout(tag, problem in _DIRECTED_PROBLEMS or len(first) > 2 + len(tag), marks)
    return _graph(nodes, _edges(text, header, nodes, count, layout), tag != "a", directed)


def _counts(text: Text, header: Line, words: list[str], meaning: str, wanted: int) -> list[int]:
    if len(words) != wanted or not all(map(_COUNT.fullmatch, words)):
        raise text.error(header.number, f"these are no counts of {meaning}", "correct the header")
    return list(map(int, words))


def _layout(tag: str, weighted: bool, comment_marks: str) -> TableFormat:
    kinds = [FieldKind.TAG] * len(tag) + [FieldKind.INTEGER] * 2 + [FieldKind.NUMBER] * weighted
    form = f"{tag} FROM TO{' WEIGHT' * weighted}".strip()
    fix = f"write each edge as `{form}`; if the file was cut short, fetch it again"
    return TableFormat(BLANKS, len(kinds), tuple(enumerate(kinds)), comment_marks, fix, tag)


def _edges(
    text: Text, header: Line, nodes: int, count: int, layout: TableFormat
) -> tuple[View, View, View | None]:
    size = len(text.data)
    if nodes > min(_FREE_NODES + _NODES_PER_BYTE * size, MOST_ITEMS) or count > MOST_ITEMS:
        why = f"the header declares {nodes:,} nodes and {count:,} edges, in a file of {size:,} bytes"
        fix = "correct the header; or, to leave out nodes without edges, remove it and read an edge list"
        raise text.error(header.number, why, fix)
    table = Table(text, header.end, layout)
    if len(table) != count:
        raise wrong_count(text, table, count, header.number, "fetch the file again, or correct the header")
    sources, targets, *weights = table.columns[len(layout.tag) :]
    if count and not all(1 <= ends.min() <= ends.max() <= nodes for ends in (sources, targets)):
        row = int(((np.minimum(sources, targets) < 1) | (np.maximum(sources, targets) > nodes)).argmax())
        why = f"the edge from {sources[row]} to {targets[row]} leaves the declared nodes, 1 to {nodes}"
        raise text.error(table.line_of(row), why, "number the nodes from 1, or correct the header")
    sources, targets = (np.subtract(ends, 1, dtype=np.int32, casting="unsafe") for ends in (sources, targets))
    return sources, targets, weights[0] if weights else None


def wrong_count(text: Text, table: Table, declared: int, header_number: int, fix: str) -> FormatError:
    if len(table) < declared:
        number, why = text.last_number(), f"the file ends after {len(table):,} of {declared:,} edges"
    else:
        number, why = table.line_of(declared), f"there are {len(table):,} edges, not {declared:,}"
    return FormatError(
        why, text.span(number), fix, [("the count is declared here", text.span(header_number))]
    )


def _graph(
    nodes: int, edges: tuple[View, View, View | None], symmetric: bool, directed: bool | None
) -> Graph:
    if directed and symmetric:
        edges = mirrored(*edges)
    return Graph(np.arange(1, nodes + 1), *edges, not symmetric if directed is None else directed)
