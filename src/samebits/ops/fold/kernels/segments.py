"""Fold segments of any mix of lengths.

A thread folds a short segment and a subgroup a longer one. The whole tiles of long segments are folded
first, all at once: tiles never overlap, so the one that starts at `start` can have slot `start // tile`.
"""

import functools

import numpy as np

import samebits as sb
from samebits.ops.fold.kernels.folds import unflatten
from samebits.ops.fold.kernels.reduce import SHORT, span_total, thread_total

# On a GPU, short segments go through shared memory.
_LONGEST_STAGED = 128
_WINDOW_BYTES = 4096
_RUN = 8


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


@sb.func
def extent_of(offsets, segment, terms):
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


@sb.func
def _tile_in(slot, offsets, terms, tile_bits):
    """The start of the tile that has this slot, or -1."""
    tile = 1 << tile_bits
    last = slot * tile + tile - 1  # any tile that starts in this slot holds this position
    low, high, below, above = sb.i64(0), len(offsets) - 1, sb.i64(0), terms
    while high - low > 1 and above - below >= tile:
        middle = (low + high) // 2
        found = sb.i64(offsets[middle])
        low, high, below, above = (
            (middle, high, found, above) if found <= last else (low, middle, below, found)
        )
    if above - below < tile:
        return -1
    start, length = extent_of(offsets, low, terms)
    first = last - (last - start & tile - 1)
    return first if start <= first and first + tile <= start + length else -1


@sb.kernel(bounds="unchecked")
def fold_tiles(fold: sb.Const, tiling: sb.Const, operands, offsets, totals, tile_bits):
    *line, slot = _side_by_side(totals.shape) if tiling.lanes == 1 else unflatten(sb.group_id(), totals.shape)
    first = _tile_in(slot, offsets, operands[0].shape[-1], tile_bits)
    if first >= 0:
        totals[(*line, slot)] = span_total(fold, tiling, operands, line, first, 1 << tile_bits)


@sb.kernel(bounds="unchecked")
def fold_tiles_at_once(fold: sb.Const, tiling: sb.Const, operands, offsets, totals, tile_bits):
    """For GPUs. Most slots are empty, so each lane looks into one. All then fold each tile that was found."""
    number, first = sb.group_id() + sb.lane_id() * sb.num_groups(), sb.i64(-1)
    if number < totals.size:
        first = _tile_in(unflatten(number, totals.shape)[-1], offsets, operands[0].shape[-1], tile_bits)
    waiting = sb.subgroup_ballot(first >= 0)
    while waiting:
        owner = sb.i64(sb.ctz(waiting))
        *line, slot = unflatten(sb.subgroup_shuffle(number, owner), totals.shape)
        start = sb.subgroup_shuffle(first, owner)
        totals[(*line, slot)] = span_total(fold, tiling, operands, line, start, 1 << tile_bits)
        waiting &= waiting - 1


@sb.func
def _fold_segment(fold, of_tiles, tiling, operands, offsets, out, totals, tile_bits, line, segment):
    start, length = extent_of(offsets, segment, operands[0].shape[-1])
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


@sb.func
def with_long_totals(
    fold, of_tiles, tiling, operands, line, start, length, totals, tile_bits, is_long, total
):
    """The whole subgroup folds the segment of each lane that `is_long`, in turn."""
    waiting = sb.subgroup_ballot(is_long)
    while waiting:
        owner = sb.i64(sb.ctz(waiting))
        extent = sb.subgroup_shuffle(start, owner), sb.subgroup_shuffle(length, owner)
        found = _team_total(fold, of_tiles, tiling, operands, line, *extent, totals, tile_bits)
        total = found if tiling.lane() == owner else total
        waiting &= waiting - 1
    return total


@sb.func
def _padded(place):
    """So that segments of one length do not all start in one bank."""
    return place + (place >> 5)


