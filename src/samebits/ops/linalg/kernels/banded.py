"""LU factorisation and solves of band matrices, with `below` and `above` diagonals beside the main one.

Row i of `lu` holds the columns from `i - below` to `i + below + above`, since swaps widen the upper band.
Multipliers stay in the rows where they were found, so a solve swaps as it goes.
"""

import samebits as sb
from samebits.ops.linalg.kernels.elements import divisor_of, pivot_size
from samebits.ops.linalg.kernels.teams import own_team


@sb.kernel(bounds="unchecked")
def spread_band(ab, lu, below, above):
    """From SciPy's layout, where the element (i, j) is `ab[above + i - j, j]`."""
    matrix, i, place = sb.global_id()
    j = i + place - below
    is_given = 0 <= j < ab.shape[-1] and place <= below + above
    lu[matrix, i, place] = ab[matrix, below + above - place, j] if is_given else lu.dtype(0)


@sb.kernel(bounds="unchecked")
def factor_band(lu, pivots, below: sb.Const, above: sb.Const, is_alone: sb.Const):
    team = own_team(is_alone)
    rows, lane, (n, width) = lu[team.matrix], team.member, (lu.shape[1], 2 * below + above + 1)
    for k in range(n):
        depth = min(below, n - 1 - k)
        largest, down = pivot_size(rows[k, below]), 0
        for d in range(1, below + 1):
            size = pivot_size(rows[k + d, below - d]) if d <= depth else 0
            if size > largest:
                largest, down = size, d
        if lane == 0:
            pivots[team.matrix, k] = k + down
        team.meet()
        if down:
            for j in range(below + lane, width, team.size):
                rows[k, j], rows[k + down, j - down] = rows[k + down, j - down], rows[k, j]
        team.meet()
        for d in range(1 + lane, below + 1, team.size):
            if d <= depth:
                rows[k + d, below - d] /= divisor_of(rows[k, below])
        team.meet()
        for d in range(1, below + 1):
            if d <= depth:
                multiplier = rows[k + d, below - d]
                for first in range(below + 1, width, team.size):
                    if team.has_item(first, width):
                        j = first + lane
                        rows[k + d, j - d] = sb.fma(-multiplier, rows[k, j], rows[k + d, j - d])
        team.meet()


@sb.kernel(bounds="unchecked")
def solve_band(lu, pivots, x, below: sb.Const, above: sb.Const):
    """In place, with a thread for each column."""
    (matrix, j), n = sb.global_id(), lu.shape[1]
    for k in range(n):
        other = pivots[matrix, k]
        found = x[matrix, other, j]
        x[matrix, other, j] = x[matrix, k, j]
        x[matrix, k, j] = found
        for d in range(1, below + 1):
            if k + d < n:
                x[matrix, k + d, j] = sb.fma(-lu[matrix, k + d, below - d], found, x[matrix, k + d, j])
    for i in reversed(range(n)):
        total = x[matrix, i, j]
        for d in reversed(range(1, below + above + 1)):
            if i + d < n:
                total = sb.fma(-lu[matrix, i, below + d], x[matrix, i + d, j], total)
        x[matrix, i, j] = total / lu[matrix, i, below]
