"""Norms of vectors and matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from samebits.tracing.core.refusals import unsupported
from samebits.tracing.core.registry import rule
from samebits.tracing.core.selection import array_or_selection
from samebits.tracing.core.tracer import Axes, Operand, lift
from samebits.tracing.rules.elementwise import squared_size
from samebits.tracing.rules.linalg.operands import require_finite
from samebits.tracing.rules.numeric.reductions import axes_of, lines_of, reduce
from samebits.tracing.rules.scalars import number


def _extreme(sizes: Operand, ord: Any, axes: Axes, keepdims: bool) -> Any:
    if ord < 0:
        return reduce("min", sizes, axes, keepdims=keepdims)
    return reduce("max", sizes, axes, keepdims=keepdims, initial=0)


@rule(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Any:
    x = array_or_selection(x)
    x = x if x.dtype.kind in "fc" else x.astype(float)
    axes = axes_of(axis, x.ndim)
    if axis is not None and len(axes) not in (1, 2):
        raise ValueError(f"a norm is taken over one axis or two, not over {len(axes)}")
    if ord is None or (ord == 2 and len(axes) == 1) or (ord == "fro" and len(axes) == 2):
        return np.sqrt(reduce("add", squared_size(x), axes, keepdims=keepdims))
    if len(axes) == 2 and ord in (1, -1, np.inf, -np.inf):
        sums = reduce("add", abs(x), axes[abs(ord) != 1], keepdims=True)
        return _extreme(sums, ord, axes, keepdims)
    if len(axes) == 2 and ord in (2, -2, "nuc"):
        values = np.linalg.svdvals(np.moveaxis(x, axes, (-2, -1)))
        norms = reduce("add", values, -1) if ord == "nuc" else _extreme(values, ord, -1, False)
        return np.expand_dims(norms, axes) if keepdims else norms
    if len(axes) != 1 or isinstance(ord, str):
        raise unsupported(f"`np.linalg.norm` with ord={ord!r} over {len(axes)} axes")
    if abs(ord) == np.inf:
        return _extreme(abs(x), ord, axes, keepdims)
    total = reduce("add", abs(x) ** ord if ord else (x != 0).astype(x.real.dtype), axes, keepdims=keepdims)
    return total if ord in (0, 1) else total ** (1 / ord)


@rule(np.linalg.vector_norm)
def _vector_norm(x: Operand, /, *, axis: Axes = None, keepdims: bool = False, ord: Any = 2) -> Any:
    axes = axes_of(axis, (x := lift(x)).ndim)
    norms = _norm(lines_of(x, axes), ord, 0)
    return np.expand_dims(norms, axes) if keepdims and axes else norms


rule(np.linalg.matrix_norm)(lambda x, /, *, keepdims=False, ord="fro": _norm(x, ord, (-2, -1), keepdims))


@rule("`scipy.linalg.norm`")
def _scipy_norm(
    a: Any, ord: Any = None, axis: Axes = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    if check_finite:
        require_finite(a)
    a = lift(a)
    # What SciPy leaves to BLAS or LAPACK comes back as a Python float, which is weak.
    is_whole = a.size != 0 and a.dtype.char in "fdFD" and axis is None and not keepdims
    if is_whole and a.ndim == 2 and ord in (1, np.inf) and (a.phantom().flags.fnc or a.T.phantom().flags.fnc):
        return number(float, _norm(a, ord))
    if not is_whole or a.ndim != 1 or ord not in (None, 2):
        return _norm(a, ord, axis, keepdims)
    largest = _extreme(abs(a), 1, None, False)  # SciPy's norm of a vector does not overflow or underflow
    unit = np.where((largest > 0) & (largest < np.inf), largest, 1)
    return number(float, _norm(a / unit) * unit)
