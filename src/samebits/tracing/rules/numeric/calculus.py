"""Differences and integrals of samples. The order of each formula's operations fixes its bits."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from samebits.tracing.core import extents
from samebits.tracing.core.registry import rule
from samebits.tracing.core.state import Known, current
from samebits.tracing.core.tracer import Axes, Operand, Tracer, lift
from samebits.tracing.rules.arrays.creation import array, asarray, full, full_like
from samebits.tracing.rules.arrays.movement import concatenate
from samebits.tracing.rules.arrays.shapes import along, moveaxis, ravel
from samebits.tracing.rules.elementwise import NO_VALUE, choose, result_type


def _neighbours(a: Operand, axis: int) -> tuple[Any, Any]:
    """All samples but the last, and all but the first."""
    return along(a, axis, slice(None, -1)), along(a, axis, slice(1, None))


@rule(np.diff)
def diff(a: Operand, n: int = 1, axis: int = -1, prepend: Any = NO_VALUE, append: Any = NO_VALUE) -> Any:
    if operator.index(n) < 0:
        raise ValueError(f"the order of a difference cannot be negative, but it is {n}")
    if not n:
        return a
    a = asarray(a)
    axis = normalize_axis_index(axis, a.ndim)
    if prepend is not NO_VALUE or append is not NO_VALUE:
        border = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = [lift(part) for part in (prepend, a, append) if part is not NO_VALUE]
        a = concatenate([part if part.ndim else full(border, part) for part in parts], axis)
    for _ in range(n):
        earlier, later = _neighbours(a, axis)
        a = later != earlier if a.dtype == bool else later - earlier
    return a


@rule(np.ediff1d)
def _ediff1d(ary: Operand, to_end: Any = None, to_begin: Any = None) -> Tracer:
    earlier, later = _neighbours(ravel(lift(ary)), 0)
    parts = [part for part in (to_begin, later - earlier, to_end) if part is not None]
    return concatenate([ravel(lift(part)) for part in parts], dtype=later.dtype)


def _weighted(weights: tuple[Any, Any, Any], first: Operand, second: Operand, third: Operand) -> Any:
    return weights[0] * first + weights[1] * second + weights[2] * third


def _even_slopes(y: Tracer, h: Any, edge_order: int) -> tuple[Any, Any, Any]:
    """Along the last axis: at the samples inside, at the first, and at the last."""
    inside = (y[..., 2:] - y[..., :-2]) / (2.0 * h)
    if edge_order == 1:
        return inside, (y[..., 1] - y[..., 0]) / h, (y[..., -1] - y[..., -2]) / h
    first = _weighted((-1.5 / h, 2.0 / h, -0.5 / h), y[..., 0], y[..., 1], y[..., 2])
    last = _weighted((0.5 / h, -2.0 / h, 1.5 / h), y[..., -3], y[..., -2], y[..., -1])
    return inside, first, last


def _uneven_slopes(y: Tracer, gaps: Tracer, edge_order: int) -> tuple[Any, Any, Any]:
    """The slopes of the parabola through three samples, which lie `p` and `q` apart."""
    p, q = gaps[:-1], gaps[1:]
    weights = -q / (p * (p + q)), (q - p) / (p * q), p / (q * (p + q))
    inside = _weighted(weights, y[..., :-2], y[..., 1:-1], y[..., 2:])
    if edge_order == 1:
        return inside, (y[..., 1] - y[..., 0]) / gaps[0], (y[..., -1] - y[..., -2]) / gaps[-1]
    p, q = gaps[0], gaps[1]
    weights = -(2.0 * p + q) / (p * (p + q)), (p + q) / (p * q), -p / (q * (p + q))
    first = _weighted(weights, y[..., 0], y[..., 1], y[..., 2])
    p, q = gaps[-2], gaps[-1]
    weights = q / (p * (p + q)), -(p + q) / (p * q), (2.0 * q + p) / (q * (p + q))
    return inside, first, _weighted(weights, y[..., -3], y[..., -2], y[..., -1])


def _derivative(f: Any, axis: int, spacing: Any, edge_order: int) -> Any:
    """`spacing` is one distance, or the samples' positions."""
    if extents.is_shorter(f.shape[axis], edge_order + 1):
        raise ValueError(f"a gradient needs more than {edge_order} samples along axis {axis}")

    def assembled(slopes: Any, gaps: Any) -> Any:
        made = full_like(f, 0, f.dtype if f.dtype.kind in "fc" else float)
        line = moveaxis(made, axis, -1)
        line[..., 1:-1], line[..., 0], line[..., -1] = slopes(moveaxis(f, axis, -1), gaps, edge_order)
        return made

    positions = lift(spacing)
    if not positions.ndim:
        return assembled(_even_slopes, spacing)
    if extents.differ(positions.shape, (f.shape[axis],)):
        raise ValueError(f"positions of shape {positions.shape} do not fit an axis of size {f.shape[axis]}")
    gaps = diff(positions.astype(float) if positions.type.is_integer else positions)
    is_even = (gaps == gaps[0]).all()
    if current().when_known(is_even.node) is Known.AT_RUN_TIME:
        even, uneven = assembled(_even_slopes, gaps[0]), assembled(_uneven_slopes, gaps)
        return choose(is_even, even, uneven)._with_derivative_of(uneven)  # each position may move alone
    return assembled(_even_slopes, gaps[0]) if is_even else assembled(_uneven_slopes, gaps)


