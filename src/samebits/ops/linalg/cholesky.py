"""Cholesky factorisation by halves. Until an element of the result is finished, it holds its chain."""

from __future__ import annotations

from samebits.backends.capabilities import SIMD_WORKERS, SIMT_GROUPS
from samebits.ops.calls import Call
from samebits.ops.linalg.blocks import half_of, launch_teams, side_for
from samebits.ops.linalg.kernels.elements import conjugate
from samebits.ops.linalg.kernels.triangular import BLOCK, REALS, factor_hermitian
from samebits.ops.linalg.triangular import substitute_block
from samebits.ops.products.matrix_product import subtract_product
from samebits.runtime.views import View

# An update of up to so many rows is one product, which also does the needless part below the diagonal.
_WHOLE_ROWS = {SIMD_WORKERS: 128, SIMT_GROUPS: 1024}


def factor(call: Call, a: View, u: View) -> None:
    """The upper factor, from the upper triangle. The transposes of both give the lower one."""
    if a.shape[-1] <= BLOCK:
        _factor_block(call, a, None, u)
        return
    call.fill(u, 0)
    _factor_rows(call, a, u)


def _factor_block(call: Call, a: View, totals: View | None, u: View) -> None:
    side = side_for(a.shape[-1]) if totals is None else BLOCK
    launch_teams(call, factor_hermitian, a, totals, u, side)


def _factor_rows(call: Call, a: View, u: View) -> None:
    """Some rows, from the diagonal to the right edge, which have the updates of all rows before them."""
    rows = a.shape[1]
    if rows <= BLOCK:
        block, beside = u[..., :rows], u[..., rows:]
        _factor_block(call, a[..., :rows], block, block)
        substitute_block(call, _adjoint(call, block), beside, a[..., rows:], beside, REALS)
        return
    half = half_of(rows)
    _factor_rows(call, a[:, :half], u[:, :half])
    _update(call, u[:, :half, half:], u[:, half:, half:])
    _factor_rows(call, a[:, half:, half:], u[:, half:, half:])
    if rows <= _WHOLE_ROWS[call.execution]:
        call.fill(u[:, half:, :half], 0)


def _update(call: Call, finished: View, totals: View) -> None:
    rows = totals.shape[1]
    if rows <= _WHOLE_ROWS[call.execution]:
        subtract_product(call, _adjoint(call, finished[..., :rows]), finished, totals)
        return
    half = half_of(rows)
    _update(call, finished, totals[:, :half])
    _update(call, finished[..., half:], totals[:, half:, half:])


def _adjoint(call: Call, x: View) -> View:
    if x.dtype.kind != "c":
        return x.mT
    copy = call.reused_scratch("adjoint", x.mT.shape, x.dtype)
    call.launch(conjugate, x.mT, copy, threads=copy.shape)
    return copy
