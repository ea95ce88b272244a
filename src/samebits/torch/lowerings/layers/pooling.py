"""Pooling. A gradient is a sum over the windows that hold each element, so nothing is scattered."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from samebits.ir.types import I32, I64
from samebits.torch.lowerings.core.axes import filled, in_range, iota, positions, reshaped
from samebits.torch.lowerings.core.promotion import Tensor, cast, widened
from samebits.torch.lowerings.layers import windows
from samebits.torch.lowerings.layers.windows import Adaptive, Sliding, Taps
from samebits.torch.lowerings.table import aten, lowers
from samebits.torch.lowerings.tensors.indexing import scattered

Axes = Sequence[Sliding | Adaptive]
Sizes = Sequence[int]


def _flat(places: Sequence[Tensor], axes: Axes) -> Tensor:
    """Positions in one channel of the input, in C order."""
    type_ = I32 if prod(axis.extent for axis in axes) < I32.highest else I64
    flat = 0
    for place, axis in zip(windows.crossed(places), axes, strict=True):
        flat = flat * axis.extent + place
    return cast(flat, type_)


def _maximum(x: Tensor, axes: Axes) -> tuple[Tensor, Tensor]:
    """With the position of the first NaN, or else of the first maximum."""
    members, taps = [axis.members() for axis in axes], tuple(range(-len(axes), 0))
    values, is_real = windows.elements(x := widened(x), members)
    best = np.where(is_real, values, -np.inf if x.type.is_float else x.type.lowest).max(taps, keepdims=True)
    flat = _flat([each.sources for each in members], axes)
    wins = is_real & ((values == best) | (values != values))
    return best.squeeze(taps), np.where(wins, flat, flat.type.highest).min(taps)


def _maximum_backward(grad: Tensor, indices: Tensor, axes: Axes) -> Tensor:
    owners = [axis.owners() for axis in axes]
    (terms, is_real), (winners, _) = (windows.elements(each, owners) for each in (widened(grad), indices))
    own = _flat([iota(axis.extent, 1) for axis in axes], axes)
    return windows.masked_sum(terms, is_real & (cast(winners, own.type) == own), len(axes))


def _sums(x: Tensor, taps: Sequence[Taps]) -> Tensor:
    return windows.masked_sum(*windows.elements(x, taps), len(taps))


def _counts(is_counted: Sequence[Tensor]) -> Tensor:
    """Of each window, from which of its taps count along each axis."""
    count = 1
    for after, table in enumerate(reversed(is_counted)):
        count = count * table.sum(1).reshape(len(table), *(1,) * after)
    return count


def _divisors(axes: Sequence[Sliding], ceil_mode: bool, counts_padding: bool, override: int | None) -> Tensor:
    if override or (counts_padding and not ceil_mode):
        return override or prod(axis.size for axis in axes)
    if counts_padding:
        return _counts([axis.places() < axis.extent + 2 * axis.padding for axis in axes])
    return _counts([axis.members().is_real for axis in axes])


def _divided(x: Tensor, divisors: Tensor) -> Tensor:
    divisors = cast(divisors, x.type)
    return x / divisors if x.type.is_float else np.sign(x) * (abs(x) // divisors)


def max_pool(
    rank: int,
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    ceil_mode: bool = False,
) -> tuple[Tensor, Tensor]:
    return _maximum(x, windows.sliding(x.shape[-rank:], kernel_size, stride, padding, dilation, ceil_mode))


def max_pool_backward(
    rank: int,
    grad: Tensor,
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
    indices: Tensor,
) -> Tensor:
    axes = windows.sliding(x.shape[-rank:], kernel_size, stride, padding, dilation, ceil_mode)
    return _maximum_backward(grad, indices, axes)


def avg_pool(
    rank: int,
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    axes = windows.sliding(x.shape[-rank:], kernel_size, stride, padding, ceil_mode=ceil_mode)
    sums = _sums(widened(x), [axis.members() for axis in axes])
    return _divided(sums, _divisors(axes, ceil_mode, count_include_pad, divisor_override))


def avg_pool_backward(
    rank: int,
    grad: Tensor,
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Tensor:
    axes = windows.sliding(x.shape[-rank:], kernel_size, stride, padding, ceil_mode=ceil_mode)
    shares = _divided(widened(grad), _divisors(axes, ceil_mode, count_include_pad, divisor_override))
    return _sums(shares, [axis.owners() for axis in axes])


def _adaptive(rank: int, x: Tensor, numbers: Sizes) -> list[Adaptive]:
    return list(map(Adaptive, x.shape[-rank:], windows.for_each_axis(numbers, rank)))


def adaptive_max_pool(rank: int, x: Tensor, output_size: Sizes) -> tuple[Tensor, Tensor]:
    return _maximum(x, _adaptive(rank, x, output_size))


def adaptive_max_pool_backward(rank: int, grad: Tensor, x: Tensor, indices: Tensor) -> Tensor:
    return _maximum_backward(grad, indices, _adaptive(rank, x, grad.shape[-rank:]))


def adaptive_avg_pool(rank: int, x: Tensor, output_size: Sizes) -> Tensor:
    members = [axis.members() for axis in _adaptive(rank, x, output_size)]
    return _divided(_sums(widened(x), members), _counts([each.is_real for each in members]))


def adaptive_avg_pool_backward(rank: int, grad: Tensor, x: Tensor) -> Tensor:
    axes = _adaptive(rank, x, grad.shape[-rank:])
    shares = _divided(widened(grad), _counts([axis.members().is_real for axis in axes]))
    return _sums(shares, [axis.owners() for axis in axes])


_NAMES: dict[str, Sequence[Callable[..., Any]]] = {
    "max_pool{}d_with_indices": (max_pool, max_pool_backward),
    "avg_pool{}d": (avg_pool, avg_pool_backward),
    "adaptive_max_pool{}d": (adaptive_max_pool, adaptive_max_pool_backward),
    "_adaptive_avg_pool{}d": (adaptive_avg_pool, adaptive_avg_pool_backward),
}
for _name, _functions in _NAMES.items():
    for _suffix, _function in zip(("", "_backward"), _functions, strict=True):
        for _rank in (2, 3):
            lowers(getattr(aten, _name.format(_rank) + _suffix).default)(partial(_function, _rank))


@lowers(aten.max_unpool2d.default, aten.max_unpool3d.default)
def max_unpool(x: Tensor, indices: Tensor, output_size: Sizes, *window: Sizes) -> Tensor:
    if indices.shape != x.shape:
        raise ValueError(f"indices of shape {list(indices.shape)} do not fit values of shape {list(x.shape)}")
    planes, area = x.shape[: -len(output_size)], math.prod(output_size)
    shape = math.prod(planes), math.prod(x.shape[len(planes) :])
    places = [positions(shape, 0), in_range(reshaped(indices, shape), area)]
    return reshaped(
        scattered(filled((shape[0], area), 0, x.type), places, reshaped(x, shape)), (*planes, *output_size)
    )
