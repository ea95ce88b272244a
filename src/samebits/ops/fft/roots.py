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


class _Wide(NamedTuple):
    """Numbers as unevaluated sums of two f64."""

    high: View
    low: View


def roots(turns: View, order: int) -> View:
    """The two parts of exp(-2 pi i turns / order), along a new last axis. Zeros are positive."""
    common = math.gcd(order, 8)
    steps = order // common
    octant, step = np.divmod(turns % order * (8 // common), steps)
    step = np.where(octant & 1, steps - step, step)
    cosines, sines = (table[step] for table in _first_octant(steps))
    is_steep = (octant + 1) & 2 != 0
    real, imag = np.where(is_steep, sines, cosines), np.where(is_steep, cosines, sines)
    return np.stack([np.where((octant + 2) & 4, 0 - real, real), np.where(octant & 4, imag, 0 - imag)], -1)


def _first_octant(steps: int) -> tuple[View, View]:
    """The cosines and sines of 0 to 45 degrees in equal steps. Each angle is a coarse one plus a fine one."""
    fine = math.isqrt(steps) + 1
    cos_a, sin_a = _multiples(_PI * fine // (4 * steps), (fine, 1))
    cos_b, sin_b = _multiples(_PI // (4 * steps), (1, fine))
    cosines = _rounded_sum(_product(cos_a, cos_b), _product(sin_a, _Wide(-sin_b.high, -sin_b.low)))
    return cosines.ravel(), _rounded_sum(_product(sin_a, cos_b), _product(cos_a, sin_b)).ravel()


def _multiples(angle: int, shape: tuple[int, int]) -> tuple[_Wide, _Wide]:
    """The cosines and sines of 0, 1, 2, ... times a fixed-point angle."""
    terms = [_ONE]
    while terms[-1]:
        terms.append((terms[-1] * angle >> _BITS) // len(terms))
    cosine, sine = sum(terms[0::4]) - sum(terms[2::4]), sum(terms[1::4]) - sum(terms[3::4])
    points = [(_ONE, 0)]
    while len(points) < math.prod(shape):
        x, y = points[-1]
        points.append(((x * cosine - y * sine) >> _BITS, (x * sine + y * cosine) >> _BITS))
    xs, ys = zip(*points, strict=True)
    return _widened(xs, shape), _widened(ys, shape)


def _widened(numbers: tuple[int, ...], shape: tuple[int, int]) -> _Wide:
    highs = [number / _ONE for number in numbers]
    lows = [(number - int(high * _ONE)) / _ONE for number, high in zip(numbers, highs, strict=True)]
    return _Wide(np.reshape(highs, shape), np.reshape(lows, shape))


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
