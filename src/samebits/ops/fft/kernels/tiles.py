"""Transform a tile of neighbouring lines in fast memory, so that they are read once and written once.

On a CPU the lines of a tile are the lanes of a vector. On a GPU each has a team of threads.
"""

from typing import NamedTuple

import samebits as sb
from samebits.ops.fft.kernels.butterflies import Pass, compute, deliver
from samebits.ops.fft.kernels.lines import (
    ACROSS,
    FLAT,
    Buffer,
    Layout,
    Line,
    Result,
    Table,
    closed,
    filtered,
    opened,
)
from samebits.ops.fft.recipes import TO_HALF, Recipe
from samebits.ops.lanes import share, transposed

OPEN, FILTER, CLOSE = "open", "filter", "close"


class Tiling(NamedTuple):
    recipe: Recipe
    passes: tuple[Pass, ...]
    source: Layout
    target: Layout
    taken: int  # positions of a source's line
    given: int  # and of a target's
    lines: int  # in a tile
    pitch: int  # the room for a line
    before: int  # the length of the transforms that earlier launches made
    element_axis: int | None  # the axis of the batch that runs along those


@sb.func
def _unravel(number, shape):
    index = ()
    for extent in shape[:0:-1]:
        index, number = (number % extent, *index), number // extent
    return (number, *index)


@sb.func
def _batch_shape(argument, layout):
    array = argument if layout.fusion is None else argument[0]
    if layout.axes == FLAT:
        return array.shape[:-1]
    return (*array.shape[:-3], array.shape[-2 if layout.axes == ACROSS else -3])


@sb.func
def _locate(tile, shape, lines):
    """A tile's index along the outer axes, and its first line."""
    *outer, block = _unravel(tile, (*shape[:-1], sb.cdiv(shape[-1], lines)))
    return tuple(outer), block * lines


@sb.func
def _twiddles(rows, outer, line, tiling):
    element = 0 if tiling.element_axis is None else (*outer, line)[tiling.element_axis]
    return Table(rows, element, tiling.before)


@sb.func
def _copy(source, target, count):
    for i in range(count):
        real, imag = source.get(i, 0)
        target.put(i, 0, (real * 1, imag * 1))  # a buffer that holds no NaN's payload need not keep any


@sb.func
def _span(layout):
    """The positions that a vector of elements has."""
    return sb.group_size() * (1 if layout.fusion is None else layout.fusion.parts) // layout.parts


@sb.func
def _call_along(line, start, parts):
    """Each lane has one of the line's elements from a position on. For pairs, that is one part."""
    if line.layout.fusion.parts < line.layout.parts:
        return line.call(start, sb.local_id(), parts)
    return line.call(start + sb.local_id(), 0, parts)


