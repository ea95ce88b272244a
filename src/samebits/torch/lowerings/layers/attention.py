"""`scaled_dot_product_attention`, as one operator and its gradient, so that no scores are saved between them.

    scores = (q @ k.T) * scale + mask
    terms = exp(scores - max(scores))
    out = (terms @ v) * (1 / sum(terms))

The sum is that of `softmax.py`. A masked key adds only zeros to it and to the last product, so padding
changes no bit. Strip mining keeps the scores out of memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import sqrt
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

import samebits.random as random
from samebits.ir.types import BOOL, U32, U64
from samebits.torch.lowerings.algebra.products import product
from samebits.torch.lowerings.core.axes import flat_positions, iota
from samebits.torch.lowerings.core.promotion import Tensor, cast, widened
from samebits.torch.lowerings.layers.softmax import greatest_of, total_of
from samebits.torch.lowerings.table import aten, composes, lowers, results, unsupported
from samebits.tracing.core.registry import call

_DROPOUT_BITS, _PER_DRAW = 16, 4  # One draw of 64 bits serves four keys.

_library = torch.library.Library("samebits", "FRAGMENT")
OPERANDS = (
    "Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? seed, float dropout, bool causal, float? scale"
)
_library.define(f"attention({OPERANDS}) -> (Tensor, Tensor, Tensor)")
_library.define(
    f"attention_backward(Tensor grad, Tensor out, Tensor peaks, Tensor shares, bool of_mask, {OPERANDS})"
    " -> (Tensor, Tensor, Tensor, Tensor)"
)
_forward, _backward = torch.ops.samebits.attention.default, torch.ops.samebits.attention_backward.default


def _in_groups(x: Tensor, groups: int) -> Tensor:
    """With an axis for the heads of the keys, and one for the heads of the queries that share each."""
    *batch, heads, height, width = x.shape if x.ndim > 2 else (1,) * (3 - x.ndim) + x.shape
    return x.reshape(*batch, min(groups, heads), heads // max(min(groups, heads), 1), height, width)


def _places(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each element's query and key."""
    return iota(x.shape[-2], 1), iota(x.shape[-1])


