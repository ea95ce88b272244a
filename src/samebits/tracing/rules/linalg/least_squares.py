"""What is computed from singular values: least squares, pseudoinverses, ranks and condition numbers."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from samebits.tape.ir.symbolic import at_most, larger, smaller
from samebits.tape.primitives.linalg.orthogonal import ReducedRows
from samebits.tracing.core import extents
from samebits.tracing.core.registry import rule
from samebits.tracing.core.state import current
from samebits.tracing.core.tracer import Operand, Tracer, lift
from samebits.tracing.rules.arrays.creation import eye
from samebits.tracing.rules.checks import require
from samebits.tracing.rules.linalg import factors
from samebits.tracing.rules.linalg.decompositions import (
    adjoint,
    general,
    rounded,
    singular_triples,
    singular_values,
)
from samebits.tracing.rules.linalg.derivatives import as_least_squares, as_pseudoinverse
from samebits.tracing.rules.linalg.operands import (
    called,
    doubled,
    matrices,
    numpy_type,
    require_finite,
    scipy_type,
    square_matrices,
    with_rows,
)
from samebits.tracing.rules.scalars import number

_EPSILON = float(np.finfo(np.float64).eps)
# With this few unknowns the rows are always reduced first, so their number need not be known while tracing.
_FEW_UNKNOWNS = 32
_NOT_GIVEN: Any = object()


def _epsilon(x: Any) -> float:
    return float(np.finfo(x.dtype).eps)


def _above(values: Any, relative: Operand, absolute: Operand = 0.0) -> Any:
    """Which singular values count. Each matrix may have tolerances of its own."""
    return values > lift(absolute)[..., None] + lift(relative)[..., None] * values[..., :1]


def _divided(rows: Any, values: Any, is_kept: Any) -> Any:
    """Each row by its singular value, or zero."""
    return np.where(is_kept[..., None], rows / np.where(is_kept, values, 1)[..., None], 0)


class _Fit:
    """The shortest x with the least `|a x - b|`, for each column of b. All is in f64 or c128."""

    def __init__(self, a: Tracer, b: Tracer, cutoff: Operand) -> None:
        if extents.differ(a.shape[-2:-1], b.shape[-2:-1]):
            raise np.linalg.LinAlgError(f"the shapes {a.shape} and {b.shape} differ in their numbers of rows")
        m, n = extents.tightest(a.shape[-2], b.shape[-2]), a.shape[-1]
        self._a, self._b = a, b = with_rows(a, m), with_rows(b, m)
        self.is_tall = False if at_most(m, n) else lift(m) > n
        if n and not at_most(m, 0) and (n <= _FEW_UNKNOWNS or m > n):
            (both,) = called(ReducedRows(), a, b)
            a, b = both[..., :n], both[..., n:]
        u, values, self._vh = singular_triples(a)
        cutoff = np.where((lift(cutoff) > 0) & (lift(cutoff) < 1), cutoff, _EPSILON / 2)  # as in LAPACK
        self._is_kept = _above(values, cutoff) & (np.arange(values.shape[-1]) < lift(m))
        self._values, self.values = values, values[..., : smaller(m, n)]
        self.rank = np.sum(self._is_kept, axis=-1)
        self.x = adjoint(self._vh) @ _divided(adjoint(u) @ b, values, self._is_kept)
        if current().order:
            root, kept = _divided(self._vh, values, self._is_kept), self._vh * self._is_kept[..., None]
            self.x = as_least_squares(self.x, self._a, self._b, adjoint(root), kept)

    def squares(self) -> Any:
        """The sum of the squared residuals, for each column."""
        rest = self._b - self._a @ self.x
        return np.sum((rest * rest.conj()).real, axis=-2)

    def residuals(self) -> Any:
        """As NumPy reports them: none, unless there are more equations than unknowns and the rank is full."""
        squares = self.squares()
        if self.is_tall is False:
            return squares[..., :0]
        is_reported = self.is_tall & np.all(self.rank == self._a.shape[-1])
        return squares[..., : np.where(is_reported, squares.shape[-1], 0)]

    def covariance(self) -> Any:
        """The inverse of `a^H a`."""
        factor = self._vh / self._values[..., None]
        inverse = adjoint(factor) @ factor
        return as_pseudoinverse(inverse, adjoint(self._a) @ self._a) if current().order else inverse


def _columns(b: Tracer) -> Any:
    return b[:, None] if b.ndim == 1 else b


@rule(np.linalg.lstsq)
def _numpy_lstsq(a: Operand, b: Operand, rcond: Operand | None = None) -> Any:
    a, b = lift(a), lift(b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise np.linalg.LinAlgError(f"np.linalg.lstsq cannot take the shapes {a.shape} and {b.shape}")
    type_ = numpy_type(a, b)
    fit = _Fit(a, _columns(b), _EPSILON * lift(larger(*a.shape)) if rcond is None else rcond)
    x = rounded(type_, fit.x[:, 0] if b.ndim == 1 else fit.x)
    return x, rounded(type_, fit.residuals()), fit.rank.astype(np.int32), rounded(type_, fit.values)


@rule("`scipy.linalg.lstsq`")
def _scipy_lstsq(
    a: Operand,
    b: Operand,
    cond: Operand | None = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> Any:
    if lapack_driver not in (None, "gelsd", "gelss", "gelsy"):
        raise ValueError(f"scipy.linalg.lstsq has no driver {lapack_driver!r}")
    a, b = matrices(a), lift(b)
    type_, sides = scipy_type(a, b), matrices(_columns(b))
    if check_finite:
        require_finite(a, b)
    batch = np.broadcast_shapes(a.shape[:-2], sides.shape[:-2])
    a, sides = (lift(np.broadcast_to(each, (*batch, *each.shape[-2:]))) for each in (a, sides))
    fit = _Fit(a, sides, _epsilon(type_) if cond is None else cond)
    x, residuals = rounded(type_, fit.x[..., 0] if b.ndim == 1 else fit.x), rounded(type_, fit.residuals())
    rank = fit.rank if batch else number(int, fit.rank)
    if lapack_driver == "gelsy":
        return x, residuals[..., :0], rank, None
    if b.ndim == 1 and fit.is_tall is not False:  # a number, which cannot be empty where the rank is low
        is_reported = fit.is_tall & (fit.rank == a.shape[-1])
        residuals = np.where(is_reported, rounded(type_, fit.squares()[..., 0]), np.nan)[()]
    return x, residuals, rank, rounded(type_, fit.values)


@rule(np.polyfit)
def _polyfit(
    x: Operand,
    y: Operand,
    deg: int,
    rcond: Operand | None = None,
    full: bool = False,
    w: Operand | None = None,
    cov: bool | str = False,
) -> Any:
    count, (x, y) = int(deg) + 1, (lift(each) + 0.0 for each in (x, y))
    weights = None if w is None else lift(w)
    if count < 1:
        raise ValueError(f"the degree of a polynomial cannot be negative, but it is {deg}")
    if x.ndim != 1 or y.ndim not in (1, 2) or (weights is not None and weights.ndim != 1):
        raise TypeError("np.polyfit takes vectors for x and w, and a vector or a matrix for y")
    lengths = (each.shape[:1] for each in (y, weights) if each is not None)
    if extents.is_shorter(x.shape[0], 1) or any(extents.differ(x.shape[:1], each) for each in lengths):
        raise TypeError("np.polyfit needs x, y and w of one length, which is not zero")
    points = lift(x.shape[0])
    rcond = points.astype(x.real.dtype) * _epsilon(x) if rcond is None else rcond
    powers, sides = np.vander(x.astype(doubled(x.type).dtype), count), _columns(y)
    if weights is not None:
        powers, sides = powers * weights[:, None], sides * weights[:, None]
    lengths = np.linalg.norm(powers, axis=0)  # columns of one length make the problem better conditioned
    fit = _Fit(powers / lengths, sides, rcond)
    coefficients = fit.x / lengths[:, None]
    coefficients = coefficients[:, 0] if y.ndim == 1 else coefficients
    if full:
        return coefficients, fit.residuals(), fit.rank.astype(np.int32), fit.values, rcond
    if not cov:
        return coefficients
    covariance = (fit.covariance() / np.outer(lengths, lengths))[..., None]
    if cov != "unscaled":
        require(
            points > count, "a scaled covariance needs more points than coefficients", "pass cov='unscaled'"
        )
        covariance = covariance * (fit.squares() / (points - count))
    return coefficients, covariance[..., 0] if y.ndim == 1 else covariance


def _pseudoinverse(a: Tracer, relative: Operand, absolute: Operand = 0.0) -> tuple[Any, Any]:
    """With the rank."""
    u, values, vh = singular_triples(a)
    is_kept = _above(values, relative, absolute)
    return as_pseudoinverse(adjoint(vh) @ _divided(adjoint(u), values, is_kept), a), np.sum(is_kept, axis=-1)


@rule(np.linalg.pinv)
def _numpy_pinv(a: Operand, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _NOT_GIVEN) -> Any:
    type_, a = numpy_type(a), general(a, hermitian)
    if rcond is not None and rtol is not _NOT_GIVEN:
        raise ValueError("give np.linalg.pinv `rcond` or `rtol`, but not both")
    if rcond is None:
        rcond = 1e-15 if rtol is _NOT_GIVEN else max(a.shape[-2:]) * _epsilon(type_) if rtol is None else rtol
    return rounded(type_, _pseudoinverse(a, rcond)[0])


@rule("`scipy.linalg.pinv`")
def _scipy_pinv(
    a: Operand, *, atol: Any = None, rtol: Any = None, return_rank: bool = False, check_finite: bool = True
) -> Any:
    type_ = scipy_type(a := matrices(a))
    if check_finite:
        require_finite(a)
    tolerances = max(a.shape[-2:]) * _epsilon(type_) if rtol is None else rtol, 0.0 if atol is None else atol
    for each in tolerances:
        require(~(lift(each) < 0), "`atol` and `rtol` cannot be negative", "pass zero or more")
    inverse, rank = _pseudoinverse(a, *tolerances)
    return (rounded(type_, inverse), rank) if return_rank else rounded(type_, inverse)


@rule(np.linalg.matrix_rank)
def _matrix_rank(A: Operand, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise ValueError("give np.linalg.matrix_rank `tol` or `rtol`, but not both")
    if (a := lift(A)).ndim < 2:
        return number(int, np.any(a != 0))
    values = rounded(numpy_type(a), singular_values(general(a, hermitian)))
    rtol = max(a.shape[-2:]) * _epsilon(values) if rtol is None else rtol
    return np.sum(_above(values, rtol) if tol is None else values > lift(tol)[..., None], axis=-1)


@rule(np.linalg.cond)
def _cond(x: Operand, p: Any = None) -> Any:
    type_ = numpy_type(x := matrices(x))
    if not prod(x.shape[-2:]):
        raise np.linalg.LinAlgError("an empty matrix has no condition number")
    if p in (None, 2, -2):
        values = singular_values(x)
        ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    else:
        lu, pivots = factors.lu_factored(square_matrices(x), doubled(type_))  # a zero pivot is no error here
        inverse = factors.lu_solved(lu, pivots, eye(x.shape[-1], dtype=lu.dtype))
        is_regular = np.all(np.isfinite(inverse), axis=(-2, -1))
        inverse = np.where(is_regular[..., None, None], inverse, 0)
        sizes = np.linalg.matrix_norm(x, ord=p) * np.linalg.matrix_norm(inverse, ord=p)
        ratio = np.where(is_regular, sizes, np.nan)
    is_singular = np.isnan(ratio) & ~np.any(np.isnan(x), axis=(-2, -1))
    return rounded(type_, np.where(is_singular, np.inf, ratio))[()]
