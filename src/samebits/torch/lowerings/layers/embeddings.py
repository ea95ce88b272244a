"""Embeddings, and bags of them. A row's gradient and a bag's total are exact sums, rounded once."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from samebits.errors import LaunchValueError
from samebits.ir.types import I64
from samebits.precedents import current
from samebits.tape.ir.faults import Complaint
from samebits.torch.lowerings.core.axes import clamped, flat_positions, gathered, in_range, iota
from samebits.torch.lowerings.core.promotion import Tensor, cast, widened
from samebits.torch.lowerings.table import aten, composes, lowers
from samebits.torch.lowerings.tensors.reductions import norm
from samebits.tracing.core.state import builder
from samebits.tracing.core.tracer import Tracer

_SUM, _MEAN, _MAX = range(3)
_SMALL_TABLE = 1 << 20  # elements
_BAD_OFFSET = Complaint(
    LaunchValueError,
    "a bag cannot start at the offset {value}{element}",
    "pass offsets that start at 0, never decrease, and stay within the indices",
)

_library = torch.library.Library("samebits", "FRAGMENT")
_library.define("bags_of(Tensor indices, Tensor offsets) -> Tensor")
_bags_of = torch.ops.samebits.bags_of.default
torch.library.register_fake(_bags_of, lambda indices, _: torch.empty_like(indices).long(), lib=_library)


def _sums_by_row(rows: int, indices: Tensor, values: Tensor, is_added: Tensor) -> Tensor:
    b, width = builder(), values.shape[-1]
    places = [indices[..., None].node, b.iota(width)]
    zeros = b.filled(0, values.type, (rows, width))
    return Tracer(b.scatter(zeros, places, values.node, "add", is_added[..., None].node))


def _sums_of_few_rows(rows: int, indices: Tensor, values: Tensor, is_added: Tensor) -> Tensor:
    """The same, added up where each row first occurs, since an exact sum takes much memory for each cell."""
    b, count, places = builder(), indices.size, flat_positions(indices.shape)
    firsts = Tracer(b.scatter(b.constant(count, I64, (rows,)), [indices.node], places.node, "min"))
    slots = clamped(firsts, count)
    sums = _sums_by_row(count, gathered(slots, [indices]), values, is_added)
    return np.where(firsts[:, None] < count, gathered(sums, [slots[:, None], iota(values.shape[-1])]), 0)


def _counts(rows: int, indices: Tensor) -> Tensor:
    return _sums_by_row(rows, indices, np.ones_like(indices[..., None]), indices >= 0)


@lowers(aten.embedding.default)
def embedding(weight: Tensor, indices: Tensor, *options_of_the_gradient: Any) -> Tensor:
    return gathered(weight, [in_range(indices, len(weight))[..., None], iota(weight.shape[1])])


@lowers(aten.embedding_dense_backward.default)
def embedding_backward(
    grad: Tensor, indices: Tensor, num_weights: int, padding_idx: int, scale_grad_by_freq: bool
) -> Tensor:
    indices = clamped(cast(indices, I64), num_weights)  # checked on the way in
    # Where sizes vary, only the table decides.
    are_few = num_weights * grad.shape[-1] > _SMALL_TABLE if current() else 2 * indices.size < num_weights
    add_up = _sums_of_few_rows if are_few and indices.size else _sums_by_row
    sums = add_up(num_weights, indices, widened(grad), indices != padding_idx)
    return (
        sums / cast(np.maximum(_counts(num_weights, indices), 1), sums.type) if scale_grad_by_freq else sums
    )


@lowers(aten.embedding_renorm_.default)
def embedding_renorm(weight: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    indices = in_range(indices, len(weight), counts_back=True)
    norms = cast(norm(rows := widened(weight), norm_type, 1, True), rows.type)
    is_shrunk = (_counts(len(weight), indices) > 0) & (norms > max_norm)
    return np.where(is_shrunk, rows * (max_norm / (norms + 1e-7)), rows)


@lowers(_bags_of)
def bags_of(indices: Tensor, offsets: Tensor) -> Tensor:
    """For each index, the last bag that starts at or before it."""
    if not offsets.size:
        return cast(0, I64)
    starts, bags = cast(offsets, I64), iota(len(offsets))
    is_in_order = np.where(bags == 0, starts == 0, starts >= np.roll(starts, 1)) & (starts <= len(indices))
    starts = Tracer(builder().check(starts.node, is_in_order.node, _BAD_OFFSET))
    return np.searchsorted(starts, iota(len(indices)), "right") - 1


def _first_maxima(rows: torch.Tensor, bags: torch.Tensor, count: int) -> torch.Tensor:
    """They are gathered, so that each passes its whole gradient to one row. An empty bag has zeros."""
    (length, width), values, owners = rows.shape, rows.detach(), bags[:, None].expand_as(rows)
    maxima = values.new_zeros(count, width).scatter_reduce(0, owners, values, "amax", include_self=False)
    wins = (values == maxima.gather(0, owners)) | values.isnan()
    places = torch.where(wins, torch.arange(length, device=rows.device)[:, None], length)
    firsts = places.new_full((count, width), length).scatter_reduce(0, owners, places, "amin")
    return torch.cat([rows, rows.new_zeros(1, width)]).gather(0, firsts)


@composes(aten.embedding_bag.default, aten.embedding_bag.padding_idx)
def embedding_bag(
    weight: torch.Tensor,
    indices: torch.Tensor,
    offsets: torch.Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    per_sample_weights: torch.Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[torch.Tensor, ...]:
    """What belongs to no bag goes to a spare one."""
    count, indices = offsets.shape[0] - include_last_offset, indices.flatten()
    bags = _bags_of(indices, offsets)
    if padding_idx is not None:
        bags = torch.where(indices == padding_idx % weight.shape[0], count, bags)
    rows = torch.embedding(weight, indices, -1, scale_grad_by_freq, sparse)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.reshape(-1, 1)
    sizes = bags.new_zeros(count + 1).index_add(0, bags, torch.ones_like(bags))
    if mode == _MAX:
        totals = _first_maxima(rows, bags, count + 1)
    else:
        totals = rows.new_zeros(count + 1, rows.shape[1]).index_add(0, bags, rows)
    if mode == _MEAN:
        totals = totals / sizes.clamp(min=1)[:, None]
    return totals[:count].clone(), bags, sizes[:count], bags.new_empty(0)
