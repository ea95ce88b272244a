"""Functions that NumPy writes in Python from simpler ones. Its own code is traced, so its steps are kept."""

from __future__ import annotations

import inspect
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from samebits.tracing.registry import rule
from samebits.tracing.rules.creation import asarray
from samebits.tracing.state import Known, current
from samebits.tracing.tracer import lift

_NAMES = """append apply_over_axes array_split atleast_1d atleast_2d atleast_3d bartlett blackman
    column_stack cross diff dsplit dstack expand_dims flip fliplr flipud fromfunction hamming hanning
    hsplit hstack indices meshgrid put_along_axis resize rollaxis rot90 sinc split stack take_along_axis
    trapezoid tril_indices_from triu_indices_from unstack unwrap vsplit vstack
    fft.fftfreq fft.rfftfreq fft.fftshift fft.ifftshift
    linalg.cross linalg.diagonal linalg.matrix_norm linalg.matrix_transpose linalg.outer linalg.tensordot
    linalg.trace polynomial.chebyshev.chebval polynomial.legendre.legval polynomial.polynomial.polyval"""


def _traced(function: Any, /, *args: Any, **keywords: Any) -> Any:
    return current().adopter.twin(inspect.unwrap(function))(*args, **keywords)


for _function in attrgetter(*_NAMES.split())(np):
    rule(_function)(partial(_traced, _function))

rule(np.diag_indices_from)(lambda arr: np.diag_indices(len(arr), arr.ndim))
rule(np.diagflat)(lambda v, k=0: np.diag(lift(v).ravel(), k))
rule(np.ediff1d)(lambda ary: np.diff(lift(ary).ravel()))


@rule(np.gradient)
def _gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    trace, ndim = current(), lift(f).ndim
    axes = normalize_axis_tuple(range(ndim) if axis is None else axis, ndim)
    is_data = [each.ndim and trace.when_known(each.node) is Known.AT_RUN_TIME for each in map(lift, spacings)]
    if not any(is_data) or len(spacings) != len(axes):
        return _traced(np.gradient, f, *spacings, axis=axis, edge_order=edge_order)
    if len(axes) > 1:
        pairs = zip(spacings, axes, strict=True)
        return tuple(_gradient(f, each, axis=along, edge_order=edge_order) for each, along in pairs)
    sides, points = [], lift(spacings[0])
    try:
        for is_even in (True, False):  # NumPy has another formula for evenly spaced points
            trace.answer = is_even
            sides.append(_traced(np.gradient, f, points, axis=axes, edge_order=edge_order))
    finally:
        trace.answer = None
    steps = np.diff(points if points.type.is_float else points.astype(np.float64))
    return np.where((steps == steps[0]).all(), *sides)


@rule(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    x = asarray(x)
    y = np.zeros_like(x)
    for coefficient in lift(p):
        y = y * x + coefficient
    return y


@rule(np.polyder)
def _polyder(p: Any, m: int = 1) -> Any:
    p = lift(p)
    return _polyder(p[:-1] * np.arange(len(p) - 1, 0, -1), m - 1) if m else p


@rule(np.vander)
def _vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    x = lift(x)
    powers = [np.ones_like(x, np.promote_types(x.dtype, int))]
    for _ in range((len(x) if N is None else N) - 1):
        powers.append(powers[-1] * x)
    return np.stack(powers if increasing else powers[::-1], 1)[:, :N]


@rule(np.kron)
def _kron(a: Any, b: Any) -> Any:
    ndim = max(lift(a).ndim, lift(b).ndim)
    a, b = (lift(each)[(None,) * (ndim - lift(each).ndim)] for each in (a, b))
    blocks = a[(slice(None), None) * ndim] * b[(None, slice(None)) * ndim]
    return blocks.reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


@rule(np.ix_)
def _ix(*args: Any) -> tuple[Any, ...]:
    lines = [lift(np.flatnonzero(each) if each.dtype == bool else each) for each in map(lift, args)]
    return tuple(
        line.reshape((1,) * at + (-1,) + (1,) * (len(args) - 1 - at)) for at, line in enumerate(lines)
    )
