"""Arithmetic that is written once for real and complex numbers, and exact scaling by powers of two."""

import numpy as np

import samebits as sb

EPSILON = 2.0**-52
_MANTISSA, _BIAS = 52, 1023


@sb.func
def is_complex(x):
    return x.dtype == np.complex128


@sb.func
def add_square(x, total):
    total = sb.fma(x.real, x.real, total)
    return sb.fma(x.imag, x.imag, total) if is_complex(x) else total


@sb.func
def square(x):
    """Of the magnitude."""
    return add_square(x, sb.f64(0))


@sb.func
def times(x, real):
    return sb.c128(x.real * real, x.imag * real) if is_complex(x) else x * real


@sb.func
def larger_part(x):
    return max(abs(x.real), abs(x.imag)) if is_complex(x) else abs(x)


@sb.func
def scaling(largest):
    """The power of two that brings `largest` near 1, and its reciprocal. Both are normal numbers."""
    exponent = min(max(sb.bitcast(largest, sb.i64) >> _MANTISSA, 1), 2 * _BIAS - 1)
    return sb.bitcast((2 * _BIAS - exponent) << _MANTISSA, sb.f64), sb.bitcast(exponent << _MANTISSA, sb.f64)


@sb.func
def element(matrix, i, j, form: sb.Const, dtype: sb.Const):
    """Of a "full" or an upper "triangular" matrix, or a Hermitian one from its "lower" or "upper" half."""
    if form == "full":
        return dtype(matrix[i][j])
    if form == "triangular":
        return dtype(matrix[i][j]) if i <= j else dtype(0)
    row, column = (max(i, j), min(i, j)) if form == "lower" else (min(i, j), max(i, j))
    given = dtype(matrix[row][column])
    return dtype(given.real) if i == j else given if row == i else given.conjugate()
