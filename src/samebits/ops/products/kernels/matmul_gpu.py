"""Matrix products for GPUs. A group stages slabs of k in shared memory, and loads the next meanwhile.

Operands come with k as their rows, so `a` is transposed. Threads move quads: four neighbours in memory,
which become one 16-byte access. A tile on an edge repeats the last columns of its operands, which reach no
output, so all tiles run the same loop and none checks an index in it.
"""

from typing import NamedTuple

import samebits as sb
from samebits.ops.products.kernels.matmul import (
    CONSUME,
    FROM_OUTPUT,
    INTEGERS,
    UPPER,
    batch_index,
    deliver,
    deliver_all,
    first_total,
    signed,
)

QUAD = 4

# How an operand lies: along k, along rows that are whole quads, or along rows that are not.
ALONG_K, ALONG_ROWS, ALONG_RAGGED_ROWS = range(3)
TURNED = 3  # along rows, but each thread moves a piece of one column, so that its slab lies along k

_MOST_WRITTEN = 16  # totals for which a writer is unrolled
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


class NarrowTiling(NamedTuple):
    height: int
    width: int
    depth: int
    rows: int  # of one thread that follows chains
    columns: int
    teams: int  # that feed those threads
    team_size: int

    @property
    def threads(self) -> int:
        return self.teams * self.team_size + self.height * self.width // (self.rows * self.columns)


class _Slab(NamedTuple):
    """Its size, how its operand lies, and how many threads move it."""

    depth: int
    width: int
    lie: int
    threads: int


