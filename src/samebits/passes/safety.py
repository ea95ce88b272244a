"""Bounds analysis for one launch: whether its sizes alone show that no thread can fault.

Needs: a validated program.

    y[global_id()] += x[global_id()]        safe if both arrays have at least as many elements as threads
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from samebits.ir import nodes
from samebits.ir.nodes import Buffer, Const, Program, Statement, Value
from samebits.ir.types import I64
from samebits.passes.core.lowered import ReportFault, within
from samebits.passes.core.rewriter import Rewriter
from samebits.passes.legalize.bounds import lower_bounds
from samebits.passes.optimize.range_simplification import simplify_ranges
from samebits.passes.optimize.simplify import simplify


def may_fault(program: Program, threads: Sequence[int], shapes: Mapping[Buffer, Sequence[int]]) -> bool:
    body = _Sizes(program, threads, shapes).rewrite(lower_bounds(program))
    return bool(nodes.find(simplify(simplify_ranges(simplify(body))), ReportFault))


class _Sizes(Rewriter):
    def __init__(
        self, program: Program, threads: Sequence[int], shapes: Mapping[Buffer, Sequence[int]]
    ) -> None:
        super().__init__()
        self._shapes, self._threads = shapes, threads
        group_size = program.group_size or threads
        groups = [-(-count // size) for count, size in zip(threads, group_size, strict=True)]
        self._counts = {"global_id": threads, "local_id": group_size, "group_id": groups}

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, nodes.Extent | nodes.Query) and (known := self._answer(statement)):
            self.bound[statement.result] = known
        else:
            self.copy(statement)

    def _answer(self, question: nodes.Extent | nodes.Query) -> Value | None:
        if isinstance(question, nodes.Extent):
            return Const.of(I64, self._shapes[question.buffer][question.axis])
        name, axis = question.name, question.axis
        if name in self._counts:
            return within(self.b, self.b.query(name, axis), 0, self._counts[name][axis] - 1)
        return Const.of(I64, self._threads[axis]) if name == "num_threads" else None
