"""Choose a file's format, and check the options for it."""

from __future__ import annotations

import importlib.util
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from samebits.errors import Error, LaunchError, invalid_option
from samebits.graph.building import checked_flag
from samebits.graph.structure import Graph
from samebits.source import caller_span

_PACKED = (".gz", ".bz2", ".xz", ".zst", ".zip")
_BANNER = re.compile(rb"\s*%+\s*MatrixMarket", re.IGNORECASE)
_LDBC_UNDIRECTED = re.compile(rb"^graph\..*\.directed\s*=\s*false", re.MULTILINE)


def read(
    path: str | os.PathLike[str],
    directed: bool | None = None,
    *,
    header: bool | None = None,
    columns: Sequence[int | str] | None = None,
    separator: str | None = None,
    labels: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Graph:
    r"""Read an edge list, or a Matrix Market, DIMACS or PACE file, compressed or not.

    What is left at None is taken from the file. For an edge list, `columns` gives the names or positions of
    source, target and perhaps weight, `labels` is "integer" or "text", and `decimal` is "." or ",".

    >>> with open("trains.csv", "w") as file:
    ...     print("from,to,hours", "Oslo,Bergen,7", "Oslo,Lund,6.5", sep="\n", file=file)
    >>> sb.graph.read("trains.csv").nodes.tolist()
    ['Bergen', 'Lund', 'Oslo']
    """
    if not isinstance(path, str | os.PathLike):
        raise invalid_option("path", path, "pass the path of a graph file")
    directed, header = checked_flag("directed", directed), checked_flag("header", header)
    _check_choices(columns, separator, labels, decimal)
    if importlib.util.find_spec("pyarrow") is None:
        raise Error("reading graph files needs pyarrow", caller_span(), "pip install 'samebits[graph]'")
    from samebits.graph.files import declared, edge_lists, foreign, guessing
    from samebits.graph.files.text import Text

    path = Path(path)
    bare = path.with_suffix("") if path.suffix.lower() in _PACKED else path
    suffix = bare.suffix.lower()
    text = Text(path, encoding)
    choices = guessing.Choices(separator, header, columns, labels, decimal)
    if columns is None and (first := text.first_words()) and (kind := foreign.name_of_text(first.content)):
        why = f"this looks like {kind}, which samebits does not read"
        raise text.error(first.number, why, foreign.EXPORT)
    if _BANNER.match(text.data) or suffix == ".mtx":
        reader = declared.read_matrix_market
    elif suffix == ".gr" or declared.problem_line(text):
        reader = declared.read_dimacs
    elif suffix in foreign.SUFFIXES and columns is None:
        raise text.error(1, f"samebits does not read {suffix} files", foreign.EXPORT)
    else:
        listing = path.with_name(f"{bare.stem}.v{path.name.removeprefix(bare.name)}")
        vertices = Text(listing, encoding) if suffix == ".e" and listing.is_file() else None
        if directed is None and suffix == ".e" and (properties := bare.with_suffix(".properties")).is_file():
            directed = not _LDBC_UNDIRECTED.search(Text(properties, None).data)
        return edge_lists.read_edge_list(text, vertices, directed, choices)
    for name, choice in choices._asdict().items():
        if choice is not None:
            raise LaunchError(f"{name}= is for edge lists, and {path} is none", caller_span(), "leave it out")
    return reader(text, directed)


def _check_choices(columns: Any, separator: Any, labels: Any, decimal: Any) -> None:
    if columns is not None and not (
        isinstance(columns, tuple | list)
        and all(type(column) in (int, str) for column in columns)
        and len(set(columns)) == len(columns) in (2, 3)
    ):
        raise invalid_option(
            "columns", columns, "pass the names or positions of source, target and perhaps weight"
        )
    if separator is not None and not (isinstance(separator, str) and re.fullmatch(r"[\t -!#-~]", separator)):
        raise invalid_option(
            "separator", separator, "pass one ASCII character; a space stands for any blanks"
        )
    for name, value, choices in ("labels", labels, ("integer", "text")), ("decimal", decimal, (".", ",")):
        if value is not None and not (isinstance(value, str) and value in choices):
            raise invalid_option(name, value, f"choose from {', '.join(map(repr, choices))}")
