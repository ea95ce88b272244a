"""Activation functions, each beside its backward operation."""

from __future__ import annotations

import math

import numpy as np

from samebits.torch.lowerings.core.axes import along, axis_of
from samebits.torch.lowerings.core.promotion import Scalar, Tensor, as_floats, cast, function, op, widened
from samebits.torch.lowerings.elementwise.arithmetic import clamp, fitted, in_common_type, where
from samebits.torch.lowerings.elementwise.elementary import conjugate, on_floats
from samebits.torch.lowerings.table import aten, lowers

_SQRT_HALF = math.sqrt(0.5)
_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)
# GELU's approximation is x * (1 + tanh(u)) / 2, which is x * sigmoid(2 * u). These are the terms of 2 * u.
_GELU_LINEAR = 4 * _NORMAL_PEAK
_GELU_CUBIC = 0.044715 * _GELU_LINEAR


# Piecewise linear


@lowers(aten.relu.default)
def relu(x: Tensor) -> Tensor:
    return np.maximum(widened(x), 0)


@lowers(aten.threshold.default)
def threshold(x: Tensor, limit: Scalar, value: Scalar) -> Tensor:
    return where(widened(x) <= widened(cast(limit, x.type)), cast(value, x.type), x)


@lowers(aten.threshold_backward.default)
def threshold_backward(grad: Tensor, x: Tensor, limit: Scalar) -> Tensor:
    return where(widened(x) <= widened(cast(limit, x.type)), 0, grad)


@lowers(aten.hardtanh.default)
def hardtanh(x: Tensor, low: Scalar = -1, high: Scalar = 1) -> Tensor:
    return clamp(x, *(fitted(end, x) if x.type.is_integer else cast(end, x.type) for end in (low, high)))


