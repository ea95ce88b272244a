"""Solves of band matrices, by LU factorisation with partial pivoting."""

from __future__ import annotations

from samebits.ops.calls import Call
from samebits.ops.linalg.blocks import launch_threads, small_team
from samebits.ops.linalg.kernels import banded as kernels
from samebits.runtime.views import View

_NARROW = 8  # diagonals beside the main one


def factor(call: Call, ab: View, lu: View, pivots: View, below: int, above: int) -> None:
    if below + above <= _NARROW:
        launch_threads(call, kernels.factor_narrow, lu.shape[:1], ab, lu, pivots, below, above)
    else:
        call.launch(kernels.spread_band, ab, lu, below, above, threads=lu.shape)
        call.launch(kernels.factor_wide, lu, pivots, below, groups=len(lu), group_size=small_team(call, lu))


def solve(call: Call, lu: View, pivots: View, b: View, x: View, below: int, above: int) -> None:
    columns = len(x), x.shape[-1]
    if below + above <= _NARROW:
        launch_threads(call, kernels.solve_narrow, columns, lu, pivots, b, x, below, above)
    else:
        call.copy(x, b)
        launch_threads(call, kernels.solve_wide, columns, lu, pivots, x, below)
