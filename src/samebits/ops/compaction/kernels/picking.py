"""Pick elements by position, and find the runs of equal ones. See `keys` for `order`."""

import samebits as sb
from samebits.ops.sorting.kernels.keys import key_of, last_key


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
