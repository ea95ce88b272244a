"""Scans, and the reductions that do not fuse."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import Any

import samebits.ops as ops
from samebits.backends.capabilities import Capabilities
from samebits.backends.protocol import Device
from samebits.ir.types import BOOL, F64, I64, Type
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
