"""Random operations. An element's number depends on the seed, the count of draws and its place in C order.

So it depends on neither the strides nor the device. f16 and bf16 numbers are those of f32, rounded.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from samebits import random
from samebits.ir.types import BOOL, F32, F64, I64, U64, Type
from samebits.torch.lowerings.core.axes import along
from samebits.torch.lowerings.core.promotion import (
    TORCH_DTYPES,
    Scalar,
    Tensor,
    cast,
    converted,
    op,
    result_form,
    widened,
    working_type,
)
from samebits.torch.lowerings.elementwise.activations import leaky_relu, leaky_relu_backward
from samebits.torch.lowerings.elementwise.arithmetic import joined, mul, multiply_add
from samebits.torch.lowerings.table import aten, composes, draw, every_form, lowers
from samebits.torch.lowerings.tensors.ordering import topk
from samebits.torch.lowerings.tensors.reductions import reduced, scanned
from samebits.torch.lowerings.tensors.searching import searchsorted
from samebits.tracing.core.registry import call
from samebits.tracing.rules.checks import require

Shape = Sequence[int]


def random_bits(shape: Shape) -> Tensor:
    return call(random.bits, *draw(shape))


def _standard(distribution: Any, shape: Shape, type_: Type) -> Tensor:
    """In the working type. Each part of a complex number has a draw of its own."""
    if type_.is_complex:
        return joined(*(_standard(distribution, shape, type_.part) for _ in range(2)))
    if not type_.is_float:
        raise TypeError(f"this distribution needs a floating-point dtype, not {type_.dtype}")
    return call(distribution, *draw(shape), working_type(type_).dtype.type)


def open_fraction(bits: Tensor, type_: Type) -> Tensor:
    """Strictly between 0 and 1. It has all 64 bits near 0, which a logarithm needs."""
    fraction = op("fma", cast(cast(bits >> 1, I64), type_), 2.0**-63, 2.0**-64)
    return np.minimum(fraction, 1 - 2.0 ** -(type_.fraction_bits + 1))


def _standard_exponential(shape: Shape, type_: Type) -> Tensor:
    return -np.log1p(-open_fraction(random_bits(shape), type_))


def _demand(holds: bool, demand: str) -> None:
    if not holds:
        raise ValueError(demand)


# Real numbers


@lowers(*every_form(aten.rand), *every_form(aten.rand_like))
def rand(*sizes: object, **options: object) -> Tensor:
    return uniform(result_form())


@lowers(aten.uniform.default)
def uniform(x: Tensor, low: float = 0.0, high: float = 1.0, **options: object) -> Tensor:
    """A number that rounds up to `high` becomes `low`, which keeps the interval half open."""
    _demand(low <= high, f"uniform_ needs from <= to, but they are {low} and {high}")
    part = x.type.part
    if part.is_float:
        fits = max(-low, high, high - low) <= torch.finfo(TORCH_DTYPES[part]).max
        _demand(fits, f"the interval from {low} to {high} is out of bounds for {part.dtype}")

    def real(type_: Type) -> Tensor:
        start, end = (widened(cast(each, type_)) for each in (low, high))
        value = widened(cast(op("fma", _standard(random.uniform, x.shape, type_), end - start, start), type_))
        return np.where(value < end, value, start)

    return joined(real(x.type.part), real(x.type.part)) if x.type.is_complex else real(x.type)


@lowers(*every_form(aten.randn), *every_form(aten.randn_like))
def randn(*sizes: object, **options: object) -> Tensor:
    type_, shape = result_form()
    numbers = _standard(random.normal, shape, type_)
    return numbers * math.sqrt(0.5) if type_.is_complex else numbers


@lowers(
    aten.normal.Tensor_float, aten.normal.float_Tensor, aten.normal.Tensor_Tensor, aten.normal.float_float
)
def normal(mean: Tensor | float, std: Tensor | float = 1.0, *size: object, **options: object) -> Tensor:
    why, fix = "a standard deviation cannot be {value}{element}", "pass std >= 0"
    std = require(cast(std, F64) >= 0, why, fix, std)
    mean, std = converted(result_form().type, mean, std)
    return multiply_add(randn(), std, mean)


@lowers(aten.normal_functional.default)
def normal_like(x: Tensor, mean: float = 0.0, std: float = 1.0, **options: object) -> Tensor:
    return normal(mean, std)


@lowers(aten.log_normal.default)
def log_normal(x: Tensor, mean: float = 1.0, std: float = 2.0, **options: object) -> Tensor:
    _demand(std > 0, f"log_normal_ needs std > 0, not {std}")
    return np.exp(normal(mean, std))


@lowers(aten.exponential.default)
def exponential(x: Tensor, rate: float = 1.0, **options: object) -> Tensor:
    _demand(rate > 0, f"exponential_ needs lambd > 0, not {rate}")
    return _standard_exponential(x.shape, working_type(x.type)) / rate


@lowers(aten.cauchy.default)
def cauchy(x: Tensor, median: float = 0.0, sigma: float = 1.0, **options: object) -> Tensor:
    _demand(sigma > 0, f"cauchy_ needs sigma > 0, not {sigma}")
    return op("fma", np.tan(math.pi * (_standard(random.uniform, x.shape, x.type) - 0.5)), sigma, median)


# Integers


def _integers(low: Tensor | int, high: Tensor | int) -> Tensor:
    """From `low` to below `high`: the high half of the product of their count and 64 random bits."""
    if type(low) is type(high) is int:
        type_ = result_form().type
        _demand(low < high, f"there is no integer from {low} to below {high}")
        is_held = type_.is_float or type_.lowest <= low <= high - 1 <= type_.highest
        _demand(is_held, f"the integers from {low} to below {high} are out of bounds for {type_.dtype}")
    count = cast(high, U64) - cast(low, U64)
    return cast(op("mulhi", random_bits(result_form().shape), count), I64) + low


@lowers(aten.randint.default, aten.randint.generator)
def randint(high: int, size: Shape, **options: object) -> Tensor:
    return _integers(0, high)


@lowers(aten.randint.low, aten.randint.low_generator)
def randint_from(low: int, high: int, size: Shape, **options: object) -> Tensor:
    return _integers(low, high)


@lowers(*every_form(aten.randint_like), *every_form(aten.random))
def integers_like(x: Tensor, *ends: Tensor | int | None, **options: object) -> Tensor:
    """Without an upper end, they reach the last of the consecutive integers that the type holds."""
    low, high = ends if len(ends) == 2 else (0, *ends) if ends else (0, None)
    if high is not None:
        return _integers(low, high)
    if x.type.size == 8 and x.type.is_integer and low == x.type.lowest:
        return random_bits(x.shape)
    return _integers(low, _last_integer(x.type) + 1)


def _last_integer(type_: Type) -> int:
    return 2 << type_.fraction_bits if type_.is_float else type_.highest


@lowers(*every_form(aten.randperm))
def randperm(count: int, **options: object) -> Tensor:
    type_ = result_form().type
    _demand(count <= _last_integer(type_) + 1, f"{type_.dtype} cannot hold all the integers below {count}")
    return np.argsort(random_bits([count]))


@lowers(aten.geometric.default)
def geometric(x: Tensor, p: float, **options: object) -> Tensor:
    _demand(0 < p < 1, f"geometric_ needs 0 < p < 1, not {p}")
    return np.ceil(_standard_exponential(x.shape, F64) / -np.log1p(-cast(p, F64)))


# Trials


def _trials(shape: Shape, p: Tensor | Scalar) -> Tensor:
    """True with the probability `p`."""
    return _standard(random.uniform, shape, F32) < p


def _probability(p: Tensor) -> Tensor:
    p = widened(p)
    return require((p >= 0) & (p <= 1), "{value} is no probability{element}", "keep it between 0 and 1", p)


@lowers(aten.bernoulli.default, aten.bernoulli.Tensor)
def bernoulli(x: Tensor, p: Tensor | None = None, **options: object) -> Tensor:
    return _trials(x.shape, _probability(x if p is None else p))


@lowers(aten.bernoulli.p)
def bernoulli_by_number(x: Tensor, p: float = 0.5, **options: object) -> Tensor:
    _demand(0 <= p <= 1, f"a probability must be between 0 and 1, not {p}")
    return _trials(x.shape, p)


@lowers(aten.native_dropout.default)
def dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return x, cast(True, BOOL)
    is_kept = bernoulli_by_number(x, 1 - p)
    return dropout_backward(x, is_kept, 0.0 if p == 1 else 1 / (1 - p)), is_kept


@composes(aten.dropout.default)
def composed_dropout(x: torch.Tensor, p: float, train: bool) -> torch.Tensor:
    """On a CPU, PyTorch would round the scale to the tensor's type first."""
    _demand(0 <= p <= 1, f"dropout probability has to be between 0 and 1, but got {p}")
    return torch.native_dropout(x, p, True)[0] if train and p else x


