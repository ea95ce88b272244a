"""The linear filters of `scipy.ndimage`. Each pass sums in f64, and is stored in the output's type."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from samebits.tape.ir.symbolic import is_static, larger
from samebits.tracing.core import extents
from samebits.tracing.core.registry import rule
from samebits.tracing.core.tracer import ArrayLike, Axes, Operand, as_integer, lift, python_int
from samebits.tracing.rules.arrays.creation import arange, asarray
from samebits.tracing.rules.checks import folded
from samebits.tracing.rules.elementwise import choose, deliver
from samebits.tracing.rules.signal.convolutions import window_sums, windows_of

# What `np.pad` calls each mode.
_MODES = {
    **dict.fromkeys(("reflect", "grid-mirror"), "symmetric"),
    **dict.fromkeys(("constant", "grid-constant"), "constant"),
    **dict.fromkeys(("wrap", "grid-wrap"), "wrap"),
    "nearest": "edge",
    "mirror": "reflect",
}
_LEAST_WEIGHT = 2.0**-52  # SciPy passes over smaller ones, so that a NaN under a zero does not spread
_LEAST_SIGMA = 1e-15


def _wide(x: Operand) -> Any:
    return lift(x).astype(complex if lift(x).type.is_complex else float)


def _margins(shape: Sequence[int], origins: Sequence[int]) -> list[tuple[int, int]]:
    margins = [(k // 2 + origin, (k - 1) // 2 - origin) for k, origin in zip(shape, origins, strict=True)]
    if any(min(pair) < 0 for pair in margins):
        raise ValueError(f"a filter of shape {tuple(shape)} is empty, or its origin lies outside it")
    return margins


def _windows(x: Any, margins: Sequence[tuple[int, int]], mode: Any, cval: Any) -> Any:
    if not isinstance(mode, str) or mode not in _MODES:
        raise ValueError(f"mode={mode!r} is none of {', '.join(map(repr, _MODES))}")
    shape = [before + 1 + after for before, after in margins]
    if is_static(x.shape) and not x.size:
        return np.broadcast_to(_wide(x)[(..., *[None] * x.ndim)], (*x.shape, *shape))
    return windows_of(_wide(x), shape, margins, _MODES[mode], cval)


def _output_type(x: Any, output: Any, is_complex: bool = False) -> np.dtype[Any]:
    if output is not None:
        return lift(output).dtype if isinstance(output, ArrayLike) else np.dtype(output)
    return np.promote_types(x.dtype, np.complex64) if is_complex else x.dtype


def _stored(values: Any, dtype: np.dtype[Any]) -> Any:
    """An integer is truncated, and then wraps."""
    return (values.astype(int) if dtype.kind in "biu" else values).astype(dtype)


def _delivered(values: Any, x: Any, output: Any) -> Any:
    made = (
        _stored(values, _output_type(x, output, values.type.is_complex))
        if values.type.part.is_float
        else values
    )
    return asarray(deliver(made.node, output if isinstance(output, ArrayLike) else None))


def _for_each(option: Any, axes: Sequence[int]) -> list[Any]:
    is_one = isinstance(option, str) or not (isinstance(option, tuple | list) or np.ndim(option))
    if not is_one and len(option) != len(axes):
        raise ValueError(f"an option has {len(option)} items, but the filter has {len(axes)} axes")
    return [option] * len(axes) if is_one else list(option)


def _axes_of(x: Any, axes: Axes) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axes is None else normalize_axis_tuple(axes, x.ndim)


def _spread(values: Sequence[int], axes: Sequence[int], ndim: int, otherwise: int) -> list[int]:
    given = dict(zip(axes, map(operator.index, values), strict=True))
    return [given.get(axis, otherwise) for axis in range(ndim)]


def _weighted(
    x: Any,
    weights: Any,
    axes: Sequence[int],
    origin: Any,
    mode: Any,
    cval: Any,
    *,
    flips: bool,
    skips: bool = False,
) -> Any:
    """A convolution if it `flips`, and else a correlation."""
    if weights.ndim != len(axes):
        raise ValueError(f"the weights have {weights.ndim} axes, but the filter has {len(axes)}")
    shape = _spread(weights.shape, sorted(axes), x.ndim, 1)
    origins = _spread(_for_each(origin, axes), axes, x.ndim, 0)
    if flips:
        origins = [-origin - (k + 1) % 2 for k, origin in zip(shape, origins, strict=True)]
    weights = folded((np.flip(_wide(weights)) if flips else _wide(weights).conj()).reshape(shape))
    terms = _windows(x, _margins(shape, origins), mode, cval) * weights
    if skips:
        terms = choose(abs(weights) > _LEAST_WEIGHT, terms, 0)._with_derivative_of(terms)
    return window_sums(terms, x.ndim)


def _filter(
    flips: bool,
    /,
    input: Operand,
    weights: Operand,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Axes = None,
) -> Any:
    x = lift(input)
    return _delivered(
        _weighted(x, lift(weights), _axes_of(x, axes), origin, mode, cval, flips=flips, skips=True), x, output
    )


def _filter1d(
    flips: bool,
    /,
    input: Operand,
    weights: Operand,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    x = lift(input)
    axes = [normalize_axis_index(axis, x.ndim)]
    return _delivered(_weighted(x, lift(weights), axes, origin, mode, cval, flips=flips), x, output)


for _name, _flips in (("correlate", False), ("convolve", True)):
    rule(f"`scipy.ndimage.{_name}`")(partial(_filter, _flips))
    rule(f"`scipy.ndimage.{_name}1d`")(partial(_filter1d, _flips))


def _in_turn(x: Any, output: Any, passes: Sequence[Callable[..., Any]]) -> Any:
    made, dtype = x, _output_type(x, output)
    for one_pass in passes:
        made = one_pass(made, output=dtype)
    return _delivered(made.astype(dtype), x, output)


@rule("`scipy.ndimage.laplace`")
def _laplace(
    input: Operand, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Axes = None
) -> Any:
    x = lift(input)
    axes, dtype = _axes_of(x, axes), _output_type(x, output)
    if not axes:
        return _delivered(x.astype(dtype), x, output)
    (first, first_mode), *others = zip(axes, _for_each(mode, axes), strict=True)
    total = _filter1d(False, x, [1, -2, 1], first, output, first_mode, cval)
    for axis, own in others:  # as in SciPy, these read what the first pass stored, if `output` is the input
        total += _filter1d(False, x, [1, -2, 1], axis, dtype, own, cval)
    return total


def _edges(
    middle: int, /, input: Operand, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
) -> Any:
    """A central difference along the axis, which is then smoothed along each of the others."""
    x = lift(input)
    axis, modes = normalize_axis_index(axis, x.ndim), _for_each(mode, range(x.ndim))
    weights = {axis: [-1, 0, 1]} | {each: [1, middle, 1] for each in range(x.ndim) if each != axis}
    passes = [
        partial(_filter1d, False, weights=own, axis=each, mode=modes[each], cval=cval)
        for each, own in weights.items()
    ]
    return _in_turn(x, output, passes)


rule("`scipy.ndimage.prewitt`")(partial(_edges, 1))
rule("`scipy.ndimage.sobel`")(partial(_edges, 2))


@rule("`scipy.ndimage.uniform_filter1d`")
def _uniform1d(
    input: Operand,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    x = lift(input)
    axes = [normalize_axis_index(axis, x.ndim)]
    margins = _margins(_spread([size], axes, x.ndim, 1), _spread([origin], axes, x.ndim, 0))
    return _delivered(window_sums(_windows(x, margins, mode, cval), x.ndim) / size, x, output)


@rule("`scipy.ndimage.uniform_filter`")
def _uniform(
    input: Operand,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Axes = None,
) -> Any:
    axes = _axes_of(lift(input), axes)
    options = zip(axes, *(_for_each(each, axes) for each in (size, mode, origin)), strict=True)
    passes = [
        partial(_uniform1d, size=count, axis=axis, mode=own, cval=cval, origin=shift)
        for axis, count, own, shift in options
        if operator.index(count) > 1
    ]
    return _in_turn(lift(input), output, passes)


def _gaussian_weights(sigma: Any, order: int, radius: int) -> Any:
    """Each derivative is the bell times a polynomial, which these coefficients give from the lowest up."""
    at, slope = (arange(2 * radius + 1) - python_int(radius)).astype(float), -1 / (sigma * sigma)
    bell: Any = np.exp(slope / 2 * at * at)
    terms: list[Any] = [1.0]
    for _ in range(order):
        padded = [0.0, *terms, 0.0, 0.0]
        terms = [(n + 1) * padded[n + 2] + slope * padded[n] for n in range(len(terms) + 1)]
    polynomial = terms.pop()
    while terms:
        polynomial = polynomial * at + terms.pop()
    return choose(sigma > _LEAST_SIGMA, bell / bell.sum() * polynomial, at == 0)


@rule("`scipy.ndimage.gaussian_filter1d`")
def _gaussian1d(
    input: Operand,
    sigma: Any,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: int | None = None,
) -> Any:
    x, sigma = lift(input), lift(sigma).astype(float)
    axis, order = normalize_axis_index(axis, x.ndim), operator.index(order)
    radius = as_integer((truncate * sigma + 0.5).astype(int) if radius is None else radius)
    if order < 0 or extents.is_shorter(radius, 0):
        raise ValueError("the radius and the order of a Gaussian filter must not be negative")
    radius = larger(radius, 0)
    margins = [(radius, radius) if each == axis else (0, 0) for each in range(x.ndim)]
    weights = folded(_gaussian_weights(sigma, order, radius)[::-1])
    terms = _windows(x, margins, mode, cval) * weights[(..., *[None] * (x.ndim - 1 - axis))]
    return _delivered(window_sums(terms, x.ndim), x, output)


@rule("`scipy.ndimage.gaussian_filter`")
def _gaussian(
    input: Operand,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
    axes: Axes = None,
) -> Any:
    axes = _axes_of(lift(input), axes)
    options = zip(axes, *(_for_each(each, axes) for each in (sigma, order, mode, radius)), strict=True)
    passes = [
        partial(
            _gaussian1d, sigma=width, axis=axis, order=n, mode=own, cval=cval, truncate=truncate, radius=reach
        )
        for axis, width, n, own, reach in options
        if isinstance(width, ArrayLike) or width > _LEAST_SIGMA
    ]
    return _in_turn(lift(input), output, passes)
