"""QR by Householder reflections, and products with its Q.

The working copy, `columns`, has a padded row for each column of a matrix. Each column meets the reflections
one at a time and in order, so kernels are free to choose which columns do that together. A tall matrix may be
cut into `blocks` of rows, each of which then counts as a matrix of the batch.
"""

import samebits as sb
from samebits.ops.orthogonal.kernels.scalars import element
from samebits.ops.orthogonal.kernels.vectors import make_reflection, next_own, reflect, team, wait_for_team


@sb.kernel(bounds="unchecked")
def load_columns(a, columns, blocks, form: sb.Const):
    item, j, i = sb.global_id()
    matrix, row = item // blocks, item % blocks * columns.shape[2] + i
    is_inside = row < a.shape[1]
    columns[item, j, i] = element(a[matrix], row, j, form, columns.dtype) if is_inside else 0


@sb.kernel(bounds="unchecked")
def store_triangles(columns, out, blocks):
    """Stack the R of each block."""
    item, i, j = sb.global_id()
    out[item // blocks, item % blocks * sb.num_threads(1) + i, j] = columns[item, j, i] if i <= j else 0


@sb.kernel(bounds="unchecked")
def triangularize(columns, taus, panel, members, depth: sb.Const):
    """In each turn, all later panels meet the last one's reflections, and the next one makes its own."""
    matrix, member, team_size = team(members)
    a, tau = columns[matrix], taus[matrix]
    width, count = columns.shape[1], taus.shape[1]
    for turn in range(sb.cdiv(min(width, count + panel), panel)):
        for own in range(next_own(turn, member, team_size), sb.cdiv(width, panel), team_size):
            left, right = own * panel, min((own + 1) * panel, width)
            for k in range(max(turn - 1, 0) * panel, min(right if own == turn else turn * panel, count)):
                if k >= left:
                    _, made = make_reflection(a[k], k, depth)
                    if sb.local_id() == 0:
                        tau[k] = made
                    sb.subgroup_barrier()
                for j in range(max(left, k + 1), right):
                    reflect(a[j], a[k], k, tau[k].conjugate(), depth)
        wait_for_team(members)


@sb.kernel(bounds="unchecked")
def apply_reflections(
    columns, taus, shift, source, target, tiles, blocks, height, room: sb.Const, depth: sb.Const
):
    """`target` = Q times `source`, which may be the same memory. Reflection k is at position `k + shift`.

    Each block takes `height` rows of `source`, and zeros below. Columns that `source` lacks are those of the
    identity. A group works on a few columns at a time, in its own one of the `tiles`; or else on one, in
    shared memory with this much `room`.
    """
    tile = sb.shared((1, room), columns.dtype) if tiles is None else tiles[sb.group_id()]
    lanes, together, length, width = sb.group_size(), len(tile), columns.shape[2], target.shape[2]
    given, across = 0 if source is None else source.shape[2], sb.cdiv(width, together)
    for number in range(sb.group_id(), len(columns) * across, sb.num_groups()):
        item, left = number // across, number % across * together
        matrix, block, count = item // blocks, item % blocks, min(together, width - left)
        for start in range(0, length, lanes):
            i = start + sb.local_id()
            for j in range(count):
                value = tile.dtype(1) if i == left + j and left + j >= given else tile.dtype(0)
                if source is not None and left + j < given and i < height:
                    value = tile.dtype(source[matrix, block * height + i, left + j])
                tile[j, i] = value
        # A reflection further down leaves a column of the identity as it is.
        for k in reversed(range(taus.shape[1] if left < given else min(taus.shape[1], left + count))):
            for j in range(count):
                reflect(tile[j], columns[item, k], k + shift, taus[item, k], depth)
        for start in range(0, length, lanes):
            i = start + sb.local_id()
            for j in range(count):
                if block * length + i < target.shape[1]:
                    target[matrix, block * length + i, left + j] = tile[j, i]


@sb.kernel(bounds="unchecked")
def transpose_in_place(squares):
    matrix, i, j = sb.global_id()
    if j < i:
        squares[matrix, i, j], squares[matrix, j, i] = squares[matrix, j, i], squares[matrix, i, j]
