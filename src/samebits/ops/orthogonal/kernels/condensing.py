"""Reduce a matrix to a real tridiagonal or bidiagonal one, by reflections that are stored as in LAPACK.

Each step has a part for one group, which makes a reflection, and a part that the matrix's team shares out by
columns. That part also finishes the step before, so a column is read once a step.
"""

import math
from typing import Any, NamedTuple

import samebits as sb
from samebits.ops.orthogonal.kernels.scalars import larger_part, scaling, times
from samebits.ops.orthogonal.kernels.vectors import (
    across_lanes,
    add_multiple,
    chunk_of,
    fetch,
    from_its_lane,
    inner,
    make_reflection,
    next_own,
    reflect,
    team,
    unpacked,
    wait_for_team,
)


class Condensed(NamedTuple):
    """For each matrix. It is the two diagonals times the unit, which is NaN if there is no answer."""

    diagonal: Any
    beside: Any  # as long as the diagonal, with a zero at its end
    unit: Any


@sb.func
def _normalize(a, out, members):
    """Scale the largest element to about 1. A matrix that is not finite becomes zero."""
    matrix, member, team_size = team(members)
    lanes, lane, sizes = sb.group_size(), sb.local_id(), out.diagonal[matrix]
    largest = sb.f64(0)
    for j in range(member, len(a), team_size):
        for start in range(0, a.shape[1], lanes):
            largest = max(largest, larger_part(a[j, start + lane]))
    largest = across_lanes(largest, "max")
    if lane == 0:
        sizes[member] = largest
    wait_for_team(members)
    for other in range(lane, team_size, lanes):
        largest = max(largest, sizes[other])
    largest = across_lanes(largest, "max")
    scale, unit = scaling(largest)
    for j in range(member, len(a), team_size):
        for start in range(0, a.shape[1], lanes):
            scaled = times(a[j, start + lane], scale)
            a[j, start + lane] = scaled if math.isfinite(largest) else 0
    if member == 0 and lane == 0:
        out.unit[matrix] = unit if math.isfinite(largest) else math.nan
        out.beside[matrix, len(a) - 1] = 0
    wait_for_team(members)


@sb.func
def _updated(old, v_i, w_i, v_j, w_j):
    """An element of `A - v w^H - w v^H`. Without `fma`, the matrix stays exactly Hermitian."""
    return old - (v_i * w_j.conjugate() + w_i * v_j.conjugate())


@sb.kernel(bounds="unchecked")
def tridiagonalize(columns, taus, vectors, out, members, depth: sb.Const):
    """`vectors` starts as zeros. It has the `v` of two steps, by their parity, then `w`, then `tau A v`."""
    matrix, member, team_size = team(members)
    step, lane, zero, one = depth * sb.group_size(), sb.local_id(), columns.dtype(0), columns.dtype(1)
    a, w, product = columns[matrix], vectors[matrix, 2], vectors[matrix, 3]
    _, n, length = columns.shape
    _normalize(a, out, members)
    for k in range(n):
        last, v = vectors[matrix, (k + 1) % 2], vectors[matrix, k % 2]
        if member == 0:
            if k > 0:
                factor = times(taus[matrix, k - 1], -0.5) * inner(product, last, chunk_of(k), zero, depth)
                w_k = sb.fma(one, factor, product[k])
                for start in range(chunk_of(k), length, step):
                    for i, is_inside, old, last_i, product_i in fetch(start, depth, a[k], last, product):
                        if is_inside:
                            w[i] = w_i = sb.fma(last_i, factor, product_i) if i >= k else zero
                            a[k, i] = _updated(old, last_i, w_i, one, w_k)
            diagonal = from_its_lane(a[k], k).real
            if lane == 0:
                out.diagonal[matrix, k] = diagonal
            if k < n - 1:
                beta, tau = make_reflection(a[k], k + 1, depth)
                for start in range(chunk_of(k + 1), length, step):
                    for i, _, stored in fetch(start, depth, a[k]):
                        v[i] = unpacked(stored, i, k + 1)
                if lane == 0:
                    out.beside[matrix, k], taus[matrix, k] = beta, tau
        wait_for_team(members)
        for j in range(next_own(k + 1, member, team_size), n, team_size):
            total, last_j, w_j = zero, last[j], w[j]
            for start in range(chunk_of(k + 1), length, step):
                for i, is_inside, old, last_i, w_i, v_i in fetch(start, depth, a[j], last, w, v):
                    if is_inside:
                        a[j, i] = updated = _updated(old, last_i, w_i, last_j, w_j)
                        total = sb.fma(updated.conjugate(), v_i, total)
            total = taus[matrix, k] * across_lanes(total)
            if lane == 0:
                product[j] = total
        wait_for_team(members)


@sb.kernel(bounds="unchecked")
def bidiagonalize(columns, left_taus, right_taus, rows, products, out, members, depth: sb.Const):
    """`rows` and `products` start as zeros.

    `rows` has the right reflections of two steps, by their parity. `products` has `-tau A v`, and then the
    chains of `A v`, to which the columns are dealt in turn.
    """
    matrix, member, team_size = team(members)
    lanes, lane, zero, one = sb.group_size(), sb.local_id(), columns.dtype(0), columns.dtype(1)
    a, product, chains = columns[matrix], products[matrix, 0], products.shape[1] - 1
    _, n, length = columns.shape
    _normalize(a, out, members)
    for k in range(n):
        last, row = rows[matrix, (k + 1) % 2], rows[matrix, k % 2]
        if member == 0:
            for start in range(chunk_of(k), length if k > 0 else 0, lanes):
                i, total = start + lane, zero
                for chain in range(chains):
                    total += products[matrix, 1 + chain, i]
                total *= -right_taus[matrix, k - 1]
                product[i] = total if i >= k else 0
                a[k, i] += product[i]
            beta, tau = make_reflection(a[k], k, depth)
            if lane == 0:
                out.diagonal[matrix, k], left_taus[matrix, k] = beta, tau
        wait_for_team(members)
        if k == n - 1:
            break
        for j in range(next_own(k + 1, member, team_size), n, team_size):
            add_multiple(a[j], product, last[j].conjugate(), chunk_of(k), depth)
            reflect(a[j], a[k], k, left_taus[matrix, k].conjugate(), depth)
            if lane == k % lanes:
                row[j] = a[j, k].conjugate()
            if lane == (k - 1) % lanes and k > 0:
                a[j, k - 1] = last[j]
        wait_for_team(members)
        if member == 0:
            beta, tau = make_reflection(row, k + 1, depth)
            if lane == 0:
                out.beside[matrix, k], right_taus[matrix, k] = beta, tau
        wait_for_team(members)
        top = chunk_of(k + 1)
        for item in range(member, (length - top) // lanes * chains, team_size):
            chain, i, total = item % chains, top + item // chains * lanes + lane, zero
            for j in range(next_own(k + 1, chain, chains), n, chains):
                total = sb.fma(a[j, i], one if j == k + 1 else row[j], total)
            products[matrix, 1 + chain, i] = total
        wait_for_team(members)