@sb.func
def _columns(x, layout, outer, first, count, start, dtype):
    """For each lane, the numbers of its line from a position on. They are read along the lines."""
    lanes = sb.group_size()
    if layout.fusion is None:
        at = start * layout.parts + sb.local_id()
        return transposed(tuple(x[*outer, min(first + n, count - 1), at] for n in range(lanes)))
    parts = layout.fusion.parts
    held = sb.local(parts * lanes, dtype)  # so that the reader is not unrolled
    for row in range(lanes):
        z = _call_along(Line(x, layout, outer, min(first + row, count - 1)), start, ())
        for part, number in enumerate(z if parts == 2 else (z,)):
            held[part * lanes + row] = number * 1
    planes = tuple(transposed(tuple(held[k * lanes + n] for n in range(lanes))) for k in range(parts))
    return tuple(planes[n % parts][n // parts] for n in range(parts * lanes))


@sb.func
def _write_rows(out, layout, outer, first, count, start, numbers, done, dtype):
    """The reverse of `_columns`, for a writer. That has had the first `done` positions already."""
    lanes, parts = sb.group_size(), layout.fusion.parts
    held = sb.local(parts * lanes, dtype)
    for part in sb.unroll(range(parts)):
        for n, number in enumerate(transposed(numbers[part::parts])):
            held[part * lanes + n] = number
    for row in range(min(lanes, count - first)):
        line, z = Line(out, layout, outer, first + row), tuple(held[k * lanes + row] for k in range(parts))
        if done == 0:
            _call_along(line, start, z)
        elif sb.local_id() >= done * layout.parts // parts:
            _call_along(line, start, z)


@sb.func
def _load_tile(x, buffer, outer, first, count, tiling):
    lanes, lane, parts = sb.group_size(), sb.local_id(), tiling.source.parts
    if tiling.source.axes == FLAT:
        span, dtype = _span(tiling.source), buffer.memory.dtype
        for block in range(0, tiling.taken, span):
            start = min(block, tiling.taken - span)
            numbers = _columns(x, tiling.source, outer, first, count, start, dtype)
            for n in sb.unroll(range(span)):
                imag = numbers[2 * n + 1] * 1 if parts == 2 else dtype(0)
                buffer.put(start, n, (numbers[parts * n] * 1, imag))
    elif first + lanes <= count:
        _copy(Line(x, tiling.source, outer, first + lane), buffer, tiling.taken)
    else:
        _copy(Line(x, tiling.source, outer, min(first + lane, count - 1)), buffer, tiling.taken)
    sb.subgroup_barrier()


@sb.func
def _store_tile(source, result, outer, first, count, tiling, dtype):
    lanes, lane, parts = sb.group_size(), sb.local_id(), tiling.target.parts
    if tiling.target.axes == FLAT:
        span, out = _span(tiling.target), result.line.array
        for block in range(0, tiling.given, span):
            start, numbers = min(block, tiling.given - span), ()
            for n in sb.unroll(range(span)):
                numbers += result.finished(source.get(start, n))[:parts]
            if tiling.target.fusion is None:
                for n, row in enumerate(transposed(numbers)):
                    if first + n < count:
                        out[*outer, first + n, start * parts + lane] = row
            else:
                done = block - start if tiling.given % span else 0
                _write_rows(out, tiling.target, outer, first, count, start, numbers, done, dtype)
            sb.subgroup_barrier()  # the last block may overlap this one
    elif first + lanes <= count:
        _copy(source, result, tiling.given)
    elif first + lane < count:
        _copy(source, result, tiling.given)


@sb.kernel(bounds="unchecked")
def transform_in_lanes(x, out, rows, scale, swaps, tiles, spill, tiling: sb.Const):
    """Passes go back and forth between two buffers. `spill` has them if they are too long to be local."""
    lanes, recipe, shape = sb.group_size(), tiling.recipe, _batch_shape(x, tiling.source)
    if spill is None:
        memory, origin, apart = sb.local(4 * tiling.pitch, rows.dtype), 0, 1
    else:
        memory, origin, apart = spill, sb.group_id() * 4 * tiling.pitch * lanes + sb.local_id(), lanes
    for tile in range(*share(tiles)):
        outer, first = _locate(tile, shape, lanes)
        line = first + sb.local_id()
        twiddles = _twiddles(rows, outer, line, tiling)
        full = Buffer(memory, origin, 2 * apart, apart, 1, 0)
        empty = Buffer(memory, origin + 2 * apart * tiling.pitch, 2 * apart, apart, 1, 0)
        _load_tile(x, full, outer, first, shape[-1], tiling)
        source = opened(full, rows, recipe, swaps[0])
        for step in tiling.passes:
            if step.filters:
                source = filtered(source, rows, recipe)
            for item in range(step.items):
                deliver(empty, step, item, compute(source, twiddles, Table(rows, 0, 1), step, item))
            source, full, empty = empty, empty, full
        result = Result(Line(out, tiling.target, outer, line), scale, swaps[1])
        _store_tile(closed(source, rows, recipe), result, outer, first, shape[-1], tiling, rows.dtype)


@sb.func
def _seat(layout, lines):
    """A thread's line in the tile and its place in that line's team. Neighbours walk along memory."""
    thread, team = sb.local_id(), sb.group_size() // lines
    return (thread % lines, thread // lines) if layout.axes == ACROSS else (thread // team, thread % team)


@sb.kernel(bounds="unchecked")
def transform_in_teams(x, out, rows, scale, swaps, tiling: sb.Const):
    """A pass holds all its results in registers until its operands are read, so one buffer is enough."""
    recipe, lines, pitch = tiling.recipe, tiling.lines, tiling.pitch
    team, shape = sb.group_size() // lines, _batch_shape(x, tiling.source)
    memory = sb.shared(2 * lines * pitch, rows.dtype)
    outer, first = _locate(sb.group_id(), shape, lines)
    line, member = _seat(tiling.source, lines)
    source = Line(x, tiling.source, outer, min(first + line, shape[-1] - 1))
    source = opened(source, rows, recipe, swaps[0])
    ends_in_pass = len(tiling.passes) > 0 and recipe.core == recipe.size and recipe.kind != TO_HALF
    for number, step in enumerate(tiling.passes):
        if step.filters:
            source = filtered(source, rows, recipe)
        twiddles = _twiddles(rows, outer, min(first + line, shape[-1] - 1), tiling)
        items = tuple(member + turn for turn in range(0, step.items, team))
        held = tuple(
            compute(source, twiddles, Table(rows, 0, 1), step, min(item, step.items - 1)) for item in items
        )
        is_last = ends_in_pass and number == len(tiling.passes) - 1
        if is_last:
            target = Result(Line(out, tiling.target, outer, first + line), scale, swaps[1])
        else:
            target = Buffer(memory, line * pitch, 1, lines * pitch, step.done * step.radix, step.gap)
        if is_last == (number == 0):  # it may write where it has read
            sb.barrier()
        if not is_last or first + line < shape[-1]:
            for item, results in zip(items, held, strict=True):
                if item < step.items:
                    deliver(target, step, item, results)
        if not is_last:
            sb.barrier()
            line, member = _seat(tiling.target, lines)
            source = Buffer(memory, line * pitch, 1, lines * pitch, step.done * step.radix, step.gap)
    if not ends_in_pass and first + line < shape[-1]:
        result = Result(Line(out, tiling.target, outer, first + line), scale, swaps[1])
        source = closed(source, rows, recipe)
        for i in range(member, tiling.given, team):
            result.put(i, 0, source.get(i, 0))


@sb.kernel(bounds="unchecked")
def convert(x, out, rows, scale, swaps, work: sb.Const, recipe: sb.Const, layouts: sb.Const):
    """What comes before, between or after the stages, for lines that are too long for a tile."""
    block, line, i = sb.global_id()
    outer = _unravel(block, _batch_shape(x, layouts[0])[:-1])
    source = Line(x, layouts[0], outer, line)
    if work == OPEN:
        source = opened(source, rows, recipe, swaps[0])
    elif work == FILTER:
        source = filtered(source, rows, recipe)
    else:
        source = closed(source, rows, recipe)
    Result(Line(out, layouts[1], outer, line), scale, swaps[1]).put(i, 0, source.get(i, 0))
