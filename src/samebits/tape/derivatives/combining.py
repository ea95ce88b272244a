"""How the result of a reduction or a scatter varies with each of its terms. Both modes use these weights."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from samebits.ir.types import I64
from samebits.tape.derivatives.sums import widened
from samebits.tape.ir.broadcasting import broadcast_shape
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.nodes import Node
from samebits.tape.primitives.folds import other_factors, wins


def weights(b: PartsBuilder, op: str, x: Node, axes: Sequence[int], result: Node) -> Node:
    """The partial derivatives of a product, a minimum or a maximum. Tied extremes share equally."""
    if op == "mul":
        return other_factors(b, x, axes)
    ties = b.cast(wins(b, x, b.spread(result, axes, x.shape)), x.type)
    return b.op("mul", ties, b.spread(b.op("div", 1, b.reduce("add", ties, axes)), axes, x.shape))


def scattered_extremes(b: PartsBuilder, operands: Sequence[Node], result: Node) -> tuple[Node, Node, Node]:
    """For a "min" or "max" scatter: where the base wins, which values win, and one winner's share there."""
    base, value, mask, *indices = operands
    base_wins = wins(b, base, result)
    winners = b.op("and", mask, wins(b, value, b.gather(result, indices)))
    count = b.scatter(b.cast(base_wins, I64), indices, b.constant(1, I64), "add", winners)
    return base_wins, winners, b.op("div", 1, b.cast(count, widened(b, base).type))


def last_stores(b: PartsBuilder, operands: Sequence[Node]) -> Node:
    """For a "set" scatter: which values are stored, and not overwritten by a later one."""
    base, _, mask, *indices = operands
    shape = broadcast_shape(operands[1:])
    rank = b.reshape(b.iota(prod(shape)), shape)
    last = b.scatter(b.constant(-1, I64, base.shape), indices, rank, "max", mask)
    return b.op("eq", b.gather(last, indices), rank)
