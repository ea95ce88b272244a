"""Sort points by the buckets of their cells."""

import math

import samebits as sb
from samebits.ops.neighbors.kernels.cells import (
    LEAST_CELLS,
    LEAST_LINES,
    SPREADS,
    bucket_of,
    place_of,
    wrapped,
)

_BAD_POINT = "sb.ops.neighbor_grid: a position is NaN or infinite; fix: pass finite positions"
SAMPLES = 64
_GOLDEN = 0x9E3779B9  # 2**32 over the golden ratio, so that no lattice is sampled along one line
_WIDEST = 1 << 20


@sb.func
def _position(points, i, period):
    return tuple(wrapped(points[i, axis], length) for axis, length in enumerate(period))


@sb.func
def _extent(place, least):
    """That of the group's samples, with a margin for the points beyond them."""
    span = sb.group_reduce(place, "max") - sb.group_reduce(place, "min")
    span = sb.i64(min(sb.u64(span), _WIDEST))
    return max(span + span // 8 + 2, least) | 1


@sb.kernel(bounds="unchecked")
def choose_spreads(points, radius, period, buckets, spreads):
    """If the box around a sample fits the table, its cells go there in C order, so that near ones stay near.

    Else the lines are scattered. Either way every point has a bucket, and the neighbours have one order.
    """
    i = sb.mulhi(sb.u32(sb.local_id()) * _GOLDEN, sb.u32(len(points)))
    *line, cell = place_of(_position(points, i, period), radius, period)
    stride, strides = _extent(cell, LEAST_CELLS), ()
    for place in reversed(line):
        stride, strides = stride * _extent(place, LEAST_LINES), (stride, *strides)
    if sb.local_id() == 0:
        for axis, each in enumerate(strides):
            spreads[axis] = each * ((1 << 32) // buckets) if stride <= buckets else SPREADS[axis]


@sb.kernel(bounds="unchecked")
def find_buckets(points, radius, period, spreads, buckets, keys):
    i = sb.global_id()
    assert sum(not math.isfinite(points[i, axis]) for axis in range(len(period))) == 0, _BAD_POINT
    *line, cell = place_of(_position(points, i, period), radius, period)
    keys[i] = bucket_of(cell, line, tuple(spreads[axis] for axis in range(len(line))), buckets)


@sb.kernel(bounds="unchecked")
def gather(points, period, keys, sorter, order, positions, starts):
    """The last point of each bucket notes where the next one starts. `starts` must be zeros."""
    k = sb.global_id()
    order[k] = i = sorter[k]
    for axis, x in enumerate(_position(points, i, period)):
        positions[k, axis] = x
    if k + 1 == len(sorter) or keys[sorter[k + 1]] != keys[i]:
        starts[keys[i] + 1] = k + 1
