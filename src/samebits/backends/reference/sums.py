"""Float `atomic_add`: each cell's exact sum, as a Python integer, rounded once when the grid phase ends."""

from __future__ import annotations

import math
from collections import defaultdict

import numpy as np

from samebits.backends.reference.memory import Memory
from samebits.ir.evaluate import canonical
from samebits.ir.rounding import Vector
from samebits.ir.types import Type


class ExactSums:
    """The pending sums of one float type. Cells go by address, as two arguments may share one."""

    def __init__(self, type_: Type) -> None:
        self._type = type_
        self._digits = type_.fraction_bits + 1
        # Totals count the smallest subnormal, 2 ** self._unit.
        self._unit = int(np.finfo(type_.dtype).minexp) - type_.fraction_bits
        self._totals: dict[int, int] = {}
        self._not_finite: defaultdict[int, float] = defaultdict(float)
        self._homes: list[tuple[Memory, Vector]] = []  # in the order of `_totals`

    def add(self, memory: Memory, offsets: Vector, values: Vector) -> None:
        cells = np.unique(offsets)
        fresh = cells[[address not in self._totals for address in memory.addresses(cells).tolist()]]
        if len(fresh):
            self._homes.append((memory, fresh))
            self._totals.update(dict.fromkeys(memory.addresses(fresh).tolist(), 0))
            self._accumulate(memory.addresses(fresh), memory.read(fresh))
        self._accumulate(memory.addresses(offsets), values)

    def finish(self) -> None:
        rounded = [self._not_finite.get(cell) or self._round(total) for cell, total in self._totals.items()]
        results = canonical(np.array(rounded, self._type.dtype), self._type)
        for memory, offsets in self._homes:
            memory.write(offsets, results[: len(offsets)])
            results = results[len(offsets) :]

    def _accumulate(self, addresses: Vector, values: Vector) -> None:
        finite = np.isfinite(values)
        for address, value in zip(addresses[~finite].tolist(), values[~finite].tolist(), strict=True):
            self._not_finite[address] += value
        values = values[finite]
        shifts = np.maximum(np.frexp(values)[1] - self._digits - self._unit, 0)
        wholes = np.ldexp(values, -shifts - self._unit).astype(np.int64)
        totals = self._totals
        for address, whole, shift in zip(
            addresses[finite].tolist(), wholes.tolist(), shifts.tolist(), strict=True
        ):
            totals[address] += whole << shift

    def _round(self, total: int) -> float:
        shift = max(total.bit_length() - self._digits, 0)
        whole, rest = divmod(total, 1 << shift)
        whole += 2 * rest + (whole & 1) > 1 << shift
        try:
            return math.ldexp(whole, shift + self._unit)
        except OverflowError:
            return math.copysign(math.inf, whole)
