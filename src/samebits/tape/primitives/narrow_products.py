"""Matrix products whose factors stay narrower than their totals, as tensor cores take them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

import samebits.ops as ops
from samebits.backends.protocol import Device
from samebits.ir.types import BF16, F32, I8, I32
from samebits.runtime.array import Array
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.primitive import AlongLastAxes, Derivatives, Form, Neutral
from samebits.tape.primitives.linalg.matrices import Matrix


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

    def jvp(
        self, b: PartsBuilder, operands: Sequence[Node], results: Sequence[Node], tangents: Derivatives
    ) -> Derivatives:
        varied = ([*operands[:at], t, *operands[at + 1 :]] for at, t in enumerate(tangents) if t)
        return [reduce(partial(b.op, "add"), (b.primitive(self, *each)[0] for each in varied))]

    def vjp(
        self,
        b: PartsBuilder,
        operands: Sequence[Node],
        results: Sequence[Node],
        cotangents: Derivatives,
        wanted: Sequence[bool],
    ) -> Derivatives:
        """A cotangent is rounded to bf16 for the tensor cores, but not to f16, whose range is too short."""
        (g,), type_ = filter(None, cotangents), operands[0].type

        def product(left: Node, right: Node) -> Node:
            if type_ is BF16:
                return b.cast(b.primitive(self, b.cast(left, type_), b.cast(right, type_))[0], type_)
            return b.cast(b.matmul(b.cast(left, F32), b.cast(right, F32)), type_)

        left, right = (Matrix(b, each).T.node for each in operands)
        return [product(g, right) if wanted[0] else None, product(left, g) if wanted[1] else None]
