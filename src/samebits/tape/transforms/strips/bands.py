"""Leave out the columns that a mask of positions hides from a whole band of rows.

    p = softmax(where(j <= i, q @ k.T, -inf)); y = p @ v    ->    y[:256] needs only k[:256] and v[:256]

Along a row, the hidden elements of a node are all equal, so one of them stands for the rest. A greatest or a
least takes it in once. A sum or a product needs it to be a zero or a NaN, whose effect `hidden.py` writes.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from samebits.ir.nodes import Const
from samebits.tape.ir import nodes
from samebits.tape.transforms.strips.axes import shape_of
from samebits.tape.transforms.strips.chains import Chain, Crossing, Part, Steps, part_of
from samebits.tape.transforms.strips.facts import Facts, compares_integers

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
    has_sums = any(isinstance(node, nodes.Reduce) and node.op == "add" for node in columns.folds)

    def band(own: range) -> Band:
        def between(start: int, stop: int) -> range:
            return range(start * side, min(stop * side, columns.units))

        def is_hidden(start: int, stop: int) -> bool:
            facts = Facts(steps, crossings, own, between(start, stop))
            return all(_can_spare(part, steps[part], facts) for part in folds)

        count = -(-columns.units // side)
        stop = bisect_left(range(count), True, 1, key=lambda at: is_hidden(at, count))
        start = bisect_left(range(1, stop), True, key=lambda at: not is_hidden(0, at))
        start = _aligned(start, stop) if has_sums else start
        others = filter(None, (between(0, start), between(stop, count)))
        hidden = [(each, Facts(steps, crossings, own, each)) for each in others]
        return Band(own, between(start, stop), side, hidden)

    bands = [band(range(top, min(top + side, rows.units))) for top in range(0, rows.units, side)]
    return bands if all(_can_resume(chain, steps[part], bands) for part in folds[: len(rows.folds)]) else None


def _can_resume(chain: Chain, factors: Sequence[Part], bands: Sequence[Band]) -> bool:
    """Whether a product down the rows has one zero in all its hidden links, and those at its chains' ends."""
    zeros = hidden_constants(factors, bands)
    spans = pairwise(band.columns for band in bands)
    goes_right = all(upper.start <= lower.start and upper.stop <= lower.stop for upper, lower in spans)
    is_known = factors[1 - hidden_factor(factors)].node not in chain.members
    return goes_right and is_known and len(zeros) == 1 and None not in zeros


def hidden_constants(factors: Sequence[Part], bands: Sequence[Band]) -> set[Const | None]:
    return {facts.of(factors[hidden_factor(factors)]).only for band in bands for _, facts in band.hidden}


def _aligned(start: int, stop: int) -> int:
    """The nearest start from which the tree of a sum pairs the same neighbours as it does from 0."""
    level = (start ^ stop - 1).bit_length()
    if not level:
        return start
    middle = stop - 1 >> level - 1 << level - 1  # where the root of their subtree parts them
    return middle - (1 << (max(middle - start, stop - middle) - 1).bit_length())


def hidden_factor(sources: Sequence[Part]) -> int:
    """The position of the first that has both rows and columns."""
    return int(None in sources[0].axes[-2:])


def _can_spare(fold: Part, sources: Sequence[Part], facts: Facts) -> bool:
    node = fold.node
    if isinstance(node, nodes.Reduce):
        fact = facts.of(sources[0])
        return fact.is_uniform if node.op in _IDEMPOTENT else node.op == "add" and fact.vanishes
    at = hidden_factor(sources)
    is_pair = None not in sources[at].axes[-2:] and None in sources[1 - at].axes[-2:]
    return is_pair and node.type.is_float and facts.of(sources[at]).vanishes
