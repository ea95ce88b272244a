"""Deal long rows into buckets of about equal size, stably, for `sort_cpu`.

The range of the keys is cut into equal *bins*, and a sample says which run of bins makes each bucket. If it
finds a bin crowded with different keys, then buckets are searched for among *splitters*, which is slower.
A `choice` is three arrays with a row each: the bins' scale, each bin's bucket, and the splitters.
"""

import numpy as np

import samebits as sb
from samebits.ops.sorting.kernels.keys import key_of
from samebits.ops.sorting.kernels.sort_cpu import row_of, signed_key

MOST_BINS = 1 << 14
MOST_BUCKETS = 2048
SAMPLES_PER_SPLITTER = 8
LANES = 8

_SAMPLES_PER_BUCKET = 16
_CROWD = 3 * _SAMPLES_PER_BUCKET
_GOLDEN = 0x9E3779B97F4A7C15
_TOGETHER = (
    4  # loads come first, since with some settings a CPU makes them wait for earlier stores' addresses
)
_BATCH = 256  # all lanes find the buckets of this many words, then one lane counts or moves them


@sb.func
def _bit_length(number):
    return 64 - sb.i64(sb.clz(sb.u64(number)))


@sb.func
def _distance(word, order):
    """From the least integer or the float zero, and a side: all ones for keys below that, else 0.

    Most floats are never met, because they are tiny. Bins that start at a distance from zero skip them.
    """
    key, top = key_of(word, order), np.iinfo(word.dtype).bits - 1
    if order[1] is None:
        return key, word.dtype(0)
    side = (key >> top) - 1
    return (key ^ word.dtype(1 << top) ^ side) - side, side


