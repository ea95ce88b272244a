"""Exact sums of long lines.

A thread keeps its sum as a few f64s with no rounding error between them. Only these, and the rare bits that
they cannot hold, go to the exact float `atomic_add`.
"""

import numpy as np

import samebits as sb
from samebits.ops.fold.kernels.folds import locate, unflatten

# No thread has 2**32 terms, so its sum of terms below these limits stays finite in the cell's type.
_F32_LIMIT, _F64_LIMIT = 2.0**94, 2.0**990


@sb.func
def _absorb(parts, term):
    """Add by Knuth's error-free sum. Gives the new parts, and then what is left over."""
    if len(parts) == 0:
        return (term,)
    total = parts[0] + term
    taken = total - parts[0]
    error = (parts[0] - (total - taken)) + (term - taken)
    if len(parts) == 1 or error == 0:
        return (total, *parts[1:], error)
    return (total, *_absorb(parts[1:], error))


@sb.func
def _deposit(cells, at, value):
    """An f32 cell takes a sum of f32s in up to three pieces."""
    while value != 0:
        piece = cells.dtype(value)
        sb.atomic_add(cells, at, piece)
        value = value - piece if np.isfinite(value) else 0


@sb.func
def _take(cells, at, parts, term):
    is_ordinary = abs(term) < (_F32_LIMIT if cells.dtype == sb.f32 else _F64_LIMIT)
    *parts, rest = _absorb(parts, sb.f64(term if is_ordinary else 0))
    if (rest != 0) | (not is_ordinary):
        _deposit(cells, at, rest if is_ordinary else sb.f64(term))
    return parts


@sb.kernel(bounds="unchecked")
def add_exactly(x, cells, length, span, lanes: sb.Const, side_by_side: sb.Const):
    """Add each line of `x` to `cells[*line, 0]`. A chunk of `span` terms is shared among `lanes` threads."""
    lines, chunks = cells.shape[:-1], sb.cdiv(length, span)
    if side_by_side:
        chunk, *outer = unflatten(sb.global_id(0), (chunks, *lines[:-1]))
        line, lane = (*outer, sb.global_id(1)), 0
    else:
        chunk, *line = unflatten(sb.global_id(0), (chunks, *lines))
        lane = sb.global_id(1)
    at, stop = (*line, 0), min(chunk * span + span, length)
    parts = (sb.f64(0),) * (3 if x.dtype == sb.f64 else 2)
    for first in range(chunk * span, stop, lanes):
        if first + lane < stop:
            term = x[locate((x,), line, first + lane)]
            if x.dtype == sb.i64 or x.dtype == sb.u64:
                low = term & 0xFFFFFFFF
                parts = _take(cells, at, _take(cells, at, parts, sb.f64(low)), sb.f64(term - low))
            else:
                parts = _take(cells, at, parts, cells.dtype(term))
    for _ in range(len(parts)):  # not unrolled, since each exact add is long to compile
        _deposit(cells, at, parts[0])
        parts = (*parts[1:], parts[0])


@sb.kernel(bounds="unchecked")
def negate(sums, negated):
    i = sb.global_id()
    negated[i] = -sums[i]


@sb.kernel(bounds="unchecked")
def round_once(sums, errors, out):
    """Round an inexact sum to odd first, so that rounding it again is like rounding the exact one."""
    i = sb.global_id()
    total, error = sums[i], errors[i]
    bits = sb.bitcast(total, sb.i64)
    if np.isfinite(total) and error != 0 and bits & 1 == 0:
        bits += 1 if (error < 0) == (total < 0) else -1
    out[i] = sb.bitcast(bits, sb.f64)
