"""Sums by bin, and sets of bits."""

from __future__ import annotations

from collections.abc import Sequence

import samebits.ops as ops
from samebits.backends.protocol import Device
from samebits.ir.types import BOOL, F64, I64, U32, Type
from samebits.runtime.array import Array
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.primitive import (
    EDGE,
    AlongLastAxes,
    Derivatives,
    Form,
    Neutral,
    Primitive,
    Shape,
    with_extent,
    without,
)
from samebits.tape.primitives.folds import wins, working_type

_WORD_BITS = U32.bits


def _total_type(values: Form | None) -> Type:
    return I64 if values is None or values.type is BOOL else values.type


class ScatterAdd(Primitive):
    """Operands: index, values."""

    size: int

    def results(self, *operands: Form) -> list[Form]:
        index, values = operands
        return [Form(_total_type(values), (self.size, *values.shape[len(index.shape) :]))]

    def neutrals(self, *operands: Form) -> list[Neutral] | None:
        return [0, 0] if operands[1].shape and self.size else None

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        ops.scatter_add(operands[0], operands[1], self.size, results[0], device=device)

    def jvp(
        self, b: PartsBuilder, operands: Sequence[Node], results: Sequence[Node], tangents: Derivatives
    ) -> Derivatives:
        return b.primitive(self, operands[0], *filter(None, tangents))

    def vjp(
        self,
        b: PartsBuilder,
        operands: Sequence[Node],
        results: Sequence[Node],
        cotangents: Derivatives,
        wanted: Sequence[bool],
    ) -> Derivatives:
        (index, values), (g,) = operands, filter(None, cotangents)
        row = g.shape[1:]
        rows = b.reshape(b.within(b.cast(index, I64), self.size, "clamp"), (*index.shape, *[1] * len(row)))
        walks = (b.iota(extent, len(row) - 1 - axis) for axis, extent in enumerate(row))
        found = b.broadcast(b.gather(g, [rows, *walks]), index.shape + row)
        if not values.shape:
            found = b.reduce("add", b.cast(found, working_type(g.type)), range(len(index.shape)))
        return [None, b.cast(found, values.type)]


class Histogram(Primitive):
    """Operands: the values; the edges, if `bins` is None; perhaps weights. Gives the counts and the edges."""

    bins: int | None
    range: tuple[float, ...] | None

    def results(self, *operands: Form) -> list[Form]:
        x, *others = operands
        if self.bins is None:
            edges = others.pop(0)
        else:
            edges = Form(x.type if x.type.is_float else F64, (self.bins + 1,))
        return [Form(_total_type(others[0] if others else None), (max(sum(edges.shape) - 1, 0),)), edges]

    def neutrals(self, *operands: Form) -> list[Neutral] | None:
        edges: list[Neutral] = [None] if self.bins is None else []
        return [EDGE, *edges, 0] if len(operands) == len(edges) + 2 else None

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        x, *others = operands
        bins = others.pop(0) if self.bins is None else self.bins
        found = ops.histogram(x, bins, self.range, weights=others[0] if others else None, device=device)
        results[0][...], results[1][...] = found

    def jvp(
        self, b: PartsBuilder, operands: Sequence[Node], results: Sequence[Node], tangents: Derivatives
    ) -> Derivatives:
        """The counts are steps of the values and of the edges."""
        (x, *others), (counts, edges) = operands, results
        of_edges = tangents[1] if self.bins is None else None
        if self.bins is not None and self.range is None and tangents[0]:
            of_edges = _even_edges_tangent(b, x, tangents[0], edges)
        if len(others) == (self.bins is None) or not (weights := tangents[-1]):
            return [None, of_edges]
        bins, is_inside = _bins_of(b, b.cast(x, F64), b.cast(edges, F64))
        zeros = b.constant(0, working_type(counts.type), counts.shape)
        return [
            b.cast(b.scatter(zeros, [bins], b.cast(weights, zeros.type), "add", is_inside), counts.type),
            of_edges,
        ]


class PackBits(AlongLastAxes):
    axis: int

    def results(self, *operands: Form) -> list[Form]:
        shape = operands[0].shape
        return [Form(U32, with_extent(shape, self.axis, -(-shape[self.axis] // _WORD_BITS)))]

    def neutrals(self, *operands: Form) -> list[Neutral]:
        return [0]

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        ops.pack_bits(operands[0], self.axis, out=results[0], device=device)


class UnpackBits(AlongLastAxes):
    count: int | None
    axis: int

    def results(self, *operands: Form) -> list[Form]:
        shape = operands[0].shape
        count = shape[self.axis] * _WORD_BITS if self.count is None else self.count
        return [Form(BOOL, with_extent(shape, self.axis, count))]

    def neutrals(self, *operands: Form) -> list[Neutral]:
        return [None]

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        ops.unpack_bits(operands[0], self.count, self.axis, out=results[0], device=device)


class CountBits(AlongLastAxes):
    axes: Shape

    def results(self, *operands: Form) -> list[Form]:
        return [Form(I64, without(operands[0].shape, self.axes))]

    def neutrals(self, *operands: Form) -> list[Neutral]:
        return [0]

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        ops.bitset_count(operands[0], self.axes, out=results[0], device=device)


def _bins_of(b: PartsBuilder, x: Node, edges: Node) -> tuple[Node, Node]:
    """By bisection; and whether each value is in any."""
    last, found = edges.shape[0] - 2, b.constant(0, I64, x.shape)
    for bit in reversed(range(last.bit_length())):
        tried = b.op("min", b.op("add", found, 1 << bit), last)
        found = b.op("select", b.op("le", b.gather(edges, [b.bounded(tried, 0, last)]), x), tried, found)
    is_inside = b.op("and", b.op("le", b.index(edges, 0), x), b.op("le", x, b.index(edges, -1)))
    return b.bounded(found, 0, last), is_inside


def _even_edges_tangent(b: PartsBuilder, x: Node, t: Node, edges: Node) -> Node:
    """They follow the least and the greatest value."""
    x, t, axes, count = b.cast(x, F64), b.cast(t, F64), range(len(x.shape)), edges.shape[0]

    def of_extreme(op: str) -> Node:
        ties = b.cast(wins(b, x, b.reduce(op, x, axes)), F64)
        return b.scaled(b.reduce("add", b.scaled(t, ties), axes), b.op("div", 1, b.reduce("add", ties, axes)))

    share = b.op("div", b.cast(b.iota(count), F64), count - 1)
    terms = b.scaled(of_extreme("min"), b.op("sub", 1, share)), b.scaled(of_extreme("max"), share)
    return b.cast(b.op("add", *terms), edges.type)
