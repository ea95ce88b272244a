"""Building a graph, on the host: tables of labels, and a stable counting sort of edges by source.

Groups have one thread, and each takes a stretch of the edges.
"""

import samebits as sb
from samebits.graph.kernels.chunks import share

_BATCH = 1024  # slots are taken apart from the stores to them, so that cache misses overlap


@sb.func
def _slot_of(label, table):
    mixed = sb.u64(label) * 0x9E3779B97F4A7C15
    return sb.i64(sb.mulhi((mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93, sb.u64(len(table))))


@sb.kernel(bounds="unchecked")
def hash_labels(labels, table):
    """`table` starts as -1, and its length is a power of two."""
    for position in range(len(labels)):
        slot = _slot_of(labels[position], table)
        while table[slot] >= 0:
            slot = (slot + 1) & len(table) - 1
        table[slot] = position


@sb.kernel(bounds="unchecked")
def look_up(labels, table, wanted, positions):
    for edge in range(*share(len(wanted))):
        slot = _slot_of(wanted[edge], table)
        while labels[table[slot]] != wanted[edge]:
            slot = (slot + 1) & len(table) - 1
        positions[edge] = table[slot]


@sb.kernel(bounds="unchecked")
def mark(labels, low, marks):
    for edge in range(*share(len(labels))):
        marks[sb.group_id(), labels[edge] - low] = True


@sb.kernel(bounds="unchecked")
def translate(labels, low, table, positions):
    for edge in range(*share(len(labels))):
        positions[edge] = table[labels[edge] - low]


@sb.kernel(bounds="unchecked")
def count(sources, counts):
    own = counts[sb.group_id()]
    for edge in range(*share(len(sources))):
        own[sources[edge]] += 1


@sb.kernel(bounds="unchecked")
def scatter(sources, slots, given, grouped):
    """`slots` has each group's next place for each node. `given` and `grouped` are tuples of columns."""
    own = slots[sb.group_id()]
    start, stop, _ = share(len(sources))
    taken = sb.local(_BATCH, sb.i32)
    for first in range(start, stop, _BATCH):
        batch = min(_BATCH, stop - first)
        for n in range(batch):
            taken[n] = own[sources[first + n]]
            own[sources[first + n]] = taken[n] + 1
        for column, result in zip(given, grouped, strict=True):
            for n in range(batch):
                result[taken[n]] = column[first + n]