@rule(np.gradient)
def _gradient(f: Operand, *spacings: Any, axis: Axes = None, edge_order: int = 1) -> Any:
    f = lift(f)
    f = f.astype(float) if f.type.is_integer else f
    axes = normalize_axis_tuple(range(f.ndim) if axis is None else axis, f.ndim)
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order must be 1 or 2, not {edge_order!r}")
    if not spacings or (len(spacings) == 1 and not lift(spacings[0]).ndim):
        spacings = (spacings or (1.0,)) * len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"np.gradient got {len(spacings)} spacings for {len(axes)} axes")
    slopes = tuple(_derivative(f, *pair, edge_order) for pair in zip(axes, spacings, strict=True))
    return slopes[0] if len(slopes) == 1 else slopes


def _trapezoids(y: Operand, x: Operand | None, dx: Operand, axis: int) -> Any:
    y = asarray(y)
    axis_of_y = normalize_axis_index(axis, y.ndim)
    if x is not None and (x := asarray(x)).ndim == 1:
        dx = diff(x)[(..., *(None,) * (y.ndim - 1 - axis_of_y))]
    elif x is not None:
        dx = diff(x, axis=axis)
    earlier, later = _neighbours(y, axis_of_y)
    return dx * (later + earlier) / 2.0


@rule(np.trapezoid, "`scipy.integrate.trapezoid`")
def _trapezoid(y: Operand, x: Operand | None = None, dx: Operand = 1.0, axis: int = -1) -> Any:
    return _trapezoids(y, x, dx, axis).sum(axis)


@rule("`scipy.integrate.cumulative_trapezoid`")
def _cumulative_trapezoid(
    y: Operand, x: Operand | None = None, dx: Operand = 1.0, axis: int = -1, initial: Any = None
) -> Any:
    if extents.is_shorter(lift(y).shape[axis], 1):
        raise ValueError("a cumulative integral needs at least one point along its axis")
    if initial is not None and initial != 0:
        raise ValueError("`initial` must be None or 0")
    totals = np.cumsum(_trapezoids(y, x, dx, axis), axis)
    widths = [(int(each == axis % totals.ndim), 0) for each in range(totals.ndim)]
    return totals if initial is None else np.pad(totals, widths)


@rule(np.unwrap)
def _unwrap(p: Operand, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    p = lift(p)
    jumps = diff(p, axis=axis)
    dtype = result_type(jumps, period)
    is_whole = dtype.kind in "iu"
    half = period // 2 if is_whole else period / 2
    shortest = (jumps - -half) % period + -half
    # A jump of half a period keeps its direction. An odd period of integers has no such jump.
    is_tie = (shortest == -half) & (jumps > 0) & (period % 2 == 0 if is_whole else True)
    corrections = choose(is_tie, half, shortest) - jumps
    corrections = choose(abs(jumps) < (period / 2 if discont is None else discont), 0, corrections)
    unwrapped = array(p, dtype)
    along(unwrapped, axis, slice(1, None))[...] = along(p, axis, slice(1, None)) + corrections.cumsum(axis)
    return unwrapped
