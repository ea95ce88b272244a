"""PyTorch's `dim` arguments, and positions along them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from samebits.ir.types import I64, Type
from samebits.tape.ir.primitive import Shape
from samebits.torch.lowerings.core.promotion import Scalar, Tensor, cast
from samebits.tracing.core.state import builder
from samebits.tracing.core.tracer import Tracer

Dims: TypeAlias = int | Sequence[int] | None


def axis_of(dim: int, ndim: int) -> int:
    """A tensor without axes takes 0 and -1, as a vector does."""
    rank = max(ndim, 1)
    if not -rank <= dim < rank:
        raise IndexError(f"dimension {dim} is out of range for a tensor with {ndim}")
    return dim % rank


def axes_of(dims: Dims, ndim: int) -> tuple[int, ...]:
    """Those of a reduction, ascending. None and an empty list mean all."""
    axes = sorted(axis_of(dim, ndim) for dim in ([dims] if isinstance(dims, int) else dims or ()))
    if len(set(axes)) < len(axes):
        raise ValueError(f"a dimension appears twice in {dims}")
    return tuple(axes if axes and ndim else range(ndim))


def reshaped(x: Tensor, shape: Sequence[int]) -> Tensor:
    return Tracer(builder().reshape(x.node, tuple(shape)))


def flat(x: Tensor) -> Tensor:
    return reshaped(x, (x.size,))


def expanded(x: Tensor, shape: Sequence[int]) -> Tensor:
    return Tracer(builder().broadcast(x.node, tuple(shape)))


def filled(shape: Sequence[int], value: Tensor | Scalar, type_: Type = I64) -> Tensor:
    return expanded(cast(value, type_), shape)


def with_an_axis(x: Tensor, dim: int) -> tuple[Tensor, int]:
    """The tensor, as a vector if it has no axes, and the axis that `dim` names."""
    return (x if x.ndim else reshaped(x, (1,))), axis_of(dim, x.ndim)


def along(x: Tensor, axis: int, part: int | slice | None) -> Tensor:
    """`x`, indexed on one axis."""
    return Tracer(builder().index(x.node, *[slice(None)] * axis, part))


def stored_along(x: Tensor, axis: int, part: int | slice, value: Tensor) -> Tensor:
    """A copy of `x` with `value` in that part of one axis."""
    return Tracer(builder().store(x.node, [*[slice(None)] * axis, part], cast(value, x.type).node))


def iota(length: int, axes_after: int = 0) -> Tensor:
    """0, 1, 2 and so on, as arithmetic that the compiler folds into addresses."""
    return Tracer(builder().iota(length, axes_after))


def positions(shape: Shape, axis: int) -> Tensor:
    """Each element's index on one axis. It broadcasts to the shape."""
    return iota(shape[axis], len(shape) - 1 - axis)


def flat_positions(shape: Shape) -> Tensor:
    """Each element's place in C order."""
    return reshaped(iota(math.prod(shape)), shape)


def lined_up(vector: Tensor, axis: int, ndim: int) -> Tensor:
    """Shaped to broadcast along one of `ndim` axes."""
    return reshaped(vector, (vector.size, *(1,) * (ndim - 1 - axis)))


def in_range(index: Tensor, extent: int, *, counts_back: bool = False) -> Tensor:
    """As i64, after a check. With `counts_back`, -1 is the last element."""
    if not index.type.is_integer:
        raise TypeError(f"an index must be an integer, not {index.dtype}")
    if index.size and not extent:
        raise IndexError("a dimension of size 0 has no element to index")
    edge, fix = "numpy" if counts_back else "raise", "keep the indices within the size of that dimension"
    return Tracer(builder().within(cast(index, I64).node, extent, edge, "the dimension", fix))


def clamped(index: Tensor, extent: int) -> Tensor:
    return Tracer(builder().within(index.node, extent, "clamp"))


def indices_along(index: Tensor, axis: int, shape: Shape) -> list[Tensor]:
    """For a result of this shape: `index` on one axis, while the others are walked."""
    return [index if each == axis else positions(shape, each) for each in range(len(shape))]


def gathered(x: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """The indices are in range, one for each axis."""
    return Tracer(builder().gather(x.node, [index.node for index in indices]))


def taken(x: Tensor, axis: int, index: Tensor) -> Tensor:
    """The slices at a vector of indices, which are in range."""
    shape = (*x.shape[:axis], index.size, *x.shape[axis + 1 :])
    return gathered(x, indices_along(lined_up(index, axis, x.ndim), axis, shape))
