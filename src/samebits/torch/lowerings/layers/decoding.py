"""Attention to a cache that grows with each token, and look-ups in its mask.

A plan for each length would take longer than the token. So the keys and values are padded to one of a few
lengths, and the real one is a run-time value. The padding gets no weight, and sums by the tree and chains
of products are the same with zeros at their ends.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from samebits.errors import BoundsError
from samebits.ir.types import I64
from samebits.torch.lowerings.core.axes import clamped, gathered
from samebits.torch.lowerings.core.promotion import Scalar, Tensor, cast
from samebits.torch.lowerings.layers import attention
from samebits.torch.lowerings.table import aten, lowers, pads
from samebits.tracing.rules.checks import require

_LEAST_STEP, _STEPS_PER_DOUBLING = 64, 4
_MOST_QUERIES = 16  # past which a length is mostly that of a batch or a prompt

_library = torch.library.Library("samebits", "FRAGMENT")
_library.define(f"padded_attention(Scalar length, {attention.OPERANDS}) -> (Tensor, Tensor, Tensor)")
_plain, _padded = torch.ops.samebits.attention.default, torch.ops.samebits.padded_attention.default
_library.define("padded_index(Tensor flat, Tensor[] indices, Scalar[] shape) -> Tensor")
PADDED_INDEX = torch.ops.samebits.padded_index.default
_pad = aten.constant_pad_nd.default


@lowers(_padded, meta=lambda length, *operands: _plain(*operands), growing={"k": -2, "v": -2, "mask": -1})
def padded_attention(length: Scalar, *operands: Any) -> list[Tensor]:
    return attention.attention(*operands, length=length)


@pads(_plain)
def _in_room(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: Any, seed: Any, *options: Any) -> Any:
    queries, length = q.shape[-2], k.shape[-2]
    if queries > _MOST_QUERIES or length <= queries or seed is not None:
        return None
    step = max(_LEAST_STEP, (1 << length.bit_length() - 1) // _STEPS_PER_DOUBLING)
    rest = step - length % step
    if mask is not None and mask.dim() and mask.shape[-1] == length:
        mask = _pad(mask, (0, rest))
    return _padded, (length, q, _pad(k, (0, 0, 0, rest)), _pad(v, (0, 0, 0, rest)), mask, seed, *options)


@lowers(PADDED_INDEX, meta=lambda flat, *_: torch.empty_like(flat))
def padded_index(flat: Tensor, indices: Sequence[Tensor], shape: Sequence[Scalar]) -> Tensor:
    """`x[*indices]`, where `flat` starts with the elements of `x`, whose shape is a run-time value."""
    why, fix = "index {value} is out of bounds for the dimension", "keep the indices within its size"
    place = cast(0, I64)
    for given, length in zip(indices, shape, strict=True):
        index, extent = cast(given, I64), cast(length, I64)
        index = require((index >= -extent) & (index < extent), why, fix, index, BoundsError)
        place = place * extent + np.where(index < 0, index + extent, index)
    return gathered(flat, [clamped(place, flat.size)])
