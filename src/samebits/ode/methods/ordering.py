"""Plan the LU factorisation of a sparse matrix, with its pivots on the diagonal.

As in KPP, the order is Markowitz's: the next pivot is the one whose row and column have the fewest products.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.intp]


class Elimination(NamedTuple):
    """The factors' entries lie row by row. Rows, and the columns in each, come in the order of the pivots."""

    pivots: Indices  # the unknowns in that order
    starts: Indices  # of each row, and the end of the last
    diagonals: Indices  # the place of each row's pivot
    columns: Indices  # each entry's, counted in that order
    sources: Indices  # each entry's place among those of the pattern; for fill, their count
    products: int  # that a factorisation takes


def plan_elimination(pattern: NDArray[np.bool_], most_products: int) -> Elimination | None:
    """The pattern has the whole diagonal. None if the factorisation would take more products."""
    size, filled, products = len(pattern), pattern.copy(), 0
    in_row, in_column = pattern.sum(1) - 1, pattern.sum(0) - 1  # besides the diagonal, in what remains
    remains, pivots = np.ones(size, bool), np.empty(size, np.intp)
    for step in range(size):
        pivot = pivots[step] = np.argmin(np.where(remains, in_row * in_column, size * size))
        remains[pivot] = False
        rows, columns = np.flatnonzero(filled[:, pivot] & remains), np.flatnonzero(filled[pivot] & remains)
        products += len(rows) * len(columns)
        full = int(filled[pivot, rows].sum())  # these unknowns now all meet each other, whatever comes next
        if products + (full - 1) * full * (2 * full - 1) // 6 > most_products:
            return None
        fill = ~filled[rows[:, None], columns]
        filled[rows[:, None], columns] = True
        in_row[rows] += fill.sum(1) - 1
        in_column[columns] += fill.sum(0) - 1
    rows, columns = np.nonzero(filled[pivots][:, pivots])
    given, wanted = np.flatnonzero(pattern), pivots[rows] * size + pivots[columns]
    sources = np.where(pattern.flat[wanted], np.searchsorted(given, wanted), len(given))
    starts = np.searchsorted(rows, np.arange(size + 1))
    return Elimination(pivots, starts, np.flatnonzero(rows == columns), columns, sources, products)