@lowers(aten.hardtanh_backward.default)
@on_floats
def hardtanh_backward(grad: Tensor, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return np.where((x <= low) | (x >= high), 0, grad)


@lowers(aten.leaky_relu.default, aten._prelu_kernel.default)
def leaky_relu(x: Tensor, slope: Tensor | Scalar = 0.01) -> Tensor:
    x, slope = as_floats(x, slope)
    return np.where(x > 0, x, x * slope)


@lowers(aten.leaky_relu_backward.default)
def leaky_relu_backward(grad: Tensor, x: Tensor, slope: Scalar, is_result: bool = False) -> Tensor:
    grad, x, slope = as_floats(grad, x, slope)
    return np.where(x > 0, grad, grad * slope)


@lowers(aten._prelu_kernel_backward.default)
@on_floats
def prelu_backward(grad: Tensor, x: Tensor, slope: Tensor) -> tuple[Tensor, Tensor]:
    return np.where(x > 0, grad, grad * slope), np.where(x > 0, 0, grad * x)


@lowers(aten.hardshrink.default)
def hardshrink(x: Tensor, width: Scalar = 0.5) -> Tensor:
    return shrink_backward(x, x, width)


@lowers(aten.softshrink.default)
def softshrink(x: Tensor, width: Scalar = 0.5) -> Tensor:
    x, width = as_floats(x, width)
    return np.where(abs(x) <= width, 0, x - np.copysign(width, x))


@lowers(aten.hardshrink_backward.default, aten.softshrink_backward.default)
def shrink_backward(grad: Tensor, x: Tensor, width: Scalar) -> Tensor:
    x, width = map(widened, in_common_type(x, width))
    return where(abs(x) <= width, 0, grad)


@lowers(aten.hardsigmoid.default)
@on_floats
def hardsigmoid(x: Tensor) -> Tensor:
    return clamp(x + 3, 0, 6) / 6


@lowers(aten.hardsigmoid_backward.default)
@on_floats
def hardsigmoid_backward(grad: Tensor, x: Tensor) -> Tensor:
    return np.where(abs(x) < 3, grad / 6, 0)


@lowers(aten.hardswish.default)
@on_floats
def hardswish(x: Tensor) -> Tensor:
    return x * clamp(x + 3, 0, 6) / 6


@lowers(aten.hardswish_backward.default)
@on_floats
def hardswish_backward(grad: Tensor, x: Tensor) -> Tensor:
    return np.where(x <= -3, 0, np.where(x < 3, grad * (x / 3 + 0.5), grad))


# Smooth


@lowers(aten.sigmoid.default)
@on_floats
def sigmoid(x: Tensor) -> Tensor:
    return 1 / (1 + np.exp(-x))


@lowers(aten.sigmoid_backward.default)
@on_floats
def sigmoid_backward(grad: Tensor, y: Tensor) -> Tensor:
    return grad * conjugate((1 - y) * y)


@lowers(aten.tanh_backward.default)
@on_floats
def tanh_backward(grad: Tensor, y: Tensor) -> Tensor:
    return grad * (conjugate(1 - y * y) if y.type.is_complex else op("fma", -y, y, 1))


@lowers(aten.log_sigmoid_forward.default)
@on_floats
def log_sigmoid(x: Tensor) -> tuple[Tensor, Tensor]:
    """The second result is a buffer for the backward operation, which here does not read it."""
    return np.minimum(x, 0) - np.log1p(np.exp(-abs(x))), cast(0, x.type)


@lowers(aten.log_sigmoid_backward.default)
def log_sigmoid_backward(grad: Tensor, x: Tensor, buffer: Tensor) -> Tensor:
    return widened(grad) * sigmoid(-x)


@lowers(aten.silu.default)
@on_floats
def silu(x: Tensor) -> Tensor:
    return x / (1 + np.exp(-x))


@lowers(aten.silu_backward.default)
@on_floats
def silu_backward(grad: Tensor, x: Tensor) -> Tensor:
    gate = sigmoid(x)
    return grad * gate * op("fma", x, 1 - gate, 1)


@lowers(aten.gelu.default)
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    x = widened(x)
    if _is_approximate(approximate):
        return x / (1 + np.exp(-x * op("fma", x * x, _GELU_CUBIC, _GELU_LINEAR)))
    return x * _normal_probability(x)


@lowers(aten.gelu_backward.default)
def gelu_backward(grad: Tensor, x: Tensor, *, approximate: str = "none") -> Tensor:
    grad, x = as_floats(grad, x)
    if not _is_approximate(approximate):
        return grad * op("fma", x, np.exp(x * x * -0.5) * _NORMAL_PEAK, _normal_probability(x))
    gate = sigmoid(x * op("fma", x * x, _GELU_CUBIC, _GELU_LINEAR))
    slope = op("fma", x * x, 3 * _GELU_CUBIC, _GELU_LINEAR)
    return grad * op("fma", x * gate * (1 - gate), slope, gate)


def _is_approximate(approximate: str) -> bool:
    if approximate not in ("none", "tanh"):
        raise ValueError(f'approximate must be "none" or "tanh", not {approximate!r}')
    return approximate == "tanh"


def _normal_probability(x: Tensor) -> Tensor:
    return op("fma", function("erf", x * _SQRT_HALF), 0.5, 0.5)


@lowers(aten.softplus.default)
def softplus(x: Tensor, beta: Scalar = 1, limit: Scalar = 20) -> Tensor:
    x, beta, limit = as_floats(x, beta, limit)
    return np.where(x * beta > limit, x, np.log1p(np.exp(x * beta)) / beta)


@lowers(aten.softplus_backward.default)
@on_floats
def softplus_backward(grad: Tensor, x: Tensor, beta: Tensor, limit: Tensor) -> Tensor:
    return np.where(x * beta > limit, grad, grad * sigmoid(x * beta))


@lowers(aten.mish.default)
@on_floats
def mish(x: Tensor) -> Tensor:
    return x * np.tanh(np.log1p(np.exp(x)))


@lowers(aten.mish_backward.default)
@on_floats
def mish_backward(grad: Tensor, x: Tensor) -> Tensor:
    gate = np.tanh(np.log1p(np.exp(x)))
    return grad * op("fma", x * sigmoid(x), op("fma", -gate, gate, 1), gate)


@lowers(aten.elu.default)
def elu(x: Tensor, alpha: Scalar = 1, scale: Scalar = 1, input_scale: Scalar = 1) -> Tensor:
    x, alpha, scale, input_scale = as_floats(x, alpha, scale, input_scale)
    return np.where(x > 0, x * scale, np.expm1(x * input_scale) * (alpha * scale))


@lowers(aten.celu.default)
def celu(x: Tensor, alpha: Scalar = 1.0) -> Tensor:
    return elu(x, alpha, 1, 1 / alpha)


@lowers(aten.elu_backward.default)
def elu_backward(
    grad: Tensor, alpha: Scalar, scale: Scalar, input_scale: Scalar, is_result: bool, x: Tensor
) -> Tensor:
    grad, alpha, scale, input_scale, x = as_floats(grad, alpha, scale, input_scale, x)
    growth = x + alpha * scale if is_result else np.exp(x * input_scale) * (alpha * scale)
    return np.where(x <= 0, grad * input_scale * growth, grad * scale)


def _halves(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    axis = axis_of(dim, x.ndim)
    half, x = x.shape[axis] // 2, widened(x)
    return along(x, axis, slice(half)), along(x, axis, slice(half, None))


@lowers(aten.glu.default)
def glu(x: Tensor, dim: int = -1) -> Tensor:
    value, gate = _halves(x, dim)
    return value * sigmoid(gate)


@lowers(aten.glu_backward.default)
def glu_backward(grad: Tensor, x: Tensor, dim: int) -> Tensor:
    (value, gate), grad = _halves(x, dim), widened(grad)
    return np.concatenate([grad * sigmoid(gate), sigmoid_backward(grad * value, sigmoid(gate))], dim)


@lowers(aten.glu_jvp.default, meta=lambda result, *others: result.new_empty(result.shape))
def glu_tangent(result: Tensor, x: Tensor, tangent: Tensor, dim: int) -> Tensor:
    gate, (of_value, of_gate) = sigmoid(_halves(x, dim)[1]), _halves(tangent, dim)
    return of_value * gate + widened(result) * (1 - gate) * of_gate
