"""Sparse products. Their operands are a CSR matrix's values and columns, and the vectors as rows."""

import functools

import numpy as np

import samebits as sb
from samebits.ops.fold.kernels.folds import unflatten
from samebits.ops.fold.kernels.reduce import thread_total
from samebits.ops.fold.kernels.segments import counted, counter_total, extent_of, with_long_totals
from samebits.ops.fold.kernels.tiles import after_stack

_BAD_COLUMN = "a column index is out of range; fix: call `.check_format()` on the matrix"
_MOST_BLOCKS = 16  # of a row that a few lanes share
_LEAST_PADDED = 24  # terms of a row, beside which a few idle ones cost less than mispredicted branches


@sb.func
def _entry(stored, at):
    """The matrix's arrays are broadcast over the vectors, and this shows that all lanes read one place."""
    return stored[(*(0,) * (len(at) - 1), at[-1])]


@functools.cache
def sparse_product_in(dtype: np.dtype) -> object:
    cast = dtype.type

    @sb.func
    def product(operands, at, position):
        data, columns, x = operands
        return cast(_entry(data, at)) * cast(
            x[(*at[:-1], min(_column(columns, at), _last_column(columns, x)))]
        )

    return product


@sb.func
def _column(columns, at):
    """Unsigned, so that a negative one is too large."""
    return sb.u32(_entry(columns, at)) if np.iinfo(columns.dtype).bits <= 32 else sb.u64(_entry(columns, at))


@sb.func
def _last_column(columns, x):
    limits = np.iinfo(columns.dtype)
    return sb.u32(min(x.shape[-1] - 1, limits.max)) if limits.bits <= 32 else sb.u64(x.shape[-1] - 1)


@sb.func
def check_columns(operands, indices):
    _, columns, x = operands
    assert max(0, *(_column(columns, at) for at in indices)) <= _last_column(columns, x), _BAD_COLUMN


@functools.cache
def checked_product_in(dtype: np.dtype) -> object:
    """The reader for scalar code, where a branch that is never taken costs less than a clamp."""
    cast = dtype.type

    @sb.func
    def product(operands, at, position):
        data, columns, x = operands
        column = sb.i64(_entry(columns, at))
        if sb.u64(column) < sb.u64(x.shape[-1]):
            return cast(_entry(data, at)) * cast(x[(*at[:-1], column)])
        assert False, _BAD_COLUMN  # noqa: B011
        return cast(0)

    return product


@sb.kernel(bounds="unchecked")
def multiply_rows_in_turn(fold: sb.Const, alone: sb.Const, operands, offsets, out, batch):
    """For CPUs, whose gathers cost as much as scalar code. A group has a thread for each of a few vectors."""
    share, line, is_whole, is_own = sb.group_id(), (), True, True
    if out.ndim > 1:  # the last strip overlaps the one before it, so that no load needs a mask
        share, strip = divmod(share, sb.cdiv(len(out), sb.group_size()))
        first = strip * sb.group_size()
        line = (min(first, len(out) - sb.group_size()) + sb.local_id(),)
        is_whole, is_own = first + sb.group_size() <= len(out), line[0] >= first
    stack = sb.local(alone.levels, fold.type)
    for row in range(share * batch, min(share * batch + batch, out.shape[-1])):
        start, length = extent_of(offsets, row, operands[0].shape[-1])
        total = _row_total(fold, alone, stack, operands, line, start, length)
        if is_whole:
            out[(*line, row)] = total
        elif is_own:
            out[(*line, row)] = total


