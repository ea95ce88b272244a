"""Refuse the tables in which a guessed header or guessed columns could give another graph than was meant.

Each refusal names what else the file may be, and the option that settles it.
"""

from __future__ import annotations

import re
import reprlib
from bisect import bisect_left
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from samebits.errors import FormatError
from samebits.graph.files import names as naming
from samebits.graph.files.fields import (
    INTEGER,
    MISSING,
    NUMBER,
    WHOLE,
    Row,
    are_all,
    are_numeric,
    are_times,
    are_words,
    column_of,
)
from samebits.graph.files.foreign import EXPORT
from samebits.graph.files.table import Table
from samebits.graph.files.text import Line, Text
from samebits.runtime.views import View

_MOST_TITLES = 8
_MOST_UNNAMED_COLUMNS = 4  # source, target, weight and time
_MOST_COMPARED_COLUMNS = 32
_GLANCED_ROWS = 10_000
_CLEAR_LIKENESS = 0.35
_LEAST_TELLING_ROWS = 16
_CODE = re.compile("[A-Z]{2}")
_ROUNDED = re.compile(r"\d(\.\d{1,5})?E\+(1[1-9]|[2-9]\d)")

_NUMBERED_HEADER = "this looks like the header that pandas writes for columns without names"
_SETTLE_HEADER = "pass header=True to leave the line out, or header=False if it is an edge"
_SETTLE_COLUMNS = "pass columns= with the positions of source, target and perhaps weight, counted from 0"
_UNLESS_EDGES = f"{EXPORT}; or, if each row is an edge, pass columns=(0, 1)"


# From the first rows


def refuse_titles(text: Text, sample: list[Line], rows: list[Row]) -> None:
    """What stands above a header would be taken for the header or for edges."""
    top = [any(len(row[at]) > 1 for at, _ in naming.usual_ends(row)) for row in rows[:_MOST_TITLES]]
    if any(top) and not top[0]:
        header = top.index(True)
        others = {field for number, row in enumerate(rows) if number != header for field in row}
        if len(rows) > header + 1 and others.isdisjoint(filter(None, rows[header])):
            why = f"this stands above what looks like the header, on line {sample[header].number}"
            fix = "start a title or a comment with #; or, if there is no header, pass header=False"
            raise text.error(sample[0].number, why, fix)


def refuse_numbered_header(text: Text, first: Line, rows: list[Row]) -> None:
    """A first row of 0, 1 and so on is an edge, unless it is unlike the other rows."""
    top, *rest = rows
    numbers = top[1:] if top[0] == "" else top
    if len(numbers) > 1 and numbers == list(map(str, range(len(numbers)))):
        has_words = any(are_words(column_of(rest, position)) for position in (0, 1))
        has_points = len(rest) > 1 and any(all("." in row[at] for row in rest) for at in range(len(top)))
        if top[0] == "" or has_words or has_points:
            raise text.error(first.number, _NUMBERED_HEADER, _SETTLE_HEADER)


def refuse_other_shapes(text: Text, sample: list[Line], rows: list[Row], is_whole_file: bool) -> None:
    """Matrices and adjacency lists, and edges below a line of counts."""
    widths = [len(row) for row in rows]
    if len(set(widths[1:])) > 2 or (len(set(widths)) > 2 and widths == sorted(widths, reverse=True)):
        odd = next(line for line, width in zip(sample, widths, strict=True) if width != widths[0])
        why = (
            f"the rows have from {min(widths)} to {max(widths)} fields, as in an adjacency list or a METIS"
            " file, or where labels hold the separator"
        )
        raise text.error(odd.number, why, f"put such labels in double quotes; or {EXPORT}")
    if len(set(widths[1:])) == 1 and widths[0] != widths[1] > 1 and len(rows) > 2:
        if are_all(INTEGER, rows[0]) and (widths[0] == 1 or str(len(rows) - 1) in rows[0][1:]):
            why, fix = "this looks like a line of counts, not an edge", "start the line with #"
            raise text.error(sample[0].number, why, fix)
    even = [row for row in rows if len(row) == widths[0]]
    if _is_matrix(even, is_whole_file):
        fix = "load it yourself and use sb.graph.from_scipy; or, if each row is an edge, pass columns=(0, 1)"
        raise text.error(sample[0].number, "this looks like an adjacency matrix, not an edge list", fix)
    if widths[0] > 1 and _lists_neighbours(even):
        raise text.error(
            sample[0].number, "this looks like an adjacency list, not an edge list", _UNLESS_EDGES
        )


