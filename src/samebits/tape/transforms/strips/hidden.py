"""Write what the columns that a band leaves out would have done to its sums and products.

A hidden link multiplies a zero. It can still turn a total of -0 into +0, or meet an infinity and give NaN.
Any number of them act as two: those with the least and the greatest element of the other factor.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from samebits.ir.nodes import Const
from samebits.ir.ops import identity
from samebits.ir.types import I64
from samebits.tape.ir import nodes
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.primitive import with_extent
from samebits.tape.primitives.folds import Scan
from samebits.tape.transforms.strips.bands import Band, hidden_constants, hidden_factor
from samebits.tape.transforms.strips.chains import Part, Steps
from samebits.tape.transforms.strips.facts import Facts
from samebits.tape.transforms.strips.strip import Strip


class Hidden:
    """The columns before a strip's own, or those after."""

    def __init__(self, strip: Strip, steps: Steps, band: Band, columns: range, facts: Facts) -> None:
        self._b, self._strip, self._steps, self._facts = strip.b, strip, steps, facts
        self._sides, self._side = -(-len(columns) // band.side), band.side
        self._come_first = columns.start < band.columns.start
        self._sample = strip.narrowed(columns[:1])

    def folded_in(self, total: Node, fold: Part) -> Node:
        """What a fold along the columns gives, from its total without these."""
        b, node, sources = self._b, fold.node, self._steps[fold]
        if isinstance(node, nodes.Reduce):
            if self._facts.of(sources[0]).only == Const.of(node.type, identity(node.op, node.type)):
                return total
            return b.op(node.op, total, b.reshape(self._column(sources[0]), total.shape))
        at = hidden_factor(sources)
        other = b.cast(self._strip.get(sources[1 - at].whole_along(-1)), total.type)
        running = _running_extremes(b, other, at - 2, self._side, self._come_first)
        own = _cut(b, running, at - 2, slice(self._sides - 1, self._sides))
        return _with_links(b, total, b.cast(self._column(sources[at]), total.type), own, self._come_first)

    def _column(self, wanted: Part) -> Node:
        """A part that is uniform, at one of these columns."""
        b, sample = self._b, self._sample
        sample.parts |= {part: x for part, x in self._strip.parts.items() if part.axes[-1] is None}
        for part, sources in self._steps.items():
            if part in self._strip.parts and part not in sample.parts:
                if only := (fact := self._facts.of(part)).only:
                    sample.parts[part] = b.filled(only.bits, only.type, sample.box(part)[0])
                elif fact.is_uniform:
                    sample.parts[part] = sample.computed(part, sources)
        return sample.get(wanted)


def with_hidden_rows(whole: Strip, totals: Node, factors: Sequence[Part], bands: Sequence[Band]) -> Node:
    """What a product down the rows gives, from the totals of the bands that show each column."""
    b, at = whole.b, hidden_factor(factors)
    (zero,), axis = hidden_constants(factors, bands), at - 2
    assert zero
    other, zeros = b.cast(whole.get(factors[1 - at]), totals.type), b.filled(zero.bits, zero.type, ())
    column = b.iota(width := totals.shape[axis], 1 - at)
    before = [b.op("le", band.columns.stop, column) for band in bands if band.columns.stop < width]
    after = [b.op("lt", column, band.columns.start) for band in bands if band.columns.start]
    side = bands[0].side * other.shape[axis] // bands[-1].rows.stop
    for come_first, tests in (True, before), (False, after):
        if tests:
            count = reduce(partial(b.op, "add"), (b.cast(test, I64) for test in tests))
            running = _running_extremes(b, other, axis, side, come_first)
            indices = [b.iota(extent, after) for after, extent in enumerate(running.shape[::-1])][::-1]
            indices[axis] = b.op("max", b.op("sub", count, 1), 0)
            full = _with_links(b, totals, b.cast(zeros, totals.type), b.gather(running, indices), come_first)
            totals = b.op("select", b.op("lt", 0, count), full, totals)
    return totals


def _running_extremes(b: Builder, x: Node, axis: int, side: int, from_start: bool) -> Node:
    """The greatest of `x` and of `-x`, on a new first axis, over one side of elements, over two, and so on.

    All bands share this one pass over `x`.
    """
    both = b.op("select", b.op("eq", b.iota(2, len(x.shape)), 0), x, b.op("neg", x))
    at, (count, rest) = axis + len(both.shape), divmod(x.shape[axis], side)
    shape = (*both.shape[:at], count, side, *both.shape[at + 1 :])
    extremes = b.reduce("max", b.reshape(_cut(b, both, axis, slice(count * side)), shape), [at + 1])
    if rest:
        last = b.reduce("max", _cut(b, both, axis, slice(-rest, None)), [at])
        extremes = b.concatenate([extremes, b.reshape(last, with_extent(both.shape, at, 1))], at)
    return b.primitive(
        Scan("max", axis, x.type), _cut(b, extremes, axis, slice(None, None, 1 if from_start else -1))
    )[0]


def _with_links(b: Builder, total: Node, zero: Node, extremes: Node, come_first: bool) -> Node:
    greatest, least = b.index(extremes, 0), b.op("neg", b.index(extremes, 1))
    links = b.op("add", b.op("mul", zero, greatest), b.op("mul", zero, least))
    if come_first:  # a chain starts from +0, which no zero changes
        return b.op("select", b.op("isnan", links), links, total)
    return b.op("add", total, links)


def _cut(b: Builder, x: Node, axis: int, along: slice) -> Node:
    """The axis counts from the end."""
    return b.index(x, *[slice(None)] * (len(x.shape) + axis), along)
