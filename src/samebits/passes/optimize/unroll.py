"""Loop unrolling: open short constant loops over memory, so that later passes see their indices.

Needs: the body simplified.

    for d in range(-1, 2):      =>      s += x[i - 1]
        s += x[i + d]                   s += x[i]
                                        s += x[i + 1]
"""

from __future__ import annotations

from samebits.ir import nodes
from samebits.ir.nodes import Body, Space, Statement
from samebits.passes.analysis.counted_loops import CountedLoop, counted_loop
from samebits.passes.core.rewriter import Rewriter
from samebits.passes.optimize.simplify import simplify

_MOST_STATEMENTS = 1000  # of a loop, with those inside it unrolled too
_MOST_ACCESSES = 64
_MOST_ACCESSES_IN_ALL = 128  # past which LLVM takes many seconds


def unroll(body: Body) -> Body:
    unroller = _Unroller(body)
    return simplify(unroller.rewrite(body)) if unroller.chosen else body


class _Unroller(Rewriter):
    def __init__(self, body: Body) -> None:
        super().__init__()
        self.chosen: dict[Statement, tuple[CountedLoop, int]] = {}
        if self._measure(body)[1] > _MOST_ACCESSES_IN_ALL:
            self.chosen.clear()

    def _measure(self, body: Body) -> tuple[float, int]:
        """Choose the loops. Gives the statements and the accesses to arguments that the body will have."""
        size, accesses = 0.0, 0
        for statement in body:
            inner = [self._measure(each) for each in statement.bodies()]
            own_size, own_accesses = 1 + sum(s for s, _ in inner), sum(a for _, a in inner)
            if isinstance(statement, nodes.Access):
                own_accesses = int(statement.buffer.space is Space.GLOBAL)
            elif isinstance(statement, nodes.Barrier | nodes.Collective):
                own_size = float("inf")
            elif isinstance(statement, nodes.Loop):
                counted = counted_loop(statement)
                turns = (counted and counted.trip_count) or 0
                if (
                    counted
                    and 0 < own_accesses * turns <= _MOST_ACCESSES
                    and own_size * turns <= _MOST_STATEMENTS
                ):
                    self.chosen[statement] = counted, turns
                    own_size, own_accesses = own_size * turns, own_accesses * turns
                else:
                    own_size = float("inf")
            size, accesses = size + own_size, accesses + own_accesses
        return size, accesses

    def statement(self, statement: Statement) -> None:
        if not (isinstance(statement, nodes.Loop) and statement in self.chosen):
            self.copy(statement)
            return
        counted, turns = self.chosen[statement]
        end = self.targets[statement.label] = self.new_label(statement.label)
        with self.b.block(end):
            self.bound.update(zip(statement.head.values, self.values(statement.initial), strict=True))
            for _ in range(turns):
                turn_end = self.targets[statement.head] = self.new_label(statement.head)
                with self.b.block(turn_end):
                    self.body(counted.before_test + counted.after_test)
                self.arrive(statement.head, turn_end)
            self.body(counted.before_test + counted.test.otherwise)
        self.arrive(statement.label, end)
