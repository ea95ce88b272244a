"""The runtime's side of a launch in stages: how much memory it needs, and its scratch words."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from samebits.backends.protocol import ArrayLayout, Layout
from samebits.backends.script import address_in
from samebits.errors import LaunchError
from samebits.ir.nodes import Buffer, Program
from samebits.ir.types import I32, I64, U32, Type
from samebits.locking import cached_property
from samebits.passes.core import ledger_layout
from samebits.passes.core.facts import Facts
from samebits.passes.core.ledger_layout import NODE_WORDS, Word
from samebits.passes.grid import repeating, running_sums
from samebits.passes.grid.add_counts import most_adds
from samebits.passes.kernel_traits import traits_of
from samebits.precedents import chosen, current, wanted
from samebits.source import caller_span

# A ledger may take this much for its outliers, however few its cells and updates.
_SMALL_ROOM_BYTES = 1 << 25
_GAIN_PER_CHECKPOINT = 4  # in bytes; a checkpoint also takes time in every phase
# A word takes 256 adds to wrap, and an add reaches two. So at most this many make one more node by a carry.
_ADDS_PER_CARRY = 64
# An add to a hash table is several times slower. With so few, they all cost about one pass over the array.
_LEAST_HASHED_CELLS, _CELLS_PER_HASHED_ADD = 1 << 20, 32
_SLOTS_PER_ADD = 2


def scratch_word_count(program: Program) -> int:
    traits = traits_of(program)
    return 2 + len(Word) * len(traits.summed) if traits.has_stages else 0  # the last is for a checkpoint


class _Summed(NamedTuple):
    buffer: Buffer
    position: int
    layout: ArrayLayout
    slots: int = 0  # if its ledger is hashed

    @property
    def size(self) -> int:
        return prod(self.layout.shape)

    @property
    def cells(self) -> int:
        """Of its ledger."""
        return self.slots or self.size


class _Room(NamedTuple):
    """For a ledger's outliers."""

    nodes: int
    words: int

    @staticmethod
    def of_nodes(nodes: int) -> _Room:
        return _Room(nodes, nodes * NODE_WORDS)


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

    def __init__(
        self, program: Program, layouts: Sequence[Layout], threads: int, *, narrow_atomics: bool = False
    ) -> None:
        self._program, self._layouts, self._threads = program, layouts, threads
        self._narrow_atomics = narrow_atomics
        # Tags and links are swapped whole.
        self._most_tag = U32.highest if narrow_atomics else I64.highest
        self._most_nodes = self._most_tag >> ledger_layout.LIMB_BITS
        self._arrays: list[_Summed] = []
        for buffer in traits_of(program).summed:
            position = program.parameters.index(buffer)
            layout = layouts[position]
            assert isinstance(layout, ArrayLayout)
            self._arrays.append(_Summed(buffer, position, layout))
        self._arrays = [array._replace(slots=self._slots_for(array)) for array in self._arrays]
        self.most_cells = max((array.cells for array in self._arrays), default=0)
        self.nbytes = self.dense_bytes = self._list_bytes = 0
        self._places: list[_Place] = []
        self._checkpoint_bytes: int | None = None  # if phases may be repeated

    def _slots_for(self, array: _Summed) -> int:
        name, is_large = (traits_of(self._program).digest, array.position), array.size >= _LEAST_HASHED_CELLS
        if not wanted(("large ledger", name), is_large, is_valid=array.size <= self._most_tag):
            return 0
        updates = max(self._updates_to_ledger(array), 1)
        is_sparse = updates * _CELLS_PER_HASHED_ADD <= array.size
        return (
            _SLOTS_PER_ADD * int(updates)
            if wanted(("hashed", name), is_sparse, is_valid=updates < inf)
            else 0
        )

    def with_facts(self, facts: Facts) -> Facts:
        return facts._replace(
            small_sums=0 < max((array.size for array in self._arrays), default=0) <= I32.highest,
            flat_sums=tuple(map(_is_flat, self._arrays)),
            hashed_sums=tuple(array.slots > 0 for array in self._arrays),
            repeats_phases=self._checkpoint_bytes is not None,
            narrow_atomics=self._narrow_atomics,
        )

    def usual_bytes(self, *types: Type) -> int:
        """Those that ordinary data touches in one copy of the ledgers of some types."""
        chosen = (array for array in self._arrays if array.buffer.type in types)
        return sum(8 * ledger_layout.usual_words(array.buffer.type) * array.cells for array in chosen)

    def work_bytes(self, own_bytes: int) -> int:
        """Of the memory that need not be zero: the stages' own, the page lists, and any checkpoint."""
        checkpoint = 0 if self._checkpoint_bytes is None else self._checkpoint_bytes + own_bytes
        return own_bytes + self._list_bytes + checkpoint

    def most_updates(self, arrays: Sequence[_Summed] | None = None) -> float:
        """Between two grid syncs, to some of the arrays or to all. It is infinite if that is not known."""
        return self._threads * sum(self._most_adds[array.buffer] for array in arrays or self._arrays)

    @cached_property
    def _most_adds(self) -> Mapping[Buffer, float]:
        """Counting again for each launch's shapes pays only where that may spare a large ledger."""
        program = self._program
        adds = traits_of(program).most_adds(program)
        if all(adds[array.buffer] < inf or array.size < _LEAST_HASHED_CELLS for array in self._arrays):
            return adds
        shapes = {
            parameter: layout.shape
            for parameter, layout in zip(program.parameters, self._layouts, strict=True)
            if isinstance(parameter, Buffer) and isinstance(layout, ArrayLayout)
        }
        return most_adds(program, shapes)

    def _updates_to_ledger(self, array: _Summed) -> float:
        """Arrays that are alike may turn out to be one, and then share the first one's ledger."""
        return self.most_updates([other for other in self._arrays if _are_alike(array, other)])

    def lay_out(self, copies_for: Callable[[int], int], *, pays_on_touch: bool) -> None:
        """`pays_on_touch` says that the device reserves addresses freely, and backs only those in use."""
        copies = [copies_for(array.cells) for array in self._arrays]
        rooms = [self._ample_room(*each, pays_on_touch) for each in zip(self._arrays, copies, strict=True)]
        if not pays_on_touch:
            rooms = self._rationed(rooms, copies)
        for number, (array, count, room) in enumerate(zip(self._arrays, copies, rooms, strict=True)):
            plane = ledger_layout.plane_words(array.cells)
            self._places.append(_Place(self.nbytes, self._list_bytes, number, plane, count, room.nodes))
            dense_bytes = 8 * ledger_layout.dense_words(array.cells, count, array.slots > 0)
            self.nbytes += dense_bytes + 64 * -(-room.words // 8)
            self.dense_bytes += dense_bytes
            self._list_bytes += 8 * ledger_layout.page_count(array.cells)

    def _rationed(self, ample: list[_Room], copies: list[int]) -> list[_Room]:
        """Less room, if phases can be repeated when that runs out, and their checkpoint is small."""
        rooms = []
        for array, count, room in zip(self._arrays, copies, ample, strict=True):
            # The cells of one key need no more than 68/128 of a node for each cell.
            nodes = max(
                3 * count * ledger_layout.plane_words(array.cells) // 4, _SMALL_ROOM_BYTES // 8 // NODE_WORDS
            )
            # A cell's slot, and so its key, would change from one run to the next.
            is_kept = array.slots or nodes > self._most_nodes or room.words <= (nodes + 1) * NODE_WORDS
            rooms.append(room if is_kept else _Room.of_nodes(nodes))
        gain = 8 * sum(old.words - new.words for old, new in zip(ample, rooms, strict=True))
        if not (self._arrays and (gain or current()) and repeating.can_repeat(self._program.body)):
            return ample
        checkpoint = 0
        for buffer in repeating.changed_arrays(self._program.body):
            layout = self._layouts[self._program.parameters.index(buffer)]
            assert isinstance(layout, ArrayLayout)
            checkpoint += prod(layout.shape) * buffer.type.size + 7 & -8
        if chosen(
            ("ample", traits_of(self._program).digest), _GAIN_PER_CHECKPOINT * checkpoint > gain or not gain
        ):
            return ample
        self._checkpoint_bytes = checkpoint
        return rooms

    def _ample_room(self, array: _Summed, copies: int, pays_on_touch: bool) -> _Room:
        """For the outliers of any data: nodes, unless a table of all limbs is no larger."""
        per_cell = copies * len(ledger_layout.limbs_of(array.buffer.type))
        table = _Room(0, per_cell * ledger_layout.plane_words(array.cells))
        if 8 * table.words <= _SMALL_ROOM_BYTES and not array.slots:
            return table
        updates = self._updates_to_ledger(array)
        if table.words <= NODE_WORDS * (self._threads if updates == inf and pays_on_touch else updates):
            return table
        # A running sum may come in more parts than it had terms.
        nodes = updates * (1 + 1 / _ADDS_PER_CARRY) + running_sums.MOST_CELLS * per_cell
        count = int(min(nodes, table.words))
        return _Room.of_nodes(count) if count <= self._most_nodes else table

    def words(self, zeros: int, lists: int, values: Sequence[Any]) -> list[int]:
        words: list[int] = []
        for owner in self._owners(values):
            ledger, page_list, *rest = self._places[owner]
            words += zeros + ledger, lists + page_list, *rest
        return [*words, lists + self._list_bytes]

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
