"""The runtime's side of a launch in stages: how much memory it needs, and its scratch words."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import combinations
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from samebits.backends.llvm.code import Pointer
from samebits.backends.llvm.machine import Array
from samebits.backends.protocol import ArrayLayout, Layout
from samebits.backends.script import address_in
from samebits.errors import LaunchError
from samebits.ir.nodes import Buffer, Program
from samebits.ir.types import I32
from samebits.passes.exact_sums import PAGE, WORDS_PER_LEDGER, ledger_words, limbs_per_add
from samebits.passes.stages import Schedule, Scratch
from samebits.passes.survey import survey_of
from samebits.source import caller_span


def scratch_word_count(program: Program) -> int:
    survey = survey_of(program)
    return 1 + WORDS_PER_LEDGER * len(survey.summed) if survey.has_stages else 0


def scratch_array(buffer: Scratch, pointer: Pointer) -> Array:
    return Array(pointer, (buffer.type.size,), buffer.type.size, buffer.small)


class WorkSize(NamedTuple):
    zeroed_bytes: int = 0
    fixed_bytes: int = 0
    bytes_per_thread: int = 0

    @staticmethod
    def of(schedule: Schedule) -> WorkSize:
        return WorkSize(schedule.zeroed_bytes, schedule.fixed_bytes, schedule.bytes_per_thread)

    def for_threads(self, threads: int) -> int:
        return self.fixed_bytes + self.bytes_per_thread * (-(-threads // 64) * 64)


class _Summed(NamedTuple):
    buffer: Buffer
    position: int
    layout: ArrayLayout


class Ledgers:
    """Where the exact sums of a launch's arrays are kept. Page lists go in memory that need not be zero."""

    def __init__(self, program: Program, layouts: Sequence[Layout]) -> None:
        self._arrays: list[_Summed] = []
        for buffer in survey_of(program).summed:
            position = program.parameters.index(buffer)
            layout = layouts[position]
            assert isinstance(layout, ArrayLayout)
            self._arrays.append(_Summed(buffer, position, layout))
        self.most_cells = max((prod(array.layout.shape) for array in self._arrays), default=0)
        self.home_bytes = sum(8 * limbs_per_add(a.buffer.type) * prod(a.layout.shape) for a in self._arrays)
        self.nbytes = self.list_bytes = 0
        self.are_small = bool(self._arrays)
        self._places: list[tuple[int, int, int]] = []

    def lay_out(self, copies_for: Callable[[int], int]) -> None:
        for buffer, _, layout in self._arrays:
            cells = prod(layout.shape)
            self._places.append((self.nbytes, self.list_bytes, copies_for(cells)))
            nbytes = 8 * ledger_words(buffer.type, cells, copies_for(cells))
            self.are_small &= nbytes <= I32.highest
            self.nbytes += nbytes
            self.list_bytes += 8 * -(-cells // PAGE)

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
            if distance == 0 and (one.buffer.type, one.layout) == (other.buffer.type, other.layout):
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


def _reach(array: _Summed) -> int:
    return sum(abs(stride) * extent for extent, stride in zip(*array.layout[:2], strict=True)) + 8


_ORIGIN = np.empty(8, np.uint8)


def _phantom(array: _Summed, offset: int) -> np.ndarray:
    """A view with the array's layout that must never be read."""
    size = array.buffer.type.size
    start = as_strided(_ORIGIN, (2, size), (offset, 1))[1]
    return as_strided(start, (*array.layout.shape, size), (*array.layout.strides, 1))
