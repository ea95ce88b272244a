"""The ledger of a large array that takes few adds is a hash table, whose *slots* stand in for the cells.

A slot's *tag* is 0, or one more than the number of the cell that has claimed it. Which slot a cell gets
depends on the order of the adds, but its sum does not. There are more slots than adds, so a search ends.
"""

from __future__ import annotations

from functools import cache

from samebits.ir.nodes import Const, Value
from samebits.ir.types import I64, U64, Type
from samebits.passes.core.ledger_layout import PAGE
from samebits.passes.core.routines import Routine
from samebits.passes.grid.adding import NO_CELL
from samebits.passes.grid.ledgers import Kind, Ledger, ledger_routine

_RUN = 32  # so many neighbouring cells get neighbouring slots, and so share cache lines
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


@cache
def finding_slot(kind: Kind, cell_type: Type) -> Routine:
    """It gives a cell's slot, or `NO_CELL` for `NO_CELL`."""
    return ledger_routine(_find_slot, kind, (cell_type,), is_rare=True)


def _find_slot(ledger: Ledger, cell: Value) -> Value:
    b, tags, cell = ledger.b, ledger.memory.flags, ledger.b.cast(cell, I64)
    found, tag, slots = b.variable(cell), b.op("add", cell, 1), _slot_count(ledger)
    with b.when(b.op("ne", cell, NO_CELL)):
        b.write(found, home_slot(ledger, cell))
        with b.loop(found) as done:
            at = [ledger.tag(b.read(found))]
            holder = b.variable(b.fetch("load", tags, at))
            with b.when(b.op("eq", b.read(holder), 0)):
                b.write(holder, b.fetch("cas", tags, at, 0, tag))
            with b.when(b.op("or", b.op("eq", b.read(holder), 0), b.op("eq", b.read(holder), tag))):
                b.jump(done)
            step = b.op("add", b.read(found), _RUN)
            b.write(found, b.op("select", b.op("lt", step, slots), step, b.op("sub", step, slots)))
    return b.read(found)


def _slot_count(ledger: Ledger) -> Value:
    """It is odd, so that steps of a run reach all slots."""
    return ledger.b.op("sub", ledger.b.op("and", ledger.sizes.plane, -PAGE), 1)


def home_slot(ledger: Ledger, cell: Value) -> Value:
    """Where the search for a cell's slot starts."""
    b, number = ledger.b, ledger.b.cast(cell, U64)
    mixed = b.op("mul", b.op("floordiv", number, _RUN), Const.of(U64, _GOLDEN_RATIO))
    start = b.op("add", b.op("xor", mixed, b.op("shr", mixed, 32)), b.op("mod", number, _RUN))
    return b.cast(b.op("mod", start, b.cast(_slot_count(ledger), U64)), I64)


def take_cell(ledger: Ledger, slot: Value) -> Value:
    """Free a slot, once all adds are done. Gives its cell, or `NO_CELL`."""
    b, at = ledger.b, [ledger.tag(slot)]
    tag = b.load(ledger.memory.flags, at)
    b.store(ledger.memory.flags, at, 0)
    return b.op("sub", tag, 1)
