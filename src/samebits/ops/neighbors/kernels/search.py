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

_BATCH = 32


@sb.func
def _image(place, bits, x, radius, period):
    """For a cell or a line of `2**bits` ticks, which may lie a period away: its place within the period,
    how many follow it there, and the lengths with which `_separation` measures from `x` to its points.
    """
    if period is None:
        return place, _BATCH, (x,)
    lines = lines_in(radius, period)
    count, zero = lines << LINE_BITS - bits, x.dtype(0)
    below, above = place < 0, place >= count
    place += count if below else -count if above else 0
    lengths = x - period if above else x, period if below else zero, period if lines == 1 else math.inf
    return place, count - place, lengths


@sb.func
def _separation(y, lengths):
    """Across the edge of a period the larger coordinate is moved, which is exact."""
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
def _lines(position, ticks, radius, period):
    """Yields each line within reach: its place, its images' lengths, and the square of the reach left."""
    if len(position) == 0:
        yield (), (), sb.i32(REACH**2)
        return
    for line, images, room in _lines(position[:-1], ticks[:-1], radius, period[:-1]):
        first, last = _span(ticks[-1], REACH + ROUNDING, LINE_BITS, radius, period[-1])
        for place in range(first, last + 1):
            inside = sb.i32(ticks[-1] - (place << LINE_BITS))
            gap = max(max(-inside, inside - (1 << LINE_BITS) + 1) - ROUNDING, 0)
            if gap * gap <= room:
                wrapped_place, _, image = _image(place, LINE_BITS, position[-1], radius, period[-1])
                yield (*line, wrapped_place), (*images, image), room - gap * gap


@sb.func
def _runs(grid, position):
    """Yields the runs of sorted points that may be near, each with its images' lengths."""
    radius, period, buckets = grid.radius, grid.period, len(grid.starts) - 1
    ticks = tuple(tick_of(x, radius, length) for x, length in zip(position, period, strict=True))
    for line, images, room in _lines(position[:-1], ticks[:-1], radius, period[:-1]):
        reach = int(math.sqrt(sb.f32(room))) + 1 + ROUNDING
        cell, last = _span(ticks[-1], reach, CELL_BITS, radius, period[-1])
        while cell <= last:  # a run also ends where the period or the table does
            place, following, image = _image(cell, CELL_BITS, position[-1], radius, period[-1])
            bucket = bucket_of(place, line, buckets)
            count = min(last + 1 - cell, following, buckets - bucket)
            yield grid.starts[bucket], grid.starts[bucket + count], (*images, image)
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
                gaps = tuple(_separation(grid.positions[k, axis], each) for axis, each in enumerate(images))
                hits += hits + (sum((gap * gap for gap in gaps[1:]), gaps[0] * gaps[0]) <= limit)
            while hits:
                yield sb.i64(grid.order[start + sb.i32(sb.ctz(hits))])
                hits &= hits - 1
            start = end
