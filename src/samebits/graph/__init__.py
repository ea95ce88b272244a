"""Graph analysis, with the same bits on every device. Each algorithm is a loop that stays on the device."""

from samebits.graph.algorithms import bfs, components, dataflow, pagerank, shortest_paths
from samebits.graph.building import from_edges, from_scipy
from samebits.graph.reading import read
from samebits.graph.structure import Graph

__all__ = [
    "Graph",
    "bfs",
    "components",
    "dataflow",
    "from_edges",
    "from_scipy",
    "pagerank",
    "read",
    "shortest_paths",
]


def __dir__() -> list[str]:
    return __all__
