"""Helpers for a group that is one SIMD vector."""

import samebits as sb


@sb.func
def transposed(rows):
    """Lane i of row k changes places with lane k of row i."""
    if len(rows) == 1:
        return rows
    bit, lane = len(rows) // 2, sb.local_id()
    others = tuple(sb.subgroup_shuffle(row, lane ^ bit) for row in rows)
    low = tuple(others[bit + k] if lane & bit else rows[k] for k in range(bit))
    high = tuple(rows[bit + k] if lane & bit else others[k] for k in range(bit))
    return transposed(low) + transposed(high)


@sb.func
def share(count):
    """The range of this group's equal share."""
    return sb.group_id() * count // sb.num_groups(), (sb.group_id() + 1) * count // sb.num_groups()
