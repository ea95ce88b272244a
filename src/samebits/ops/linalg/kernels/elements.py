"""The steps that every factorisation takes on single elements, real or complex."""

import math

import samebits as sb


@sb.func
def _is_complex(value):
    return value.dtype != value.real.dtype


@sb.func
def pivot_size(value):
    """NaN counts as infinite, so that it spreads to the result and is not taken for a singular matrix."""
    size = abs(value.real) + abs(value.imag) if _is_complex(value) else abs(value)
    return size if size == size else math.inf


@sb.func
def divisor_of(pivot):
    """Below a pivot of zero there are only zeros, which stay."""
    return pivot.dtype(1) if pivot == 0 else pivot


@sb.func
def over_real(value, divisor):
    if _is_complex(value):
        return value.dtype(value.real / divisor, value.imag / divisor)
    return value / divisor


@sb.kernel(bounds="unchecked")
def conjugate(source, target):
    index = sb.global_id()
    target[index] = source[index].conjugate()
