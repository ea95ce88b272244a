"""How compiled code finds the words of a ledger, which `ledger_layout.py` lays out.

The routines that add to a ledger and round its sums are the same for all ledgers of one `Kind`. They get a
ledger's memory as their buffers, and its sizes as their first arguments.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from samebits.ir.builder import Builder
from samebits.ir.nodes import Buffer, Const, Program, Value
from samebits.ir.types import F32, F64, I32, I64, Type
from samebits.passes.core.facts import ArrayFacts, Facts
from samebits.passes.core.ledger_layout import PAGE_BITS, PLANES, Flag, Word, usual_words
from samebits.passes.core.routines import Routine, call
from samebits.passes.core.stages import WORK, Scratch


class Kind(NamedTuple):
    type: Type
    is_private: bool  # each worker has its own copy
    may_overflow: bool  # see `repeating.py`
    is_hashed: bool  # see `hashing.py`
    narrow_atomics: bool  # see `Facts`
    may_stall: bool


class Memory(NamedTuple):
    """`flags`, `words` and `doubles` are the same bytes."""

    flags: Scratch
    page_list: Scratch
    counts: Scratch
    words: Scratch
    doubles: Scratch

    @staticmethod
    def at(ledger: int, page_list: int, counts: int, kind: Kind) -> Memory:
        """Given the scratch words that point to each."""
        return Memory(
            Scratch("flags", I64, (None,), word=ledger, may_tear=True),
            Scratch("pages", I64, (None,), word=page_list),
            Scratch("counts", I64, (None,), word=counts, may_tear=True),
            Scratch("words", I64, (None,), word=ledger, exclusive=kind.is_private, may_tear=True),
            Scratch("doubles", F64, (None,), word=ledger, exclusive=kind.is_private),
        )


class Sizes(NamedTuple):
    plane: Value
    copies: Value
    nodes: Value
    counts: Value  # the index of the first


class Ledger:
    """One ledger, as the code that a builder is writing sees it."""

    def __init__(self, b: Builder, kind: Kind, memory: Memory, sizes: Sizes) -> None:
        self.b, self.kind, self.memory, self.sizes = b, kind, memory, sizes

    def call(self, routine: Routine, *args: Value) -> Value:
        return call(self.b, routine, self.memory[:3], (*self.sizes, *args))

    def flag(self, page: Value, which: Flag) -> Value:
        return self.b.op("add", self.b.op("add", self.b.op("mul", self._pages(), which), 1), page)

    def _pages(self) -> Value:
        """Those that have flags, which start at page -1."""
        return self.b.op("add", self.b.op("shr", self.sizes.plane, PAGE_BITS), 1)

    def bit_of(self, copy: Value) -> Value:
        one = Const.of(I64, 1)
        return self.b.op("shl", one, self.b.op("and", copy, 63)) if self.kind.is_private else one

    def start_of(self, copy: Value, plane: int = 0) -> Value:
        """This mirrors `dense_words`."""
        b = self.b
        flags = b.op("add", b.op("or", b.op("mul", self._pages(), len(Flag)), 7), 1)
        return b.op(
            "add", flags, b.op("mul", b.op("add", b.op("mul", copy, PLANES), plane), self.sizes.plane)
        )

    def high(self, copy: Value, cell: Value) -> Value:
        return self.b.op("add", self.start_of(copy), self.b.op("mul", cell, usual_words(self.kind.type)))

    def low(self, copy: Value, cell: Value) -> Value:
        if self.kind.type is F32:
            return self.b.op("add", self.start_of(copy, 1), cell)
        return self.b.op("add", self.high(copy, cell), 1)

    def link(self, copy: Value, cell: Value) -> Value:
        return self.b.op("add", self.start_of(copy, 2), cell)

    def tag(self, slot: Value) -> Value:
        return self.b.op("add", self.start_of(self.sizes.copies), slot)

    def start_of_limbs(self) -> Value:
        return self.start_of(self.sizes.copies, int(self.kind.is_hashed))

    def count(self, which: int) -> list[Value]:
        return [self.b.op("add", self.sizes.counts, which)]


def ledger_routine(
    write: Callable[..., Value | None], kind: Kind, types: Sequence[Type], *, is_rare: bool
) -> Routine:
    """The routine whose body `write` writes, given the ledger and arguments of these types."""
    b, sizes, args = Builder(), Sizes(*(Value(I64) for _ in Sizes._fields)), tuple(map(Value, types))
    result = write(Ledger(b, kind, Memory.at(0, 1, 2, kind), sizes), *args)
    switches = "".join(str(int(switch)) for switch in (*kind[1:], is_rare))
    name = "_".join([write.__name__.strip("_"), switches, *(type_.label for type_ in (kind.type, *types))])
    return Routine(name, (*sizes, *args), b.body, result, is_rare)


class SummedArray:
    """An argument that takes float adds. `number` is its place among those."""

    def __init__(self, buffer: Buffer, number: int, program: Program, facts: Facts) -> None:
        array = facts.arguments[program.parameters.index(buffer)]
        assert isinstance(array, ArrayFacts)
        self.buffer = buffer
        self.kind = Kind(
            buffer.type,
            facts.own_sums > 0,
            facts.repeats_phases,
            facts.hashed_sums[number],
            facts.narrow_atomics,
            facts.may_stall,
        )
        self.is_flat = facts.flat_sums[number]
        self._cell_type = I32 if facts.small_sums else I64  # in which vectors find cells faster
        self._own_copies = facts.own_sums
        self._known_extents = array.extents
        self.number = number
        self._first_word = first = WORK + 1 + len(Word) * number
        self._memory = Memory.at(first + Word.ADDRESS, first + Word.PAGE_LIST, WORK, self.kind)

    def word(self, b: Builder, word: Word) -> Value:
        return b.query("scratch_word", self._first_word + word)

    def ledger(self, b: Builder, counts_of: Callable[[Builder, Value], Value]) -> Ledger:
        """`counts_of` finds the counts of the ledger that has a given number."""
        plane, copies, nodes, owner = (
            self.word(b, w) for w in (Word.PLANE, Word.COPIES, Word.NODES, Word.OWNER)
        )
        return Ledger(b, self.kind, self._memory, Sizes(plane, copies, nodes, counts_of(b, owner)))

    def own_copy(self, b: Builder) -> Value:
        worker = b.query("worker")
        if not self._own_copies:
            return b.op("mod", worker, self.word(b, Word.COPIES))
        turn = b.op("mod", b.query("lane"), self._own_copies)
        return b.op("add", b.op("mul", worker, self._own_copies), turn)

    def shape(self, b: Builder) -> list[Value]:
        return [
            Const.of(I64, known) if known else b.extent(self.buffer, axis)
            for axis, known in enumerate(self._known_extents)
        ]

    def known_strides(self) -> dict[int, int]:
        """In cells, for the last axis and for each that only axes of known extents follow."""
        strides, stride = {}, 1
        for axis in reversed(range(len(self._known_extents))):
            strides[axis] = stride
            if not (stride := stride * (self._known_extents[axis] or 0)):
                break
        return strides

    def cell(self, b: Builder, index: Sequence[Value]) -> Value:
        number: Value = Const.of(narrow := self._cell_type, 0)
        for position, extent in zip(index, self.shape(b), strict=True):
            number = b.op("add", b.op("mul", number, b.cast(extent, narrow)), b.cast(position, narrow))
        return number
