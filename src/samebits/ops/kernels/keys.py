"""Sort keys. Elements move as unsigned words, so they keep their bits; a key is computed where it is needed.

An `order` is a pair: the bits to flip in each key, and the bits of infinity, or None for integers.
"""

import numpy as np

import samebits as sb

DIGIT_BITS = 8
DIGITS = 1 << DIGIT_BITS


@sb.func
def last_key(word):
    return word.dtype(np.iinfo(word.dtype).max)


@sb.func
def key_of(word, order):
    """An unsigned key that is equal for the two zeros, and for all NaNs, which come after infinity."""
    flip, infinity = order
    if infinity is None:
        return word ^ flip
    middle = word.dtype(1 << (np.iinfo(word.dtype).bits - 1))
    magnitude = word & (middle - 1)
    key = middle + magnitude if word < middle else middle - magnitude
    return (last_key(word) if magnitude > infinity else key) ^ flip


@sb.func
def digit_of(word, order, shift):
    # The mask on the count spares a test for shifting everything out.
    return sb.i32(key_of(word, order) >> (word.dtype(shift) & (np.iinfo(word.dtype).bits - 1))) & (DIGITS - 1)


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
