"""Scan long lines in one pass, on a device where a group may wait for those that started before it.

A group holds a chunk in registers, posts its total on a board, and looks back for the totals before it. The
board is a tree: an entry of level n + 1 is the total of 32 entries of level n, and is posted by the last
chunk that it covers. So the blocks that make up a prefix are the aligned ones of every other scan, and no
group waits for a longer chain of others than there are levels.
"""

import numpy as np

import samebits as sb
from samebits.ops.fold.kernels.folds import ahead, unflatten
from samebits.ops.fold.kernels.scan import finished, scan_vectors
from samebits.ops.fold.kernels.tiles import after_stack

_LANE_BITS, _TEAM_BITS = 5, 3
_LANES, TEAMS = 1 << _LANE_BITS, 1 << _TEAM_BITS
_POSTED = 1 << 32  # Each word has 32 bits of a total and this flag, since atomics order no other memory.


def shape_of_boards(lines: int, chunks: int, dtype: np.dtype) -> tuple[int, int, int]:
    """They start as zeros. The first board's last entry belongs to no level, and counts the groups."""
    return lines, 2 * chunks, dtype.itemsize // 4


@sb.func
def _entry(board, level, number):
    return board[len(board) - (len(board) >> level) + number]


@sb.func
def _post(fold, entry, total):
    bits = sb.u64(sb.bitcast(total, sb.u64 if fold.dtype.itemsize == 8 else sb.u32))
    for word in sb.unroll(range(fold.dtype.itemsize // 4)):
        sb.atomic_exchange(entry, word, (bits >> 32 * word) % _POSTED + _POSTED)


@sb.func
def _peek(fold, entry):
    """Whether the total has been posted, and its value if so."""
    low = sb.atomic_load(entry, 0)
    if fold.dtype.itemsize == 4:
        return low != 0, sb.bitcast(sb.u32(low), fold.type)
    high = sb.atomic_load(entry, 1)
    return min(low, high) != 0, sb.bitcast((high << 32) + low % _POSTED, fold.type)


@sb.func
def _fold_lanes(fold, value, stack, place, bits: sb.Const):
    """The total of 2**bits lanes. The aligned blocks before lane `place` go on the stack."""
    lane = sb.lane_id()
    for bit in sb.unroll(range(bits)):
        other = sb.subgroup_shuffle(value, lane ^ 1 << bit)
        if lane == place:
            stack[bit] = other
        value = fold.combine(other, value)
    return value


@sb.func
def _look_back(fold, board, chunk, stack):
    """Each subgroup waits for the entries of one level, and posts their total if this chunk ends it."""
    level, lane = sb.subgroup_id(), sb.lane_id()
    parent, place = divmod(chunk >> _LANE_BITS * level, _LANES)
    must_post = sb.ctz(chunk + 1) >= _LANE_BITS * (level + 1)
    has_value, value = lane >= place and not must_post, fold.neutral
    while True:
        if not has_value:
            has_value, value = _peek(fold, _entry(board, level, parent * _LANES + lane))
        if not sb.subgroup_ballot(not has_value):
            total = _fold_lanes(fold, value, stack[_LANE_BITS * level :], place, _LANE_BITS)
            if must_post and lane == 0:
                _post(fold, _entry(board, level + 1, parent), total)
            must_post = False
        # With all waiting and posting in one loop of the whole group, the reference can run it too.
        if sb.group_reduce(sb.i32(has_value), "min"):
            break
    sb.barrier()


@sb.kernel(bounds="unchecked")
def scan_looking_back(
    fold: sb.Const, tiling: sb.Const, exclusive: sb.Const, operands, out, lines, length, boards, preceding
):
    """A chunk has a block for each of `TEAMS` subgroups. `lines` is the shape of the leading axes."""
    team, lane = sb.subgroup_id(), sb.lane_id()
    ticket, totals = sb.shared(1, sb.i64), sb.shared(TEAMS, fold.type)
    of_teams, of_chunks = sb.shared((TEAMS, _TEAM_BITS), fold.type), sb.shared(TEAMS * _LANE_BITS, fold.type)
    if sb.local_id() == 0:  # Chunks are dealt as groups start, so none waits for one that has not started.
        ticket[0] = sb.atomic_add(boards[0, -1], 0, 1)
    sb.barrier()
    row, chunk = divmod(ticket[0], boards.shape[1] // 2)
    line, position = unflatten(row, lines), (chunk * TEAMS + team) * tiling.block
    at, left = (*line, position), length - position

    terms = (fold.neutral,) * (tiling.count * tiling.run)
    if left >= tiling.block:
        terms = tiling.load(fold, operands, at, position, tiling.count)
    elif left > 0:
        terms = tiling.load_ragged(fold, operands, line, at, position, left)
    *results, total = scan_vectors(fold, tiling, terms, exclusive)
    if lane == 0:
        totals[team] = total
    sb.barrier()
    total = _fold_lanes(fold, totals[lane % TEAMS], of_teams[team], team, _TEAM_BITS)
    if sb.local_id() == 0:
        _post(fold, _entry(boards[row], 0, chunk), total)
    _look_back(fold, boards[row], chunk, of_chunks)

    results = after_stack(fold, of_chunks, chunk, after_stack(fold, of_teams[team], team, results))
    results = finished(fold, results, line, position + lane, preceding, exclusive)
    if left >= tiling.block:
        for k, result in zip(tiling.offsets(tiling.count), results, strict=True):
            out[ahead(at, k)] = result
    else:
        for k, result in zip(tiling.offsets(tiling.count), results, strict=True):
            if k < left:
                out[ahead(at, k)] = result
