"""Float `atomic_add`: each cell's exact sum, as a Python integer, rounded once when the grid phase ends."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, groupby
from operator import itemgetter

import numpy as np

from samebits.backends.reference.memory import FlatBuffer
from samebits.ir.evaluate import canonical
from samebits.ir.rounding import Vector
from samebits.ir.types import Type

# Adds `whole << shift` to a cell. Terms wait in this form, since Python's objects take twenty times as much.
_TERM = np.dtype([("address", np.int64), ("whole", np.int64), ("shift", np.int16)])
_TERMS_AT_A_TIME = 1 << 14
_LEAST_BYTES_TO_MERGE = 1 << 24


class ExactSums:
    """The pending sums of one float type. Cells go by address, as two arguments may share one."""

    def __init__(self, type_: Type) -> None:
        self._type = type_
        self._digits = type_.fraction_bits + 1
        # Totals count the smallest subnormal, 2 ** self._unit.
        self._unit = int(np.finfo(type_.dtype).minexp) - type_.fraction_bits
        self._terms = bytearray()
        self._bytes_to_merge = _LEAST_BYTES_TO_MERGE
        self._not_finite: defaultdict[int, float] = defaultdict(float)
        self._memories: set[FlatBuffer] = set()

    def add(self, memory: FlatBuffer, offsets: Vector, values: Vector) -> None:
        self._memories.add(memory)
        self._append(memory.addresses(offsets), values)
        if len(self._terms) > self._bytes_to_merge:
            self._terms = bytearray(np.fromiter(self._merged_terms(), _TERM).data)
            self._bytes_to_merge = max(4 * len(self._terms), _LEAST_BYTES_TO_MERGE)

    def finish(self) -> None:
        addresses = np.unique(np.frombuffer(self._terms, _TERM)["address"])
        values = np.empty(len(addresses), self._type.dtype)
        for memory in self._memories:
            held, offsets = memory.find(addresses)
            values[held] = memory.read(offsets)
        self._append(addresses, values)
        rounded = (self._not_finite.get(cell) or self._round(total) for cell, total in self._totals())
        values = canonical(np.fromiter(rounded, self._type.dtype, len(addresses)), self._type)
        for memory in self._memories:
            held, offsets = memory.find(addresses)
            memory.write(offsets, values[held])

    def _append(self, addresses: Vector, values: Vector) -> None:
        finite = np.isfinite(values)
        for address, value in zip(addresses[~finite].tolist(), values[~finite].tolist(), strict=True):
            self._not_finite[address] += value
        values, terms = np.where(finite, values, 0), np.empty(len(values), _TERM)
        shifts = np.maximum(np.frexp(values)[1] - self._digits - self._unit, 0)
        terms["address"], terms["shift"] = addresses, shifts
        terms["whole"] = np.ldexp(values, -shifts - self._unit)
        self._terms.extend(terms.data)

    def _totals(self) -> Iterator[tuple[int, int]]:
        """Each cell's address and sum, in the order of the addresses."""
        terms = np.frombuffer(self._terms, _TERM)
        order = np.argsort(terms["address"])
        starts = range(0, len(order), _TERMS_AT_A_TIME)
        rows = chain.from_iterable(
            terms[order[start : start + _TERMS_AT_A_TIME]].tolist() for start in starts
        )
        for address, own in groupby(rows, itemgetter(0)):
            yield address, sum(whole << shift for _, whole, shift in own)

    def _merged_terms(self) -> Iterator[tuple[int, int, int]]:
        """A few terms for each cell, with the same sums."""
        for address, total in self._totals():
            if not total:
                yield address, 0, 0
            while total:
                shift = (total & -total).bit_length() - 1
                whole = ((total >> shift) + (1 << 63)) % (1 << 64) - (1 << 63)
                yield address, whole, shift
                total -= whole << shift

    def _round(self, total: int) -> float:
        shift = max(total.bit_length() - self._digits, 0)
        whole, rest = divmod(total, 1 << shift)
        whole += 2 * rest + (whole & 1) > 1 << shift
        try:
            return math.ldexp(whole, shift + self._unit)
        except OverflowError:
            return math.copysign(math.inf, whole)
