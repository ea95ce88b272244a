"""`qr`, `eigh` and `svd`, of NumPy and of SciPy. All work in f64 or c128, and round their results."""

from __future__ import annotations

import operator
from math import prod
from typing import Any

import numpy as np
from numpy.linalg._linalg import EighResult, QRResult, SVDResult

from samebits.ir.types import Type
from samebits.tape.primitives.linalg.orthogonal import QR, SVD, Eigh, RawQR
from samebits.tracing.core.refusals import unsupported
from samebits.tracing.core.registry import rule
from samebits.tracing.core.tracer import Operand, Tracer, lift
from samebits.tracing.rules.arrays.creation import full_like
from samebits.tracing.rules.checks import require
from samebits.tracing.rules.linalg import factors
from samebits.tracing.rules.linalg.operands import (
    called,
    doubled,
    matrices,
    numpy_type,
    require_finite,
    require_of_each,
    scipy_type,
    square_matrices,
)


def adjoint(a: Any) -> Any:
    return a.mT.conj()


def rounded(type_: Type, x: Any) -> Any:
    """To the precision of `type_`."""
    return x.astype((type_ if x.type.is_complex else type_.part).dtype, copy=False)


def _identities(a: Tracer, rows: int, columns: int) -> Any:
    """One for each of the empty matrices of `a`."""
    identity = np.eye(rows, columns, dtype=doubled(a.type).dtype)
    return full_like(a, 0, identity.dtype, shape=(*a.shape[:-2], rows, columns)) + identity


def _no_values(a: Tracer) -> Any:
    return full_like(a, 0, np.float64, shape=(*a.shape[:-2], 0))


def _require_convergence(values: Any, what: str) -> None:
    fix = "look for NaN or infinity among the matrix's elements"
    require_of_each(~np.isnan(values[..., 0]), f"{what} did not converge", fix)


# QR


def _qr(a: Tracer, rows: int, with_q: bool = True) -> list[Any]:
    """R with that many rows, and perhaps Q."""
    m, n = a.shape[-2:]
    if m and n:
        return called(QR(rows, with_q), a)
    return [_identities(a, rows, n), _identities(a, m, rows)]


def _raw_qr(a: Tracer) -> list[Any]:
    if prod(a.shape[-2:]):
        return called(RawQR(), a)
    return [a.mT.astype(doubled(a.type).dtype), _no_values(a).astype(doubled(a.type).dtype)]


