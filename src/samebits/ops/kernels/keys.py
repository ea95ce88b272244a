"""Sort keys, and the sorts for short rows.

Elements move as unsigned words, so they keep their bits; a key is computed where it is needed.
An `order` is a pair: the bits to flip in each key, and the bits of infinity, or None for integers.
"""

import numpy as np

import samebits as sb

LONGEST_NETWORK = 512
NETWORK_ROWS = 8


@sb.func
def last_key(word):
    return word.dtype(np.iinfo(word.dtype).max)


@sb.func
def key_of(word, order):
    """An unsigned key that is equal for the two zeros, and for all NaNs, which come after infinity."""
    flip, infinity = order
    if infinity is None:
        return word ^ flip
    # In arithmetic, since a compiler may turn a choice into a branch, and signs cannot be foretold.
    top = np.iinfo(word.dtype).bits - 1
    middle = word.dtype(1 << top)
    magnitude, sign = word & (middle - 1), -(word >> top)
    return ((magnitude ^ sign) - sign + middle | -(infinity - magnitude >> top)) ^ flip


@sb.kernel(bounds="unchecked")
def sort_by_ranks(words, sorted_words, sorted_indices, order):
    """For short rows: each element counts those that belong before it."""
    row, i = sb.global_id()
    word = words[row, i]
    key, own, rank = key_of(word, order), sb.i32(i), sb.i32(0)
    for j in range(words.shape[1]):
        other = key_of(words[row, j], order)
        rank += sb.i32((other < key) | ((other == key) & (sb.i32(j) < own)))
    if sorted_words is not None:
        sorted_words[row, rank] = word
    if sorted_indices is not None:
        sorted_indices[row, rank] = i


@sb.func
def _exchange(keys, places, i, j):
    first, second = keys[i], keys[j]
    keys[i], keys[j] = min(first, second), max(first, second)
    if places is not None:
        left, right = places[i], places[j]
        is_swapped = (first > second) | ((first == second) & (left > right))
        change = left ^ right if is_swapped else 0
        places[i], places[j] = left ^ change, right ^ change


@sb.func
def _merge_exchange(keys, places, length):
    """Batcher's network for any length."""
    top = 1 << 63 - sb.clz(max(length - 1, 1))
    bit = top
    while bit > 0:
        span, distance, offset = 2 * top, bit, 0
        while span > bit:
            i = offset
            while i + distance < length:
                _exchange(keys, places, i, i + distance)
                i = ((i | bit) + 1) & ~bit | offset  # the next whose `bit` is as in `offset`
            span //= 2
            distance, offset = span - bit, bit
        bit //= 2


@sb.func
def _restore_row(target, words, keys, order):
    """Sorted keys give the words back, except zeros and NaNs: those are copied over in their first order."""
    flip, infinity = order
    if infinity is None:
        for i in range(len(words)):
            target[i] = keys[i] ^ flip
    else:
        zero, nan = key_of(words.dtype(0), order), key_of(last_key(infinity), order)
        zero_slot, nan_slot, has_either = sb.i32(0), sb.i32(0), False
        for i in range(len(words)):
            key, middle = keys[i] ^ flip, zero ^ flip
            target[i] = key - middle if key >= middle else middle - key | middle
            zero_slot += sb.i32(keys[i] < zero)
            nan_slot += sb.i32(keys[i] < nan)
            has_either |= (keys[i] == zero) | (keys[i] == nan)
        if has_either:
            for i in range(len(words)):
                key = key_of(words[i], order)
                if (key == zero) | (key == nan):
                    target[zero_slot if key == zero else nan_slot] = words[i]
                zero_slot += sb.i32(key == zero)
                nan_slot += sb.i32(key == nan)


@sb.kernel(bounds="unchecked")
def sort_by_network(words, sorted_words, sorted_indices, order):
    """For many short rows on a CPU: each lane takes a row, and all make the same comparisons."""
    rows, length = words.shape
    keys = sb.local(LONGEST_NETWORK, words.dtype)
    places = None if sorted_indices is None else sb.local(LONGEST_NETWORK, sb.i32)
    for first in range(sb.group_id() * NETWORK_ROWS, rows, sb.num_groups() * NETWORK_ROWS):
        row = min(first + sb.local_id(), rows - 1)
        for i in range(length):
            keys[i] = key_of(words[row, i], order)
            if places is not None:
                places[i] = i
        _merge_exchange(keys, places, length)
        if first + sb.local_id() < rows:
            if places is None:
                _restore_row(sorted_words[row], words[row], keys, order)
            else:
                for i in range(length):
                    sorted_indices[row, i] = places[i]
