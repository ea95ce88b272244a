"""The grid of cells in which kernels search for neighbours."""

from __future__ import annotations

from collections.abc import Sequence

from samebits.backends.protocol import Device
from samebits.ir.types import I32, I64, U32
from samebits.ops.calls import Call
from samebits.ops.neighbors.grid import shapes_for, sort_by_cell
from samebits.runtime.array import Array
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.primitive import Derivatives, Form, Primitive
from samebits.tape.primitives.lines import picking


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

    def jvp(
        self, b: PartsBuilder, operands: Sequence[Node], results: Sequence[Node], tangents: Derivatives
    ) -> Derivatives:
        """A position is a point, less a whole number of periods."""
        points, (order, positions, *_) = operands[0], results
        rows = picking(b, points, b.reshape(b.cast(order, I64), (*order.shape, 1)), 0)
        found = b.broadcast(b.gather(tangents[0] or b.constant(0, *points.form), rows), positions.shape)
        axes = (axis for axis, repeats in enumerate(self.repeats) if repeats)
        for axis, period, t in zip(axes, operands[2:], tangents[2:], strict=True):
            if t:
                turns = b.op("round", b.op("div", b.op("sub", positions, b.gather(points, rows)), period))
                moved = b.op("select", b.op("eq", b.iota(len(self.repeats)), axis), b.scaled(t, turns), 0)
                found = b.op("add", found, moved)
        return [None, found, None, None]
