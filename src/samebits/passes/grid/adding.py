"""The routines that add rows of floats to neighbouring cells of a ledger, and lose no bit.

A cell's high double takes the addend, its low double takes the error of that, and any error that is still
left is an outlier. The three depend on the order of the adds, but their sum does not. Being floats, the
doubles follow the size of each cell's own addends: outliers are rare until those span more than 50 binades.

A high double is +0 only until its cell takes an add, which so tells a sum of zero from no sum at all. The
first add to a page puts it on a list, and settling visits no others.

Without 64-bit atomics no double can be added to. Then every finite addend is an outlier, and the doubles only
note that the cell is used, and which infinities it has taken.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import islice
from math import inf
from typing import NamedTuple

from samebits.ir.builder import Builder
from samebits.ir.nodes import Const, Value
from samebits.ir.types import BOOL, F32, F64, I32, I64, U32, Type
from samebits.passes.core.ledger_layout import PAGE_BITS, Count, Flag, usual_words
from samebits.passes.core.routines import AddIfExact, Routine
from samebits.passes.grid.ledgers import Kind, Ledger, ledger_routine
from samebits.passes.grid.limbs import two_sum
from samebits.passes.grid.outliers import add_outlier

NO_CELL = -1  # whose page is never marked
# No launch is long enough to add up values below this until they overflow. Larger ones are outliers.
_LARGEST = 2.0**960


class _Add(NamedTuple):
    cell: Value
    addend: Value


class _Row(NamedTuple):
    first: Value
    addends: tuple[Value, ...]


class _Spill(NamedTuple):
    """What an add leaves to do, once the high double has taken it."""

    add: _Add
    error: Value
    low: Value  # what the low double held before it took the error


@cache
def adding(kind: Kind, cell_type: Type, widths: tuple[int, ...], *, is_rare: bool = False) -> Routine:
    """Its arguments are the copy, the hardware thread's index in its block, and then the rows.

    A row is its first cell or `NO_CELL`, and as many addends as its width.
    """

    def add(ledger: Ledger, copy: Value, thread: Value, *args: Value) -> None:
        remaining = iter(args)
        rows = [_Row(next(remaining), tuple(islice(remaining, width))) for width in widths]
        if kind.narrow_atomics:
            for row in rows:
                _add_as_integers(ledger, copy, *row)
        elif kind.is_private:
            for row in rows:
                (_add_one_by_one if is_rare else _add_as_vector)(ledger, copy, *row)
        else:
            _add_atomically(ledger, copy, thread, rows)

    types = (type_ for width in widths for type_ in (cell_type, *[kind.type] * width))
    return ledger_routine(add, kind, (I64, I32, *types), is_rare=is_rare)


def _add_as_vector(ledger: Ledger, copy: Value, first: Value, addends: tuple[Value, ...]) -> None:
    b, kind, cell = ledger.b, ledger.kind, ledger.b.cast(first, I64)

    def is_marked(offset: int, flag: Flag) -> Value:
        return _is_marked(ledger, copy, _page_of(ledger, b.op("add", cell, offset)), flag)

    def try_to_add(*firsts: Value) -> None:
        is_exact = Value(BOOL)
        b.add(AddIfExact(ledger.memory.doubles, firsts, usual_words(kind.type), addends, is_exact))
        with b.when(is_exact, expected=True):
            b.jump(done)

    with b.block() as done:
        with b.when(is_marked(0, Flag.TAKES_ROWS if len(addends) > 1 else Flag.TOUCHED), expected=True):
            try_to_add(ledger.high(copy, cell))
            if kind.type is F32:  # whose first try left the low doubles alone
                with b.when(b.op("and", is_marked(0, Flag.DEEP), is_marked(len(addends) - 1, Flag.DEEP))):
                    try_to_add(ledger.high(copy, cell), ledger.low(copy, cell))
        ledger.call(
            adding(kind, first.type, (len(addends),), is_rare=True), copy, Const.of(I32, 0), first, *addends
        )


def _add_one_by_one(ledger: Ledger, copy: Value, first: Value, addends: tuple[Value, ...]) -> None:
    b, cell = ledger.b, ledger.b.cast(first, I64)
    with b.when(b.op("ne", first, NO_CELL)):
        _mark(ledger, copy, page := _page_of(ledger, cell), Flag.TOUCHED)
        if len(addends) > 1:
            _mark(ledger, copy, b.op("add", page, 1), Flag.TOUCHED)
            _mark(ledger, copy, page, Flag.TAKES_ROWS)
        with b.count(0, len(addends), 1) as offset:
            add = _Add(b.op("add", cell, offset), b.cast(_pick(b, addends, offset), F64))
            _finish(ledger, copy, _spill(ledger, copy, add, _add_to_high(ledger, copy, add)))


def _add_as_integers(ledger: Ledger, copy: Value, first: Value, addends: tuple[Value, ...]) -> None:
    b, words, type_ = ledger.b, ledger.memory.words, ledger.kind.type
    with b.when(b.op("ne", first, NO_CELL)), b.count(0, len(addends), 1) as offset:
        cell, addend = b.op("add", b.cast(first, I64), offset), _pick(b, addends, offset)
        bits = b.bitcast(addend, type_.signed)
        high, magnitude = [ledger.high(copy, cell)], b.op("and", bits, type_.sign_bit - 1)
        with b.when(b.op("eq", b.load(words, high), 0)):  # a stale word only costs the atomic
            _mark(ledger, copy, _page_of(ledger, cell), Flag.TOUCHED)
            b.atomic("or", words, high, Const.of(F64, -0.0).bits)
        with b.unless(b.op("lt", magnitude, type_.infinity_bits), expected=True):  # a NaN counts as both
            for place, infinity in ((high, -inf), ([ledger.low(copy, cell)], inf)):
                with b.when(b.op("ne", bits, Const.of(type_, -infinity).bits)):
                    b.atomic("or", words, place, Const.of(F64, infinity).bits)
        with b.when(b.op("ne", magnitude, 0)):
            add_outlier(ledger, copy, cell, addend)


def _pick(b: Builder, values: Sequence[Value], number: Value) -> Value:
    picked = values[0]
    for position, value in enumerate(values[1:], 1):
        picked = b.op("select", b.op("eq", number, position), value, picked)
    return picked


def _add_atomically(ledger: Ledger, copy: Value, thread: Value, rows: Sequence[_Row]) -> None:
    """Each step is taken for all cells before the next, so that their atomics are on their way together."""
    b = ledger.b
    adds: list[_Add] = []
    olds: list[Value] = []
    for first, addends in rows:
        exists, row = b.op("ne", first, NO_CELL), []
        for step in range(len(addends)):
            # Neighbouring threads often add to one row. Starting at different cells, they do not queue.
            offset = b.cast(b.op("mod", b.cast(b.op("add", thread, step), U32), len(addends)), first.type)
            addend = b.op("select", exists, _pick(b, addends, offset), 0.0)
            row.append(_Add(b.cast(b.op("add", first, offset), I64), b.cast(addend, F64)))
        found = [b.variable(Const.of(F64, 1.0)) for _ in row]  # adding nothing to this leaves nothing to do
        with b.when(exists, expected=True):
            for add, old in zip(row, found, strict=True):
                b.write(old, _add_to_high(ledger, copy, add))
        adds += row
        olds += map(b.read, found)
    for spill in [_spill(ledger, copy, add, old) for add, old in zip(adds, olds, strict=True)]:
        _finish(ledger, copy, spill)


def _term(ledger: Ledger, addend: Value) -> Value:
    """What the high double takes. A zero is added as -0, which leaves a sum of -0 as it is."""
    b = ledger.b
    return b.op("neg", b.op("sub", 0.0, b.op("select", _is_huge(ledger, addend), 0.0, addend)))


def _add_to_high(ledger: Ledger, copy: Value, add: _Add) -> Value:
    return ledger.b.fetch(
        "add", ledger.memory.doubles, [ledger.high(copy, add.cell)], _term(ledger, add.addend)
    )


def _spill(ledger: Ledger, copy: Value, add: _Add, old: Value) -> _Spill:
    """Given what the high double held, mark the cell as used, and pass the error on to the low double."""
    b, memory, page = ledger.b, ledger.memory, _page_of(ledger, add.cell)
    total, error = two_sum(b, old, _term(ledger, add.addend))
    # This is too common for a routine: ptxas lets a warp stay split after a call that waits for an atomic.
    with b.when(b.op("or", _is_plus_zero(ledger, old), _is_plus_zero(ledger, total))):
        _mark(ledger, copy, page, Flag.TOUCHED)
        with b.when(_is_plus_zero(ledger, total)):
            b.atomic("cas", memory.words, [ledger.high(copy, add.cell)], 0, Const.of(F64, -0.0).bits)
    low = b.variable(Const.of(F64, 0.0))
    with b.when(_is_something(ledger, error)):
        if ledger.kind.is_private and ledger.kind.type is F32:
            _mark(ledger, copy, page, Flag.DEEP)
        b.write(low, b.fetch("add", memory.doubles, [ledger.low(copy, add.cell)], error))
    return _Spill(add, error, b.read(low))


def _finish(ledger: Ledger, copy: Value, spill: _Spill) -> None:
    b, (cell, addend) = ledger.b, spill.add
    rest = b.op("select", _is_huge(ledger, addend), addend, two_sum(b, spill.low, spill.error)[1])
    with b.unless(b.op("not", _is_something(ledger, rest)), expected=True):
        ledger.call(_keeping_outlier(ledger.kind), copy, cell, rest)


@cache
def _keeping_outlier(kind: Kind) -> Routine:
    return ledger_routine(_keep_outlier, kind, (I64, I64, F64), is_rare=True)


def _keep_outlier(ledger: Ledger, copy: Value, cell: Value, outlier: Value) -> None:
    if ledger.kind.is_private:
        _mark(ledger, copy, _page_of(ledger, cell), Flag.DEEP)
    add_outlier(ledger, copy, cell, outlier)


def _is_plus_zero(ledger: Ledger, double: Value) -> Value:
    return ledger.b.op("eq", ledger.b.bitcast(double, I64), 0)


def _is_huge(ledger: Ledger, value: Value) -> Value:
    if ledger.kind.type is F32:
        return Const.of(BOOL, False)
    b, size = ledger.b, ledger.b.op("abs", value)
    return b.op("and", b.op("le", _LARGEST, size), b.op("lt", size, inf))


def _is_something(ledger: Ledger, error: Value) -> Value:
    """An error is NaN once the high double is infinite or NaN, and then nothing else counts."""
    return ledger.b.op("lt", 0.0, ledger.b.op("abs", error))


def _page_of(ledger: Ledger, cell: Value) -> Value:
    return ledger.b.op("shr", cell, PAGE_BITS)


def _is_marked(ledger: Ledger, copy: Value, page: Value, flag: Flag) -> Value:
    b = ledger.b
    return b.op(
        "ne", b.op("and", b.load(ledger.memory.flags, [ledger.flag(page, flag)]), ledger.bit_of(copy)), 0
    )


def _mark(ledger: Ledger, copy: Value, page: Value, flag: Flag) -> None:
    b, memory = ledger.b, ledger.memory
    with b.unless(_is_marked(ledger, copy, page, flag), expected=True):  # a stale word only costs the atomic
        before = b.fetch("or", memory.flags, [ledger.flag(page, flag)], ledger.bit_of(copy))
        if flag is Flag.TOUCHED:
            with b.when(b.op("eq", before, 0)):
                b.store(memory.page_list, [b.fetch("add", memory.counts, ledger.count(Count.PAGES), 1)], page)