def _is_matrix(rows: list[Row], is_whole_file: bool) -> bool:
    top, *rest = rows
    if len(top) < 3 or len(rest) < 2:
        return False
    is_numbered = top[1:] in (["0", "1"], ["0", "1", "2"])  # more likely the header of two or three columns
    has_names = (top[0] == "" or not are_all(NUMBER, top)) and not is_numbered
    if has_names and top[1 : None if is_whole_file else len(rows)] == [row[0] for row in rest]:
        return all(are_numeric(column_of(rest, position)) for position in (1, 2))
    for body in (rows, rest):  # with no names, or with names above
        is_square = len(body) == len(top) if is_whole_file else len(body) <= len(top)
        if is_square and all(are_all(NUMBER, row) for row in body):
            if not any(float(row[at]) for at, row in enumerate(body)):
                return True
    return False


def _lists_neighbours(rows: list[Row]) -> bool:
    """Whether each row has a node of its own, followed by all that it is joined to."""
    neighbours = {row[0]: row[1:] for row in rows}
    if len(neighbours) < len(rows) or len(rows) < 2:
        return False
    if all(node.endswith(":") for node in neighbours):
        return True
    if len(rows[0]) == 2:  # a list in one field
        lists = [re.split(r"[,;|]\s*", row[1].strip("[]")) for row in rows]
        return any(len(each) > 1 and neighbours.keys() & each for each in lists) and (
            2 * sum(part in neighbours for each in lists for part in each) > sum(map(len, lists))
        )
    links = [(node, other) for node, others in neighbours.items() for other in others if other in neighbours]
    is_mutual = all(node != other and node in neighbours[other] for node, other in links)
    return is_mutual and len(rows) > 3 and len(set(links)) >= 2 * len(rows) - 2


def refuse_other_ends(text: Text, first: Line, names: Row | None, rows: list[Row], free: list[int]) -> None:
    """Nothing names the ends, so they are the first two of the `free` columns unless that is implausible."""
    source, target = free[:2]
    if names and naming.is_a(naming.NODE_TABLE, names[source], names[target]):
        why = "this looks like a table of nodes, not of edges"
        raise text.error(first.number, why, f"read the file of edges, or {_SETTLE_COLUMNS}")
    if names and naming.is_a(naming.WEIGHT, names[target]) and len(names[target]) > 1:
        why = f"the column `{names[target]}` stands where the edges' targets are expected"
        raise text.error(first.number, why, _SETTLE_COLUMNS)
    if names and (pairs := list(naming.paired(names))):
        if (source, target) in pairs or (target, source) in pairs:
            return
        raise _other_ends(text, first, *pairs[0])
    identifiers = [at for at in free if names and naming.is_identifier(names[at])]
    if len(identifiers) > 1 and identifiers[:2] != [source, target]:
        raise _other_ends(text, first, *identifiers[:2])
    columns = {position: column_of(rows, position) for position in free[:_MOST_COMPARED_COLUMNS]}
    if names is None and sum(map(bool, columns.values())) > _MOST_UNNAMED_COLUMNS:
        why = f"there are {len(rows[0])} columns, and no header says which are source and target"
        raise text.error(first.number, why, _SETTLE_COLUMNS)
    if rival := _rival_ends(columns, source, target):
        raise _other_ends(text, first, *rival)
    fractions = [at for at in (source, target) if _are_fractions(columns[at])]
    if len(fractions) == 1:
        why = f"column {fractions[0]}, counted from 0, holds fractions, which are unlikely to be labels"
        raise text.error(first.number, why, _SETTLE_COLUMNS)


