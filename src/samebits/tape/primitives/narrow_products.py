"""Matrix products whose factors stay narrower than their totals, as tensor cores take them."""

from __future__ import annotations

from collections.abc import Sequence

import samebits.ops as ops
from samebits.backends.protocol import Device
from samebits.ir.types import F32, I8, I32
from samebits.runtime.array import Array
from samebits.tape.ir.primitive import AlongLastAxes, Form, Neutral


class NarrowProduct(AlongLastAxes):
    """Of i8, or in blocks of 16-bit floats. The operands have the same batch axes."""

    order: str

    def results(self, *operands: Form) -> list[Form]:
        a, b = operands
        return [Form(I32 if a.type is I8 else F32, (*a.shape[:-1], b.shape[-1]))]

    def neutrals(self, *operands: Form) -> list[Neutral]:
        return [0, 0]

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        ops.matmul(operands[0], operands[1], results[0], order=self.order, device=device)
