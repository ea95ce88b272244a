"""Softmax, whose sum does not depend on where a row's zeros lie.

A masked position adds a zero, which would move the other terms to other places in the tree of a sum. So in
f32 each term is rounded to a multiple of 2^-35, and those are added in f64. No term exceeds 1, so that sum is
exact for up to 2^18 terms, and has one value in any order.
"""

from __future__ import annotations

import numpy as np
import torch

from samebits.ir.types import F32, F64
from samebits.torch.lowerings.core.promotion import Tensor, cast, widened
from samebits.torch.lowerings.table import aten, lowers

_STEPS = 2.0**35  # of a term between 0 and 1


def greatest_of(x: Tensor, axis: int | None) -> Tensor:
    """It keeps the axis, which may be empty."""
    return x.max(axis, keepdims=True) if x.size else x.sum(axis, keepdims=True)


def total_of(terms: Tensor, axis: int | None) -> Tensor:
    """The sum of numbers from 0 to 1. It keeps the axis."""
    if terms.type is not F32:
        return terms.sum(axis, keepdims=True)
    return cast(cast(np.rint(terms * _STEPS), F64).sum(axis, keepdims=True), F32) * (1 / _STEPS)


def _axis(x: Tensor, dim: int) -> int | None:
    return dim if x.ndim else None


def _shifted(x: Tensor, axis: int | None) -> Tensor:
    if not x.type.is_float:
        raise RuntimeError(f"a softmax takes floats, not {x.dtype}")
    x = widened(x)
    return x - greatest_of(x, axis)


@lowers(aten._softmax.default)
def softmax(x: Tensor, dim: int, half_to_float: bool = False) -> Tensor:
    terms = np.exp(_shifted(x, axis := _axis(x, dim)))
    return terms * (1 / total_of(terms, axis))


@lowers(aten._safe_softmax.default)
def safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    x = widened(x if dtype is None else cast(x, dtype))
    return np.where((x == -np.inf).all(_axis(x, dim), keepdims=True), 0, softmax(x, dim))


@lowers(aten._log_softmax.default)
def log_softmax(x: Tensor, dim: int, half_to_float: bool = False) -> Tensor:
    shifted = _shifted(x, axis := _axis(x, dim))
    return shifted - np.log(total_of(np.exp(shifted), axis))


@lowers(aten._softmax_backward_data.default)
def softmax_backward(grad: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype) -> Tensor:
    grad, output = widened(grad), widened(output)
    return output * (grad - (grad * output).sum(_axis(grad, dim), keepdims=True))


@lowers(aten._log_softmax_backward_data.default)
def log_softmax_backward(grad: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype) -> Tensor:
    grad, output = widened(grad), widened(output)
    return grad - np.exp(output) * grad.sum(_axis(grad, dim), keepdims=True)
