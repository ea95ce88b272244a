"""Sorting for CPUs, of each row, or of each of the buckets that a long row was dealt into.

Rows are along the last of three axes. They are sorted in `work`, a tuple of arrays with a row each: signed
keys, and places if the target is to get indices. Each segment there has room up to a whole unit.

The network is several times faster on 32 bits than on more. So wider items first try `_sort_by_tags`, and a
second launch takes the segments that are then still `pending`.
"""

import numpy as np

import samebits as sb
from samebits.ops.lanes import share
from samebits.ops.sorting.kernels.keys import key_of
from samebits.ops.sorting.kernels.network import fill_up, load, sort_units, store

LANES = 8
_MOVES_PER_ITEM = 4  # insertion gives up after this many


@sb.func
def _nans_of_a_sign(key, order):
    return key.dtype((order[1] & -order[1]) - 1)


@sb.func
def _with_magnitude_flipped(number):
    limits = np.iinfo(number.dtype)
    return number ^ number >> limits.bits - 1 & limits.max


@sb.func
def signed_key(word, order, work):
    """Without places it is one to one with the word, so it tells zeros apart, and NaNs, which come last."""
    signed = work[0].dtype
    if len(work) > 1 or order[1] is None:
        return signed(key_of(word, order)) ^ np.iinfo(signed).min
    key = _with_magnitude_flipped(signed(word))
    return key - _nans_of_a_sign(key, order)


@sb.func
def _word_of(key, order):
    flip, infinity = order
    if infinity is None:
        return flip.dtype(key ^ np.iinfo(key.dtype).min) ^ flip
    return flip.dtype(_with_magnitude_flipped(key + _nans_of_a_sign(key, order)))


@sb.func
def _rank(key, order, columns):
    """Equal for equal elements. For a float, its magnitude's bits with its sign."""
    if len(columns) > 1 or order[1] is None:
        return key
    nans = _nans_of_a_sign(key, order)
    return min(key, key.dtype(order[1]) - nans + 1) + nans + key.dtype(key < -nans)


