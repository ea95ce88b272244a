"""Matrix products on tensor cores. Operands come with k as their last axis, so `b` is transposed."""

import samebits as sb
from samebits.frontend.builtins.tiles import multiply_tile
from samebits.ops.products.kernels.matmul import (
    ADD,
    FROM_OUTPUT,
    SUBTRACT,
    UPPER,
    batch_index,
    deliver,
    first_total,
)

TURNED_SIDE, TURNING_THREADS = 128, 256
_BAND = 16  # rows of tiles that go across together, so that those at work share their operands in the cache


@sb.func
def _corner(out, height, width):
    """The matrix, the first row and the first column of this group's tile."""
    down, across = sb.cdiv(out.shape[-2:], (height, width))
    matrix, number = divmod(sb.group_id(), down * across)
    band, number = divmod(number, _BAND * across)
    column, row = divmod(number, min(_BAND, down - band * _BAND))
    return batch_index(matrix, out), (band * _BAND + row) * height, column * width


@sb.func
def _columns(start, count, together, width):
    """A thread's columns, which come `together` at a time. `start` is its subgroup's first."""
    lane = sb.lane_id() % 4
    place = lane if together == 2 else lane % 2 * 2 + lane // 2
    # LLVM cannot spread the product over a `min`, and so it still sees that the neighbours are aligned.
    first = min(start // together + place, width)
    return tuple(together * (first + c // together * 4) + c % together for c in range(count))


@sb.func
def _in_fours(totals):
    """Two threads swap a pair, so that each has four neighbouring columns."""
    other, fours = sb.lane_id() ^ 1, ()
    is_odd = other % 2 == 0
    for c in sb.unroll(range(0, len(totals), 4)):
        early, late = (totals[c], totals[c + 1]), (totals[c + 2], totals[c + 3])
        taken = tuple(sb.subgroup_shuffle(total, other) for total in (early if is_odd else late))
        fours += (*taken, *late) if is_odd else (*early, *taken)
    return fours


@sb.kernel(bounds="unchecked")
def multiply_tiles(a, b, out, mode: sb.Const, tile: sb.Const):
    """A group for each tile of `out`."""
    batch, top, left = _corner(out, tile.height, tile.width)
    if mode == UPPER and top >= left + tile.width:
        return
    y, x = divmod(sb.subgroup_id(), tile.width // tile.columns)
    (height, width), count = out.shape[-2:], tile.columns // 4
    rows = tuple(top + y * tile.rows + sb.lane_id() // 4 + 8 * r for r in range(tile.rows // 8))
    together = 2 if out.dtype == sb.f64 or count == 2 else 4  # as many as one store takes
    columns = _columns(left + x * tile.columns, count, together, width)

    totals = sb.local((len(rows), count), out.dtype)
    if mode in FROM_OUTPUT:
        held = _columns(left + x * tile.columns, count, 2, width)  # before any swap
        for r in sb.unroll(range(len(rows))):
            for c in sb.unroll(range(count)):
                totals[r, c] = first_total(out, batch, rows[r], held[c], mode)
        if together > 2:  # a neighbour will store some of these
            sb.subgroup_barrier()
    multiply_tile(totals, a[*batch, top], b[*batch, left], tile, mode == SUBTRACT)

    for r in sb.unroll(range(len(rows))):
        finished = totals[r] if together == 2 else _in_fours(totals[r])
        if rows[r] < height:
            if left + tile.width <= width:
                for first in sb.unroll(range(0, count, 16)):
                    picks = range(first, min(first + 16, count))
                    _deliver_together(out[*batch, rows[r]], columns, finished, picks, mode)
            else:
                for c in sb.unroll(range(count)):
                    if columns[c] >= width:
                        break
                    deliver(out, (*batch, rows[r], columns[c]), finished[c], mode)


@sb.func
def _deliver_together(row, columns, totals, picks, mode):
    """All loads come before all stores, so that neighbours merge."""
    for c, value in tuple((c, row[columns[c]] + totals[c] if mode == ADD else totals[c]) for c in picks):
        row[columns[c]] = value


@sb.func
def _byte(word, number):
    return word >> sb.u32(8 * number) & sb.u32(0xFF)


@sb.kernel(bounds="unchecked")
def turn_bytes(source, target):
    """Transpose a matrix of bytes, given as words of four. A thread turns squares of 4 x 4 in registers."""
    side = TURNED_SIDE // 4
    turned = sb.shared((4, side, side + 1), sb.u32)
    batch, top, left = _corner(source, TURNED_SIDE, side)
    first, x = divmod(sb.local_id(), side)
    height, width = source.shape[-2:]
    ys = tuple(first + y for y in range(0, side, TURNING_THREADS // side))
    j = min(left + x, width - 1)
    squares = tuple(tuple(source[*batch, min(top + 4 * y + r, height - 1), j] for r in range(4)) for y in ys)
    for y, words in zip(ys, squares, strict=True):
        for c in sb.unroll(range(4)):
            turned[c, x, y] = sum(_byte(words[r], c) << sb.u32(8 * r) for r in range(4))
    sb.barrier()
    for y in ys:
        for c in sb.unroll(range(4)):
            if left + y < width and top // 4 + x < target.shape[-1]:
                target[*batch, 4 * (left + y) + c, top // 4 + x] = turned[c, y, x]
