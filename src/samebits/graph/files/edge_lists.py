"""Edge lists: SNAP, KONECT, LDBC, NetworkX, CSV and TSV."""

from __future__ import annotations

import re
from itertools import takewhile
from typing import Any

from samebits.graph.files import doubts, foreign, guessing
from samebits.graph.files import names as naming
from samebits.graph.files.columns import Columns
from samebits.graph.files.declared import wrong_count
from samebits.graph.files.labels import number_texts
from samebits.graph.files.table import (
    BLANKS,
    FieldKind,
    PaddedLabel,
    Table,
    TableFormat,
    doubtful_comment,
    fields_of,
    may_be_an_edge,
)
from samebits.graph.files.text import Line, Text
from samebits.graph.numbering import number_labels
from samebits.graph.structure import Graph, mirrored
from samebits.runtime.views import View

_UNDIRECTED = re.compile(r"#\s*Undirected graph\b|%\s*sym\s+\w+\s*$")  # SNAP's and KONECT's first line
_BIPARTITE = re.compile(r"%\s*bip\s+\w+\s*$")  # KONECT numbers each side from 1
_DYNAMIC = re.compile(r"%\s*(a?sym|bip)\s+dynamic\s*$")
_DECLARED_EDGES = re.compile(r"#\s*Nodes:\s*\d+\s+Edges:\s*(\d{1,18})\s*$", re.ASCII)
_KONECT = re.compile(r"%\s*(a?sym|bip)\s+\w+\s*$")
_KONECT_COUNTS = re.compile(r"%\s*(\d{1,18})\s+\d+\s+\d+\s*$", re.ASCII)  # its second line: edges, and nodes

_NO_ROWS = guessing.Guess(
    TableFormat(BLANKS, 2, ((0, FieldKind.INTEGER), (1, FieldKind.INTEGER)), guessing.COMMENT_MARKS, ""),
    None,
    Columns([0, 1], are_named=True),
)


def read_edge_list(
    text: Text, vertices: Text | None, directed: bool | None, choices: guessing.Choices
) -> Graph:
    """`vertices` lists further nodes, one on each line."""
    comments = list(takewhile(lambda line: not guessing.is_row(line), text.lines()))
    if directed is None and comments and _UNDIRECTED.match(comments[0].content):
        directed = False
    guess, start = _NO_ROWS, len(text.data)
    if sample := guessing.sample_of(text):
        guess = guessing.guess(text, comments, sample, choices, directed)
        start = sample[0].end if guess.layout.header else sample[0].start
    layout, width = guess.layout, len(guess.columns.positions)
    try:
        table, listed = _tables(text, start, layout, vertices)
    except PaddedLabel:
        layout = layout.with_text_labels()
        guess = guess._replace(layout=layout)
        table, listed = _tables(text, start, layout, vertices)
    _heed_comments(text, comments, layout, table)
    label_columns = table.columns[:2] + listed
    nodes, (sources, targets, *_) = (number_texts if layout.has_text else number_labels)(label_columns)

    if len(table):
        is_declared = vertices is not None or any(_DECLARED_EDGES.match(line.content) for line in comments)
        if not is_declared:
            _check_guess(text, sample[0], guess, choices, table.columns[:width], (nodes, sources, targets))
            if layout.has_text and choices.labels is None:
                has_header = bool(layout.header)
                rows = sample[1:] if has_header else sample
                doubts.refuse_missing_ends(text, rows, has_header, table, (nodes, sources, targets))
        if comments and _BIPARTITE.match(comments[0].content):
            doubts.refuse_shared_labels(text, comments[0], sources, targets, "remove this comment")
    edges = sources, targets, table.columns[2] if width > 2 else None
    if directed is None and len(table.columns) > width:
        both_ways = table.columns[width].astype(bool)
        if directed := not both_ways.all():  # then each edge that leads both ways becomes two
            edges = mirrored(*edges, where=both_ways)
    return Graph(nodes, *edges, directed is not False, guess.columns.weight_doubt)


def _tables(text: Text, start: int, layout: TableFormat, vertices: Text | None) -> tuple[Table, list[Any]]:
    """The edges, and the column of `vertices` if there is one."""
    table = Table(text, start, layout)
    if vertices is None:
        return table, []
    kinds, fix = ((0, layout.columns[0][1]),), "write one node on each line"
    listing = TableFormat(
        BLANKS, 1, kinds, guessing.COMMENT_MARKS, fix, forbids_padding=layout.forbids_padding
    )
    return table, Table(vertices, 0, listing).columns


def _check_guess(
    text: Text,
    first: Line,
    guess: guessing.Guess,
    choices: guessing.Choices,
    columns: list[Any],
    numbered: tuple[View, View, View],
) -> None:
    layout, positions = guess.layout, guess.columns.positions
    if choices.header is None and guess.names is None:
        if not (layout.has_text and len(columns) > 2):  # a weight is no name
            doubts.refuse_lone_first_edge(text, first, *numbered)
        if not layout.has_text:
            doubts.refuse_counts(text, first, columns)
            doubts.refuse_odd_first_edge(text, first, *numbered[1:])
    if not guess.columns.are_named and not layout.has_text:
        if len(columns) == 3:
            doubts.refuse_edge_numbers(text, first, positions, columns)
        if guess.names and naming.is_a(naming.TWO_SIDES, *(guess.names[at] for at in positions[:2])):
            doubts.refuse_shared_labels(text, first, *numbered[1:], f"pass columns={tuple(positions)}")


def _heed_comments(text: Text, comments: list[Line], layout: TableFormat, table: Table) -> None:
    for line in comments:
        declared = _DECLARED_EDGES.match(line.content)
        if line.number == 2 and _KONECT.match(comments[0].content):
            declared = _KONECT_COUNTS.match(line.content)
        if declared and len(table) < int(declared[1]):
            fix = "fetch the file again; or, if only a part of the graph is meant, remove that comment"
            raise wrong_count(text, table, int(declared[1]), line.number, fix)
        if _DYNAMIC.match(line.content):
            raise text.error(
                line.number, "this is a log of edges that come and go, not a graph", foreign.EXPORT
            )
        if layout.has_text and not layout.header and may_be_an_edge(line.content, layout):
            if not naming.name_the_ends(fields_of(line.content, layout.separator)):
                raise doubtful_comment(text, line.number)
