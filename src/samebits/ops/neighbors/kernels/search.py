"""Walk the points near a position."""

import math

import samebits as sb
from samebits.ops.neighbors.kernels.cells import (
    CELL_BITS,
    LINE_BITS,
    REACH,
    ROUNDING,
    bucket_of,
    lines_in,
    tick_of,
    wrapped,
)
from samebits.ops.neighbors.kernels.unchecked import element

_BATCH = 32


@sb.func
def _image(place, bits, x, radius, period):
    """For a cell or a line of `2**bits` ticks, which may lie a period away: its place within the period,
    how many follow it there, and the lengths with which `_separation` measures from `x` to its points.
    """
    if period is None:
        return place, _BATCH, (x,)
    lines = lines_in(radius, period)
    count, half = lines << LINE_BITS - bits, x.dtype(period / 2)
    below, above = place < 0, place >= count
    place += count if below else -count if above else 0
    shift = half if below else -half if above else 0
    return place, count - place, (x + shift, shift, period if lines == 1 else math.inf)


@sb.func
def _separation(y, lengths):
    """Across the edge of a period both coordinates are measured from it, so that they lose no digits."""
    if len(lengths) == 1:
        return y - lengths[0]
    x, shift, period = lengths
    gap = abs(y - shift - x)
    return gap if gap < period - gap else period - gap


@sb.func
def _span(tick, reach, bits, radius, period):
    """The first and the last cell or line within reach of a tick."""
    if period is not None and lines_in(radius, period) == 1:
        return 0, 0
    return tick - reach >> bits, tick + reach >> bits


@sb.func
def _located(x, bits, radius, period):
    """The cell or line from which the search counts, and the tick of `x` from its start.

    Without a period that is its own, so that the rest is done in 32 bits, which saves a GPU's registers.
    """
    tick = tick_of(x, radius, period)
    if period is not None:
        return 0, tick
    return sb.i32(tick >> bits), sb.i32(tick) & (1 << bits) - 1


@sb.func
def _lines(position, located, radius, period):
    """Yields each line within reach: its place, its images' lengths, and the square of the reach left."""
    if len(position) == 0:
        yield (), (), sb.i32(REACH**2)
        return
    origin, tick = located[-1]
    for line, images, room in _lines(position[:-1], located[:-1], radius, period[:-1]):
        place, last = _span(tick, REACH + ROUNDING, LINE_BITS, radius, period[-1])
        while place <= last:
            inside = sb.i32(tick - (place << LINE_BITS))
            gap = max(max(-inside, inside - (1 << LINE_BITS) + 1) - ROUNDING, 0)
            if gap * gap <= room:
                wrapped_place, _, image = _image(place, LINE_BITS, position[-1], radius, period[-1])
                yield (*line, origin + wrapped_place), (*images, image), room - gap * gap
            place += 1


@sb.func
def _runs(grid, position):
    """Yields the runs of sorted points that may be near, each with its images' lengths.

    A run lies inside the grid's arrays even if those have been tampered with.
    """
    has_rows = grid.positions.shape[1] >= len(position)
    size = sb.i32(min(len(grid.order), len(grid.positions), 1 << 30) if has_rows else 0)
    radius, period, buckets = grid.radius, grid.period, sb.i32(len(grid.starts) - 1)
    across = tuple(
        _located(x, LINE_BITS, radius, length) for x, length in zip(position[:-1], period, strict=False)
    )
    spreads = tuple(grid.spreads[axis] for axis in range(len(across)))
    origin, tick = _located(position[-1], CELL_BITS, radius, period[-1])
    for line, images, room in _lines(position[:-1], across, radius, period[:-1]):
        reach = sb.i32(math.sqrt(sb.f32(room))) + 1 + ROUNDING
        cell, last = _span(tick, reach, CELL_BITS, radius, period[-1])
        while cell <= last:  # a run also ends where the period or the table does
            place, following, image = _image(cell, CELL_BITS, position[-1], radius, period[-1])
            bucket = bucket_of(origin + place, line, spreads, buckets)
            count = sb.i32(min(last + 1 - cell, following, buckets - bucket))
            yield max(grid.starts[bucket], 0), min(grid.starts[bucket + count], size), (*images, image)
            cell += count


@sb.func
def neighbors(grid, p):
    """Most candidates are too far, in no pattern. So a batch is tested first, with no branch."""
    real = (grid.positions.dtype(0) + sum(p)).dtype
    position = tuple(wrapped(real(x), length) for x, length in zip(p, grid.period, strict=True))
    limit = real(grid.radius * grid.radius)
    for start, stop, images in _runs(grid, position):
        while start < stop:
            hits, end = sb.u32(0), min(start + _BATCH, stop)
            for k in reversed(range(start, end)):
                gaps = tuple(
                    _separation(element(grid.positions, k, axis), each) for axis, each in enumerate(images)
                )
                hits += hits + (sum((gap * gap for gap in gaps[1:]), gaps[0] * gaps[0]) <= limit)
            while hits:
                yield sb.i64(element(grid.order, start + sb.i32(sb.ctz(hits))))
                hits &= hits - 1
            start = end
