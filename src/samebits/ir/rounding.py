"""Float operations that round once, which NumPy lacks: `fma`, and casts that would pass through a wider type.

The tool is rounding to odd: an inexact result takes the neighbour whose last bit is set. Rounding that again,
to at least two bits fewer, gives what one rounding of the exact value gives (Boldo and Melquiond, 2008).
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from samebits.ir.types import BF16, F16, F64, Type

Vector = NDArray[Any]

# Between these magnitudes, no step of an f64 product's error term overflows or underflows.
_TINY, _HUGE = 2.0**-900, 2.0**900
# A term this many binades below the other can only break a tie.
_NEGLIGIBLE = 200


def widen(values: Vector, type_: Type) -> Vector:
    """A 16-bit float as an f32; any other type as it is."""
    if type_ is BF16:
        return (values.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32) if type_ is F16 else values


def to_float(values: Vector, type_: Type) -> Vector:
    """Round integers, f32s or f64s once. A NaN stays a NaN, with any bits."""
    if values.dtype.kind in "iu" and values.itemsize == 8:
        high, low = (values >> 32) * 2.0**32, (values & 0xFFFFFFFF).astype(np.float64)
        values = high + low if type_ is F64 else _odd_sum(high, low)
    if type_.kind == "f":
        return values.astype(type_.dtype)
    wide = values.astype(np.float64)
    nearest = wide.astype(np.float32)
    odd = _to_odd(nearest, wide - nearest, np.abs(nearest) > np.abs(wide))
    if type_ is F16:
        return odd.astype(np.float16)
    bits = odd.view(np.uint32)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(wide), BF16.nan_bits, rounded).astype(np.uint16).view(BF16.dtype)


def fma(a: Vector, b: Vector, c: Vector) -> Vector:
    if a.itemsize == 4:
        return _odd_sum(a.astype(np.float64) * b, c.astype(np.float64)).astype(np.float32)
    head, tail = _fma_terms(a, b, c)
    result: Vector = head + tail
    product = np.abs(a * b)
    # An overflow on the way leaves an infinity or a NaN, which fails the second test.
    extreme = np.flatnonzero(~((product > _TINY) & (np.abs(result) < _HUGE)))
    if len(extreme):
        operands = (np.broadcast_to(operand, result.shape).reshape(-1)[extreme] for operand in (a, b, c))
        result.flat[extreme] = _scaled_fma(*operands)
    return result


def _scaled_fma(a: Vector, b: Vector, c: Vector) -> Vector:
    """An f64 `fma` over the whole range, computed near 1 and scaled back."""
    (a_part, a_power), (b_part, b_power), (c_part, c_power) = np.frexp(a), np.frexp(b), np.frexp(c)
    power = a_power + b_power
    gap = c_power - power
    scaled_c = np.ldexp(c_part, np.clip(gap, -_NEGLIGIBLE, _NEGLIGIBLE))
    total, error = _two_sum(*_fma_terms(a_part, b_part, scaled_c))
    result = np.ldexp(total, power)

    # Scaling into the subnormals rounds again, which is wrong only where the first rounding made a tie.
    half_step = np.ldexp(1.0, -1075 - power)
    false_tie = (np.abs(total - np.ldexp(result, -power)) == half_step) & (error != 0) & np.isfinite(result)
    untied = np.copysign(np.ldexp(total + np.copysign(half_step, error), power), total)
    result = np.where(false_tie, untied, result)

    result = np.where(~np.isfinite(c) | ((gap > _NEGLIGIBLE) & (c != 0)), c, result)
    exact_product = (a == 0) | (b == 0) | ~np.isfinite(a) | ~np.isfinite(b)
    return np.where(exact_product, a * b + c, result)


def _fma_terms(a: Vector, b: Vector, c: Vector) -> tuple[Vector, Vector]:
    """Two f64s whose sum rounds as a * b + c does."""
    product = a * b
    (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
    product_error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    head, sum_error = _two_sum(product, c)
    return head, _odd_sum(sum_error, product_error)


def _split(values: Vector) -> tuple[Vector, Vector]:
    spread = values * (2.0**27 + 1)
    high = spread - (spread - values)
    return high, values - high


def _two_sum(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """The rounded sum, and exactly what it lacks."""
    total = a + b
    b_share = total - a
    return total, (a - (total - b_share)) + (b - b_share)


def _odd_sum(a: Vector, b: Vector) -> Vector:
    total, error = _two_sum(a, b)
    return _to_odd(total, error, np.signbit(error) != np.signbit(total))


def _to_odd(nearest: Vector, error: Vector, overshot: Vector) -> Vector:
    inexact = np.abs(error) > 0  # false for the NaN that an infinite or NaN value leaves
    bits = nearest.view(f"u{nearest.itemsize}")
    odd: Vector = (bits - (inexact & overshot)) | inexact
    return odd.view(nearest.dtype)
