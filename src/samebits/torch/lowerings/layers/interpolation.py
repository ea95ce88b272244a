"""Interpolation, one axis after another from the last. A gradient takes the transposed steps, from the first.

Along an axis, an output is the tree of a few products of an input and a weight. The weights follow from the
shapes alone. They are worked out while tracing, by f64 arithmetic that every machine rounds alike.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from samebits.torch.lowerings.core.promotion import Tensor, cast, widened
from samebits.torch.lowerings.layers import windows
from samebits.torch.lowerings.table import aten, lowers
from samebits.tracing.core.tracer import lift

Table = NDArray[Any]


class _Weights(NamedTuple):
    """A sparse matrix, with a row for each output. An entry whose source is -1 is absent."""

    sources: Table
    values: Table

    def transposed(self, extent: int) -> _Weights:
        rows, taps = np.nonzero(self.sources >= 0)
        order = np.argsort(self.sources[rows, taps], kind="stable")
        rows, taps = rows[order], taps[order]
        columns = self.sources[rows, taps]
        places = np.arange(len(columns)) - np.searchsorted(columns, columns)
        shape = extent, places.max(initial=0) + 1
        sources, values = np.full(shape, -1), np.zeros(shape)
        sources[columns, places], values[columns, places] = rows, self.values[rows, taps]
        return _Weights(sources, values)

    def along(self, x: Tensor, axis: int) -> Tensor:
        terms = windows.picked(np.moveaxis(x, axis, -1), [lift(np.maximum(self.sources, 0))])
        if self.sources.shape[1] == 1 and (self.values == 1).all():
            return np.moveaxis(terms[..., 0], -1, axis)
        terms = widened(terms) if x.type.is_float else terms.astype(np.float32)
        products = terms * cast(lift(self.values), terms.type)
        return np.moveaxis(windows.masked_sum(products, lift(self.sources >= 0), 1), -1, axis)


class _Axis(NamedTuple):
    extent: int
    number: int  # of outputs
    aligns_corners: bool
    scale: float | None

    @property
    def step(self) -> float:
        if self.aligns_corners:
            return (self.extent - 1) / (self.number - 1) if self.number > 1 else 0.0
        return 1 / self.scale if self.scale else self.extent / self.number

    def centres(self) -> Table:
        """Of the outputs, where the input's first element lies at 0."""
        outputs = np.arange(self.number, dtype=np.float64)[:, None]
        return outputs * self.step if self.aligns_corners else (outputs + 0.5) * self.step - 0.5

    def inside(self, sources: Table) -> Table:
        return np.clip(sources, 0, self.extent - 1).astype(np.int64)


def _nearest(axis: _Axis, offset: float = 0) -> _Weights:
    """PyTorch finds the source in f32."""
    outputs = np.arange(axis.number, dtype=np.float32)[:, None] + np.float32(offset)
    return _Weights(axis.inside(np.floor(outputs * np.float32(axis.step))), np.ones((axis.number, 1)))


def _triangle(distance: Any) -> Any:
    return np.maximum(1 - abs(distance), 0)


def cubic(distance: Any, a: float = -0.75) -> Any:
    """The kernel of cubic convolution, whose slope at 1 is `a`."""
    x = abs(distance)
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a
    return np.where(x <= 1, near, np.where(x < 2, far, 0))


def _linear(axis: _Axis) -> _Weights:
    if axis.extent == axis.number:
        return _nearest(axis._replace(scale=None, aligns_corners=False))
    centres = np.maximum(axis.centres(), 0)
    sources = np.floor(centres) + np.arange(2)
    return _Weights(axis.inside(sources), _triangle(sources - centres))


def _cubic(axis: _Axis) -> _Weights:
    sources = np.floor(axis.centres()) + np.arange(-1, 3)
    return _Weights(axis.inside(sources), cubic(sources - axis.centres()))


def _antialiased(kernel: Callable[[Table], Table], radius: int, axis: _Axis) -> _Weights:
    stretch, centres = max(axis.step, 1), (np.arange(axis.number)[:, None] + 0.5) * axis.step
    first = np.maximum(np.trunc(centres - radius * stretch + 0.5), 0)
    end = np.minimum(np.trunc(centres + radius * stretch + 0.5), axis.extent)
    sources = first + np.arange((end - first).max())
    values = np.where(sources < end, kernel((sources - centres + 0.5) / stretch), 0)
    totals = np.cumsum(values, 1)[:, -1:]  # unlike `sum`, it has one order
    return _Weights(
        np.where(sources < end, sources, -1).astype(np.int64), values / np.where(totals, totals, 1)
    )


Method = Callable[[_Axis], _Weights]


def _axes(extents: Sequence[int], numbers: Sequence[int], options: Sequence[Any]) -> list[_Axis]:
    """The options are `align_corners`, if the method has it, and then the scales that were given."""
    rank, flags = len(numbers), [each for each in options if isinstance(each, bool)]
    aligns_corners, scales = any(flags), (*options[len(flags) :], *[None] * rank)[:rank]
    sizes = zip(extents[-rank:], numbers, scales, strict=True)
    return [_Axis(extent, number, aligns_corners, scale) for extent, number, scale in sizes]


def upsample(method: Method, x: Tensor, output_size: Sequence[int], *options: Any) -> Tensor:
    y = x
    for place, axis in reversed(list(enumerate(_axes(x.shape, output_size, options), 2))):
        y = method(axis).along(y, place)
    return y if x.type.is_float or y.type is x.type else np.clip(np.rint(y), x.type.lowest, x.type.highest)


def upsample_backward(
    method: Method, grad: Tensor, output_size: Sequence[int], input_size: Sequence[int], *options: Any
) -> Tensor:
    for place, axis in enumerate(_axes(input_size, output_size, options), 2):
        grad = method(axis).transposed(axis.extent).along(grad, place)
    return grad


METHODS: dict[str, Method] = {
    **{f"upsample_nearest{rank}d": _nearest for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": partial(_nearest, offset=0.5) for rank in (1, 2, 3)},
    **dict.fromkeys(["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"], _linear),
    "upsample_bicubic2d": _cubic,
    "_upsample_bilinear2d_aa": partial(_antialiased, _triangle, 1),
    "_upsample_bicubic2d_aa": partial(_antialiased, partial(cubic, a=-0.5), 2),
}
for _name, _method in METHODS.items():
    lowers(getattr(aten, _name).default)(partial(upsample, _method))
    lowers(getattr(aten, f"{_name}_backward").default)(partial(upsample_backward, _method))
