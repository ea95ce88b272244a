"""Factorisations and solves of traced arrays, unrolled if the matrices are tiny and else as primitives.

The matrices of a solve have one type, their batches broadcast, and right sides are columns. A square
matrix whose size only a run knows is put in the corner of an identity, which changes none of its bits.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from samebits.ir.types import Type
from samebits.tape.ir.broadcasting import broadcast_shapes
from samebits.tape.ir.symbolic import Symbolic, bounds, is_static
from samebits.tape.primitives.linalg import solves
from samebits.tracing.core import extents
from samebits.tracing.core.state import current
from samebits.tracing.core.tracer import Tracer
from samebits.tracing.rules.arrays.creation import arange, eye
from samebits.tracing.rules.elementwise import conjugated
from samebits.tracing.rules.linalg import unrolled
from samebits.tracing.rules.linalg.operands import called, require_of_each, with_rows

_MOST_UNROLLED_ROWS, _MOST_ROWS_IN_LANES = 4, 8
_MOST_PADDED_ROWS = 1 << 14


def is_tiny(a: Tracer) -> bool:
    height, width = a.shape[-2:]
    most = _MOST_ROWS_IN_LANES if a.ndim == 2 and _may_be_in_lanes() else _MOST_UNROLLED_ROWS
    return is_static((height, width)) and 0 < height == width <= most


def _may_be_in_lanes() -> bool:
    """Whether this may be a loop under `sb.vmap`, whose lanes a primitive would make run one by one."""
    if current().is_one_thread:  # in which no primitive can run
        return True
    scope, bodies = current().scope, []
    while scope.outer:
        bodies.append(scope)
        scope = scope.outer
    return any(not outer.follows_python for outer in bodies[1:])


def _needs_padding(a: Tracer) -> bool:
    return type(n := a.shape[-1]) is Symbolic and bounds(n)[1] <= _MOST_PADDED_ROWS


def _in_corner(x: Any, of: Any) -> Any:
    """`of` broadcasts to the result."""
    batch = x.shape[: x.ndim - of.ndim]
    whole = np.broadcast_to(of, batch + of.shape).astype(x.dtype)
    extents.with_shape(whole, x.shape)[...] = x
    return whole


def _padded(a: Any) -> Any:
    return _in_corner(a, eye(bounds(a.shape[-1])[1]))


def _padded_sides(b: Any, a: Any) -> Any:
    sides = with_rows(b, a.shape[-1])
    return _in_corner(sides, np.zeros_like(b, shape=(bounds(a.shape[-1])[1], b.shape[-1])))


def _as_operand(a: Any, type_: Type) -> Any:
    """The kernels widen floats as they load them, which spares a copy."""
    return a if a.dtype.kind == type_.kind else a.astype(type_.dtype)


def _for_batch(batch: tuple[int, ...], x: Tracer, own_axes: int = 2) -> Any:
    return np.broadcast_to(x, (*batch, *x.shape[x.ndim - own_axes :]))


def _in_one_batch(a: Tracer, b: Tracer) -> tuple[Any, Any]:
    """And with the same extent for their rows, of which only a run may know that they are as many."""
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return _for_batch(batch, a), _for_batch(batch, with_rows(b, a.shape[-2]))


def along_diagonal(combine: np.ufunc, term: Callable[[Any], Any], a: Any) -> Any:
    """For each matrix, the terms of its diagonal elements, combined by the tree."""
    if not is_tiny(a):
        return combine.reduce(term(np.diagonal(a, 0, -2, -1)), -1)
    terms = [term(unrolled.part(a, k, k)) for k in range(a.shape[-1])]
    while len(terms) > 1:
        terms = [functools.reduce(combine, terms[k : k + 2]) for k in range(0, len(terms), 2)]
    return terms[0]


def require_regular(t: Any) -> None:
    """Of a triangular matrix, or of LU factors."""
    require_no_zero_pivot(along_diagonal(np.logical_and, lambda pivot: pivot != 0, t))


def require_no_zero_pivot(ok: Any) -> None:
    fix = "look for a row or column that is zero or repeats others; np.linalg.lstsq takes singular matrices"
    require_of_each(ok, "Singular matrix", fix)


def lu_factored(a: Any, type_: Type) -> tuple[Any, Any]:
    if _needs_padding(a) and a.shape[-2] == a.shape[-1]:
        lu, pivots = lu_factored(_padded(a), type_)
        return extents.with_shape(lu, a.shape), extents.with_shape(pivots, a.shape[:-1])
    if is_tiny(a):
        return unrolled.lu_factored(a, type_)
    lu, pivots = called(solves.LuFactor(type_), _as_operand(a, type_))
    return lu, pivots


def has_odd_swaps(lu: Any, pivots: Any) -> Any:
    if is_tiny(lu):
        return functools.reduce(np.logical_xor, (unrolled.part(pivots, k) != k for k in range(lu.shape[-1])))
    return np.count_nonzero(pivots != arange(lu.shape[-1]), -1) % 2 == 1


def _for_derivatives(lu: Any, a: Any | None) -> tuple[Any, list[Any]]:
    """The factors, and a solve's last operands. A derivative is cheaper by the matrix than by its factors."""
    if a is None or not current().order:
        return lu, []
    return lu._with_derivative_of(None), [np.broadcast_to(a.astype(lu.dtype), lu.shape)]


