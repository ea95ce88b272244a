"""Matrix products for GPUs. A group stages slabs of k in shared memory, and loads the next meanwhile.

Operands come with k as their rows, so `a` is transposed. Threads move quads: four neighbours in memory,
which become one 16-byte access. A tile on an edge repeats the last columns of its operands, which reach no
output, so all tiles run the same loop and none checks an index in it.
"""

from typing import NamedTuple

import samebits as sb
from samebits.ops.products.kernels.matmul import (
    ADD,
    SUBTRACT,
    batch_index,
    chained,
    deliver,
    first_total,
    signed,
)

QUAD = 4
NARROW_COLUMNS = 32
NARROW_THREADS = 256

# How an operand's quads lie: along k, along rows that are whole quads, or along rows that are not.
ALONG_K, ALONG_ROWS, ALONG_RAGGED_ROWS = range(3)

_WARP_ROWS, _WARP_COLUMNS = 4, 8  # so that a warp's loads from either slab meet no bank twice


class BlockTiling(NamedTuple):
    height: int
    width: int
    depth: int
    rows: int  # of one thread
    columns: int

    @property
    def threads(self) -> int:
        return self.height * self.width // (self.rows * self.columns)


@sb.func
def _place(item, depth, width, lie):
    """Where in a slab this thread's `item`-th element belongs."""
    per_line = (depth if lie == ALONG_K else width) // QUAD
    line, quad = divmod(sb.local_id(), per_line)
    line += item // QUAD * (sb.group_size() // per_line)
    return (quad * QUAD + item % QUAD, line) if lie == ALONG_K else (line, quad * QUAD + item % QUAD)


