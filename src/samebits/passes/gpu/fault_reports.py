"""Fault deferral: a hardware thread notes its best fault, and writes it to the record when it ends.

Needs: threads placed, and no more than one phase in a dispatch.

Drivers inline every call, so a report at each site would multiply the code. The record is that of
`backends/fault_record.py`. It is written as halves of words, since some GPUs have no wider atomics.

    report_fault(site, thread, k)   =>      if thread < noted.thread: noted = (site, thread, k)
                                            ...
                                            if anything is noted: write it, unless the record's is better
"""

from __future__ import annotations

from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.nodes import Body, Buffer, Const, Space, Statement, Value
from samebits.ir.types import I64, U32, U64
from samebits.passes.core.features import FAULT_RECORD, SERIAL
from samebits.passes.core.lowered import Fence, ReportFault
from samebits.passes.core.rewriter import Rewriter, inline
from samebits.passes.core.stages import Scratch

RECORD = Scratch("fault record", U32, (None,), word=FAULT_RECORD)
# Its words, which the note has too. The lower a thread or a phase, the higher its rank.
_SERIAL, _RANK, _LOCK, _PHASE, _SITE = range(5)
SERIAL_BASE = _SITE + 1 + nodes.MAX_FAULT_OPERANDS  # the word after the record
_WORDS = Scratch("fault record", I64, (None,), word=FAULT_RECORD)


def defer_fault_reports(body: Body) -> Body:
    reports = nodes.find(body, ReportFault)
    if not reports:
        return body
    most_operands = max(len(report.args) for report in reports) - 2
    b, note = Builder(), Buffer("fault", U64, (_SITE + 1 + most_operands,), Space.LOCAL)
    b.add(nodes.Declare(note))
    inline(b, _Noting(note).rewrite(body), {})
    with b.unless(b.op("eq", b.load(note, [_RANK]), 0), expected=True):
        _write(b, note)
    return b.finish()


class _Noting(Rewriter):
    def __init__(self, note: Buffer) -> None:
        super().__init__()
        self._note = note

    def statement(self, statement: Statement) -> None:
        if not isinstance(statement, ReportFault):
            self.copy(statement)
            return
        b, note = self.b, self._note
        turn, thread, *operands = (b.cast(value, U64) for value in self.values(statement.args))
        rank = b.op("not", thread)
        with b.when(b.op("lt", b.load(note, [_RANK]), rank)):
            b.store(note, [_RANK], rank)
            for word, value in enumerate(
                [b.op("not", turn), Const.of(U64, statement.site), *operands], _PHASE
            ):
                b.store(note, [word], value)


def _serial(b: Builder) -> Value:
    """Commands that are recorded once and run many times pass the complement of an offset from the base."""
    word = b.query("scratch_word", SERIAL)
    counted = b.op("add", b.load(_WORDS, [SERIAL_BASE]), b.op("not", word))
    return b.cast(b.op("select", b.op("lt", word, 0), counted, word), U64)


def _write(b: Builder, note: Buffer) -> None:
    """Launches and phases run in order, so the first of each to get here keeps the record.

    The lock is taken and given back within one turn of a loop that only the record's contents can end. So the
    holder never waits for lanes that spin beside it.
    """
    serial, rank, phase = (
        _serial(b),
        b.load(note, [_RANK]),
        b.load(note, [_PHASE]),
    )

    def is_free_or_ours(word: int, own: Value) -> Value:
        owner = b.fetch("cas", RECORD, [2 * word], 0, half := b.cast(own, U32))
        return b.op("or", b.op("eq", owner, 0), b.op("eq", owner, half))

    def is_better() -> Value:
        # The low half is written first and read last, so a torn rank is never too high.
        high = b.cast(b.fetch("load", RECORD, [2 * _RANK + 1]), U64)
        b.add(Fence())
        low = b.cast(b.fetch("load", RECORD, [2 * _RANK]), U64)
        return b.op("lt", b.op("or", b.op("shl", high, 32), low), rank)

    def write(word: int, value: Value) -> None:
        b.atomic("exchange", RECORD, [2 * word], b.cast(value, U32))
        b.add(Fence())
        b.atomic("exchange", RECORD, [2 * word + 1], b.cast(b.op("shr", value, 32), U32))

    with (
        b.when(is_better()),
        b.when(is_free_or_ours(_SERIAL, serial)),
        b.when(is_free_or_ours(_PHASE, phase)),
    ):
        with b.loop() as done:
            with b.unless(is_better()):
                b.jump(done)
            with b.when(b.op("eq", b.fetch("exchange", RECORD, [2 * _LOCK], 1), 0)):
                b.add(Fence())
                with b.when(is_better()):
                    write(_SERIAL, serial)
                    for word in (_RANK, *range(_SITE, note.fixed_shape[0])):
                        write(word, b.load(note, [word]))
                b.add(Fence())
                b.atomic("exchange", RECORD, [2 * _LOCK], 0)
