"""LU factorisation of a panel that is too tall for one group of a GPU, with a thread for each row.

The threads meet only once for each column, because no row moves. A thread just follows where the swaps
would put its row, which decides ties between pivots.
"""

import samebits as sb
from samebits.ir.nodes import SUBGROUP_SIZE
from samebits.ops.linalg.kernels.elements import divisor_of, pivot_size
from samebits.ops.linalg.kernels.triangular import BLOCK

_ROWS = 1 << 32  # a candidate's place is its position times this, plus its thread
_NOWHERE = (1 << 63) - 1


@sb.func
def _winning_place(sizes, places):
    """Of the first largest among the groups' candidates."""
    size, place = sizes.dtype(-1), sb.i64(_NOWHERE)
    for group in range(sb.lane_id(), len(sizes), SUBGROUP_SIZE):
        other_size, other_place = sizes[group], places[group]
        if other_size > size or (other_size == size and other_place < place):
            size, place = other_size, other_place
    return sb.subgroup_reduce(place if size == sb.subgroup_reduce(size, "max") else _NOWHERE, "min")


@sb.func
def _eliminate_from_row(columns, k, i, owner):
    """Gives the row's element in the next column."""
    width = len(columns)
    rest = tuple(min(k + c, width - 1) for c in range(1, BLOCK))
    pairs = tuple((columns[c, owner], columns[c, i]) for c in rest)
    columns[k, i] = multiplier = columns[k, i] / divisor_of(columns[k, owner])
    updated = tuple(sb.fma(-multiplier, above, own) for above, own in pairs)
    for c, value in enumerate(updated, 1):
        if k + c < width:
            columns[k + c, i] = value
    return updated[0]


@sb.kernel(bounds="unchecked")
def factor_tall_panel(columns, pivots, first_row, sizes, places):
    """In place, but for the swaps. `sizes` and `places` have room for two columns' candidates."""
    (matrix, i), group, (width, height) = sb.global_id(), sb.group_id(1), columns.shape[1:]
    position, nothing = i, sizes.dtype(-1)
    size = pivot_size(columns[matrix, 0, i]) if i < height else nothing
    for k in range(width):
        largest = sb.group_reduce(size, "max")
        place = sb.group_reduce(position * _ROWS + i if size == largest else _NOWHERE, "min")
        if sb.local_id(1) == 0:
            sizes[matrix, k % 2, group], places[matrix, k % 2, group] = largest, place
        sb.grid_sync()
        pivot, owner = divmod(_winning_place(sizes[matrix, k % 2], places[matrix, k % 2]), _ROWS)
        if i == owner:
            pivots[matrix, k], position = first_row + pivot, k
        elif position == k:
            position = pivot
        size = nothing
        if position > k and i < height:
            size = pivot_size(_eliminate_from_row(columns[matrix], k, i, owner))
