"""Stores through views, which give a new tensor, and the gradients of views, which are such stores."""

from __future__ import annotations

from collections.abc import Sequence

from samebits.tape.ir import windows
from samebits.tape.ir.nodes import Axis
from samebits.torch.lowerings.core.axes import (
    axis_of,
    filled,
    positions,
    reshaped,
    stored_along,
)
from samebits.torch.lowerings.core.promotion import Tensor, cast, result_form
from samebits.torch.lowerings.table import aten, lowers
from samebits.torch.lowerings.tensors.indexing import scattered
from samebits.tracing.core.state import builder
from samebits.tracing.core.tracer import Tracer


def _require_shape(source: Tensor, shape: Sequence[int]) -> None:
    if source.shape != tuple(shape):
        raise ValueError(f"a source of shape {list(source.shape)} does not fit a part of shape {list(shape)}")


@lowers(aten.slice_scatter.default)
def slice_scatter(
    x: Tensor, source: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    return stored_along(x, axis_of(dim, x.ndim), slice(start, end, step), source)


@lowers(aten.slice_backward.default)
def slice_backward(grad: Tensor, sizes: Sequence[int], dim: int, start: int, end: int, step: int) -> Tensor:
    return slice_scatter(filled(sizes, 0, grad.type), grad, dim, start, end, step)


@lowers(aten.select_scatter.default)
def select_scatter(x: Tensor, source: Tensor, dim: int, index: int) -> Tensor:
    axis = axis_of(dim, x.ndim)
    if not -x.shape[axis] <= index < x.shape[axis]:
        raise IndexError(f"index {index} is out of range for a dimension of size {x.shape[axis]}")
    return stored_along(x, axis, index, source)


@lowers(aten.select_backward.default)
def select_backward(grad: Tensor, sizes: Sequence[int], dim: int, index: int) -> Tensor:
    return select_scatter(filled(sizes, 0, grad.type), grad, dim, index)


@lowers(aten.diagonal_scatter.default)
def diagonal_scatter(x: Tensor, source: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    starts = {axis_of(dim1, x.ndim): max(-offset, 0), axis_of(dim2, x.ndim): max(offset, 0)}
    others = [axis for axis in range(x.ndim) if axis not in starts]
    length = max(min(x.shape[axis] - start for axis, start in starts.items()), 0)
    shape = (*(x.shape[axis] for axis in others), length)
    window = [
        Axis(starts[axis], 1, len(others)) if axis in starts else Axis(0, 1, others.index(axis))
        for axis in range(x.ndim)
    ]
    _require_shape(source, shape)
    return Tracer(builder().update(x.node, windows.normal(window, shape), shape, cast(source, x.type).node))


@lowers(aten.diagonal_backward.default)
def diagonal_backward(grad: Tensor, sizes: Sequence[int], offset: int, dim1: int, dim2: int) -> Tensor:
    return diagonal_scatter(filled(sizes, 0, grad.type), grad, offset, dim1, dim2)


@lowers(aten.diag_embed.default)
def diag_embed(x: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return diagonal_backward(x, result_form().shape, offset, dim1, dim2)


@lowers(aten.unfold_backward.default)
def unfold_backward(grad: Tensor, sizes: Sequence[int], dim: int, size: int, step: int) -> Tensor:
    grad, axis = grad if sizes else reshaped(grad, (1, grad.size)), axis_of(dim, len(sizes))
    *indices, within = (positions(grad.shape, each) for each in range(grad.ndim))
    indices[axis] = indices[axis] * step + within
    zeros = filled(sizes or [1], 0, grad.type)
    return reshaped(scattered(zeros, indices, grad, "add" if step < size else "put"), sizes)
