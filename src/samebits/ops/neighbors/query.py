"""`sb.neighbors`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from samebits.frontend.builtins import library
from samebits.frontend.builtins.language.stubs import outside_a_kernel
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.operations.indexing import unpack
from samebits.frontend.semantics.promotion import as_scalar
from samebits.frontend.semantics.values import Thing, Tuple, describe
from samebits.ops.neighbors.grid import NeighborGrid
from samebits.ops.neighbors.kernels import search


def neighbors(grid: NeighborGrid, p: Any) -> Iterator[int]:
    """For a `for` statement: the index of each of the grid's points within its radius of `p`.

    >>> @sb.kernel
    ... def count_near(grid, x, counts):
    ...     i = sb.global_id()
    ...     for j in sb.neighbors(grid, x[i]):
    ...         counts[i] += j != i
    >>> x, counts = np.array([[0.0, 0.0], [0.5, 0.0], [3.0, 0.0]]), np.zeros(3, int)
    >>> count_near.launch(sb.ops.neighbor_grid(x, 1.0), x, counts, threads=3)
    >>> print(counts)
    [1 1 0]
    """
    raise outside_a_kernel()


def _lowering(emit: Emitter, /, grid: Thing, p: Thing) -> Thing:
    period = grid.items[-1] if isinstance(grid, Tuple) and grid.sort is NeighborGrid else None
    if not isinstance(period, Tuple):
        why = f"`sb.neighbors` searches a grid, but got {describe(grid)}"
        raise emit.error(why, "pass the kernel what `sb.ops.neighbor_grid(points, radius)` gave")
    if isinstance(p, Tuple) and len(p.items) != len(period.items):
        why = f"the grid's points have {len(period.items)} coordinates, but this is {describe(p)}"
        raise emit.error(why, "pass a row, a tuple or a small array with one number for each")
    coordinates = [as_scalar(emit, x, "a coordinate") for x in unpack(emit, p, len(period.items), None)]
    return emit.call(search.neighbors, [grid, Tuple(tuple(coordinates))], {})


library.register(_lowering, neighbors)