@sb.func
def _fetch_one(x, batch, first_k, left, item, depth, width, lie, is_short):
    k, column = _place(item, depth, width, lie)
    length, extent = x.shape[-2:]
    row = min(first_k + k, length - 1) if is_short else first_k + k
    if lie == ALONG_ROWS:
        return x[*batch, row, min((left + column) // QUAD, extent // QUAD - 1) * QUAD + item % QUAD]
    return x[*batch, row, min(left + column, extent - 1)]


@sb.func
def _fetch(x, batch, first_k, left, depth, width, lie, is_short=False):
    """This thread's part of a slab. Only one that `is_short` may reach past the last k."""
    items = range(depth * width // sb.group_size())
    return tuple(_fetch_one(x, batch, first_k, left, item, depth, width, lie, is_short) for item in items)


@sb.func
def _stage(slab, items, depth, width, lie, mode=None):
    for item in sb.unroll(range(len(items))):
        slab[_place(item, depth, width, lie)] = signed(items[item], mode)


@sb.func
def _spread(item, thread, threads):
    """A thread's rows or columns are quads that lie `threads` quads apart."""
    return (item // QUAD * threads + thread) * QUAD + item % QUAD


@sb.func
def _row_step(totals, left, rights):
    """As `chained`, whose thousand calls would take a second to compile."""
    pairs = tuple(zip(totals, rights, strict=True))
    if left.dtype == sb.i32:
        return tuple(total + left * right for total, right in pairs)
    return tuple(sb.fma(left, right, total) for total, right in pairs)


@sb.func
def _outer_step(totals, a_row, b_row, rows, columns):
    lefts, rights = tuple(a_row[i] for i in rows), tuple(b_row[j] for j in columns)
    return tuple(_row_step(row, left, rights) for row, left in zip(totals, lefts, strict=True))


@sb.kernel(bounds="unchecked")
def multiply_tiled(a, b, out, mode: sb.Const, tiling: sb.Const, a_lie: sb.Const, b_lie: sb.Const):
    """A group for each tile of `out`, whose totals stay in its threads' registers."""
    height, width, depth = tiling.height, tiling.width, tiling.depth
    # The padding spreads a transposing store over the banks.
    a_slabs = sb.shared((2, depth, height + QUAD), out.dtype)
    b_slabs = sb.shared((2, depth, width + QUAD), out.dtype)
    down, across = sb.cdiv(out.shape[-2:], (height, width))
    number = sb.group_id()
    batch = batch_index(number // (down * across), out)
    top, left = number // across % down * height, number % across * width

    warp, lane = divmod(sb.local_id(), 32)
    warps_across = width // tiling.columns // _WARP_COLUMNS
    y = warp // warps_across * _WARP_ROWS + lane // 2 % _WARP_ROWS
    x = warp % warps_across * _WARP_COLUMNS + lane // (2 * _WARP_ROWS) * 2 + lane % 2
    rows = tuple(_spread(r, y, height // tiling.rows) for r in range(tiling.rows))
    columns = tuple(_spread(c, x, width // tiling.columns) for c in range(tiling.columns))

    totals = ((out.dtype(0),) * tiling.columns,) * tiling.rows
    is_inside = top + height <= out.shape[-2] and left + width <= out.shape[-1]
    if mode == SUBTRACT:
        if is_inside:
            totals = tuple(tuple(out[*batch, top + i, left + j] for j in columns) for i in rows)
        else:
            totals = tuple(
                tuple(first_total(out, batch, top + i, left + j, mode) for j in columns) for i in rows
            )
    steps, rest = divmod(a.shape[-2], depth)
    if steps > 0:
        _stage(a_slabs[0], _fetch(a, batch, 0, top, depth, height, a_lie), depth, height, a_lie)
        _stage(b_slabs[0], _fetch(b, batch, 0, left, depth, width, b_lie), depth, width, b_lie, mode)
    for step in range(steps):
        side, following = step % 2, min(step + 1, steps - 1) * depth
        a_next = _fetch(a, batch, following, top, depth, height, a_lie)
        b_next = _fetch(b, batch, following, left, depth, width, b_lie)
        sb.barrier()
        for k in sb.unroll(range(depth)):
            totals = _outer_step(totals, a_slabs[side, k], b_slabs[side, k], rows, columns)
        _stage(a_slabs[1 - side], a_next, depth, height, a_lie)
        _stage(b_slabs[1 - side], b_next, depth, width, b_lie, mode)
    if rest > 0:
        side, done = steps % 2, steps * depth
        _stage(a_slabs[side], _fetch(a, batch, done, top, depth, height, a_lie, True), depth, height, a_lie)
        _stage(
            b_slabs[side], _fetch(b, batch, done, left, depth, width, b_lie, True), depth, width, b_lie, mode
        )
        sb.barrier()
        for k in range(rest):
            totals = _outer_step(totals, a_slabs[side, k], b_slabs[side, k], rows, columns)

    if is_inside:
        for r in sb.unroll(range(len(rows))):
            _deliver_row(out[*batch, top + rows[r]], left, columns, totals[r], mode)
    else:
        for r in sb.unroll(range(len(rows))):
            for c in sb.unroll(range(len(columns))):
                if top + rows[r] < out.shape[-2] and left + columns[c] < out.shape[-1]:
                    deliver(out, (*batch, top + rows[r], left + columns[c]), totals[r][c], mode)


@sb.func
def _deliver_row(row, left, columns, totals, mode):
    """All loads come before all stores, so that both merge into quads."""
    values = totals
    if mode == ADD:
        values = tuple(row[left + columns[c]] + totals[c] for c in range(len(columns)))
    for c in sb.unroll(range(len(columns))):
        row[left + columns[c]] = values[c]


@sb.func
def _as_stored(k, column, lie):
    return (column, k) if lie == ALONG_K else (k, column)


@sb.func
def _fetch_narrow(a, b, batch, first_k, top, left, rows, depth, lie, is_short):
    k = min(first_k + sb.local_id(), a.shape[-2] - 1)
    lefts = tuple(a[*batch, k, min(top + r, a.shape[-1] - 1)] for r in range(rows))
    return lefts, _fetch(b, batch, first_k, left, depth, NARROW_COLUMNS, lie, is_short)


@sb.func
def _stage_narrow(a_slab, b_slab, lefts, rights, depth, lie, mode):
    sb.barrier()
    if depth == sb.group_size() or sb.local_id() < depth:
        for r in sb.unroll(range(len(lefts))):
            a_slab[r, sb.local_id()] = signed(lefts[r], mode)
    for item in sb.unroll(range(len(rights))):
        b_slab[_as_stored(*_place(item, depth, NARROW_COLUMNS, lie), lie)] = rights[item]
    sb.barrier()


@sb.kernel(bounds="unchecked")
def multiply_narrow(a, b, out, mode: sb.Const, rows: sb.Const, depth: sb.Const, lie: sb.Const):
    """For few outputs with long chains. A warp follows the chains of each row, and all warps feed them."""
    width = NARROW_COLUMNS
    a_slab = sb.shared((rows, depth), out.dtype)
    b_slab = sb.shared((width, depth + QUAD) if lie == ALONG_K else (depth, width), out.dtype)
    down, across = sb.cdiv(out.shape[-2:], (rows, width))
    number = sb.group_id()
    batch = batch_index(number // (down * across), out)
    top, left = number % down * rows, number // down % across * width
    row, column = divmod(sb.local_id(), width)
    has_output = row < rows and top + row < out.shape[-2] and left + column < out.shape[-1]

    total = first_total(out, batch, top + row, left + column, mode) if row < rows else out.dtype(0)
    steps, rest = divmod(a.shape[-2], depth)
    if steps > 0:
        fetched = _fetch_narrow(a, b, batch, 0, top, left, rows, depth, lie, False)
        for step in range(1, steps + 1):
            _stage_narrow(a_slab, b_slab, *fetched, depth, lie, mode)
            if step < steps:
                fetched = _fetch_narrow(a, b, batch, step * depth, top, left, rows, depth, lie, False)
            if has_output:
                for k in sb.unroll(range(depth)):
                    total = chained(total, a_slab[row, k], b_slab[_as_stored(k, column, lie)])
    if rest > 0:
        last = _fetch_narrow(a, b, batch, steps * depth, top, left, rows, depth, lie, True)
        _stage_narrow(a_slab, b_slab, *last, depth, lie, mode)
    if has_output:
        for k in range(rest):
            total = chained(total, a_slab[row, k], b_slab[_as_stored(k, column, lie)])
        deliver(out, (*batch, top + row, left + column), total, mode)


@sb.kernel(bounds="unchecked")
def multiply_vector(a, b, out, mode: sb.Const, leg: sb.Const):
    """For one row with very many outputs. Each has a thread, which loads `leg` links at a time."""
    (matrix, j), length = sb.global_id(), a.shape[-2]
    batch = batch_index(matrix, out)
    total = first_total(out, batch, 0, j, mode)
    for first in range(0, length - leg + 1, leg):
        for left, right in tuple((a[*batch, first + k, 0], b[*batch, first + k, j]) for k in range(leg)):
            total = chained(total, signed(left, mode), right)
    for k in range(length - length % leg, length):
        total = chained(total, signed(a[*batch, k, 0], mode), b[*batch, k, j])
    deliver(out, (*batch, 0, j), total, mode)
