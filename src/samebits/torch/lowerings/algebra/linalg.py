"""Linear algebra, by the factorisations of docs/linalg.md. LU and Cholesky work in the tensor's own type."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
import torch

from samebits.ir.types import BOOL, I64
from samebits.torch.lowerings.core.axes import along, axis_of, expanded, filled, flat_positions, positions
from samebits.torch.lowerings.core.loops import until_done
from samebits.torch.lowerings.core.promotion import Tensor, cast, promoted, result_form
from samebits.torch.lowerings.elementwise.elementary import conjugate, squared_size
from samebits.torch.lowerings.table import aten, composes, lowers, unsupported
from samebits.torch.lowerings.tensors.movement import constant_pad, tril, triu
from samebits.torch.lowerings.tensors.reductions import product, reduced, total
from samebits.tracing.core.refusals import LaunchLinAlgError
from samebits.tracing.core.state import builder
from samebits.tracing.core.tracer import Tracer
from samebits.tracing.rules.checks import require
from samebits.tracing.rules.linalg import factors
from samebits.tracing.rules.linalg.decompositions import whole_hermitian

_TAYLOR_DEGREE = 18  # enough in f64 for a matrix whose norm is at most 1


def _adjoint(a: Tensor) -> Tensor:
    return conjugate(a.mT)


def _diagonal(a: Tensor) -> Tensor:
    return np.diagonal(a, 0, -2, -1)


def _identity(model: Tensor, shape: tuple[int, int] | None = None) -> Tensor:
    shape = shape or model.shape[-2:]
    return cast(positions(shape, 0) == positions(shape, 1), model.type)


def _info(has_failed: Tensor) -> Tensor:
    """As LAPACK reports it: the first failed step, counted from 1, or else 0."""
    if not has_failed.shape[-1]:
        return filled(has_failed.shape[:-1], 0)
    return np.where(reduced("or", has_failed, -1), reduced("argmax", has_failed, -1) + 1, 0)


def _checked(info: Tensor, check_errors: bool) -> Tensor:
    if check_errors:
        check_info(info)
    return info


@lowers(aten._linalg_check_errors.default, meta=lambda *args, **options: None)
def check_info(info: Tensor, name: str = "the factorisation", *, is_matrix: bool = True) -> None:
    why = f"{name} failed at step {{value}}{{element}}: the matrix is singular, or is not positive definite"
    require(info == 0, why, "add a small multiple of the identity", info, LaunchLinAlgError)


# LU. PyTorch counts pivots from 1.


@lowers(aten.linalg_lu_factor_ex.default)
def lu_factor(a: Tensor, *, pivot: bool = True, check_errors: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    if not pivot:
        raise unsupported("pivot=False")
    if not a.size:
        return a, filled((*a.shape[:-2], min(a.shape[-2:])), 1), filled(a.shape[:-2], 0)
    lu, pivots = factors.lu_factored(a, a.type)
    return lu, pivots + 1, _checked(_info(_diagonal(lu) == 0), check_errors)


@lowers(aten.linalg_lu_solve.default)
def lu_solve(lu: Tensor, pivots: Tensor, b: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    if not left:
        return _adjoint(lu_solve(lu, pivots, _adjoint(b), adjoint=not adjoint))
    if not (lu.size and b.size):
        return filled((*np.broadcast_shapes(lu.shape[:-2], b.shape[:-2]), *b.shape[-2:]), 0, b.type)
    rows = builder().within(
        (cast(pivots, I64) - 1).node, lu.shape[-1], "raise", "the pivots", "count them from 1"
    )
    swaps = cast(Tracer(rows), pivots.type)
    if adjoint:
        return conjugate(factors.lu_solved(lu, swaps, conjugate(b), transposed=True))
    return factors.lu_solved(lu, swaps, b)


@lowers(aten.lu_unpack.default)
def lu_unpack(
    lu: Tensor, pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> tuple[Tensor, ...]:
    rows, steps = lu.shape[-2], min(lu.shape[-2:])
    lower, upper = tril(lu[..., :steps], -1) + _identity(lu, (rows, steps)), triu(lu[..., :steps, :])
    if not unpack_pivots:
        return None, lower, upper
    unmoved = expanded(flat_positions((rows,))[steps:] + 1, (*pivots.shape[:-1], rows - steps))
    identities = expanded(_identity(lu, (rows, rows)), (*pivots.shape[:-1], rows, rows))
    swaps = np.concatenate([pivots, cast(unmoved, pivots.type)], -1)
    return lu_solve(identities, swaps, identities).mT, lower, upper


lowers(aten.linalg_lu.default)(lambda a, *, pivot=True: lu_unpack(*lu_factor(a, pivot=pivot)[:2]))


@lowers(aten._linalg_solve_ex.default)
def solve(a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False) -> tuple[Tensor, ...]:
    lu, pivots, info = lu_factor(a, check_errors=check_errors)
    is_vector = b.ndim == 1 or b.shape == a.shape[:-1]
    x = lu_solve(lu, pivots, b[..., None] if is_vector else b, left=left)
    return x[..., 0] if is_vector else x, lu, pivots, info


@lowers(aten.linalg_inv_ex.default)
def inverse(a: Tensor, *, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    lu, pivots, info = lu_factor(a, check_errors=check_errors)
    return lu_solve(lu, pivots, _identity(a)), info


def _sign_of_swaps(pivots: Tensor, model: Tensor) -> Tensor:
    swaps = total(pivots != flat_positions(pivots.shape[-1:]) + 1, -1)
    return cast(1 - 2 * (swaps & 1), model.type)


@lowers(aten._linalg_det.default)
def determinant(a: Tensor) -> tuple[Tensor, ...]:
    lu, pivots, _ = lu_factor(a)
    return _sign_of_swaps(pivots, a) * product(_diagonal(lu), -1), lu, pivots


@lowers(aten._linalg_slogdet.default)
def log_determinant(a: Tensor) -> tuple[Tensor, ...]:
    lu, pivots, _ = lu_factor(a)
    sign = _sign_of_swaps(pivots, a) * product(np.sign(_diagonal(lu)), -1)
    return sign, total(np.log(abs(_diagonal(lu))), -1), lu, pivots


def _by_columns(op: Any, results: slice | int, a: torch.Tensor) -> Any:
    """In PyTorch 2.11, the gradient takes the factors of a matrix that lies by rows for its transpose's."""
    return op(a.mT.contiguous().mT)[results]


