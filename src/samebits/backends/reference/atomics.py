"""Many atomics at once, with the outcome of doing them one by one in the order given."""

from __future__ import annotations

import numpy as np

from samebits.backends.reference.memory import FlatBuffer
from samebits.ir.evaluate import Meaning, meaning
from samebits.ir.rounding import Vector
from samebits.ir.types import Type


def update(
    memory: FlatBuffer, type_: Type, op: str, offsets: Vector, values: Vector, *, fetch: bool
) -> Vector:
    """Apply a one-operand atomic. Each lane's old value is returned only if `fetch` asks for it."""
    if op == "sub":
        op, values = "add", -values
    combine: Meaning = _second if op == "exchange" else meaning(op, type_, type_)
    if not fetch and isinstance(combine, np.ufunc):
        combine.at(memory.cells.view(type_.dtype), offsets, values)
        return values

    order = np.argsort(offsets, kind="stable")
    offsets, values = offsets[order], values[order]
    before = memory.read(offsets)
    after = combine(before, _running_totals(combine, offsets, values))
    memory.write(offsets, after)
    before[1:] = np.where(offsets[1:] == offsets[:-1], after[:-1], before[1:])
    old = np.empty_like(before)
    old[order] = before
    return old


def compare_and_swap(memory: FlatBuffer, offsets: Vector, expected: Vector, values: Vector) -> Vector:
    old, cells = compared_and_swapped(memory, offsets, expected, values)
    memory.write(np.array(list(cells)), np.array(list(cells.values()), values.dtype))
    return old


def compared_and_swapped(
    memory: FlatBuffer, offsets: Vector, expected: Vector, values: Vector
) -> tuple[Vector, dict[int, int]]:
    """What each lane would find, and what each cell would end with. One outcome decides the next."""
    places = offsets.tolist()
    cells = dict(zip(places, memory.read(offsets).tolist(), strict=True))
    old = []
    for place, wanted, value in zip(places, expected.tolist(), values.tolist(), strict=True):
        old.append(cells[place])
        if old[-1] == wanted:
            cells[place] = value
    return np.array(old, values.dtype), cells


def _second(_: Vector, value: Vector) -> Vector:
    return value


def _running_totals(combine: Meaning, offsets: Vector, values: Vector) -> Vector:
    """An inclusive scan within each run of equal offsets. It overwrites `values`."""
    if combine is _second:
        return values
    if offsets[0] == offsets[-1] and isinstance(combine, np.ufunc):
        return combine.accumulate(values, dtype=values.dtype)
    distance = 1
    while (same := offsets[distance:] == offsets[:-distance]).any():
        values[distance:] = np.where(same, combine(values[:-distance], values[distance:]), values[distance:])
        distance *= 2
    return values