@sb.func
def _row_total(fold, alone, stack, operands, line, start, length):
    if not fold.by_tree:
        return thread_total(fold, operands, line, start, length)
    for block in range(length >> 4):
        alone.push(fold, stack, block, 0, _run_total(fold, operands, line, start + 16 * block, 16))
    if not line and length >= _LEAST_PADDED:
        total = _padded_total(fold, operands, line, start + (length & -8), start + length, 7)
    else:
        total = _few_total(fold, operands, line, start + (length & -8), length & 7, 0, 8)
    if length & 8:
        total = fold.combine(_run_total(fold, operands, line, start + (length & -16), 8), total)
    if length >= 16:
        (total,) = after_stack(fold, stack, length >> 4, (total,))
    return total if length else fold.empty


@sb.func
def _run_total(fold, operands, line, first, count: sb.Const):
    if count <= 1:
        return fold.term(operands, (*line, first), first) if count else fold.neutral
    half = 1 << 63 - sb.clz(count - 1)
    left = _run_total(fold, operands, line, first, half)
    return fold.combine(left, _run_total(fold, operands, line, first + half, count - half))


@sb.func
def _padded_total(fold, operands, line, first, stop, count: sb.Const):
    """Of the terms before `stop`, with no branch. The last of those is read again in place of each other."""
    if count == 1:
        position = min(first, stop - 1)
        term = fold.term(operands, (*line, position), position)
        return term if first < stop else fold.neutral
    half = 1 << 63 - sb.clz(count - 1)
    left = _padded_total(fold, operands, line, first, stop, half)
    return fold.combine(left, _padded_total(fold, operands, line, first + half, stop, count - half))


@sb.func
def _few_total(fold, operands, line, first, count, least: sb.Const, past: sb.Const):
    """Straight code for each count from `least` and below `past`."""
    if past - least == 1:
        return _run_total(fold, operands, line, first, least)
    middle = (least + past) // 2
    if count < middle:
        return _few_total(fold, operands, line, first, count, least, middle)
    return _few_total(fold, operands, line, first, count, middle, past)


@sb.func
def _block_total(fold, team, operands, line, start, length, done):
    """That of the block after `done` terms, in each of the team's lanes."""
    own = done + sb.i32(sb.lane_id() % team.lanes) * team.run
    total, position = fold.neutral, start + own
    if own < length:
        total = fold.tree(
            fold.some_terms(operands, (*line, position), position, tuple(range(team.run)), length - own)
        )
    for bit in team.lane_bits:
        total = fold.combine(total, sb.subgroup_shuffle(total, sb.lane_id() ^ bit))
    return total


@sb.kernel(bounds="unchecked")
def multiply_rows_in_teams(
    fold: sb.Const,
    of_tiles: sb.Const,
    tiling: sb.Const,
    operands,
    offsets,
    out,
    totals,
    tile_bits,
    team: sb.Const,
):
    """For GPUs. A few lanes share a row, each with a run of its terms. All help with the longer rows."""
    rows = sb.group_size() // team.lanes
    share, *line = unflatten(sb.group_id(), (sb.cdiv(out.shape[-1], rows), *out.shape[:-1]))
    segment, leads = share * rows + sb.local_id() // team.lanes, sb.lane_id() % team.lanes == 0
    start, length = extent_of(offsets, segment, operands[0].shape[-1]) if segment < out.shape[-1] else (0, 0)
    is_long = length > _MOST_BLOCKS * team.vector
    short = sb.i32(0 if is_long else length)
    total = _block_total(fold, team, operands, line, start, short, sb.i32(0))
    if sb.subgroup_ballot(length > team.vector):
        stack, blocks = (total, *(fold.neutral,) * sb.ctz(_MOST_BLOCKS)), sb.i32(1)
        while sb.subgroup_ballot(blocks * team.vector < short):
            carry = _block_total(fold, team, operands, line, start, short, blocks * team.vector)
            stack, blocks = counted(fold, stack, blocks, carry), blocks + 1
        rest = start, length, totals, tile_bits, is_long and leads, counter_total(fold, stack)
        total = with_long_totals(fold, of_tiles, tiling, operands, line, *rest)
    if leads and segment < out.shape[-1]:
        out[(*line, segment)] = total if length else fold.empty
