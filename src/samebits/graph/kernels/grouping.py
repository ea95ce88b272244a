"""A stable counting sort of edges by their source, for CPUs. Each group has a stretch of the edges."""

import samebits as sb
from samebits.graph.kernels.pieces import share


@sb.kernel(bounds="unchecked")
def count(sources, counts):
    own = counts[sb.group_id()]
    for edge in range(*share(len(sources))):
        own[sources[edge]] += 1


@sb.kernel(bounds="unchecked")
def scatter(sources, slots, given, grouped):
    """`slots` has each group's next place for each node. `given` and `grouped` are tuples of columns."""
    own = slots[sb.group_id()]
    for edge in range(*share(len(sources))):
        slot = own[sources[edge]]
        own[sources[edge]] = slot + 1
        for column, result in zip(given, grouped):  # noqa: B905 (they are known to match while compiling)
            result[slot] = column[edge]
