"""Matrix products on tensor cores. Operands come with k as their last axis, so `b` is transposed."""

import samebits as sb
from samebits.frontend.builtins.tiles import multiply_tile
from samebits.ops.products.kernels.matmul import ADD, SUBTRACT, UPPER, batch_index, deliver, first_total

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


@sb.kernel(bounds="unchecked")
def multiply_tiles(a, b, out, mode: sb.Const, tile: sb.Const):
    """A group for each tile of `out`."""
    batch, top, left = _corner(out, tile.height, tile.width)
    if mode == UPPER and top >= left + tile.width:
        return
    y, x = divmod(sb.subgroup_id(), tile.width // tile.columns)
    first_i = top + y * tile.rows + sb.lane_id() // 4
    # LLVM cannot spread the doubling over a `min`, and so it still sees that each pair is aligned.
    first_pair = min((left + x * tile.columns) // 2 + sb.lane_id() % 4, out.shape[-1])
    rows = tuple(first_i + 8 * r for r in range(tile.rows // 8))
    columns = tuple(2 * (first_pair + c // 2 * 4) + c % 2 for c in range(tile.columns // 4))

    totals = sb.local((len(rows), len(columns)), out.dtype)
    if mode == SUBTRACT:
        for r in sb.unroll(range(len(rows))):
            for c in sb.unroll(range(len(columns))):
                totals[r, c] = first_total(out, batch, rows[r], columns[c], mode)
    multiply_tile(totals, a[*batch, top], b[*batch, left], tile, mode == SUBTRACT)

    if left + tile.width <= out.shape[-1]:
        for r in sb.unroll(range(len(rows))):
            if rows[r] < out.shape[-2]:
                for first in sb.unroll(range(0, len(columns), 16)):
                    picks = range(first, min(first + 16, len(columns)))
                    _deliver_pairs(out[*batch, rows[r]], columns, totals[r], picks, mode)
    else:
        for r in sb.unroll(range(len(rows))):
            if rows[r] < out.shape[-2]:
                for c in sb.unroll(range(len(columns))):
                    if columns[c] >= out.shape[-1]:
                        break
                    deliver(out, (*batch, rows[r], columns[c]), totals[r, c], mode)


@sb.func
def _deliver_pairs(row, columns, totals, picks, mode):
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
