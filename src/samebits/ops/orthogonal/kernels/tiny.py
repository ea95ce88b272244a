"""QR, `eigh` and the SVD of a kernel's small arrays, with the bits of `decompositions.py`.

Arguments and results are tuples of rows. In between, a matrix is a tuple of its columns. The reflections are
those of `vectors.py` for a subgroup of four lanes, with an item in the place of each lane.
"""

import math

import samebits as sb
from samebits.ops.linalg.kernels.elements import over_real
from samebits.ops.orthogonal.kernels.jacobi import (
    LARGEST,
    hermitian_eigenpairs,
    load,
    singular_triples,
    transposed,
)
from samebits.ops.orthogonal.kernels.scalars import add_square, larger_part, scaling, square, times
from samebits.ops.orthogonal.kernels.vectors import unpacked


@sb.func
def _working_type(rows):
    return sb.c128 if rows[0][0].dtype in (sb.c64, sb.c128) else sb.f64


@sb.func
def eigh(rows, half: sb.Const):
    values, columns = hermitian_eigenpairs(load(rows, len(rows), half, _working_type(rows)))
    return values, transposed(columns)


@sb.func
def _padded(x, dtype: sb.Const):
    return tuple(dtype(x[i]) if i < len(x) else dtype(0) for i in range(LARGEST))


@sb.func
def _by_halves(x):
    return (x[0] + x[2]) + (x[1] + x[3])


@sb.func
def _reflection(x, k: sb.Const):
    """`x` with `beta` at `k` and the rest of `v` after it; and `tau`."""
    alpha, tau, largest = x[k], x[k].dtype(0), max((sb.f64(0), *(larger_part(each) for each in x[k + 1 :])))
    if largest != 0 or alpha.imag != 0:
        scale, unit = scaling(max(largest, larger_part(alpha)))
        alpha, rest = times(alpha, scale), tuple(times(each, scale) for each in x[k + 1 :])
        squares = _by_halves((sb.f64(0),) * (k + 1) + tuple(square(each) for each in rest))
        norm = -math.copysign(math.sqrt(add_square(alpha, squares)), alpha.real)
        tau, factor = over_real(norm - alpha, norm), 1 / (alpha - norm)
        x = (*x[:k], alpha.dtype(norm * unit), *(each * factor for each in rest))
    return x, tau


@sb.func
def _reflected(x, v, k: sb.Const, tau):
    heads, zero = tuple(unpacked(each, i, k) for i, each in enumerate(v)), tau.dtype(0)
    terms = tuple(sb.fma(heads[i].conjugate(), x[i] if i >= k else zero, zero) for i in range(len(x)))
    factor = -tau * _by_halves(terms)
    return tuple(sb.fma(heads[i], factor, x[i]) if i >= k else x[i] for i in range(len(x)))


@sb.func
def _factored(columns, dtype: sb.Const):
    """R with the reflections below it, and their taus."""
    count, taus = min(len(columns), len(columns[0])), ()
    columns = tuple(_padded(column, dtype) for column in columns)
    for k in sb.unroll(range(count)):
        v, tau = _reflection(columns[k], k)
        columns = (*columns[:k], v, *(_reflected(x, v, k, tau.conjugate()) for x in columns[k + 1 :]))
        taus += (tau,)
    return columns, taus


@sb.func
def _times_q(factored, taus, columns, m: sb.Const):
    columns = tuple(_padded(column, taus[0].dtype) for column in columns)
    for k in sb.unroll(reversed(range(len(taus)))):
        columns = tuple(_reflected(x, factored[k], k, taus[k]) for x in columns)
    return tuple(column[:m] for column in columns)


@sb.func
def _unit_columns(start: sb.Const, stop: sb.Const):
    return tuple(tuple(i == j for i in range(LARGEST)) for j in range(start, stop))


@sb.func
def qr(rows, height: sb.Const):
    """R with that many rows, and Q."""
    dtype = _working_type(rows)
    columns, taus = _factored(transposed(rows), dtype)
    r = tuple(tuple(x[i] if i <= j else dtype(0) for j, x in enumerate(columns)) for i in range(height))
    return r, transposed(_times_q(columns, taus, _unit_columns(0, height), len(rows)))


@sb.func
def _triples_of_tall(columns, is_full: sb.Const, dtype: sb.Const):
    """By way of QR."""
    n, m = len(columns), len(columns[0])
    columns, taus = _factored(columns, dtype)
    left, values, right = singular_triples(load(transposed(columns), n, "triangular", dtype))
    return _times_q(columns, taus, left + _unit_columns(n, m if is_full else n), m), values, right


@sb.func
def svd(rows, is_full: sb.Const):
    """The values, U and Vh."""
    m, n, dtype = len(rows), len(rows[0]), _working_type(rows)
    if m == n:
        left, values, right = singular_triples(load(rows, n, "full", dtype))
    else:
        left, values, right = _triples_of_tall(transposed(rows) if m > n else rows, is_full, dtype)
    u, vh = transposed(left), tuple(tuple(x.conjugate() for x in column) for column in right)
    return (values, u, vh) if m >= n else (values, transposed(vh), transposed(u))
