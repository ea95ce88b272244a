"""One pass of a radix sort for GPUs: count each chunk's digits, scan the counts, then scatter.

A group has a thread for each digit, and takes the tiles of its chunk in turn. It sorts a tile in shared
memory first, so that each digit's elements leave as one run.

`source` and `target` are pairs of words and indices. Indices of None in `source` stand for positions, and a
None in `target` is not wanted. `counts` is indexed by row, digit and chunk, with one more column for the
digit's total. It is None if a row is a single tile.

Where a group may wait for those that started before it, a long row needs no counts for its chunks. All its
digits are counted once, and then each tile looks back for the totals of the tiles before it.
"""

import numpy as np

import samebits as sb
from samebits.ops.sorting.kernels.keys import key_of

DIGIT_BITS = 8
DIGITS = 1 << DIGIT_BITS
FEW_CHUNKS = 16  # the counts of up to this many are not scanned, since each chunk can add them up itself

_LANE_BITS = 5
_WARP = 1 << _LANE_BITS
_WARPS = DIGITS // _WARP
_COUNTED_TOGETHER = 16
_SEEN_TOGETHER = 4  # earlier tiles


@sb.func
def _digit_of(word, order, shift):
    # The mask on the count spares a test for shifting everything out.
    return sb.i32(key_of(word, order) >> (word.dtype(shift) & (np.iinfo(word.dtype).bits - 1))) & (DIGITS - 1)


@sb.kernel(bounds="unchecked")
def count_digits(words, counts, order, shift, chunk_length):
    (row, chunk), own = sb.group_id(), sb.local_id(1)
    tallies = sb.shared(DIGITS, sb.u32)
    start = chunk * chunk_length
    steps, rest = divmod(min(chunk_length, words.shape[1] - start), _COUNTED_TOGETHER * DIGITS)
    for step in range(steps):
        first = start + step * _COUNTED_TOGETHER * DIGITS + own
        for word in tuple(words[row, first + item * DIGITS] for item in range(_COUNTED_TOGETHER)):
            sb.atomic_add(tallies, _digit_of(word, order, shift), 1)
    for i in range(own, rest, DIGITS):
        word = words[row, start + steps * _COUNTED_TOGETHER * DIGITS + i]
        sb.atomic_add(tallies, _digit_of(word, order, shift), 1)
    sb.barrier()
    counts[row, own, chunk] = tallies[own]


@sb.func
def _tally_all(tallies, word, order):
    for place in sb.unroll(range(len(tallies))):
        sb.atomic_add(tallies[place], _digit_of(word, order, place * DIGIT_BITS), 1)


@sb.kernel(bounds="unchecked")
def count_all_digits(words, totals, order, chunk_length, places: sb.Const):
    """Add to `totals`, which is indexed by place, row and digit."""
    (row, chunk), own = sb.group_id(), sb.local_id(1)
    tallies = sb.shared((places, DIGITS), sb.i32)
    start = chunk * chunk_length
    steps, rest = divmod(min(chunk_length, words.shape[1] - start), _COUNTED_TOGETHER * DIGITS)
    for step in range(steps):
        first = start + step * _COUNTED_TOGETHER * DIGITS + own
        for word in tuple(words[row, first + item * DIGITS] for item in range(_COUNTED_TOGETHER)):
            _tally_all(tallies, word, order)
    for i in range(own, rest, DIGITS):
        _tally_all(tallies, words[row, start + steps * _COUNTED_TOGETHER * DIGITS + i], order)
    sb.barrier()
    for place in sb.unroll(range(places)):
        sb.atomic_add(totals, (place, row, own), tallies[place, own])


@sb.kernel(bounds="unchecked")
def scan_counts(counts):
    """Replace each count by the sum of the chunks before it. A group takes one digit of one row."""
    line, own = counts[sb.group_id()], sb.local_id(1)
    chunks = len(line) - 1
    share = sb.cdiv(chunks, sb.group_size(1))
    start, stop = own * share, min((own + 1) * share, chunks)
    total = line.dtype(0)
    for chunk in range(start, stop):
        total += line[chunk]
    before = sb.group_scan(total, exclusive=True)
    for chunk in range(start, stop):
        line[chunk], before = before, before + line[chunk]
    if own == sb.group_size(1) - 1:
        line[chunks] = before