composes(aten.linalg_det.default)(partial(_by_columns, aten._linalg_det.default, 0))
composes(aten.linalg_slogdet.default)(partial(_by_columns, aten._linalg_slogdet.default, slice(2)))


# Triangles


@lowers(aten.linalg_solve_triangular.default)
def solve_triangular(
    t: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    if not left:
        return solve_triangular(t.mT, b.mT, upper=not upper, unitriangular=unitriangular).mT
    if not (t.size and b.size):
        return filled((*np.broadcast_shapes(t.shape[:-2], b.shape[:-2]), *b.shape[-2:]), 0, b.type)
    return factors.substituted(*promoted(t, b), lower=not upper, unit=unitriangular)


@lowers(aten.triangular_solve.default)
def triangular_solve(
    b: Tensor, t: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Tensor, Tensor]:
    return solve_triangular(
        t.mT if transpose else t, b, upper=upper != transpose, unitriangular=unitriangular
    ), t


@lowers(aten.linalg_cholesky_ex.default)
def cholesky(a: Tensor, *, upper: bool = False, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    if not a.size:
        return a, filled(a.shape[:-2], 0)
    with builder().assuming(builder().constant(False, BOOL)):  # a failure is reported in `info`
        factor = factors.cholesky_factored(a, a.type, lower=not upper)
    return factor, _checked(_info(~(_diagonal(factor).real > 0)), check_errors)


lowers(aten.cholesky.default)(lambda a, upper=False: cholesky(a, upper=upper, check_errors=True)[0])


@lowers(aten.cholesky_solve.default)
def cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    lower = _adjoint(factor) if upper else factor
    return solve_triangular(_adjoint(lower), solve_triangular(lower, b, upper=False), upper=True)


@lowers(aten.cholesky_inverse.default)
def cholesky_inverse(factor: Tensor, upper: bool = False) -> Tensor:
    return cholesky_solve(_identity(factor), factor, upper)


# Orthogonal factors


@lowers(aten.linalg_qr.default)
def qr(a: Tensor, mode: Any = "reduced") -> tuple[Tensor, ...]:
    return (None, np.linalg.qr(a, mode)) if mode == "r" else tuple(np.linalg.qr(a, mode))


@lowers(aten._linalg_eigh.default)
def eigh(a: Tensor, half: Any = "L", with_vectors: bool = True) -> tuple[Tensor, ...]:
    return tuple(np.linalg.eigh(a, half)) if with_vectors else (np.linalg.eigvalsh(a, half), None)


@lowers(aten._linalg_svd.default)
def svd(
    a: Tensor, is_full: bool = False, with_vectors: bool = True, *, driver: str | None = None
) -> tuple[Tensor, ...]:
    return tuple(np.linalg.svd(a, is_full)) if with_vectors else (None, np.linalg.svdvals(a), None)


def _pseudoinverse(a: Tensor, atol: Tensor, rtol: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """And the rank, and the singular values."""
    u, values, vh = svd(a)
    atol, rtol = (cast(each, values.type)[..., None] for each in (atol, rtol))
    is_kept = values > np.maximum(atol, rtol * values[..., :1])
    scales = np.where(is_kept, 1 / values, 0)
    return (_adjoint(vh) * scales[..., None, :]) @ _adjoint(u), total(is_kept, -1), values


def _usual_tolerance(a: Tensor) -> float:
    return math.ldexp(max(a.shape[-2:]), -a.type.part.fraction_bits)


@lowers(aten.linalg_pinv.atol_rtol_tensor, meta=lambda a, **options: a.new_empty(a.mT.shape))
def pinv(
    a: Tensor, *, atol: Tensor | None = None, rtol: Tensor | None = None, hermitian: bool = False
) -> Tensor:
    atol = cast(0, a.type.part) if atol is None else atol
    rtol = np.where(atol > 0, 0, _usual_tolerance(a)) if rtol is None else rtol
    return _pseudoinverse(whole_hermitian(a) if hermitian else a, atol, rtol)[0]


@lowers(aten.linalg_lstsq.default)
def lstsq(
    a: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> tuple[Tensor, ...]:
    """By the SVD on every device. The driver only chooses the results, and by default is the CPU's."""
    is_vector = b.ndim == 1 or b.shape == a.shape[:-1]
    sides, (rows, columns) = b[..., None] if is_vector else b, a.shape[-2:]
    a = expanded(a, (*np.broadcast_shapes(a.shape[:-2], sides.shape[:-2]), rows, columns))
    cutoff = (
        _usual_tolerance(a)
        if rcond is None
        else rcond
        if rcond >= 0
        else math.ldexp(1, -a.type.part.fraction_bits)
    )
    inverse, rank, values = _pseudoinverse(a, 0, 0 if driver == "gels" else cutoff)
    x, nothing = inverse @ sides, filled([0], 0, a.type.part)
    residuals = total(squared_size(a @ x - sides), -2)
    if driver in (None, "gelsy") or rows <= columns:
        residuals = nothing
    elif driver != "gels":
        why, fix = "the matrix{element} lacks full rank, so it has no residuals", "leave out the driver"
        require(rank == columns, why, fix, kind=LaunchLinAlgError)
    rank = filled([0], 0) if driver == "gels" else rank
    return x[..., 0] if is_vector else x, residuals, rank, values if driver in ("gelsd", "gelss") else nothing


@lowers(aten.linalg_householder_product.default)
def householder_product(reflectors: Tensor, scales: Tensor) -> Tensor:
    identity = _identity(reflectors)
    q, vectors = expanded(identity, reflectors.shape), tril(reflectors, -1) + identity
    for k in reversed(range(scales.shape[-1])):
        v = vectors[..., k : k + 1]
        q = q - scales[..., k, None, None] * v * (_adjoint(v) @ q)
    return q


def _geqrf_meta(a: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return a.new_empty(a.mT.shape).mT, a.new_empty(*a.shape[:-2], min(a.shape[-2:]))


@lowers(aten.geqrf.default, meta=_geqrf_meta)
def reflectors_of(a: Tensor) -> tuple[Tensor, Tensor]:
    columns, scales = np.linalg.qr(a, "raw")
    return columns.mT, scales


@lowers(aten.ormqr.default)
def reflected(
    reflectors: Tensor, scales: Tensor, x: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    rows, columns = reflectors.shape[-2:]
    q = householder_product(constant_pad(reflectors, [0, rows - columns]), scales)
    q = _adjoint(q) if transpose else q
    return q @ x if left else x @ q


# Others


@lowers(aten.linalg_matrix_exp.default)
def matrix_exp(a: Tensor) -> Tensor:
    """Each matrix is halved until its norm is at most 1, and its Taylor polynomial is squared as often."""
    if not a.size:
        return a
    (a,) = promoted(a)
    size = reduced("max", total(abs(a), -2, True), -1, True)
    halvings = np.where(np.isfinite(size), np.maximum(np.ceil(np.log2(size)), 0), 0)
    small, identity = a * np.exp2(-halvings), _identity(a)
    series = identity + small / _TAYLOR_DEGREE
    for degree in range(_TAYLOR_DEGREE - 1, 0, -1):
        series = identity + small @ series / degree
    return until_done(lambda turn, x: (turn + 1 >= halvings, x @ x), halvings == 0, series)[0]


@lowers(aten.linalg_cross.default)
def cross(one: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    axis = axis_of(dim, len(result_form().shape))
    u, v = ([along(each, axis, k) for k in range(3)] for each in promoted(one, other))
    return np.stack([u[k - 2] * v[k - 1] - u[k - 1] * v[k - 2] for k in range(3)], axis)
