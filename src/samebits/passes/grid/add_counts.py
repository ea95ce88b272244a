"""Trip count analysis of float atomics: the most adds that a thread makes to each array between grid syncs.

Needs: a validated program.

The runtime sizes hash tables, and the memory for a ledger's outliers, by it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import inf

from samebits.ir import nodes
from samebits.ir.nodes import Body, Buffer, Const, Program, Scope, Statement
from samebits.ir.types import I64
from samebits.passes.analysis.counted_loops import counted_loop
from samebits.passes.core.lowered import is_float_add
from samebits.passes.core.rewriter import Rewriter
from samebits.passes.legalize.bounds import lower_bounds
from samebits.passes.optimize.simplify import simplify


def most_adds(program: Program, shapes: Mapping[Buffer, Sequence[int]]) -> Mapping[Buffer, float]:
    """Given the shapes that are known. A count is infinite if an add is in a loop of unknown length."""
    body = simplify(_WithShapes(shapes).rewrite(lower_bounds(program)))
    counts = defaultdict[Buffer, float](float)

    def visit(statements: Body, times: float) -> None:
        for statement in statements:
            if is_float_add(statement):
                counts[statement.buffer] += times
            turns = _most_turns(statement) if isinstance(statement, nodes.Loop) else 1
            for inner in statement.bodies():
                visit(inner, times * turns)

    visit(body, 1)
    return counts


class _WithShapes(Rewriter):
    def __init__(self, shapes: Mapping[Buffer, Sequence[int]]) -> None:
        super().__init__()
        self._shapes = shapes

    def statement(self, statement: Statement) -> None:
        match statement:
            case nodes.Extent(result=result, buffer=buffer, axis=axis) if buffer in self._shapes:
                self.bound[result] = Const.of(I64, self._shapes[buffer][axis])
            case _:
                self.copy(statement)


def _most_turns(loop: nodes.Loop) -> float:
    if any(isinstance(s, nodes.Barrier | nodes.Collective) and s.scope is Scope.GRID for s in loop.body):
        return 2  # the end of one, and the start of the next
    counted = counted_loop(loop)
    if not counted or counted.trip_count is None:
        return inf
    adds_before_test = any(map(is_float_add, counted.before_test))
    return max(counted.trip_count + adds_before_test, 1)
