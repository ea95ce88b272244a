"""Where a position falls: its tick along each axis, its cell, and the cell's bucket in a hash table.

A radius is a little under 256 ticks. A cell is that many wide, but narrower along the last axis, where a
line of cells has consecutive buckets. So a search reads one run of points for each of up to nine lines.
Where a line starts in the table is linear in its place, with a factor for each axis: its spread.
"""

import math

import samebits as sb

LINE_BITS, CELL_BITS = 8, 7  # the ticks across a line, and along a cell
# The number is irrational, so that no lattice of points falls into few buckets.
_TICKS_PER_RADIUS = 80 * math.pi
ROUNDING = 2  # how many more ticks two positions may seem to be apart than they are
REACH = math.ceil(_TICKS_PER_RADIUS)
_WHOLE = 2.0**52  # from here on, every f64 is whole
_MOST_LINES = 1 << 40  # in a period, so that its ticks are evenly spaced
# 2**32 over the plastic number and its square, which keep the buckets of nearby lines far apart.
SPREADS = 0xC13FA9A9, 0x91E10DA5
LEAST_BUCKETS = 256  # with so many, the runs of one search cannot overlap
LEAST_CELLS, LEAST_LINES = 8, 3  # nor can they in a box of this size


@sb.func
def wrapped(x, period):
    """The image within half a period of 0. That is exact, which `x % period` is not for a negative `x`."""
    if period is None:
        return x
    if abs(x) > period:
        x = math.fmod(x, period)
    return x - period if x >= period / 2 else x + period if x < -period / 2 else x


@sb.func
def lines_in(radius, period):
    """How many lines a period has. Fewer than three would be their own neighbours, so those become one."""
    lines = min(math.floor(sb.f64(period) / radius * (_TICKS_PER_RADIUS / (1 << LINE_BITS))), _MOST_LINES)
    return lines if lines >= 3 else 1


@sb.func
def tick_of(x, radius, period):
    """For a wrapped `x`. Far from 0 the ticks are the f64s themselves, so none overflows."""
    if period is None:
        scale = _TICKS_PER_RADIUS / sb.f64(radius)
    else:
        lines = lines_in(radius, period)
        ticks = lines << LINE_BITS if lines > 1 else 0
        scale = ticks / sb.f64(period)
    size = sb.bitcast(abs(sb.f64(x)) * scale + _WHOLE, sb.i64) - sb.bitcast(_WHOLE, sb.i64)
    tick = -size if x < 0 else size
    if period is None:
        return tick
    return max(min(tick + (ticks >> 1), ticks - 1), 0)


@sb.func
def place_of(position, radius, period):
    """The place of a wrapped position's line along each axis, and then that of its cell."""
    *others, last = tuple(tick_of(x, radius, length) for x, length in zip(position, period, strict=True))
    return *(tick >> LINE_BITS for tick in others), last >> CELL_BITS


@sb.func
def bucket_of(cell, line, spreads, buckets):
    """`line` has the cell's place along the other axes. `buckets` is a power of two.

    Only the low 32 bits of a place count.
    """
    mixed = sum(sb.u32(place) * spread for place, spread in zip(line, spreads, strict=True))
    return sb.i32(sb.mulhi(mixed, sb.u32(buckets)) + sb.u32(cell) & sb.u32(buckets - 1))
