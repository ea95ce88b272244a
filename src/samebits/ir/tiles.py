"""What `MultiplyTile` means, in NumPy: which totals a thread holds, and how a block of k advances them."""

from __future__ import annotations

import numpy as np

from samebits.ir.evaluate import canonical, meaning
from samebits.ir.nodes import SUBGROUP_SIZE, Tile
from samebits.ir.rounding import Vector, widen
from samebits.ir.types import BF16, F16, F32, F64, I8, I32, Type

TOTAL_OF = {F16: F32, BF16: F32, I8: I32, F64: F64}  # by the factors' type

BLOCK = 16  # the products of 16-bit floats that are added at once
KEPT_BITS = 25  # of each term, below the block's top exponent
LEAST_TOP = -133


def least_exponent(type_: Type) -> int:
    """That of the least normal number."""
    return 1 - (type_.infinity_bits >> type_.fraction_bits + 1)


def places(tile: Tile) -> tuple[Vector, Vector]:
    """The row and the column in the tile of each thread's totals. They broadcast to (threads, *totals)."""
    thread, r, c = np.ogrid[: tile.threads, : tile.totals[0], : tile.totals[1]]
    subgroup, lane = np.divmod(thread, SUBGROUP_SIZE)
    top, left = subgroup // tile.across * tile.rows, subgroup % tile.across * tile.columns
    return top + 8 * r + lane // 4, left + c // 2 * 8 + lane % 4 * 2 + c % 2


def advanced(totals: Vector, a: Vector, b: Vector, type_: Type) -> Vector:
    """Totals of shape (..., m, n), after up to `BLOCK` more products of (..., m, k) and (..., n, k)."""
    a, b = a[..., :, None, :], b[..., None, :, :]
    if type_ is I8:
        wrapped: Vector = totals + (a.astype(np.int32) * b).sum(-1, np.int32)
        return wrapped
    with np.errstate(all="ignore"):
        if type_ is not F64:
            return _added_block(totals, widen(a, type_), widen(b, type_), type_)
        fma = meaning("fma", F64, F64)
        for k in range(a.shape[-1]):
            link = np.broadcast_arrays(a[..., k], b[..., k], totals)
            totals = fma(*map(np.ravel, link)).reshape(totals.shape)
        return totals


def _exponents(x: Vector, type_: Type) -> Vector:
    """A zero's is too low to count."""
    return np.where(x == 0, -1000, np.maximum(np.frexp(x)[1] - 1, least_exponent(type_)))


def _added_block(totals: Vector, a: Vector, b: Vector, type_: Type) -> Vector:
    """Every step is exact in f64, and an infinity or a NaN among the terms goes through as in any sum."""
    top = np.maximum((_exponents(a, type_) + _exponents(b, type_)).max(-1), _exponents(totals, F32))
    unit = np.ldexp(1.0, np.maximum(top, LEAST_TOP) - KEPT_BITS)
    products = a.astype(np.float64) * b
    exact = (np.trunc(products / unit[..., None]).sum(-1) + np.trunc(totals / unit)) * unit
    last_place = np.ldexp(1.0, np.maximum(np.frexp(exact)[1] - 1, least_exponent(F32)) - F32.fraction_bits)
    return canonical((np.trunc(exact / last_place) * last_place + 0.0).astype(np.float32), F32)
