"""Our definition of an initialiser whose method differs between PyTorch's versions."""

from __future__ import annotations

import math

import torch
from torch import Tensor


def truncated_normal(
    tensor: Tensor, mean: float, std: float, low: float, high: float, generator: torch.Generator | None = None
) -> Tensor:
    """The quantile of one uniform number. An interval above the mean is mirrored, to keep precision."""
    scale = -std if low + high > 2 * mean else std
    with torch.no_grad():
        ends = torch.tensor([mean - low, mean - high], dtype=torch.float64, device=tensor.device)
        first, last = torch.erfc(ends / (scale * math.sqrt(2))) / 2
        shares = torch.empty_like(tensor, dtype=torch.float64).uniform_(generator=generator)
        samples = torch.special.ndtri(torch.lerp(first, last, shares))
        return tensor.copy_(samples.mul_(scale).add_(mean).clamp_(low, high))
