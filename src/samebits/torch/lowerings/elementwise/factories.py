"""Tensors made from numbers. Ranges and windows are computed in f64, and rounded to their type."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from samebits.ir.types import C128, F64, I64
from samebits.torch.lowerings.core.axes import expanded, flat_positions, positions
from samebits.torch.lowerings.core.promotion import Scalar, Tensor, cast, common_type, is_inexact, result_form
from samebits.torch.lowerings.elementwise.arithmetic import fitted, power
from samebits.torch.lowerings.table import aten, every_form, lowers
from samebits.tracing.core.state import current
from samebits.tracing.core.tracer import Tracer


def _filled(value: Tensor | Scalar) -> Tensor:
    type_, shape = result_form()
    return expanded(fitted(value, cast(0, type_)), shape)


@lowers(aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default, aten.zero.default)
@lowers(
    aten.empty.memory_format, aten.empty_like.default, aten.empty_permuted.default, aten.empty_strided.default
)
@lowers(aten.new_empty.default, aten.new_empty_strided.default, aten._efficientzerotensor.default)
def zeros(*sizes: object, **options: object) -> Tensor:
    return _filled(0)


@lowers(aten.ones.default, aten.ones_like.default, aten.new_ones.default)
def ones(*sizes: object, **options: object) -> Tensor:
    return _filled(1)


@lowers(aten.full.default, aten.full_like.default, aten.new_full.default, aten.scalar_tensor.default)
@lowers(aten.fill.Scalar, aten.fill.Tensor)
def full(*args: Tensor | Scalar, **options: object) -> Tensor:
    """The value comes last."""
    return _filled(args[-1])


@lowers(aten.eye.default, aten.eye.m)
def eye(*sizes: int, **options: object) -> Tensor:
    shape = result_form().shape
    return expanded(positions(shape, 0) == positions(shape, 1), shape)


def _counts() -> Tensor:
    return flat_positions(result_form().shape)


@lowers(aten.arange.start, aten.arange.start_step)
def arange(start: Scalar, end: Scalar, step: Scalar = 1, **options: object) -> Tensor:
    is_whole = not is_inexact(result_form().type) or not is_inexact(common_type(start, step))
    start, step, counts = (cast(each, I64 if is_whole else F64) for each in (start, step, _counts()))
    return start + step * counts


lowers(aten.arange.default)(lambda end, **options: _counts())


@lowers(
    aten.linspace.default,
    aten.linspace.Tensor_Tensor,
    aten.linspace.Tensor_Scalar,
    aten.linspace.Scalar_Tensor,
)
def linspace(start: Tensor | Scalar, end: Tensor | Scalar, steps: int, **options: object) -> Tensor:
    """Each half counts from its own end, so both ends are exact."""
    if result_form().type.is_integer:
        start, end = cast(start, I64), cast(end, I64)
    type_ = C128 if result_form().type.is_complex else F64
    start, end, counts = cast(start, type_), cast(end, type_), _counts()
    step = (end - start) / max(steps - 1, 1)
    return np.where(counts < max(steps // 2, 1), start + step * counts, end - step * (steps - 1 - counts))


@lowers(
    aten.logspace.default,
    aten.logspace.Tensor_Tensor,
    aten.logspace.Tensor_Scalar,
    aten.logspace.Scalar_Tensor,
)
def logspace(
    start: Tensor | Scalar, end: Tensor | Scalar, steps: int, base: Scalar = 10.0, **options: object
) -> Tensor:
    return power(base, linspace(start, end, steps))


def _triangle_indices(is_lower: bool, rows: int, columns: int, offset: int = 0, **options: object) -> Tensor:
    indices = (np.tril_indices if is_lower else np.triu_indices)(rows, offset, columns)
    return Tracer(current().constant(np.stack(indices)))


lowers(aten.tril_indices.default)(partial(_triangle_indices, True))
lowers(aten.triu_indices.default)(partial(_triangle_indices, False))


@lowers(aten.fft_fftfreq.default)
def frequencies(n: int, spacing: Scalar = 1.0, **options: object) -> Tensor:
    return np.where(_counts() < (n + 1) // 2, _counts(), _counts() - n) / (n * cast(spacing, F64))


@lowers(aten.fft_rfftfreq.default)
def real_frequencies(n: int, spacing: Scalar = 1.0, **options: object) -> Tensor:
    return _counts() / (n * cast(spacing, F64))


# Windows


def window_phase(length: int, periodic: bool) -> Tensor:
    """From 0 at a window's start to 1 at its end. A window of one element is all middle."""
    return _counts() / (length - (not periodic)) if length > 1 else _counts() + 0.5


@lowers(*every_form(aten.hamming_window))
def hamming(
    length: int, periodic: bool = True, alpha: Scalar = 0.54, beta: Scalar = 0.46, **options: object
) -> Tensor:
    if length == 1:
        return ones()
    return alpha - beta * np.cos(2 * math.pi * window_phase(length, periodic))


@lowers(*every_form(aten.hann_window))
def hann(length: int, periodic: bool = True, **options: object) -> Tensor:
    return hamming(length, periodic, 0.5, 0.5)


@lowers(*every_form(aten.blackman_window))
def blackman(length: int, periodic: bool = True, **options: object) -> Tensor:
    angle = 2 * math.pi * window_phase(length, periodic)
    return 0.42 - 0.5 * np.cos(angle) + 0.08 * np.cos(2 * angle)


@lowers(*every_form(aten.bartlett_window))
def bartlett(length: int, periodic: bool = True, **options: object) -> Tensor:
    return 1 - abs(2 * window_phase(length, periodic) - 1)
