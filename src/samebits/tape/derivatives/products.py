"""The cotangents of a matrix product's factors."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.primitive import with_extent


def product_cotangent(b: PartsBuilder, factors: Sequence[Node], at: int, g: Node, *, is_masked: bool) -> Node:
    """That of one factor of a matrix product. If a whole batch shares it, the batch joins the chain."""
    other = b.conjugate(factors[1 - at])
    other = _without_unused_nans(b, other, g, len(g.shape) - 2 + at) if is_masked else other
    batch = g.shape[:-2]
    if prod(factors[at].shape[:-2]) == 1 and prod(batch) != 1:
        other, g = (x if at else _swapped(b, x) for x in (other, g))
        other, g = (b.reshape(x, (prod(x.shape[:-1]), x.shape[-1])) for x in (other, g))
        made = b.matmul(_swapped(b, other), g) if at else b.matmul(_swapped(b, g), other)
        return b.reshape(made, factors[at].shape)
    left, right = (_swapped(b, other), g) if at else (g, _swapped(b, other))
    is_outer = left.shape[-1] == 1  # and then it fuses with the sum that takes it
    return b.scaled(left, right) if is_outer else b.matmul(left, right)


def _without_unused_nans(b: PartsBuilder, factor: Node, g: Node, axis: int) -> Node:
    """A chain's links are not `scaled`. So clear what only meets lines of zeros, along this axis of `g`."""
    is_unused = b.reshape(b.reduce("and", b.op("eq", g, 0), [axis]), with_extent(g.shape, axis, 1))
    is_finite = b.op("and", *(b.op("isfinite", part) for part in b.parts(factor)))
    return b.op("select", b.op("and", is_unused, b.op("not", is_finite)), 0, factor)


def _swapped(b: PartsBuilder, x: Node) -> Node:
    rank = len(x.shape)
    return b.transpose(x, [*range(rank - 2), rank - 1, rank - 2])
