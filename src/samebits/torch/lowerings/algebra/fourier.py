"""Fourier transforms, which are those of `np.fft` under `sb.jit`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from samebits.torch.lowerings.core.promotion import Tensor
from samebits.torch.lowerings.table import aten, lowers

# PyTorch divides by 1, by the root of the length or by the length. NumPy names the direction that divides.
_FORWARD: Any = "backward", "ortho", "forward"
_INVERSE = _FORWARD[::-1]


@lowers(aten._fft_c2c.default)
def complex_transform(x: Tensor, dims: Sequence[int], normalization: int, forward: bool) -> Tensor:
    if not dims:
        return x
    transform, norms = (np.fft.fftn, _FORWARD) if forward else (np.fft.ifftn, _INVERSE)
    return transform(x, axes=tuple(dims), norm=norms[normalization])


@lowers(aten._fft_r2c.default)
def from_real(x: Tensor, dims: Sequence[int], normalization: int, onesided: bool) -> Tensor:
    return (np.fft.rfftn if onesided else np.fft.fftn)(x, axes=tuple(dims), norm=_FORWARD[normalization])


@lowers(aten._fft_c2r.default)
def to_real(x: Tensor, dims: Sequence[int], normalization: int, last_length: int) -> Tensor:
    lengths = (*(x.shape[dim] for dim in dims[:-1]), last_length)
    return np.fft.irfftn(x, lengths, tuple(dims), _INVERSE[normalization])