@sb.func
def _place(item, slab):
    """Where in a slab this thread's `item`-th element belongs."""
    if slab.lie == TURNED:
        piece, column = divmod(sb.local_id() % slab.threads, slab.width)
        return piece * (slab.depth * slab.width // slab.threads) + item, column
    per_line = (slab.depth if slab.lie == ALONG_K else slab.width) // QUAD
    line, quad = divmod(sb.local_id() % slab.threads, per_line)
    line += item // QUAD * (slab.threads // per_line)
    if slab.lie == ALONG_RAGGED_ROWS:  # loads cannot merge, so neighbouring threads take neighbours
        return line, item % QUAD * per_line + quad
    along = quad * QUAD + item % QUAD
    return (along, line) if slab.lie == ALONG_K else (line, along)


@sb.func
def _in_whole_quads(position, item, extent):
    """The clamp also keeps LLVM from reordering the sum, after which it would not see the alignment."""
    return min(position // QUAD, extent // QUAD - 1) * QUAD + item % QUAD


@sb.func
def _fetch_one(x, batch, first_k, left, item, slab, is_short):
    k, column = _place(item, slab)
    length, extent = x.shape[-2:]
    row = first_k + k
    if is_short:
        row = min(row, length - 1)
    elif slab.lie == ALONG_K:
        row = _in_whole_quads(row, item, length)
    if slab.lie == ALONG_ROWS:
        return x[*batch, row, _in_whole_quads(left + column, item, extent)]
    return x[*batch, row, min(left + column, extent - 1)]


@sb.func
def _fetch(x, batch, first_k, left, slab, is_short=False):
    """This thread's part of a slab. Only one that `is_short` may reach past the last k."""
    items = range(slab.depth * slab.width // slab.threads)
    return tuple(_fetch_one(x, batch, first_k, left, item, slab, is_short) for item in items)


@sb.func
def _stage(memory, items, slab, mode=None):
    for item in sb.unroll(range(len(items))):
        memory[_place(item, slab)] = signed(items[item], mode)


@sb.func
def _spread(item, thread, threads):
    """A thread's rows or columns are quads that lie `threads` quads apart."""
    return (item // QUAD * threads + thread) * QUAD + item % QUAD


@sb.func
def _row_step(totals, left, rights):
    """As `chained`, whose thousand calls would take a second to compile."""
    pairs = tuple(zip(totals, rights, strict=True))
    if left.dtype in INTEGERS:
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
    a_slab, b_slab = _Slab(depth, height, a_lie, sb.group_size()), _Slab(depth, width, b_lie, sb.group_size())
    # The padding spreads a transposing store over the banks.
    lefts = sb.shared((2, depth, height + QUAD), out.dtype)
    rights = sb.shared((2, depth, width + QUAD), out.dtype)
    down, across = sb.cdiv(out.shape[-2:], (height, width))
    number = sb.group_id()
    batch = batch_index(number // (down * across), out)
    top, left = number // across % down * height, number % across * width
    if mode == UPPER and top >= left + width:
        return

    warp, lane = divmod(sb.local_id(), 32)
    warps_across = width // tiling.columns // _WARP_COLUMNS
    y = warp // warps_across * _WARP_ROWS + lane // 2 % _WARP_ROWS
    x = warp % warps_across * _WARP_COLUMNS + lane // (2 * _WARP_ROWS) * 2 + lane % 2
    rows = tuple(_spread(r, y, height // tiling.rows) for r in range(tiling.rows))
    columns = tuple(_spread(c, x, width // tiling.columns) for c in range(tiling.columns))

    totals = ((out.dtype(0),) * tiling.columns,) * tiling.rows
    is_inside = top + height <= out.shape[-2] and left + width <= out.shape[-1]
    if mode in FROM_OUTPUT:
        if is_inside:
            totals = tuple(tuple(out[*batch, top + i, left + j] for j in columns) for i in rows)
        else:
            totals = tuple(
                tuple(first_total(out, batch, top + i, left + j, mode) for j in columns) for i in rows
            )
    steps, rest = divmod(a.shape[-2], depth)
    if steps > 0:
        _stage(lefts[0], _fetch(a, batch, 0, top, a_slab), a_slab)
        _stage(rights[0], _fetch(b, batch, 0, left, b_slab), b_slab, mode)
    for step in range(steps):
        side, following = step % 2, min(step + 1, steps - 1) * depth
        a_next = _fetch(a, batch, following, top, a_slab)
        b_next = _fetch(b, batch, following, left, b_slab)
        sb.barrier()
        for k in sb.unroll(range(depth)):
            totals = _outer_step(totals, lefts[side, k], rights[side, k], rows, columns)
        _stage(lefts[1 - side], a_next, a_slab)
        _stage(rights[1 - side], b_next, b_slab, mode)
    if rest > 0:
        side, done = steps % 2, steps * depth
        _stage(lefts[side], _fetch(a, batch, done, top, a_slab, True), a_slab)
        _stage(rights[side], _fetch(b, batch, done, left, b_slab, True), b_slab, mode)
        sb.barrier()
        for k in range(rest):
            totals = _outer_step(totals, lefts[side, k], rights[side, k], rows, columns)

    # These loops turn the totals round, so that a writer is compiled for only a few of them.
    together = min(_MOST_WRITTEN // tiling.columns, tiling.rows) if mode == CONSUME else tiling.rows
    if is_inside:
        for first in range(0, tiling.rows, together):
            for r in sb.unroll(range(together)):
                i = top + _spread(first + r, y, height // tiling.rows)
                deliver_all(out, tuple((*batch, i, left + j) for j in columns), totals[r], mode)
            totals = (*totals[together:], *totals[:together])
    else:
        for first in range(0, tiling.rows, together):
            for r in sb.unroll(range(together)):
                i = top + _spread(first + r, y, height // tiling.rows)
                _deliver_edge(out, batch, i, left, columns, totals[r], mode)
            totals = (*totals[together:], *totals[:together])


@sb.func
def _deliver_edge(out, batch, i, left, columns, totals, mode):
    for j, total in zip(columns, totals, strict=True):
        if (i < out.shape[-2]) & (left + j < out.shape[-1]):
            deliver(out, (*batch, i, left + j), total, mode)


@sb.func
def _stage_pairs(memory, pairs, slab, dtype, mode):
    """`slab` counts pairs of 16-bit floats."""
    for item in sb.unroll(range(len(pairs))):
        k, j = _place(item, slab)
        for half in sb.unroll(range(2)):
            index = (2 * k + half, j) if slab.lie == ALONG_K else (k, 2 * j + half)
            memory[index] = signed(sb.bitcast(sb.u16(pairs[item] >> 16 * half), dtype), mode)


@sb.func
def _narrow_slab(depth, width, lie, team_size):
    return _Slab(depth, width, lie, min(team_size, depth * width // QUAD))


@sb.func
def _two_slabs(slab, dtype):
    """They lie so that a thread's quads are stored whole."""
    if slab.lie in (ALONG_K, TURNED):
        return sb.shared((2, slab.width, slab.depth + QUAD), dtype)
    return sb.shared((2, slab.depth, slab.width + QUAD), dtype)


@sb.func
def _by_k(memory, slab):
    return memory.T if slab.lie in (ALONG_K, TURNED) else memory


@sb.func
def _share(thread, count, slab):
    """A thread's rows or columns, so that a warp's loads from a slab meet no bank twice."""
    if slab.lie in (ALONG_K, TURNED):
        return tuple(thread + n * (slab.width // count) for n in range(count))
    return tuple(thread * count + n for n in range(count))


@sb.kernel(bounds="unchecked")
def multiply_narrow(a, b, out, mode: sb.Const, pairs, tiling: sb.Const, a_lie: sb.Const, b_lie: sb.Const):
    """For too few outputs to hide the memory's latency. The last threads of a group only follow chains.

    The others form teams, which take turns to stage a slab. So each team has a slab on its way. `pairs` is
    None, or a 16-bit `b` as 32-bit words: taking them apart as they are fetched would wait for them.
    """
    height, width, depth, teams = tiling.height, tiling.width, tiling.depth, tiling.teams
    a_slab = _narrow_slab(depth, height, a_lie, tiling.team_size)
    b_slab = _narrow_slab(depth, width, b_lie, tiling.team_size)
    lefts, rights = _two_slabs(a_slab, out.dtype), _two_slabs(b_slab, out.dtype)
    down, across = sb.cdiv(out.shape[-2:], (height, width))
    number = sb.group_id()
    batch = batch_index(number // (down * across), out)
    top, left = number % down * height, number // down % across * width
    team, member = divmod(sb.local_id(), tiling.team_size)
    y, x = divmod(max(sb.local_id() - teams * tiling.team_size, 0), width // tiling.columns)
    rows, columns = _share(y, tiling.rows, a_slab), _share(x, tiling.columns, b_slab)

    totals = ((out.dtype(0),) * tiling.columns,) * tiling.rows
    if mode in FROM_OUTPUT and team >= teams:
        totals = tuple(tuple(first_total(out, batch, top + i, left + j, mode) for j in columns) for i in rows)
    steps, rest = divmod(a.shape[-2], depth)
    source, shrunk = b, (1, 1)
    if pairs is not None:
        source, shrunk = pairs, (2, 1) if b_lie == ALONG_K else (1, 2)
    source_slab = _narrow_slab(depth // shrunk[0], width // shrunk[1], b_lie, tiling.team_size)

    turn = team if team < teams else steps  # the slab that this thread is to stage next
    a_next = (a.dtype(0),) * (depth * height // a_slab.threads)
    b_next = (source.dtype(0),) * (source_slab.depth * source_slab.width // tiling.team_size)
    if turn < steps:
        a_next = _fetch(a, batch, turn * depth, top, a_slab)
        b_next = _fetch(source, batch, turn * source_slab.depth, left // shrunk[1], source_slab)
    for step in range(steps):
        a_rows, b_rows = _by_k(lefts[step % 2], a_slab), _by_k(rights[step % 2], b_slab)
        # With the chains in an `else` here, ptxas would have every team wait for its loads at every step.
        if step == turn:
            if member < a_slab.threads:
                _stage(a_rows, a_next, a_slab)
            if pairs is None:
                _stage(b_rows, b_next, b_slab, mode)
            else:
                _stage_pairs(b_rows, b_next, source_slab, b.dtype, mode)
            turn += teams
            if turn < steps:
                a_next = _fetch(a, batch, turn * depth, top, a_slab)
                b_next = _fetch(source, batch, turn * source_slab.depth, left // shrunk[1], source_slab)
        sb.barrier()
        if team >= teams:
            for k in sb.unroll(range(depth)):
                totals = _outer_step(totals, a_rows[k], b_rows[k], rows, columns)
    if rest > 0:
        a_rows, b_rows = _by_k(lefts[steps % 2], a_slab), _by_k(rights[steps % 2], b_slab)
        if team == 0 and member < a_slab.threads:
            _stage(a_rows, _fetch(a, batch, steps * depth, top, a_slab, True), a_slab)
        if team == 1:
            _stage(b_rows, _fetch(b, batch, steps * depth, left, b_slab, True), b_slab, mode)
        sb.barrier()
        for k in range(rest if team >= teams else 0):
            totals = _outer_step(totals, a_rows[k], b_rows[k], rows, columns)
    if team >= teams:
        for i, row in zip(rows, totals, strict=True):
            _deliver_edge(out, batch, top + i, left, columns, row, mode)
