"""The grid of cells in which kernels search for neighbours."""

from __future__ import annotations

from collections.abc import Sequence

from samebits.backends.protocol import Device
from samebits.ir.types import I32, U32
from samebits.ops.calls import Call
from samebits.ops.neighbors.grid import shapes_for, sort_by_cell
from samebits.runtime.array import Array
from samebits.tape.ir.primitive import Form, Primitive


class SortByCell(Primitive):
    """Operands: the points, the radius, and the period of each axis that repeats. Gives a grid's arrays."""

    repeats: tuple[bool, ...]

    def results(self, *operands: Form) -> list[Form]:
        points = operands[0]
        return list(map(Form, (I32, points.type, I32, U32), shapes_for(points.shape)))

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        points, radius, *lengths = (each._view for each in operands)
        period = tuple(lengths.pop(0) if repeats else None for repeats in self.repeats)
        call = Call("neighbor_grid", device)
        sort_by_cell(call, points, radius, period, *(each._view for each in results))
