"""Embeddings, and bags of them. A row's gradient and a bag's total are exact sums, rounded once."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from samebits.ir.types import I64
from samebits.torch.lowerings.axes import gathered, in_range
from samebits.torch.lowerings.promotion import Tensor, cast, widened
from samebits.torch.lowerings.table import aten, composes, lowers
from samebits.torch.lowerings.windows import clamped, iota
from samebits.tracing.core.state import builder
from samebits.tracing.core.tracer import Tracer

_SUM, _MEAN, _MAX = range(3)


def _sums_by_row(rows: int, indices: Tensor, values: Tensor, is_added: Tensor) -> Tensor:
    b, width = builder(), values.shape[-1]
    places = [indices[..., None].node, b.iota(width)]
    zeros = b.filled(0, values.type, (rows, width))
    return Tracer(b.scatter(zeros, places, values.node, "add", is_added[..., None].node))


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
    sums = _sums_by_row(num_weights, indices, widened(grad), indices != padding_idx)
    return (
        sums / cast(np.maximum(_counts(num_weights, indices), 1), sums.type) if scale_grad_by_freq else sums
    )


@lowers(aten.embedding_renorm_.default)
def embedding_renorm(weight: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    indices = in_range(indices, len(weight), counts_back=True)
    sizes = abs(rows := widened(weight))
    if norm_type == np.inf:
        norms = sizes.max(1, keepdims=True)
    else:
        norms = (sizes**norm_type).sum(1, keepdims=True) ** (1 / norm_type)
    is_shrunk = (_counts(len(weight), indices) > 0) & (norms > max_norm)
    return np.where(is_shrunk, rows * (max_norm / (norms + 1e-7)), rows)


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
    places = torch.arange(indices.shape[0], device=indices.device)
    bags = torch.searchsorted(offsets.long().contiguous(), places, right=True) - 1
    if padding_idx is not None:
        bags = torch.where(indices == padding_idx % weight.shape[0], count, bags)
    rows = torch.embedding(weight, indices, -1, scale_grad_by_freq, sparse)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.reshape(-1, 1)
    totals = rows.new_zeros(count + 1, rows.shape[1])
    sizes = bags.new_zeros(count + 1).index_add(0, bags, torch.ones_like(bags))
    if mode == _MAX:
        totals = totals.scatter_reduce(0, bags[:, None].expand_as(rows), rows, "amax", include_self=False)
    else:
        totals = totals.index_add(0, bags, rows)
    if mode == _MEAN:
        totals = totals / sizes.clamp(min=1)[:, None]
    return totals[:count].clone(), bags, sizes[:count], bags.new_empty(0)
