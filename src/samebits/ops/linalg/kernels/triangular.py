"""Forward substitution and Cholesky factorisation, for one block on the diagonal.

`totals` holds the chains so far, of the blocks before this one. Without it they start at zero.
"""

import numpy as np

import samebits as sb
from samebits.ops.linalg.kernels.elements import over_real
from samebits.ops.linalg.kernels.teams import own_item, own_team

BLOCK = 32

# What a triangle's diagonal is taken to hold.
ONES, REALS, ANYTHING = range(3)


@sb.func
def _finished(total, side, divisor, diagonal):
    value = total if side is None else side + total
    if diagonal == REALS:
        return over_real(value, divisor.real)
    return value if diagonal == ONES else value / divisor


@sb.kernel(bounds="unchecked")
def substitute_columns(t, totals, b, x, diagonal: sb.Const, in_lanes: sb.Const):
    """A thread for each column of `x`, which may be `totals` or `b`. Without `b`, the chains include it."""
    matrix, j = own_item(in_lanes)
    found, n = sb.local(BLOCK, x.dtype), t.shape[-1]
    sides = None if b is None else sb.local(BLOCK, x.dtype)
    for i in range(n):  # all loads come before all stores, so that none waits
        if totals is not None:
            found[i] = totals[matrix, i, j]
        if b is not None:
            sides[i] = b[matrix, i, j]
    for i in range(n):
        total = found[i]
        for k in range(i):
            total = sb.fma(-t[matrix, i, k], found[k], total)
        found[i] = _finished(total, None if b is None else sides[i], t[matrix, i, i], diagonal)
    for i in range(n):
        x[matrix, i, j] = found[i]


@sb.kernel(bounds="unchecked")
def substitute_rows(t, totals, b, x, diagonal: sb.Const):
    """The same by a subgroup for each column, for a GPU that the columns would not fill."""
    (matrix, j), lane, n = sb.group_id(), sb.lane_id(), t.shape[-1]
    rows = sb.shared((BLOCK, BLOCK + 1), x.dtype)
    for row, value in enumerate(tuple(t[matrix, min(row, n - 1), min(lane, n - 1)] for row in range(BLOCK))):
        rows[row, lane] = value
    i = min(lane, n - 1)
    total = x.dtype(0) if totals is None else totals[matrix, i, j]
    side = None if b is None else x.dtype(b[matrix, i, j])
    sb.subgroup_barrier()
    for k in range(n):
        found = sb.subgroup_shuffle(_finished(total, side, rows[k, k], diagonal), k)
        if lane == k:
            x[matrix, k, j] = found
        total = sb.fma(-rows[lane, k], found, total)


@sb.kernel(bounds="unchecked")
def substitute_in_registers(t, totals, b, x, diagonal: sb.Const):
    """The same for a GPU and many columns. A thread's chains move up by one at each step."""
    (matrix, j), lane, n = sb.global_id(), sb.lane_id(), t.shape[-1]
    below = sb.shared((BLOCK, BLOCK), x.dtype)  # each column of `t`, from the diagonal down
    for k, value in enumerate(tuple(t[matrix, min(k + lane, n - 1), min(k, n - 1)] for k in range(BLOCK))):
        below[k, lane] = value
    sb.subgroup_barrier()
    if j >= x.shape[-1]:
        return
    rows = tuple(min(i, n - 1) for i in range(BLOCK))
    chains = tuple(x.dtype(0) if totals is None else totals[matrix, i, j] for i in rows)
    sides = None if b is None else sb.local(BLOCK, x.dtype)
    for i, side in enumerate(() if b is None else tuple(b[matrix, i, j] for i in rows)):
        sides[i] = side
    for k in range(n):
        x[matrix, k, j] = found = _finished(chains[0], None if b is None else sides[k], below[k, 0], diagonal)
        chains = (*(sb.fma(-below[k, r], found, chains[r]) for r in range(1, BLOCK)), found)


@sb.kernel(bounds="unchecked")
def factor_hermitian(a, totals, u, side: sb.Const, is_alone: sb.Const):
    """By a team for each matrix, from the upper triangle. A pivot that has no root stays on the diagonal."""
    team = own_team(is_alone)
    matrix, lane, n = team.matrix, team.member, a.shape[-1]
    rows = sb.local((side, side), u.dtype) if is_alone else sb.shared((side, side + 1), u.dtype)
    given = a[matrix] if is_alone else sb.shared((side, side), a.dtype)
    if not is_alone:
        team.load(given, a[matrix])
    if totals is not None:
        team.load(rows, totals[matrix])
    for i in range(n):
        for first in range(i, n, team.size):
            j = first + lane
            if team.has_item(first, n):
                total = rows[i, j]
                for k in range(i):
                    total = sb.fma(-rows[k, i].conjugate(), rows[k, j], total)
                rows[i, j] = u.dtype(given[i, j]) + total
        team.meet()
        pivot = rows[i, i].real
        root = np.sqrt(pivot) if pivot > 0 else pivot
        team.meet()
        for first in range(i, n, team.size):
            j = first + lane
            if team.has_item(first, n):
                rows[i, j] = u.dtype(root) if j == i else over_real(rows[i, j], root)
        team.meet()
    for first in range(0, n, team.size):
        if team.has_item(first, n):
            for i in range(n):
                u[matrix, i, first + lane] = rows[i, first + lane] if first + lane >= i else u.dtype(0)
