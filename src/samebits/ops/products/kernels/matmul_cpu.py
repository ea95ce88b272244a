"""Matrix products for CPUs. A group is two vectors wide, and its threads are the columns of a panel.

A last panel that would reach past the edge is moved back instead, so that no load needs a mask. The
columns that it then shares with its neighbour are computed twice and stored once.
"""

from typing import NamedTuple

import samebits as sb
from samebits.ops.lanes import transposed
from samebits.ops.products.kernels.matmul import (
    FROM_OUTPUT,
    UPPER,
    batch_index,
    chained,
    deliver,
    first_total,
    signed,
)

SQUARE_SIDE = 8  # more streams would thrash a cache, if a column is a power of two long
DOT_COLUMNS = 8  # chains enough to hide the latency of `fma`
STREAM_PANELS = {1: 256, 4: 128}  # by the rows of a strip; their totals stay in the first-level cache
WAITING_STRIPS = 32

# Where a chain waits between blocks of k. No chain is longer than a block, if nowhere.
NOWHERE, IN_OUT, IN_LOCAL_MEMORY = range(3)

_PACKED_TOGETHER = 8  # rows of b, which are that many streams
_PADDING = 16  # keeps rows out of each other's cache sets


class Packing(NamedTuple):
    rows: int  # of a strip
    panels: int
    depth: int
    waits: int
    turns_a: bool  # whether it is column-major
    turns_b: bool


@sb.func
def _column(start, width):
    return min(start, width - sb.group_size()) + sb.local_id()


@sb.func
def _stored_totals(out, batch, top, start, rows):
    """Multiplying tells the compiler that a NaN's bits need not be kept through the chain."""
    height, width = out.shape[-2:]
    if start + sb.group_size() <= width and top + rows <= height:
        return tuple(out[*batch, top + r, start + sb.local_id()] * 1 for r in range(rows))
    j = _column(start, width)
    if j >= start:
        return tuple(out[*batch, min(top + r, height - 1), j] * 1 for r in range(rows))
    return (out.dtype(0),) * rows


@sb.func
def _deliver_panel(out, batch, top, start, totals, mode):
    height, width = out.shape[-2:]
    if start + sb.group_size() <= width and top + len(totals) <= height:
        for r, total in enumerate(totals):
            deliver(out, (*batch, top + r, start + sb.local_id()), total, mode)
    else:  # The loop turns the totals round, so that a writer is compiled only once more.
        j, rest = _column(start, width), totals
        for i in range(top, min(top + len(totals), height)):
            if j >= start:
                deliver(out, (*batch, i, j), rest[0], mode)
            rest = (*rest[1:], rest[0])


@sb.func
def _pack_panels(panels, b, batch, first_k, depth, left, count, turns: sb.Const):
    lanes = sb.group_size()
    turned = depth - depth % lanes if turns else 0
    for panel in range(count if turns else 0):
        first_j = min(left + panel * lanes, b.shape[-1] - lanes)
        for block in range(0, turned, lanes):
            columns = tuple(b[*batch, first_k + block + sb.local_id(), first_j + c] for c in range(lanes))
            for n, row in enumerate(transposed(columns) if turns else ()):
                panels[panel, block + n] = row
    for block in range(turned, depth, _PACKED_TOGETHER):
        for panel in range(count):
            j = _column(left + panel * sb.group_size(), b.shape[-1])
            for k in range(block, min(block + _PACKED_TOGETHER, depth)):
                panels[panel, k] = b[*batch, first_k + k, j]


@sb.func
def _pack_strip(strip, a, batch, top, first_k, depth):
    lines = tuple(min(top + r, a.shape[-2] - 1) for r in range(len(strip)))
    for block in range(0, depth, sb.group_size()):
        k = block + sb.local_id()
        if block + sb.group_size() <= depth or k < depth:
            for r, value in enumerate(tuple(a[*batch, i, first_k + k] for i in lines)):
                strip[r, k] = value


