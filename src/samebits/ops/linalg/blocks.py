"""How the factorisations cut matrices into blocks, and how many threads work on one. No bit depends on it."""

from __future__ import annotations

from math import prod
from typing import Any

from samebits.backends.capabilities import SIMD_WORKERS, SIMT_GROUPS
from samebits.frontend.builtins.language import cdiv
from samebits.ir.nodes import SUBGROUP_SIZE
from samebits.ops.calls import Call
from samebits.ops.linalg.kernels.teams import LOADED_TOGETHER
from samebits.ops.linalg.kernels.triangular import BLOCK
from samebits.runtime.kernel import Kernel
from samebits.runtime.views import View

_FEWEST_LANES = 4
# For a thread alone to take each matrix: the fewest matrices, and the most rows.
_ALONE = {SIMD_WORKERS: (8, BLOCK), SIMT_GROUPS: (4096, 8)}


def half_of(n: int) -> int:
    """Where to cut more than one block's rows in two."""
    return int(cdiv(n, 2 * BLOCK)) * BLOCK


def side_for(n: int) -> int:
    """The side of a team's memory for a matrix within one block. Clearing more would take too long."""
    return int(cdiv(n, LOADED_TOGETHER)) * LOADED_TOGETHER


def small_team(call: Call, matrices: View) -> int:
    """Two vectors, or a subgroup."""
    if call.execution is SIMD_WORKERS:
        return min(2 * call.capabilities.vector_bytes // matrices.itemsize, SUBGROUP_SIZE)
    return SUBGROUP_SIZE


def launch_teams(call: Call, kernel: Kernel, matrices: View, *args: Any) -> None:
    """For matrices within one block. The kernel also takes whether each team is one thread alone."""
    (count, _, n), (fewest, most_rows) = matrices.shape, _ALONE[call.execution]
    if count >= fewest and n <= most_rows:
        call.launch(kernel, matrices, *args, True, threads=count)
    else:
        call.launch(kernel, matrices, *args, False, groups=count, group_size=small_team(call, matrices))


def launch_threads(call: Call, kernel: Kernel, items: tuple[int, ...], *args: Any) -> None:
    """A thread for each item. The kernel also takes whether they are enough to run in lanes."""
    if call.execution is SIMT_GROUPS or prod(items) >= _FEWEST_LANES:
        call.launch(kernel, *args, True, threads=items)
    else:
        call.launch(kernel, *args, False, groups=items, group_size=(1,) * len(items))
