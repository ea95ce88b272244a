"""New tensors from the elements of others: copied, converted, joined, repeated, turned or padded."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from samebits.torch.lowerings.core.axes import (
    along,
    axis_of,
    expanded,
    flat,
    positions,
    reshaped,
    stored_along,
    taken,
)
from samebits.torch.lowerings.core.promotion import Scalar, Tensor, cast, promote_types, result_form, widened
from samebits.torch.lowerings.elementwise.arithmetic import fitted, where
from samebits.torch.lowerings.table import aten, lowers
from samebits.torch.lowerings.tensors.reductions import total
from samebits.tracing.core.state import builder
from samebits.tracing.core.tracer import Tracer


@lowers(aten.clone.default, aten._to_copy.default)
def convert(x: Tensor, **options: object) -> Tensor:
    return cast(x, result_form().type)


@lowers(aten.copy.default)
def copy(x: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return broadcast_for_store(cast(source, x.type), x.shape)


def broadcast_for_store(value: Tensor, shape: Sequence[int]) -> Tensor:
    """A store drops leading axes of length 1."""
    while value.ndim > len(shape) and value.shape[0] == 1:
        value = along(value, 0, 0)
    return np.broadcast_to(value, tuple(shape))


@lowers(aten.cat.default)
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """An empty vector may be joined to tensors of any shape."""
    type_ = reduce(promote_types, (each.type for each in tensors))
    parts = [each for each in tensors if each.shape != (0,)]
    return np.concatenate([cast(part, type_) for part in parts], dim) if parts else tensors[0]


@lowers(aten.stack.default)
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    type_ = reduce(promote_types, (each.type for each in tensors))
    return np.stack([cast(each, type_) for each in tensors], dim)


@lowers(aten.block_diag.default)
def block_diag(tensors: Sequence[Tensor]) -> Tensor:
    b, (type_, shape), row, column = builder(), result_form(), 0, 0
    matrix = b.constant(0, type_, shape)
    for each in tensors:
        block: Tensor = np.atleast_2d(cast(each, type_))
        rows, columns = block.shape
        matrix = b.store(matrix, [slice(row, row + rows), slice(column, column + columns)], block.node)
        row, column = row + rows, column + columns
    return Tracer(matrix)


lowers(aten.repeat.default)(lambda x, repeats: np.tile(x, tuple(repeats)))
lowers(aten.flip.default)(lambda x, dims: np.flip(x, tuple(dims)) if x.ndim else x)
lowers(aten.rot90.default)(lambda x, k=1, dims=(0, 1): np.rot90(x, k, tuple(dims)))


@lowers(aten.roll.default)
def roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    if not dims or not x.ndim:
        return reshaped(np.roll(flat(x), shifts[0], 0), x.shape)
    return np.roll(x, tuple(shifts), tuple(dims)) if x.size else x


def _above_diagonal(x: Tensor) -> Tensor:
    return positions(x.shape, x.ndim - 1) - positions(x.shape, x.ndim - 2)


@lowers(aten.tril.default)
def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    return where(_above_diagonal(x) <= diagonal, x, cast(0, x.type))


@lowers(aten.triu.default)
def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    return where(_above_diagonal(x) >= diagonal, x, cast(0, x.type))


def _regrouped(x: Tensor, split: Sequence[int], order: Sequence[int]) -> Tensor:
    """Split the last three axes, and reorder the pieces."""
    pieces = reshaped(x, (math.prod(x.shape[:-3]), *split))
    return reshaped(pieces.transpose(0, *(axis + 1 for axis in order)), result_form().shape)


@lowers(aten.pixel_shuffle.default)
def pixel_shuffle(x: Tensor, factor: int) -> Tensor:
    channels, height, width = x.shape[-3:]
    return _regrouped(x, (channels // factor**2, factor, factor, height, width), (0, 3, 1, 4, 2))


@lowers(aten.pixel_unshuffle.default)
def pixel_unshuffle(x: Tensor, factor: int) -> Tensor:
    channels, height, width = x.shape[-3:]
    return _regrouped(x, (channels, height // factor, factor, width // factor, factor), (0, 2, 4, 1, 3))


@lowers(aten.channel_shuffle.default)
def channel_shuffle(x: Tensor, groups: int) -> Tensor:
    batch, channels, *others = x.shape
    return reshaped(reshaped(x, (batch, groups, channels // groups, *others)).swapaxes(1, 2), x.shape)


# Padding. Its widths come in pairs from the last axis backwards, and a negative one crops.


def _widths(padding: Sequence[int], ndim: int) -> list[tuple[int, int, int]]:
    """Each padded axis, with the widths before and after it."""
    return [(axis_of(-1 - at // 2, ndim), padding[at], padding[at + 1]) for at in range(0, len(padding), 2)]


@lowers(aten.constant_pad_nd.default)
def constant_pad(x: Tensor, padding: Sequence[int], value: Scalar = 0) -> Tensor:
    shape, inside = list(x.shape), [slice(None)] * x.ndim
    for axis, before, after in _widths(padding, x.ndim):
        x = along(x, axis, slice(max(-before, 0), max(x.shape[axis] + min(after, 0), 0)))
        shape[axis] += before + after
        inside[axis] = slice(max(before, 0), max(before, 0) + x.shape[axis])
    return Tracer(builder().store(expanded(fitted(value, x), shape).node, inside, x.node))


def _edge_pad(reflects: bool, x: Tensor, padding: Sequence[int]) -> Tensor:
    for axis, before, after in _widths(padding, x.ndim):
        last = x.shape[axis] - 1
        index = Tracer(builder().iota(last + 1 + before + after)) - before
        index = last - abs(last - abs(index)) if reflects else index
        x = taken(x, axis, np.clip(index, 0, last))
    return x


def _edge_pad_backward(reflects: bool, grad: Tensor, x: Tensor, padding: Sequence[int]) -> Tensor:
    """Axis by axis, the margin before and then the one after are added to the elements that they copied."""
    grad = constant_pad(widened(grad), [max(-width, 0) for width in padding])
    for axis, before, after in _widths([max(width, 0) for width in padding], x.ndim):
        extent = x.shape[axis]
        inside = along(grad, axis, slice(before, before + extent))
        margins = slice(before), slice(before + extent, None)
        if reflects:
            sources = slice(1, 1 + before), slice(extent - 1 - after, extent - 1)
        else:
            sources = slice(1), slice(extent - 1, None)
        for margin, source in zip((along(grad, axis, each) for each in margins), sources, strict=True):
            if margin.size:
                added = np.flip(margin, axis) if reflects else total(margin, axis, True)
                inside = stored_along(inside, axis, source, along(inside, axis, source) + added)
        grad = inside
    return grad


for _kind in ("reflection", "replication"):
    for _name in (f"{_kind}_pad{rank}d" for rank in (1, 2, 3)):
        lowers(getattr(aten, _name).default)(partial(_edge_pad, _kind == "reflection"))
        lowers(getattr(aten, _name + "_backward").default)(partial(_edge_pad_backward, _kind == "reflection"))