def _are_fractions(fields: list[str]) -> bool:
    whole = sum(bool(WHOLE.fullmatch(field)) for field in fields)
    return are_all(NUMBER, fields) and 2 * whole <= len(fields) and len(fields) - whole > 1


def _rival_ends(columns: dict[int, list[str]], source: int, target: int) -> naming.Pair | None:
    """Two columns that are as likely to hold the ends. The ends have labels of one kind, and share some."""
    labels = {position: set(fields) for position, fields in columns.items()}
    words = [position for position, fields in columns.items() if are_words(fields)]
    for other in (position for position in words if position not in (source, target)):
        if 2 * len(labels[other] & (labels[source] | labels[target])) >= len(labels[other]):
            return source if labels[other] & labels[source] else target, other
    if labels[source] & labels[target]:
        return None
    if source not in words and target in words and target + 1 in words:  # after a number or a date
        return target, target + 1
    pairs = list(combinations(words, 2))
    integers = [position for position, fields in columns.items() if are_all(INTEGER, fields)]
    for end in (source, target):
        if are_times(columns[end]):
            pairs += combinations(integers, 2)
        elif end in words and (source in integers or target in integers):  # it may be the kind of edge
            pairs += combinations((at for at in integers if len(labels[at]) > len(labels[end])), 2)
    return next((pair for pair in pairs if labels[pair[0]] & labels[pair[1]]), None)


def _other_ends(text: Text, first: Line, source: int, target: int) -> FormatError:
    why = (
        f"the ends of the edges may be in columns {source} and {target}, counted from 0, or in the first two"
    )
    return text.error(first.number, why, f"say which, as in columns={source, target}")


def refuse_rounded_labels(text: Text, sample: list[Line], labels: Sequence[str]) -> None:
    if rounded := next(filter(_ROUNDED.fullmatch, labels), None):
        number = next(line.number for line in sample if rounded in line.content)
        why = f"a spreadsheet has rounded the label {rounded}, so different nodes may look alike"
        raise text.error(
            number, why, 'export the labels as text; or, to go on with these, pass labels="text"'
        )


# From all rows


def refuse_edge_numbers(text: Text, first: Line, positions: Sequence[int], columns: Sequence[View]) -> None:
    """Of three columns of integers, the first may number or time the edges, and the others be their ends."""
    lead, middle, last = (column[:_GLANCED_ROWS] for column in columns)
    if len(lead) < 3 or (last != np.rint(last)).any() or (middle == last).all():
        return
    steps = np.diff(lead)
    is_counter = bool((steps == 1).all())
    is_clock = (steps >= 0).all() and lead[-1] > lead[0] > middle.max()
    if is_counter or is_clock:
        # A path has each target once, and a tree may list each node with an earlier one.
        is_plausible = len(np.unique(middle)) == len(middle) or (middle < lead).all()
        lead, middle, last = map(np.unique, columns)
        usual, rival = _likeness(lead, middle), _likeness(middle, last)
        if rival > min(usual or 1, _CLEAR_LIKENESS) and not (usual and is_plausible):
            raise _other_ends(text, first, *positions[1:])


def _likeness(some: View, others: View) -> float:
    """Jaccard's index of two arrays without repeats."""
    common = len(np.intersect1d(some, others, assume_unique=True))
    return common / (len(some) + len(others) - common)


def refuse_counts(text: Text, first: Line, columns: Sequence[View]) -> None:
    """A first row such as `NODES EDGES`, or Matrix Market's `ROWS COLUMNS ENTRIES` without its banner."""
    *sizes, count = (column[0] for column in columns)
    if count == len(columns[0]) - 1 > 2 and sizes[0] == sizes[-1]:
        if 0 <= sizes[0] - max(ends[1:].max() for ends in columns[:2]) <= 1:
            raise text.error(
                first.number, "this may be an edge, or the counts of nodes and edges", _SETTLE_HEADER
            )


