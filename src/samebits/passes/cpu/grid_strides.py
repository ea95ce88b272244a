"""Loop interchange for a CPU: turn a kernel that is one grid-stride loop inside out.

Needs: a thread's lowered body, and a launch of one axis.

A task's threads all take their first turn, then all their second, and so walk memory in order. Each thread
still takes its own turns in order.

    for i in range(begin, end):                     for first in range(begin, n, threads):
        for k in range(i, n, threads):      =>          for k in range(first, min(first + end - begin, n)):
            y[k] = x[k]                                     y[k] = x[k]
"""

from __future__ import annotations

from typing import NamedTuple

from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.nodes import Body, Const, Value
from samebits.ir.types import I64
from samebits.passes.analysis.counted_loops import CountedLoop, counted_loop
from samebits.passes.analysis.divergence import stride_of
from samebits.passes.core.lowered import definitions
from samebits.passes.core.rewriter import Rewriter, inline
from samebits.passes.cpu.rows import run_row


class GridStride(NamedTuple):
    setup: Body  # only definitions
    counted: CountedLoop

    def run(self, b: Builder, lanes: int) -> None:
        begin, end = b.query("task_begin"), b.query("task_end")
        start, stop, step = self._set_up(b, begin).values(
            (self.counted.start, self.counted.stop, self.counted.step)
        )
        b.span = self.counted.loop.span  # a user's loop heeds signals
        with b.when(b.op("lt", start, stop)), b.count(start, stop, step) as first:
            thread, position = Builder(), Value(I64)
            bound = self._set_up(thread, position).bound
            counter = thread.op("add", thread.op("sub", first, begin), position)
            inline(thread, self.counted.turn, bound | {self.counted.counter: counter})
            busy = b.op("add", begin, b.op("min", b.op("sub", stop, first), b.op("sub", end, begin)))
            run_row(b, thread.finish(), position, begin, busy, lanes, is_one_of_many=True)
        b.span = None

    def _set_up(self, b: Builder, thread: Value) -> Rewriter:
        copier = Rewriter(b)
        for statement in self.setup:
            if isinstance(statement, nodes.Query) and statement.name == "global_id":
                copier.bound[statement.result] = thread
            else:
                copier.copy(statement)
        return copier


def grid_stride_of(body: Body) -> GridStride | None:
    if len(body) < 2 or not isinstance(body[-1], nodes.Return):
        return None
    loop = counted_loop(body[-2])
    if not loop or not loop.is_plain:
        return None
    strides: dict[Value, int | None] = {}
    for statement in body[:-2]:
        match statement:
            case nodes.Query(name="global_id", result=result):
                strides[result] = 1
            case nodes.Apply(op=op, args=args, result=result) if any(arg in strides for arg in args):
                strides[result] = stride_of(op, args, [strides.get(arg, 0) for arg in args], result.type)
            case _ if not isinstance(statement, nodes.Definition):
                return None
    promise = definitions(body[:-2]).get(loop.step)
    least_step = promise.args[1] if promise and promise.op == "within" else None
    rises = isinstance(least_step, Const) and least_step.integer > 0
    is_shared = strides.keys().isdisjoint((loop.stop, loop.step))
    return GridStride(body[:-2], loop) if rises and is_shared and strides.get(loop.start) == 1 else None
