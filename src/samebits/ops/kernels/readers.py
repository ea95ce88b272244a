"""The terms of reductions that do not fold their elements as they are."""

import functools

import numpy as np

import samebits as sb

_NO_POSITION = 2**63 - 1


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
def ranking(dtype: np.dtype, largest: bool) -> tuple[object, object, object]:
    """Readers for argmin, or for argmax if `largest`, each to be folded by "min".

    They give an element's rank; its rank and position in one i64, for up to 32 bits of each; and its position
    if its rank is that in a second operand.
    """
    signed = np.int64 if dtype.itemsize == 8 else np.int32
    wide = np.float64 if dtype.itemsize == 8 else np.float32
    lowest, highest = np.iinfo(signed).min, np.iinfo(signed).max
    is_float, is_unsigned = dtype.kind not in "biu", dtype.kind == "u"

    @sb.func
    def rank(operands, at, position):
        """The winner has the lowest. As in NumPy, any NaN wins and zeros are equal."""
        value = operands[0][at]
        if is_float:
            bits = sb.bitcast(wide(value), signed)
            size = bits & highest
            key = -size if (bits < 0) != largest else size
            return signed(lowest) if value != value else key
        whole = signed(value) ^ lowest if is_unsigned else signed(value)
        return ~whole if largest else whole

    @sb.func
    def rank_and_position(operands, at, position):
        return sb.i64(rank(operands, at, position)) << 32 | position

    @sb.func
    def position_of_best(operands, at, position):
        # The best rank is the same all along a line, and a constant index makes that plain.
        best = operands[1][(*at[:-1], 0)]
        return position if rank(operands, at, position) == best else _NO_POSITION

    return rank, rank_and_position, position_of_best


@sb.kernel(bounds="unchecked")
def keep_positions(packed):
    packed[sb.global_id()] &= 2**32 - 1
