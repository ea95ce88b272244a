"""Weak components, by a union-find that all threads work on at once.

A parent is always lower than its child. So the forest's shape depends on the schedule, but each tree's root
is its component's lowest node.
"""

import samebits as sb
from samebits.graph.kernels.chunks import chunk, chunk_count, share


@sb.func
def _root(parents, start):
    """Halves the path on its way."""
    node = sb.i32(start)
    parent = sb.atomic_load(parents, node)
    while True:
        above = sb.atomic_load(parents, parent)
        if above == parent:
            return parent
        sb.atomic_min(parents, node, above)
        node, parent = above, sb.atomic_load(parents, above)


@sb.func
def _join(parents, one, other):
    """Join two nodes that were roots when last seen, and give the lower."""
    while one != other:
        low, high = min(one, other), max(one, other)
        if sb.atomic_cas(parents, high, high, low) == high:
            return low
        one, other = _root(parents, low), _root(parents, high)
    return one


@sb.kernel(bounds="unchecked")
def label(edges, is_symmetric, parents):
    for node in range(*share(len(parents))):
        first = edges.offsets[node]
        parents[node] = min(node, edges.targets[first]) if first < edges.offsets[node + 1] else node
    sb.grid_sync()
    for number in range(*share(chunk_count(edges))):
        owner, start, end = chunk(edges, number)
        root = _root(parents, owner)
        for edge in range(start, end):
            target = edges.targets[edge]
            if target < owner or not is_symmetric:
                root = _join(parents, root, _root(parents, target))
    sb.grid_sync()
    for node in range(*share(len(parents))):
        top = _root(parents, node)
        if top < sb.atomic_load(parents, node):
            sb.atomic_min(parents, node, top)
