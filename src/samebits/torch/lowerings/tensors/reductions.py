"""Reductions and scans. Floats combine by the tree of `sb.ops`, in C order whatever the strides."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
import torch

from samebits.ir.types import BOOL, I64, Type
from samebits.tape.primitives.folds import Scan
from samebits.torch.lowerings.core.axes import (
    Dims,
    along,
    axes_of,
    axis_of,
    flat,
    positions,
    reshaped,
    stored_along,
    with_an_axis,
)
from samebits.torch.lowerings.core.promotion import (
    Scalar,
    Tensor,
    as_floats,
    cast,
    is_inexact,
    type_of,
    widened,
)
from samebits.torch.lowerings.elementwise.arithmetic import in_common_type, joined, power, sub
from samebits.torch.lowerings.elementwise.elementary import squared_size
from samebits.torch.lowerings.table import aten, lowers
from samebits.tracing.core.state import builder
from samebits.tracing.core.tracer import Tracer

DType: TypeAlias = torch.dtype | None


def reduced(combiner: str, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """In the working type. `combiner` is one of `Builder.reduce`'s."""
    axes = axes_of(dim, x.ndim)
    if combiner.endswith(("min", "max")) and not count_of(x, axes):
        raise IndexError(f"the {combiner} of no elements has no value")
    x = widened(x) if axes else reshaped(widened(x), (1,))
    totals = Tracer(builder().reduce(combiner, x.node, axes or (0,)))
    kept = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
    return reshaped(totals, kept) if keepdim and axes else totals


def count_of(x: Tensor, dim: Dims) -> int:
    return math.prod(x.shape[axis] for axis in axes_of(dim, x.ndim))


def _total_type(x: Tensor, dtype: DType) -> Type:
    return type_of(dtype) if dtype else x.type if is_inexact(x.type) else I64


def _divided(total: Tensor, count: Tensor | Scalar) -> Tensor:
    """By a real number."""
    if total.type.is_complex:
        return joined(_divided(total.real, count), _divided(total.imag, count))
    return total / cast(count, total.type)


# Sums and products


