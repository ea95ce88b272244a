"""The small kernels that a graph needs besides its steps."""

from __future__ import annotations

from functools import cache

from samebits.backends.fault_record import RECORD_BYTES, RUN_WORD, STEP_WORD
from samebits.ir.builder import Builder
from samebits.ir.nodes import Buffer, Const, Program, Scope, Value
from samebits.ir.types import I64

COLLECTOR_THREADS = 128
RECORD_WORDS = RECORD_BYTES // 8

# The table's first cells: the serial number of the replay, then the number of each run in the graph.
_SERIAL_CELL, _FIRST_CLOCK_CELL = 0, 1

# Sets the conditions of a graph's branches and loops. The driver supplies the function that does it.
CONTROL = """
declare void @cudaGraphSetConditional(i64, i32)

; The opposite condition is optional.
define ptx_kernel void @samebits_decide(ptr %flag, i64 %condition, i64 %has_opposite, i64 %opposite) {
  %byte = load i8, ptr %flag
  %holds = icmp ne i8 %byte, 0
  %value = zext i1 %holds to i32
  call void @cudaGraphSetConditional(i64 %condition, i32 %value)
  %both = icmp ne i64 %has_opposite, 0
  br i1 %both, label %second, label %done
second:
  %inverse = xor i32 %value, 1
  call void @cudaGraphSetConditional(i64 %opposite, i32 %inverse)
  br label %done
done:
  ret void
}

; Starts a count of turns, or with a negative `turns` takes one off.
define ptx_kernel void @samebits_count(ptr %cell, i64 %condition, i64 %turns) {
  %before = load i64, ptr %cell
  %fewer = sub i64 %before, 1
  %starts = icmp sge i64 %turns, 0
  %left = select i1 %starts, i64 %turns, i64 %fewer
  store i64 %left, ptr %cell
  %more = icmp sgt i64 %left, 0
  %value = zext i1 %more to i32
  call void @cudaGraphSetConditional(i64 %condition, i32 %value)
  ret void
}
"""


@cache
def clearing() -> Program:
    b, words = Builder(), Buffer("words", I64, (None,))
    b.store(words, [b.query("global_id")], 0)
    return Program("clear", (words,), b.finish(), bounds="unchecked")


@cache
def collecting() -> Program:
    """Move the first of the steps' faults to the queue's record, if that is free, and advance the clocks.

    Steps that overlap have a record each, since the first in time need not be the first in the program.
    """
    records = Buffer("records", I64, (None, None))
    main, table = (Buffer(name, I64, (None,)) for name in ("main", "table"))
    first_step, runs = Value(I64), Value(I64)
    b = Builder()
    thread, count = b.query("local_id"), b.extent(records, 0)
    earliest = b.variable(count)
    with b.count(thread, count, COLLECTOR_THREADS, earliest) as step:
        candidate = b.op("select", b.op("ne", b.load(records, [step, 0]), 0), step, count)
        b.write(earliest, b.op("min", b.read(earliest), candidate))
    first = b.collective(Scope.GROUP, "reduce", b.read(earliest), combiner="min")
    with b.when(b.op("eq", thread, 0)):
        with b.when(b.op("lt", first, count)):
            with b.when(b.op("eq", b.load(main, [0]), 0)):
                with b.count(0, RECORD_WORDS, 1) as word:
                    b.store(main, [word], b.load(records, [first, word]))
                b.store(main, [0], b.load(table, [_SERIAL_CELL]))
                b.store(main, [STEP_WORD], b.op("add", first_step, first))
                b.store(main, [RUN_WORD], b.load(table, [_FIRST_CLOCK_CELL]))
            with b.count(first, count, 1) as step:
                for head_word in range(RUN_WORD + 1):
                    b.store(records, [step, head_word], 0)
        with b.count(Const.of(I64, 0), runs, 1) as run:
            cell = [b.op("add", run, _FIRST_CLOCK_CELL)]
            b.store(table, cell, b.op("add", b.load(table, cell), runs))
    parameters = records, main, table, first_step, runs
    return Program("collect", parameters, b.finish(), 1, (COLLECTOR_THREADS,), "unchecked")
