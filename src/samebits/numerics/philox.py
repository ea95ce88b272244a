"""Philox 4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), and the distributions made from its four words."""

import math
from typing import Any

import numpy as np

from samebits.frontend import func
from samebits.frontend.builtins.language import fma, mulhi, unroll
from samebits.numerics.formats import SINGLE, Format, Real
from samebits.numerics.logarithm import log_of_parts, split_normal
from samebits.numerics.steps import polynomial, usually

Word = Any  # a u32
Block = tuple[Word, Word, Word, Word]

_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


@func
def block(key: np.uint64, first: np.uint64, second: np.uint32, third: np.uint32) -> Block:
    key0, key1 = np.uint32(key), np.uint32(key >> 32)
    a, b, c, d = np.uint32(first), np.uint32(first >> 32), second, third
    for _ in unroll(range(10)):
        a, b, c, d = (
            mulhi(c, _MULTIPLIERS[1]) ^ (b ^ key0),
            c * _MULTIPLIERS[1],
            mulhi(a, _MULTIPLIERS[0]) ^ (d ^ key1),
            a * _MULTIPLIERS[0],
        )
        key0, key1 = key0 + _KEY_STEPS[0], key1 + _KEY_STEPS[1]
    return a, b, c, d


@func
def bits(words: Block) -> Any:
    return np.uint64(words[1]) << 32 | np.uint64(words[0])


@func
def _real(c: Format, word: Word) -> Real:
    """Of a word below 2^31, since every vector unit converts an i32."""
    return c.real(np.int32(word))


@func
def uniform(words: Block, c: Format) -> Real:
    """The top 24 or 53 of `bits`, as a fraction."""
    high = _real(c, words[1] >> 8) * 2.0**-24
    if c is SINGLE:
        return high
    return fma(_real(c, (words[1] & 0xFF) << 21 | words[0] >> 11), 2.0**-53, high)


@func
def _open_fraction(c: Format, high: Word, low: Word) -> Real:
    """(n + 1/2) / 2^62, where n is all but the top and bottom bits of two words."""
    return fma(_real(c, high & 0x7FFFFFFF), 2.0**-31, fma(_real(c, low >> 1), 2.0**-62, 2.0**-63))


@func
def _tail(c: Format, w: Real) -> Real:
    return polynomial(math.sqrt(w) - 4, c.NORMAL_TAIL)


@func
def normal(words: Block, c: Format) -> Real:
    """sqrt(2) erfinv(x), from the words that `uniform` leaves. x and 1 - x each keep their full precision."""
    x, rest = _open_fraction(c, words[3], words[2]), _open_fraction(c, ~words[3], ~words[2])
    w = -log_of_parts(c, *split_normal(c, fma(rest, x, rest)), -c.ZERO)  # -log(1 - x^2)
    ratio = usually(w < 6.25, polynomial(w - 3.125, c.NORMAL_CENTRE), _tail, c, w)
    return ratio * (-x if np.int32(words[3]) < 0 else x)
