"""Layer, RMS, group and batch norm. A variance is the mean square of the differences from the mean.

The statistics that PyTorch saves for 16-bit floats are rounded on some devices. So layer and group norm widen
such an input first, and the backward pass of batch norm takes its statistics from the input again.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import torch

from samebits.torch.lowerings.core.promotion import Scalar, Tensor, cast, converted, widened
from samebits.torch.lowerings.table import aten, composes, lowers, results

Axes = tuple[int, ...]
Gradients = tuple[Tensor | None, ...]


def _mean(x: Tensor, axes: Axes) -> Tensor:
    return x.sum(axes, keepdims=True) / prod(x.shape[axis] for axis in axes)


def _moments(x: Tensor, axes: Axes) -> tuple[Tensor, Tensor]:
    mean = _mean(x, axes)
    return mean, _mean(np.square(x - mean), axes)


def _inverse_deviation(variance: Tensor, eps: Scalar) -> Tensor:
    return 1 / np.sqrt(variance + cast(eps, variance.type))


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None = None) -> Tensor:
    weight, bias = converted(x.type, weight, bias)
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _through_moments(grad: Tensor, normalised: Tensor, rstd: Tensor, axes: Axes) -> Tensor:
    """The input's gradient, from that of the normalised values."""
    return (grad - _mean(grad, axes) - normalised * _mean(grad * normalised, axes)) * rstd


def _wanted(gradients: Sequence[Tensor], mask: Sequence[bool]) -> Gradients:
    return tuple(gradient if is_wanted else None for gradient, is_wanted in zip(gradients, mask, strict=True))


def _split_axes(x: Tensor, normalized_shape: Sequence[int]) -> tuple[Axes, Axes]:
    cut = x.ndim - len(normalized_shape)
    return tuple(range(cut)), tuple(range(cut, x.ndim))


def _by_channel(vector: Tensor | None, ndim: int) -> Tensor | None:
    return None if vector is None else vector.reshape(vector.size, *(1,) * (ndim - 2))


def _as_rows(x: Tensor) -> Tensor:
    """With a row for each channel of each sample."""
    return widened(x).reshape(*x.shape[:2], prod(x.shape[2:]))


def channel_sums(x: Tensor) -> Tensor:
    """Over the positions of each sample, and then over the samples."""
    return _as_rows(x).sum(2).sum(0)


@lowers(aten.native_layer_norm.default)
def layer_norm(
    x: Tensor, normalized_shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: Scalar
) -> tuple[Tensor, Tensor, Tensor]:
    mean, variance = _moments(x := widened(x), _split_axes(x, normalized_shape)[1])
    rstd = _inverse_deviation(variance, eps)
    return _affine((x - mean) * rstd, weight, bias), mean, rstd


@lowers(aten.native_layer_norm_backward.default)
def layer_norm_backward(
    grad: Tensor,
    x: Tensor,
    normalized_shape: Sequence[int],
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    output_mask: Sequence[bool],
) -> Gradients:
    grad, x, mean, rstd = converted(x.type, grad, x, mean, rstd)
    (outer, inner), normalised = _split_axes(x, normalized_shape), (x - mean) * rstd
    of_x = _through_moments(_affine(grad, weight), normalised, rstd, inner)
    return _wanted([of_x, (grad * normalised).sum(outer), grad.sum(outer)], output_mask)


def _in_groups(x: Tensor, groups: int) -> Tensor:
    return x.reshape(len(x), groups, prod(x.shape[1:]) // groups)


@lowers(aten.native_group_norm.default)
def group_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, n: int, c: int, hw: int, groups: int, eps: Scalar
) -> tuple[Tensor, Tensor, Tensor]:
    if any(each is not None and each.shape != (c,) for each in (weight, bias)):
        raise RuntimeError(f"group_norm: the weight and the bias must be vectors of {c} elements")
    mean, variance = _moments(rows := _in_groups(widened(x), groups), (2,))
    rstd = _inverse_deviation(variance, eps)
    normalised = ((rows - mean) * rstd).reshape(x.shape)
    y = _affine(normalised, _by_channel(weight, x.ndim), _by_channel(bias, x.ndim))
    return y, mean[..., 0], rstd[..., 0]


@lowers(aten.native_group_norm_backward.default)
def group_norm_backward(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    n: int,
    c: int,
    hw: int,
    groups: int,
    output_mask: Sequence[bool],
) -> Gradients:
    grad, x, mean, rstd = converted(x.type, grad, x, mean[..., None], rstd[..., None])
    normalised = (_in_groups(x, groups) - mean) * rstd
    weighted = _in_groups(_affine(grad, _by_channel(weight, x.ndim)), groups)
    of_x = _through_moments(weighted, normalised, rstd, (2,)).reshape(x.shape)
    return _wanted([of_x, channel_sums(grad * normalised.reshape(x.shape)), channel_sums(grad)], output_mask)


