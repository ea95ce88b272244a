"""Stable sorts, and selection by rank."""

from __future__ import annotations

from collections.abc import Sequence

import samebits.ops as ops
from samebits.backends.protocol import Device
from samebits.ir.types import I64
from samebits.runtime.array import Array
from samebits.tape.ir.primitive import AlongLastAxes, Form, with_extent


class Sort(AlongLastAxes):
    axis: int

    def results(self, *operands: Form) -> list[Form]:
        return [operands[0]]

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        ops.sort(operands[0], self.axis, out=results[0], device=device)


class ArgSort(AlongLastAxes):
    axis: int

    def results(self, *operands: Form) -> list[Form]:
        return [Form(I64, operands[0].shape)]

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        ops.argsort(operands[0], self.axis, out=results[0], device=device)


class TopK(AlongLastAxes):
    """Gives the values, and their positions."""

    k: int
    axis: int
    largest: bool

    def results(self, *operands: Form) -> list[Form]:
        shape = with_extent(operands[0].shape, self.axis, self.k)
        return [Form(operands[0].type, shape), Form(I64, shape)]

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        found = ops.top_k(operands[0], self.k, self.axis, largest=self.largest, device=device)
        results[0][...], results[1][...] = found
