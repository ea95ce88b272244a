"""`grouped_mm`, which a mixture of experts calls: one ordinary product for each group."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import Tensor

from samebits.torch.lowerings.table import aten, composes, unsupported

_OP = aten._grouped_mm.default


@composes(_OP)
def grouped_mm(
    a: Tensor,
    b: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """A stack has a matrix for each group, and a lone matrix is cut where `offs` says that the groups end."""
    if bias is not None or out_dtype not in (None, a.dtype):
        raise unsupported("a bias or another out_dtype", _OP)
    if not {a.dim(), b.dim()} <= {2, 3} or a.shape[-1] != b.shape[-2]:
        raise RuntimeError(f"grouped_mm cannot multiply the shapes {tuple(a.shape)} and {tuple(b.shape)}")
    if (offs is None) != (a.dim() == b.dim() == 3):
        raise RuntimeError("grouped_mm takes offs if, and only if, an operand has two dimensions")
    with torch._C._DisableAutocast():
        if offs is None:
            return torch.bmm(a, b)
        if offs.dim() != 1 or any(x.dim() == 3 and len(x) != len(offs) for x in (a, b)):
            raise RuntimeError(f"grouped_mm needs one offset for each group, not {tuple(offs.shape)}")
        if a.dim() == 3:
            return _of_rows(b.mT, a.mT, offs).mT.contiguous()
        if b.dim() == 3:
            return _of_rows(a, b, offs)
        lengths = _lengths(offs, len(b))
        return torch.stack(list(map(torch.mm, a.split(lengths, 1)[:-1], b.split(lengths))))


def _of_rows(rows: Tensor, matrices: Tensor, ends: Tensor) -> Tensor:
    """Rows after the last group give zeros, where PyTorch leaves them unset."""
    *groups, rest = rows.split(_lengths(ends, len(rows)))
    products = map(torch.mm, groups, matrices.unbind())
    return torch.cat([*products, rest.new_zeros(len(rest), matrices.shape[2])])


def _lengths(ends: Tensor, total: int) -> list[int]:
    """Those of the groups, and of what is left after them."""
    lengths = [end - start for start, end in pairwise([0, *map(int, ends.cpu()), total])]
    if min(lengths) < 0:
        raise RuntimeError(f"grouped_mm needs offs that rise from 0 to at most {total}, not {ends.tolist()}")
    return lengths
