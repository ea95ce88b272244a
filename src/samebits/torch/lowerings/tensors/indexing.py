"""Reading and storing at indices that are data.

Every index is checked. Where several values go to one place, a store keeps the last of them in C order, and a
sum of floats is exact and rounded once.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from samebits.ir.ops import identity
from samebits.ir.types import BOOL, I32, I64
from samebits.tape.ir.primitive import Shape, with_extent
from samebits.tape.primitives.folds import SegmentReduce
from samebits.torch.lowerings.core.axes import (
    along,
    filled,
    flat,
    flat_positions,
    gathered,
    in_range,
    indices_along,
    lined_up,
    reshaped,
    taken,
    with_an_axis,
)
from samebits.torch.lowerings.core.promotion import Scalar, Tensor, cast, is_tensor, widened
from samebits.torch.lowerings.elementwise.arithmetic import fitted, mul, where
from samebits.torch.lowerings.table import aten, lowers
from samebits.torch.lowerings.tensors.movement import broadcast_for_store
from samebits.torch.lowerings.tensors.reductions import scanned, total
from samebits.tracing.core.state import builder
from samebits.tracing.core.tracer import Tracer, lift
from samebits.tracing.rules.checks import require

Indices = Sequence[Tensor | None]

_COMBINERS = {
    "sum": "add",
    "add": "add",
    "mean": "add",
    "prod": "mul",
    "multiply": "mul",
    "amax": "max",
    "amin": "min",
}


# Reading


def _key(x: Tensor, indices: Indices) -> Any:
    """As NumPy takes it, whose advanced indexing is PyTorch's."""
    key: list[Any] = []
    axis = 0
    for index in indices:
        if index is None:
            key.append(slice(None))
        elif _is_mask(index):
            key.append(cast(index, BOOL))
        else:
            key.append(in_range(index, x.shape[axis], counts_back=True))
        axis += np.ndim(key[-1]) if _is_mask(index) else 1
    return tuple(key)


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.type.size == 1 and not index.type.is_signed


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(x: Tensor, indices: Indices) -> Tensor:
    return lift(x[_key(x, indices)])


def _vector(index: Tensor) -> Tensor:
    if index.ndim > 1:
        raise IndexError(f"the index must be a vector, not a tensor of shape {list(index.shape)}")
    return flat(index)


def _require_one_type(x: Tensor, values: Tensor) -> None:
    if values.type is not x.type:
        raise TypeError(f"values of {values.dtype} cannot be stored in a tensor of {x.dtype}")


@lowers(aten.index_select.default)
def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    lines, axis = with_an_axis(x, dim)
    picked = taken(lines, axis, in_range(_vector(index), lines.shape[axis]))
    return picked if x.ndim else reshaped(picked, ())


def _indices_of_elements(x: Tensor, axis: int, index: Tensor) -> list[Tensor]:
    """For `gather` and `scatter`, whose index has an axis for each of `x`'s."""
    index = np.atleast_1d(index)
    return indices_along(in_range(index, x.shape[axis]), axis, index.shape)


@lowers(aten.gather.default)
def gather(x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    if not index.size:
        return filled(index.shape, 0, x.type)
    lines, axis = with_an_axis(x, dim)
    return reshaped(gathered(lines, _indices_of_elements(lines, axis, index)), index.shape)


@lowers(aten.take.default)
def take(x: Tensor, index: Tensor) -> Tensor:
    return gathered(flat(x), [in_range(index, x.size, counts_back=True)])


# Storing


def scattered(x: Tensor, indices: Sequence[Tensor], values: Tensor, combiner: str = "set") -> Tensor:
    """`x`, with the values stored or combined at these indices, which are in range. All broadcast."""
    if combiner not in ("set", "put"):
        x = cast(x, I32) if x.type is BOOL else widened(x)
    if combiner == "mul":
        return x * _products_by_place(x.shape, indices, cast(values, x.type))
    places = [each.node for each in indices]
    return Tracer(builder().scatter(x.node, places, cast(values, x.type).node, combiner))


def _products_by_place(shape: Shape, indices: Sequence[Tensor], values: Tensor) -> Tensor:
    """No atomic multiplies, so the factors are sorted by place, and each run is folded by the tree."""
    places = 0
    for index, extent in zip(indices, shape, strict=True):
        places = places * extent + index
    places, values = map(flat, np.broadcast_arrays(places, values))
    if not values.size:
        return cast(1, values.type)
    order = np.argsort(places)
    starts: Tensor = np.searchsorted(gathered(places, [order]), flat_positions((math.prod(shape) + 1,)))
    fold = SegmentReduce("prod", 0, values.type)
    return reshaped(Tracer(builder().primitive(fold, gathered(values, [order]).node, starts.node)[0]), shape)


def _reduced_into(
    x: Tensor, indices: Sequence[Tensor], values: Tensor, reduce: str, include_self: bool
) -> Tensor:
    if reduce not in _COMBINERS:
        raise ValueError(f"reduce must be one of {', '.join(_COMBINERS)}, not {reduce!r}")
    combiner, x = _COMBINERS[reduce], widened(x)
    counts = scattered(filled(x.shape, 0, I64), indices, cast(1, I64), "add")
    if not include_self:
        x = where(counts > 0, cast(identity(combiner, x.type.part), x.type), x)
    totals = scattered(x, indices, values, combiner)
    if reduce != "mean":
        return totals
    counts = np.maximum(counts + include_self, 1)
    return totals // counts if totals.type.is_integer else totals / cast(counts, totals.type)


@lowers(aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce)
@lowers(aten.scatter_reduce.two)
def scatter(
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor | Scalar,
    reduce: str | None = None,
    *,
    include_self: bool = True,
) -> Tensor:
    if not index.size:
        return x
    lines, axis = with_an_axis(x, dim)
    indices = _indices_of_elements(lines, axis, index)
    values = (
        np.atleast_1d(source)[tuple(map(slice, indices[axis].shape))]
        if is_tensor(source)
        else fitted(source, x)
    )
    if reduce is None:
        return reshaped(scattered(lines, indices, values), x.shape)
    return reshaped(_reduced_into(lines, indices, values, reduce, include_self), x.shape)


lowers(aten.scatter_add.default)(lambda x, dim, index, source: scatter(x, dim, index, source, "sum"))


def _into_slices(
    x: Tensor, dim: int, index: Tensor, values: Tensor, reduce: str | None = None, include_self: bool = True
) -> Tensor:
    """Slice `i` of the values goes to slice `index[i]`."""
    lines, axis = with_an_axis(x, dim)
    shape = with_extent(lines.shape, axis, index.size)
    if np.atleast_1d(values).shape != shape:
        raise ValueError(
            f"{index.size} indices need a source of shape {list(shape)}, not {list(values.shape)}"
        )
    indices = indices_along(
        lined_up(in_range(_vector(index), lines.shape[axis]), axis, lines.ndim), axis, shape
    )
    if reduce is None:
        return reshaped(scattered(lines, indices, values), x.shape)
    return reshaped(_reduced_into(lines, indices, values, reduce, include_self), x.shape)


lowers(aten.index_copy.default, aten.index_reduce.default)(_into_slices)


@lowers(aten.index_add.default)
def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Scalar = 1) -> Tensor:
    _require_one_type(x, source)
    return _into_slices(x, dim, index, mul(source, cast(alpha, widened(x).type)), "sum")


