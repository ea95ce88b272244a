"""A graph: its labels and its edges."""

from __future__ import annotations

import bisect
import numbers
import reprlib
import unicodedata
from typing import Any

import numpy as np

from samebits.errors import Error, LaunchError
from samebits.graph.adjacency import MOST_ITEMS, Adjacency, compress
from samebits.locking import cached_property
from samebits.runtime.views import View
from samebits.source import caller_span


class Graph:
    """A graph that never changes. Make one with `read`, `from_edges` or `from_scipy`.

    `nodes` holds the labels, sorted; every result has its rows in that order. `edge_count` counts an
    undirected edge once.

    >>> g = sb.graph.from_edges([30, 10], [10, 20])
    >>> isinstance(g, sb.graph.Graph), g.nodes.tolist(), g.edge_count
    (True, [10, 20, 30], 2)
    """

    def __init__(
        self,
        nodes: View,
        sources: View,
        targets: View,
        weights: View | None,
        directed: bool,
        weight_doubt: Error | None = None,
    ) -> None:
        self._weight_doubt = weight_doubt  # to be raised if weights are needed: its file may have had some
        self.nodes = nodes
        self.directed = directed
        self.edge_count = len(sources)
        if max(len(nodes), len(sources) * (1 if directed else 2)) > MOST_ITEMS:
            why = f"a graph of {len(nodes):,} nodes and {len(sources):,} edges is too large"
            fix = f"keep both within {MOST_ITEMS:,}, with an undirected edge counted twice"
            raise LaunchError(why, caller_span(), fix)
        nodes.flags.writeable = False
        sources, targets = sources.astype(np.int32, copy=False), targets.astype(np.int32, copy=False)
        if not directed:
            sources, targets, weights = mirrored(sources, targets, weights)
        self._outgoing, self._weights = compress(len(nodes), sources, targets, weights)

    @property
    def weighted(self) -> bool:
        return self._weights is not None

    def __repr__(self) -> str:
        kind = ("directed" if self.directed else "undirected") + ", weighted" * self.weighted
        return f"<Graph of {len(self.nodes):,} nodes and {self.edge_count:,} edges, {kind}>"

    def position(self, label: Any) -> int:
        """Where a label is in `nodes`, and so in every result.

        >>> sb.graph.from_edges([30, 10], [10, 20]).position(30)
        2
        """
        nodes, has_text = self.nodes, self.nodes.dtype == object
        if not len(nodes):
            why = f"the graph is empty, so it has no node {reprlib.repr(label)}"
            raise LaunchError(why, caller_span(), "check the file or the arrays that it was made from")
        label = label.item() if getattr(label, "shape", None) == () else label
        if isinstance(label, str if has_text else numbers.Real) and not isinstance(label, bool):
            for spelling in _spellings(label):
                found = bisect.bisect_left(nodes, spelling)
                if found < len(nodes) and nodes.item(found) == spelling:
                    return found
        ends = " to ".join(reprlib.repr(nodes.item(end)) for end in (0, -1))
        fix = (
            f"pass a label from `graph.nodes`: they are {'strings' if has_text else 'integers'}, from {ends}"
        )
        raise LaunchError(f"the graph has no node {reprlib.repr(label)}", caller_span(), fix)

    @cached_property
    def _incoming(self) -> Adjacency:
        if not self.directed:
            return self._outgoing
        return compress(len(self.nodes), self._outgoing.targets, self._outgoing.sources())[0]

    @cached_property
    def _weight_bounds(self) -> tuple[float, float]:
        """The least weight, or NaN if there is one; and the least that is positive, normal and finite."""
        weights, limits = self._weights, np.finfo(np.float64)
        assert weights is not None
        lightest = weights.min(initial=limits.max, where=weights >= limits.smallest_normal)
        return float(weights.min(initial=np.inf)), float(lightest)

    def _ends_of(self, edge: int) -> tuple[Any, Any]:
        source = int(np.searchsorted(self._outgoing.offsets, edge, "right")) - 1
        return self.nodes.item(source), self.nodes.item(self._outgoing.targets[edge])


def _spellings(label: Any) -> list[Any]:
    """The label, and then its accents composed and decomposed."""
    if not isinstance(label, str):
        return [label]
    return [label, unicodedata.normalize("NFC", label), unicodedata.normalize("NFD", label)]


def mirrored(
    sources: View, targets: View, weights: View | None, *, negates: bool = False, where: View | bool = True
) -> tuple[View, View, View | None]:
    """Each edge in both directions, but a self-loop once. `negates` concerns the weight of the way back."""
    back = (sources != targets) & where
    if weights is not None:
        weights = np.append(weights, -1 * weights[back] if negates else weights[back])
    return np.append(sources, targets[back]), np.append(targets, sources[back]), weights
