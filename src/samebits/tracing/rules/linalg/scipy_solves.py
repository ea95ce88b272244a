"""`scipy.linalg`'s solves and their factorisations. As in SciPy, single precision stays single."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from samebits.ir.types import C64, C128, F32, F64, Type
from samebits.tracing.core import extents
from samebits.tracing.core.registry import rule
from samebits.tracing.core.tracer import WEAK, Operand, Tracer, lift
from samebits.tracing.rules.arrays.creation import above_diagonal, eye
from samebits.tracing.rules.checks import require, whole_numbers
from samebits.tracing.rules.elementwise import conjugated
from samebits.tracing.rules.linalg import factors
from samebits.tracing.rules.linalg.operands import matrices, require_finite, scipy_type, square_matrices
from samebits.tracing.rules.linalg.solves import columns_for, determinant, shaped_like

_GENERAL = None, "gen", "general", "banded"
_TRANSPOSES = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}


def _checked(check_finite: bool, *operands: Operand) -> Type:
    if check_finite:
        require_finite(*operands)
    return scipy_type(*operands)


def _typed(x: Any, type_: Type) -> Any:
    return lift(x).astype(type_.dtype, copy=False)


def _delivered(b: Operand, x: Any, overwrite_b: bool) -> Any:
    """Programs count on finding the solution in `b` where LAPACK can work in place."""
    x = shaped_like(b, x)
    if overwrite_b and isinstance(b, Tracer) and (b.shape, b.type) == (x.shape, x.type) and b.is_writable:
        if b.ndim <= 2 and b.phantom().flags.f_contiguous:
            b[...] = x
            return b
    return x


def _transpose_named(trans: Any) -> str:
    if trans not in _TRANSPOSES:
        raise ValueError(f'trans must be 0, 1, 2, "N", "T" or "C", not {trans!r}')
    return _TRANSPOSES[trans]


def _is_read(n: int, lower: bool) -> Any:
    return above_diagonal(n, n, 0) <= 0 if lower else above_diagonal(n, n, 0) >= 0


def _solved_as(structure: Any, a: Any, b: Any, type_: Type, lower: bool, transposed: bool = False) -> Any:
    """Only the part of `a` that its structure needs is read."""
    n = a.shape[-1]
    if transposed:
        a, lower = a.mT, not lower
    if structure in ("pos", "positive definite"):
        return factors.cholesky_solved(factors.cholesky_factored(a, type_, lower=lower), b, lower=lower)
    if structure in ("lower triangular", "upper triangular"):
        factors.require_regular(a)
        return factors.substituted(_typed(a, type_), b, lower=(structure == "lower triangular") != transposed)
    if structure == "diagonal":
        factors.require_regular(a)
        return b / _typed(np.diagonal(a, 0, -2, -1), type_)[..., None]
    if structure == "tridiagonal":
        ab = _tridiagonal(*(_typed(np.diagonal(a, offset, -2, -1), type_) for offset in (-1, 0, 1)))
        return _band_solved(ab, b, 1, 1)
    if structure in ("sym", "symmetric"):
        a = np.where(_is_read(n, lower), a, a.mT)
    elif structure in ("her", "hermitian"):
        a = np.where(eye(n, dtype=bool), a.real, np.where(_is_read(n, lower), a, conjugated(a.mT)))
    elif structure not in _GENERAL:
        raise ValueError(f"{structure!r} is not a recognized matrix structure")
    return factors.solved(a, b, type_)


@rule("`scipy.linalg.solve`")
def _solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    a, b = square_matrices(np.atleast_2d(lift(a))), np.atleast_1d(lift(b))
    type_ = _checked(check_finite, a, b)
    sides = _typed(columns_for(a.shape[-1], b), type_)
    return _delivered(b, _solved_as(assume_a, a, sides, type_, bool(lower), bool(transposed)), overwrite_b)


@rule("`scipy.linalg.inv`")
def _inv(
    a: Operand,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> Any:
    a, type_ = square_matrices(a), _checked(check_finite, a)
    if assume_a in _GENERAL:
        return factors.inverted(a, type_)
    return _solved_as(assume_a, a, eye(a.shape[-1], dtype=type_.dtype), type_, bool(lower))


@rule("`scipy.linalg.det`")
def _det(a: Operand, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return determinant(square_matrices(a), _checked(check_finite, a))


@rule("`scipy.linalg.solve_triangular`")
def _solve_triangular(
    a: Any,
    b: Operand,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    type_, trans = _checked(check_finite, a, b), _transpose_named(trans)
    a = _typed(square_matrices(a), type_)
    if not unit_diagonal:
        factors.require_regular(a)
    turn = conjugated if trans == "C" else lift
    t, sides = a if trans == "N" else a.mT, turn(_typed(columns_for(a.shape[-1], b), type_))
    x = factors.substituted(t, sides, lower=bool(lower) == (trans == "N"), unit=bool(unit_diagonal))
    return _delivered(b, turn(x), overwrite_b)


@rule("`scipy.linalg.lu_factor`")
def _lu_factor(a: Operand, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Any, Any]:
    return factors.lu_factored(matrices(a), _checked(check_finite, a))


@rule("`scipy.linalg.lu_solve`")
def _lu_solve(
    lu_and_piv: Any, b: Operand, trans: Any = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    (lu, pivots), trans = lu_and_piv, _transpose_named(trans)
    _checked(check_finite, b)
    type_ = scipy_type(lu, b)
    lu, pivots = _typed(square_matrices(lu), type_), lift(whole_numbers(pivots))
    if extents.differ(pivots.shape, lu.shape[:-1]):
        raise ValueError(f"pivots of shape {pivots.shape} do not fit factors of shape {lu.shape}")
    pivots = extents.with_shape(pivots, lu.shape[:-1])
    n, fix = lu.shape[-1], "pass the pivots as lu_factor gave them, which count from 0"
    require((pivots >= 0) & (pivots < n), "the pivot {value} is not a row{element}", fix, pivots)
    turn = conjugated if trans == "C" else lift
    pivots, sides = np.clip(pivots, 0, n - 1).astype(np.int32), turn(_typed(columns_for(n, b), type_))
    return _delivered(b, turn(factors.lu_solved(lu, pivots, sides, transposed=trans != "N")), overwrite_b)


@rule("`scipy.linalg.cholesky`")
def _cholesky(a: Operand, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    a = square_matrices(np.atleast_2d(lift(a)))
    return factors.cholesky_factored(a, _checked(check_finite, a), lower=bool(lower))


@rule("`scipy.linalg.cho_factor`")
def _cho_factor(
    a: Operand, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Any, bool]:
    return _cholesky(a, lower, overwrite_a, check_finite), lower


@rule("`scipy.linalg.cho_solve`")
def _cho_solve(c_and_lower: Any, b: Operand, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    factor, lower = c_and_lower
    type_ = _checked(check_finite, factor, b)
    factor = _typed(square_matrices(factor), type_)
    sides = _typed(columns_for(factor.shape[-1], b), type_)
    return _delivered(b, factors.cholesky_solved(factor, sides, lower=bool(lower)), overwrite_b)


def _band_solved(ab: Any, b: Any, below: int, above: int) -> Any:
    lu, pivots = factors.band_factored(ab, below, above)
    factors.require_no_zero_pivot((lu[..., below] != 0).all(-1))
    return factors.band_solved(ab, lu, pivots, b, below, above)


@rule("`scipy.linalg.solve_banded`")
def _solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Operand,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    ab, b = (each if each.type.part.is_float else each.astype(float) for each in map(lift, (ab, b)))
    (below, above), type_ = map(operator.index, l_and_u), _checked(check_finite, ab, b)
    ab = _typed(matrices(ab), type_)
    if min(below, above) < 0 or ab.shape[-2] != below + above + 1:
        raise ValueError(f"{below} lower and {above} upper diagonals do not fit `ab` of shape {ab.shape}")
    sides = _typed(columns_for(ab.shape[-1], b), type_)
    return _delivered(b, _band_solved(ab, sides, below, above), overwrite_b)


def _tridiagonal(lower: Any, main: Any, upper: Any) -> Any:
    ab = np.zeros_like(main, shape=(*main.shape[:-1], 3, main.shape[-1]))
    ab[..., 0, 1:], ab[..., 1, :], ab[..., 2, :-1] = upper, main, lower
    return ab


def _gtsv(
    type_: Type,
    dl: Any,
    d: Any,
    du: Any,
    b: Operand,
    overwrite_dl: bool = False,
    overwrite_d: bool = False,
    overwrite_du: bool = False,
    overwrite_b: bool = False,
) -> tuple[Any, ...]:
    """It raises nothing for a singular matrix: `info` is the number of the first zero pivot."""
    dl, d, du = (_typed(each, type_) for each in (dl, d, du))
    if d.ndim != 1 or extents.differ(dl.shape, du.shape) or extents.differ(dl.shape, (d.size - 1,)):
        raise ValueError(
            f"diagonals of shapes {dl.shape}, {d.shape} and {du.shape} make no tridiagonal matrix"
        )
    lu, pivots = factors.band_factored(ab := _tridiagonal(dl, d, du), 1, 1)
    x = factors.band_solved(ab, lu, pivots, _typed(columns_for(d.size, b), type_), 1, 1)
    is_zero = lu[:, 1] == 0
    info = Tracer(lift(np.where(is_zero.any(), is_zero.argmax() + 1, 0)).node, WEAK)
    second = np.concatenate([lu[:-2, 3], dl[-1:]])
    return second, lu[:, 1].copy(), lu[:-1, 2].copy(), _delivered(b, x, overwrite_b), info


for _letter, _type in zip("sdcz", (F32, F64, C64, C128), strict=True):
    rule(f"`function {_letter}gtsv`")(functools.partial(_gtsv, _type))
