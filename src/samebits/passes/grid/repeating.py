"""Checkpoint and replay: run a phase again, for fewer cells at a time, if a ledger runs out of nodes.

A GPU cannot find more memory in mid-launch, and room for the outliers of any data takes 544 bytes a cell. So
with `Facts.repeats_phases` a ledger has room for few. A cell's *key* is its number modulo `KEYS`, and only
the cells whose keys are *due* keep their outliers and are settled. At first all are. Those of one key always
fit.

    while True:
        save all that the phase may write
        run the phase
        if some ledger overflowed, or has keys still to come: restore what was saved
        settle the cells that are due, in each ledger that did not overflow
        if no ledger has more to do: break
        in each ledger, make half as many keys due if it overflowed, and else the next ones

Nothing else in a phase touches a cell that takes adds, so the runs all make the same adds.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.nodes import Body, Buffer, Const, Space, Value
from samebits.ir.types import I64, U64
from samebits.passes.core.ledger_layout import KEYS, Count
from samebits.passes.core.lowered import extents, is_float_add, product, unflatten, used_values
from samebits.passes.core.stages import Scratch, Stage
from samebits.passes.grid.ledgers import Ledger


def can_repeat(body: Body) -> bool:
    """Threads that use what an atomic found may do something else in another run."""
    used = used_values(body)
    return not any(atomic.result in used for atomic in nodes.find(body, nodes.Atomic))


def changed_arrays(body: Body) -> list[Buffer]:
    """The global buffers, leaving aside float adds."""
    changes = (
        s for s in nodes.walk(body) if isinstance(s, nodes.Store | nodes.Atomic) and not is_float_add(s)
    )
    return list(dict.fromkeys(s.buffer for s in changes if s.buffer.space is Space.GLOBAL))


def _count(ledger: Ledger, which: Count) -> Value:
    return ledger.b.load(ledger.memory.counts, ledger.count(which))


def _due_keys(ledger: Ledger) -> tuple[Value, Value]:
    """The first, and how many."""
    many = ledger.b.op("shr", Const.of(I64, KEYS), _count(ledger, Count.HALVINGS))
    return _count(ledger, Count.FIRST_KEY), many


def is_due(ledger: Ledger, cell: Value) -> Value:
    b, (first, many) = ledger.b, _due_keys(ledger)
    return b.op("lt", b.cast(b.op("sub", b.op("and", cell, KEYS - 1), first), U64), b.cast(many, U64))


def has_overflowed(ledger: Ledger) -> Value:
    return ledger.b.op("lt", ledger.sizes.nodes, _count(ledger, Count.NODES))


def has_more_to_do(ledger: Ledger) -> Value:
    b = ledger.b
    return b.op("or", has_overflowed(ledger), b.op("lt", b.op("add", *_due_keys(ledger)), KEYS))


def advance(ledger: Ledger) -> None:
    """Make the ledger's counts ready for the next run."""
    b, (first, many), overflowed = ledger.b, _due_keys(ledger), has_overflowed(ledger)
    # One key can overflow only by nodes that were lost in a race (`outliers.py`), and then it is run again.
    halvings = b.op(
        "add", _count(ledger, Count.HALVINGS), b.cast(b.op("and", overflowed, b.op("lt", 1, many)), I64)
    )
    first = b.op("select", overflowed, first, b.op("add", first, many))
    zero = Const.of(I64, 0)
    for which, count in zip(Count, (zero, zero, first, halvings), strict=True):
        b.store(ledger.memory.counts, ledger.count(which), count)


class Span(NamedTuple):
    """Some elements of a buffer, numbered in C order."""

    buffer: Buffer
    first: Value
    size: Value

    @staticmethod
    def whole(b: Builder, buffer: Buffer) -> Span:
        return Span(buffer, Const.of(I64, 0), product(b, extents(b, buffer)))


def checkpointing(b: Builder, spans: Sequence[Span], word: int) -> Stage:
    """The stage whose thread n saves element n of each span, or restores it if its argument is 1.

    `b` has the code that found the spans. The scratch word points to the room, where each takes whole words.
    """
    restores, number = Value(I64), b.query("global_id")
    start: Value = Const.of(I64, 0)
    for buffer, first, count in spans:
        room, size = Scratch("checkpoint", buffer.type, (None,), word=word), buffer.type.size
        with b.when(b.op("lt", number, count)):
            shape = [Const.of(I64, 0)] if isinstance(buffer, Scratch) else list(extents(b, buffer))
            index = unflatten(b, b.op("add", first, number), shape)
            saved = [b.op("add", b.op("floordiv", start, size), number)]
            with b.branch(b.op("eq", restores, 1)) as branch:
                with b.arm(branch, branch.then):
                    b.store(buffer, index, b.load(room, saved))
                with b.arm(branch, branch.otherwise):
                    b.store(room, saved, b.load(buffer, index))
        start = b.op("add", start, b.op("and", b.op("add", b.op("mul", count, size), 7), -8))
    return Stage(b.finish(), is_helper=True, argument=restores)
