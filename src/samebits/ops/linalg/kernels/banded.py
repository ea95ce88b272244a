"""LU factorisation and solves of band matrices, with `below` and `above` diagonals beside the main one.

Row i of `lu` holds the columns from `i - below` to `i + below + above`, since swaps widen the upper band.
Multipliers stay in the rows where they were found, so a solve swaps as it goes. For a narrow band, the rows
that a step works on slide through one thread's registers.
"""

import samebits as sb
from samebits.ops.linalg.kernels.elements import divisor_of, pivot_size
from samebits.ops.linalg.kernels.teams import own_item, own_team


@sb.func
def _element(ab, i, j, above):
    """From SciPy's layout."""
    diagonal, (diagonals, n) = above + i - j, ab.shape
    return ab[diagonal, j] if 0 <= diagonal < diagonals and i < n and 0 <= j < n else ab.dtype(0)


@sb.func
def _with_first(items, down):
    """Item `down`, and the items after the first once those two have changed places."""
    chosen = items[0]
    for d in sb.unroll(range(1, len(items))):
        chosen = items[d] if down == d else chosen
    return chosen, tuple(items[0] if down == d else items[d] for d in range(1, len(items)))


@sb.kernel(bounds="unchecked")
def factor_narrow(ab, lu, pivots, below: sb.Const, above: sb.Const, in_lanes: sb.Const):
    matrix, n, width = own_item(in_lanes), lu.shape[1], below + above + 1
    rows = tuple(tuple(_element(ab[matrix], i, j, above) for j in range(width)) for i in range(below))
    for k in range(n):
        window = (*rows, tuple(_element(ab[matrix], k + below, k + j, above) for j in range(width)))
        largest, down = pivot_size(window[0][0]), 0
        for d in sb.unroll(range(1, below + 1)):
            if k + d < n and pivot_size(window[d][0]) > largest:
                largest, down = pivot_size(window[d][0]), d
        pivots[matrix, k] = k + down
        top, others = _with_first(window, down)
        for j in sb.unroll(range(width)):
            lu[matrix, k, below + j] = top[j]
        rows = ()
        for d, row in enumerate(others, 1):
            multiplier = row[0] / divisor_of(top[0])
            if k + d < n:
                lu[matrix, k + d, below - d] = multiplier
            rows += ((*(sb.fma(-multiplier, top[j], row[j]) for j in range(1, width)), lu.dtype(0)),)


@sb.kernel(bounds="unchecked")
def solve_narrow(lu, pivots, b, x, below: sb.Const, above: sb.Const, in_lanes: sb.Const):
    """A thread for each column."""
    (matrix, j), n = own_item(in_lanes), lu.shape[1]
    waiting = tuple(b[matrix, min(i, n - 1), j] for i in range(below))
    for k in range(n):
        found, others = _with_first((*waiting, b[matrix, min(k + below, n - 1), j]), pivots[matrix, k] - k)
        x[matrix, k, j] = found
        waiting = tuple(
            sb.fma(-lu[matrix, k + d, below - d], found, side) if k + d < n else side
            for d, side in enumerate(others, 1)
        )
    later = (x.dtype(0),) * (below + above)
    for i in reversed(range(n)):
        total = x[matrix, i, j]
        for d in sb.unroll(reversed(range(1, below + above + 1))):
            if i + d < n:
                total = sb.fma(-lu[matrix, i, below + d], later[d - 1], total)
        x[matrix, i, j] = found = total / lu[matrix, i, below]
        later = (found, *later)[:-1]


@sb.kernel(bounds="unchecked")
def spread_band(ab, lu, below, above):
    matrix, i, place = sb.global_id()
    lu[matrix, i, place] = _element(ab[matrix], i, i + place - below, above)


@sb.kernel(bounds="unchecked")
def factor_wide(lu, pivots, below):
    """In place, by a team for each matrix."""
    team = own_team(False)
    rows, lane, (n, width) = lu[team.matrix], team.member, lu.shape[1:]
    for k in range(n):
        depth = min(below, n - 1 - k)
        largest, down = pivot_size(rows[k, below]), 0
        for d in range(1, depth + 1):
            size = pivot_size(rows[k + d, below - d])
            if size > largest:
                largest, down = size, d
        if lane == 0:
            pivots[team.matrix, k] = k + down
        team.meet()
        if down:
            for j in range(below + lane, width, team.size):
                rows[k, j], rows[k + down, j - down] = rows[k + down, j - down], rows[k, j]
        team.meet()
        for d in range(1 + lane, depth + 1, team.size):
            rows[k + d, below - d] /= divisor_of(rows[k, below])
        team.meet()
        for first in range(below + 1, width, team.size):
            if team.has_item(first, width):
                j = first + lane
                above_it = rows[k, j]
                for d in range(1, depth + 1):
                    rows[k + d, j - d] = sb.fma(-rows[k + d, below - d], above_it, rows[k + d, j - d])
        team.meet()


@sb.kernel(bounds="unchecked")
def solve_wide(lu, pivots, x, below, in_lanes: sb.Const):
    """In place, with a thread for each column."""
    (matrix, j), (n, width) = own_item(in_lanes), lu.shape[1:]
    for k in range(n):
        other = pivots[matrix, k]
        found = x[matrix, other, j]
        x[matrix, other, j] = x[matrix, k, j]
        x[matrix, k, j] = found
        for d in range(1, min(below + 1, n - k)):
            x[matrix, k + d, j] = sb.fma(-lu[matrix, k + d, below - d], found, x[matrix, k + d, j])
    for i in reversed(range(n)):
        total = x[matrix, i, j]
        for d in reversed(range(1, min(width - below, n - i))):
            total = sb.fma(-lu[matrix, i, below + d], x[matrix, i + d, j], total)
        x[matrix, i, j] = total / lu[matrix, i, below]
