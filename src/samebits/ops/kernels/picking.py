"""Kernels that pick elements by position, and that find positions. See `keys` for `order`."""

import samebits as sb
from samebits.ops.kernels.keys import key_of, last_key

LONG_BLOCK = 128


@sb.kernel(bounds="unchecked")
def take(source, positions, target):
    """Along the middle one of three axes."""
    outer, i, inner = sb.global_id()
    target[outer, i, inner] = source[outer, positions[i], inner]


@sb.kernel(bounds="unchecked")
def unravel(flat, shape, indices):
    i = sb.global_id()
    rest = flat[i]
    for axis in sb.unroll(reversed(range(1, len(shape)))):
        rest, indices[axis, i] = divmod(rest, shape[axis])
    indices[0, i] = rest


@sb.kernel(bounds="unchecked")
def mark_firsts(items, is_first, order, nans_differ):
    """Flag each item, a column of words, that is unlike the one before it."""
    i = sb.global_id()
    differs = i == 0
    if i > 0:
        for part in range(len(items)):
            key = key_of(items[part, i], order)
            differs |= key != key_of(items[part, i - 1], order)
            if order[1] is not None:
                differs |= nans_differ & (key == last_key(key))
    is_first[i] = differs


@sb.kernel(bounds="unchecked")
def run_lengths(starts, total, lengths):
    i = sb.global_id()
    lengths[i] = (starts[i + 1] if i + 1 < len(starts) else total) - starts[i]


@sb.kernel(bounds="unchecked")
def number_runs(runs_so_far, positions, numbers):
    i = sb.global_id()
    numbers[positions[i]] = runs_so_far[i] - 1


@sb.func
def _precedes(a, b):
    return (a < b) | ((b != b) & (a == a))


@sb.func
def _lies_before(table, sorter, i, value, common, is_right):
    position = i
    if sorter is not None:
        is_valid = 0 <= sorter[i] < len(table)
        assert is_valid, (
            "sb.ops.searchsorted: `sorter` has an index out of range; fix: pass an argsort of `a`"
        )
        position = sb.i64(sorter[i]) if is_valid else 0
    entry = table[position] if common is None else common(table[position])
    return not _precedes(value, entry) if is_right else _precedes(entry, value)


@sb.kernel(bounds="unchecked")
def search(table, sorter, values, slots, is_right, common: sb.Const):
    """Every thread halves equally often, so they stay in step. Floats are compared as type `common`."""
    i = sb.global_id()
    value = values[i] if common is None else common(values[i])
    low, span = 0, len(table)
    while span > 0:  # the slot is one of `low` to `low + span`
        half = (span + 1) // 2
        low += half * _lies_before(table, sorter, low + half - 1, value, common, is_right)
        span -= half
    slots[i] = low


@sb.kernel(bounds="unchecked")
def least_of_short_blocks(words, least, order, block_length):
    row, block = sb.global_id()
    best = last_key(words.dtype(0))
    for i in range(block_length):
        best = min(best, key_of(words[row, min(block * block_length + i, words.shape[1] - 1)], order))
    least[row, block] = best


@sb.kernel(bounds="unchecked")
def least_of_long_blocks(words, least, order, block_length):
    """A subgroup finds the least key of a block, whose length is a multiple of `LONG_BLOCK`."""
    (row, block), lane = sb.group_id(), sb.lane_id()
    start = block * block_length
    best = last_key(words.dtype(0))
    steps, rest = divmod(min(block_length, words.shape[1] - start), LONG_BLOCK)
    for step in range(steps):
        first = start + step * LONG_BLOCK + lane
        best = min(best, *(key_of(words[row, first + n], order) for n in range(0, LONG_BLOCK, 32)))
    for i in range(lane, rest, 32):
        best = min(best, key_of(words[row, start + steps * LONG_BLOCK + i], order))
    best = sb.subgroup_reduce(best, "min")
    if lane == 0:
        least[row, block] = best


@sb.kernel(bounds="unchecked")
def keys_of_blocks(words, blocks, keys, order):
    """Past the end of a row come the last keys, which a stable sort leaves behind all real ones."""
    row, chosen, offset = sb.global_id()
    i = blocks[row, chosen] * keys.shape[2] + offset
    keys[row, chosen, offset] = (
        key_of(words[row, i], order) if i < words.shape[1] else last_key(keys.dtype(0))
    )


@sb.kernel(bounds="unchecked")
def positions_in_rows(places, blocks, positions, block_length):
    row, i = sb.global_id()
    chosen, offset = divmod(places[row, i], block_length)
    positions[row, i] = blocks[row, chosen] * block_length + offset


@sb.kernel(bounds="unchecked")
def take_from_rows(words, positions, values, indices):
    """`values` and `indices` have the rows as their first and last axes."""
    outer, i, inner = sb.global_id()
    row = outer * values.shape[2] + inner
    position = positions[row, i]
    values[outer, i, inner], indices[outer, i, inner] = words[row, position], position
