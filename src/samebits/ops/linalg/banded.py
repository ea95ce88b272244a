"""Solves of band matrices, by LU factorisation with partial pivoting."""

from __future__ import annotations

from samebits.ops.calls import Call
from samebits.ops.linalg.blocks import launch_teams
from samebits.ops.linalg.kernels.banded import factor_band, solve_band, spread_band
from samebits.runtime.views import View

_NARROW = 16  # diagonals, which are too few to share among threads


def factor(call: Call, ab: View, lu: View, pivots: View, below: int, above: int) -> None:
    call.launch(spread_band, ab, lu, below, above, threads=lu.shape)
    launch_teams(call, factor_band, lu, pivots, below, above, alone=below + above < _NARROW)


def solve(call: Call, lu: View, pivots: View, x: View, below: int, above: int) -> None:
    call.launch(solve_band, lu, pivots, x, below, above, threads=(len(x), x.shape[-1]))
