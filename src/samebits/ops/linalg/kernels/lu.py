"""LU factorisation of a panel of a few columns, by a team for each matrix.

The order is Crout's, in which an element takes all of its updates at once and so is stored only once.
"""

import samebits as sb
from samebits.ops.linalg.kernels.elements import divisor_of, pivot_size
from samebits.ops.linalg.kernels.teams import own_team


@sb.func
def _finish_column(team, columns, top, k, height):
    """Update column k from the diagonal down, and give the row of its pivot."""
    largest, place = -pivot_size(top.dtype(1)), k
    for first in range(k, height, team.size):
        i = first + team.member
        if team.has_item(first, height):
            total = columns[k, i]
            for j in range(k):
                total = sb.fma(-columns[j, i], top[j, k], total)
            columns[k, i] = total
            size = pivot_size(total)
            if size > largest:
                largest, place = size, i
    is_best = largest == team.combined(largest, "max")
    return sb.i64(team.combined(sb.i32(place if is_best else height), "min"))


@sb.func
def _eliminate(team, columns, top, pivots, first_row, height, width):
    """`columns` holds the panel transposed. Its first `width` rows are finished in `top` instead."""
    lane = team.member
    for k in range(width):
        pivot = _finish_column(team, columns, top, k, height)
        if lane == 0:
            pivots[k] = first_row + pivot
        team.meet()
        for first in range(0, width, team.size):
            if team.has_item(first, width):
                top[k, first + lane] = columns[first + lane, pivot]
                columns[first + lane, pivot] = columns[first + lane, k]
        team.meet()
        for first in range(k + 1, width, team.size):
            if team.has_item(first, width):
                total = top[k, first + lane]
                for j in range(k):
                    total = sb.fma(-top[k, j], top[j, first + lane], total)
                top[k, first + lane] = total
        divisor = divisor_of(top[k, k])
        for first in range(k + 1, height, team.size):
            if team.has_item(first, height):
                columns[k, first + lane] /= divisor
        team.meet()


@sb.kernel(bounds="unchecked")
def factor_panel(columns, pivots, first_row, side: sb.Const):
    """In place, for transposed panels of up to `side` columns."""
    team = own_team(False)
    matrix, (width, height) = team.matrix, columns.shape[1:]
    top = sb.shared((side, side + 1), columns.dtype)
    _eliminate(team, columns[matrix], top, pivots[matrix], first_row, height, width)
    for first in range(0, width, team.size):
        if team.has_item(first, width):
            for j in range(width):
                columns[matrix, j, first + team.member] = top[first + team.member, j]


@sb.kernel(bounds="unchecked")
def factor_small(a, lu, pivots, side: sb.Const, is_alone: sb.Const):
    """For square matrices of up to `side` rows, which stay in the team's memory."""
    team = own_team(is_alone)
    matrix, lane, n = team.matrix, team.member, a.shape[-1]
    columns = sb.local((side, side), lu.dtype) if is_alone else sb.shared((side, side + 1), lu.dtype)
    top = sb.local((side, side), lu.dtype) if is_alone else sb.shared((side, side + 1), lu.dtype)
    team.load(columns, a[matrix], transposes=True)
    _eliminate(team, columns, top, pivots[matrix], 0, n, n)
    for first in range(0, n, team.size):
        if team.has_item(first, n):
            for i in range(n):
                lu[matrix, i, first + lane] = top[i, first + lane]


@sb.kernel(bounds="unchecked")
def swap_rows(x, pivots, first_row, undoes: sb.Const):
    """Row `first_row + k` changes places with row `pivots[k]`, for each k in turn."""
    (matrix, j), count = sb.global_id(), pivots.shape[-1]
    for turn in range(count):
        k = count - 1 - turn if undoes else turn
        i, other = first_row + k, pivots[matrix, k]
        x[matrix, i, j], x[matrix, other, j] = x[matrix, other, j], x[matrix, i, j]
