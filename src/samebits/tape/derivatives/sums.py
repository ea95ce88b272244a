"""Sums of derivatives, where None is zero. A 16-bit float has no arithmetic, so its sums go through f32."""

from __future__ import annotations

from collections.abc import Sequence

from samebits.ir.types import F32
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.nodes import Node, Shape


def zeros_like(b: Builder, x: Node) -> Node:
    return b.constant(0, x.type, x.shape)


def widened(b: Builder, x: Node) -> Node:
    return b.cast(x, F32) if x.type.kind == "h" else x


def plus(b: Builder, x: Node | None, y: Node) -> Node:
    return y if x is None else b.cast(b.op("add", widened(b, x), widened(b, y)), y.type)


def summed(b: Builder, x: Node, axes: Sequence[int]) -> Node:
    return b.cast(b.reduce("add", widened(b, x), axes), x.type) if axes else x


def unbroadcast(b: Builder, x: Node, shape: Shape) -> Node:
    """The transpose of broadcasting an array of this shape to that of `x`."""
    added = len(x.shape) - len(shape)
    pairs = zip(x.shape, (1,) * added + shape, strict=True)
    axes = [axis for axis, (own, wanted) in enumerate(pairs) if wanted == 1 and own != 1]
    return b.reshape(summed(b, x, axes), shape)
