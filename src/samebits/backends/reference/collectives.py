"""Collectives, on a table with one row per subgroup, group or grid and one column per position in it."""

from __future__ import annotations

import numpy as np

from samebits.ir.evaluate import Meaning, canonical, meaning
from samebits.ir.nodes import Collective
from samebits.ir.ops import identity
from samebits.ir.rounding import Vector


def collect(collective: Collective, places: Vector, bits: int, args: list[Vector]) -> Vector:
    """The result for each thread. The low `bits` of a place are its column, and the others ascend."""
    width, kind, type_ = 1 << bits, collective.kind, collective.result.type
    units, columns = places >> bits, places & width - 1
    rows = np.zeros_like(units)
    np.cumsum(units[1:] != units[:-1], out=rows[1:])
    cells = rows << bits | columns

    combiner = "or" if kind == "ballot" else collective.combiner
    absent = 0 if kind == "shuffle" else identity(combiner, type_)
    table = np.full((rows[-1] + 1) << bits, absent, type_.dtype)
    table[cells] = args[0].astype(np.uint32) << columns.astype(np.uint32) if kind == "ballot" else args[0]

    if kind == "shuffle":
        sources = args[1]
        exists = sources.view(np.uint64) < width
        return np.where(exists, table[rows << bits | sources & width - 1], np.zeros(1, type_.dtype))
    if type_.is_float:
        table = canonical(table, type_)
    combine = meaning(combiner, type_, type_)
    if kind in ("reduce", "ballot"):
        for _ in range(bits):
            table = combine(table[0::2], table[1::2])
        return table if len(table) == 1 else table[rows]
    _scan(table, bits, combine)
    if kind == "scan":
        return table.take(cells)
    empty = np.full(1, 0 if combiner == "add" else absent, type_.dtype)
    return np.where(columns == 0, empty, table[cells - 1])


def _scan(table: Vector, bits: int, combine: Meaning) -> None:
    """At each level of the tree, the right half of every block takes the left half's total."""
    for level in range(bits):
        halves = table.reshape(-1, 2, 1 << level)
        halves[:, 1] = combine(halves[:, 0, -1:], halves[:, 1])
