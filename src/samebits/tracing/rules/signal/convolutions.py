"""The convolutions of `scipy.signal`, and the weighted sums of windows that all filters are."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from samebits.tracing.core.registry import rule
from samebits.tracing.core.tracer import Operand, lift

_MODES = "full", "same", "valid"
_BOUNDARIES = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}
_MOST_DIRECT_TERMS = 256  # in each sum, for method="auto"


def windows_of(x: Any, shape: Sequence[int], margins: Sequence[tuple[int, int]], mode: str, fill: Any) -> Any:
    """With the axes of `x`, and then those of a window. `mode` is that of `np.pad`."""
    options = {"constant_values": fill} if mode == "constant" else {}
    padded: Any = x
    for axis, (before, after) in enumerate(margins):
        widths = [(before, after) if each == axis else (0, 0) for each in range(x.ndim)]
        whole, inner = np.pad(padded, widths, mode, **options), padded  # type: ignore[call-overload]
        # Only the margins should pay for the arithmetic of their indices.
        ends = slice(before), slice(before + x.shape[axis], None)
        first, last = (whole[(*[slice(None)] * axis, end)] for end in ends)
        padded = np.concatenate([first, inner, last], axis) if mode in ("reflect", "symmetric") else whole
    return np.lib.stride_tricks.sliding_window_view(padded, tuple(shape))


def window_sums(terms: Any, ndim: int) -> Any:
    """The tree over each window's elements, in C order."""
    return terms.sum(tuple(range(terms.ndim - ndim, terms.ndim)), terms.dtype)


def _operands(in1: Operand, in2: Operand, mode: str) -> tuple[Any, Any]:
    if mode not in _MODES:
        raise ValueError(f"mode={mode!r} is none of {', '.join(map(repr, _MODES))}")
    if lift(in1).ndim != lift(in2).ndim:
        raise ValueError("the two arrays of a convolution must have as many axes")
    return lift(in1), lift(in2)


def _kept(first: Sequence[int], second: Sequence[int], mode: str) -> list[range]:
    """The part of the full convolution that the mode asks for, along each axis."""
    pairs = list(zip(first, second, strict=True))
    if mode == "full":
        return [range(n + k - 1) for n, k in pairs]
    if mode == "same":
        return [range((k - 1) // 2, (k - 1) // 2 + n) for n, k in pairs]
    if any(n < k for n, k in pairs) and any(n > k for n, k in pairs):
        raise ValueError(
            "for mode='valid', one array must be at least as large as the other along every axis"
        )
    return [range(min(pair) - 1, max(pair)) for pair in pairs]


def _directly(x: Any, weights: Any, kept: Sequence[range], mode: str = "constant", fill: Any = 0) -> Any:
    dtype = np.result_type(x.dtype, weights.dtype)
    margins = [
        (k - 1 - part.start, part.stop - n) for n, k, part in zip(x.shape, weights.shape, kept, strict=True)
    ]
    inner = x[
        tuple(
            slice(max(-before, 0), n + min(after, 0))
            for n, (before, after) in zip(x.shape, margins, strict=True)
        )
    ]
    margins = [(max(before, 0), max(after, 0)) for before, after in margins]
    windows = windows_of(inner.astype(dtype), weights.shape, margins, mode, fill)
    return window_sums(windows * np.flip(weights), x.ndim)


def _smooth_length(least: int) -> int:
    """The first with no prime factor above 5."""
    least = operator.index(least)
    return next(n for n in itertools.count(least) if 30 ** n.bit_length() % n == 0)


@rule("`scipy.signal.fftconvolve`", "`scipy.signal.oaconvolve`")
def _by_transforms(in1: Operand, in2: Operand, mode: str = "full", axes: Any = None) -> Any:
    a, b = _operands(in1, in2, mode)
    if not a.ndim:
        return a * b
    if 0 in (*a.shape, *b.shape):
        return lift(np.zeros(0))
    axes = range(a.ndim) if axes is None else normalize_axis_tuple(axes, a.ndim)
    axes = [axis for axis in sorted(axes) if a.shape[axis] != 1 and b.shape[axis] != 1]
    first, second = ([each.shape[axis] for axis in axes] for each in (a, b))
    lengths = [_smooth_length(n + k - 1) for n, k in zip(first, second, strict=True)]
    is_real = not (a.type.is_complex or b.type.is_complex)
    there: Any
    there, back = (np.fft.rfftn, np.fft.irfftn) if is_real else (np.fft.fftn, np.fft.ifftn)
    full = back(there(a, lengths, axes) * there(b, lengths, axes), lengths, axes) if axes else a * b
    kept = dict(zip(axes, _kept(first, second, mode), strict=True))
    for axis in set(range(a.ndim)) - set(axes):  # these are broadcast
        extent = a.shape[axis] if mode == "same" else full.shape[axis]
        kept[axis] = range(start := (full.shape[axis] - extent) // 2, start + extent)
    return full[tuple(slice(kept[axis].start, kept[axis].stop) for axis in range(a.ndim))].copy()


@rule("`scipy.signal.convolve`")
def _convolve(in1: Operand, in2: Operand, mode: str = "full", method: str = "auto") -> Any:
    a, b = _operands(in1, in2, mode)
    if method not in ("auto", "direct", "fft"):
        raise ValueError(f"method={method!r} is none of 'auto', 'direct' and 'fft'")
    if not a.ndim:
        return a * b
    if 0 in (*a.shape, *b.shape):
        raise ValueError("an empty array has no convolution")
    kept, dtype = _kept(a.shape, b.shape, mode), np.result_type(a.dtype, b.dtype)
    is_long = min(a.size, b.size, math.prod(map(len, kept))) > _MOST_DIRECT_TERMS
    if dtype.kind in "fc" and (method == "fft" or (method == "auto" and is_long)):
        return _by_transforms(a, b, mode).astype(dtype)
    if a.ndim == 1 and (mode != "same" or a.size >= b.size):  # as in SciPy, no NaN spreads to the padding
        return np.convolve(a, b, mode)  # type: ignore[call-overload]
    return _directly(a, b, kept) if a.size >= b.size else _directly(b, a, kept)


@rule("`scipy.signal.correlate`")
def _correlate(in1: Operand, in2: Operand, mode: str = "full", method: str = "auto") -> Any:
    reverse: Any = np.flip(lift(in2))
    return _convolve(in1, reverse.conj() if reverse.type.is_complex else reverse, mode, method)


@rule("`scipy.signal.convolve2d`")
def _convolve2d(
    in1: Operand, in2: Operand, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    a, b = _operands(in1, in2, mode)
    if a.ndim != 2 or 0 in (*a.shape, *b.shape):
        raise ValueError("convolve2d takes two arrays of two axes, which are not empty")
    if boundary not in _BOUNDARIES:
        raise ValueError(f"boundary={boundary!r} is none of {', '.join(map(repr, _BOUNDARIES))}")
    kept = _kept(a.shape, b.shape, mode)
    if mode == "valid" and a.size < b.size:
        a, b = b, a
    return _directly(a, b, kept, _BOUNDARIES[boundary], fillvalue)
