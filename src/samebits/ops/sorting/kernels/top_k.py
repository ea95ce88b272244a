"""Narrow `top_k` down to the best blocks of each row. See `keys` for `order`."""

import samebits as sb
from samebits.ops.sorting.kernels.keys import key_of, last_key

LONG_BLOCK = 128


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
