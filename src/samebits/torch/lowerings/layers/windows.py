"""The windows of a convolution or a pool, along each of a tensor's last axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from samebits.ir.types import BOOL
from samebits.torch.lowerings.core.axes import clamped, gathered, iota
from samebits.torch.lowerings.core.promotion import Tensor, cast


class Taps(NamedTuple):
    """For each position along an axis, a row of the positions that it takes from another tensor."""

    sources: Tensor
    is_real: Tensor  # A row may be shorter than the others, or reach into the padding.


class Sliding(NamedTuple):
    """Windows that move in even steps along an axis of `extent` elements."""

    extent: int
    size: int
    stride: int = 1
    padding: int = 0  # before the first element. If it is negative, so many are left out.
    dilation: int = 1
    number: int = 0

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def counted(self, ceil_mode: bool = False) -> Sliding:
        """With as many windows as fit, if both ends have the same padding."""
        room = self.extent + 2 * self.padding - self.span
        steps = -(-room // self.stride) if ceil_mode else room // self.stride
        starts_in_padding = ceil_mode and steps * self.stride >= self.extent + self.padding
        return self._replace(number=steps + 1 - starts_in_padding)

    def places(self) -> Tensor:
        """Of each window's elements, counted from the start of the padding."""
        return iota(self.number, 1) * self.stride + iota(self.size) * self.dilation

    def members(self) -> Taps:
        sources = self.places() - self.padding
        return Taps(sources, (sources >= 0) & (sources < self.extent))

    def owners(self) -> Taps:
        """The windows that hold each element, from the last to the first."""
        place = iota(self.extent, 1) + self.padding
        window = place // self.stride - iota(-(-self.span // self.stride))
        offset = place - window * self.stride
        is_member = (offset < self.span) & (offset % self.dilation == 0)
        return Taps(window, (window >= 0) & (window < self.number) & is_member)


class Adaptive(NamedTuple):
    """So many windows, which cover the axis as evenly as they can."""

    extent: int
    number: int

    def members(self) -> Taps:
        return _covering(self.number, self.extent)

    def owners(self) -> Taps:
        return _covering(self.extent, self.number)


def _covering(pieces: int, extent: int) -> Taps:
    """The elements of an axis that overlap each of its equal pieces."""
    most = max(
        (-(-(piece + 1) * extent // pieces) - piece * extent // pieces for piece in range(pieces)), default=1
    )
    piece = iota(pieces, 1)
    sources = piece * extent // max(pieces, 1) + iota(most)
    return Taps(sources, sources * pieces < (piece + 1) * extent)


def sliding(
    extents: Sequence[int],
    sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> list[Sliding]:
    """From PyTorch's lists, in which one number may stand for all axes."""
    lists = (for_each_axis(given, len(extents)) for given in (sizes, strides or sizes, paddings, dilations))
    return [Sliding(*numbers).counted(ceil_mode) for numbers in zip(extents, *lists, strict=True)]


def for_each_axis(given: int | Sequence[int], rank: int) -> list[int]:
    numbers = [given] if isinstance(given, int) else list(given)
    return numbers * rank if len(numbers) == 1 else numbers


def crossed(tables: Sequence[Tensor]) -> list[Tensor]:
    """One table for each axis, made to broadcast to the shape (*positions, *taps)."""
    rank, spread = len(tables), []
    for axis, table in enumerate(tables):
        shape = [1] * 2 * rank
        shape[axis], shape[rank + axis] = table.shape
        spread.append(table.reshape(shape))
    return spread


def picked(x: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """`x[..., *indices]`, with no check: the indices have the same number of axes, and lie inside."""
    kept = x.ndim - len(indices)
    walks = [iota(x.shape[axis], kept - 1 - axis + indices[0].ndim) for axis in range(kept)]
    return gathered(x, [*walks, *indices])


def elements(x: Tensor, taps: Sequence[Taps]) -> tuple[Tensor, Tensor]:
    """The elements, in the shape (..., *positions, *taps), and which of them are real."""
    sources = [
        clamped(each.sources, extent) for each, extent in zip(taps, x.shape[-len(taps) :], strict=True)
    ]
    is_real, *others = crossed([each.is_real for each in taps])
    for other in others:
        is_real = is_real & other
    return picked(x, crossed(sources)), is_real


def padded(x: Tensor, befores: Sequence[int], extents: Sequence[int]) -> Tensor:
    """With zeros around its last axes, to these extents. Unlike `np.pad`, it takes one kernel or none."""
    axes = list(zip(befores, extents, x.shape[-len(extents) :], strict=True))
    if all(before <= 0 and extent - before <= own for before, extent, own in axes):
        return x[(..., *(slice(-before, None) for before in befores))]
    sources, is_inside = [], cast(True, BOOL)
    for axis, (before, extent, own) in enumerate(axes):
        source = iota(extent, len(axes) - 1 - axis)[(None,) * axis] - before
        sources.append(clamped(source, own))
        is_inside = is_inside & (source >= 0) & (source < own)
    return np.where(is_inside, picked(x, sources), x.dtype.type(0))


def unfolded(x: Tensor, axes: Sequence[Sliding]) -> Tensor:
    """The windows over zero padding, in the shape (..., *positions, *taps)."""
    reaches = [(axis.number - 1) * axis.stride + axis.span for axis in axes]
    return picked(
        padded(x, [axis.padding for axis in axes], reaches), crossed([axis.places() for axis in axes])
    )


def masked_sum(terms: Tensor, is_real: Tensor, rank: int) -> Tensor:
    """Over the taps, by the tree."""
    return np.where(is_real, terms, terms.dtype.type(0)).sum(tuple(range(-rank, 0)))