@sb.func
def counted(fold, stack, blocks, carry):
    """A binary counter in registers, after one more block."""
    is_settled = False
    for level in sb.unroll(range(len(stack))):
        is_full = blocks & 1 << level != 0
        kept = stack[level] if is_settled else fold.neutral if is_full else carry
        carry, is_settled = fold.combine(stack[level], carry), is_settled or not is_full
        stack = (*stack[:level], kept, *stack[level + 1 :])
    return stack


@sb.func
def counter_total(fold, stack):
    total = fold.neutral
    for waiting in stack:
        total = fold.combine(waiting, total)
    return total


@sb.func
def _staged_total(fold, staged, first, length):
    """Of up to `_LONGEST_STAGED` terms, with a binary counter in registers."""
    stack, done = (fold.neutral,) * (sb.ctz(_LONGEST_STAGED // _RUN) + 1), sb.i32(0)
    while done < length:
        terms = tuple(staged[_padded(first + done + k)] for k in range(_RUN))
        carry = fold.tree(tuple(term if done + k < length else fold.neutral for k, term in enumerate(terms)))
        stack, done = counted(fold, stack, done // _RUN, carry), done + _RUN
    return counter_total(fold, stack) if length else fold.empty


@sb.func
def _short_totals(fold, tiling, operands, line, start, length, is_short):
    """Read a window of neighbouring segments' terms side by side, and then each lane folds its own."""
    window, subgroups = _WINDOW_BYTES // max(fold.dtype.itemsize, 4), sb.group_size() // tiling.lanes
    staged = sb.shared((subgroups, window + window // 32 + 2 * _RUN), fold.type)[
        sb.local_id() // tiling.lanes
    ]
    total, is_waiting, offsets = fold.empty, is_short and length > 0, tiling.offsets(tiling.count)
    waiting = sb.subgroup_ballot(is_waiting)
    while waiting:
        base = sb.subgroup_shuffle(start, sb.ctz(waiting))
        fits = is_waiting and base <= start and start + length <= base + window
        first, own = (sb.i32(start - base), sb.i32(length)) if fits else (0, 0)
        count = sb.subgroup_reduce(first + own, "max")
        for done in range(0, count, tiling.block):
            terms = fold.some_terms(
                operands, (*line, base + done), base + done, offsets, count - sb.i32(done)
            )
            for n, term in enumerate(terms):
                staged[_padded(done) + sb.lane_id() + _padded(n * tiling.lanes)] = term
        sb.subgroup_barrier()
        found = _staged_total(fold, staged, first, own)
        sb.subgroup_barrier()
        total, is_waiting = found if fits else total, is_waiting and not fits
        waiting = sb.subgroup_ballot(is_waiting)
    return total


@sb.kernel(bounds="unchecked")
def fold_segments_at_once(
    fold: sb.Const,
    of_tiles: sb.Const,
    tiling: sb.Const,
    operands,
    offsets,
    out,
    totals,
    tile_bits,
    batch,
    tasks,
):
    """For GPUs. Each of a subgroup's first `batch` lanes has a segment, and all help with the longer ones."""
    lane, subgroups = sb.lane_id(), sb.group_size() // tiling.lanes
    for first_task in range(sb.group_id() * subgroups, tasks, sb.num_groups() * subgroups):
        task = first_task + sb.local_id() // tiling.lanes
        *line, first = unflatten(min(task, tasks - 1), (*out.shape[:-1], sb.cdiv(out.shape[-1], batch)))
        segment = first * batch + lane
        exists = task < tasks and lane < batch and segment < out.shape[-1]
        start, length = extent_of(offsets, segment, operands[0].shape[-1]) if exists else (0, 0)
        if fold.serial:
            total = thread_total(fold, operands, line, start, length)
        else:
            total = _short_totals(fold, tiling, operands, line, start, length, length <= _LONGEST_STAGED)
            rest = start, length, totals, tile_bits, length > _LONGEST_STAGED, total
            total = with_long_totals(fold, of_tiles, tiling, operands, line, *rest)
        if exists:
            out[(*line, segment)] = total
