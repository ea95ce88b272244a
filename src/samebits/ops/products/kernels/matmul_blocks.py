"""`order="blocks"` in software.

Factors are kept as f32, beside their exponents. A zero's exponent is too low to count, and that of an
infinity or a NaN is so high that its block stands out. Blocks of ordinary sizes are added in f32, and the
rest in f64.
"""

import numpy as np

import samebits as sb
from samebits.ir.tiles import BLOCK, KEPT_BITS, LEAST_TOP
from samebits.ops.lanes import transposed
from samebits.ops.products.kernels.matmul import FROM_OUTPUT, batch_index, deliver, first_total

_ZERO, _INFINITE = -1024, 4096
_ORDINARY = 100  # while `top` is no further from 0, every term that counts is a normal f32
_HIGHEST_TOP = 254
_OFFSET = 3.0 * 2**32  # larger than any sum, so that what rounding drops from it can be told exactly
_TOGETHER = 4


@sb.func
def _exponent(x):
    fraction_bits = 23 if x.dtype == sb.f32 else 10 if x.dtype == sb.f16 else 7
    bias = 15 if x.dtype == sb.f16 else 127
    magnitude = sb.bitcast(abs(x), sb.i32 if x.dtype == sb.f32 else sb.i16)
    field = magnitude >> fraction_bits
    return sb.i16(_ZERO if magnitude == 0 else _INFINITE if field > 2 * bias else max(field, 1) - bias)


@sb.func
def _power_of_two(exponent, dtype):
    if dtype == sb.f32:
        return sb.bitcast(sb.i32(exponent) + 127 << 23, dtype)
    return sb.bitcast(sb.i64(exponent) + 1023 << 52, dtype)


@sb.func
def _toward_zero(nearest, error):
    """From the f32 that is nearest to a number, and the number less that."""
    return sb.bitcast(sb.bitcast(nearest, sb.i32) - sb.i32(nearest * error < 0), sb.f32)


@sb.func
def _added_exactly(high, low, term):
    rounded = high + term
    return rounded, low + (high - rounded + term)


@sb.func
def _ordinary_sum(total, a, b, depth, top):
    """In units of the last kept place, the sum has up to 33 bits. So it is kept in a high and a low part."""
    scale = _power_of_two(KEPT_BITS - top, sb.f32)
    high, low = _added_exactly(sb.f32(_OFFSET), sb.f32(0), np.trunc(total * scale))
    for first in range(0, depth, _TOGETHER):
        for k in sb.unroll(range(_TOGETHER)):
            high, low = _added_exactly(high, low, np.trunc(a[first + k] * b[first + k] * scale))
    high -= _OFFSET
    nearest = high + low
    return _toward_zero(nearest, high - nearest + low) * _power_of_two(top - KEPT_BITS, sb.f32)


@sb.func
def _any_sum(total, a, b, j, first_k, products_top):
    """For a row and a matrix's column. An infinity or a NaN goes through as in any sum."""
    top = min(max(products_top, sb.i32(_exponent(total)), LEAST_TOP), _HIGHEST_TOP)
    scale = _power_of_two(KEPT_BITS - top, sb.f64)
    units = np.trunc(sb.f64(total) * scale)
    for k in range(first_k, min(first_k + BLOCK, len(a))):
        units += np.trunc(sb.f64(a[k]) * sb.f64(b[k, j]) * scale)
    exact = units * _power_of_two(top - KEPT_BITS, sb.f64)
    nearest = sb.f32(exact)
    return (_toward_zero(nearest, exact - nearest) if abs(exact) < 2.0**128 else nearest) + 0.0


@sb.func
def _column_block(b, batch, first_k, start, turns: sb.Const):
    """A thread's factors of a panel, which is filled with zeros."""
    (length, width), own = b.shape[-2:], sb.local_id()
    if first_k + BLOCK > length or start + sb.group_size() > width:
        return tuple(
            b[*batch, first_k + k, start + own]
            if first_k + k < length and start + own < width
            else b.dtype(0)
            for k in range(BLOCK)
        )
    if turns:
        return transposed(tuple(b[*batch, first_k + own, start + c] for c in range(BLOCK)))
    return tuple(b[*batch, first_k + k, start + own] for k in range(BLOCK))


@sb.kernel(bounds="unchecked")
def multiply_in_blocks(a, b, out, mode: sb.Const, tile, most: sb.Const, turns: sb.Const):
    """A group for each tile of `out`, which has up to `most` rows and panels. A thread has a column of each.

    `turns` is for a column-major `b`, and needs groups of `BLOCK` threads.
    """
    lefts, left_exponents = sb.shared((most[0], BLOCK), sb.f32), sb.shared((most[0], BLOCK), sb.i16)
    rights, right_exponents = sb.local(BLOCK, sb.f32), sb.local(BLOCK, sb.i16)
    totals = sb.local((most[1], most[0]), sb.f32)
    (height, width), length, lanes = out.shape[-2:], a.shape[-1], sb.group_size()
    down, across = sb.cdiv((height, width), tile)
    matrix, number = divmod(sb.group_id(), down * across)
    batch, i, left = batch_index(matrix, out), number % down * tile[0], number // down * tile[1]
    rows, panels = min(tile[0], height - i), sb.cdiv(min(tile[1], width - left), lanes)
    own_row, own_k = (0, sb.local_id()) if lanes == BLOCK else divmod(sb.local_id(), BLOCK)
    if mode in FROM_OUTPUT:
        for r in range(rows):
            for panel in range(panels):
                totals[panel, r] = first_total(out, batch, i + r, left + panel * lanes + sb.local_id(), mode)
    for first in range(0, length, BLOCK):
        depth = min(BLOCK, length - first) if lanes == BLOCK else BLOCK  # unrolled, a CPU's loop would spill
        sb.barrier()
        for r in range(own_row, rows, lanes // BLOCK):
            factor = a[*batch, i + r, first + own_k] if first + own_k < length else a.dtype(0)
            lefts[r, own_k], left_exponents[r, own_k] = sb.f32(factor), _exponent(factor)
        sb.barrier()
        for panel in range(panels):
            for k, factor in enumerate(_column_block(b, batch, first, left + panel * lanes, turns)):
                rights[k], right_exponents[k] = sb.f32(factor), _exponent(factor)
            j = min(left + panel * lanes + sb.local_id(), width - 1)
            for r in range(rows):
                total = totals[panel, r]
                products_top = sb.i32(max(left_exponents[r, k] + right_exponents[k] for k in range(BLOCK)))
                top = max(products_top, (sb.bitcast(total, sb.i32) >> 23 & 0xFF) - 127)
                totals[panel, r] = _ordinary_sum(total, lefts[r], rights, depth, top)
                if abs(top) > _ORDINARY:
                    if products_top > _ZERO // 2:
                        total = _any_sum(total, a[*batch, i + r], b[*batch], j, first, products_top)
                    totals[panel, r] = total
    for r in range(rows):
        for panel in range(panels):
            j = left + panel * lanes + sb.local_id()
            if j < width:
                deliver(out, (*batch, i + r, j), totals[panel, r], mode)
