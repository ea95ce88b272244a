"""Sums by bin, and sets of bits."""

from __future__ import annotations

from collections.abc import Sequence

import samebits.ops as ops
from samebits.backends.protocol import Device
from samebits.ir.types import BOOL, F64, I64, U32, Type
from samebits.runtime.array import Array
from samebits.tape.ir.primitive import (
    EDGE,
    AlongLastAxes,
    Form,
    Neutral,
    Primitive,
    Shape,
    with_extent,
    without,
)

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