@sb.func
def _bin_of(word, order, scale, bins):
    (low, high, shift), (distance, side) = scale, _distance(word, order)
    # The mask on the count spares a test for shifting everything out.
    steps = sb.i32(min(max(distance, low), high) - low >> (shift & np.iinfo(word.dtype).bits - 1))
    if order[1] is None:
        return steps
    return (-steps if side else steps) + sb.i32(bins // 2)


@sb.func
def _sampled(words, number, samples):
    """One from each stretch of the row, at a scrambled place so that no period in the data is met."""
    stretch = len(words) // samples
    return words[number * stretch + sb.i64(sb.mulhi(sb.u64(number) * _GOLDEN, sb.u64(stretch)))]


@sb.func
def _scale_of(words, order, samples, bins):
    low, high = ~words.dtype(0), words.dtype(0)
    for number in range(samples):
        distance, _ = _distance(_sampled(words, number, samples), order)
        if order[1] is None or 1 < distance < order[1]:  # zeros, infinities and NaNs say nothing of the scale
            low, high = min(low, distance), max(high, distance)
    low, steps = min(low, high), bins if order[1] is None else bins // 2
    return low, high, words.dtype(max(_bit_length(high - low) - _bit_length(steps - 1), 0))


@sb.func
def _choose_splitters(words, order, splitters, buckets):
    """Each bucket's least key. A key that is met again gets a bucket to itself."""
    count, gap = buckets * SAMPLES_PER_SPLITTER, buckets
    for number in range(count):
        splitters[number] = key_of(_sampled(words, number, count), order)
    while gap > 0:  # Shell's sort
        for number in range(gap, count):
            key, slot = splitters[number], number
            while slot >= gap and splitters[slot - gap] > key:
                splitters[slot] = splitters[slot - gap]
                slot -= gap
            splitters[slot] = key
        gap = 0 if gap == 1 else gap * 3 // 7 | 1
    for bucket in range(1, buckets):
        following = sb.add_sat(splitters[bucket - 1], 1)
        splitters[bucket] = max(splitters[bucket * SAMPLES_PER_SPLITTER], following)


@sb.kernel(bounds="unchecked")
def choose(source, choice, order, buckets):
    """From a sample of each row. Only the speed depends on the choice. The bins are a power of two."""
    row, samples = sb.group_id(), buckets * _SAMPLES_PER_BUCKET
    words, (scale, table, splitters) = row_of(source, row), tuple(array[row] for array in choice)
    found = _scale_of(words, order, samples, len(table))
    tallies, is_crowded = sb.local(MOST_BINS, sb.u16), False
    marks, changes = sb.shared(MOST_BINS, sb.u8), sb.shared(MOST_BINS, sb.u8)
    for number in range(samples):
        word = _sampled(words, number, samples)
        i, mark = _bin_of(word, order, found, len(table)), sb.u8(sb.u64(word) * _GOLDEN >> 56)
        tallies[i] += 1
        changes[i] += marks[i] != mark  # many of one key make no work
        marks[i] = mark
        is_crowded |= changes[i] > _CROWD
    scale[0], scale[1], scale[2], scale[3] = *found, is_crowded
    if is_crowded:
        _choose_splitters(words, order, splitters, buckets)
    before = 0
    for i in range(len(table)):
        # By its middle sample, so that a bin with many gets a bucket to itself.
        bucket = i if is_crowded else (before + sb.i64(tallies[i]) // 2) // _SAMPLES_PER_BUCKET
        table[i] = min(bucket, buckets - 1)
        before += sb.i64(tallies[i])


@sb.func
def _look_up(words, first, count, order, choice, found, keys, work):
    """Put the bins of a batch in `found`. With splitters, a bin is a bucket."""
    scale, table, splitters = choice
    ends, has_splitters = (scale[0], scale[1], scale[2]), scale[3] != 0
    sought = sb.shared(_BATCH, words.dtype)
    sb.subgroup_barrier()
    for step in range(0, count, LANES):
        n = step + sb.local_id()
        word = words[first + n] if step + LANES <= count or n < count else 0
        if has_splitters:
            found[n], sought[n] = 0, key_of(word, order)
        else:
            found[n] = _bin_of(word, order, ends, len(table))
        if keys is not None:
            keys[n] = signed_key(word, order, work)
    span = len(splitters) // SAMPLES_PER_SPLITTER - 1 if has_splitters else 0
    while span > 0:  # a level at a time, so that no load waits for another
        half = (span + 1) // 2
        for step in range(0, count, LANES):
            n = step + sb.local_id()
            found[n] += sb.i32(half) * sb.i32(splitters[found[n] + sb.i32(half)] <= sought[n])
        span -= half
    sb.subgroup_barrier()


@sb.kernel(bounds="unchecked")
def count(source, choice, counts, order, chunk_length):
    row, chunk = divmod(sb.group_id(), counts.shape[2])
    words, own = row_of(source, row), tuple(array[row] for array in choice)
    found, tallies = sb.shared(_BATCH, sb.i32), sb.shared(MOST_BUCKETS, sb.u32)
    stop = min((chunk + 1) * chunk_length, len(words))
    for first in range(chunk * chunk_length, stop, _BATCH):
        batch = min(_BATCH, stop - first)
        _look_up(words, first, batch, order, own, found, None, None)
        if sb.local_id() == 0:
            for n in range(0, batch, _TOGETHER):
                for k, bucket in enumerate(tuple(own[1][found[n + k]] for k in range(_TOGETHER))):
                    tallies[bucket] += n + k < batch
    if sb.local_id() == 0:
        for bucket in range(counts.shape[1]):
            counts[row, bucket, chunk] = tallies[bucket]


@sb.func
def _first_slots(slots, counts, chunk, edges, unit):
    offset, start = 0, 0
    for bucket in range(len(counts)):
        taken = 0
        for other in range(counts.shape[1]):
            if other == chunk:
                slots[bucket] = start + taken
            taken += sb.i64(counts[bucket, other])
        if chunk == 0:
            edges[bucket], edges[bucket + 1] = (offset, start), (offset + taken, 0)
        offset, start = offset + taken, start + (taken + unit - 1 & -unit)


@sb.func
def _take_slot(slots, bucket):
    slot = slots[bucket]
    slots[bucket] = slot + 1
    return slot


@sb.kernel(bounds="unchecked")
def deal(source, choice, counts, order, chunk_length, work, edges, unit):
    """Move a chunk to its buckets in `work`, each of which starts at a multiple of `unit`."""
    row, chunk = divmod(sb.group_id(), counts.shape[2])
    words, own = row_of(source, row), tuple(array[row] for array in choice)
    found, keys = sb.shared(_BATCH, sb.i32), sb.shared(_BATCH, work[0].dtype)
    slots = sb.shared(MOST_BUCKETS, sb.i64)
    if sb.local_id() == 0:
        _first_slots(slots, counts[row], chunk, edges[row], unit)
    stop = min((chunk + 1) * chunk_length, len(words))
    for first in range(chunk * chunk_length, stop, _BATCH):
        batch = min(_BATCH, stop - first)
        _look_up(words, first, batch, order, own, found, keys, work)
        if sb.local_id() == 0:
            for n in range(0, batch, _TOGETHER):
                buckets = tuple(own[1][found[n + k]] for k in range(_TOGETHER))
                taken = tuple(_take_slot(slots, bucket) for bucket in buckets)
                for k, key in enumerate(tuple(keys[n + k] for k in range(_TOGETHER))):
                    if n + k < batch:
                        work[0][row, taken[k]] = key
                        if len(work) > 1:
                            work[1][row, taken[k]] = first + n + k
