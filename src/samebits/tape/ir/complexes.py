"""A builder that takes complex operands too, and works on their parts.

    z + w    ->    complex(real(z) + real(w), imag(z) + imag(w))

So but for matrix products and primitives, a tape only joins, splits and moves complex values.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from samebits.errors import CompileError
from samebits.ir.nodes import Const
from samebits.ir.types import BOOL, COMPLEX_OF, Type
from samebits.source import caller_span
from samebits.tape.ir import nodes
from samebits.tape.ir.broadcasting import broadcast_shape
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.faults import Complaint, Raising
from samebits.tape.ir.nodes import Constant, Node


def without_order() -> Exception:
    fix = "compare their `abs`, or their `.real` or `.imag`"
    return CompileError("complex numbers have no order here", caller_span(), fix)


def only_real() -> Exception:
    why = "this takes only real numbers here, but is given complex ones"
    return CompileError(why, caller_span(), "pass `.real` and `.imag` in turn")


class PartsBuilder(Builder):
    def parts(self, z: Node) -> tuple[Node, Node]:
        """A real number's second is zero."""
        if not z.type.is_complex:
            return z, self.filled(0, z.type, z.shape)
        if isinstance(z, Constant):
            imaginary, real = divmod(z.bits, 1 << z.type.part.bits)
            return self.filled(real, z.type.part, z.shape), self.filled(imaginary, z.type.part, z.shape)
        if isinstance(z, nodes.Apply):
            return z.operands[0], z.operands[1]
        make = super().apply
        return make("real", [z], z.type.part), make("imag", [z], z.type.part)

    def joined(self, real: Node, imaginary: Node) -> Node:
        type_, shape = COMPLEX_OF[real.type], broadcast_shape((real, imaginary))
        if isinstance(real, Constant) and isinstance(imaginary, Constant):
            return self.filled(real.bits | imaginary.bits << real.type.bits, type_, shape)
        if (getattr(real, "op", ""), getattr(imaginary, "op", "")) == ("real", "imag"):
            if real.operands == imaginary.operands:
                return real.operands[0]
        return super().apply("complex", [self.broadcast(part, shape) for part in (real, imaginary)], type_)

    def conjugate(self, z: Node) -> Node:
        if not z.type.is_complex:
            return z
        real, imaginary = self.parts(z)
        return self.joined(real, self.op("neg", imaginary))

    def scaled(self, x: Node, y: Node | float) -> Node:
        """`x * y`, but zero if either is zero, even if the other is infinite or a NaN."""
        y = y if isinstance(y, Node) else self.constant(y, x.type)
        if x.type.is_complex:
            (p, q), (u, v) = self.parts(x), self.parts(y)
            real = self.op("sub", self.scaled(p, u), self.scaled(q, v))
            return self.joined(real, self.op("add", self.scaled(p, v), self.scaled(q, u)))
        for known, other in ((x, y), (y, x)):
            if isinstance(known, Constant) and math.isfinite(number := Const(known.type, known.bits).number):
                if number in (0, 1):
                    return self.broadcast(other if number else known, broadcast_shape((x, y)))
                return self.op("mul", x, y)
        return self.apply("scale", (x, y), x.type)

    def projected(self, cotangent: Node, type_: Type) -> Node:
        """The transpose of a cast from that type."""
        return self.cast(cotangent if type_.is_complex else self.parts(cotangent)[0], type_)

    def with_derivative_of(self, value: Node, source: Node | None) -> Node:
        """`value`, with the derivative of `source`, which has its form; or with none."""
        sources = [source] if source else []
        with self.nested():
            cotangent = self.input(*value.form)
            identity = self.finish([cotangent for _ in sources])
        return self.custom([value], sources, identity)[0]

    def apply(self, op: str, operands: Sequence[Node], type_: Type) -> Node:
        if not (type_.is_complex or operands[-1].type.is_complex):
            return super().apply(op, operands, type_)
        if op == "complex":
            return self.joined(*operands)
        if op == "cast":
            return self._converted(operands[0], type_)
        pairs = list(map(self.parts, operands))
        match op:
            case "real" | "imag":
                return pairs[0][op == "imag"]
            case "select":
                return self.joined(
                    *(self.op(op, operands[0], *sides) for sides in zip(*pairs[1:], strict=True))
                )
            case "add" | "sub" | "neg":
                return self.joined(*(self.op(op, *terms) for terms in zip(*pairs, strict=True)))
            case "mul":
                (x, y), (u, v) = pairs
                real = self.op("sub", self.op("mul", x, u), self.op("mul", y, v))
                return self.joined(real, self.op("add", self.op("mul", x, v), self.op("mul", y, u)))
            case "eq" | "ne":
                return self.op(
                    "and" if op == "eq" else "or", *(self.op(op, *x) for x in zip(*pairs, strict=True))
                )
        raise without_order() if op in ("lt", "le", "min", "max", "fmin", "fmax") else only_real()

    def _converted(self, x: Node, type_: Type) -> Node:
        if type_.is_complex:
            return self.joined(*(self.cast(part, type_.part) for part in self.parts(x)))
        if type_ is BOOL:
            return self.op("ne", x, 0)
        return self.cast(self.parts(x)[0], type_)

    def check(self, value: Node, ok: Node, complaint: Complaint | Raising | int, *details: Node) -> Node:
        if not value.type.is_complex:
            return super().check(value, ok, complaint, *details)
        real, imaginary = self.parts(value)
        return self.joined(super().check(real, ok, complaint, *details), imaginary)

    def scatter(
        self, base: Node, indices: Sequence[Node], value: Node, op: str = "set", mask: Node | None = None
    ) -> Node:
        scatter = super().scatter
        if not base.type.is_complex or op in ("set", "put"):
            return scatter(base, indices, value, op, mask)
        if op != "add":
            raise without_order()
        pairs = zip(self.parts(base), self.parts(value), strict=True)
        return self.joined(*(scatter(cells, indices, terms, op, mask) for cells, terms in pairs))

    def reduce(self, op: str, x: Node, axes: Sequence[int]) -> Node:
        reduce = super().reduce
        if not x.type.is_complex:
            return reduce(op, x, axes)
        if op == "add":
            return self.joined(*(reduce(op, part, axes) for part in self.parts(x)))
        raise without_order()
