"""The operands on which arithmetic goes wrong, for testing the op table and the devices."""

from __future__ import annotations

from functools import cache

import numpy as np

from samebits.ir.float_mode import default_float_mode
from samebits.ir.rounding import Vector, to_float
from samebits.ir.types import BF16, BOOL, F16, F32, Type


def from_bits(type_: Type, patterns: list[int]) -> Vector:
    """The values that have the patterns' low bits, without repeats."""
    unique = dict.fromkeys(pattern % (1 << type_.bits) for pattern in patterns)
    return np.array(list(unique), type_.unsigned.dtype).view(type_.dtype)


def random_bits(count: int, seed: int) -> Vector:
    """u64s from SplitMix64, which unlike NumPy's generators is the same in every release."""
    state = (np.arange(1, count + 1, dtype=np.uint64) + (seed << 40)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ state >> shift) * np.uint64(multiplier)
    return state ^ state >> 31


def random_values(type_: Type, count: int, seed: int) -> Vector:
    """Half are any bits at all. The others are small integers, or floats close enough in size to interact."""
    bits, choice = random_bits(count, 2 * seed), random_bits(count, 2 * seed + 1)
    if type_.is_float:
        exponent = (_bias(type_) - 8 + (choice >> 1) % 24) << type_.fraction_bits
        tame = bits & ~np.uint64(type_.infinity_bits) | exponent
    else:
        tame = (bits.view(np.int64) >> (choice >> 58).view(np.int64) % type_.bits + 64 - type_.bits).view(
            np.uint64
        )
    mixed = np.where(choice & 1, bits, tame) & (1 << type_.bits) - 1
    return mixed.astype(type_.unsigned.dtype).view(type_.dtype)


