"""PageRank by power iteration.

Ranks add up to 1, so what flows along edges is held in fixed point. Its sums are exact: they depend on no
order, and nodes that the graph cannot tell apart get the very same rank.
"""

import numpy as np

import samebits as sb
from samebits.graph.kernels.chunks import CHUNK, chunk, chunk_count, share

_ONE = 2.0**62


@sb.func
def _fixed(value):
    return sb.i64(np.rint(value * _ONE))


@sb.func
def _set_rank(node, rank, offsets, ranks, outflows):
    """Gives what a node without edges leaves to all."""
    degree = offsets[node + 1] - offsets[node]
    outflow = _fixed(rank / max(degree, 1))
    ranks[node], outflows[node] = rank, outflow
    return 0 if degree else outflow


@sb.func
def _gather(incoming, outflows, inflows):
    for number in range(*share(chunk_count(incoming))):
        node, first, end = chunk(incoming, number)
        total = sb.i64(0)
        for edge in range(first, end):
            total += outflows[incoming.targets[edge]]
        if incoming.offsets[node + 1] - incoming.offsets[node] > CHUNK:
            sb.atomic_add(inflows, node, total)
        else:
            inflows[node] = total


@sb.kernel(bounds="unchecked")
def iterate(offsets, incoming, ranks, outflows, inflows, damping, iterations, tol):
    """`inflows` starts as zeros. It stops early once the ranks' changes add up to no more than `tol`."""
    count = len(ranks)
    left = sb.i64(0)
    for node in range(*share(count)):
        left += _set_rank(node, sb.f64(1) / count, offsets, ranks, outflows)
    for _ in range(iterations):
        for_each = (1 - damping + damping * (sb.f64(sb.grid_reduce(left)) / _ONE)) / count
        _gather(incoming, outflows, inflows)
        sb.grid_sync()
        left, change = sb.i64(0), sb.u64(0)
        for node in range(*share(count)):
            rank = for_each + damping * (sb.f64(inflows[node]) / _ONE)
            inflows[node] = 0
            change += sb.u64(_fixed(abs(rank - ranks[node])))
            left += _set_rank(node, rank, offsets, ranks, outflows)
        if sb.f64(sb.grid_reduce(change)) / _ONE <= tol:
            break
