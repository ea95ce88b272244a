"""The elementary functions, from samebits' own, and the parts of complex numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from samebits.torch.lowerings.core.promotion import Scalar, Tensor, as_floats, cast, function, widened
from samebits.torch.lowerings.elementwise.arithmetic import joined
from samebits.torch.lowerings.table import aten, lowers

_AS_IN_NUMPY = """sqrt reciprocal exp exp2 expm1 log log2 log10 log1p hypot logaddexp logaddexp2
    deg2rad rad2deg sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh"""


def _of_floats(formula: Callable[..., Tensor], *operands: Tensor | Scalar) -> Tensor:
    return formula(*as_floats(*operands))


def on_floats(formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The formula gets its operands as floats of one type, of at least 32 bits."""
    return partial(_of_floats, formula)


for _name in _AS_IN_NUMPY.split():
    lowers(getattr(aten, _name).default)(on_floats(getattr(np, _name)))

for _name in ("erf", "erfc", "lgamma"):
    lowers(getattr(aten, _name).default)(on_floats(partial(function, _name)))


@lowers(aten.rsqrt.default)
@on_floats
def rsqrt(x: Tensor) -> Tensor:
    return 1 / np.sqrt(x)


@lowers(aten.sinc.default)
@on_floats
def sinc(x: Tensor) -> Tensor:
    return np.where(x == 0, 1, np.sin(math.pi * x) / (math.pi * x))


def _times_logarithm(x: Tensor, y: Tensor, logarithm: Tensor) -> Tensor:
    return np.where((x == 0) & ~np.isnan(y), 0, x * logarithm)


@lowers(aten.xlogy.Tensor, aten.xlogy.Scalar_Self, aten.xlogy.Scalar_Other)
@on_floats
def xlogy(x: Tensor, y: Tensor) -> Tensor:
    return _times_logarithm(x, y, np.log(y))


@lowers(aten.special_xlog1py.default, aten.special_xlog1py.self_scalar, aten.special_xlog1py.other_scalar)
@on_floats
def xlog1py(x: Tensor, y: Tensor) -> Tensor:
    return _times_logarithm(x, y, np.log1p(y))


@lowers(aten.special_entr.default)
@on_floats
def entropy(x: Tensor) -> Tensor:
    return np.where(x < 0, -math.inf, np.where(x == 0, 0, -x * np.log(x)))


@lowers(aten.logit.default)
def logit(x: Tensor, eps: Scalar = None) -> Tensor:
    x, eps = as_floats(x, eps)
    x = x if eps is None else np.where(x < eps, eps, np.where(x > 1 - eps, 1 - eps, x))
    return np.log(x / (1 - x))


@lowers(aten.logit_backward.default)
def logit_backward(grad: Tensor, x: Tensor, eps: Scalar = None) -> Tensor:
    grad, x, eps = as_floats(grad, x, eps)
    low, outside = (0, math.nan) if eps is None else (eps, 0)
    return np.where((x < low) | (x > 1 - low), outside, grad / (x * (1 - x)))


# Complex numbers


@lowers(aten.complex.default)
def from_parts(real: Tensor, imaginary: Tensor) -> Tensor:
    if real.type is not imaginary.type:
        raise TypeError(f"the parts must have one dtype, not {real.dtype} and {imaginary.dtype}")
    return joined(real, imaginary)


lowers(aten.polar.default)(on_floats(lambda size, angle: joined(size * np.cos(angle), size * np.sin(angle))))


@lowers(aten._conj.default, aten._conj_copy.default, aten._conj_physical.default, aten.conj_physical_.default)
def conjugate(x: Tensor) -> Tensor:
    return np.conjugate(x) if x.type.is_complex else x


@lowers(aten.angle.default)
@on_floats
def angle(x: Tensor) -> Tensor:
    if x.type.is_complex:
        return np.arctan2(x.imag, x.real)
    return np.where(np.isnan(x), x, cast(x < 0, x.type) * math.pi)


def squared_size(x: Tensor) -> Tensor:
    x = widened(x)
    return x.real * x.real + x.imag * x.imag if x.type.is_complex else x * x
