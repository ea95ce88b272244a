"""Window functions, `sinc`, and the frequencies of a Fourier transform."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from samebits.tracing.core.registry import rule
from samebits.tracing.core.tracer import Axes, Operand, Tracer, integers, lift
from samebits.tracing.rules.creation import arange, asarray, full
from samebits.tracing.rules.elementwise import choose
from samebits.tracing.rules.movement import concatenate, roll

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
    length = float(M)
    if length <= 1:
        return full(int(length == 1), 1.0)
    return heights(arange(1 - length, length, 2), length - 1)


for _function, _heights in _WINDOWS.items():
    rule(_function)(partial(_window, _heights))


@rule(np.sinc)
def _sinc(x: Operand) -> Any:
    angle = math.pi * asarray(x)
    heights = choose(angle == 0, 1, np.sin(angle) / angle)
    return heights if heights.ndim else heights[()]


def _sample_count(n: Any) -> int:
    if operator.index(n) < 1:
        raise ValueError(f"a transform needs at least one sample, not {n}")
    return operator.index(n)


@rule(np.fft.fftfreq)
def _fftfreq(n: Any, d: Operand = 1.0, device: object = None) -> Any:
    count = _sample_count(n)
    return concatenate([arange((count + 1) // 2), arange(-(count // 2), 0)]) * (1.0 / (n * d))


@rule(np.fft.rfftfreq)
def _rfftfreq(n: Any, d: Any = 1.0, device: object = None) -> Any:
    return arange(_sample_count(n) // 2 + 1) * (1.0 / (n * d))


def _shift_by_half(direction: int, /, x: Operand, axes: Axes = None) -> Tracer:
    x = lift(x)
    axes = tuple(range(x.ndim)) if axes is None else integers(axes)
    return roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes)


rule(np.fft.fftshift)(partial(_shift_by_half, 1))
rule(np.fft.ifftshift)(partial(_shift_by_half, -1))
