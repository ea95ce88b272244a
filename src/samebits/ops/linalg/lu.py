"""LU factorisation with partial pivoting, and solves with its factors.

A large matrix is taken in stripes of columns. Within a stripe each panel catches up on its updates just
before it is factored, and after the stripe one large product updates all the rest.
"""

from __future__ import annotations

import numpy as np

from samebits.backends.capabilities import SIMD_WORKERS, SIMT_GROUPS
from samebits.frontend.builtins.language import cdiv
from samebits.ops.calls import Call
from samebits.ops.linalg.blocks import launch_teams, side_for, small_team
from samebits.ops.linalg.kernels.lu import factor_panel, factor_small, swap_rows
from samebits.ops.linalg.kernels.tall_lu import factor_tall_panel
from samebits.ops.linalg.kernels.triangular import BLOCK, ONES
from samebits.ops.linalg.triangular import substitute, substitute_block
from samebits.ops.products.matrix_product import subtract_product
from samebits.runtime.views import View

_STRIPE = {SIMD_WORKERS: 128, SIMT_GROUPS: 256}
_TALL = 1024  # rows, past which a whole block's panel would outgrow a CPU's cache
_PADDING = 8  # keeps a panel's columns out of each other's cache sets
_GROUP, _TEAM_ROWS = 128, 128  # on a GPU; a panel of more rows takes several groups


def factor(call: Call, a: View, lu: View, pivots: View) -> None:
    height, width = a.shape[1:]
    if height == width <= BLOCK:
        launch_teams(call, factor_small, a, lu, pivots, side_for(width))
        return
    call.copy(lu, a)
    steps, stripe = min(height, width), _STRIPE[call.execution]
    for start in range(0, steps, stripe):
        end = min(start + stripe, steps)
        step = BLOCK // 2 if call.execution is SIMD_WORKERS and height - start > _TALL else BLOCK
        for k in range(start, end, step):
            stop = min(k + step, end)
            done, panel = slice(start, k), slice(k, stop)
            subtract_product(call, lu[:, k:, done], lu[:, done, panel], lu[:, k:, panel])
            _factor_panel(call, lu, pivots, panel)
            beside = lu[:, panel, stop:]
            subtract_product(call, lu[:, panel, done], lu[:, done, stop:], beside)
            substitute_block(call, lu[:, panel, panel], beside, None, beside, ONES)
        subtract_product(call, lu[:, end:, start:end], lu[:, start:end, end:], lu[:, end:, end:])


def _factor_panel(call: Call, lu: View, pivots: View, panel: slice) -> None:
    """In a transposed copy, where a column lies along memory."""
    k, own, pivots = panel.start, lu[:, panel.start :, panel].mT, pivots[:, panel]
    matrices, width, height = own.shape
    columns = call.reused_scratch("panel", (matrices, width, height + _PADDING), lu.dtype)[..., :height]
    call.copy(columns, own)
    is_simd, has_room = (
        call.execution is SIMD_WORKERS,
        matrices * height <= call.capabilities.saturating_threads,
    )
    if not is_simd and height > _TEAM_ROWS and has_room:
        groups = cdiv(height, _GROUP)
        sizes = call.reused_scratch("sizes", (matrices, 2, groups), lu.real.dtype)
        places = call.reused_scratch("places", sizes.shape, np.int64)
        arguments = columns, pivots, k, sizes, places
        call.launch(factor_tall_panel, *arguments, groups=(matrices, groups), group_size=(1, _GROUP))
        call.copy(own, columns)
        _swap(call, lu, pivots, k)
    else:
        team = small_team(call, lu) if is_simd else _GROUP
        call.launch(factor_panel, columns, pivots, k, BLOCK, groups=matrices, group_size=team)
        _swap(call, lu, pivots, k)
        call.copy(own, columns)


def _swap(call: Call, x: View, pivots: View, first_row: int = 0, *, undoes: bool = False) -> None:
    call.launch(swap_rows, x, pivots, first_row, undoes, threads=(len(x), x.shape[-1]))


def solve(call: Call, lu: View, pivots: View, x: View, *, transposed: bool = False) -> None:
    """Replace `x` by the solution for the factored matrix, or for its transpose."""
    if transposed:
        substitute(call, lu.mT, x, lower=True)
        substitute(call, lu.mT, x, lower=False, unit=True)
        _swap(call, x, pivots, undoes=True)
    else:
        _swap(call, x, pivots)
        substitute(call, lu, x, lower=True, unit=True)
        substitute(call, lu, x, lower=False)
