"""The routines that add a row of floats to neighbouring cells of a ledger, and lose no bit.

A cell's high double takes the addend, its low double takes the error of that, and any error that is still
left is an outlier. The three depend on the order of the adds, but their sum does not. Being floats, the
doubles follow the size of each cell's own addends: outliers are rare until those span more than 50 binades.

A high double is +0 only until its cell takes an add, which so tells a sum of zero from no sum at all. The
first add to a page puts it on a list, and settling visits no others.
"""

from __future__ import annotations

from functools import cache
from math import inf

from samebits.ir.nodes import Const, Value
from samebits.ir.types import BOOL, F32, F64, I64, Type
from samebits.passes.core.ledger_layout import PAGE_BITS, Count, Flag, usual_words
from samebits.passes.core.routines import AddIfExact, Routine
from samebits.passes.grid.ledgers import Kind, Ledger, ledger_routine
from samebits.passes.grid.limbs import two_sum
from samebits.passes.grid.outliers import add_outlier

NO_CELL = -1  # whose page is never marked
# No launch is long enough to add up values below this until they overflow. Larger ones are outliers.
_LARGEST = 2.0**960


@cache
def adding(kind: Kind, cell_type: Type, count: int, *, is_rare: bool = False) -> Routine:
    """Its arguments are the copy, the first cell or `NO_CELL`, and `count` addends."""
    write = _add_as_vector if kind.is_private and not is_rare else _add_if_any
    return ledger_routine(write, kind, (I64, cell_type, *[kind.type] * count), is_rare=is_rare)


def _add_as_vector(ledger: Ledger, copy: Value, given: Value, *addends: Value) -> None:
    b, kind, memory = ledger.b, ledger.kind, ledger.memory
    cell = b.cast(given, I64)
    page, flag = _page_of(ledger, cell), Flag.TAKES_ROWS if len(addends) > 1 else Flag.TOUCHED
    with b.block() as done:
        with b.when(_is_marked(ledger, copy, page, flag), expected=True):
            is_exact = Value(BOOL)
            b.add(
                AddIfExact(memory.doubles, ledger.high(copy, cell), usual_words(kind.type), addends, is_exact)
            )
            with b.when(is_exact, expected=True):
                b.jump(done)
        ledger.call(adding(kind, given.type, len(addends), is_rare=True), copy, given, *addends)


def _add_if_any(ledger: Ledger, copy: Value, cell: Value, *addends: Value) -> None:
    with ledger.b.when(ledger.b.op("ne", cell, NO_CELL), expected=True):
        _add_singly(ledger, copy, ledger.b.cast(cell, I64), *addends)


def _add_singly(ledger: Ledger, copy: Value, first: Value, *addends: Value) -> None:
    """Each step is taken for all cells before the next, so that their atomics are on their way together."""
    b, kind, memory, zero = ledger.b, ledger.kind, ledger.memory, Const.of(F64, 0.0)
    cells = [b.op("add", first, offset) for offset in range(len(addends))]
    if kind.is_private:
        _mark(ledger, copy, page := _page_of(ledger, first), Flag.TOUCHED)
        if len(addends) > 1:
            _mark(ledger, copy, b.op("add", page, 1), Flag.TOUCHED)
            _mark(ledger, copy, page, Flag.TAKES_ROWS)
    wides = [b.cast(addend, F64) for addend in addends]
    are_huge = [_is_huge(ledger, wide) for wide in wides]
    # A zero is added as -0, which leaves a sum of -0 as it is.
    terms = [
        b.op("neg", b.op("sub", zero, b.op("select", is_huge, zero, wide)))
        for is_huge, wide in zip(are_huge, wides, strict=True)
    ]
    highs = [
        b.fetch("add", memory.doubles, [ledger.high(copy, cell)], term)
        for cell, term in zip(cells, terms, strict=True)
    ]
    sums = [two_sum(b, high, term) for high, term in zip(highs, terms, strict=True)]
    lows = [b.variable(zero) for _ in cells]
    for cell, low, (_, error) in zip(cells, lows, sums, strict=True):
        with b.when(_is_something(ledger, error)):
            b.write(low, b.fetch("add", memory.doubles, [ledger.low(copy, cell)], error))
            if kind.is_private and kind.type is F32:
                _mark(ledger, copy, _page_of(ledger, cell), Flag.DEEP)
    for cell, high, (total, _) in zip(cells, highs, sums, strict=True):
        if not kind.is_private:
            with b.when(b.op("eq", b.bitcast(high, I64), 0)):
                _mark(ledger, copy, _page_of(ledger, cell), Flag.TOUCHED)
        with b.unless(b.op("ne", b.bitcast(total, I64), 0), expected=True):
            b.atomic("cas", memory.words, [ledger.high(copy, cell)], 0, Const.of(F64, -0.0).bits)
    for cell, low, (_, error), is_huge, wide in zip(cells, lows, sums, are_huge, wides, strict=True):
        rest = b.op("select", is_huge, wide, two_sum(b, b.read(low), error)[1])
        with b.unless(b.op("not", _is_something(ledger, rest)), expected=True):
            ledger.call(_spilling(kind), copy, cell, rest)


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


@cache
def _spilling(kind: Kind) -> Routine:
    return ledger_routine(_spill, kind, (I64, I64, F64), is_rare=True)


def _spill(ledger: Ledger, copy: Value, cell: Value, value: Value) -> None:
    if ledger.kind.is_private:
        _mark(ledger, copy, _page_of(ledger, cell), Flag.DEEP)
    add_outlier(ledger, copy, cell, value)
