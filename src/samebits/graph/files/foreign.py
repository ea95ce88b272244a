"""Formats that are not read, known so that they are named and never taken for an edge list."""

from __future__ import annotations

import re

EXPORT = "export the graph as an edge list, or load it yourself and use sb.graph.from_edges"

SUFFIXES = frozenset(
    """.adjlist .dot .feather .g6 .gdf .gexf .gml .graph .graphml .gv .json .jsonl .lgl .metis .nt .ods
    .parquet .s6 .tgf .ttl .xls .xlsx .xml""".split()
)

# By the first line that is no comment.
_TEXTS = {
    "a Pajek file": r"\*(vertices|network)\b",
    "a GML file": r'graph\s*(\[\s*)?$|graph\s*\[\s*(directed|node)\b|creator\s+"',
    "a web page": r"<!doctype html|<html\b",
    "XML, such as GraphML or GEXF": r"<(\?xml|graphml|gexf)\b",
    "a DOT file": r"(strict\s+)?(di)?graph\b[^,;]*\{|/\*\s",
    "JSON": r'(\[\s*)?\{\s*("|$)|\[\s*(\[|$)',
    "a printed list of pairs": r"\[?\([^()]+,[^()]+\)(,\s*\(.*|,|\]|)$|\[[^][]+,[^][]+\],?$",
    "a GDF file": r"nodedef>",
    "a LEDA file": r"leda\.graph",
    "a UCINET DL file": r"dl\b[ ,]*(n\s*=.*)?$",
    "a TNTP network": r"<number of (zones|nodes|links)>",
    "RDF": r"<\w+:\S+>\s+<\w+:\S+>\s.*\.$|@prefix\s",
    "a Markdown table": r"\|.*\w.*\|.*\w.*\|$",
    "a Git LFS pointer": r"version https://git-lfs",
}

_BINARIES = {
    "a NumPy array": rb"\x93NUMPY",
    "a pickle": rb"\x80[\x02-\x05]",
    "a Parquet table": rb"PAR1\x15",
    "an Arrow table": rb"ARROW1\0",
    "an Excel workbook": rb"\xd0\xcf\x11\xe0",
    "an HDF5 file": rb"\x89HDF",
    "a MATLAB file": rb"MATLAB \d\.\d MAT",
    "an SQLite database": rb"SQLite format 3\0",
    "a tar archive": rb"(?s:.{257})ustar(\0|  \0)",
}

# Zip archives, by a member.
_ARCHIVES = {"an Excel workbook": "xl/workbook.xml", "an OpenDocument spreadsheet": "META-INF/manifest.xml"}


def name_of_text(line: str) -> str | None:
    return next((name for name, start in _TEXTS.items() if re.match(start, line.strip(), re.I)), None)


def name_of_binary(data: bytes) -> str | None:
    return next((name for name, start in _BINARIES.items() if re.match(start, data)), None)


def name_of_archive(members: list[str]) -> str | None:
    return next((name for name, member in _ARCHIVES.items() if member in members), None)
