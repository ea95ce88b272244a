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
from samebits.passes.core.ledger_layout import PAGE, Window, limb_count, limbs_per_add
from samebits.passes.grid import running_sums
from samebits.passes.grid.exact_sums import WORDS_PER_LEDGER
from samebits.passes.kernel_traits import traits_of
from samebits.source import caller_span

# Up to this size a ledger has room for every limb, however few the updates.
_SMALL_LEDGER_BYTES = 1 << 25
# A word takes 256 adds to wrap, and an add reaches two. So at most this many make one more node by a carry.
_ADDS_PER_CARRY = 64


def scratch_word_count(program: Program) -> int:
    traits = traits_of(program)
    return 1 + WORDS_PER_LEDGER * len(traits.summed) if traits.has_stages else 0


class _Summed(NamedTuple):
    buffer: Buffer
    position: int
    layout: ArrayLayout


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
        self.most_cells = max((prod(array.layout.shape) for array in self._arrays), default=0)
        self.home_bytes = sum(8 * limbs_per_add(a.buffer.type) * prod(a.layout.shape) for a in self._arrays)
        self.nbytes = self.dense_bytes = self.list_bytes = 0
        self.are_small = bool(self._arrays)
        self.windows: tuple[Window, ...] = ()
        self._places: list[tuple[int, int, int]] = []

    def most_updates(self, arrays: Sequence[_Summed] | None = None) -> float:
        """Between two grid syncs, to some of the arrays or to all. It is infinite if that is not known."""
        adds = traits_of(self._program).most_adds(self._program)
        return self._threads * sum(adds[array.buffer] for array in arrays or self._arrays)

    def lay_out(self, copies_for: Callable[[int], int], *, pays_on_touch: bool) -> None:
        """`pays_on_touch` says that the device reserves addresses freely, and backs only those in use."""
        for array in self._arrays:
            cells = prod(array.layout.shape)
            window, nodes = self._window_for(array, cells, copies := copies_for(cells), pays_on_touch)
            dense_bytes = 8 * window.dense_words(cells, copies)
            nbytes = dense_bytes + 64 * -(-nodes * window.node_words // 8)
            self._places.append((self.nbytes, self.list_bytes, copies))
            self.windows += (window,)
            self.are_small &= nbytes <= I32.highest
            self.nbytes += nbytes
            self.dense_bytes += dense_bytes
            self.list_bytes += 8 * -(-cells // PAGE)

    def _window_for(self, array: _Summed, cells: int, copies: int, pays_on_touch: bool) -> tuple[Window, int]:
        """The widest that is no larger than the narrowest could get with its nodes, and the most nodes."""
        type_ = array.buffer.type
        choices = Window.choices(type_)
        sizes = [8 * window.dense_words(cells, copies) for window in choices]
        if sizes[0] <= _SMALL_LEDGER_BYTES:
            return choices[0], 0
        # Arrays that are alike may turn out to be one, and then share the first one's ledger.
        updates = self.most_updates([other for other in self._arrays if _are_alike(array, other)])
        expected = self._threads if updates == inf and pays_on_touch else updates
        budget = max(_SMALL_LEDGER_BYTES, sizes[-1] + 8 * choices[-1].node_words * expected)
        window = next(window for window, size in zip(choices, sizes, strict=True) if size <= budget)
        nodes_per_cell = copies * limb_count(type_)
        # A running sum may come in more parts than it had terms.
        nodes = updates * (1 + 1 / _ADDS_PER_CARRY) + running_sums.MOST_CELLS * nodes_per_cell
        return window, int(min(nodes, cells * nodes_per_cell)) if window.has_outliers else 0

    def words(self, zeros: int, lists: int, values: Sequence[Any]) -> list[int]:
        words: list[int] = []
        for owner in self._owners(values):
            ledger, page_list, copies = self._places[owner]
            words += zeros + ledger, lists + page_list, copies, owner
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


def _reach(array: _Summed) -> int:
    return sum(abs(stride) * extent for extent, stride in zip(*array.layout[:2], strict=True)) + 8


_ORIGIN = np.empty(8, np.uint8)


def _phantom(array: _Summed, offset: int) -> np.ndarray:
    """A view with the array's layout that must never be read."""
    size = array.buffer.type.size
    start = as_strided(_ORIGIN, (2, size), (offset, 1))[1]
    return as_strided(start, (*array.layout.shape, size), (*array.layout.strides, 1))
