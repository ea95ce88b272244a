"""How the factorisations cut matrices into blocks, and how many threads work on one. No bit depends on it."""

from __future__ import annotations

from typing import Any

from samebits.backends.capabilities import SIMD_WORKERS, SIMT_GROUPS
from samebits.frontend.builtins.language import cdiv
from samebits.ir.nodes import SUBGROUP_SIZE
from samebits.ops.calls import Call
from samebits.ops.linalg.kernels.triangular import BLOCK
from samebits.runtime.kernel import Kernel
from samebits.runtime.views import View

_SMALLEST_SIDE = 8
# For a thread alone to take each matrix: the fewest matrices, and the most rows.
_ALONE = {SIMD_WORKERS: (8, BLOCK), SIMT_GROUPS: (4096, 8)}


def half_of(n: int) -> int:
    """Where to cut more than one block's rows in two."""
    return int(cdiv(n, 2 * BLOCK)) * BLOCK


def side_for(n: int) -> int:
    """The side of a team's memory for a matrix within one block. Clearing more would take too long."""
    return int(cdiv(n, _SMALLEST_SIDE)) * _SMALLEST_SIDE


def small_team(call: Call, matrices: View) -> int:
    """Two vectors, or a subgroup."""
    if call.execution is SIMD_WORKERS:
        return min(2 * call.capabilities.vector_bytes // matrices.itemsize, SUBGROUP_SIZE)
    return SUBGROUP_SIZE


def suits_one_thread(call: Call, matrices: View) -> bool:
    fewest, most_rows = _ALONE[call.execution]
    return len(matrices) >= fewest and matrices.shape[-1] <= most_rows


def launch_teams(call: Call, kernel: Kernel, matrices: View, *args: Any, alone: bool) -> None:
    """A small team for each matrix. The kernel takes the matrices, the other arguments, and `alone`."""
    if alone:
        call.launch(kernel, matrices, *args, True, threads=len(matrices))
    else:
        call.launch(
            kernel, matrices, *args, False, groups=len(matrices), group_size=small_team(call, matrices)
        )
