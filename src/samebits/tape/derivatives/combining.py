"""How the result of a reduction or a scatter varies with each of its terms. Both modes use these weights."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from samebits.ir.types import I64
from samebits.tape.derivatives.sums import widened
from samebits.tape.ir.broadcasting import broadcast_shape
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.nodes import Node
from samebits.tape.primitives.folds import Scan


def weights(b: PartsBuilder, op: str, x: Node, axes: Sequence[int], result: Node) -> Node:
    """The partial derivatives of a product, a minimum or a maximum. Tied extremes share equally."""
    if op == "mul":
        return _other_factors(b, x, axes)
    wins = b.cast(_wins(b, x, b.spread(result, axes, x.shape)), x.type)
    return b.op("mul", wins, b.spread(b.op("div", 1, b.reduce("add", wins, axes)), axes, x.shape))


def _wins(b: PartsBuilder, x: Node, extreme: Node) -> Node:
    x = widened(b, x)
    return b.op("or", b.op("eq", x, widened(b, extreme)), b.op("ne", x, x))


def _other_factors(b: PartsBuilder, x: Node, axes: Sequence[int]) -> Node:
    """The product of those before times that of those after, since a quotient would fail at a zero."""
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    order = [*kept, *axes]
    turned = b.transpose(x, order)
    lines = b.reshape(turned, (*turned.shape[: len(kept)], prod(turned.shape[len(kept) :])))
    backwards = *[slice(None)] * len(kept), slice(None, None, -1)
    scan = Scan("prod", -1, x.type, exclusive=True)
    (before,), (after,) = b.primitive(scan, lines), b.primitive(scan, b.index(lines, *backwards))
    others = b.reshape(b.op("mul", before, b.index(after, *backwards)), turned.shape)
    return b.transpose(others, [order.index(axis) for axis in range(len(order))])


def scattered_extremes(b: PartsBuilder, operands: Sequence[Node], result: Node) -> tuple[Node, Node, Node]:
    """For a "min" or "max" scatter: where the base wins, which values win, and one winner's share there."""
    base, value, mask, *indices = operands
    base_wins = _wins(b, base, result)
    wins = b.op("and", mask, _wins(b, value, b.gather(result, indices)))
    count = b.scatter(b.cast(base_wins, I64), indices, b.constant(1, I64), "add", wins)
    return base_wins, wins, b.op("div", 1, b.cast(count, widened(b, base).type))


def last_stores(b: PartsBuilder, operands: Sequence[Node]) -> Node:
    """For a "set" scatter: which values are stored, and not overwritten by a later one."""
    base, _, mask, *indices = operands
    shape = broadcast_shape(operands[1:])
    rank = b.reshape(b.iota(prod(shape)), shape)
    last = b.scatter(b.constant(-1, I64, base.shape), indices, rank, "max", mask)
    return b.op("eq", b.gather(last, indices), rank)
