"""Number a launch's threads, so that groups and subgroups are ranges of bits.

A thread's number is its group's C-order position, shifted left, plus its own C-order position in the group.
A batch is a run of consecutive groups, and a lane is a thread's number counted from the start of its batch.
"""

from __future__ import annotations

from math import prod

import numpy as np

from samebits.backends.protocol import Geometry
from samebits.ir.nodes import SUBGROUP_SIZE, Scope
from samebits.ir.rounding import Vector


class Threads:
    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        self._groups = geometry.groups
        self.group_count = prod(self._groups)
        self.group_bits = (prod(geometry.group_size) - 1).bit_length()
        # Threads share a scope when their numbers differ only in this many low bits.
        self.bits = {
            Scope.THREAD: 0,
            Scope.SUBGROUP: min(self.group_bits, (SUBGROUP_SIZE - 1).bit_length()),
            Scope.GROUP: self.group_bits,
            Scope.GRID: self.group_bits + (self.group_count - 1).bit_length(),
        }

    def lanes(self, groups: range) -> Vector:
        """The lanes of a batch that hold a thread, in ascending order."""
        starts = np.arange(len(groups)) << self.group_bits
        lanes: Vector = np.add.outer(starts, np.arange(prod(self.geometry.group_size))).ravel()
        for axis, (count, size) in enumerate(zip(*self.geometry, strict=True)):
            if count % size:
                lanes = lanes[
                    self.query("global_id", axis, lanes + (groups.start << self.group_bits)) < count
                ]
        return lanes

    def query(self, name: str, axis: int, numbers: Vector) -> Vector:
        """One of `nodes.QUERIES` for each thread, or once if it is the same for all."""
        sizes = self.geometry.group_size
        match name:
            case "num_threads":
                return np.array([self.geometry.threads[axis]])
            case "num_groups":
                return np.array([self._groups[axis]])
            case "lane_id":
                return numbers & (1 << self.bits[Scope.SUBGROUP]) - 1
            case "subgroup_id":
                return (numbers & (1 << self.group_bits) - 1) >> self.bits[Scope.SUBGROUP]
            case "local_id":
                return _coordinate(numbers & (1 << self.group_bits) - 1, sizes, axis)
            case "group_id":
                return _coordinate(numbers >> self.group_bits, self._groups, axis)
        if sizes == (1 << self.group_bits,):
            return numbers
        ids: Vector = self.query("group_id", axis, numbers) * sizes[axis]
        return ids + self.query("local_id", axis, numbers)

    def positions(self, numbers: Vector) -> Vector:
        """Each thread's place in the C order of global ids."""
        positions = np.zeros_like(numbers)
        for axis, count in enumerate(self.geometry.threads):
            positions = positions * count + self.query("global_id", axis, numbers)
        return positions

    def global_id(self, number: int) -> tuple[int, ...]:
        axes = range(len(self._groups))
        return tuple(int(self.query("global_id", axis, np.array([number]))[0]) for axis in axes)


def _coordinate(positions: Vector, shape: tuple[int, ...], axis: int) -> Vector:
    inner = prod(shape[axis + 1 :])
    if inner > 1:
        positions = positions // inner
    # NumPy divides by a constant many times faster than it takes a remainder.
    return positions - positions // shape[axis] * shape[axis] if axis else positions
