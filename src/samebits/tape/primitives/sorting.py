"""Stable sorts, and selection by rank or by a mask."""

from __future__ import annotations

import math
from collections.abc import Sequence

import samebits.ops as ops
from samebits.backends.protocol import Device
from samebits.ir.ops import identity
from samebits.ir.types import I64, Type
from samebits.runtime.array import Array
from samebits.tape.ir.complexes import PartsBuilder, without_order
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.primitive import AlongLastAxes, AlongOneAxis, Derivatives, Form, Neutral, with_extent
from samebits.tape.primitives.lines import picking


def last_of(type_: Type) -> float:
    if type_.is_complex:
        raise without_order()
    return math.nan if type_.is_float else type_.highest


class Sort(AlongOneAxis):
    axis: int

    def results(self, *operands: Form) -> list[Form]:
        return [operands[0]]

    def neutrals(self, *operands: Form) -> list[Neutral]:
        return [last_of(operands[0].type)]

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        ops.sort(operands[0], self.axis, out=results[0], device=device)

    def jvp(
        self, b: PartsBuilder, operands: Sequence[Node], results: Sequence[Node], tangents: Derivatives
    ) -> Derivatives:
        (order,) = b.primitive(ArgSort(self.axis), *operands)
        return [b.gather(t, picking(b, t, order, self.axis)) for t in tangents if t]

    def vjp(
        self,
        b: PartsBuilder,
        operands: Sequence[Node],
        results: Sequence[Node],
        cotangents: Derivatives,
        wanted: Sequence[bool],
    ) -> Derivatives:
        (order,) = b.primitive(ArgSort(self.axis), *operands)
        return [_put_back(b, g, operands[0], order, self.axis) for g in cotangents if g]


class ArgSort(AlongOneAxis):
    axis: int

    def results(self, *operands: Form) -> list[Form]:
        return [Form(I64, operands[0].shape)]

    def neutrals(self, *operands: Form) -> list[Neutral]:
        return [last_of(operands[0].type)]

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        ops.argsort(operands[0], self.axis, out=results[0], device=device)


class TopK(AlongOneAxis):
    """Gives the values, and their positions."""

    k: int
    axis: int
    largest: bool

    def results(self, *operands: Form) -> list[Form]:
        shape = with_extent(operands[0].shape, self.axis, self.k)
        return [Form(operands[0].type, shape), Form(I64, shape)]

    def neutrals(self, *operands: Form) -> list[Neutral]:
        type_ = operands[0].type
        return [identity("max", type_) if self.largest else last_of(type_)]

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        found = ops.top_k(operands[0], self.k, self.axis, largest=self.largest, device=device)
        results[0][...], results[1][...] = found

    def jvp(
        self, b: PartsBuilder, operands: Sequence[Node], results: Sequence[Node], tangents: Derivatives
    ) -> Derivatives:
        return [*(b.gather(t, picking(b, t, results[1], self.axis)) for t in tangents if t), None]

    def vjp(
        self,
        b: PartsBuilder,
        operands: Sequence[Node],
        results: Sequence[Node],
        cotangents: Derivatives,
        wanted: Sequence[bool],
    ) -> Derivatives:
        return [_put_back(b, g, operands[0], results[1], self.axis) for g in cotangents[:1] if g]


class Nonzero(AlongLastAxes):
    """Gives lines that start with the positions at which the mask's are true, and how many those are."""

    def results(self, *operands: Form) -> list[Form]:
        return [Form(I64, operands[0].shape), Form(I64, operands[0].shape[:-1])]

    def neutrals(self, *operands: Form) -> list[Neutral]:
        return [0]

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        from samebits.ops.compaction.api import true_positions  # a family is imported on first use

        true_positions(operands[0], results[0], results[1], device)


def _put_back(b: PartsBuilder, g: Node, x: Node, positions: Node, axis: int) -> Node:
    """No position comes twice, so this needs no sums."""
    return b.scatter(b.constant(0, g.type, x.shape), picking(b, x, positions, axis), g, "put")