def _batch_moments(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Those of each sample are combined, so that the input is read once."""
    means, variances = _moments(rows, (2,))
    mean, between = _moments(means, (0,))
    return mean[0, :, 0], (_mean(variances, (0,)) + between)[0, :, 0]


def _follow(running: Tensor | None, value: Tensor, momentum: Scalar) -> None:
    if running is not None:
        old, share = converted(value.type, running, momentum)
        running[...] = cast(old * (1 - share) + value * share, running.type)


@lowers(aten.native_batch_norm.default)
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: Scalar,
    eps: Scalar,
) -> tuple[Tensor, ...]:
    rows = _as_rows(x)
    if training:
        (mean, variance), count = _batch_moments(rows), len(rows) * rows.shape[2]
        _follow(running_mean, mean, momentum)
        _follow(running_var, variance * count / (count - 1), momentum)
    else:
        mean, variance = converted(rows.type, running_mean, running_var)
    rstd = _inverse_deviation(variance, eps)
    factor, shift = _by_channel(_affine(rstd, weight), x.ndim), _by_channel(bias, x.ndim)
    return _affine(widened(x) - _by_channel(mean, x.ndim), factor, shift), *(
        (mean, rstd) if training else (None, None)
    )


@lowers(aten._native_batch_norm_legit.default)
def batch_norm_with_statistics(
    x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *options: Any
) -> tuple[Tensor, ...]:
    """Its functional form gives the running statistics as two more results."""
    new = (mean.copy(), variance.copy()) if len(results()) > 3 else ()
    return *batch_norm(x, weight, bias, *(new or (mean, variance)), *options), *new


@lowers(aten._native_batch_norm_legit.no_stats)
def batch_norm_without_statistics(
    x: Tensor, weight: Tensor, bias: Tensor, *options: Any
) -> tuple[Tensor, ...]:
    return batch_norm(x, weight, bias, None, None, *options)


@lowers(aten._native_batch_norm_legit_no_training.default)
def batch_norm_in_inference(
    x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *options: Any
) -> tuple[Tensor, ...]:
    return batch_norm(x, weight, bias, mean, variance, False, *options)


@lowers(aten.native_batch_norm_backward.default)
def batch_norm_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    mean: Tensor | None,
    rstd: Tensor | None,
    training: bool,
    eps: Scalar,
    output_mask: Sequence[bool],
) -> Gradients:
    if not training:
        mean, rstd = running_mean, _inverse_deviation(cast(running_var, widened(x).type), eps)
    elif x.type.kind == "h":
        mean, variance = _batch_moments(_as_rows(x))
        rstd = _inverse_deviation(variance, eps)
    grad, x, mean, rstd = converted(x.type, grad, x, mean, rstd)
    centred, count = x - _by_channel(mean, x.ndim), len(x) * prod(x.shape[2:])
    of_weight, of_bias = channel_sums(grad * centred) * rstd, channel_sums(grad)
    if training:
        slope, level = (_by_channel(each / count, x.ndim) for each in (of_weight * rstd, of_bias))
        grad = grad - level - centred * slope
    return _wanted([grad * _by_channel(_affine(rstd, weight), x.ndim), of_weight, of_bias], output_mask)


def _wide(x: torch.Tensor | None) -> Any:
    return x.float() if x is not None and x.dtype in (torch.float16, torch.bfloat16) else x


@composes(aten.layer_norm.default)
def composed_layer_norm(
    x: torch.Tensor,
    normalized_shape: Sequence[int],
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> torch.Tensor:
    return torch.native_layer_norm(_wide(x), normalized_shape, _wide(weight), _wide(bias), eps)[0].to(x.dtype)


@composes(aten.group_norm.default)
def composed_group_norm(
    x: torch.Tensor,
    groups: int,
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> torch.Tensor:
    sizes = x.shape[0], x.shape[1], prod(x.shape[2:])
    return torch.native_group_norm(_wide(x).contiguous(), _wide(weight), _wide(bias), *sizes, groups, eps)[
        0
    ].to(x.dtype)


@composes(aten.rms_norm.default)
def composed_rms_norm(
    x: torch.Tensor,
    normalized_shape: Sequence[int],
    weight: torch.Tensor | None = None,
    eps: float | None = None,
) -> torch.Tensor:
    shape, wide = tuple(normalized_shape), _wide(x)
    if not shape or x.shape[-len(shape) :] != shape or (weight is not None and weight.shape != shape):
        raise RuntimeError(
            f"rms_norm: the input must end in the shape {list(shape)}, and a weight must have it"
        )
    squares = (wide * wide).mean(tuple(range(-len(shape), 0)), keepdim=True)
    y: torch.Tensor = wide * torch.rsqrt(squares + (torch.finfo(wide.dtype).eps if eps is None else eps))
    return (y if weight is None else y * weight).to(x.dtype)
