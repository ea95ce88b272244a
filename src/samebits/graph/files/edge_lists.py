"""Edge lists: SNAP, KONECT, LDBC, NetworkX, CSV and TSV."""

from __future__ import annotations

import re
import reprlib
import warnings
from itertools import takewhile

import numpy as np

from samebits.graph.files import guessing
from samebits.graph.files.declared import wrong_count
from samebits.graph.files.labels import number_texts
from samebits.graph.files.table import (
    BLANKS,
    Kind,
    Layout,
    Table,
    doubtful_comment,
    fields_of,
    may_be_an_edge,
)
from samebits.graph.files.text import Line, Text
from samebits.graph.numbering import number_labels
from samebits.graph.structure import Graph
from samebits.runtime.views import View

_UNDIRECTED = re.compile(r"#\s*Undirected graph\b|%\s*sym\s+\w+\s*$")  # SNAP's and KONECT's first line
_BIPARTITE = re.compile(r"%\s*bip\s+\w+\s*$")  # KONECT numbers each side from 1
_DECLARED_EDGES = re.compile(r"#\s*Nodes:\s*\d+\s+Edges:\s*(\d{1,18})\s*$", re.ASCII)


def read_edge_list(
    text: Text, vertices: Text | None, directed: bool | None, choices: guessing.Choices
) -> Graph:
    """`vertices` lists further nodes, one on each line."""
    comments = list(takewhile(lambda line: not guessing.is_row(line), text.lines()))
    if directed is None:
        directed = not (comments and _UNDIRECTED.match(comments[0].content))
    if comments and _BIPARTITE.match(comments[0].content):
        message = (
            f"{text.span(comments[0].number)}: the graph is bipartite, and equal labels on its two sides were"
            " read as one node; renumber one side, and use sb.graph.from_edges"
        )
        warnings.warn(message, stacklevel=3)
    if sample := guessing.sample_of(text):
        layout = guessing.guess_layout(text, sample, choices)
        start = sample[0].end if layout.header else sample[0].start
    else:
        kinds = (0, Kind.INTEGER), (1, Kind.INTEGER)
        layout, start = Layout(BLANKS, 2, kinds, guessing.COMMENT_MARKS, ""), len(text.data)
    table = Table(text, start, layout)
    _heed_comments(text, comments, layout, table)
    label_columns = table.columns[:2]
    if vertices is not None:
        kinds_of_one = ((0, layout.columns[0][1]),)
        listing = Layout(BLANKS, 1, kinds_of_one, guessing.COMMENT_MARKS, "write one node on each line")
        label_columns += Table(vertices, 0, listing).columns
    nodes, (sources, targets, *_) = (number_texts if layout.has_text else number_labels)(label_columns)
    if layout.has_text and len(table) > len(nodes) and layout.width == 2 and not layout.header:
        if choices.header is None:
            _warn_of_header(text, sample[0], nodes, sources, targets)
    weights = table.columns[2] if len(table.columns) > 2 else None
    return Graph(nodes, sources, targets, weights, directed)


def _heed_comments(text: Text, comments: list[Line], layout: Layout, table: Table) -> None:
    for line in comments:
        declared = _DECLARED_EDGES.match(line.content)
        if declared and len(table) < int(declared[1]):
            fix = "fetch the file again; or, if only a part of the graph is meant, remove that comment"
            raise wrong_count(text, table, int(declared[1]), line.number, fix)
        if layout.has_text and not layout.header and may_be_an_edge(line.content, layout):
            if not guessing.names_the_ends(fields_of(line.content, layout.separator)):
                raise doubtful_comment(text, line.number)


def _warn_of_header(text: Text, first: Line, nodes: View, sources: View, targets: View) -> None:
    """Nothing but this tells unusual names from labels: in a well-knit graph, neither comes again."""
    ends = [sources[0], targets[0]]
    if not (np.isin(sources[1:], ends).any() or np.isin(targets[1:], ends).any()):
        message = (
            f"{text.span(first.number)}: {reprlib.repr(nodes[ends].tolist())} was read as an edge, but may be"
            " a header; pass header=True or header=False"
        )
        warnings.warn(message, stacklevel=4)
