"""A matrix product whose links come a stretch at a time."""

from __future__ import annotations

from collections.abc import Sequence

from samebits.backends.protocol import Device
from samebits.ops.calls import Call
from samebits.runtime.array import Array
from samebits.tape.ir.primitive import Form, Primitive


class ResumedProduct(Primitive):
    """Operands: totals, a, b. Those totals that start at the row and column `corner` go on with `a @ b`."""

    order: str
    corner: tuple[int, ...]

    @property
    def overwrites(self) -> tuple[int, ...]:
        return (0,)

    def results(self, *operands: Form) -> list[Form]:
        return [operands[0]]

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        from samebits.ops.products.matrix_product import resume_product  # on first use, as `sb.ops` does

        (totals, a, b), (top, left) = (each._view for each in operands), self.corner
        out = totals[..., top : top + a.shape[-2], left : left + b.shape[-1]]
        resume_product(Call("matmul", device), a, b, out, self.order)