@lowers(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def index_fill(x: Tensor, dim: int, index: Tensor, value: Tensor | Scalar) -> Tensor:
    lines, axis = with_an_axis(x, dim)
    places = in_range(_vector(index), lines.shape[axis], counts_back=True)
    is_named = scattered(filled([lines.shape[axis]], False, BOOL), [places], cast(True, BOOL))
    return reshaped(where(lined_up(is_named, axis, lines.ndim), fitted(value, x), lines), x.shape)


@lowers(aten.index_put.default, aten._unsafe_index_put.default, aten._index_put_impl.default)
def index_put(
    x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False, unsafe: bool = False
) -> Tensor:
    _require_one_type(x, values)
    key = _key(x, indices)
    while values.ndim and values.shape[0] == 1:
        values = along(values, 0, 0)
    if not accumulate:
        x = cast(x, x.type)
        x[key] = cast(values, x.type)
        return x
    x = cast(x, I32) if x.type is BOOL else widened(x)
    np.add.at(x, key, cast(values, x.type))
    return x


@lowers(aten.put.default)
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    _require_one_type(x, source)
    if index.size != source.size:
        raise IndexError(f"{index.size} indices need as many values, not {source.size}")
    places = in_range(flat(index), x.size, counts_back=True)
    return reshaped(scattered(flat(x), [places], flat(source), "add" if accumulate else "set"), x.shape)


# Masks


def _with_mask(x: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
    if mask.type is not BOOL:
        raise TypeError(f"a mask must hold bools, not {mask.dtype}")
    return np.broadcast_arrays(x, mask)


@lowers(aten.masked_select.default)
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = map(flat, _with_mask(x, mask))
    return lift(x[mask])


def _ranks(mask: Tensor, room: int) -> Tensor:
    """For each true element of a vector, how many come before it. All are in range of the room."""
    return np.clip(scanned("sum", cast(mask, I64), 0) - 1, 0, room - 1)


@lowers(aten.masked_scatter.default)
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = _with_mask(x, mask)
    why = f"the mask selects {{value}} elements, but the source has {source.size}"
    require(total(mask) <= source.size, why, "give the source an element for each", total(mask))
    if not source.size:
        return x
    return where(mask, reshaped(gathered(flat(source), [_ranks(flat(mask), source.size)]), x.shape), x)


def packed(values: Tensor, mask: Tensor, room: Tensor) -> Tensor:
    """The vector `room`, starting with as many as fit of the values where the mask is true."""
    ranks = scanned("sum", cast(mask, I64), 0) - 1
    places, is_stored = np.clip(ranks, 0, room.size - 1), mask & (ranks < room.size)
    return Tracer(builder().scatter(room.node, [places.node], values.node, "put", is_stored.node))


@lowers(aten.masked_scatter_backward.default)
def masked_scatter_backward(grad: Tensor, mask: Tensor, sizes: Sequence[int]) -> Tensor:
    zeros = filled([math.prod(sizes)], 0, grad.type)
    return reshaped(packed(flat(grad), flat(broadcast_for_store(mask, grad.shape)), zeros), sizes)
