"""An algorithm's result in a few figures, and as CSV."""

from __future__ import annotations

import csv
import math
from pathlib import Path
from typing import Any

import numpy as np

from samebits.errors import Error
from samebits.files import replacing, spreadsheet_text
from samebits.graph.structure import Graph
from samebits.runtime.views import View

Figures = dict[str, Any]

_TOP_NODES = 5


def of_graph(graph: Graph) -> Figures:
    return {
        "nodes": len(graph.nodes),
        "edges": graph.edge_count,
        "directed": graph.directed,
        "weighted": graph.weighted,
    }


def of_depths(depths: View) -> Figures:
    found = depths[depths >= 0]
    return {"reached": len(found), "max depth": int(found.max()), "sum of depths": int(found.sum())}


def of_lengths(lengths: View) -> Figures:
    found = lengths[np.isfinite(lengths)]
    scale = 2.0**32 if found.max() > 1e290 else 1.0  # fsum refuses to overflow
    total = math.fsum((found / scale).tolist()) * scale
    return {"reached": len(found), "max length": float(found.max()), "sum of lengths": total}


def of_components(labels: View) -> Figures:
    sizes = np.bincount(labels)
    return {"components": int(np.count_nonzero(sizes)), "largest": int(sizes.max(initial=0))}


def of_ranks(graph: Graph, ranks: View) -> Figures:
    best = np.argsort(-ranks, kind="stable")[:_TOP_NODES]
    return {"top": [{"node": graph.nodes.item(node), "rank": ranks.item(node)} for node in best]}


def write_csv(path: Path, graph: Graph, name: str, values: View) -> None:
    """A row for each node. Floats are written so that they read back to the same bits."""
    try:
        with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(["node", name])
            writer.writerows(zip(_cells(graph.nodes), _cells(values), strict=True))
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}", fix="choose another path") from None


def _cells(column: View) -> list[Any]:
    if column.dtype != object:
        return list(column.tolist())
    return [spreadsheet_text(label) for label in column]
