"""The stage that rounds a ledger's sums into its array, and leaves the ledger all zeros.

It has a lane for each cell of each listed page. The lane gathers the cell's own value and the doubles of all
copies into two doubles, whose addition is the only rounding. If they cannot hold all that, or the cell has
outliers, a routine adds it up in integer limbs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache

from samebits.ir import nodes
from samebits.ir.builder import Builder, SsaVariable
from samebits.ir.nodes import Buffer, Const, Scope, Space, Value
from samebits.ir.types import F32, F64, I64, U64
from samebits.passes.core.ledger_layout import PAGE, Flag, limbs_of, usual_words
from samebits.passes.core.lowered import product, unflatten, within
from samebits.passes.core.routines import Routine
from samebits.passes.core.stages import Stage
from samebits.passes.grid import limbs
from samebits.passes.grid.hashing import take_cell
from samebits.passes.grid.ledgers import Kind, Ledger, SummedArray, ledger_routine
from samebits.passes.grid.outliers import take_outliers
from samebits.passes.grid.repeating import has_overflowed, is_due


def settling(array: SummedArray, lanes: int, counts_of: Callable[[Builder, Value, Value], Value]) -> Stage:
    """Its argument is the turn, for which `counts_of` finds the counts of a ledger."""
    b, turn = Builder(), Value(I64)
    _Chunk(array, array.ledger(b, lambda b, number: counts_of(b, turn, number)), lanes).settle()
    return Stage(b.finish(), is_helper=True, argument=turn, lanes=lanes)


class _Chunk:
    """The neighbouring cells that one helper thread settles."""

    def __init__(self, array: SummedArray, ledger: Ledger, lanes: int) -> None:
        b, flags = ledger.b, ledger.memory.flags
        self._array, self._ledger, self._b, self._lanes = array, ledger, b, lanes
        listed, chunk = (b.op(op, b.query("global_id"), PAGE // lanes) for op in ("floordiv", "mod"))
        page = b.load(ledger.memory.page_list, [listed])
        self._first = b.op("add", b.op("mul", page, PAGE), b.op("mul", chunk, lanes))
        self._lane = within(b, b.query("lane"), 0, lanes - 1) if lanes > 1 else Const.of(I64, 0)
        self._cell = b.op("add", self._first, self._lane)
        # Only a CPU has private copies, and there one worker takes a page's chunks in order.
        self._copy_bits = {
            which: b.load(flags, [ledger.flag(page, which)]) if ledger.kind.is_private else Const.of(I64, -1)
            for which in Flag
        }
        with b.when(b.op("eq", chunk, PAGE // lanes - 1)):
            for which in self._copy_bits:
                b.store(flags, [ledger.flag(page, which)], 0)

    def settle(self) -> None:
        b, array, ledger, cell = self._b, self._array, self._ledger, self._cell
        memory, type_, shape = ledger.memory, array.buffer.type, array.shape(b)
        target = take_cell(ledger, cell) if ledger.kind.is_hashed else cell
        # The last axis of a flat array reaches all its cells, with no division.
        flat_index: list[Value] = [*(Const.of(I64, 0) for _ in shape[1:]), target]
        index = flat_index if array.is_flat else unflatten(b, b.op("max", target, 0), shape)
        own = b.variable(Const.of(F64, 0.0))
        with b.when(b.op("lt", b.cast(target, U64), b.cast(product(b, shape), U64)), expected=True):
            b.write(own, b.cast(b.load(array.buffer, index), F64))
        high, low = b.variable(b.read(own)), b.variable(Const.of(F64, 0.0))
        used, deep, lost = (b.variable(Const.of(I64, 0)) for _ in range(3))

        def note(bits: SsaVariable, word: Value) -> Value:
            b.write(bits, b.op("or", b.read(bits), b.bitcast(word, I64)))
            return word

        def absorb(into: SsaVariable, term: Value) -> Value:
            total, error = limbs.two_sum(b, b.read(into), term)
            b.write(into, total)
            return error

        with self._each_copy(high, low, used, deep, lost) as copy:
            note(
                lost, absorb(low, absorb(high, note(used, b.load(memory.doubles, [ledger.high(copy, cell)]))))
            )
            if type_ is F64:
                note(lost, absorb(low, b.load(memory.doubles, [ledger.low(copy, cell)])))
            with self._if_marked(copy, Flag.DEEP):
                if type_ is F32:
                    note(lost, absorb(low, note(deep, b.load(memory.doubles, [ledger.low(copy, cell)]))))
                note(lost, b.load(memory.words, [ledger.link(copy, cell)]))
        is_used = b.op("ne", b.read(used), 0)
        with b.unless(self._in_any_lane(is_used)):
            b.leave()
        total = b.variable(b.cast(limbs.pair_sum(b, b.read(high), b.read(low), type_), type_))
        with b.unless(b.op("or", b.op("eq", b.read(lost), 0), b.op("not", is_used)), expected=True):
            b.write(total, ledger.call(_summing_limbs(ledger.kind), cell, b.read(own)))
        self._clear(self._in_any_lane(b.op("ne", b.read(deep), 0)))
        if ledger.kind.may_overflow:
            is_whole = b.op("and", is_due(ledger, cell), b.op("not", has_overflowed(ledger)))
            is_used = b.op("and", is_used, is_whole)
        with b.when(is_used):
            b.store(array.buffer, index, b.read(total))

    def _clear(self, is_deep: Value) -> None:
        b, ledger = self._b, self._ledger
        with self._each_copy() as copy:
            start = b.op("add", ledger.high(copy, self._first), self._lane)
            for vector in range(usual_words(ledger.kind.type)):
                b.store(ledger.memory.words, [b.op("add", start, vector * self._lanes)], 0)
            with (
                b.when(is_deep),
                self._if_marked(copy, Flag.DEEP),
            ):  # or untouched memory would become resident
                b.store(ledger.memory.words, [ledger.low(copy, self._cell)], 0)

    @contextmanager
    def _each_copy(self, *carried: SsaVariable) -> Iterator[Value]:
        with (
            self._b.count(0, self._ledger.sizes.copies, 1, *carried) as copy,
            self._if_marked(copy, Flag.TOUCHED),
        ):
            yield copy

    def _if_marked(self, copy: Value, which: Flag) -> AbstractContextManager[None]:
        b = self._b
        return b.when(b.op("ne", b.op("and", self._copy_bits[which], self._ledger.bit_of(copy)), 0))

    def _in_any_lane(self, condition: Value) -> Value:
        b = self._b
        return (
            condition
            if self._lanes == 1
            else b.op("ne", b.collective(Scope.SUBGROUP, "ballot", condition), 0)
        )


@cache
def _summing_limbs(kind: Kind) -> Routine:
    return ledger_routine(_sum_in_limbs, kind, (I64, F64), is_rare=True)


def _sum_in_limbs(ledger: Ledger, cell: Value, own: Value) -> Value:
    """The rounded sum of `own` and all that the cell took. It empties the cell's outliers."""
    b, type_, room = ledger.b, ledger.kind.type, limbs_of(F64).stop + 3
    digits = Buffer("digits", I64, (room,), Space.LOCAL)
    b.add(nodes.Declare(digits))
    first, last = b.variable(Const.of(I64, room)), b.variable(Const.of(I64, 0))
    special = b.variable(Const.of(F64, 0.0))  # the sum of the infinities and NaNs

    def include(limb: Value, word: Value) -> None:
        """In halves, since whole words could wrap."""
        above = b.op("add", limb, 1)
        for at, half in ((limb, b.op("and", word, 0xFFFFFFFF)), (above, b.op("shr", word, 32))):
            b.store(digits, [at], b.op("add", b.load(digits, [at]), half))
        b.write(first, b.op("min", b.read(first), limb))
        b.write(last, b.op("max", b.read(last), above))

    def include_double(term: Value) -> None:
        with b.when(b.op("ne", term, 0.0)):
            b.write(special, b.op("add", b.read(special), b.op("select", b.op("isfinite", term), 0.0, term)))
            limb, parts = limbs.split(b, term)
            for offset, part in enumerate(parts):
                include(b.op("add", limb, offset), part)

    include_double(own)
    with b.count(0, ledger.sizes.copies, 1, first, last, special) as copy:
        for place in (ledger.high, ledger.low):
            include_double(b.load(ledger.memory.doubles, [place(copy, cell)]))
        take_outliers(ledger, copy, cell, include, first, last)
    total = limbs.rounded_sum(b, b.read(first), b.read(last), lambda limb: b.load(digits, [limb]), type_)
    odd = b.apply("canonical", (b.cast(b.read(special), type_),), type_)
    return b.op("select", b.op("eq", b.read(special), 0.0), total, odd)
