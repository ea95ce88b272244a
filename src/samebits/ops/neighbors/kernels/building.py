"""Sort points by the buckets of their cells."""

import math

import samebits as sb
from samebits.ops.neighbors.kernels.cells import CELL_BITS, LINE_BITS, bucket_of, tick_of, wrapped

_BAD_POINT = "sb.ops.neighbor_grid: a position is NaN or infinite; fix: pass finite positions"


@sb.func
def _position(points, i, period):
    return tuple(wrapped(points[i, axis], length) for axis, length in enumerate(period))


@sb.kernel(bounds="unchecked")
def find_buckets(points, radius, period, buckets, keys):
    i = sb.global_id()
    assert sum(not math.isfinite(points[i, axis]) for axis in range(len(period))) == 0, _BAD_POINT
    position = _position(points, i, period)
    *others, last = tuple(tick_of(x, radius, length) for x, length in zip(position, period, strict=True))
    keys[i] = bucket_of(last >> CELL_BITS, tuple(tick >> LINE_BITS for tick in others), buckets)


@sb.kernel(bounds="unchecked")
def gather(points, period, keys, sorter, order, positions, starts):
    """The last point of each bucket notes where the next one starts. `starts` must be zeros."""
    k = sb.global_id()
    order[k] = i = sorter[k]
    for axis, x in enumerate(_position(points, i, period)):
        positions[k, axis] = x
    if k + 1 == len(sorter) or keys[sorter[k + 1]] != keys[i]:
        starts[keys[i] + 1] = k + 1
