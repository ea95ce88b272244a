"""Record what a derivative cannot compute again: who stored each element, and what some loads found.

A load that follows a store may find what no array holds afterwards. If the adjoint needs such a value, a
further run of the kernel appends it to the thread's *log*, from which the adjoint can replay it at any time.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from samebits.ir import nodes
from samebits.ir.builder import Builder, SsaVariable
from samebits.ir.nodes import Body, Buffer, Const, Program, Statement, Value
from samebits.ir.types import I64
from samebits.passes.core.rewriter import Rewriter
from samebits.passes.optimize.simplify import simplify
from samebits.tape.derivatives.kernels.addresses import INCREMENT, is_write, writes_in
from samebits.tape.derivatives.kernels.preparing import Prepared, checked, thread_index

LOGGED = "logged"  # an `InlinedCall` whose argument is a load, and whose value is that load's entry in a log


class Log(NamedTuple):
    entries: Buffer  # by position, and then by thread
    lengths: Buffer  # by thread

    @staticmethod
    def like(load: nodes.Load, program: Program) -> Log:
        threads = (None,) * program.rank
        return Log(Buffer("log", load.buffer.type, (None, *threads)), Buffer("log_lengths", I64, threads))


Logs = Mapping[Statement, Log]  # for each load that is logged


def loads_of_written(body: Body) -> list[nodes.Load]:
    written = {write.buffer for write in writes_in(body)}
    loads = nodes.find(body, nodes.Load)
    return [load for load in loads if load.buffer in written or load.buffer.space is nodes.Space.LOCAL]


def incremented(b: Builder, buffer: Buffer, index: Sequence[Value], term: Value) -> None:
    b.store(buffer, index, b.op("add", b.load(buffer, index), term))


class _Counting(Rewriter):
    """It keeps the thread's position in each log."""

    def __init__(self, kernel: Prepared, logs: Logs) -> None:
        super().__init__()
        self._kernel, self._logs = kernel, logs
        self._positions = {log: self.b.variable(Const(I64, 0)) for log in dict.fromkeys(logs.values())}
        self._thread = thread_index(self.b, kernel.program)

    def variables_of(self, loop: nodes.Loop) -> Sequence[SsaVariable]:
        inside = dict.fromkeys(self._logs[each] for each in nodes.walk(loop.body) if each in self._logs)
        return [self._positions[log] for log in inside]

    def _next_position(self, log: Log) -> Value:
        position = self.b.read(self._positions[log])
        self.b.write(self._positions[log], self.b.op("add", position, 1))
        return position


def replaying(kernel: Prepared, logs: Logs) -> Body:
    """The kernel's body, with each of these loads followed by a `LOGGED` call."""

    class Replayer(_Counting):
        def statement(self, statement: Statement) -> None:
            self.copy(statement)
            if isinstance(statement, nodes.Load) and (log := logs.get(statement)):
                entry = self.b.load(log.entries, [self._next_position(log), *self._thread])
                loaded, output = self.value(statement.result), Value(entry.type)
                self.b.add(nodes.InlinedCall(LOGGED, (loaded,), (entry,), (output,)))
                self.bound[statement.result] = output

    return simplify(Replayer(kernel, logs).rewrite(kernel.body)) if logs else kernel.body


def recorder(kernel: Prepared, logs: Logs, owners: Sequence[Buffer]) -> Program:
    """It fills these logs and tables of owners. Where a log is too short, only its length is right."""

    class Recorder(_Counting):
        def statement(self, statement: Statement) -> None:
            b = self.b
            if isinstance(statement, nodes.Return):
                for log, length in self._positions.items():
                    b.store(log.lengths, self._thread, b.read(length))
            if isinstance(statement, nodes.Store | nodes.Atomic):
                index = self.values(statement.index)
                if not is_write(statement):
                    return
                if (table := kernel.owners.get(statement.buffer)) and table in owners:
                    b.atomic("max", table, index, kernel.thread_number(b))
                if isinstance(statement, nodes.Atomic) and statement.op == INCREMENT:
                    return incremented(b, statement.buffer, index, *self.values(statement.args))
            self.copy(statement)
            if isinstance(statement, nodes.Load) and statement in logs:
                entries, position = logs[statement].entries, self._next_position(logs[statement])
                with b.when(b.op("lt", position, b.extent(entries, 0))):
                    b.store(entries, [position, *self._thread], self.value(statement.result))

    outputs = {*owners, *(buffer for log in logs.values() for buffer in log)}
    return checked(kernel.derived("recorded", Recorder(kernel, logs).rewrite(kernel.body), outputs))