class _Scores(NamedTuple):
    """Its tensors are in groups."""

    q: Tensor
    k: Tensor
    mask: Tensor | None
    seed: Tensor | None
    dropout: float
    is_causal: bool
    scale: float

    def values(self) -> Tensor:
        scores, mask = product(self.q, self.k.mT) * self.scale, self.mask
        if mask is not None:
            scores = (
                np.where(mask, scores, -np.inf) if mask.type is BOOL else scores + cast(mask, scores.type)
            )
        if self.is_causal:
            query, key = _places(scores)
            scores = np.where(key <= query, scores, -np.inf)
        return scores

    def dropped(self, x: Tensor) -> Tensor:
        if self.seed is None:
            return x
        heads, (query, key) = flat_positions((*x.shape[:-2], 1, 1)), _places(x)
        words = call(random.bits, self.seed, (heads, query, key // _PER_DRAW))
        parts = cast(words >> cast(key % _PER_DRAW * _DROPOUT_BITS, U64), U32) & (1 << _DROPOUT_BITS) - 1
        is_kept = parts >= round(self.dropout * (1 << _DROPOUT_BITS))
        return np.where(is_kept, x * (1 / (1 - self.dropout) if self.dropout < 1 else 0), 0)


def _prepared(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor,
    seed: Tensor,
    dropout: float,
    causal: bool,
    scale: float | None,
) -> tuple[_Scores, Tensor, int]:
    groups = max(each.shape[-3] if each.ndim > 2 else 1 for each in (k, v))
    q, k, v, mask = (None if each is None else _in_groups(each, groups) for each in (q, k, v, mask))
    q = np.broadcast_to(q, np.broadcast_shapes(*(each.shape[:-2] for each in (q, k, v))) + q.shape[-2:])
    scale = 1 / sqrt(q.shape[-1] or 1) if scale is None else scale
    return _Scores(q, k, mask, seed, dropout, causal, scale), v, groups


@lowers(_forward)
def attention(*operands: Any, length: Any = None) -> list[Tensor]:
    """Also each row's greatest score, and the inverse of its sum. A row that sees no key gives zeros.

    With `length`, the keys from there on are padding.
    """
    scores, v, _ = _prepared(*operands)
    values = scores.values()
    if length is not None:
        values = np.where(iota(values.shape[-1]) < length, values, -np.inf)
    peaks = greatest_of(values, -1)
    terms = np.where(values == -np.inf, 0, np.exp(values - peaks))
    totals = total_of(terms, -1)
    shares = np.where(totals == 0, 0, 1 / totals)
    out = product(cast(scores.dropped(terms), v.type), v) * shares + 0.0  # which makes every zero positive
    pairs = zip((out, peaks, shares), results(), strict=True)
    return [each.reshape(layout.shape) for each, layout in pairs if layout]


def _summed_to(grad: Tensor, x: Tensor, given: Tensor) -> Tensor:
    """Over the axes along which `x`, which is `given` in groups, was broadcast.

    Each term is rounded first, so shared heads have the gradient of repeated ones. Libraries choose between
    the two by whether they are being compiled.
    """
    shape = (1,) * (grad.ndim - x.ndim) + x.shape
    axes = tuple(axis for axis in range(grad.ndim) if shape[axis] != grad.shape[axis])
    return (widened(cast(grad, given.type)).sum(axes) if axes else grad).reshape(given.shape)


@lowers(_backward)
def attention_backward(
    grad: Tensor, out: Tensor, peaks: Tensor, shares: Tensor, of_mask: bool, *operands: Any
) -> tuple[Tensor, ...]:
    scores, v, groups = _prepared(*operands)
    grad, out, peaks, shares = (_in_groups(each, groups) for each in (grad, out, peaks, shares))
    levels = (widened(grad) * widened(out)).sum(-1, keepdims=True)
    values = scores.values()
    weights = np.where(values == -np.inf, 0, np.exp(values - peaks) * shares)
    slopes = weights * (scores.dropped(product(grad, v.mT)) - levels)

    q, k, given_v, mask, *_ = operands
    for_mask = _summed_to(slopes, scores.mask, mask) if of_mask else None
    # A key without weight passes nothing on, whatever its value. So the compiler can leave it out.
    slopes = cast(np.where(weights == 0, 0, slopes), v.type)
    of_q = _summed_to(product(slopes, scores.k) * scores.scale, _in_groups(q, groups), q)
    of_k = _summed_to(product(slopes.mT, scores.q) * scores.scale, scores.k, k)
    of_v = _summed_to(product(cast(scores.dropped(weights), v.type).mT, grad), v, given_v)
    return of_q, of_k, of_v, for_mask


def _batch_shape(q: torch.Tensor, *others: torch.Tensor) -> Sequence[int]:
    """Grouped heads count as those of the queries."""
    shapes = [
        (*x.shape[:-3], 1) if min(x.dim(), q.dim()) > 2 and q.shape[-3] != 1 else x.shape[:-2] for x in others
    ]
    return (
        q.shape[:-2]
        if all(x.shape[:-2] == q.shape[:-2] for x in others)
        else torch.broadcast_shapes(q.shape[:-2], *shapes)
    )


@torch.library.register_fake(_forward, lib=_library)
def _attention_layouts(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *_: Any
) -> tuple[torch.Tensor, ...]:
    rows, wide = (*_batch_shape(q, k, v), q.shape[-2]), torch.promote_types(q.dtype, torch.float32)
    shape = (*rows, v.shape[-1])
    out = torch.empty_like(q) if shape == q.shape and q.stride(-1) == 1 else q.new_empty(shape)
    return out, q.new_empty((*rows, 1), dtype=wide), q.new_empty((*rows, 1), dtype=wide)


@torch.library.register_fake(_backward, lib=_library)
def _gradient_layouts(*arguments: Any) -> tuple[torch.Tensor, ...]:
    of_mask, q, k, v, mask = arguments[4:9]
    return *map(torch.empty_like, (q, k, v)), mask.new_empty(mask.shape) if of_mask else q.new_empty(0)


def _below_autograd(op: Any, *operands: Any) -> Any:
    """Gradients stay enabled for the outer transforms of `torch.func`, each of which records the call too."""
    with torch.enable_grad(), torch._C._AutoDispatchBelowAutograd():
        return op(*operands)


class _Attention(_SingleLevelFunction):
    @staticmethod
    def forward(context: Any, *operands: Any) -> Any:
        made = _below_autograd(_forward, *operands)
        context.mark_non_differentiable(*made[1:])
        context.set_materialize_grads(False)
        context.save_for_backward(*made, *operands[:5])
        context.options = operands[5:]
        return made

    @staticmethod
    def backward(context: Any, grad: torch.Tensor | None, *_: None) -> Any:
        if grad is None:
            return (None,) * 8
        saved, of_mask = context.saved_tensors, context.needs_input_grad[3]
        *gradients, for_mask = _backward(grad, *saved[:3], of_mask, *saved[3:], *context.options)
        return *gradients, for_mask if of_mask else None, None, None, None, None


class _Gradient(_SingleLevelFunction):
    @staticmethod
    def forward(context: Any, *operands: Any) -> Any:
        return _below_autograd(_backward, *operands)

    @staticmethod
    def backward(context: Any, *grads: torch.Tensor) -> Any:
        raise unsupported("a second derivative", aten.scaled_dot_product_attention.default)


def _recorded(function: Any, op: Any, *operands: Any) -> Any:
    if not torch.is_grad_enabled() and forward_ad._current_level < 0:
        with torch._C._AutoDispatchBelowAutograd():
            return op(*operands)
    with enable_single_level_autograd_function():
        return function.apply(*operands)


for _function, _op in (_Attention, _forward), (_Gradient, _backward):
    _library.impl(_op, partial(_recorded, _function, _op), "Autograd")


def _require_fitting(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor | None, has_groups: bool
) -> None:
    def refuse(why: str) -> RuntimeError:
        shapes = ", ".join(str(tuple(each.shape)) for each in (q, k, v, mask) if each is not None)
        return RuntimeError(f"scaled_dot_product_attention: {why}; the shapes are {shapes}")

    if not (q.dtype == k.dtype == v.dtype and q.is_floating_point()):
        raise refuse(f"query, key and value need one float dtype, not {q.dtype}, {k.dtype} and {v.dtype}")
    if min(q.dim(), k.dim(), v.dim()) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise refuse("query, key and value must end in (L, E), (S, E) and (S, Ev)")
    for x in (k, v):
        if min(x.dim(), q.dim()) > 2 and q.shape[-3] not in (1, x.shape[-3]) and x.shape[-3] != 1:
            if not has_groups or q.shape[-3] % x.shape[-3]:
                raise refuse("the heads must match, or with enable_gqa=True divide those of the query")
    if mask is not None:
        if mask.dtype not in (torch.bool, torch.float32, q.dtype):
            raise refuse(f"attn_mask must be bool, float32 or {q.dtype}, not {mask.dtype}")
        scores = (*_batch_shape(q, k, v), q.shape[-2], k.shape[-2])
        pairs = zip(reversed(mask.shape), reversed(scores), strict=False)
        if mask.dim() > len(scores) or any(own != 1 and own != wanted for own, wanted in pairs):
            raise refuse("attn_mask does not broadcast to the scores")


@composes(aten.scaled_dot_product_attention.default)
def scaled_dot_product_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    _require_fitting(query, key, value, attn_mask, enable_gqa)
    if not 0 <= dropout_p <= 1:
        raise RuntimeError(
            f"scaled_dot_product_attention: dropout_p must lie between 0 and 1, not {dropout_p}"
        )
    if min(key.dim(), value.dim()) > 2 and key.shape[-3] != value.shape[-3] and enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    seed = torch.randint(1 << 62, (), device=query.device) if dropout_p else None
    return _forward(query, key, value, attn_mask, seed, dropout_p, is_causal, scale)[0]
