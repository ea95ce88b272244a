"""Stable sorting for CPUs: scalar code that splits by the highest bits in which keys differ.

A long row is first dealt into buckets of about equal size, by all workers. Then one worker sorts each bucket
or short row, in its own cache. `work` is a pair of words and indices, the latter None unless `target` is to
get indices.
"""

import samebits as sb
from samebits.ops.kernels.keys import key_of, last_key

MOST_BINS = 1 << 14  # equal stretches of the keys' range, of which a bucket is a run
MOST_BUCKETS = 2048
_SAMPLES_PER_BUCKET = 16
_TOGETHER = 4  # buckets are looked up before any is counted, since a load may have to wait for earlier stores

_LEAF_BITS = 12
_LEAF = 1 << _LEAF_BITS  # the longest segment that is sorted in one step
_CROWD = 32  # the most keys with one digit that insertion is left to order
_SPLIT_BITS = 8
# A long segment leaves a piece for each digit, at each of a key's levels. Two pieces of a leaf are a crowd.
_MOST_PENDING = (64 // _SPLIT_BITS << _SPLIT_BITS) + 4 * _LEAF // _CROWD


@sb.func
def _bit_length(number):
    return 64 - sb.i64(sb.clz(sb.u64(number)))


@sb.func
def _shifted(number, count):
    """The mask on the count spares a test for shifting everything out."""
    return sb.u64(number) >> (sb.u64(count) & 63)


@sb.func
def _take_slot(slots, digit):
    slot = slots[digit]
    slots[digit] = slot + 1
    return slot


@sb.func
def _distance(word, order):
    """From the least integer or the float zero, and a side: -1 for keys below that, else 0.

    Most floats are never met, because they are tiny. Bins that start at a distance from zero skip them.
    """
    key = sb.u64(key_of(word, order))
    if order[1] is None:
        return key, sb.i64(0)
    offset = sb.i64(key - sb.u64(last_key(word) // 2 + 1))
    side = offset >> 63
    return sb.u64((offset ^ side) - side), side


@sb.func
def _bin_of(word, order, scale, bins):
    (low, high, shift), (distance, side) = scale, _distance(word, order)
    steps = sb.i64(_shifted(min(max(distance, low), high) - low, shift))
    return steps if order[1] is None else (steps ^ side) - side + bins // 2


@sb.func
def _sampled(words, number, samples):
    """One from each stretch of the row, at a scrambled place so that no period in the data is met."""
    stretch = len(words) // samples
    return words[number * stretch + sb.i64(sb.mulhi(sb.u64(number) * 0x9E3779B97F4A7C15, sb.u64(stretch)))]


@sb.kernel(bounds="unchecked")
def choose_buckets(words, scales, bucket_of_bin, order, buckets):
    """From a sample of each row. Only the speed depends on the choice. The bins are a power of two."""
    row, samples, bins = sb.group_id(), buckets * _SAMPLES_PER_BUCKET, bucket_of_bin.shape[1]
    low, high = ~sb.u64(0), sb.u64(0)
    for number in range(samples):
        distance, _ = _distance(_sampled(words[row], number, samples), order)
        if order[1] is None or 1 < distance < order[1]:  # zeros, infinities and NaNs say nothing of the scale
            low, high = min(low, distance), max(high, distance)
    low, steps = min(low, high), bins if order[1] is None else bins // 2
    scale = low, high, sb.u64(max(_bit_length(high - low) - _bit_length(steps - 1), 0))
    scales[row] = scale
    tallies = sb.local(MOST_BINS, sb.u16)
    for number in range(samples):
        tallies[_bin_of(_sampled(words[row], number, samples), order, scale, bins)] += 1
    before = 0
    for i in range(bins):
        # By its middle sample, so that a bin with many gets a bucket to itself.
        bucket_of_bin[row, i] = min((before + sb.i64(tallies[i]) // 2) // _SAMPLES_PER_BUCKET, buckets - 1)
        before += sb.i64(tallies[i])


@sb.func
def _look_up(words, first, stop, order, scale, bucket_of_bin):
    """The next words, each with its bucket. Past `stop` the last one repeats."""
    batch = tuple(words[min(first + n, stop - 1)] for n in range(_TOGETHER))
    return tuple((word, bucket_of_bin[_bin_of(word, order, scale, len(bucket_of_bin))]) for word in batch)


@sb.kernel(bounds="unchecked")
def count_buckets(words, scales, bucket_of_bin, counts, order, chunk_length):
    row, chunk = sb.group_id()
    scale, start = tuple(scales[row, n] for n in range(3)), chunk * chunk_length
    stop = min(start + chunk_length, words.shape[1])
    tallies = sb.local(MOST_BUCKETS, sb.u32)
    for first in range(start, stop, _TOGETHER):
        for n, (_, bucket) in enumerate(_look_up(words[row], first, stop, order, scale, bucket_of_bin[row])):
            if first + n < stop:
                tallies[bucket] += 1
    for bucket in range(counts.shape[1]):
        counts[row, bucket, chunk] = tallies[bucket]


@sb.kernel(bounds="unchecked")
def deal(words, scales, bucket_of_bin, counts, order, chunk_length, work, edges):
    """Move a chunk to its buckets in `work`. Bucket n then lies between `edges` n and n + 1."""
    row, chunk = sb.group_id()
    scale, start = tuple(scales[row, n] for n in range(3)), chunk * chunk_length
    stop = min(start + chunk_length, words.shape[1])
    slots = sb.local(MOST_BUCKETS, sb.i64)
    taken = 0
    for bucket in range(counts.shape[1]):
        for other in range(counts.shape[2]):
            if other == chunk:
                slots[bucket] = taken
            taken += sb.i64(counts[row, bucket, other])
        if chunk == 0:
            edges[row, bucket], edges[row, bucket + 1] = slots[bucket], taken
    for first in range(start, stop, _TOGETHER):
        found = _look_up(words[row], first, stop, order, scale, bucket_of_bin[row])
        for n, (word, bucket) in enumerate(found):
            if first + n < stop:
                slot = _take_slot(slots, bucket)
                work[0][row, slot] = word
                if work[1] is not None:
                    work[1][row, slot] = first + n


@sb.func
def _key_range(words, order, start, stop):
    low, high = last_key(words.dtype(0)), words.dtype(0)
    for i in range(start, stop):
        key = key_of(words[i], order)
        low, high = min(low, key), max(high, key)
    return low, high


@sb.func
def _counts_to_slots(slots, digits):
    """Gives the greatest count."""
    taken, most = slots.dtype(0), slots.dtype(0)
    for digit in range(digits):
        count = slots[digit]
        slots[digit] = taken
        taken, most = taken + count, max(most, count)
    return most


@sb.func
def _sort_two_digits(lower, upper, words, indices, target, order, start, stop, low, shift):
    """For keys that are dense in their range: a pass for the bits below `shift`, and one for the rest."""
    mask = (1 << shift) - 1
    for digit in range(mask + 1):
        lower[digit], upper[digit] = 0, 0
    for i in range(start, stop):
        key = key_of(words[i], order) - low
        lower[sb.i64(key) & mask] += 1
        upper[_shifted(key, shift)] += 1
    _counts_to_slots(lower, mask + 1)
    _counts_to_slots(upper, mask + 1)
    for i in range(start, stop):
        key = key_of(words[i], order) - low
        moved = words[i] if indices is None else indices[i] * sb.i64(_LEAF) + sb.i64(_shifted(key, shift))
        target[start + _take_slot(lower, sb.i64(key) & mask)] = moved
    for i in range(start, stop):
        moved = target[i]
        if indices is None:
            words[start + _take_slot(upper, _shifted(key_of(moved, order) - low, shift))] = moved
        else:
            indices[start + _take_slot(upper, moved % _LEAF)] = moved // _LEAF


@sb.func
def _find_slots(slots, digits, words, order, start, stop, low, shift):
    """Where each digit's keys begin, counted from `start`. Gives the most keys that have one digit."""
    for digit in range(digits):
        slots[digit] = 0
    for i in range(start, stop):
        slots[_shifted(key_of(words[i], order) - low, shift)] += 1
    return _counts_to_slots(slots, digits)


@sb.func
def _place_of(tag):
    return sb.i64(tag % _LEAF)


@sb.func
def _insert(tags, count, tag, words, order, start):
    """Into the first `count` tags, which are in order, by the whole keys."""
    slot, rank = count, key_of(words[start + _place_of(tag)], order)
    while slot > 0:
        other = key_of(words[start + _place_of(tags[slot - 1])], order)
        if other < rank or (other == rank and tags[slot - 1] < tag):
            break
        tags[slot] = tags[slot - 1]
        slot -= 1
    tags[slot] = tag


@sb.func
def _finish_order(tags, count, words, order, start):
    """Order tags that are near their places. The three greatest so far wait in registers, with no branch."""
    for n in sb.unroll(range(3)):
        tags[count + n] = ~sb.u32(0)
    x, y, z = min(tags[0], tags[1]), max(tags[0], tags[1]), tags[2]
    x, y, z = min(x, z), min(max(x, z), y), max(y, z)
    greatest = sb.u32(0)
    for i in range(count):
        new = tags[i + 3]
        least, x, y, z = min(x, new), min(max(x, new), y), min(max(y, new), z), max(z, new)
        tags[i] = least
        if least <= greatest:
            _insert(tags, i, least, words, order, start)
        greatest = max(greatest, least | (_LEAF - 1))


@sb.func
def _sort_leaf(tags, slots, words, order, start, stop, low, width, shift):
    """A tag is a key's highest bits above its place in the segment."""
    dropped = max(width + _LEAF_BITS - 32, 0)
    for i in range(start, stop):
        key = key_of(words[i], order) - low
        slot = _take_slot(slots, _shifted(key, shift))
        tags[slot] = sb.u32(_shifted(key, dropped)) << _LEAF_BITS | sb.u32(i - start)
    if shift > 0:
        _finish_order(tags, stop - start, words, order, start)


@sb.func
def _permute(values, spare, slots, words, order, start, stop, low, shift):
    """Order `values` by the digits of `words`. Each slot moves on to its digit's end."""
    for i in range(start, stop):
        spare[start + _take_slot(slots, _shifted(key_of(words[i], order) - low, shift))] = values[i]
    for i in range(start, stop):
        values[i] = spare[i]


@sb.func
def _push_pieces(stops, pending, ends, digits, start, longest):
    """Cut after digits, last first. Only a piece with a single digit may be longer than `longest`."""
    top, stop = pending, ends[digits - 1]
    for digit in range(digits - 1, 0, -1):
        begin = ends[digit - 2] if digit > 1 else 0
        if stop - begin > longest and begin < ends[digit - 1] < stop:
            stop = ends[digit - 1]
            stops[top] = start + stop
            top += 1
    return top


@sb.func
def _sort_segment(memory, words, indices, target, order, first, last):
    """From left to right, with the ends of the unsorted pieces on a stack. Their `target` is spare memory."""
    stops, slots, tags = memory
    wanted = words if indices is None else indices
    start, pending, stops[0] = first, 1, last
    while start < last:
        stop = stops[pending - 1]
        low, high = _key_range(words, order, start, stop)
        is_short, width = stop - start <= _LEAF, _bit_length(high - low)
        half = (width + 1) // 2
        if low == high or (half <= _LEAF_BITS and 1 << half <= stop - start < 1 << 31):
            if low != high:
                _sort_two_digits(slots, tags, words, indices, target, order, start, stop, low, half)
            for i in range(start, stop):
                target[i] = wanted[i]
            start, pending = stop, pending - 1
            continue
        shift = max(width - (min(_bit_length(stop - start), _LEAF_BITS) if is_short else _SPLIT_BITS), 0)
        digits = sb.i64(_shifted(high - low, shift)) + 1
        most = _find_slots(slots, digits, words, order, start, stop, low, shift)
        if is_short and (most <= _CROWD or shift == 0):
            _sort_leaf(tags, slots, words, order, start, stop, low, width, shift)
            for i in range(stop - start):
                target[start + i] = wanted[start + _place_of(tags[i])]
            start, pending = stop, pending - 1
            continue
        if indices is not None:
            _permute(indices, target, slots, words, order, start, stop, low, shift)
            for digit in range(digits - 1, -1, -1):
                slots[digit] = slots[digit - 1] if digit > 0 else 0
        _permute(words, target, slots, words, order, start, stop, low, shift)
        pending = _push_pieces(stops, pending, slots, digits, start, _CROWD if is_short else _LEAF // 2)


@sb.kernel(bounds="unchecked")
def sort_segments(source, work, edges, target, order, slot_type: sb.Const):
    """Sort the buckets in `work`. Without `edges`, sort the rows of `source` in the group's row of `work`."""
    memory = sb.shared(_MOST_PENDING, sb.i64), sb.local(_LEAF, slot_type), sb.shared(_LEAF + 3, sb.u32)
    group, (rows, length) = sb.group_id(), target.shape
    buckets = 1 if edges is None else edges.shape[1] - 1
    for number in range(group, rows * buckets, sb.num_groups()):
        row, bucket = divmod(number, buckets)
        place = group if edges is None else row
        words, indices = work[0][place], None if work[1] is None else work[1][place]
        if edges is None:
            for i in range(length):
                words[i] = source[row, i]
                if indices is not None:
                    indices[i] = i
        first, last = (0, length) if edges is None else (edges[row, bucket], edges[row, bucket + 1])
        _sort_segment(memory, words, indices, target[row], order, first, last)
