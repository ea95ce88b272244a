"""The minimum cut of a flow network, by Dinic's algorithm."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import pairwise

SOURCE, SINK = "source", "sink"

Network = dict[Hashable, dict[Hashable, float]]  # the room that each edge has left


def behind_minimum_cut(edges: Iterable[tuple[Hashable, Hashable, float]]) -> set[Hashable]:
    """The vertices on the sink's side. Of all minimum cuts, it takes the nearest to the sink."""
    room: Network = defaultdict(dict)
    for tail, head, capacity in edges:
        room[tail][head] = capacity
        room[head].setdefault(tail, 0)
    while SOURCE in (distances := _distances_to_sink(room)):
        _saturate(room, distances)
    return set(distances)


def _distances_to_sink(room: Network) -> dict[Hashable, int]:
    distances: dict[Hashable, int] = {SINK: 0}
    waiting: list[Hashable] = [SINK]
    for head in waiting:
        for tail in room[head]:
            if tail not in distances and room[tail][head]:
                distances[tail] = distances[head] + 1
                waiting.append(tail)
    return distances


def _saturate(room: Network, distances: dict[Hashable, int]) -> None:
    """Push flow along the shortest paths, until each has a full edge."""
    onward = {
        tail: [head for head in room[tail] if distances.get(head) == distance - 1]
        for tail, distance in distances.items()
    }
    path: list[Hashable] = [SOURCE]
    while path:
        tail = path[-1]
        if tail == SINK:
            flow = min(room[tail][head] for tail, head in pairwise(path))
            for tail, head in pairwise(path):
                room[tail][head] -= flow
                room[head][tail] += flow
            del path[1:]
        elif not onward[tail]:
            path.pop()
        elif room[tail][head := onward[tail][-1]] and (head == SINK or onward[head]):
            path.append(head)
        else:
            onward[tail].pop()
