"""Window functions, `sinc`, and the frequencies of a Fourier transform."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from samebits.tape.ir.symbolic import Symbolic, larger
from samebits.tracing.core import extents
from samebits.tracing.core.registry import rule
from samebits.tracing.core.tracer import Axes, Operand, Tracer, as_integer, integers, lift, python_int
from samebits.tracing.rules.arrays.creation import arange, asarray, full
from samebits.tracing.rules.arrays.movement import roll
from samebits.tracing.rules.elementwise import choose

# Each takes the positions -span, 2 - span, ..., span.
_WINDOWS: dict[Any, Callable[[Any, float], Any]] = {
    np.bartlett: lambda at, span: 1 - abs(at) / span,
    np.hanning: lambda at, span: 0.5 + 0.5 * np.cos(math.pi * at / span),
    np.hamming: lambda at, span: 0.54 + 0.46 * np.cos(math.pi * at / span),
    np.blackman: lambda at, span: (
        0.42 + 0.5 * np.cos(math.pi * at / span) + 0.08 * np.cos(math.tau * at / span)
    ),
}


def _window(heights: Callable[[Any, float], Any], /, M: Any) -> Any:
    if type(M) is Tracer and M.type.is_integer and type(count := as_integer(M)) is Symbolic:
        span = python_int(count - 1).astype(float)
        return choose(span == 0, 1.0, heights(2 * arange(count) - span, span))
    length = float(M)
    if length <= 1:
        return full(int(length == 1), 1.0)
    return heights(arange(1 - length, length, 2), length - 1)


for _function, _heights in _WINDOWS.items():
    rule(_function)(partial(_window, _heights))


@rule(np.sinc)
def _sinc(x: Operand) -> Any:
    angle = math.pi * asarray(x)
    series = 1 - (square := angle * angle) * (1 / 6 - square / 120)  # which has the derivatives at zero
    heights = choose(angle == 0, series, np.sin(angle) / angle)
    return heights if heights.ndim else heights[()]


def _sample_count(n: Any) -> int:
    if extents.is_shorter(count := as_integer(n), 1):
        raise ValueError(f"a transform needs at least one sample, not {n}")
    return larger(count, 1)


@rule(np.fft.fftfreq)
def _fftfreq(n: Any, d: Operand = 1.0, device: object = None) -> Any:
    count = _sample_count(n)
    turns = arange(count)
    return choose(turns < (count + 1) // 2, turns, turns - count) * (1.0 / (n * d))


@rule(np.fft.rfftfreq)
def _rfftfreq(n: Any, d: Any = 1.0, device: object = None) -> Any:
    return arange(_sample_count(n) // 2 + 1) * (1.0 / (n * d))


def _shift_by_half(direction: int, /, x: Operand, axes: Axes = None) -> Tracer:
    x = lift(x)
    axes = tuple(range(x.ndim)) if axes is None else integers(axes)
    return roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes)


rule(np.fft.fftshift)(partial(_shift_by_half, 1))
rule(np.fft.ifftshift)(partial(_shift_by_half, -1))