@sb.func
def row_of(array, row):
    return array[row // array.shape[1], row % array.shape[1]]


@sb.func
def _key_at(keys, start, first, length):
    """A lane past the end repeats the first key."""
    key = keys[start + first + sb.local_id()]
    if first + sb.group_size() > length:
        return key if first + sb.local_id() < length else keys[start]
    return key


@sb.func
def _result(item, order):
    return item[1] if len(item) > 1 else _word_of(item[0], order)


@sb.func
def _set_common_aside(columns, start, length, order, target, offset):
    """A bucket is mostly long because one key is common. Move those items straight to the target.

    Gives the gap that they fill there: how many others come before it, and its length.
    """
    keys, lanes = columns[0], sb.group_size()
    a, b, c = tuple(_rank(keys[start + length * n // 4], order, columns) for n in (1, 2, 3))
    common, below, equal = max(min(a, b), min(max(a, b), c)), 0, 0
    for first in range(0, length - lanes + 1, lanes):
        rank = _rank(keys[start + first + sb.local_id()], order, columns)
        below += sb.i64(sb.popcount(sb.subgroup_ballot(rank < common)))
        equal += sb.i64(sb.popcount(sb.subgroup_ballot(rank == common)))
    sb.subgroup_barrier()
    if equal < length // 4:
        return 0, 0
    for i in range(start + length // lanes * lanes, start + length):
        rank = _rank(keys[i], order, columns)
        below, equal = below + (rank < common), equal + (rank == common)
    sb.subgroup_barrier()
    if sb.local_id() == 0:
        kept = start
        for i in range(start, start + length):
            item = tuple(column[i] for column in columns)
            if _rank(item[0], order, columns) == common:
                target[offset + below + i - kept] = _result(item, order)
            else:
                for column, part in zip(columns, item, strict=True):
                    column[kept] = part
                kept += 1
    sb.subgroup_barrier()
    return below, equal


@sb.func
def _around(gap, i):
    return i + gap[1] if i >= gap[0] else i


@sb.func
def _place_zeros_and_nans(keys, start, length, order, target, offset, gap):
    """In the order that they came in, which the network would lose. Gives whether that was needed."""
    nans, odd = _nans_of_a_sign(keys[start], order), keys.dtype(0)
    for first in range(0, length, sb.group_size()):
        key = _key_at(keys, start, first, length)
        odd |= -keys.dtype((key == ~nans) | (key > keys.dtype(order[1]) - nans))
    sb.subgroup_barrier()
    if sb.subgroup_ballot(odd != 0) == 0:
        return False
    zero_slot, nan_slot = 0, length
    for i in range(start, start + length):
        rank = _rank(keys[i], order, (keys,))
        zero_slot, nan_slot = zero_slot + (rank < 0), nan_slot - (rank > order[1])
    for i in range(start, start + length):
        rank = _rank(keys[i], order, (keys,))
        if (rank == 0 or rank > order[1]) and sb.local_id() == 0:
            target[offset + _around(gap, zero_slot if rank == 0 else nan_slot)] = _word_of(keys[i], order)
        zero_slot, nan_slot = zero_slot + (rank == 0), nan_slot + (rank > order[1])
    sb.subgroup_barrier()
    return True


@sb.func
def _sort_by_network(columns, start, length, order, target, offset, gap):
    lanes, are_placed = sb.group_size(), False
    if len(columns) == 1 and order[1] is not None:
        are_placed = _place_zeros_and_nans(columns[0], start, length, order, target, offset, gap)
    sort_units(columns, start, fill_up(columns, start, length))
    for first in range(0, length, lanes):
        i, item = first + sb.local_id(), load(columns, start + first)
        if first + lanes <= length and gap[1] == 0 and not are_placed:
            target[offset + i] = _result(item, order)
        elif i < length and not (are_placed and _is_zero_or_nan(item[0], order)):
            target[offset + _around(gap, i)] = _result(item, order)


@sb.func
def _is_zero_or_nan(key, order):
    rank = _rank(key, order, (key,))
    return (rank == 0) | (rank > order[1])


@sb.func
def _squeezed(rank, gap, order):
    """Most floats are never met, because they are tiny: so take out the gap around zero."""
    return rank if order[1] is None else rank - min(max(rank, -gap), gap)


@sb.func
def _write_tags(columns, start, length, order, tags, place_bits):
    """A tag is the highest bits in which keys differ, above a place. Gives how many bits it drops."""
    keys, limits = columns[0], np.iinfo(columns[0].dtype)
    low, high, gap = keys.dtype(limits.max), keys.dtype(limits.min), keys.dtype(limits.max)
    for first in range(0, length, LANES):
        rank = _rank(_key_at(keys, start, first, length), order, columns)
        low, high, gap = min(low, rank), max(high, rank), min(gap, abs(rank) - 1 & limits.max)
    gap = sb.subgroup_reduce(gap, "min")
    low = _squeezed(sb.subgroup_reduce(low, "min"), gap, order)
    width = limits.bits - sb.i64(sb.clz(_squeezed(sb.subgroup_reduce(high, "max"), gap, order) - low))
    dropped, word = max(width + place_bits - 32, 0), order[0].dtype
    for first in range(0, length, LANES):
        i = first + sb.local_id()
        distance = word(_squeezed(_rank(keys[start + i], order, columns), gap, order) - low)
        top = sb.i32(distance >> word(dropped & limits.bits - 1)) << sb.i32(place_bits & 31)
        tags[i] = top ^ np.iinfo(sb.i32).min | sb.i32(first) + sb.i32(sb.local_id())
    return dropped


@sb.func
def _settle_ties(columns, start, length, order, tags, mask):
    """Order neighbours whose tags leave that open, by insertion. Gives whether that took too long."""
    moves = 0
    for i in range(1, length):
        tag = tags[i]
        if (tag ^ tags[i - 1]) & ~mask == 0:
            slot, rank = i, _rank(columns[0][start + (tag & mask)], order, columns)
            while slot > 0 and _rank(columns[0][start + (tags[slot - 1] & mask)], order, columns) > rank:
                tags[slot] = tags[slot - 1]
                slot -= 1
            tags[slot] = tag
            moves += i - slot
            if moves > _MOVES_PER_ITEM * length:
                return True
    return False


@sb.func
def _sort_by_tags(columns, start, length, order, target, offset, tags, pending, number):
    place_bits = 64 - sb.clz(length - 1)
    mask, dropped = (
        sb.i32((1 << place_bits) - 1),
        _write_tags(columns, start, length, order, tags, place_bits),
    )
    sort_units((tags,), 0, fill_up((tags,), 0, length))
    sb.subgroup_barrier()
    if sb.local_id() == 0:
        pending[number] = dropped > 0 and _settle_ties(columns, start, length, order, tags, mask)
        for i in range(length):
            target[offset + i] = _result(tuple(column[start + (tags[i] & mask)] for column in columns), order)


@sb.func
def _sort_segment(columns, start, length, order, target, offset, tags, pending, number, is_bucket):
    sb.subgroup_barrier()
    if tags is None:
        gap = 0, 0
        if is_bucket and length > 0:
            gap = _set_common_aside(columns, start, length, order, target, offset)
        if length > gap[1]:
            _sort_by_network(columns, start, length - gap[1], order, target, offset, gap)
    elif 0 < length <= tags.shape[1]:
        _sort_by_tags(columns, start, length, order, target, offset, tags[sb.group_id()], pending, number)
    elif sb.local_id() == 0:
        pending[number] = length > 0
    sb.subgroup_barrier()


@sb.kernel(bounds="unchecked")
def sort_rows(source, work, target, order, tags, pending):
    """Each group works in its own row of `work` and of `tags`."""
    lanes, length = sb.group_size(), source.shape[2]
    columns = tuple(array[sb.group_id()] for array in work)
    for row in range(*share(source.shape[0] * source.shape[1])):
        if tags is not None or pending is None or pending[row]:
            words = row_of(source, row)
            for first in range(0, length, lanes):
                i = first + sb.local_id()
                word = words[i] if first + lanes <= length or i < length else 0
                store(columns, first, (signed_key(word, order, work), i)[: len(work)])
            _sort_segment(columns, 0, length, order, row_of(target, row), 0, tags, pending, row, False)


@sb.kernel(bounds="unchecked")
def sort_buckets(edges, work, target, order, tags, pending):
    """`edges[row, bucket]` is where a bucket starts in the target, and where in `work`."""
    buckets = edges.shape[1] - 1
    for number in range(*share(len(edges) * buckets)):
        if tags is not None or pending is None or pending[number]:
            row, bucket = divmod(number, buckets)
            offset, start = edges[row, bucket, 0], edges[row, bucket, 1]
            columns, length = tuple(array[row] for array in work), edges[row, bucket + 1, 0] - offset
            _sort_segment(
                columns, start, length, order, row_of(target, row), offset, tags, pending, number, True
            )
