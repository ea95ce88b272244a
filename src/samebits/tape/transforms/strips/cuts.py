"""Choose where to cut a chain. No choice changes a bit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from math import prod
from typing import NamedTuple

from samebits.backends.capabilities import SIMD_WORKERS, SIMT_GROUPS
from samebits.ir.tiles import BLOCK
from samebits.precedents import chosen, current, is_rehearsal, varies, varying_part
from samebits.tape.fusion.options import Options
from samebits.tape.ir import nodes
from samebits.tape.ir.nodes import Node
from samebits.tape.transforms.strips.axes import is_product, operands_of, order_of
from samebits.tape.transforms.strips.bands import Band, bands_of
from samebits.tape.transforms.strips.chains import Chain, Crossing, Steps, steps_of

_MOST_UNROLLED = 8  # strips
_SHORTEST_SIDE = 128  # of a strip's matrices
# Of a temporary between two products. With more, a GPU would have too few chains to follow at a time.
_SHARES = {SIMD_WORKERS: 8, SIMT_GROUPS: 4}
_FEWEST_BANDS, _MOST_BANDS, _AMPLE_SIDE = 4, 8, 512
# What repays the kernels of bands: the temporary's size in the smallest strips, and the share that is hidden.
_LEAST_BANDED, _LEAST_HIDDEN = 8, 0.2


class Cut(NamedTuple):
    """Each strip takes so many of the units."""

    crossing: Crossing
    taken: int

    @property
    def strips(self) -> int:
        return -(-self.crossing.units // self.taken)


class Run(NamedTuple):
    """Equal strips of rows, in units."""

    start: int
    taken: int
    strips: int
    band: Band | None


class Cuts(NamedTuple):
    """The strips of the `outer` cuts are independent. If there are `runs`, each is cut again along its rows.

    The crossings are those of the outer cuts, then that of the rows, and with bands that of the columns.
    """

    chain: Chain
    crossings: list[Crossing]
    steps: Steps
    outer: list[Cut]
    runs: list[Run]
    most_unrolled: int  # of the turns of each loop


class Cutter:
    def __init__(self, chain: Chain, listed: Sequence[Node], users: Counter[Node], options: Options) -> None:
        self._chain, self._options = chain, options
        self._steps_for = partial(steps_of, chain, listed=listed, users=users)
        self._temporary = temporary = chain.members[0]
        self._crossings = {at: each for at in range(-len(temporary.shape), 0) if (each := chain.crossing(at))}
        self._cuttable = {at: each for at, each in self._crossings.items() if chain.can_cut(each)}
        self._free = {at: each for at, each in self._cuttable.items() if not each.folds}
        sides = (at for found in (self._free, self._cuttable) for at in (-2, -1) if at in found)
        self._rows = next(sides, None)
        self._ends_in_memory = _ends_in_memory(chain, options)
        # A block of 16-bit products is added at once, so no strip may end inside one.
        self._has_blocks = any(is_product(node) and order_of(node) == "blocks" for node in chain.members)
        self._grain = max(_SHORTEST_SIDE, BLOCK if self._has_blocks else 1)
        self._readers = sum(map(is_product, chain.members[1:])) if is_product(temporary) else 0
        # If several products read it, a strip has about two arrays of its size at a time.
        self._shares = _SHARES[options.capabilities.execution] * min(self._readers, 2) or 1

    def cuts(self) -> Cuts | None:
        size, wanted = self._temporary.size, self._wanted()
        if size < 2 * wanted:
            return None
        rows = self._rows
        inner, bands = self._bands(rows) if rows and not current() else ([], [])
        if bands:
            widest = max(len(band.rows) * len(band.columns) for band in bands)
            size = size * widest // prod(crossing.units for crossing in inner)

        outer = list[Cut]()
        for axis, crossing in self._free.items():
            most = (
                crossing.units if axis < -2 else 0 if bands else self._temporary.shape[axis] // _SHORTEST_SIDE
            )
            if (strips := min(size // wanted, crossing.units, most)) > 1:
                outer.append(cut := Cut(crossing, -(-crossing.units // strips)))
                size = size // crossing.units * cut.taken

        runs = [run for band in bands for run in _runs(band.rows, size // wanted, self._grain, band)]
        if rows and rows not in self._free and not bands and size >= 2 * wanted:
            inner = [self._cuttable[rows]] if self._cuttable[rows].units > self._grain else []
            runs = [run for each in inner for run in _runs(range(each.units), size // wanted, self._grain)]
        crossings = [*(cut.crossing for cut in outer), *inner]
        steps = self._steps_for(crossings, is_banded=bool(bands)) if crossings else None
        count = prod(cut.strips for cut in outer) * max(sum(run.strips for run in runs), 1)
        most = count if count <= _MOST_UNROLLED and self._ends_in_memory else 1
        return Cuts(self._chain, crossings, steps, outer, runs, most) if steps else None

    def cuts_at_any_size(self) -> Cuts | None:
        """Loops over strips of rows, which run the same kernels whether they have one turn or many."""
        rows = self._cuttable.get(self._rows or 0)
        if not (rows and (steps := self._steps_for([rows], is_banded=False))):
            return None
        whole, grain = range(rows.units), max(self._grain // 2, BLOCK)
        if not chosen("rows vary", varies(rows.units)):
            runs = _runs(whole, max(self._shares, rows.units // _AMPLE_SIDE), grain)
        elif is_rehearsal():  # It never runs. Its second loop stands for the remainder.
            taken = varying_part(rows.units)
            runs = [Run(start, taken, 2, None) for start in (0, taken)]
        else:
            runs = _runs(whole, self._temporary.size // self._wanted(), grain)
        return Cuts(self._chain, [rows], steps, [], runs, 0)

    def _wanted(self) -> int:
        """A strip's size."""
        temporary, options = self._temporary, self._options
        whole = (n for at, n in enumerate(temporary.shape, -len(temporary.shape)) if at not in self._free)
        return options.strip_size(temporary.type, max(whole, default=1), most=temporary.size // self._shares)

    def _bands(self, rows: int) -> tuple[list[Crossing], list[Band]]:
        """With the crossings of their rows and columns. There are none unless they repay their kernels."""
        temporary, options = self._temporary, self._options
        pair = [each for axis in (rows, -3 - rows) if (each := self._crossings.get(axis))]
        is_ample = temporary.size >= _LEAST_BANDED * options.strip_size(temporary.type, 1, most=0)
        if len(pair) == 2 and is_ample and self._ends_in_memory:
            height, width = (crossing.units for crossing in pair)
            steps = self._steps_for(pair, is_banded=True)
            bands = bands_of(self._chain, pair, steps, self._side(height)) if steps else None
            shown = sum(len(band.rows) * len(band.columns) for band in bands or ())
            if bands and shown <= (1 - _LEAST_HIDDEN) * height * width:
                return pair, bands
        return [], []

    def _side(self, height: int) -> int:
        """A band's. Thin ones spare more work, and wide ones more kernels, which tensor cores soon finish."""
        thin, wide = (1 << ((height - 1) // count).bit_length() for count in (_MOST_BANDS, _FEWEST_BANDS))
        may_be_wide = self._has_blocks or self._readers < 2
        return max(thin, min(wide, _AMPLE_SIDE) * may_be_wide, self._grain)


def _runs(rows: range, strips: int, grain: int, band: Band | None = None) -> list[Run]:
    """About so many strips. They cannot overlap, since a resumed product would take some links twice."""
    taken = max(len(rows) // strips // grain, 1) * grain if strips > 1 else len(rows)
    count, rest = divmod(len(rows), taken)
    if count and rest == 1:  # whose axis would vanish, and so take other kernels
        count, rest = count - 1, rest + taken
    runs = Run(rows.start, taken, count, band), Run(rows.stop - rest, rest, 1, band)
    return [run for run in runs if run.taken and run.strips]


def _ends_in_memory(chain: Chain, options: Options) -> bool:
    """If not, results might be computed where they are read, which would keep all unrolled strips alive."""
    members, settled = set(chain.members), set[Node]()
    for node in chain.members:
        is_long = isinstance(node, nodes.Reduce) and not options.folds_in_thread(node)
        follows = settled.issuperset(members.intersection(operands_of(node)))
        if not chain.is_large(node) and (is_product(node) or is_long or follows):
            settled.add(node)
    return settled.issuperset(chain.results)