@lowers(aten.sum.default, aten.sum.dim_IntList)
def total(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    return reduced("add", cast(x, _total_type(x, dtype)), dim, keepdim)


@lowers(aten.nansum.default)
def nansum(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    return total(np.where(np.isnan(x), cast(0, x.type), x), dim, keepdim, dtype=dtype)


@lowers(aten.prod.default, aten.prod.dim_int)
def product(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    return reduced("mul", cast(x, _total_type(x, dtype)), dim, keepdim)


@lowers(aten.mean.default, aten.mean.dim)
def mean(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    return _divided(total(x, dim, keepdim, dtype=dtype), count_of(x, dim))


lowers(aten.trace.default)(lambda x: total(np.diagonal(x)))
lowers(aten.count_nonzero.default, aten.count_nonzero.dim_IntList)(
    lambda x, dim=None: total(cast(x, BOOL), dim)
)


@lowers(aten.logsumexp.default)
def logsumexp(x: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    (x,) = as_floats(x)
    top = reduced("max", x.real, dim, True) if x.size else total(x.real, dim, True)
    top = np.where(np.isinf(top), 0, top)
    logarithm = np.log(total(np.exp(x - top), dim, keepdim))
    return logarithm + reshaped(top, logarithm.shape)


# Extremes and truth


def _extreme_and_place(name: str, x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    return reduced(name, x, dim, keepdim), reduced("arg" + name, x, dim, keepdim)


def _place(name: str, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The first NaN wins, and else the first of equal elements."""
    if dim is not None:
        return reduced(name, x, dim, keepdim)
    return reshaped(reduced(name, flat(x)), (1,) * x.ndim if keepdim else ())


for _name in ("min", "max"):
    lowers(getattr(aten, _name).default, getattr(aten, "a" + _name).default)(partial(reduced, _name))
    lowers(getattr(aten, _name).dim)(partial(_extreme_and_place, _name))
    lowers(getattr(aten, "arg" + _name).default)(partial(_place, "arg" + _name))


@lowers(aten.aminmax.default)
def extremes(x: Tensor, *, dim: int | None = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    return reduced("min", x, dim, keepdim), reduced("max", x, dim, keepdim)


def _truth(combiner: str, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Unlike other reductions, these take an empty list to mean no axis."""
    is_none = not isinstance(dim, int | None) and not dim
    return cast(x, BOOL) if is_none else reduced(combiner, cast(x, BOOL), dim, keepdim)


lowers(aten.any.default, aten.any.dim, aten.any.dims, aten._is_any_true.default)(partial(_truth, "or"))
lowers(aten.all.default, aten.all.dim, aten.all.dims, aten._is_all_true.default)(partial(_truth, "and"))


@lowers(aten.equal.default)
def equal(x: Tensor, other: Tensor) -> Tensor:
    return (
        reduced("and", np.equal(*map(widened, in_common_type(x, other))))
        if x.shape == other.shape
        else cast(False, BOOL)
    )


@lowers(aten.allclose.default)
def allclose(
    x: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    if x.type is not other.type:
        raise TypeError(f"{x.dtype} did not match {other.dtype}")
    x, other = as_floats(x, other)
    return reduced("and", np.isclose(x, other, rtol, atol, equal_nan))


# Variance


@lowers(aten.var_mean.correction)
def variance_and_mean(
    x: Tensor, dim: Dims = None, *, correction: Scalar = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    centre = mean(x, dim, True)
    squares = total(squared_size(widened(x) - centre), dim, keepdim)
    freedom = cast(count_of(x, dim) - (1 if correction is None else correction), squares.type)
    return squares / np.maximum(freedom, 0), reshaped(centre, squares.shape)


@lowers(aten.std_mean.correction)
def deviation_and_mean(x: Tensor, dim: Dims = None, **options: Scalar) -> tuple[Tensor, Tensor]:
    variance, centre = variance_and_mean(x, dim, **options)
    return np.sqrt(variance), centre


lowers(aten.var.correction)(lambda *args, **options: variance_and_mean(*args, **options)[0])
lowers(aten.std.correction)(lambda *args, **options: deviation_and_mean(*args, **options)[0])


# Norms


def sum_of_powers(
    x: Tensor, order: Scalar = 2, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None
) -> Tensor:
    x, order = widened(cast(x, dtype or x.type)), float(order)
    terms = squared_size(x) if order == 2 else abs(x) if order == 1 else power(abs(x), order)
    return total(terms, dim, keepdim)


@lowers(aten.linalg_vector_norm.default)
@lowers(aten.norm.Scalar, aten.norm.ScalarOpt_dim, aten.norm.ScalarOpt_dtype, aten.norm.ScalarOpt_dim_dtype)
def norm(
    x: Tensor, order: Scalar = 2, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None
) -> Tensor:
    x, order = widened(cast(x, dtype or x.type)), 2 if order is None else float(order)
    if order == 0:
        return total(x != 0, dim, keepdim)
    if math.isinf(order):
        return reduced("max" if order > 0 else "min", abs(x), dim, keepdim)
    powers = sum_of_powers(x, order, dim, keepdim)
    return np.sqrt(powers) if order == 2 else powers if order == 1 else power(powers, 1 / order)


if hasattr(aten, "linalg__powsum"):
    lowers(aten.linalg__powsum.default)(sum_of_powers)

lowers(aten.dist.default)(lambda x, other, order=2: norm(sub(x, other), order))


def _other_axes(x: Tensor, dim: int) -> tuple[Tensor, list[int]]:
    """With a last axis added, so that a vector has another too."""
    axis = axis_of(dim, x.ndim)
    return widened(x)[..., None], [each for each in range(x.ndim + 1) if each != axis]


@lowers(aten.renorm.default)
def renorm(x: Tensor, order: Scalar, dim: int, most: Scalar) -> Tensor:
    x, axes = _other_axes(x, dim)
    size = norm(x, order, axes, True)
    most = cast(most, size.type)
    return (x * np.where(size > most, most / (size + 1e-7), 1))[..., 0]


@lowers(aten._weight_norm_interface.default)
def weight_norm(direction: Tensor, length: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    padded, axes = _other_axes(direction, dim)
    size = norm(padded, 2, axes, True)[..., 0]
    return widened(direction) * (reshaped(widened(length), size.shape) / size), reshaped(size, length.shape)


@lowers(aten._weight_norm_interface_backward.default)
def weight_norm_backward(
    grad: Tensor, direction: Tensor, length: Tensor, size: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    grad, direction = widened(grad), widened(direction)
    overlap = total(*_other_axes(grad * direction, dim), True)[..., 0]
    scale, size = (reshaped(widened(each), overlap.shape) for each in (length, size))
    return scale / size * (grad - direction * (overlap / (size * size))), reshaped(
        overlap / size, length.shape
    )


# Scans


def scanned(name: str, x: Tensor, axis: int) -> Tensor:
    """In the working type. `name` is "sum", "prod", "min" or "max"."""
    x = widened(x)
    return Tracer(builder().primitive(Scan(name, axis - x.ndim, x.type), x.node)[0]) if x.size else x


def _cumulative(name: str, x: Tensor, dim: int, *, dtype: DType = None) -> Tensor:
    return reshaped(scanned(name, *with_an_axis(cast(x, _total_type(x, dtype)), dim)), x.shape)


lowers(aten.cumsum.default)(partial(_cumulative, "sum"))
lowers(aten.cumprod.default)(partial(_cumulative, "prod"))


def _running_extreme(name: str, x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Of equal elements the last wins, as in PyTorch."""
    lines, axis = with_an_axis(widened(x), dim)
    best = scanned(name, lines, axis)
    places = np.where((lines == best) | np.isnan(lines), positions(lines.shape, axis), 0)
    return reshaped(best, x.shape), reshaped(scanned("max", places, axis), x.shape)


lowers(aten.cummin.default)(partial(_running_extreme, "min"))
lowers(aten.cummax.default)(partial(_running_extreme, "max"))


def _scanned_by_doubling(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, axis: int) -> Tensor:
    """Hillis and Steele's scan, for an operator that `sb.ops` lacks."""
    reach = 1
    while reach < x.shape[axis]:
        later = slice(reach, None)
        x = stored_along(x, axis, later, combine(along(x, axis, slice(-reach)), along(x, axis, later)))
        reach *= 2
    return x


@lowers(aten.logcumsumexp.default, aten._logcumsumexp.default)
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    return reshaped(_scanned_by_doubling(np.logaddexp, *with_an_axis(widened(x), dim)), x.shape)