@cache
def edge_values(type_: Type) -> Vector:
    """Zeros, extremes, shift counts, subnormals, infinities, NaNs and ties: few enough to try in pairs."""
    if type_ is BOOL:
        return from_bits(BOOL, [0, 1])
    if type_.is_integer:
        half, top = 1 << type_.bits // 2, type_.sign_bit
        small = [0, 1, 2, 3, 7, 10, type_.bits - 1, type_.bits, type_.bits + 1, 64, 256]
        large = [half - 1, half, half + 1, top // 2, top - 2, top - 1, top, top * 2 // 3]
        return from_bits(type_, [sign * number for number in small + large for sign in (1, -1)])

    normal, infinity = 1 << type_.fraction_bits, type_.infinity_bits
    one, whole = _power(type_, 0), _power(type_, type_.fraction_bits)
    sizes = [
        *(0, 1, 3, normal - 1, normal, normal + 1),
        *(_power(type_, -type_.fraction_bits - 1), _power(type_, -1) - 1, one - 1, one, one + 1),
        *_nearest(type_, [0.1, 0.5, 1.5, 2.0, 2.5, 3.0]),
        *(whole - 1, whole + 1, _power(type_, _bias(type_)), infinity - 1, infinity),
        *(infinity + 1, type_.nan_bits, type_.sign_bit - 1),
    ]
    return from_bits(type_, [size | sign for size in sizes for sign in (0, type_.sign_bit)])


@cache
def cast_edge_values(type_: Type) -> Vector:
    """The values beside each integer type's limits, and beside the ties of each narrower float type."""
    if type_ is BOOL:
        return edge_values(BOOL)
    if type_.is_integer:
        ties = [
            (1 << top) + (odd << top - digits)
            for digits in (8, 11, 24, 53)
            for top in {digits, 15, 30, 31, 62, 63}
            for odd in (1, 3, (1 << digits) - 1)
            if digits <= top < type_.bits
        ]
        return from_bits(
            type_, [sign * (tie + step) for tie in sorted(ties) for step in (-1, 0, 1) for sign in (1, -1)]
        )

    numbers = [2.0**bits + step for bits in (7, 8, 15, 16, 31, 32, 63, 64) for step in (-1, 0, 1)]
    for narrow in (F16, BF16, F32):
        step = 2.0 ** (-narrow.fraction_bits - 1)
        least = 2.0 ** (1 - _bias(narrow))
        numbers += [1 + step, 1 + 3 * step, (2 - step) * 2.0 ** _bias(narrow)]
        numbers += [least * step, 3 * least * step, least * (1 - step)]
    near = [bits + step for bits in _nearest(type_, numbers) for step in (-1, 0, 1)]
    return from_bits(type_, [bits | sign for bits in near for sign in (0, type_.sign_bit)])


def operand_samples(type_: Type, random: int = 512, seed: int = 0) -> list[Vector]:
    """Three columns: every pair of edge values, the casts' edge values, and `random` random rows."""
    edges, casts = edge_values(type_), cast_edge_values(type_)
    first, second = np.divmod(np.arange(len(edges) ** 2), len(edges))
    third = random_bits(len(first), 0) % len(edges)
    a, b, c = (
        np.concatenate(
            [edges[picks], np.roll(casts, column), random_values(type_, random, 3 * seed + column)]
        )
        for column, picks in enumerate((first, second, third))
    )
    if type_.kind == "f":
        with default_float_mode():
            # Here an `fma` gives the product's rounding error, and a multiply and an add give zero.
            product = a[::3] * b[::3]
            c[::3] = np.where(np.isnan(product), c[::3], -product)
    return [a, b, c]


def _bias(type_: Type) -> int:
    return type_.infinity_bits >> type_.fraction_bits + 1


def _power(type_: Type, exponent: int) -> int:
    return _bias(type_) + exponent << type_.fraction_bits


def _nearest(type_: Type, numbers: list[float]) -> list[int]:
    with default_float_mode():
        return [int(bits) for bits in to_float(np.array(numbers), type_).view(type_.unsigned.dtype)]


def hard_factors(type_: Type, height: int, width: int, length: int, seed: int = 0) -> tuple[Vector, Vector]:
    """Matrices of `height` and of `width` rows, whose products of rows show how a sum is aligned and rounded.

    Rows take turns to be of like sizes, of any sizes, subnormal, huge, so small that products are subnormal,
    mostly zeros of both signs, strewn with infinities and NaNs, pairs whose products nearly cancel, just
    below two, and tiny powers of two of which a few stand out.
    """
    shape = height + width, length
    bits, choice = (random_bits(shape[0] * length, 2 * seed + n).reshape(shape) for n in range(2))
    if type_.is_float:
        one, bias = 1 << type_.fraction_bits, _bias(type_)
        row, k = np.indices(shape, np.uint64)
        rest, few = bits & (type_.sign_bit | one - 1), choice % 4
        like, sign = rest | (bias - 6 + choice % 12) * one, bits & type_.sign_bit
        tiny = max(bias // 2 - type_.fraction_bits - 5, 0)
        odd = sign | np.array([type_.infinity_bits] * 3 + [type_.infinity_bits + 1], np.uint64)[few]
        twin = np.take_along_axis(like, (k - k % 2).astype(np.intp), 1)
        kinds = [
            like,
            rest | choice % (2 * bias + 1) * one,
            rest >> (choice >> 8) % type_.fraction_bits & one - 1 | sign | few // 3 * one,
            rest | (2 * bias - few) * one,
            rest | (tiny + choice % 12) * one,
            np.where(choice % 8, sign, like),
            np.where((choice >> 8) % length, like, odd),
            twin ^ k % 2 * (few // 3 + (row < height) * np.uint64(type_.sign_bit)),
            like[:, :1] & type_.sign_bit | bias * one + one - 1 - few // 3,
            sign | np.where(k % 16, max(tiny - 5, 0), tiny + 6).astype(np.uint64) * one,
        ]
        bits = np.choose((row % len(kinds)).astype(np.intp), kinds)
    factors = bits.astype(type_.unsigned.dtype).view(type_.dtype)
    return factors[:height], factors[height:]
