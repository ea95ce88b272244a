"""Work along one axis, from which the derivatives of scans, sorts and segments are made."""

from __future__ import annotations

from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.symbolic import bounds


def along(b: PartsBuilder, x: Node, axis: int, part: slice) -> Node:
    return b.index(x, *[slice(None)] * (axis % len(x.shape)), part)


def flipped(b: PartsBuilder, x: Node, axis: int) -> Node:
    return along(b, x, axis, slice(None, None, -1))


def on_axis(b: PartsBuilder, vector: Node, axis: int, rank: int) -> Node:
    """Ready to broadcast along that axis of an array."""
    return b.reshape(vector, (*vector.shape, *[1] * (rank - 1 - axis % rank)))


def picking(b: PartsBuilder, x: Node, positions: Node, axis: int) -> list[Node]:
    """The indices of `np.take_along_axis`. The positions are in range."""
    rank, last = len(x.shape), x.shape[axis] - 1
    indices = [b.iota(extent, rank - 1 - each) for each, extent in enumerate(x.shape)]
    indices[axis] = b.bounded(positions, 0, last)
    return indices


def delayed(b: PartsBuilder, x: Node, axis: int, steps: int = 1) -> Node:
    """Moved towards the end, behind zeros."""
    return b.shift(x, b.integer(steps), axis % len(x.shape), "zero")


def recurrence(b: PartsBuilder, factors: Node, terms: Node, axis: int) -> Node:
    """`y[i] = factors[i] * y[i - 1] + terms[i]`, by recursive doubling. It divides by nothing."""
    factors, reach = b.broadcast(factors, terms.shape), 1
    while reach < bounds(terms.shape[axis])[1]:
        terms = b.op("add", terms, b.scaled(delayed(b, terms, axis, reach), factors))
        factors = b.scaled(factors, delayed(b, factors, axis, reach))
        reach *= 2
    return terms