@lowers(aten.native_dropout_backward.default, aten._masked_scale.default)
def dropout_backward(grad: Tensor, is_kept: Tensor, scale: float) -> Tensor:
    """As in PyTorch, a NaN that is dropped stays NaN."""
    return mul(grad, is_kept) * scale


@lowers(aten.rrelu_with_noise.default)
def rrelu(
    x: Tensor,
    noise: Tensor,
    low: Scalar = 1 / 8,
    high: Scalar = 1 / 3,
    training: bool = False,
    *_: object,
    **options: object,
) -> Tensor:
    if not training:
        return leaky_relu(x, (low + high) / 2)
    noise[...] = cast(np.where(widened(x) > 0, 1, uniform(x, float(low), float(high))), noise.type)
    return mul(x, noise)


@lowers(aten.rrelu_with_noise_backward.default)
def rrelu_backward(
    grad: Tensor, x: Tensor, noise: Tensor, low: Scalar, high: Scalar, training: bool, is_result: bool
) -> Tensor:
    return mul(grad, noise) if training else leaky_relu_backward(grad, x, (low + high) / 2)


@lowers(aten.multinomial.default)
def multinomial(weights: Tensor, count: int, replacement: bool = False, **options: object) -> Tensor:
    _demand(count > 0, f"multinomial cannot take {count} samples")
    weights, last, fix = widened(weights), weights.ndim - 1, "look for NaN in the logits, or clamp them"
    why = "multinomial cannot take a weight of {value}{element}"
    weights = require((weights >= 0) & (weights < math.inf), why, fix, weights)
    require(reduced("max", weights, last) > 0, "the weights of a row are all zero{element}", fix)
    if replacement and count > 1:
        # Sums by the tree may fall, or rise at a weight of zero. Their running maximum here does neither.
        bounds = scanned("max", np.where(weights > 0, scanned("sum", cast(weights, F64), last), 0), last)
        targets = _standard(random.uniform, result_form().shape, F64) * along(bounds, last, slice(-1, None))
        return np.minimum(searchsorted(bounds, targets, right=True), weights.shape[-1] - 1)
    # A race, in which each category arrives after an exponential time whose rate is its weight.
    speeds = (
        weights / reduced("max", weights, last, True) / _standard_exponential(weights.shape, weights.type)
    )
    return reduced("argmax", speeds, last, True) if count == 1 else topk(speeds, count, last)[1]
