"""The terms of reductions that do not fold their elements as they are."""

import functools

import numpy as np

import samebits as sb


@sb.func
def is_nonzero(operands, at, position):
    return operands[0][at] != 0


@functools.cache
def product_in(dtype: np.dtype) -> object:
    """The reader of `a * b`, with both cast to `dtype` first."""
    cast = dtype.type

    @sb.func
    def product(operands, at, position):
        return cast(operands[0][at]) * cast(operands[1][at])

    return product


@functools.cache
def ranking(dtype: np.dtype, largest: bool) -> object:
    """The reader for argmin, or for argmax if `largest`: an i32 rank, or an i64 for 64-bit elements."""
    signed = np.int64 if dtype.itemsize == 8 else np.int32
    wide = np.float64 if dtype.itemsize == 8 else np.float32
    lowest, highest = np.iinfo(signed).min, np.iinfo(signed).max
    is_float, is_unsigned = dtype.kind not in "biu", dtype.kind == "u"
    is_half = dtype.itemsize == 2

    @sb.func
    def rank(operands, at, position):
        """The winner has the lowest. As in NumPy, any NaN wins and zeros are equal."""
        value = operands[0][at]
        if is_float:
            bits = sb.bitcast(wide(value) if is_half else value, signed)  # any cast would test for NaN
            size = bits & highest
            key = -size if (bits < 0) != largest else size
            return signed(lowest) if value != value else key
        whole = signed(value) ^ lowest if is_unsigned else signed(value)
        return ~whole if largest else whole

    return rank


@functools.lru_cache(maxsize=1024)
def of_fused(function, is_turned: bool) -> object:
    """The reader for a `FusedArray`, whose operands follow the array that gives the shape."""

    @sb.func
    def read(operands, at, position):
        return function(operands[1:], at[::-1] if is_turned else at, ())

    return read
