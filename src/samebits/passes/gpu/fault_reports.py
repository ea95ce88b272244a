"""Fault deferral: a hardware thread notes its best fault, and writes it to the record when it ends.

Needs: threads placed, and no more than one phase in a dispatch.

Drivers inline every call, so a report at each site would multiply the code.

    report_fault(site, thread, k)   =>      if thread < noted.thread: noted = (site, thread, k)
                                            ...
                                            if anything is noted: write it, unless the record's is better

Some GPUs have no atomics wider than 32 bits, and some give no time to the holder of a lock while others spin.
So this record is not that of `backends/fault_record.py`, and no thread waits for another. The lowest thread
so far takes a *ticket*, and writes its report a byte at a time, each by an atomic maximum with the ticket
above the byte. A lower thread's ticket is later, so its bytes win in whatever order they all arrive.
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
_WIDE_RECORD = Scratch("fault record", I64, (None,), word=FAULT_RECORD)

# A thread's number is compared in halves: its window of 2^32 threads, and its place there. Both are held as
# complements. Past the last window, which takes minutes to reach, some faulting thread is reported.
_WINDOWS = 1 << 14

# The record's words. The serial number takes two. The report is the thread, the site and the operands.
_SERIAL, _PHASE, _TICKETS, _BEST_WINDOW, REPORT = 0, 2, 3, 4, 6
REPORT_END = _BEST_PLACES = REPORT + U64.size * (2 + nodes.MAX_FAULT_OPERANDS)
RECORD_BYTES = U32.size * (_BEST_PLACES + _WINDOWS)  # a u64 follows: the base of a recording's serials

_NOTED_THREAD = 1  # a thread's note has the phase, and then the report


def defer_fault_reports(body: Body) -> Body:
    reports = nodes.find(body, ReportFault)
    if not reports:
        return body
    b, words = Builder(), 1 + max(len(report.args) for report in reports)
    b.add(nodes.Declare(note := Buffer("fault", U64, (words,), Space.LOCAL)))
    inline(b, _Noting(note).rewrite(body), {})
    with b.unless(b.op("eq", b.load(note, [_NOTED_THREAD]), 0), expected=True):
        _write(b, note)
    return b.finish()


class _Noting(Rewriter):
    """The phase and the thread are noted as complements, so that zero means none."""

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
        with b.when(b.op("lt", b.load(note, [_NOTED_THREAD]), rank)):
            for word, value in enumerate([b.op("not", turn), rank, Const.of(U64, statement.site), *operands]):
                b.store(note, [word], value)


def _serial(b: Builder) -> Value:
    """Commands that are recorded once and run many times pass the complement of an offset from the base."""
    word = b.query("scratch_word", SERIAL)
    counted = b.op("add", b.load(_WIDE_RECORD, [RECORD_BYTES // I64.size]), b.op("not", word))
    return b.cast(b.op("select", b.op("lt", word, 0), counted, word), U64)


def _write(b: Builder, note: Buffer) -> None:
    """Launches and phases run in order, so the first of each to get here keeps the record."""
    phase, rank, *rest = (b.load(note, [word]) for word in range(note.fixed_shape[0]))
    serial, thread = _serial(b), b.op("not", rank)
    window = b.cast(b.op("min", b.op("shr", thread, U32.bits), _WINDOWS - 1), I64)
    halves = [
        (Const.of(I64, _BEST_WINDOW), b.op("not", b.cast(window, U32))),
        (b.op("add", window, _BEST_PLACES), b.cast(rank, U32)),
    ]

    def is_free_or_ours(word: int, own: Value) -> Value:
        owner = b.fetch("cas", RECORD, [word], 0, low := b.cast(own, U32))
        return b.op("or", b.op("eq", owner, 0), b.op("eq", owner, low))

    def is_lowest() -> Value:
        return b.op("and", *(b.op("le", b.fetch("load", RECORD, [word]), own) for word, own in halves))

    with (
        b.when(is_lowest()),
        b.when(is_free_or_ours(_SERIAL, serial)),
        b.when(is_free_or_ours(_PHASE, phase)),
    ):
        b.atomic("exchange", RECORD, [_SERIAL + 1], b.cast(b.op("shr", serial, U32.bits), U32))
        for word, own in halves:
            b.atomic("max", RECORD, [word], own)
        # A ticket has 24 bits, so none goes to the many threads that have been passed by now.
        with b.when(is_lowest()):
            b.add(Fence())
            ticket = b.op("shl", b.fetch("add", RECORD, [_TICKETS], 1), 8)
            b.add(Fence())
            # Whoever is still the lowest has its ticket before any lower thread has one.
            with b.when(is_lowest()), b.count(0, U64.size, 1) as byte:
                shift = b.cast(b.op("mul", byte, 8), U64)
                for number, value in enumerate([thread, *rest]):
                    tagged = b.op("or", ticket, b.op("and", b.cast(b.op("shr", value, shift), U32), 0xFF))
                    b.atomic("max", RECORD, [b.op("add", byte, REPORT + U64.size * number)], tagged)