@sb.func
def _pack_columns(columns, a, batch, top, first_k, depth):
    """Of a column-major a, whole vectors, although their last rows may belong to the next strips."""
    for first in sb.unroll(range(0, columns.shape[1], sb.group_size())):
        r = first + sb.local_id()
        if top + first + sb.group_size() <= a.shape[-2]:
            for k in range(depth):
                columns[k, r] = a[*batch, top + r, first_k + k]
        elif top + r < a.shape[-2]:
            for k in range(depth):
                columns[k, r] = a[*batch, top + r, first_k + k]


@sb.kernel(bounds="unchecked")
def multiply_packed(a, b, out, mode: sb.Const, matrices, tile, packing: sb.Const):
    """Each group takes tiles of some strips of rows by some panels.

    A block of b is packed to stay in the second-level cache, and a strip of a to stay in the first.
    """
    rows, most_depth, lanes = packing.rows, packing.depth, sb.group_size()
    if packing.turns_a:
        strips = sb.shared((most_depth, sb.cdiv(rows, lanes) * lanes), out.dtype)
    else:
        strips = sb.shared((rows, most_depth + _PADDING), out.dtype)
    panels = sb.local((packing.panels, most_depth), out.dtype)
    waiting = None
    if packing.waits == IN_LOCAL_MEMORY:
        waiting = sb.local((WAITING_STRIPS, packing.panels, rows), out.dtype)
    (height, width), length = out.shape[-2:], a.shape[-1]
    down, across = sb.cdiv((height, width), tile)
    for number in range(sb.group_id(), matrices * down * across, sb.num_groups()):
        batch = batch_index(number // (down * across), out)
        # From the right, where the tiles of a triangle take longest.
        top, left = number % down * tile[0], (across - 1 - number // down % across) * tile[1]
        right_edge = min(left + tile[1], width)
        if mode == UPPER:
            left = max(left, top - top % lanes)
        bottom = min(top + tile[0], right_edge if mode == UPPER else height)
        panel_count = sb.cdiv(right_edge - left, lanes)
        for first_k in range(0, length if top < bottom else 0, most_depth):
            depth = min(most_depth, length - first_k)
            _pack_panels(panels, b, batch, first_k, depth, left, panel_count, packing.turns_b)
            for s in range(sb.cdiv(bottom - top, rows)):
                i, first_row = top + s * rows, s % (strips.shape[1] // rows) * rows if packing.turns_a else 0
                if first_row == 0:
                    sb.subgroup_barrier()
                    (_pack_columns if packing.turns_a else _pack_strip)(strips, a, batch, i, first_k, depth)
                    sb.subgroup_barrier()
                for p in range(max(i - left, 0) // lanes if mode == UPPER else 0, panel_count):
                    start = left + p * lanes
                    if waiting is not None and first_k > 0:
                        totals = tuple(waiting[s, p, r] for r in range(rows))
                    elif mode in FROM_OUTPUT or (packing.waits == IN_OUT and first_k > 0):
                        totals = _stored_totals(out, batch, i, start, rows)
                    else:
                        totals = (out.dtype(0),) * rows
                    for k in range(depth):
                        right = signed(panels[p, k], mode)
                        lefts = strips[k, first_row:] if packing.turns_a else strips[:, k]
                        totals = tuple(chained(totals[r], lefts[r], right) for r in range(rows))
                    if waiting is not None and first_k + depth < length:
                        for r in sb.unroll(range(rows)):
                            waiting[s, p, r] = totals[r]
                    else:
                        _deliver_panel(out, batch, i, start, totals, mode)


@sb.func
def _advance_panels(totals, a, b, batch, top, first_k, left, count, depth: sb.Const, mode):
    rows = totals.shape[1]
    lefts = tuple(
        tuple(signed(a[*batch, min(top + r, a.shape[-2] - 1), first_k + k], mode) for k in range(depth))
        for r in range(rows)
    )
    for panel in range(count):
        j = _column(left + panel * sb.group_size(), b.shape[-1])
        running = tuple(totals[panel, r] for r in range(rows))
        for k in sb.unroll(range(depth)):
            right = b[*batch, first_k + k, j]
            running = tuple(chained(running[r], lefts[r][k], right) for r in range(rows))
        for r in sb.unroll(range(rows)):
            totals[panel, r] = running[r]


@sb.kernel(bounds="unchecked")
def multiply_streaming(a, b, out, mode: sb.Const, across, columns, rows: sb.Const, strips: sb.Const):
    """For a few rows and a row-major b, which is read in long stretches of `columns` and never copied.

    A group's strips of rows take each stretch in turn, while it is in the cache.
    """
    totals = sb.local((strips, STREAM_PANELS[rows], rows), out.dtype)
    (height, width), length, lanes = out.shape[-2:], a.shape[-1], sb.group_size()
    down, number = sb.cdiv(height, strips * rows), sb.group_id()
    batch = batch_index(number // (down * across), out)
    top, left = number % down * strips * rows, number // down % across * columns
    own, count = min(sb.cdiv(height - top, rows), strips), sb.cdiv(min(columns, width - left), lanes)
    depth = 8 if rows == 1 else 4
    if mode in FROM_OUTPUT:
        for s in range(own):
            for panel in range(count):
                stored = _stored_totals(out, batch, top + s * rows, left + panel * lanes, rows)
                for r, total in enumerate(stored):
                    totals[s, panel, r] = total
    for k in range(0, length - depth + 1, depth):
        for s in range(own):
            _advance_panels(totals[s], a, b, batch, top + s * rows, k, left, count, depth, mode)
    for k in range(length - length % depth, length):
        for s in range(own):
            _advance_panels(totals[s], a, b, batch, top + s * rows, k, left, count, 1, mode)
    for s in range(own):
        for panel in range(count):
            finished = tuple(totals[s, panel, r] for r in range(rows))
            _deliver_panel(out, batch, top + s * rows, left + panel * lanes, finished, mode)


@sb.func
def _advance(totals, a, batch, lines, k, right, mode):
    pairs = zip(totals, lines, strict=True)
    return tuple(chained(total, signed(a[*batch, i, k], mode), right) for total, i in pairs)


@sb.kernel(bounds="unchecked")
def multiply_transposing(a, b, out, mode: sb.Const, apart, rows: sb.Const):
    """For a few rows and a column-major b, whose squares are transposed in registers.

    A group's columns lie far `apart`, and the next group has their neighbours. So a worker reads b in a few
    long streams, which the prefetcher can follow.
    """
    (height, width), length, lanes = out.shape[-2:], a.shape[-1], sb.group_size()
    down, number = sb.cdiv(height, rows), sb.group_id()
    batch, top, left = (
        batch_index(number // (down * apart), out),
        number % down * rows,
        number // down % apart,
    )
    lines = tuple(min(top + r, height - 1) for r in range(rows))
    columns, j = tuple(min(left + c * apart, width - 1) for c in range(lanes)), left + sb.local_id() * apart
    totals = tuple(first_total(out, batch, top + r, j, mode) for r in range(rows))
    for first_k in range(0, length - lanes + 1, lanes):
        square = tuple(out.dtype(b[*batch, first_k + sb.local_id(), column]) for column in columns)
        for k, right in enumerate(transposed(square)):
            totals = _advance(totals, a, batch, lines, first_k + k, right, mode)
    for k in range(length - length % lanes, length):
        totals = _advance(totals, a, batch, lines, k, b[*batch, k, min(j, width - 1)], mode)
    for r, total in enumerate(totals):
        if top + r < height and j < width:
            deliver(out, (*batch, top + r, j), total, mode)


@sb.kernel(bounds="unchecked")
def multiply_by_dots(a, b, out, mode: sb.Const):
    """Scalar code, for a b whose columns lie along memory or are too few to fill a panel."""
    matrix, block, i = sb.group_id()
    batch, left, width = batch_index(matrix, out), block * DOT_COLUMNS, out.shape[-1]
    columns = tuple(min(left + c, width - 1) for c in range(DOT_COLUMNS))
    totals = tuple(first_total(out, batch, i, left + c, mode) for c in range(DOT_COLUMNS))
    for k in range(a.shape[-1]):
        shared = signed(a[*batch, i, k], mode)
        totals = tuple(chained(totals[c], shared, b[*batch, k, columns[c]]) for c in range(DOT_COLUMNS))
    for c in sb.unroll(range(DOT_COLUMNS)):
        if left + c < width:
            deliver(out, (*batch, i, left + c), totals[c], mode)
