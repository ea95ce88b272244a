"""Scans, and the reductions that do not fuse."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, prod
from typing import Any

import samebits.ops as ops
from samebits.backends.capabilities import Capabilities
from samebits.backends.protocol import Device
from samebits.ir.types import BOOL, F32, F64, I64, Type
from samebits.ops.calls import Call, FusedArray
from samebits.runtime.array import Array
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.primitive import (
    EDGE,
    AlongLastAxes,
    AlongOneAxis,
    Derivatives,
    End,
    Ends,
    Form,
    Neutral,
    Primitive,
    Shape,
    with_extent,
    without,
)
from samebits.tape.ir.symbolic import larger
from samebits.tape.primitives.lines import along, delayed, flipped, on_axis, picking, recurrence

_MOST_READ = 12  # operations in a scan's reader, which a long line runs twice


class Scan(AlongOneAxis):
    op: str
    axis: int
    type: Type
    exclusive: bool = False
    reverse: bool = False
    order: str = "tree"

    def results(self, *operands: Form) -> list[Form]:
        return [Form(self.type, operands[0].shape)]

    def neutrals(self, *operands: Form) -> list[Neutral] | None:
        return None if self.reverse else [None]

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        options = self.op, self.axis, self.exclusive, self.reverse
        ops.scan(
            operands[0], *options, dtype=self.type.dtype, out=results[0], order=self.order, device=device
        )

    def ends(self, capabilities: Capabilities, *operands: Form) -> Ends:
        """With more axes, `sb.ops` gains by merging them."""
        (x,) = operands
        is_plain = not (self.reverse or self.type.is_complex or self.type is BOOL or 0 in x.shape)
        if is_plain and x.shape and x.shape[self.axis] > 1 and sum(extent > 1 for extent in x.shape) <= 2:
            return Ends((End(x.type, inf, takes_gathers=False, takes_pieces=False, most_work=_MOST_READ),))
        return Ends()

    def lower_fused(
        self, operands: Sequence[Array | FusedArray], results: Sequence[Array | FusedArray], device: Device
    ) -> None:
        from samebits.ops.fold.scans import scan_fused  # on first use, as `sb.ops` does

        (x,), (out,) = operands, results
        assert isinstance(x, FusedArray) and isinstance(out, Array)
        scan_fused(Call("scan", device), x, out._view, self.op, self.axis, self.exclusive, self.order)

    def jvp(
        self, b: PartsBuilder, operands: Sequence[Node], results: Sequence[Node], tangents: Derivatives
    ) -> Derivatives:
        axis, type_ = self.axis, working_type(self.type)
        if self.op == "sum":
            return b.primitive(self, *(b.cast(t, self.type) for t in tangents if t))
        x, t = (b.cast(each, type_) for each in (*operands, *tangents) if each)
        x, t = (flipped(b, each, axis) if self.reverse else each for each in (x, t))
        (before,) = b.primitive(Scan(self.op, axis, type_, exclusive=True, order=self.order), x)
        if self.op == "prod":
            found = recurrence(b, x, b.scaled(t, before), axis)
        else:  # the mean over the ties, which start anew where the extreme changes
            best = b.op(self.op, before, x)
            stays, ties = (b.cast(wins(b, each, best), type_) for each in (before, x))
            total, count = (recurrence(b, stays, each, axis) for each in (b.scaled(t, ties), ties))
            found = b.scaled(total, b.op("div", 1, count))
        found = delayed(b, found, axis) if self.exclusive else found
        return [b.cast(flipped(b, found, axis) if self.reverse else found, self.type)]

    def vjp(
        self,
        b: PartsBuilder,
        operands: Sequence[Node],
        results: Sequence[Node],
        cotangents: Derivatives,
        wanted: Sequence[bool],
    ) -> Derivatives | None:
        if self.op != "sum":
            return None
        (g,), scan = (
            filter(None, cotangents),
            Scan("sum", self.axis, self.type, self.exclusive, order=self.order),
        )
        if self.reverse:
            return [b.projected(b.primitive(scan, g)[0], operands[0].type)]
        return [
            b.projected(
                flipped(b, b.primitive(scan, flipped(b, g, self.axis))[0], self.axis), operands[0].type
            )
        ]


class Fold(AlongLastAxes):
    """A "sum" or a "prod" that no `Reduce` can be: in the serial order, or a product of complex numbers."""

    op: str
    axes: Shape
    type: Type
    order: str

    def results(self, *operands: Form) -> list[Form]:
        return [Form(self.type, without(operands[0].shape, self.axes))]

    def neutrals(self, *operands: Form) -> list[Neutral] | None:
        return [-0.0] if self.op == "sum" else None if self.type.is_complex else [1]

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        fold = getattr(ops, self.op)
        fold(operands[0], self.axes, self.type.dtype, results[0], order=self.order, device=device)

    def jvp(
        self, b: PartsBuilder, operands: Sequence[Node], results: Sequence[Node], tangents: Derivatives
    ) -> Derivatives:
        x, t = (b.cast(each, working_type(self.type)) for each in (*operands, *tangents) if each)
        axes = [axis + len(x.shape) for axis in self.axes]
        terms = t if self.op == "sum" else b.scaled(t, other_factors(b, x, axes))
        return [b.cast(b.reduce("add", terms, axes), self.type)]


class ExactSum(AlongLastAxes):
    axes: Shape

    def results(self, *operands: Form) -> list[Form]:
        (x,) = operands
        return [Form(x.type if x.type.part.is_float else F64, without(x.shape, self.axes))]

    def neutrals(self, *operands: Form) -> list[Neutral]:
        return [0]

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        ops.fsum(operands[0], self.axes, results[0], device=device)

    def jvp(
        self, b: PartsBuilder, operands: Sequence[Node], results: Sequence[Node], tangents: Derivatives
    ) -> Derivatives:
        return b.primitive(self, *filter(None, tangents))

    def vjp(
        self,
        b: PartsBuilder,
        operands: Sequence[Node],
        results: Sequence[Node],
        cotangents: Derivatives,
        wanted: Sequence[bool],
    ) -> Derivatives:
        return [b.spread(each, self.axes, operands[0].shape) for each in filter(None, cotangents)]


class Search(AlongLastAxes):
    """An "argmin" or "argmax" along axes that are too long for one thread."""

    op: str
    axes: Shape

    def results(self, *operands: Form) -> list[Form]:
        return [Form(I64, without(operands[0].shape, self.axes))]

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        getattr(ops, self.op)(operands[0], self.axes, out=results[0], device=device)


class SegmentReduce(Primitive):
    """Operands: values, offsets, and perhaps a mask."""

    op: str
    axis: int
    type: Type
    order: str = "tree"

    def results(self, *operands: Form) -> list[Form]:
        values, offsets, *_ = operands
        segments = larger(sum(offsets.shape) - 1, 0)
        return [Form(self.type, with_extent(values.shape, self.axis, segments))]

    def neutrals(self, *operands: Form) -> list[Neutral]:
        return [None, EDGE, None]

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        values, offsets, *mask = operands
        options: dict[str, Any] = {
            "axis": self.axis,
            "dtype": self.type.dtype,
            "order": self.order,
            "device": device,
        }
        ops.segment_reduce(values, offsets, self.op, *mask, out=results[0], **options)

    def jvp(
        self, b: PartsBuilder, operands: Sequence[Node], results: Sequence[Node], tangents: Derivatives
    ) -> Derivatives:
        (values, offsets, *mask), t, axis = operands, tangents[0], self.axis
        type_ = working_type(self.type)
        assert t

        def sums(terms: Node) -> Node:
            return b.primitive(SegmentReduce("sum", axis, type_), b.cast(terms, type_), offsets, *mask)[0]

        if self.op == "sum":
            return [b.cast(sums(t), self.type)]
        x, t, (segments, counts) = b.cast(values, type_), b.cast(t, type_), self._segments(b, operands)
        if self.op == "prod":
            x = b.op("select", counts, x, 1)
            after = _earlier_factors(
                b, flipped(b, x, axis), flipped(b, b.broadcast(segments, x.shape), axis), axis
            )
            others = b.scaled(
                _earlier_factors(b, x, b.broadcast(segments, x.shape), axis), flipped(b, after, axis)
            )
            return [b.cast(sums(b.scaled(t, others)), self.type)]
        ties = wins(b, x, b.cast(b.gather(results[0], picking(b, results[0], segments, axis)), type_))
        return [b.cast(b.scaled(sums(b.op("select", ties, t, 0)), b.op("div", 1, sums(ties))), self.type)]

    def vjp(
        self,
        b: PartsBuilder,
        operands: Sequence[Node],
        results: Sequence[Node],
        cotangents: Derivatives,
        wanted: Sequence[bool],
    ) -> Derivatives | None:
        if self.op != "sum":
            return None
        (g,), (segments, counts) = filter(None, cotangents), self._segments(b, operands)
        found = b.op("select", counts, b.gather(g, picking(b, g, segments, self.axis)), 0)
        return [
            b.projected(b.broadcast(found, operands[0].shape), operands[0].type),
            *[None] * len(operands[1:]),
        ]

    def _segments(self, b: PartsBuilder, operands: Sequence[Node]) -> tuple[Node, Node]:
        """Each value's segment, and whether it counts there. Both broadcast to the values."""
        values, offsets, *masks = operands
        found = *segments_of(b, offsets, values.shape[self.axis]), *masks
        rank = len(values.shape)
        segments, counts, *masks = (
            x if len(x.shape) == rank else on_axis(b, x, self.axis, rank) for x in found
        )
        return segments, b.op("and", counts, *masks) if masks else counts


