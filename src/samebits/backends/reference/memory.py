"""Every buffer as one flat vector, so that an access is one gather or scatter."""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd, prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from samebits.backends.reference.frames import spread
from samebits.ir.evaluate import bits_of
from samebits.ir.nodes import Buffer
from samebits.ir.rounding import Vector
from samebits.ir.types import BOOL


class FlatBuffer:
    """`cells` holds the elements' bits by offset. Indices that name the same bytes have the same offset."""

    def __init__(self, buffer: Buffer, array: Vector, owner_bits: int | None = None) -> None:
        """With `owner_bits`, `array` has a leading axis, on which a lane owns row `lane >> owner_bits`."""
        self.array = array = bits_of(array)
        self.shape: tuple[int, ...] = array.shape if owner_bits is None else array.shape[1:]
        self._owner_bits = owner_bits
        self._dtype = buffer.type.dtype
        self._is_bool = buffer.type is BOOL

        strides = [stride if size > 1 else 0 for size, stride in zip(array.shape, array.strides, strict=True)]
        pitch = gcd(*strides) or array.itemsize
        self._strides = [stride // pitch for stride in strides]
        reaches = [stride * (size - 1) for size, stride in zip(array.shape, self._strides, strict=True)]
        self._origin = -sum(reach for reach in reaches if reach < 0)
        backwards = tuple(axis for axis, reach in enumerate(reaches) if reach < 0)
        ascending = np.flip(array, backwards) if backwards else array
        self.cells: Vector = as_strided(
            ascending, (sum(map(abs, reaches)) + 1 if array.size else 0,), (pitch,)
        )

    def addresses(self, offsets: Vector) -> Vector:
        addresses: Vector = offsets * self.cells.strides[0] + self.cells.ctypes.data
        return addresses

    def find(self, addresses: Vector) -> tuple[Vector, Vector]:
        """Which of the addresses are those of `cells`, and the offsets of those."""
        offsets, rest = np.divmod(addresses - self.cells.ctypes.data, self.cells.strides[0])
        held = (rest == 0) & (offsets >= 0) & (offsets < len(self.cells))
        return held, offsets[held]

    @staticmethod
    def allocate(buffer: Buffer, owners: int, owner_bits: int) -> FlatBuffer:
        """Shared or local memory for a batch."""
        cells = np.zeros(owners * prod(buffer.fixed_shape), buffer.type.unsigned.dtype)
        return FlatBuffer(buffer, cells.reshape(owners, *buffer.fixed_shape), owner_bits)

    def outside(self, index: Sequence[Vector], count: int) -> Vector | None:
        """Which of `count` lanes are out of bounds, or None if none is."""
        outside = None
        for position, extent in zip(index, self.shape, strict=True):
            if len(position) == 1 and 0 <= position.item() < extent:
                continue
            beyond = position.view(np.uint64) >= extent
            if np.count_nonzero(beyond):
                outside = beyond if outside is None else outside | beyond
        return None if outside is None else spread(outside, count)

    def offsets(self, index: Sequence[Vector], lanes: Vector) -> Vector:
        if self._owner_bits is not None:
            index = [lanes >> self._owner_bits, *index]
        total = None
        for position, stride in zip(index, self._strides, strict=True):
            if stride:
                term = position if stride == 1 else position * stride
                total = term if total is None else total + term
        if total is None:
            return np.zeros(1, np.int64)
        return total + self._origin if self._origin else total

    def read(self, offsets: Vector) -> Vector:
        bits: Vector = self.cells[offsets]
        return bits != 0 if self._is_bool else bits.view(self._dtype)

    def write(self, offsets: Vector, values: Vector) -> None:
        """Of several values for one cell, the last stays."""
        bits = values.view(self.cells.dtype)
        if len(offsets) == 1:
            bits = bits[-1:]
        # NumPy would walk a reversed view in the order of its memory.
        self.cells[np.ascontiguousarray(offsets)] = bits
