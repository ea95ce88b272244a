"""`frexp`, `ldexp` and `nextafter` as nodes. They work on a float's bits, and so are exact."""

from __future__ import annotations

import math

from samebits.ir.types import F32, I32, I64, Type
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.nodes import Node
from samebits.tracing.core.tracer import Tracer


def _bias(type_: Type) -> int:
    return type_.infinity_bits >> (type_.fraction_bits + 1)


def _bits(b: Builder, x: Node) -> Node:
    return b.apply("bitcast", (Tracer(x)._with_derivative_of(None).node,), x.type.signed)


def _power_of_two(b: Builder, exponent: Node, type_: Type) -> Node:
    """For the exponent of a normal number."""
    biased = b.cast(b.op("add", exponent, _bias(type_)), type_.signed)
    return b.apply("bitcast", (b.op("shl", biased, type_.fraction_bits),), type_)


def ldexp(b: Builder, x: Node, exponent: Node) -> Node:
    """In three products. A step down stops short of the subnormals, so that only the last one rounds."""
    most, rest = _bias(x.type), b.cast(exponent, I64)
    least = 1 - most
    for _ in range(2):
        down = b.op("select", b.op("lt", rest, least), b.constant(least + x.type.fraction_bits + 1, I64), 0)
        step = b.op("select", b.op("lt", most, rest), most, down)
        x, rest = b.op("mul", x, _power_of_two(b, step, x.type)), b.op("sub", rest, step)
    return b.op("mul", x, _power_of_two(b, b.op("min", b.op("max", rest, least), most), x.type))


def frexp(b: Builder, x: Node) -> tuple[Node, Node]:
    bias, digits, size = _bias(x.type), x.type.fraction_bits, b.op("abs", x)
    is_subnormal = b.op("lt", size, math.ldexp(1, 1 - bias))
    normal = b.op("select", is_subnormal, b.op("mul", size, math.ldexp(1, digits)), size)
    offset = b.op("select", is_subnormal, b.constant(bias - 1 + digits, I32), bias - 1)
    exponent = b.op("sub", b.cast(b.op("shr", _bits(b, normal), digits), I32), offset)
    exponent = b.op("select", b.op("and", b.op("isfinite", x), b.op("ne", x, 0)), exponent, 0)
    return ldexp(b, x, b.op("neg", exponent)), exponent


def nextafter(b: Builder, x: Node, toward: Node) -> Node:
    """It takes 16-bit floats as they are. Its derivative is that of `x`."""
    here, there = (b.cast(each, F32) if each.type.kind == "h" else each for each in (x, toward))
    bits = _bits(b, x)
    grows = b.op("eq", b.op("lt", here, there), b.op("lt", 0, here))
    moved = b.op("select", grows, b.op("add", bits, 1), b.op("sub", bits, 1))
    from_zero = b.op("or", b.op("and", _bits(b, toward), x.type.signed.lowest), 1)
    moved = b.apply("bitcast", (b.op("select", b.op("eq", here, 0), from_zero, moved),), x.type)
    moved = b.op("select", b.op("eq", here, there), toward, moved)
    is_nan = b.op("or", b.op("isnan", here), b.op("isnan", there))
    return Tracer(b.op("select", is_nan, math.nan, moved))._with_derivative_of(Tracer(x)).node
