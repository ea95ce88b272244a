"""LU factorisation with partial pivoting, and solves with its factors.

A large matrix is taken in stripes of columns. Within a stripe each panel catches up on its updates just
before it is factored, and after the stripe one large product updates all the rest.
"""

from __future__ import annotations

from samebits.backends.capabilities import SIMD_WORKERS
from samebits.ops.calls import Call
from samebits.ops.linalg.blocks import launch_teams, side_for, small_team
from samebits.ops.linalg.kernels.lu import factor_panel, factor_small, swap_rows
from samebits.ops.linalg.kernels.triangular import BLOCK, ONES
from samebits.ops.linalg.triangular import substitute, substitute_block
from samebits.ops.products.matrix_product import subtract_product
from samebits.runtime.views import View

_STRIPE = 128
_TALL = 1024  # rows, past which a whole block's panel would outgrow the cache
_PADDING = 8  # keeps a panel's columns out of each other's cache sets
_SHORT, _GROUP_TEAMS = 256, (128, 1024)


def factor(call: Call, a: View, lu: View, pivots: View) -> None:
    matrices, height, width = a.shape
    if height == width <= BLOCK:
        launch_teams(call, factor_small, a, lu, pivots, side_for(width))
        return
    call.copy(lu, a)
    room = call.scratch((matrices, min(BLOCK, width), height + _PADDING), lu.dtype)
    steps = min(height, width)
    for start in range(0, steps, _STRIPE):
        end = min(start + _STRIPE, steps)
        step = BLOCK // 2 if height - start > _TALL else BLOCK
        for k in range(start, end, step):
            stop = min(k + step, end)
            done, panel = slice(start, k), slice(k, stop)
            subtract_product(call, lu[:, k:, done], lu[:, done, panel], lu[:, k:, panel])
            _factor_panel(call, lu, pivots, panel, room)
            beside = lu[:, panel, stop:]
            subtract_product(call, lu[:, panel, done], lu[:, done, stop:], beside)
            substitute_block(call, lu[:, panel, panel], beside, None, beside, ONES)
        subtract_product(call, lu[:, end:, start:end], lu[:, start:end, end:], lu[:, end:, end:])


def _factor_panel(call: Call, lu: View, pivots: View, panel: slice, room: View) -> None:
    """In a transposed copy, where a column lies along memory."""
    k, own = panel.start, lu[:, panel.start :, panel].mT
    columns = room[:, : own.shape[1], : own.shape[2]]
    team = small_team(call, lu) if call.execution is SIMD_WORKERS else _GROUP_TEAMS[lu.shape[1] > _SHORT]
    call.copy(columns, own)
    call.launch(factor_panel, columns, pivots[:, panel], k, BLOCK, groups=len(lu), group_size=team)
    _swap(call, lu, pivots[:, panel], k)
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
