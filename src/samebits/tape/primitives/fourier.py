"""Fourier transforms."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf

from samebits.backends.capabilities import Capabilities
from samebits.backends.protocol import Device
from samebits.ir.types import COMPLEX_OF
from samebits.ops.calls import Call, FusedArray
from samebits.ops.fft import fusing
from samebits.ops.fft.recipes import COMPLEX, FROM_HALF, TO_HALF, recipe_for
from samebits.ops.fft.transform import Sweep, transform
from samebits.runtime.array import Array
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.primitive import (
    AlongLastAxes,
    Derivatives,
    End,
    Ends,
    Form,
    Neutral,
    Shape,
    with_extent,
)
from samebits.tape.primitives.lines import on_axis


class Fourier(AlongLastAxes):
    """Transforms along each of the axes in turn. Operands: the array, and each recipe's table."""

    axes: Shape
    kinds: tuple[str, ...]
    lengths: Shape
    scales: tuple[float, ...]
    inverse: bool

    def results(self, *operands: Form) -> list[Form]:
        shape, real = operands[0].shape, operands[1].type
        for axis, kind, length in zip(self.axes, self.kinds, self.lengths, strict=True):
            shape = with_extent(shape, axis, length // 2 + 1 if kind == TO_HALF else length)
        return [Form(real if FROM_HALF in self.kinds else COMPLEX_OF[real], shape)]

    def neutrals(self, *operands: Form) -> list[Neutral]:
        return [None] * len(operands)  # only the other axes may have run-time lengths

    def ends(self, capabilities: Capabilities, *operands: Form) -> Ends:
        x, (out,) = operands[0], self.results(*operands)

        def end(form: Form, sweep: int, *, is_read: bool) -> End | None:
            recipe, axis = recipe_for(self.kinds[sweep], self.lengths[sweep]), self.axes[sweep]
            if not fusing.suits(recipe, form.shape, axis, capabilities, is_read=is_read):
                return None
            return End(form.type, *fusing.limits(recipe, form.shape, form.type, axis, capabilities))

        read, written = end(x, 0, is_read=True), end(out, -1, is_read=False)
        if written and len(self.axes) > 1 and written.most_bytes < inf:
            return Ends((read,))  # where memory sets the pace, a later axis is fastest in place
        return Ends((read,), written)

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        self.lower_fused(operands, results, device)

    def lower_fused(
        self, operands: Sequence[Array | FusedArray], results: Sequence[Array | FusedArray], device: Device
    ) -> None:
        x, out = (each._view if isinstance(each, Array) else each for each in (operands[0], *results))
        if 0 in out.shape:
            return
        tables = [table._view for table in operands[1:] if isinstance(table, Array)]
        # Under `sb.vmap`, a table is repeated along leading axes.
        tables = [table[(0,) * (table.ndim - 2)] for table in tables]
        recipes = map(recipe_for, self.kinds, self.lengths)
        sweeps = list(map(Sweep, self.axes, recipes, tables, self.scales))
        transform(Call("fft", device), x, out, sweeps, self.inverse)

    def jvp(
        self, b: PartsBuilder, operands: Sequence[Node], results: Sequence[Node], tangents: Derivatives
    ) -> Derivatives:
        return b.primitive(self, *filter(None, tangents[:1]), *operands[1:])

    def vjp(
        self,
        b: PartsBuilder,
        operands: Sequence[Node],
        results: Sequence[Node],
        cotangents: Derivatives,
        wanted: Sequence[bool],
    ) -> Derivatives:
        """The opposite transform. A real one's half spectrum stands for two of each element but its ends."""
        (x, *tables), (g,) = operands, filter(None, cotangents)
        kinds = tuple({COMPLEX: COMPLEX, TO_HALF: FROM_HALF, FROM_HALF: TO_HALF}[kind] for kind in self.kinds)
        opposite = Fourier(
            self.axes[::-1], kinds[::-1], self.lengths[::-1], self.scales[::-1], not self.inverse
        )

        def weighted(half: Node, sweep: int, factor: float) -> Node:
            axis, length = self.axes[sweep], self.lengths[sweep]
            at = on_axis(b, b.iota(half.shape[axis]), axis, len(half.shape))
            is_end = b.op("or", b.op("eq", at, 0), b.op("eq", b.op("mul", at, 2), length))
            weights = b.op("select", is_end, b.constant(1, half.type.part), factor)
            return b.joined(*(b.op("mul", part, weights) for part in b.parts(half)))

        (found,) = b.primitive(opposite, weighted(g, 0, 0.5) if TO_HALF in self.kinds else g, *tables[::-1])
        return [
            b.projected(weighted(found, -1, 2) if FROM_HALF in self.kinds else found, x.type),
            *[None] * len(tables),
        ]
