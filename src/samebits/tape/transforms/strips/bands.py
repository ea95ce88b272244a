"""Leave out the columns that a mask of positions hides from a whole band of rows.

    p = softmax(where(j <= i, q @ k.T, -inf)); y = p @ v    ->    y[:256] needs only k[:256] and v[:256]

Along a row, the hidden elements of a node are all equal, so one of them stands for the rest. A greatest or a
least takes it in once. A sum or a product needs it to be a zero or a NaN. It can then still turn -0 into +0,
or meet an infinity in the other factor, and both are kept.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from samebits.ir.nodes import Const
from samebits.ir.ops import identity
from samebits.tape.ir import nodes, windows
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.primitive import with_extent
from samebits.tape.primitives.folds import Scan
from samebits.tape.transforms.strips.axes import shape_of
from samebits.tape.transforms.strips.chains import Chain, Crossing, Part, Steps, part_of
from samebits.tape.transforms.strips.hidden_values import Facts, compares_integers
from samebits.tape.transforms.strips.strip import Strip

_IDEMPOTENT = "min", "max", "and", "or"


class Band(NamedTuple):
    """In units of the last two crossings. Its columns start and end at multiples of the `side`."""

    rows: range
    columns: range
    side: int
    hidden: list[tuple[range, Facts]]  # the columns before its own, and those after


def bands_of(chain: Chain, crossings: Sequence[Crossing], steps: Steps, side: int) -> list[Band] | None:
    """`side` is a power of two. They are None if a member needs every column, or no mask could hide any."""
    rows, columns = crossings
    is_masked = any(compares_integers(node) and None not in axes[-2:] for node, axes in steps)
    is_plain = all(shape_of(node)[axes[-1]] == columns.units for node, axes in steps if axes[-1] is not None)
    if not (is_masked and is_plain) or any(x in columns.axes and x not in rows.folds for x in chain.results):
        return None
    folds = [part_of(node, crossings) for node in (*rows.folds, *columns.folds)]

    def band(own: range) -> Band:
        def between(start: int, stop: int) -> range:
            return range(start * side, min(stop * side, columns.units))

        def is_hidden(start: int, stop: int) -> bool:
            facts = Facts(steps, crossings, own, between(start, stop))
            return all(_can_spare(part, steps[part], facts) for part in folds)

        count = -(-columns.units // side)
        stop = bisect_left(range(count), True, 1, key=lambda at: is_hidden(at, count))
        start = _aligned(bisect_left(range(1, stop), True, key=lambda at: not is_hidden(0, at)), stop)
        others = filter(None, (between(0, start), between(stop, count)))
        hidden = [(each, Facts(steps, crossings, own, each)) for each in others]
        return Band(own, between(start, stop), side, hidden)

    return [band(range(top, min(top + side, rows.units))) for top in range(0, rows.units, side)]


def _aligned(start: int, stop: int) -> int:
    """The nearest start from which the tree of a sum pairs the same neighbours as it does from 0."""
    level = (start ^ stop - 1).bit_length()
    if not level:
        return start
    middle = stop - 1 >> level - 1 << level - 1  # where the root of their subtree parts them
    return middle - (1 << (max(middle - start, stop - middle) - 1).bit_length())


def _hidden_factor(sources: Sequence[Part]) -> int:
    """The position of the first that has both rows and columns."""
    return int(None in sources[0].axes[-2:])


def _can_spare(fold: Part, sources: Sequence[Part], facts: Facts) -> bool:
    node = fold.node
    if isinstance(node, nodes.Reduce):
        fact = facts.of(sources[0])
        return fact.is_uniform if node.op in _IDEMPOTENT else node.op == "add" and fact.vanishes
    at = _hidden_factor(sources)
    is_pair = None not in sources[at].axes[-2:] and None in sources[1 - at].axes[-2:]
    return is_pair and node.type.is_float and facts.of(sources[at]).vanishes


class Hidden:
    """Some columns that a strip leaves out."""

    def __init__(self, strip: Strip, steps: Steps, band: Band, columns: range, facts: Facts) -> None:
        self._b, self._strip, self._steps, self._facts = strip.b, strip, steps, facts
        self._columns, self._side, self._comes_first = columns, band.side, columns.start < band.columns.start
        self._sample = strip.narrowed(columns[:1])

    def folded_in(self, total: Node, fold: Part) -> Node:
        """What a fold along the columns gives, from its total without these."""
        b, node, sources = self._b, fold.node, self._steps[fold]
        if isinstance(node, nodes.Reduce):
            if self._facts.of(sources[0]).only == Const.of(node.type, identity(node.op, node.type)):
                return total
            return b.op(node.op, total, b.reshape(self._column(sources[0]), total.shape))
        at = _hidden_factor(sources)
        zero, other = b.cast(self._column(sources[at]), total.type), sources[1 - at]
        # Zeros of both signs, and a NaN if any, are all among the links of the two extremes.
        links = b.op("add", *(b.op("mul", zero, self._extreme(op, other, total)) for op in ("min", "max")))
        if self._comes_first:  # a chain starts from +0, which no zero changes
            return b.op("select", b.op("isnan", links), links, total)
        return b.op("add", total, links)

    def advanced(self, totals: Node, fold: Part) -> Node:
        """The totals of a product along the rows, with the strip's links in the chains of these columns."""
        b, sources, rank = self._b, self._steps[fold], len(totals.shape)
        at = _hidden_factor(sources)
        zeros, other = self._column(sources[at]), self._strip.get(sources[1 - at])
        *batch, down, across = range(len(zeros.shape))
        factors = (b.cast(x, totals.type) for x in (b.transpose(zeros, (*batch, across, down)), other))
        links = _kept(b, "add", b.op("mul", *factors), at - 2)
        shape = with_extent(totals.shape, at - 2, len(self._columns))
        window = windows.shifted(shape, rank + at - 2, self._columns.start)
        return b.update(totals, window, shape, b.op("add", b.view(totals, window, shape), links))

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

    def _extreme(self, op: str, factor: Part, total: Node) -> Node:
        """Over these columns. All bands share one pass over the factor, and a scan of its sides' extremes."""
        b, axis, side = self._b, factor.axes[-1], self._side
        assert axis is not None
        x = b.cast(self._strip.get(factor.whole_along(-1)), total.type)
        count, rest = divmod(x.shape[axis], side)

        def cut(x: Node, along: slice) -> Node:
            return b.index(x, *[slice(None)] * axis, along)

        sides = b.reshape(cut(x, slice(count * side)), (*x.shape[:axis], count, side, *x.shape[axis + 1 :]))
        extremes = b.reduce(op, sides, [axis + 1])
        if rest:
            extremes = b.concatenate([extremes, _kept(b, op, cut(x, slice(-rest, None)), axis)], axis)
        inwards = cut(extremes, slice(None, None, 1 if self._comes_first else -1))
        (running,) = b.primitive(Scan(op, axis - len(x.shape), x.type), inwards)
        reach = -(-len(self._columns) // side)
        return cut(running, slice(reach - 1, reach))


def _kept(b: Builder, op: str, x: Node, axis: int) -> Node:
    """A reduction that keeps its axis."""
    return b.reshape(b.reduce(op, x, [axis % len(x.shape)]), with_extent(x.shape, axis, 1))
