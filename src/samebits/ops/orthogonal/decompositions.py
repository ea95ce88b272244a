"""QR, `eigh` and the SVD of a batch of matrices that are not empty. Results are f64 or c128.

A matrix's shape alone chooses the method. Values are NaN where a matrix is not finite, or an iteration fails.
"""

from __future__ import annotations

import numpy as np

from samebits.frontend.builtins.language import cdiv
from samebits.ops.calls import Call
from samebits.ops.orthogonal import divide_and_conquer, reflections
from samebits.ops.orthogonal.kernels import condensing, householder, jacobi
from samebits.ops.orthogonal.kernels.phases import finish_vectors
from samebits.ops.orthogonal.reflections import Reflections
from samebits.runtime.views import View

_CHAINS = 16  # the most for a product with a right reflection, which has one for each 16 columns


def qr(call: Call, a: View, r: View, q: View | None = None) -> None:
    """The shapes of `r` and `q` say whether it is the complete one."""
    factored = reflections.factor(call, [a], min(a.shape[1:]), in_blocks=r.shape[1] <= a.shape[2])
    reflections.store_triangles(call, factored.top, r)
    if q is not None:
        reflections.apply_factored(call, factored, None, q)


def raw_qr(call: Call, a: View, columns: View, taus: View) -> None:
    """What LAPACK's `geqrf` leaves, transposed."""
    stage = reflections.factor(call, [a], taus.shape[1], in_blocks=False).top
    call.copy(columns, stage.columns[:, :, : a.shape[1]])
    call.copy(taus, stage.taus)


def reduce_rows(call: Call, a: View, b: View, out: View) -> None:
    """The square R, and beside it as many rows of `Q^H b`."""
    reflections.store_triangles(call, reflections.factor(call, [a, b], a.shape[2], in_blocks=True).top, out)


def _condensed(call: Call, batch: int, n: int) -> condensing.Condensed:
    diagonal, beside = (call.scratch((batch, n), np.float64) for _ in range(2))
    return condensing.Condensed(diagonal, beside, call.scratch(batch, np.float64))


def eigh(call: Call, a: View, values: View, vectors: View | None = None, *, half: str) -> None:
    """It reads the "lower" or the "upper" `half`."""
    batch, n, _ = a.shape
    if n <= jacobi.LARGEST:
        dtype = reflections.working_dtype(a).type
        call.launch(jacobi.small_eigh, a, values, vectors, n, half, dtype, threads=batch)
        return
    columns, condensed = reflections.load(call, [a], half), _condensed(call, batch, n)
    taus = call.scratch((batch, n - 1), columns.dtype)
    work = call.zeros((batch, 4, columns.shape[2]), columns.dtype)
    reflections.launch_teams(call, condensing.tridiagonalize, columns, taus, work, condensed, most_members=n)
    divide_and_conquer.solve(
        call, condensed, values, {} if vectors is None else {"both": vectors.real}, singular=False
    )
    if vectors is not None:
        reflections.apply(call, Reflections(columns, taus, shift=1), vectors.real, vectors)
        call.launch(finish_vectors, vectors, None, threads=(batch, n))


def svd(call: Call, a: View, values: View, u: View | None = None, vh: View | None = None) -> None:
    """The shapes of `u` and `vh` say whether it is the full one."""
    _, m, n = a.shape
    if m < n:
        svd(call, a.mT, values, *(() if u is None or vh is None else (vh.mT, u.mT)))
    elif m >= 2 * n or (m > n and n <= jacobi.LARGEST):
        factored = reflections.factor(call, [a], n, in_blocks=u is None or u.shape[2] == n)
        corner = None if u is None else u[:, :n, :n]
        _svd_directly(call, factored.top.columns.mT[:, :n], "triangular", values, corner, vh)
        if u is not None:
            reflections.apply_factored(call, factored, corner, u)
    else:
        _svd_directly(call, a, "full", values, u, vh)


def _svd_directly(call: Call, a: View, form: str, values: View, u: View | None, vh: View | None) -> None:
    batch, _, n = a.shape
    if n <= jacobi.LARGEST:
        dtype = reflections.working_dtype(a).type
        call.launch(jacobi.small_svd, a, values, u, vh, n, form, dtype, threads=batch)
        return
    columns, condensed = reflections.load(call, [a], form), _condensed(call, batch, n)
    left_taus, right_taus = (call.scratch((batch, count), columns.dtype) for count in (n, n - 1))
    lanes = reflections.lanes_for(columns.shape[2])
    rows = call.zeros((batch, 2, cdiv(n, lanes) * lanes), columns.dtype)
    products = call.zeros((batch, 1 + min(cdiv(n, _CHAINS), _CHAINS), columns.shape[2]), columns.dtype)
    arguments = left_taus, right_taus, rows, products, condensed
    reflections.launch_teams(call, condensing.bidiagonalize, columns, *arguments, most_members=n)
    if u is None or vh is None:
        divide_and_conquer.solve(call, condensed, values, {}, singular=True)
        return
    left, right = u[:, :n, :n].real, vh.mT.real
    divide_and_conquer.solve(call, condensed, values, {"left": left, "right": right}, singular=True)
    reflections.apply(call, Reflections(columns, left_taus), left, u)
    call.launch(householder.transpose_in_place, columns, threads=(batch, n, n))
    call.fill(columns[:, :, n:], 0)
    reflections.apply(call, Reflections(columns, right_taus, shift=1), right, vh.mT)
    call.launch(finish_vectors, vh.mT, u, threads=(batch, n))
