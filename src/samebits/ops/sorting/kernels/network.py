"""A bitonic sorting network of any length, for a subgroup that is one SIMD register.

`columns` is a tuple of vectors: keys, and perhaps the places that break their ties. An *item* is a tuple with
an element of each. A *unit* is as many registers as there are lanes. While it is being sorted, each lane
holds consecutive items of it, so that no lane touches another's memory.
"""

import numpy as np

import samebits as sb
from samebits.ops.lanes import transposed


@sb.func
def _precedes(a, b):
    return a[0] < b[0] if len(a) == 1 else (a[0] < b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))


@sb.func
def _has_min(item):
    """Whether x86 has `min` and `max` for it."""
    return len(item) == 1 and item[0].dtype != sb.i64


@sb.func
def _ordered(a, b):
    if _has_min(a):
        return (min(a[0], b[0]),), (max(a[0], b[0]),)
    return (b, a) if _precedes(b, a) else (a, b)


@sb.func
def _from_lane(item, flip):
    return tuple(sb.subgroup_shuffle(part, sb.local_id() ^ flip) for part in item)


@sb.func
def _kept(own, other, bit):
    """Lanes that have `bit` keep the later of two items, and the others the earlier."""
    is_upper = sb.local_id() & bit != 0
    if _has_min(own):
        return _ordered(own, other)[1] if is_upper else _ordered(own, other)[0]
    return other if _precedes(other, own) != is_upper else own


@sb.func
def _split(firsts, seconds):
    pairs = tuple(_ordered(a, b) for a, b in zip(firsts, seconds, strict=True))
    return tuple(pair[0] for pair in pairs), tuple(pair[1] for pair in pairs)


@sb.func
def _merged(items):
    """Sort each lane's items, which are bitonic."""
    if len(items) == 1:
        return items
    low, high = _split(items[: len(items) // 2], items[len(items) // 2 :])
    return _merged(low) + _merged(high)


@sb.func
def _sorted(items):
    if len(items) == 1:
        return items
    low, high = _split(_sorted(items[: len(items) // 2]), _sorted(items[len(items) // 2 :])[::-1])
    return _merged(low) + _merged(high)


@sb.func
def _merged_across(items, lanes: sb.Const):
    """Sort the items of each `lanes` lanes, which are bitonic."""
    if lanes == 1:
        return _merged(items)
    bit = lanes // 2
    return _merged_across(tuple(_kept(item, _from_lane(item, bit), bit) for item in items), bit)


@sb.func
def _sorted_across(items, lanes: sb.Const):
    if lanes == 1:
        return _sorted(items)
    bit = lanes // 2
    halves = _sorted_across(items, bit)
    mirrored = tuple(_from_lane(item, lanes - 1) for item in reversed(halves))
    return _merged_across(tuple(_kept(a, b, bit) for a, b in zip(halves, mirrored, strict=True)), bit)


@sb.func
def load(columns, at):
    return tuple(column[at + sb.local_id()] for column in columns)


@sb.func
def store(columns, at, item):
    for column, part in zip(columns, item, strict=True):
        column[at + sb.local_id()] = part


@sb.func
def _load_unit(columns, at):
    return tuple(load(columns, at + k * sb.group_size()) for k in range(sb.group_size()))


@sb.func
def _store_unit(columns, at, items):
    for k, item in enumerate(items):
        store(columns, at + k * sb.group_size(), item)


@sb.func
def _exchange(columns, first, second, count, is_mirrored: sb.Const):
    """Order `count` pairs: those from `second` on, each with one from `first` on, or from before it back."""
    lanes = sb.group_size()
    for step in range(0, count, 2 * lanes):
        for k in (step, step + lanes):
            at = first - lanes - k if is_mirrored else first + k
            a, b = load(columns, at), load(columns, second + k)
            a, b = _ordered(a, _from_lane(b, lanes - 1) if is_mirrored else b)
            store(columns, at, a)
            store(columns, second + k, _from_lane(b, lanes - 1) if is_mirrored else b)


@sb.func
def fill_up(columns, start, length):
    """Put last items after `length`, up to the end of a unit, and give that end."""
    lanes = sb.group_size()
    stop = start + sb.cdiv(length, lanes * lanes) * lanes * lanes
    last = tuple(column.dtype(np.iinfo(column.dtype).max) for column in columns)
    for at in range(start + length // lanes * lanes, stop, lanes):
        is_present = sb.i32(sb.local_id()) < sb.i32(start + length - at)
        present = load(columns, at)
        store(columns, at, present if is_present else last)
    return stop


@sb.func
def sort_units(columns, start, stop):
    """Sort whole units. It goes depth first, so that all but the longest steps stay in the cache."""
    lanes = sb.group_size()
    unit, length = lanes * lanes, stop - start
    for done in range(unit, length + 1, unit):
        at = start + done - unit
        _store_unit(columns, at, _sorted_across(_load_unit(columns, at), lanes))
        # Merge each aligned block that ends here. At the end, blocks may be short.
        half = sb.i64(unit)
        while done & 2 * half - 1 == 0 or (done == length and half < length):
            middle = (done - 1 & -2 * half) + half
            if middle < done:
                _merge(columns, start, middle, half, done)
            half *= 2
    for at in range(start, stop, unit):
        for column in columns:
            for k, row in enumerate(transposed(tuple(item[0] for item in _load_unit((column,), at)))):
                store((column,), at + k * lanes, (row,))


@sb.func
def _merge(columns, start, middle, half, end):
    """Merge the sorted `half` items before `middle` with those from there to `end`."""
    unit = sb.group_size() ** 2
    _exchange(columns, start + middle, start + middle, end - middle, True)
    for first in range(middle - half, end, unit):
        distance = ((first | half) & -(first | half)) // 2
        while distance >= unit:
            count = min(distance, end - first - distance)
            _exchange(columns, start + first, start + first + distance, count, False)
            distance //= 2
        at = start + first
        _store_unit(columns, at, _merged_across(_load_unit(columns, at), sb.group_size()))