def lu_solved(lu: Any, pivots: Any, b: Any, *, transposed: bool = False, a: Any | None = None) -> Any:
    """`a` is the matrix that was factored, if that is at hand."""
    if _needs_padding(lu):
        pivots = _in_corner(pivots, arange(bounds(lu.shape[-1])[1]))
        return with_rows(
            lu_solved(_padded(lu), pivots, _padded_sides(b, lu), transposed=transposed), lu.shape[-1]
        )
    factors, b = _in_one_batch(lu, b)
    if is_tiny(lu):
        return unrolled.lu_solved(lu, pivots, b, transposed)
    factors, matrix = _for_derivatives(factors, a)
    return called(solves.LuSolve(transposed), factors, _for_batch(b.shape[:-2], pivots, 1), b, *matrix)[0]


def solved(a: Any, b: Any, type_: Type) -> Any:
    lu, pivots = lu_factored(a, type_)
    require_regular(lu)
    return lu_solved(lu, pivots, b.astype(type_.dtype, copy=False), a=a)


def inverted(a: Any, type_: Type) -> Any:
    lu, pivots = lu_factored(a, type_)
    require_regular(lu)
    return lu_inverted(lu, pivots, a)


def lu_inverted(lu: Any, pivots: Any, a: Any) -> Any:
    if is_tiny(lu) or _needs_padding(lu):
        return lu_solved(lu, pivots, eye(lu.shape[-1], dtype=lu.dtype))
    lu, matrix = _for_derivatives(lu, a)
    return called(solves.LuInverse(), lu, pivots, *matrix)[0]


def substituted(t: Any, b: Any, *, lower: bool, unit: bool = False) -> Any:
    """The solution for one triangle of `t`. A zero on its diagonal gives infinities or NaN."""
    if _needs_padding(t):
        return with_rows(substituted(_padded(t), _padded_sides(b, t), lower=lower, unit=unit), t.shape[-1])
    triangles, b = _in_one_batch(t, b)
    if is_tiny(t):
        return unrolled.substituted(t, b, lower, unit)
    return called(solves.TriangularSolve(lower, unit), triangles, b)[0]


def cholesky_factored(a: Any, type_: Type, *, lower: bool) -> Any:
    """From the same triangle of `a`."""
    if _needs_padding(a):
        return extents.with_shape(cholesky_factored(_padded(a), type_, lower=lower), a.shape)
    if is_tiny(a):
        factor = unrolled.cholesky_factored(a, type_, lower)
    else:
        (factor,) = called(solves.Cholesky(type_, lower), _as_operand(a, type_))
    ok = along_diagonal(np.logical_and, lambda root: ~(root.real <= 0), factor)
    fix = "if only rounding has made it indefinite, add a small multiple of np.eye(n)"
    require_of_each(ok, "Matrix is not positive definite", fix)
    return factor


def cholesky_solved(factor: Any, b: Any, *, lower: bool) -> Any:
    """The solve with the adjoint conjugates the sides, and not the larger factor."""
    if lower:
        halfway = conjugated(substituted(factor, b, lower=True))
        return conjugated(substituted(factor.mT, halfway, lower=False))
    halfway = conjugated(substituted(factor.mT, conjugated(b), lower=True))
    return substituted(factor, halfway, lower=False)


def band_factored(ab: Any, below: int, above: int) -> tuple[Any, Any]:
    lu, pivots = called(solves.BandFactor(below, above), ab)
    return lu, pivots


def band_solved(ab: Any, lu: Any, pivots: Any, b: Any, below: int, above: int) -> Any:
    lu, b = _in_one_batch(lu._with_derivative_of(None), b)
    pivots, ab = _for_batch(b.shape[:-2], pivots, 1), _for_batch(b.shape[:-2], ab)
    return called(solves.BandSolve(below, above), lu, pivots, b, ab)[0]