def refuse_lone_first_edge(text: Text, first: Line, nodes: View, sources: View, targets: View) -> None:
    """Nothing but this tells unusual names from labels: they never come again, and most labels do."""
    labels = nodes[[sources[0], targets[0]]].tolist()
    if nodes.dtype == object:
        # Single letters among others, or `n1` among `n2` and `n3`, are labels.
        following = nodes[np.concatenate([sources[1:9], targets[1:9]])]
        may_be_names = not {*map(_pattern_of, labels)} <= {*map(_pattern_of, following)}
    else:  # as pandas names them
        may_be_names = labels == [0, 1] and "," in first.content and len(nodes) > 2 and nodes[2] > 2
    if not may_be_names or len(sources) < 3:
        return
    ends = np.array([sources[0], targets[0]])
    if any((column[1:] == end).any() for column in (sources, targets) for end in ends):
        return
    degrees = np.bincount(sources, minlength=len(nodes)) + np.bincount(targets, minlength=len(nodes))
    lone_edges = np.count_nonzero(degrees[sources[1:]] + degrees[targets[1:]] == 2)
    if 2 * lone_edges < len(sources) - 1:
        why = f"{reprlib.repr(labels)} may be a header or an edge: neither comes again as a label"
        raise text.error(first.number, why, _SETTLE_HEADER)


def refuse_odd_first_edge(text: Text, first: Line, sources: View, targets: View) -> None:
    """pandas' `0,1` above integers is the only edge that repeats, or hangs a leaf on a graph that has few."""
    if first.number > 1 or first.content not in ("0,1", "0,1,2") or len(sources) < 4:
        return
    pairs = np.column_stack([sources[:_GLANCED_ROWS], targets[:_GLANCED_ROWS]])
    if (pairs[1:] == pairs[0]).all(axis=1).any():
        is_odd = len(np.unique(pairs[1:], axis=0)) == len(pairs) - 1
    elif len(sources) < _LEAST_TELLING_ROWS or any(
        (ends[1:] == sources[0]).any() for ends in (sources, targets)
    ):
        is_odd = False
    else:
        degrees = np.bincount(np.concatenate([sources[1:], targets[1:]]))
        is_odd = bool(degrees.mean() >= 3 and 10 * np.count_nonzero(degrees == 1) <= len(degrees))
    if is_odd:
        raise text.error(first.number, _NUMBERED_HEADER, _SETTLE_HEADER)


def refuse_missing_ends(
    text: Text, rows: list[Line], has_header: bool, table: Table, numbered: tuple[View, View, View]
) -> None:
    """R writes NA without quotes for a missing value. But it is a label too, such as Namibia's code."""
    nodes, sources, targets = numbered
    position = bisect_left(nodes, MISSING)
    if position == len(nodes) or nodes[position] != MISSING:
        return
    counts = np.add(sources == position, targets == position, dtype=np.int8)
    if counts.sum() <= text.data.count(f'"{MISSING}"'.encode()):
        return
    others = np.delete(nodes, position).tolist()
    sample = {*nodes[sources[: len(rows)]], *nodes[targets[: len(rows)]]} - {MISSING}
    written = "\n".join(line.content for line in rows)
    is_from_r = all(f'"{label}"' in written for label in sample) or are_all(INTEGER, others)
    if is_from_r or (has_header and not any(map(_CODE.fullmatch, others))):
        why = f"an end is {MISSING}, here or further on without quotes, which is how R writes a missing value"
        fix = f'remove such rows; or, if {MISSING} is a label, pass labels="text"'
        raise text.error(table.line_of(int(np.flatnonzero(counts)[0])), why, fix)


def _pattern_of(label: str) -> str:
    return "a" if len(label) == 1 else re.sub(r"\d+", "0", label)


def refuse_shared_labels(text: Text, line: Line, sources: View, targets: View, otherwise: str) -> None:
    """In a bipartite file each side may be numbered by itself."""
    if np.isin(sources, targets).any():
        why = "the graph is bipartite, and equal labels on its two sides would become one node"
        fix = "load the columns yourself, add an offset to one, and use sb.graph.from_edges"
        raise text.error(line.number, why, f"{fix}; or, if they are the same nodes, {otherwise}")
