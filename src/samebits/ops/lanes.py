"""Helpers for a group that is one SIMD vector."""

import samebits as sb


@sb.func
def transposed(rows):
    """Lane i of row k changes places with lane k of row i."""
    if len(rows) == 1:
        return rows
    if len(rows) == 4 and rows[0].dtype == sb.f32:  # as x86 and Arm do it, in two instructions a row
        return _interleaved(_interleaved(rows))
    bit, lane = len(rows) // 2, sb.local_id()
    others = tuple(sb.subgroup_shuffle(row, lane ^ bit) for row in rows)
    low = tuple(others[bit + k] if lane & bit else rows[k] for k in range(bit))
    high = tuple(rows[bit + k] if lane & bit else others[k] for k in range(bit))
    return transposed(low) + transposed(high)


@sb.func
def _interleaved(rows):
    """Rows 0 and 2 are zipped into rows 0 and 1, and rows 1 and 3 into 2 and 3, in each four lanes."""
    lane, zipped = sb.local_id(), ()
    for k in sb.unroll(range(4)):
        source = lane & ~3 | k % 2 * 2 | lane >> 1 & 1
        even, odd = sb.subgroup_shuffle(rows[k // 2], source), sb.subgroup_shuffle(rows[k // 2 + 2], source)
        zipped += (odd if lane & 1 else even,)
    return zipped


@sb.func
def share(count):
    """The range of this group's equal share."""
    return sb.group_id() * count // sb.num_groups(), (sb.group_id() + 1) * count // sb.num_groups()
