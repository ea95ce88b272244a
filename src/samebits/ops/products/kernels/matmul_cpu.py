"""Matrix products for CPUs. A group is two vectors wide, and its threads are the columns of a panel.

A last panel that would reach past the edge is moved back instead, so that no load needs a mask. The
columns that it then shares with its neighbour are computed twice and stored once.
"""

from typing import NamedTuple

import samebits as sb
from samebits.ops.lanes import transposed
from samebits.ops.products.kernels.matmul import SUBTRACT, batch_index, chained, deliver, first_total, signed

DOT_COLUMNS = 8  # chains enough to hide the latency of `fma`
STREAM_PANELS = 128
STRIPS = 32

_PACKED_TOGETHER = 8  # rows of b, which are that many streams
_TURNED_ROWS = 24  # of a column-major a, so that most of each cache line is used
_PADDING = 16  # keeps rows out of each other's cache sets


class Packing(NamedTuple):
    rows: int  # of a strip
    panels: int
    depth: int
    has_long_chains: bool  # longer than `depth`
    turns_a: bool  # whether it is column-major
    turns_b: bool


@sb.func
def _column(start, width):
    return min(start, width - sb.group_size()) + sb.local_id()


@sb.func
def _first_totals(out, batch, top, start, rows, mode):
    if mode == SUBTRACT:
        height, width = out.shape[-2:]
        j = _column(start, width)
        if start + sb.group_size() <= width and top + rows <= height:
            return tuple(out[*batch, top + r, j] for r in range(rows))
        if j >= start:
            return tuple(first_total(out, batch, top + r, j, mode) for r in range(rows))
    return (out.dtype(0),) * rows


@sb.func
def _deliver_panel(out, batch, top, start, totals, mode):
    height, width = out.shape[-2:]
    j = _column(start, width)
    if start + sb.group_size() <= width or j >= start:
        for r in sb.unroll(range(len(totals))):
            if top + r < height:
                deliver(out, (*batch, top + r, j), totals[r], mode)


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
def _pack_strips(strips, a, batch, top, first_k, depth, rows: sb.Const, turns: sb.Const):
    sb.subgroup_barrier()
    if turns and top + len(strips) <= a.shape[-2]:
        if sb.local_id() == 0:
            for k in range(depth):
                for r, value in enumerate(tuple(a[*batch, top + r, first_k + k] for r in range(len(strips)))):
                    strips[r, k] = value
    else:
        for block in range(0, depth, sb.group_size()):
            i = block + sb.local_id()
            if block + sb.group_size() <= depth or i < depth:
                for first in range(0, len(strips), rows):
                    lines = tuple(min(top + first + r, a.shape[-2] - 1) for r in range(rows))
                    for r, value in enumerate(tuple(a[*batch, line, first_k + i] for line in lines)):
                        strips[first + r, i] = value
    sb.subgroup_barrier()


@sb.kernel(bounds="unchecked")
def multiply_packed(a, b, out, mode: sb.Const, matrices, tile, packing: sb.Const):
    """Each group takes tiles of up to `STRIPS` strips of rows by some panels.

    A block of b is packed to stay in the second-level cache, and a strip of a to stay in the first.
    """
    rows, most_depth = packing.rows, packing.depth
    strips = sb.shared((_TURNED_ROWS if packing.turns_a else rows, most_depth + _PADDING), out.dtype)
    panels = sb.local((packing.panels, most_depth), out.dtype)
    unfinished = sb.local((STRIPS, packing.panels, rows), out.dtype) if packing.has_long_chains else None
    (height, width), length = out.shape[-2:], a.shape[-1]
    down, across = sb.cdiv((height, width), tile)
    for number in range(sb.group_id(), matrices * down * across, sb.num_groups()):
        batch = batch_index(number // (down * across), out)
        top, left = number // across % down * tile[0], number % across * tile[1]
        panel_count = sb.cdiv(min(tile[1], width - left), sb.group_size())
        for first_k in range(0, length, most_depth):
            depth = min(most_depth, length - first_k)
            _pack_panels(panels, b, batch, first_k, depth, left, panel_count, packing.turns_b)
            for s in range(sb.cdiv(min(tile[0], height - top), rows)):
                first_row = s * rows % len(strips)
                if first_row == 0:
                    _pack_strips(strips, a, batch, top + s * rows, first_k, depth, rows, packing.turns_a)
                for p in range(panel_count):
                    start = left + p * sb.group_size()
                    if unfinished is not None and first_k > 0:
                        totals = tuple(unfinished[s, p, r] for r in range(rows))
                    else:
                        totals = _first_totals(out, batch, top + s * rows, start, rows, mode)
                    for k in range(depth):
                        right = signed(panels[p, k], mode)
                        totals = tuple(
                            chained(totals[r], strips[first_row + r, k], right) for r in range(rows)
                        )
                    if unfinished is not None and first_k + depth < length:
                        for r in sb.unroll(range(rows)):
                            unfinished[s, p, r] = totals[r]
                    else:
                        _deliver_panel(out, batch, top + s * rows, start, totals, mode)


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
def multiply_streaming(a, b, out, mode: sb.Const, across, columns, rows: sb.Const):
    """For a few rows and a row-major b, which is read in long stretches of `columns` and never copied."""
    totals = sb.local((STREAM_PANELS, rows), out.dtype)
    (height, width), length = out.shape[-2:], a.shape[-1]
    down, number = sb.cdiv(height, rows), sb.group_id()
    batch = batch_index(number // (down * across), out)
    top, left = number % down * rows, number // down % across * columns
    count = sb.cdiv(min(columns, width - left), sb.group_size())
    depth = 8 if rows == 1 else 4
    for panel in range(count if mode == SUBTRACT else 0):
        for r, total in enumerate(_first_totals(out, batch, top, left + panel * sb.group_size(), rows, mode)):
            totals[panel, r] = total
    for k in range(0, length - depth + 1, depth):
        _advance_panels(totals, a, b, batch, top, k, left, count, depth, mode)
    for k in range(length - length % depth, length):
        _advance_panels(totals, a, b, batch, top, k, left, count, 1, mode)
    for panel in range(count):
        finished = tuple(totals[panel, r] for r in range(rows))
        _deliver_panel(out, batch, top, left + panel * sb.group_size(), finished, mode)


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
