"""Sums and Householder reflections of vectors that a subgroup holds.

A group is one subgroup. Lane `i % lanes` alone touches element `i`, and a vector is padded with zeros to
whole chunks of `lanes` elements, so no loop needs a mask. A sum has a chain in each lane, and then adds the
upper half of the lanes to the lower until one is left.

A reflection is `I - tau v v^H`, as in LAPACK: `v` is 0 before some position k and 1 there, and only the rest
of it is stored.
"""

import math

import numpy as np

import samebits as sb
from samebits.ops.linalg.kernels.elements import over_real
from samebits.ops.orthogonal.kernels.scalars import (
    add_square,
    larger_part,
    scaling,
    times,
)

_HALVES = (16, 8, 4, 2, 1)


@sb.func
def chunk_of(k):
    """Where the chunk with element `k` starts."""
    return k & -sb.group_size()


@sb.func
def across_lanes(value, op: sb.Const = "sum"):
    for half in _HALVES:
        if half < sb.group_size():
            other = sb.subgroup_shuffle(value, sb.lane_id() ^ half)
            value = value + other if op == "sum" else max(value, other)
    return sb.subgroup_shuffle(value, 0)


@sb.func
def from_its_lane(x, k):
    """`x[k]`, for all lanes."""
    return sb.subgroup_shuffle(x[chunk_of(k) + sb.local_id()], k - chunk_of(k))


@sb.func
def fetch(start, depth: sb.Const, *vectors):
    """For each of `depth` chunks: this lane's index, whether the vectors reach that far, and their elements.

    A GPU then waits for memory once for them all. The first vector has the length that counts.
    """
    lanes, chunks = sb.group_size(), ()
    for number in sb.unroll(range(depth)):
        own = start + number * lanes
        is_inside = number == 0 or own < len(vectors[0])
        i = np.where(is_inside, own, start) + sb.local_id()
        chunks += ((i, is_inside, *(each[i] for each in vectors)),)
    return chunks


@sb.func
def inner(v, x, begin, total, depth: sb.Const):
    """The sum of `conj(v[i]) * x[i]` from the chunk at `begin` on. Each lane continues its `total`."""
    for start in range(begin, len(v), depth * sb.group_size()):
        for _, is_inside, v_i, x_i in fetch(start, depth, v, x):
            total = np.where(is_inside, sb.fma(v_i.conjugate(), x_i, total), total)
    return across_lanes(total)


@sb.func
def add_multiple(x, v, factor, begin, depth: sb.Const):
    for start in range(begin, len(v), depth * sb.group_size()):
        for i, is_inside, v_i, x_i in fetch(start, depth, v, x):
            if is_inside:
                x[i] = sb.fma(v_i, factor, x_i)


@sb.func
def unpacked(stored, i, k):
    """Element `i` of the whole vector of the reflection at `k`."""
    return stored if i > k else stored.dtype(1) if i == k else stored.dtype(0)


@sb.func
def reflect(x, v, k, tau, depth: sb.Const):
    """Multiply `x` by `I - tau v v^H`."""
    i, rest = chunk_of(k) + sb.local_id(), chunk_of(k) + sb.group_size()
    head, old = unpacked(v[i], i, k), x[i]
    first = sb.fma(head.conjugate(), old if i >= k else 0, x.dtype(0))
    factor = -tau * inner(v, x, rest, first, depth)
    x[i] = sb.fma(head, factor, old) if i >= k else old
    add_multiple(x, v, factor, rest, depth)


@sb.func
def make_reflection(x, k, depth: sb.Const):
    """Find the reflection whose adjoint clears `x` after `k` and leaves a real number, `beta`, at `k`.

    `x` gets `beta` and the rest of `v`. The results are `beta` and `tau`.
    """
    step, alpha, largest = depth * sb.group_size(), from_its_lane(x, k), sb.f64(0)
    for start in range(chunk_of(k), len(x), step):
        for i, _, x_i in fetch(start, depth, x):
            largest = max(largest, np.where(i > k, larger_part(x_i), 0))
    largest = across_lanes(largest, "max")
    beta, tau = alpha.real, x.dtype(0)
    if largest != 0 or alpha.imag != 0:
        scale, unit = scaling(max(largest, larger_part(alpha)))  # so that no square that matters underflows
        squares, alpha = sb.f64(0), times(alpha, scale)
        for start in range(chunk_of(k), len(x), step):
            for i, is_inside, x_i in fetch(start, depth, x):
                squares = add_square(np.where(is_inside & (i > k), times(x_i, scale), 0), squares)
        norm = -math.copysign(math.sqrt(add_square(alpha, across_lanes(squares))), alpha.real)
        beta, tau, factor = norm * unit, over_real(norm - alpha, norm), 1 / (alpha - norm)
        for start in range(chunk_of(k), len(x), step):
            for i, is_inside, x_i in fetch(start, depth, x):
                if is_inside:
                    x[i] = times(x_i, scale) * factor if i > k else x.dtype(beta) if i == k else x_i
    return beta, tau


@sb.func
def team(members):
    """This group's matrix, its place among the groups that share that, and their number. None means one."""
    if members is None:
        return sb.group_id(), 0, 1
    return sb.group_id() // members, sb.group_id() % members, members


@sb.func
def wait_for_team(members):
    if members is None:
        sb.subgroup_barrier()
    else:
        sb.grid_sync()


@sb.func
def next_own(start, member, count):
    """The first number from `start` on that falls to this member, when they are dealt out in turn."""
    return start + (member - start) % count
