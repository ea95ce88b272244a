"""Write the parts of nodes that one strip has."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from samebits.ir.types import I64
from samebits.tape.ir import nodes, windows
from samebits.tape.ir.nodes import Node, Shape
from samebits.tape.ir.rewriting import Copier
from samebits.tape.primitives.resumed_products import ResumedProduct
from samebits.tape.transforms.strips.axes import is_product, order_of, shape_of
from samebits.tape.transforms.strips.chains import Part


class Slice(NamedTuple):
    """So many are `taken` of a crossing's units."""

    units: int
    start: Node | int
    taken: int


class Strip:
    """It has a slice for each crossing. `outer` has the nodes that are whole."""

    def __init__(self, outer: Copier, slices: Sequence[Slice]) -> None:
        self.b, self._outer, self._slices = outer.b, outer, slices
        self.parts: dict[Part, Node] = {}

    def narrowed(self, columns: range) -> Strip:
        """Another, with these units of the last crossing."""
        *others, last = self._slices
        return Strip(self._outer, [*others, Slice(last.units, columns.start, len(columns))])

    def box(self, part: Part) -> tuple[Shape, dict[int, Node]]:
        """Its shape, and where it starts in the node."""
        b, shape, offsets = self.b, list(shape_of(part.node)), {}
        for (units, start, taken), axis in zip(self._slices, part.axes, strict=True):
            if axis is not None:
                unit = shape[axis] // units
                shape[axis] = unit * taken
                offsets[axis] = b.op(
                    "mul", start if isinstance(start, Node) else b.constant(start, I64), unit
                )
        return tuple(shape), offsets

    def get(self, part: Part) -> Node:
        if known := self.parts.get(part):
            return known
        shape, offsets = self.box(part)
        if (axis := part.axes[-1]) is not None and (wider := self.parts.get(part.whole_along(-1))):
            return self.b.view(wider, windows.whole(shape), shape, {axis: offsets[axis]})
        return self.b.view(self._outer.get(part.node), windows.whole(shape), shape, offsets)

    def stored(self, whole: Node, part: Part, value: Node) -> Node:
        shape, offsets = self.box(part)
        return self.b.update(whole, windows.whole(shape), shape, value, offsets)

    def computed(self, part: Part, sources: Sequence[Part]) -> Node:
        b, node, shape, operands = self.b, part.node, self.box(part)[0], list(map(self.get, sources))
        match node:
            case nodes.View():
                return b.view(operands[0], node.window, shape)
            case nodes.Reshape():
                return b.reshape(operands[0], shape)
            case nodes.Gather():
                source, *indices = operands
                for axis, start in self.box(sources[0])[1].items():
                    indices[axis] = b.op("sub", indices[axis], start)
                return b.gather(source, indices)
            case nodes.PrimitiveCall():
                return b.primitive(node.primitive, *operands)[0].operands[0]
            case nodes.Result(operands=[nodes.PrimitiveCall() as call]) if is_product(node):
                return b.primitive(call.primitive, *operands)[0]
            case nodes.Result():
                return b.make(nodes.Result, node.type, shape, tuple(operands), node.position)
        return self._outer.simple(node, operands)

    def resumed(self, totals: Node, part: Part, sources: Sequence[Part]) -> Node:
        """A product's totals after this strip's links. They are whole along the last crossing."""
        corner, last = [0, 0], self._slices[-1]
        if (axis := part.axes[-1]) is not None:
            assert isinstance(last.start, int)
            corner[axis - len(totals.shape)] = last.start
        product = ResumedProduct(order_of(part.node), tuple(corner))
        return self.b.primitive(product, totals, *map(self.get, sources))[0]
