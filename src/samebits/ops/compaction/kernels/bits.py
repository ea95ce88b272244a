"""Bit sets, and the compaction that goes by way of them. Element i is bit `i % 32` of word `i // 32`."""

import samebits as sb

WORD_BITS = 32
STRETCH = WORD_BITS * WORD_BITS  # the elements of one subgroup, whose threads hold a word each
COUNTED_WORDS = 8192


@sb.kernel(bounds="unchecked")
def pack(x, words, counts, significant):
    """An element is set if it has a `significant` bit. `counts`, if given, gets each stretch's number."""
    (row, stretch), lane = sb.group_id(), sb.lane_id()
    start, own = stretch * STRETCH, sb.u32(0)
    if start + STRETCH <= x.shape[1]:
        for first in range(0, WORD_BITS, 8):
            loaded = tuple(x[row, start + (first + n) * WORD_BITS + lane] for n in range(8))
            for n in sb.unroll(range(8)):
                word = sb.subgroup_ballot(loaded[n] & significant != 0)
                own = word if sb.i32(lane) == sb.i32(first + n) else own
    else:
        for n in range(sb.cdiv(x.shape[1] - start, WORD_BITS)):
            i = start + n * WORD_BITS + lane
            word = sb.subgroup_ballot(i < x.shape[1] and x[row, i] & significant != 0)
            own = word if sb.i32(lane) == sb.i32(n) else own
    if stretch * WORD_BITS + lane < words.shape[1]:
        words[row, stretch * WORD_BITS + lane] = own
    if counts is not None:
        count = sb.subgroup_reduce(sb.popcount(own))
        if lane == 0:
            counts[row, stretch] = count


@sb.kernel(bounds="unchecked")
def unpack(words, flags):
    row, i = sb.global_id()
    flags[row, i] = words[row, i // WORD_BITS] >> (sb.u32(i) % WORD_BITS) & 1 != 0


@sb.kernel(bounds="unchecked")
def count_set(words, totals):
    """Adds to each row's total. A subgroup takes `COUNTED_WORDS` words."""
    (row, part), lane = sb.group_id(), sb.lane_id()
    start, count = part * COUNTED_WORDS, sb.u32(0)
    steps, rest = divmod(min(COUNTED_WORDS, words.shape[1] - start), WORD_BITS)
    for step in range(steps):
        count += sb.popcount(words[row, start + step * WORD_BITS + lane])
    if lane < rest:
        count += sb.popcount(words[row, start + steps * WORD_BITS + lane])
    total = sb.subgroup_reduce(count)
    if lane == 0:
        sb.atomic_add(totals, row, total)


@sb.kernel(bounds="unchecked")
def compact_by_words(words, ends, source, target):
    """For CPUs. Writes each row's set elements of the vector `source`, or their positions if it is None.

    `ends` holds the number of set bits up to the end of each stretch.
    """
    row, stretch = sb.group_id()
    slot = ends[row, stretch - 1] if stretch > 0 else 0
    for n in range(stretch * WORD_BITS, min((stretch + 1) * WORD_BITS, words.shape[1])):
        word = words[row, n]
        while word != 0:
            i = n * WORD_BITS + sb.ctz(word)
            target[row, slot] = i if source is None else source[i]
            slot += 1
            word &= word - 1


@sb.kernel(bounds="unchecked")
def compact_by_bits(words, ends, source, target):
    """The same for GPUs, where a subgroup's threads take the bits of one word at a time."""
    (row, stretch), lane = sb.group_id(), sb.lane_id()
    own = words[row, stretch * WORD_BITS + lane] if stretch * WORD_BITS + lane < words.shape[1] else 0
    before = sb.subgroup_scan(sb.popcount(own), exclusive=True)
    first_slot = ends[row, stretch - 1] if stretch > 0 else 0
    bit = sb.u32(1) << sb.u32(lane)
    for first in range(0, WORD_BITS, 8):
        eight = tuple(sb.subgroup_shuffle(own, first + n) for n in range(8))
        values = tuple(
            _element(source, stretch * STRETCH + (first + n) * WORD_BITS + lane, eight[n] & bit != 0)
            for n in range(8)
        )
        for n in sb.unroll(range(8)):
            slot = sb.subgroup_shuffle(before, first + n) + sb.popcount(eight[n] & (bit - 1))
            if eight[n] & bit != 0:
                target[row, first_slot + slot] = values[n]


@sb.func
def _element(source, i, is_wanted):
    if source is None:
        return i
    return source[i] if is_wanted else 0
