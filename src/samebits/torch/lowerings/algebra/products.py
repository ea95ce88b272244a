"""Matrix products. Those of f16 and bf16 are added in blocks, and all others are chains of `fma`.

A product of two vectors is the same, so a row has its bits whether or not it has a batch around it.
"""

from __future__ import annotations

from math import prod

import numpy as np
import torch

import samebits.ops as ops
from samebits.ir.types import I8
from samebits.torch.lowerings.core.promotion import Scalar, Tensor, cast, common_type, converted, widened
from samebits.torch.lowerings.table import apply, aten, composes, lowers
from samebits.tracing.core.registry import call
from samebits.tracing.rules.numeric.products import chained


def product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` in its working type, not yet rounded."""
    if a.type is not b.type:
        raise RuntimeError(f"a product's operands must have one dtype, not {a.dtype} and {b.dtype}")
    if a.type.kind == "h" and a.size and b.size:
        return call(ops.matmul, a, b, order="blocks")
    return widened(chained(a, b))


def _scaled(x: Tensor, factor: Scalar) -> Tensor:
    return x if type(factor) in (int, float) and factor == 1 else x * cast(factor, x.type)


def _added(addend: Tensor, total: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
    """`beta * addend + alpha * total`. If `beta` is zero, not even a NaN is taken from the addend."""
    addend, total = cast(addend, total.type), _scaled(total, alpha)
    if type(beta) in (int, float) and beta == 1:
        return total + addend
    beta = cast(beta, total.type)
    return np.where(beta == 0, total, total + addend * beta)


@lowers(aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default)
def mm(a: Tensor, b: Tensor) -> Tensor:
    return product(a, b)


@lowers(aten.mm.dtype, aten.bmm.dtype)
def mm_into_dtype(a: Tensor, b: Tensor, out_dtype: torch.dtype) -> Tensor:
    return product(a, b)


@lowers(aten.vdot.default)
def vdot(a: Tensor, b: Tensor) -> Tensor:
    return product(np.conj(a) if a.type.is_complex else a, b)


@lowers(aten._int_mm.default)
def int_mm(a: Tensor, b: Tensor) -> Tensor:
    return call(ops.matmul, cast(a, I8), b)


@lowers(aten.addmm.default, aten.baddbmm.default, aten.addmv.default)
def addmm(addend: Tensor, a: Tensor, b: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1) -> Tensor:
    if addend.type is not a.type:
        raise RuntimeError(
            f"the addend and the factors must have one dtype, not {addend.dtype} and {a.dtype}"
        )
    return _added(addend, product(a, b), beta, alpha)


@lowers(aten.addbmm.default)
def addbmm(addend: Tensor, a: Tensor, b: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1) -> Tensor:
    (count, height, length), width = a.shape, b.shape[-1]
    rows = a.transpose(1, 0, 2).reshape(height, count * length)
    return _added(addend, product(rows, b.reshape(count * length, width)), beta, alpha)


@lowers(aten.addr.default)
def addr(addend: Tensor, u: Tensor, v: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1) -> Tensor:
    addend, u, v = converted(common_type(addend, u, v), addend, u, v)
    return _added(addend, u[:, None] * v, beta, alpha)


@lowers(aten._trilinear.default)
def trilinear(
    first: Tensor,
    second: Tensor,
    third: Tensor,
    expand1: list[int],
    expand2: list[int],
    expand3: list[int],
    sumdim: list[int],
    unroll_dim: int = 1,
) -> Tensor:
    """That of `nn.Bilinear`: two products, from the left, with no rounding between them."""
    letters = [chr(ord("a") + axis) for axis in range(first.ndim + len(expand1))]

    def without(axes: list[int]) -> str:
        return "".join(letter for axis, letter in enumerate(letters) if axis not in axes)

    terms = ",".join(map(without, (expand1, expand2, expand3)))
    return np.einsum(f"{terms}->{without(sumdim)}", widened(first), widened(second), widened(third))


def _as_rows(x: torch.Tensor) -> torch.Tensor:
    return x if x.dim() == 2 else x.reshape(prod(x.shape[:-1]), x.shape[-1])


@composes(aten.matmul.default)
def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """A batch that shares a matrix is always folded into the rows, which decides that matrix's gradient."""
    if not (a.dim() and b.dim()):
        raise RuntimeError(
            f"both arguments to matmul need to be at least 1D, but they are {a.dim()}D and {b.dim()}D"
        )
    if b.dim() == 1:
        return matmul(a, b.unsqueeze(1)).squeeze(-1)
    if b.dim() == 2:
        return _reshaped(torch.mm(_as_rows(a), b), (*a.shape[:-1], b.shape[1]))
    if a.dim() <= 2:
        return matmul(b.mT, a) if a.dim() == 1 else matmul(b.mT, a.mT).mT.contiguous()
    batch = (
        a.shape[:-2] if a.shape[:-2] == b.shape[:-2] else torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    )
    left, right = (x.expand(*batch, -1, -1).reshape(prod(batch), *x.shape[-2:]) for x in (a, b))
    return _reshaped(torch.bmm(left, right), (*batch, a.shape[-2], b.shape[-1]))


_library = torch.library.Library("samebits", "FRAGMENT")
_library.define("linear(Tensor x, Tensor weight, Tensor? bias) -> Tensor")
_whole_linear = torch.ops.samebits.linear.default


@composes(aten.linear.default)
def linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """Without a derivative it is one operation, since each of its views would cost the host as much."""
    is_plain = weight.dim() == 2 and (bias is None or bias.dim() == 1) and x.dim()
    if is_plain and not torch.is_grad_enabled() and torch.autograd.forward_ad._current_level < 0:
        return _whole_linear(x, weight, bias)
    return _linear_in_steps(x, weight, bias)


@lowers(_whole_linear)
def whole_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    factors = x.reshape(prod(x.shape[:-1]), x.shape[-1]), weight.mT
    y = apply(aten.mm.default, *factors) if bias is None else apply(aten.addmm.default, bias, *factors)
    return y.reshape(*x.shape[:-1], weight.shape[0])


@torch.library.register_fake(_whole_linear, lib=_library)
def _linear_in_steps(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    """The bias is added before the one rounding. PyTorch does that only for some layouts of `x`."""
    if bias is None or weight.dim() != 2 or bias.dim() > 1 or not x.dim():
        y = matmul(x, weight.t())
        return y if bias is None else y + bias
    return _reshaped(torch.addmm(bias, _as_rows(x), weight.t()), (*x.shape[:-1], weight.shape[0]))


def _reshaped(x: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """A new tensor, which autograd does not take for a view."""
    return x if x.dim() == len(shape) else aten._unsafe_view.default(x, shape)
