"""What `torch.autocast` does to each operation, on every device and in every version of PyTorch.

The lists are those that PyTorch documents for CUDA. No cast is cached: a cached one would sum its weight's
gradients in the narrow type, and how many would depend on where a compiled graph breaks.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from enum import Enum
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch._ops import OpOverload


class Policy(Enum):
    """Each is a list of operations."""

    NARROW = """_convolution _convolution.deprecated addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d
        conv1d.padding conv2d conv2d.padding conv3d conv3d.padding conv_tbc conv_transpose1d
        conv_transpose2d.input conv_transpose3d.input convolution einsum gru_cell linalg_multi_dot
        linalg_vecdot linear lstm_cell matmul mm mv prelu rnn_relu_cell rnn_tanh_cell
        scaled_dot_product_attention"""
    FLOAT32 = """_upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact1d
        _upsample_nearest_exact2d _upsample_nearest_exact3d acos asin binary_cross_entropy
        binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss cosine_similarity cross_entropy_loss
        dist erfinv exp expm1 frobenius_norm.dim group_norm hinge_embedding_loss huber_loss kl_div l1_loss
        layer_norm log log10 log1p log2 logsumexp margin_ranking_loss mse_loss multi_margin_loss
        multilabel_margin_loss native_layer_norm nll_loss nll_loss2d norm.Scalar norm.ScalarOpt_dim
        nuclear_norm nuclear_norm.dim pdist poisson_nll_loss pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor
        reciprocal renorm rms_norm rsqrt sinh smooth_l1_loss soft_margin_loss softplus tan triplet_margin_loss
        upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d upsample_nearest2d
        upsample_nearest3d upsample_trilinear3d"""
    FLOAT32_RESULT = """cumprod cumsum linalg_matrix_norm linalg_matrix_norm.str_ord linalg_vector_norm
        log_softmax.int prod prod.dim_int softmax.int sum sum.dim_IntList"""
    WIDEST = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot"


_ELIGIBLE = frozenset({torch.float16, torch.bfloat16, torch.float32})
_KEYS = DispatchKeySet(DispatchKey.AutocastCPU) | DispatchKeySet(DispatchKey.AutocastCUDA)


def named(name: str) -> OpOverload | None:
    """None for another library's operation, or one that this version lacks."""
    packet, _, overload = name.removeprefix("aten::").partition(".")
    return (
        None
        if "::" in packet
        else getattr(getattr(torch.ops.aten, packet, None), overload or "default", None)
    )


@functools.cache
def policies() -> dict[OpOverload, Policy]:
    return {op: policy for policy in Policy for name in policy.value.split() if (op := named(name))}


def kernel_for(op: OpOverload, device: str) -> Callable[..., Any]:
    policy = policies()[op]
    names = [each.name for each in op._schema.arguments]

    def kernel(keys: Any, /, *args: Any, **keywords: Any) -> Any:
        with torch._C._ExcludeDispatchKeyGuard(_KEYS):
            if policy is Policy.FLOAT32_RESULT:
                is_given = len(args) > names.index("dtype") or keywords.get("dtype") is not None
                if not is_given and args[0].dtype in _ELIGIBLE:
                    keywords["dtype"] = torch.float32
                return op(*args, **keywords)
            dtype = torch.get_autocast_dtype(device)
            if policy is Policy.FLOAT32 or (policy is Policy.WIDEST and _has_float32(args)):
                dtype = torch.float32
            return op(*_cast(args, dtype), **{name: _cast(each, dtype) for name, each in keywords.items()})

    return kernel


def _has_float32(args: Any) -> bool:
    return any(isinstance(each, Tensor) and each.dtype == torch.float32 for each in args)


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, Tensor):
        return value.to(dtype) if value.dtype != dtype and value.dtype in _ELIGIBLE else value
    return [_cast(each, dtype) for each in value] if isinstance(value, list | tuple) else value
