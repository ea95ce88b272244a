"""Sums that are exact, and rounded once."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from samebits.backends.capabilities import SIMD_WORKERS
from samebits.ir.types import BF16
from samebits.ops.calls import Call
from samebits.ops.fold.kernels import exact as kernels
from samebits.ops.fold.lines import Shape, lines_of
from samebits.ops.fold.reductions import Axes, reduced
from samebits.ops.replay import replayed
from samebits.runtime.devices import DeviceLike
from samebits.runtime.views import View, as_parts, element_type

_CPU_THREADS = 1024
_LANES = 16  # that share a line
_LEAST_TURNS, _MOST_TURNS = 64, 1 << 30  # the terms for a thread
_CPU_TILE_ROWS = 32  # of lines side by side: a core prefetches only so many rows at once


@replayed
def fsum(
    x: Any, axis: Axes = None, out: Any = None, keepdims: bool = False, *, device: DeviceLike = None
) -> Any:
    """The exact sum, rounded once to the type of `x`, or to f64 for integers. An exact zero is +0.

    >>> x = np.array([1e100, 1.0, -1e100])
    >>> print(sb.ops.fsum(x), np.sum(x))
    1.0 0.0
    """
    call = Call("fsum", device, out, x=x)
    (x,) = call.inputs
    axes = call.axes(axis, x.ndim)
    result, target = reduced(
        call, x.shape, axes, keepdims, np.dtype(np.float64) if x.dtype.kind in "biu" else x.dtype
    )
    x, target = as_parts(x), as_parts(target)
    if x.size:
        accumulate(call, target, lambda cells: add_lines(call, x, axes, cells))
    else:
        call.fill(target, 0)
    return call.finish(result)


def add_lines(call: Call, x: View, axes: Shape, cells: View, *, adds_are_slow: bool = False) -> None:
    """Add `x`, which is not empty, along `axes` to `cells`, by one launch of exact atomic adds."""
    lines = lines_of(call.execution, (x,), axes, any_order=True, result=cells)
    count = math.prod(lines.kept)
    lanes = 1 if lines.side_by_side else _LANES
    width = lines.kept[-1] if lines.side_by_side else lanes
    if call.execution is not SIMD_WORKERS:
        # Each thread ends by waiting for its atomics, so one wave is best. Registers halve its usual size.
        chunks = max(call.capabilities.saturating_threads // 2 // (count * lanes), 1)
        turns = max(-(-lines.length // (chunks * lanes)), _LEAST_TURNS)
    elif width > _LANES and not adds_are_slow:
        turns = _CPU_TILE_ROWS
    else:
        turns = max(x.size // _CPU_THREADS, _LEAST_TURNS)
    span = lanes * min(turns, _MOST_TURNS)
    threads = (count * lanes // width * -(-lines.length // span), width)
    args = (lines.of(x), lines.of_result(cells), lines.length, span, lanes, lines.side_by_side)
    call.launch(kernels.add_exactly, *args, threads=threads)


def accumulate(call: Call, target: View, add_to: Callable[[View], None]) -> None:
    """Fill a C-contiguous target with the sums that `add_to` makes by `atomic_add`, in cells of its shape."""
    type_ = element_type(target.dtype)
    if type_.size >= 4:
        call.fill(target, 0)
        add_to(target)
        return
    # A sum of f16s that f64 would round is far past the largest f16.
    cells = call.zeros(target.shape, np.float64 if type_.is_float else np.int64)
    add_to(cells)
    if type_ is not BF16:
        call.copy(target, cells)
        return
    sums, errors = cells.reshape(-1), call.scratch(cells.size, cells.dtype)
    call.launch(kernels.negate, sums, errors, threads=cells.size)
    add_to(errors.reshape(cells.shape))
    call.launch(kernels.round_once, sums, errors, target.reshape(-1), threads=cells.size)
