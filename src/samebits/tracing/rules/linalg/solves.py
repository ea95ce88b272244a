"""`np.linalg`'s solves, inverses and determinants. As in NumPy, they work in double precision."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg._linalg import SlogdetResult

from samebits.ir.types import Type
from samebits.tracing.core import extents
from samebits.tracing.core.refusals import unsupported
from samebits.tracing.core.registry import rule
from samebits.tracing.core.state import current
from samebits.tracing.core.tracer import Operand, lift
from samebits.tracing.rules.linalg import factors
from samebits.tracing.rules.linalg.derivatives import by_cofactors, scaled, with_pullback, without_zero_pivots
from samebits.tracing.rules.linalg.operands import doubled, numpy_type, square_matrices

_SAFE_LOGARITHM = 700  # of any product that neither overflows nor underflows
_MOST_EXPANDED = 4  # rows, for a derivative by cofactors
_MODERATE, _MOST_MODERATE = 2.0**200, 4  # so many factors within that of 1 are safe


def columns_for(rows: int, b: Operand) -> Any:
    """The right sides as columns. Only an array of one axis is a vector."""
    b = lift(b)
    columns = b[:, None] if b.ndim == 1 else b
    if not b.ndim or extents.differ(columns.shape[-2:-1], (rows,)):
        hint = "; pass a batch of vectors as b[..., None]" if b.ndim > 1 and b.shape[-1] == rows else ""
        raise ValueError(f"right sides of shape {b.shape} do not fit a matrix of {rows} rows{hint}")
    return columns


def shaped_like(b: Operand, x: Any) -> Any:
    return x[..., 0].copy() if lift(b).ndim == 1 else x


@rule(np.linalg.solve)
def _solve(a: Operand, b: Operand) -> Any:
    a, type_ = square_matrices(a), numpy_type(a, b)
    x = factors.solved(a, columns_for(a.shape[-1], b), doubled(type_))
    return shaped_like(b, x).astype(type_.dtype, copy=False)


@rule(np.linalg.inv)
def _inv(a: Operand) -> Any:
    a, type_ = square_matrices(a), numpy_type(a)
    return factors.inverted(a, doubled(type_)).astype(type_.dtype, copy=False)


@rule(np.linalg.cholesky)
def _cholesky(a: Operand, /, *, upper: bool = False) -> Any:
    a, type_ = square_matrices(a), numpy_type(a)
    return factors.cholesky_factored(a, doubled(type_), lower=not upper).astype(type_.dtype, copy=False)


def _sign_and_logarithm(lu: Any, pivots: Any, dtype: np.dtype[Any]) -> tuple[Any, Any]:
    def sign_of(pivot: Any) -> Any:
        return np.sign(pivot.astype(dtype)) if dtype.kind == "c" else np.where(pivot < 0, -1.0, 1.0)

    sign = factors.along_diagonal(np.multiply, sign_of, lu)
    logarithm = factors.along_diagonal(np.add, lambda pivot: np.log(abs(pivot.astype(dtype))), lu)
    is_singular = factors.along_diagonal(np.logical_or, lambda pivot: pivot == 0, lu)
    sign = np.where(factors.has_odd_swaps(lu, pivots), -sign, sign)
    return np.where(is_singular, 0, sign), np.where(is_singular, -np.inf, logarithm)


def determinant(a: Operand, type_: Type) -> Any:
    """In double precision, from factors of this type. Its derivative holds for singular matrices too."""
    a, (lu, pivots) = lift(a), factors.lu_factored(a, type_)
    found = _from_factors(lu, pivots)
    if not current().may_be_differentiated or a.shape[-1] == 0:
        return found
    if factors.is_tiny(a) and a.shape[-1] <= _MOST_EXPANDED:
        return found._with_derivative_of(by_cofactors(a.astype(found.dtype)))
    if current().is_one_thread:
        return found

    def pullback(_: Any, g: Any) -> list[Any]:
        regular = without_zero_pivots(lu)
        size, inverse = _from_factors(regular, pivots), factors.lu_inverted(regular, pivots, a)
        is_singular = np.any(
            np.diagonal(lu, 0, -2, -1) == 0, -1
        )  # where the next derivative loses every digit
        size = size._with_derivative_of(size * np.where(is_singular, np.nan, 1))
        return [scaled(g[..., None, None], scaled(size[..., None, None], inverse.mT.astype(g.dtype)).conj())]

    return with_pullback(found, [a], pullback)


def _from_factors(lu: Any, pivots: Any) -> Any:
    """The pivots' product, unless that may overflow."""
    dtype = doubled(lu.type).dtype
    product = factors.along_diagonal(np.multiply, lambda pivot: pivot.astype(dtype), lu)
    product = np.where(factors.has_odd_swaps(lu, pivots), -product, product)

    def carefully() -> Any:
        sign, logarithm = _sign_and_logarithm(lu, pivots, dtype)
        reach = factors.along_diagonal(np.add, lambda pivot: abs(np.log(abs(pivot.astype(dtype)))), lu)
        return np.where(reach < _SAFE_LOGARITHM, product, sign * np.exp(logarithm))

    if not (current().is_one_thread and lu.ndim == 2 and len(lu) <= _MOST_MODERATE):
        return carefully()[()]
    sizes: Any = abs(np.diagonal(lu).astype(dtype))  # a thread can skip the logarithms
    is_moderate = ((sizes > 1 / _MODERATE) & (sizes < _MODERATE)).all()
    return extents.either(is_moderate.node, lambda: product, carefully)[()]


@rule(np.linalg.det)
def _det(a: Operand) -> Any:
    a, type_ = square_matrices(a), numpy_type(a)
    return determinant(a, doubled(type_)).astype(type_.dtype)


@rule(np.linalg.slogdet)
def _slogdet(a: Operand) -> Any:
    a, type_ = square_matrices(a), numpy_type(a)
    lu, pivots = factors.lu_factored(a, doubled(type_))
    sign, logarithm = _sign_and_logarithm(lu, pivots, lu.dtype)

    def pullback(_: Any, g: Any) -> list[Any]:  # a third of the work of the factors' own
        return [scaled(g[..., None, None].astype(lu.dtype), factors.lu_inverted(lu, pivots, a).mT.conj())]

    logarithm = with_pullback(logarithm, [a], pullback) if a.shape[-1] != 0 else logarithm
    return SlogdetResult(sign.astype(type_.dtype)[()], logarithm.astype(type_.part.dtype)[()])


@rule(np.linalg.eig, np.linalg.eigvals, "`scipy.linalg.eig`", "`scipy.linalg.eigvals`")
def _eig(*args: Any, **keywords: Any) -> Any:
    fix = "use eigh or eigvalsh if it is symmetric; else call this outside sb.jit, on `np.asarray(a)`"
    raise unsupported("finding the eigenvalues of a general matrix", fix)
