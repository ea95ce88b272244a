"""Triangular solves: blocks on the diagonal by substitution, and all else as products."""

from __future__ import annotations

from samebits.backends.capabilities import SIMT_GROUPS
from samebits.frontend.builtins.language import cdiv
from samebits.ops.calls import Call
from samebits.ops.linalg.blocks import half_of, launch_threads
from samebits.ops.linalg.kernels.triangular import (
    ANYTHING,
    BLOCK,
    ONES,
    substitute_columns,
    substitute_in_registers,
    substitute_rows,
)
from samebits.ops.products.matrix_product import subtract_product
from samebits.runtime.views import View

_FEW_ELEMENTS, _STAGES = 1 << 20, 8  # of a larger result, only one stage's chains take memory
_FEW_COLUMNS = 64  # for each compute unit
_MANY_COLUMNS = 1024  # of one matrix


def substitute(call: Call, t: View, x: View, *, lower: bool, unit: bool = False) -> None:
    """Replace `x` by the solution of `t @ solution = x`, reading one triangle of `t`."""
    if not lower:
        t, x = t[:, ::-1, ::-1], x[:, ::-1]
    if len(t) > 1 and not t.strides[0] and x.shape[-1] == 1:  # one matrix for many vectors
        t, x = t[:1], x.transpose()
    (matrices, n, columns), diagonal = x.shape, ONES if unit else ANYTHING
    if n <= BLOCK:
        substitute_block(call, t, None, x, x, diagonal)
        return
    rows = n if x.size <= _FEW_ELEMENTS else cdiv(n, _STAGES * BLOCK) * BLOCK
    room = call.scratch((matrices, rows, columns), x.dtype)
    for top in range(0, n, rows):
        stage, totals = slice(top, top + rows), room[:, : n - top]
        call.fill(totals, 0)
        subtract_product(call, t[:, stage, :top], x[:, :top], totals)
        _by_halves(call, t[:, stage, stage], totals, x[:, stage], diagonal)


def _by_halves(call: Call, t: View, totals: View, x: View, diagonal: int) -> None:
    if t.shape[-1] <= BLOCK:
        substitute_block(call, t, totals, x, x, diagonal)
        return
    half = half_of(t.shape[-1])
    _by_halves(call, t[:, :half, :half], totals[:, :half], x[:, :half], diagonal)
    subtract_product(call, t[:, half:, :half], x[:, :half], totals[:, half:])
    _by_halves(call, t[:, half:, half:], totals[:, half:], x[:, half:], diagonal)


def substitute_block(
    call: Call, t: View, totals: View | None, b: View | None, x: View, diagonal: int
) -> None:
    matrices, _, columns = x.shape
    arguments = t, totals, b, x, diagonal
    is_narrow = columns == 1 or matrices * columns <= _FEW_COLUMNS * call.capabilities.compute_units
    suits_subgroups = call.execution is SIMT_GROUPS and t.shape[-1] > BLOCK // 4 and x.size
    if suits_subgroups and columns >= _MANY_COLUMNS:
        groups = matrices, cdiv(columns, BLOCK)
        call.launch(substitute_in_registers, *arguments, groups=groups, group_size=(1, BLOCK))
    elif suits_subgroups and is_narrow:
        call.launch(substitute_rows, *arguments, groups=(matrices, columns), group_size=(1, BLOCK))
    elif x.size:
        launch_threads(call, substitute_columns, (matrices, columns), *arguments)
