"""Loop unrolling: open short constant loops over arrays, so that later passes see their indices.

Needs: the body simplified.

    for d in range(-1, 2):      =>      s += x[i - 1]
        s += x[i + d]                   s += x[i]
                                        s += x[i + 1]
"""

from __future__ import annotations

from samebits.ir import nodes
from samebits.ir.nodes import Body, Const, Space, Statement, Value
from samebits.passes.analysis.counted_loops import CountedLoop, counted_loop
from samebits.passes.core.lowered import FUNCTION_COST, is_function
from samebits.passes.core.rewriter import Rewriter
from samebits.passes.optimize.simplify import simplify

_MOST_STATEMENTS = 1000  # of a loop, with those inside it unrolled too
_MOST_ACCESSES = 64
_MOST_ACCESSES_IN_ALL = 128  # past which LLVM takes many seconds
_COST_OF_A_PICK = 1 / 16  # of a statement: it is copied, but never reaches LLVM


def unroll(body: Body) -> Body:
    unroller = _Unroller(body)
    return simplify(unroller.rewrite(body)) if unroller.chosen else body


class _Unroller(Rewriter):
    def __init__(self, body: Body) -> None:
        super().__init__()
        self.chosen: dict[Statement, tuple[CountedLoop, int]] = {}
        self._counters: set[Value] = set()  # of constant loops, and what follows from those alone
        self._picks: set[Value] = set()  # tests and selects that go when the counters are constants
        self._selects = 0  # among those
        if self._measure(body)[1] > _MOST_ACCESSES_IN_ALL:
            self.chosen.clear()

    def _measure(self, body: Body) -> tuple[float, int]:
        """Choose the loops. Gives the statements and the accesses to arguments that the body will have."""
        size, accesses = 0.0, 0
        for statement in body:
            selects, counted = self._selects, counted_loop(statement)
            if counted and counted.trip_count:
                self._counters.add(counted.counter)
            elif isinstance(statement, nodes.Apply) and self._is_pick(statement):
                size += _COST_OF_A_PICK
                continue
            inner = [self._measure(each) for each in statement.bodies()]
            own_size, own_accesses = 1 + sum(s for s, _ in inner), sum(a for _, a in inner)
            if isinstance(statement, nodes.Access):
                own_accesses = int(statement.buffer.space is Space.GLOBAL)
            elif isinstance(statement, nodes.Apply) and is_function(statement.op):
                own_size = FUNCTION_COST
            elif isinstance(statement, nodes.Barrier | nodes.Collective | nodes.MultiplyTile):
                own_size = float("inf")
            elif isinstance(statement, nodes.Loop):
                turns = (counted and counted.trip_count) or 0
                if (
                    counted
                    and 0 < (own_accesses or self._selects > selects) * turns <= _MOST_ACCESSES
                    and own_size * turns <= _MOST_STATEMENTS
                ):
                    self.chosen[statement] = counted, turns
                    own_size, own_accesses = own_size * turns, own_accesses * turns
                else:
                    own_size = float("inf")
            size, accesses = size + own_size, accesses + own_accesses
        return size, accesses

    def _is_pick(self, apply: nodes.Apply) -> bool:
        """Whether it is part of choosing an element of a tuple or a small array by the counters."""
        varying = [arg for arg in apply.args if not isinstance(arg, Const)]
        is_known = bool(varying) and self._counters.issuperset(varying)
        if is_known:
            self._counters.add(apply.result)
        is_test = is_known and (apply.op == "eq" or (apply.op == "and" and self._picks.issuperset(varying)))
        if is_test or (apply.op == "select" and apply.args[0] in self._picks):
            self._picks.add(apply.result)
            self._selects += not is_test
        return apply.result in self._picks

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
