"""Fold segments of any mix of lengths.

A thread folds a short segment and a subgroup a longer one. The whole tiles of long segments are folded
first, all at once: tiles never overlap, so the one that starts at `start` can have slot `start // tile`.
"""

import functools

import numpy as np

import samebits as sb
from samebits.ops.kernels.folds import unflatten
from samebits.ops.kernels.reduce import SHORT, span_total, thread_total


@sb.func
def total_or_tail(operands, at, position):
    totals, end, tail = operands
    return totals[at] if position < end else tail


@functools.cache
def masked(neutral: bytes, dtype: np.dtype, read: object) -> object:
    """The reader that gives the number in `neutral` where a second operand is false."""
    cast, (absent,) = dtype.type, np.frombuffer(neutral, dtype)

    @sb.func
    def masked_term(operands, at, position):
        value = cast(read(operands, at, position))
        return value if operands[1][at] else absent

    return masked_term


@functools.cache
def sparse_product_in(dtype: np.dtype) -> object:
    cast = dtype.type

    @sb.func
    def product(operands, at, position):
        data, columns, x = operands
        column = sb.i64(columns[at])
        exists = sb.u64(column) < len(x)
        assert exists, "a column index is out of range; fix: call `.check_format()` on the matrix"
        return cast(data[at]) * cast(x[column if exists else 0])

    return product


@sb.func
def _extent(offsets, segment, terms):
    """A segment's start and length. A bad one is empty."""
    start, stop = sb.i64(offsets[segment]), sb.i64(offsets[segment + 1])
    is_valid = (start >= 0) & (start <= stop) & (stop <= terms)
    assert is_valid, (
        "the offsets decrease or lie outside the values; fix: pass offsets that rise from 0 to their count"
    )
    return (start, stop - start) if is_valid else (0, 0)


@sb.func
def _team_total(fold, of_tiles, tiling, operands, line, start, length, totals, tile_bits):
    tiles = length >> tile_bits
    covered = tiles << tile_bits
    total = span_total(fold, tiling, operands, line, start + covered, length - covered)
    if tiles:
        slot = start >> tile_bits
        total = span_total(of_tiles, tiling, (totals, slot + tiles, total), line, slot, tiles + 1)
    return total


@sb.func
def _side_by_side(shape):
    """A thread's index, in a launch whose second axis is the last but one of `shape`."""
    *outer, last = unflatten(sb.global_id(0), (*shape[:-2], shape[-1]))
    return (*outer, sb.global_id(1), last)


@sb.kernel(bounds="unchecked")
def fold_tiles(fold: sb.Const, tiling: sb.Const, operands, offsets, totals, tile_bits):
    *line, slot = _side_by_side(totals.shape) if tiling.lanes == 1 else unflatten(sb.group_id(), totals.shape)
    tile = 1 << tile_bits
    last = slot * tile + tile - 1  # any tile that starts in this slot holds this position
    low, high = sb.i64(0), len(offsets) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if offsets[middle] <= last else (low, middle)
    start, length = _extent(offsets, low, operands[0].shape[-1])
    first = last - (last - start & tile - 1)
    if start <= first and first + tile <= start + length:
        totals[(*line, slot)] = span_total(fold, tiling, operands, line, first, tile)


@sb.func
def _fold_segment(fold, of_tiles, tiling, operands, offsets, out, totals, tile_bits, line, segment):
    start, length = _extent(offsets, segment, operands[0].shape[-1])
    if fold.serial or length < SHORT:
        out[(*line, segment)] = thread_total(fold, operands, line, start, length)
    else:
        total = _team_total(fold, of_tiles, tiling, operands, line, start, length, totals, tile_bits)
        out[(*line, segment)] = total


@sb.kernel(bounds="unchecked")
def fold_segments_side_by_side(
    fold: sb.Const, of_tiles: sb.Const, tiling: sb.Const, operands, offsets, out, totals, tile_bits
):
    """For segments of whole rows. Each thread has one column of one segment."""
    *line, segment = _side_by_side(out.shape)
    _fold_segment(fold, of_tiles, tiling, operands, offsets, out, totals, tile_bits, line, segment)


@sb.kernel(bounds="unchecked")
def fold_segments_in_turn(
    fold: sb.Const, of_tiles: sb.Const, tiling: sb.Const, operands, offsets, out, totals, tile_bits, batch
):
    """For CPUs. The lanes agree on all about a short segment, so it takes scalar code."""
    *line, first = unflatten(sb.group_id(), (*out.shape[:-1], sb.cdiv(out.shape[-1], batch)))
    for segment in range(first * batch, min(first * batch + batch, out.shape[-1])):
        _fold_segment(fold, of_tiles, tiling, operands, offsets, out, totals, tile_bits, line, segment)


@sb.kernel(bounds="unchecked")
def fold_segments_at_once(
    fold: sb.Const, of_tiles: sb.Const, tiling: sb.Const, operands, offsets, out, totals, tile_bits, batch
):
    """For GPUs. Each of `batch` lanes has a segment, and all lanes help with the longer ones."""
    *line, first = unflatten(sb.group_id(), (*out.shape[:-1], sb.cdiv(out.shape[-1], batch)))
    lane = sb.local_id()
    segment = first * batch + lane
    exists = lane < batch and segment < out.shape[-1]
    start, length = _extent(offsets, segment, operands[0].shape[-1]) if exists else (0, 0)
    is_short = fold.serial or length < SHORT
    total = thread_total(fold, operands, line, start, length if is_short else 0)
    if not fold.serial:
        waiting = sb.subgroup_ballot(not is_short)
        while waiting:
            owner = sb.i64(sb.ctz(waiting))
            extent = sb.subgroup_shuffle(start, owner), sb.subgroup_shuffle(length, owner)
            found = _team_total(fold, of_tiles, tiling, operands, line, *extent, totals, tile_bits)
            total = found if lane == owner else total
            waiting &= waiting - 1
    if exists:
        out[(*line, segment)] = total