def working_type(type_: Type) -> Type:
    """The 16-bit floats have no arithmetic."""
    return F32 if type_.kind == "h" else type_


def wins(b: PartsBuilder, x: Node, extreme: Node) -> Node:
    """Where a term is the minimum or the maximum that was found."""
    x, extreme = (b.cast(each, working_type(each.type)) for each in (x, extreme))
    return b.op("or", b.op("eq", x, extreme), b.op("ne", x, x))


def other_factors(b: PartsBuilder, x: Node, axes: Sequence[int]) -> Node:
    """The product of those before times that of those after, since a quotient would fail at a zero."""
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    order = [*kept, *axes]
    turned = b.transpose(x, order)
    lines = b.reshape(turned, (*turned.shape[: len(kept)], prod(turned.shape[len(kept) :])))
    scan = Scan("prod", -1, x.type, exclusive=True)
    (before,), (after,) = b.primitive(scan, lines), b.primitive(scan, flipped(b, lines, -1))
    others = b.reshape(b.op("mul", before, flipped(b, after, -1)), turned.shape)
    return b.transpose(others, [order.index(axis) for axis in range(len(order))])


def _earlier_factors(b: PartsBuilder, x: Node, segments: Node, axis: int) -> Node:
    """The product of the values before each one in its segment."""
    numbers = b.op("add", segments, 1)
    starts = b.op("ne", numbers, delayed(b, numbers, axis))
    return recurrence(b, b.op("select", starts, 0, delayed(b, x, axis)), b.cast(starts, x.type), axis)


def segments_of(b: PartsBuilder, offsets: Node, length: int) -> tuple[Node, Node]:
    """For each of so many terms: the nearest segment, and whether the term is in it."""
    starts = b.within(b.cast(offsets, I64), length + 1, "clamp")
    marks = b.scatter(b.constant(0, I64, (length + 1,)), [starts], b.constant(1, I64), "add")
    passed = along(b, b.primitive(Scan("sum", -1, I64), marks)[0], 0, slice(length))
    is_inside = b.op("and", b.op("lt", 0, passed), b.op("lt", passed, offsets.shape[0]))
    return b.within(b.op("sub", passed, 1), offsets.shape[0] - 1, "clamp"), is_inside
