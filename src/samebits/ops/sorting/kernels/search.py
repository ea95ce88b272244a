"""Binary search of a sorted vector."""

import samebits as sb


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
