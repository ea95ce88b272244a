"""Roots of unity, rounded to the nearest f64. Only integers and `+ - *` make them, so no host differs."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from samebits.runtime.views import View

_BITS = 192  # after the point, of the fixed-point numbers
_ONE = 1 << _BITS
_PI = 0x3_243F6A88_85A308D3_13198A2E_03707344_A4093822_299F31D0
_SPLITTER = 2.0**27 + 1
_BLOCK = 1 << 13  # roots at a time, so that temporaries stay small


class _Wide(NamedTuple):
    """Numbers as unevaluated sums of two f64."""

    high: View
    low: View


def roots(turns: View, order: int) -> View:
    """The two parts of exp(-2 pi i turns / order), in a row for each turn. Zeros are positive."""
    common = math.gcd(order, 8)
    steps = order // common
    first, found = _first_octant(steps), np.empty((len(turns), 2))
    for start in range(0, len(turns), _BLOCK):
        octant, step = np.divmod(turns[start : start + _BLOCK] % order * (8 // common), steps)
        cosines, sines = first[:, np.where(octant & 1, steps - step, step)]
        real, imag = np.where((octant + 1) & 2, (sines, cosines), (cosines, sines))
        found[start : start + _BLOCK, 0] = np.where((octant + 2) & 4, 0 - real, real)
        found[start : start + _BLOCK, 1] = np.where(octant & 4, imag, 0 - imag)
    return found


def _first_octant(steps: int) -> View:
    """The cosines and sines of 0 to 45 degrees in equal steps. Each angle is a coarse one plus a fine one."""
    count = math.isqrt(steps) + 1
    coarse, (cos_b, sin_b) = (
        _multiples(_PI * count // (4 * steps), count),
        _multiples(_PI // (4 * steps), count),
    )
    found, rows = np.empty((2, count, count)), _BLOCK // count + 1
    for start in range(0, count, rows):
        block = slice(start, start + rows)
        cos_a, sin_a = (_Wide(each.high[block, None], each.low[block, None]) for each in coarse)
        found[0, block] = _rounded_sum(
            _product(cos_a, cos_b), _product(sin_a, _Wide(-sin_b.high, -sin_b.low))
        )
        found[1, block] = _rounded_sum(_product(sin_a, cos_b), _product(cos_a, sin_b))
    return found.reshape(2, -1)


def _multiples(angle: int, count: int) -> tuple[_Wide, _Wide]:
    """The cosines and sines of 0, 1, 2, ... times a fixed-point angle."""
    terms = [_ONE]
    while terms[-1]:
        terms.append((terms[-1] * angle >> _BITS) // len(terms))
    cosine, sine = sum(terms[0::4]) - sum(terms[2::4]), sum(terms[1::4]) - sum(terms[3::4])
    points = [(_ONE, 0)]
    while len(points) < count:
        x, y = points[-1]
        points.append(((x * cosine - y * sine) >> _BITS, (x * sine + y * cosine) >> _BITS))
    xs, ys = zip(*points, strict=True)
    return _widened(xs), _widened(ys)


def _widened(numbers: tuple[int, ...]) -> _Wide:
    highs = [number / _ONE for number in numbers]
    lows = [(number - int(high * _ONE)) / _ONE for number, high in zip(numbers, highs, strict=True)]
    return _Wide(np.array(highs), np.array(lows))


def _halves(x: View) -> tuple[View, View]:
    scaled = x * _SPLITTER
    top = scaled - (scaled - x)
    return top, x - top


def _product(a: _Wide, b: _Wide) -> _Wide:
    """Dekker's, since NumPy has no `fma`."""
    (a_top, a_rest), (b_top, b_rest), high = _halves(a.high), _halves(b.high), a.high * b.high
    error = (a_top * b_top - high) + a_top * b_rest + a_rest * b_top + a_rest * b_rest
    return _Wide(high, error + (a.high * b.low + a.low * b.high))


def _rounded_sum(a: _Wide, b: _Wide) -> View:
    total = a.high + b.high
    from_b = total - a.high
    error = (a.high - (total - from_b)) + (b.high - from_b)
    rounded: View = total + (error + (a.low + b.low))
    return rounded
