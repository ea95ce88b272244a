"""Convolutions, as matrix products of weights and windows.

An output takes the kernel's taps in C order, and for each tap the channels of its group. Padding counts as
zeros. A transposed convolution, which is also the input's gradient, takes the taps that reach an output from
the last to the first. A weight's gradient sums over all samples and positions, for few outputs. So that sum
is cut into equal pieces, each of which is one product, and those are added by the tree.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from samebits.ir.tiles import BLOCK
from samebits.precedents import current
from samebits.torch.lowerings.algebra.products import product
from samebits.torch.lowerings.core.axes import clamped, iota
from samebits.torch.lowerings.core.promotion import Tensor, cast, widened
from samebits.torch.lowerings.layers import windows
from samebits.torch.lowerings.layers.norms import channel_sums
from samebits.torch.lowerings.layers.windows import Sliding
from samebits.torch.lowerings.table import aten, lowers

_LONGEST_PIECE = 2048


def _factors(x: Tensor, other: Tensor, weight: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """A depthwise convolution would leave tensor cores idle, so its 16-bit floats go into chains."""
    if x.type is not other.type:
        raise RuntimeError(f"a convolution's operands must have one dtype, not {x.dtype} and {other.dtype}")
    is_depthwise = groups > 1 and weight.shape[1] == 1
    return (widened(x), widened(other)) if is_depthwise else (x, other)


def _correlated(x: Tensor, weight: Tensor, axes: Sequence[Sliding], groups: int) -> Tensor:
    rank, (outputs, channels), numbers = len(axes), weight.shape[:2], [axis.number for axis in axes]
    length = prod(weight.shape[1:])
    patches = windows.unfolded(x.reshape(len(x), groups, channels, *x.shape[2:]), axes)
    places, taps = range(3, 3 + rank), range(3 + rank, 3 + 2 * rank)
    columns = patches.transpose(1, *taps, 2, 0, *places).reshape(groups, length, len(x) * prod(numbers))
    rows = np.moveaxis(weight, 1, -1).reshape(groups, outputs // groups, length)
    return product(rows, columns).reshape(outputs, len(x), *numbers).swapaxes(0, 1)


def _spread(x: Tensor, weight: Tensor, axes: Sequence[Sliding], groups: int) -> Tensor:
    """The transpose of `_correlated`.

    Outputs whose places differ by a multiple of the stride meet the same taps. Each such phase becomes a
    channel of one convolution without a stride, for which the kernel is filled with zeros to whole strides.
    """
    rank, channels, inner, plain = len(axes), weight.shape[1], len(weight) // groups, list[Sliding]()
    for place, axis in enumerate(axes, 2):
        if axis.stride > 1 and axis.dilation > 1:
            weight, axis = _dilated(weight, place, axis), axis._replace(size=axis.span, dilation=1)
        size, first = -(-axis.size // axis.stride), axis.padding // axis.stride
        number = (axis.padding + axis.extent - 1) // axis.stride + 1 - first
        plain.append(Sliding(axis.number, size, 1, (size - 1) * axis.dilation - first, axis.dilation, number))
    pairs = list(zip(plain, axes, strict=True))
    filled = windows.padded(weight, [0] * rank, [own.size * axis.stride for own, axis in pairs])
    split = [n for own, axis in pairs for n in (own.size, axis.stride)]
    phased = filled.reshape(groups, inner, channels, *split)
    taps, phases = range(3, 3 + 2 * rank, 2), range(4, 3 + 2 * rank, 2)
    kernels = np.flip(phased, tuple(taps)).transpose(0, 2, *phases, 1, *taps)
    y = _correlated(
        x, kernels.reshape(groups * channels * prod(split[1::2]), inner, *split[::2]), plain, groups
    )
    y = y.reshape(len(x), groups * channels, *split[1::2], *y.shape[2:])
    y = y.transpose(0, 1, *(place + shift for place in range(2, 2 + rank) for shift in (rank, 0)))
    y = y.reshape(*y.shape[:2], *(own.number * axis.stride for own, axis in pairs))
    starts = [axis.padding % axis.stride for axis in axes]
    return y[(..., *(slice(start, start + axis.extent) for start, axis in zip(starts, axes, strict=True)))]


def _dilated(weight: Tensor, place: int, axis: Sliding) -> Tensor:
    wide = np.zeros_like(weight, shape=(*weight.shape[:place], axis.span, *weight.shape[place + 1 :]))
    wide[(*[slice(None)] * place, slice(None, None, axis.dilation))] = weight
    return wide


def _weight_gradient(x: Tensor, grad: Tensor, axes: Sequence[Sliding], groups: int) -> Tensor:
    rank, outputs, channels = len(axes), grad.shape[1], x.shape[1] // groups
    sizes, terms = [axis.size for axis in axes], len(x) * prod(grad.shape[2:])
    if not (terms and outputs and channels):
        return np.zeros_like(grad, shape=(outputs, channels, *sizes))
    pieces = -(-terms // _LONGEST_PIECE)
    length = -(-terms // (pieces * BLOCK)) * BLOCK if pieces > 1 else terms
    rows = grad.swapaxes(0, 1).reshape(groups, outputs // groups, terms)
    patches = windows.unfolded(x.reshape(len(x), groups, channels, *x.shape[2:]), axes)
    places, taps = range(3, 3 + rank), range(3 + rank, 3 + 2 * rank)
    columns = patches.transpose(1, 2, *taps, 0, *places).reshape(groups, channels * prod(sizes), terms)
    # The last piece is filled with products of zero and the last window. Other sizes may need that too.
    if pieces * length > terms or (pieces > 1 and current()):
        order = iota(pieces * length)
        rows, columns = (windows.picked(each, [clamped(order, terms)]) for each in (rows, columns))
        rows = np.where(order < terms, rows, rows.dtype.type(0))
    rows, columns = (
        np.moveaxis(each.reshape(*each.shape[:2], pieces, length), 2, 0) for each in (rows, columns)
    )
    return product(rows, columns.mT).sum(0).reshape(outputs, channels, *sizes)


def _axes(
    x: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
) -> list[Sliding]:
    """Of the convolution that is not transposed."""
    if min(*padding, *output_padding, 0) < 0 or min(*stride, *dilation) < 1:
        raise RuntimeError(
            "a convolution's padding cannot be negative, and its stride and dilation must be positive"
        )
    axes = windows.sliding(x.shape[2:], weight.shape[2:], stride, padding, dilation)
    if not transposed:
        return axes
    extras = windows.for_each_axis(output_padding, len(axes))
    if any(more >= max(axis.stride, axis.dilation) for axis, more in zip(axes, extras, strict=True)):
        raise RuntimeError("output padding must be smaller than either stride or dilation")
    return [
        axis._replace(
            extent=(axis.extent - 1) * axis.stride + axis.span - 2 * axis.padding + more, number=axis.extent
        )
        for axis, more in zip(axes, extras, strict=True)
    ]


@lowers(aten.convolution.default, aten._convolution.default)
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    *choices_of_algorithm: bool,
) -> Tensor:
    axes = _axes(x, weight, stride, padding, dilation, transposed, output_padding)
    inputs, outputs = (len(weight), groups * weight.shape[1])[:: 1 if transposed else -1]
    if x.shape[1] != inputs or len(weight) % groups or (bias is not None and bias.shape != (outputs,)):
        shapes = ", ".join(str(list(each.shape)) for each in (x, weight, bias) if each is not None)
        raise RuntimeError(
            f"a convolution's channels do not match: the shapes are {shapes}, with groups={groups}"
        )
    y = (_spread if transposed else _correlated)(*_factors(x, weight, weight, groups), axes, groups)
    return y if bias is None else y + cast(bias, y.type).reshape(-1, *(1,) * len(axes))


@lowers(aten.convolution_backward.default)
def convolution_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: Sequence[int] | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    output_mask: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    axes = _axes(x, weight, stride, padding, dilation, transposed, output_padding)
    of_x = of_weight = None
    if output_mask[1]:
        wide, narrow = (grad, x) if transposed else (x, grad)
        of_weight = _weight_gradient(*_factors(wide, narrow, weight, groups), axes, groups)
    if output_mask[0]:
        of_x = (_correlated if transposed else _spread)(*_factors(grad, weight, weight, groups), axes, groups)
    return of_x, of_weight, channel_sums(grad) if output_mask[2] else None


@lowers(aten.im2col.default)
def im2col(
    x: Tensor,
    kernel_size: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Tensor:
    patches = windows.unfolded(x, windows.sliding(x.shape[-2:], kernel_size, stride, padding, dilation))
    *batch, channels, height, width, rows, columns = patches.shape
    return np.moveaxis(patches, (-2, -1), (-4, -3)).reshape(*batch, channels * rows * columns, height * width)


@lowers(aten.col2im.default)
def col2im(
    x: Tensor,
    output_size: Sequence[int],
    kernel_size: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Tensor:
    axes = windows.sliding(output_size, kernel_size, stride, padding, dilation)
    sizes, owners = [axis.size for axis in axes], [axis.owners() for axis in axes]
    patches = widened(x).reshape(
        *x.shape[:-2], x.shape[-2] // prod(sizes), *sizes, *(axis.number for axis in axes)
    )
    taps, places = [], []
    for axis, (window, _) in zip(axes, owners, strict=True):
        offset = iota(axis.extent, 1) + axis.padding - window * axis.stride
        taps.append(clamped(offset // axis.dilation, axis.size))
        places.append(clamped(window, axis.number))
    terms = windows.picked(patches, [*windows.crossed(taps), *windows.crossed(places)])
    down, across = windows.crossed([each.is_real for each in owners])
    return windows.masked_sum(terms, down & across, len(axes))
