"""Sort keys, and the sort for short rows.

Elements move as unsigned words, so they keep their bits; a key is computed where it is needed.
An `order` is a pair: the bits to flip in each key, and the bits of infinity, or None for integers.
"""

import numpy as np

import samebits as sb

Order = tuple[object, object]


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
def sort_by_ranks(words, target, order, gives_indices: sb.Const, whole_lines: sb.Const):
    """Each element counts those that belong before it. A thread takes a line, or else one element."""
    length, inner = words.shape[2], words.shape[1]
    row, first = (sb.global_id(), 0) if whole_lines else divmod(sb.global_id(), length)
    at = (row, 0) if inner == 1 else divmod(row, inner)
    for i in range(first, length if whole_lines else first + 1):
        word = words[*at, i]
        key, own, rank = key_of(word, order), sb.i32(i), sb.i32(0)
        for j in range(length):
            other = key_of(words[*at, j], order)
            rank += sb.i32((other < key) | ((other == key) & (sb.i32(j) < own)))
        target[*at, rank] = i if gives_indices else word
