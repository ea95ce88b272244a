"""The runtime's side of a launch in stages: how much memory it needs, and its scratch words."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import combinations
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from samebits.backends.protocol import ArrayLayout, Layout
from samebits.backends.script import address_in
from samebits.errors import LaunchError
from samebits.ir.nodes import Buffer, Program
from samebits.ir.types import I32
from samebits.passes.core import ledger_layout
from samebits.passes.core.facts import Facts
from samebits.passes.core.ledger_layout import NODE_WORDS, Word
from samebits.passes.grid import running_sums
from samebits.passes.kernel_traits import traits_of
from samebits.source import caller_span

# Up to this size a ledger has a table of every limb, however few the updates.
_SMALL_TABLE_BYTES = 1 << 25
# A word takes 256 adds to wrap, and an add reaches two. So at most this many make one more node by a carry.
_ADDS_PER_CARRY = 64


def scratch_word_count(program: Program) -> int:
    traits = traits_of(program)
    return 1 + len(Word) * len(traits.summed) if traits.has_stages else 0


class _Summed(NamedTuple):
    buffer: Buffer
    position: int
    layout: ArrayLayout

    @property
    def cells(self) -> int:
        return prod(self.layout.shape)


class _Place(NamedTuple):
    """A ledger's scratch words, with offsets for addresses."""

    ledger: int
    page_list: int
    owner: int
    plane: int
    copies: int
    nodes: int


class Ledgers:
    """Where the exact sums of a launch's arrays are kept. Page lists go in memory that need not be zero."""

    def __init__(self, program: Program, layouts: Sequence[Layout], threads: int) -> None:
        self._program, self._threads = program, threads
        self._arrays: list[_Summed] = []
        for buffer in traits_of(program).summed:
            position = program.parameters.index(buffer)
            layout = layouts[position]
            assert isinstance(layout, ArrayLayout)
            self._arrays.append(_Summed(buffer, position, layout))
        self.most_cells = max((array.cells for array in self._arrays), default=0)
        self.usual_bytes = sum(8 * ledger_layout.usual_words(a.buffer.type) * a.cells for a in self._arrays)
        self.nbytes = self.dense_bytes = self.list_bytes = 0
        self._places: list[_Place] = []

    def with_facts(self, facts: Facts) -> Facts:
        flat = tuple(_is_flat(array) for array in self._arrays)
        return facts._replace(small_sums=0 < self.most_cells <= I32.highest, flat_sums=flat)

    def most_updates(self, arrays: Sequence[_Summed] | None = None) -> float:
        """Between two grid syncs, to some of the arrays or to all. It is infinite if that is not known."""
        adds = traits_of(self._program).most_adds(self._program)
        return self._threads * sum(adds[array.buffer] for array in arrays or self._arrays)

    def lay_out(self, copies_for: Callable[[int], int], *, pays_on_touch: bool) -> None:
        """`pays_on_touch` says that the device reserves addresses freely, and backs only those in use."""
        for number, array in enumerate(self._arrays):
            copies, plane = copies_for(array.cells), ledger_layout.plane_words(array.cells)
            table_words = copies * plane * len(ledger_layout.limbs_of(array.buffer.type))
            nodes = self._nodes_for(array, table_words, pays_on_touch)
            self._places.append(_Place(self.nbytes, self.list_bytes, number, plane, copies, nodes))
            dense_bytes = 8 * ledger_layout.dense_words(array.cells, copies)
            self.nbytes += dense_bytes + 64 * -(-(nodes * NODE_WORDS or table_words) // 8)
            self.dense_bytes += dense_bytes
            self.list_bytes += 8 * ledger_layout.page_count(array.cells)

    def _nodes_for(self, array: _Summed, table_words: int, pays_on_touch: bool) -> int:
        """The most that its outliers can need, or none if a table of all limbs is no larger."""
        if 8 * table_words <= _SMALL_TABLE_BYTES:
            return 0
        # Arrays that are alike may turn out to be one, and then share the first one's ledger.
        updates = self.most_updates([other for other in self._arrays if _are_alike(array, other)])
        if table_words <= NODE_WORDS * (self._threads if updates == inf and pays_on_touch else updates):
            return 0
        # A running sum may come in more parts than it had terms.
        held = running_sums.MOST_CELLS * table_words // array.cells
        return int(min(updates * (1 + 1 / _ADDS_PER_CARRY) + held, table_words))

    def words(self, zeros: int, lists: int, values: Sequence[Any]) -> list[int]:
        words: list[int] = []
        for owner in self._owners(values):
            ledger, page_list, *rest = self._places[owner]
            words += zeros + ledger, lists + page_list, *rest
        return words

    def _owners(self, values: Sequence[Any]) -> list[int]:
        """Whose ledger each array uses: a cell must have only one, or it would be rounded twice."""
        owners = list(range(len(self._arrays)))
        for (first, one), (second, other) in combinations(enumerate(self._arrays), 2):
            distance = address_in(values[other.position]) - address_in(values[one.position])
            if distance == 0 and _are_alike(one, other):
                owners[second] = owners[first]
            elif abs(distance) <= _reach(one) + _reach(other) and np.shares_memory(
                _phantom(one, 0), _phantom(other, distance)
            ):
                names = f"`{one.buffer.name}` and `{other.buffer.name}`"
                why = f"{names} both take float atomic adds, and overlap in part"
                raise LaunchError(
                    why, caller_span(), "pass the whole array once, and add the offsets in the kernel"
                )
        return owners


def _are_alike(one: _Summed, other: _Summed) -> bool:
    return (one.buffer.type, one.layout) == (other.buffer.type, other.layout)


def _is_flat(array: _Summed) -> bool:
    shape, strides, size = array.layout.shape, array.layout.strides, array.buffer.type.size
    steps = (size * prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return strides[-1:] == (size,) and all(
        extent == 1 or stride == step for extent, stride, step in zip(shape, strides, steps, strict=True)
    )


def _reach(array: _Summed) -> int:
    return sum(abs(stride) * extent for extent, stride in zip(*array.layout[:2], strict=True)) + 8


_ORIGIN = np.empty(8, np.uint8)


def _phantom(array: _Summed, offset: int) -> np.ndarray:
    """A view with the array's layout that must never be read."""
    size = array.buffer.type.size
    start = as_strided(_ORIGIN, (2, size), (offset, 1))[1]
    return as_strided(start, (*array.layout.shape, size), (*array.layout.strides, 1))