@sb.func
def _lanes_with(digit, one):
    """A bit for each lane with this digit. With `one` unknown to LLVM, testing a bit takes one instruction.

    Each lane finds those whose five low bits, and those whose three high bits, spell its own number.
    """
    lane = sb.i32(sb.lane_id())
    votes = tuple(sb.subgroup_ballot(digit & one << bit != 0) for bit in range(DIGIT_BITS))
    low, high = ~sb.u32(0), ~sb.u32(0)
    for bit in sb.unroll(range(_LANE_BITS)):
        flip = sb.u32((lane >> bit & 1) - 1)
        low &= votes[bit] ^ flip
        if _LANE_BITS + bit < DIGIT_BITS:
            high &= votes[_LANE_BITS + bit] ^ flip
    return sb.subgroup_shuffle(low, digit % _WARP) & sb.subgroup_shuffle(high, digit // _WARP)


@sb.func
def _rank_in_warp(tallies, masks, digit, one):
    """How many elements with this digit the warp has met before this one. Counts it too.

    Given `masks`, which are zero, the lanes with one digit find each other there instead of by votes.
    """
    lane = sb.u32(sb.lane_id())
    if masks is None:
        peers = _lanes_with(digit, one)
    else:
        sb.atomic_or(masks, digit, sb.u32(1) << lane)
        sb.subgroup_barrier()
        peers = masks[digit]
    rank = tallies[digit] + sb.i32(sb.popcount(peers & ((sb.u32(1) << lane) - 1)))
    sb.subgroup_barrier()
    if peers >> lane == 1:
        tallies[digit] = rank + 1
        if masks is not None:
            masks[digit] = 0
    sb.subgroup_barrier()
    return rank


@sb.func
def _look_back(board, total):
    """The sum of the totals in the earlier rows of a digit's `board`. The last row is this tile's.

    A row is 0 until it is posted. Then it is the tile's total plus one, and at last the complement of the sum
    up to and with it.
    """
    before, rows = sb.i32(0), sb.i32(len(board) - 1)
    while rows > 0:
        goes_on = True
        for word in tuple(sb.atomic_load(board, max(rows - 1 - k, 0)) for k in range(_SEEN_TOGETHER)):
            if goes_on and word != 0:
                before, rows = (before + word - 1, rows - 1) if word > 0 else (before + ~word, sb.i32(0))
            goes_on &= word > 0
    sb.atomic_exchange(board, len(board) - 1, ~(before + total))
    return before


@sb.func
def _scatter_tile(
    source, target, memory, row, start, count, next_slot, order, shift, is_whole: sb.Const, board=None
):
    """Gives how many of the tile's elements have the digit that this thread stands for.

    With a `board`, `next_slot` leaves out the earlier tiles, and their totals are awaited there.
    """
    tallies, offsets, staged_words, staged_indices, masks = memory
    own, items = sb.local_id(1), len(staged_words) // DIGITS
    warp, lane = divmod(own, _WARP)
    places = tuple((warp * items + item) * _WARP + lane for item in range(items))
    positions = tuple(start + (place if is_whole else min(place, count - 1)) for place in places)
    words = tuple(source[0][row, i] for i in positions)
    # Places past the end take the last digit, which sorts them past the end again.
    digits = tuple(
        _digit_of(words[item], order, shift) if is_whole or places[item] < count else DIGITS - 1
        for item in range(items)
    )
    one = sb.i32(1 + shift % DIGIT_BITS)
    # Votes keep the arithmetic busy, and masks the shared memory, so the two take turns.
    ranks = tuple(
        _rank_in_warp(tallies[warp], None if masks is None or item % 2 else masks[warp], digit, one)
        for item, digit in enumerate(digits)
    )
    sb.barrier()

    by_warp = tuple(tallies[other, own] for other in range(_WARPS))
    total = sum(by_warp)
    if board is not None:
        sb.atomic_exchange(board, len(board) - 1, total + 1 if len(board) > 1 else ~total)
    first = sb.group_scan(total, exclusive=True)
    for other in sb.unroll(range(_WARPS)):
        tallies[other, own] = sum(by_warp[:other], first)
    offsets[own] = 0 if next_slot is None else next_slot - first
    sb.barrier()

    slots = tuple(tallies[warp, digits[item]] + ranks[item] for item in range(items))
    for item in sb.unroll(range(items)):
        staged_words[slots[item]] = words[item]
    if target[1] is not None:
        indices = positions if source[1] is None else tuple(source[1][row, i] for i in positions)
        for item in sb.unroll(range(items)):
            staged_indices[slots[item]] = indices[item]
    if board is not None:
        offsets[own] += _look_back(board, total)
    sb.barrier()

    for other in sb.unroll(range(_WARPS)):
        tallies[warp, other * _WARP + lane] = 0
    sb.subgroup_barrier()
    for item in sb.unroll(range(items)):
        place = item * DIGITS + own
        if is_whole or place < count:
            word = staged_words[place]
            slot = offsets[_digit_of(word, order, shift)] + offsets.dtype(place)
            if target[0] is not None:
                target[0][row, slot] = word
            if target[1] is not None:
                target[1][row, slot] = staged_indices[place]
    return total


@sb.func
def _first_slot(counts, chunk):
    """Where the chunk's first element with this thread's digit goes. `counts` are that digit's."""
    if len(counts) - 1 > FEW_CHUNKS:
        before, total = counts[chunk], counts[-1]
    else:
        before, total = 0, 0
        for other in range(len(counts) - 1):
            before, total = total if other == chunk else before, total + counts[other]
    return before + sb.group_scan(total, exclusive=True)


@sb.func
def _memory_for(source, target, slot_type, tile: sb.Const, has_masks: sb.Const):
    return (
        sb.shared((_WARPS, DIGITS), sb.i32),
        sb.shared(DIGITS, slot_type),
        sb.shared(tile, source[0].dtype),
        None if target[1] is None else sb.shared(tile, slot_type),
        sb.shared((_WARPS, DIGITS), sb.u32) if has_masks else None,
    )


@sb.kernel(bounds="unchecked")
def scatter_looking_back(
    source, target, totals, boards, order, shift, tile: sb.Const, has_masks: sb.Const, is_whole: sb.Const
):
    """A group takes one tile. `boards` is indexed by row, tile and digit; a spare tile is a counter."""
    memory, ticket = _memory_for(source, target, sb.i32, tile, has_masks), sb.shared(1, sb.i32)
    row, own = sb.group_id(0), sb.local_id(1)
    if own == 0:  # Tiles are dealt as groups start, so none waits for one that has not started.
        ticket[0] = sb.atomic_add(boards[row, -1], 0, 1)
    first_slot = sb.group_scan(totals[row, own], exclusive=True)
    sb.barrier()
    start, board = sb.i64(ticket[0]) * tile, boards[row, : ticket[0] + 1, own]
    count = source[0].shape[1] - start
    _scatter_tile(source, target, memory, row, start, count, first_slot, order, shift, is_whole, board)


@sb.kernel(bounds="unchecked")
def scatter_by_digit(source, target, counts, order, shift, chunk_length, tile: sb.Const):
    (row, chunk), own = sb.group_id(), sb.local_id(1)
    memory = _memory_for(source, target, sb.i32 if counts is None else counts.dtype, tile, False)
    start = chunk * chunk_length
    length = min(chunk_length, source[0].shape[1] - start)
    if counts is None:
        _scatter_tile(source, target, memory, row, start, length, None, order, shift, False)
    else:
        next_slot = _first_slot(counts[row, own], chunk)
        tiles, rest = divmod(length, tile)
        for number in range(tiles):
            first = start + number * tile
            next_slot += _scatter_tile(
                source, target, memory, row, first, tile, next_slot, order, shift, True
            )
        if rest > 0:
            _scatter_tile(
                source, target, memory, row, start + tiles * tile, rest, next_slot, order, shift, False
            )
