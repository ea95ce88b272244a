"""The table from which a replay's kernels read what changes between runs, and the kernel that ends a run.

With the table, one small upload serves any number of launches, which a driver can then keep ready.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from samebits.backends.abi import packer_of_types
from samebits.backends.fault_record import RECORD_BYTES, RUN_WORD, STEP_WORD
from samebits.backends.script import CLOCK, ReplayVariable, Script, steps_of
from samebits.ir.builder import Builder
from samebits.ir.nodes import Buffer, Const, Program, Scope, Value
from samebits.ir.types import I64

COLLECTOR_THREADS = 128
RECORD_WORDS = RECORD_BYTES // 8

# The table's first cells: the replay's serial number, whether it has faulted, and the number of each run.
_SERIAL_CELL, FAULT_CELL, _FIRST_CLOCK_CELL = range(3)


class ReplayTable:
    """For a script that is laid out `runs` times over. `image` is the table's contents, on the host."""

    def __init__(self, script: Script, runs: int) -> None:
        values = (value for step in steps_of(script.nodes) for value in step.values)
        self.variables = [value for value in values if isinstance(value, ReplayVariable)]
        # Each cell is a word plus an offset. The words are the serial, zero, the first run and the variables.
        cells = [(0, 0), (1, 0), *((2, run) for run in range(runs))]
        cells += dict.fromkeys(_cell(each, 0) for each in self.variables if each.number != CLOCK)
        self._numbers = {cell: number for number, cell in enumerate(cells)}
        self._sources, self._offsets = np.array(cells, np.int64).T.copy()
        self._pack = packer_of_types(script.variables, "QQQ", "{}")
        self.image = np.zeros(len(cells), np.int64)

    def fill(self, serial: int, first_run: int, values: Sequence[Any]) -> None:
        words = np.frombuffer(self._pack(serial, 0, first_run % (1 << 64), values), np.int64)
        np.add(words[self._sources], self._offsets, self.image)

    def offset_of(self, variable: ReplayVariable, run: int) -> int:
        return 8 * self._numbers[_cell(variable, run)]


def _cell(variable: ReplayVariable, run: int) -> tuple[int, int]:
    return (2, run) if variable.number == CLOCK else (3 + variable.number, variable.offset)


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
            b.store(table, [FAULT_CELL], 1)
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