@rule(np.linalg.qr)
def _numpy_qr(a: Operand, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r", "raw"):
        raise ValueError(f"the mode of np.linalg.qr is 'reduced', 'complete', 'r' or 'raw', not {mode!r}")
    type_, (m, n) = numpy_type(a := matrices(a)), a.shape[-2:]
    if mode == "raw":
        return tuple(rounded(type_, each) for each in _raw_qr(a))
    r, *q = (rounded(type_, each) for each in _qr(a, m if mode == "complete" else min(m, n), mode != "r"))
    return r if mode == "r" else QRResult(q[0], r)


@rule("`scipy.linalg.qr`")
def _scipy_qr(
    a: Operand,
    overwrite_a: bool = False,
    lwork: int | None = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> Any:
    if mode not in ("full", "qr", "economic", "r", "raw"):
        raise ValueError(f"the mode of scipy.linalg.qr is 'full', 'economic', 'r' or 'raw', not {mode!r}")
    if pivoting:
        raise unsupported("`scipy.linalg.qr` with pivoting", "use `svd` to find a rank or a range")
    type_, (m, n) = scipy_type(a := matrices(a)), a.shape[-2:]
    if check_finite:
        require_finite(a)
    if mode == "raw":
        columns, taus = (rounded(type_, each) for each in _raw_qr(a))
        return (columns.mT, taus), np.triu(columns.mT[..., :n, :])
    r, *q = (rounded(type_, each) for each in _qr(a, min(m, n) if mode == "economic" else m, mode != "r"))
    return (r,) if mode == "r" else (q[0], r)


# Eigenvalues


def eigenpairs(a: Tracer, is_lower: bool, with_vectors: bool) -> list[Any]:
    if not a.shape[-1]:
        return [_no_values(a), _identities(a, 0, 0)][: 1 + with_vectors]
    found = called(Eigh("lower" if is_lower else "upper", with_vectors), a)
    _require_convergence(found[0], "Eigenvalues")
    return found


def whole_hermitian(a: Any, is_lower: bool = True) -> Any:
    """From one half."""
    strict = np.tril(a, -1) if is_lower else np.triu(a, 1)
    return strict + adjoint(strict) + np.triu(np.tril(a.real))


def _numpy_eigenpairs(a: Operand, half: str, with_vectors: bool) -> list[Any]:
    if half.upper() not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {half!r}")
    type_ = numpy_type(a := square_matrices(a))
    return [rounded(type_, each) for each in eigenpairs(a, half.upper() == "L", with_vectors)]


rule(np.linalg.eigh)(lambda a, UPLO="L": EighResult(*_numpy_eigenpairs(a, UPLO, True)))
rule(np.linalg.eigvalsh)(lambda a, UPLO="L": _numpy_eigenpairs(a, UPLO, False)[0])


def _generalized_eigenpairs(a: Tracer, b: Tracer, kind: int, is_lower: bool, with_vectors: bool) -> list[Any]:
    """Of `a x = w b x`, `a b x = w x` or `b a x = w x`, by way of the Cholesky factor of `b`."""
    if kind not in (1, 2, 3):
        raise ValueError(f"the `type` of a generalised eigenproblem is 1, 2 or 3, not {kind!r}")
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"the matrices of the shapes {a.shape} and {b.shape} differ in size")
    type_ = doubled(scipy_type(a, b))
    whole = whole_hermitian(a.astype(type_.dtype), is_lower)
    factor = factors.cholesky_factored(b, type_, lower=is_lower)
    factor = factor if is_lower else adjoint(factor)
    if kind == 1:
        ordinary = factors.substituted(factor, whole, lower=True)
        ordinary = factors.substituted(factor, adjoint(ordinary), lower=True)
    else:
        ordinary = adjoint(factor) @ whole @ factor
    values, *vectors = eigenpairs(ordinary, True, with_vectors)
    if not with_vectors:
        return [values]
    return [
        values,
        factor @ vectors[0] if kind == 3 else factors.substituted(adjoint(factor), vectors[0], lower=False),
    ]


def _subset(values: Any, by_index: Any, by_value: Any) -> Any:
    """An index for the last axis."""
    if by_index is not None and by_value is not None:
        raise ValueError("give subset_by_index or subset_by_value, but not both")
    if by_index is not None:
        low, high = map(operator.index, by_index)
        if not 0 <= low <= high < values.shape[-1]:
            raise ValueError(
                f"subset_by_index needs 0 <= first <= last < {values.shape[-1]}, not {low, high}"
            )
        return slice(low, high + 1)
    if by_value is None:
        return slice(None)
    if values.ndim > 1:
        raise unsupported("`subset_by_value` for a batch of matrices", "use subset_by_index")
    low, high = by_value
    require(lift(low) < high, "subset_by_value needs low < high", "swap the two")
    return (values > low) & (values <= high)


@rule("`scipy.linalg.eigh`")
def _scipy_eigh(
    a: Operand,
    b: Operand | None = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Any:
    if driver not in (None, "ev", "evd", "evr", "evx", "gv", "gvd", "gvx"):
        raise ValueError(f"scipy.linalg.eigh has no driver {driver!r}")
    operands = [square_matrices(each) for each in (a, b) if each is not None]
    if check_finite:
        require_finite(*operands)
    if b is None:
        found = eigenpairs(operands[0], bool(lower), not eigvals_only)
    else:
        found = _generalized_eigenpairs(operands[0], operands[1], type, bool(lower), not eigvals_only)
    found = [rounded(scipy_type(*operands), each) for each in found]
    chosen = _subset(found[0], subset_by_index, subset_by_value)
    return found[0][..., chosen] if eigvals_only else tuple(each[..., chosen] for each in found)


rule("`scipy.linalg.eigvalsh`")(lambda a, b=None, **options: _scipy_eigh(a, b, eigvals_only=True, **options))


# Singular values


def singular_values(a: Tracer) -> Any:
    if not prod(a.shape[-2:]):
        return _no_values(a)
    (values,) = called(SVD(with_vectors=False, is_full=False), a)
    _require_convergence(values, "SVD")
    return values


def singular_triples(a: Tracer, is_full: bool = False) -> tuple[Any, Any, Any]:
    m, n = a.shape[-2:]
    if not m or not n:
        return _identities(a, m, m if is_full else 0), _no_values(a), _identities(a, n if is_full else 0, n)
    values, u, vh = called(SVD(with_vectors=True, is_full=is_full), a)
    _require_convergence(values, "SVD")
    return u, values, vh


def general(a: Operand, is_hermitian: bool) -> Any:
    """The matrices that an argument of NumPy's with `hermitian=` stands for."""
    return whole_hermitian(square_matrices(a)) if is_hermitian else matrices(a)


@rule(np.linalg.svd)
def _numpy_svd(
    a: Operand, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    type_, a = numpy_type(a), general(a, hermitian)
    if not compute_uv:
        return rounded(type_, singular_values(a))
    return SVDResult(*(rounded(type_, each) for each in singular_triples(a, bool(full_matrices))))


rule(np.linalg.svdvals)(lambda x, /: _numpy_svd(x, compute_uv=False))


@rule("`scipy.linalg.svd`")
def _scipy_svd(
    a: Operand,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    if lapack_driver not in ("gesdd", "gesvd"):
        raise ValueError(f"scipy.linalg.svd has no driver {lapack_driver!r}")
    type_ = scipy_type(a := matrices(a))
    if check_finite:
        require_finite(a)
    if not compute_uv:
        return rounded(type_, singular_values(a))
    return tuple(rounded(type_, each) for each in singular_triples(a, bool(full_matrices)))


@rule("`scipy.linalg.svdvals`")
def _scipy_svdvals(a: Operand, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return _scipy_svd(a, compute_uv=False, check_finite=check_finite)
