"""Invariant code motion: compute once, before a row of threads, what is the same for all of them.

Needs: bounds lowered, and the body simplified.

LLVM would move the arithmetic itself. This serves the passes that reason about indices before it does.

    y[j] = x[j + offsets[2]]    =>      k = offsets[2]
                                        for each j:  y[j] = x[j + k]
"""

from __future__ import annotations

from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.nodes import Body, Space, Statement, Value
from samebits.passes.core.lowered import (
    ReportFault,
    index_sources,
    introduced,
    introduced_in,
    load_if_in_range,
)
from samebits.passes.core.rewriter import Rewriter
from samebits.passes.core.stages import Scratch


def hoist_invariants(outer: Builder, body: Body, position: Value) -> Body:
    """`position` stands in `body` for a thread's place in its row."""
    return _Hoister(outer, body, position).rewrite(body)


def loads_offsets(body: Body, position: Value) -> bool:
    """Whether an integer that all threads load from one place goes into an index, or may go into a check."""
    varying, offsets, has_checks = {position}, set[Value](), False
    for statement in nodes.walk(body):
        if isinstance(statement, nodes.Loop) or not varying.isdisjoint(statement.operands()):
            varying.update(introduced(statement))
        elif isinstance(statement, nodes.Load) and _could_be_offset(statement):
            offsets.add(statement.result)
        has_checks |= isinstance(statement, ReportFault)
    return bool(offsets and (has_checks or offsets & index_sources(body)))


def _could_be_offset(load: nodes.Load) -> bool:
    is_argument = load.buffer.space is Space.GLOBAL and not isinstance(load.buffer, Scratch)
    return is_argument and load.result.type.is_integer


class _Hoister(Rewriter):
    def __init__(self, outer: Builder, body: Body, position: Value) -> None:
        super().__init__()
        self._varying = {position, *introduced_in(body)}
        self._outer = Rewriter(outer)
        self._outer.bound = self.bound
        # Until the thread itself may have written, only a race could change what a load gives.
        self._may_have_written = False

    def statement(self, statement: Statement) -> None:
        is_invariant = self._varying.isdisjoint(statement.operands())
        match statement:
            case nodes.Query(name="lane"):
                self.copy(statement)
            case nodes.Definition() if is_invariant:
                self._outer.copy(statement)
                self._varying.difference_update(statement.results())
            case nodes.Load(buffer=buffer, index=index, result=result) if (
                is_invariant and _could_be_offset(statement) and not self._may_have_written
            ):
                self.bound[result] = load_if_in_range(self._outer.b, buffer, self.values(index))
                self._varying.remove(result)
            case nodes.If() if is_invariant:
                self.copy(statement)
                self._select_results(statement)
            case _:
                writes = nodes.Store | nodes.Atomic | nodes.Barrier | nodes.Collective | nodes.Loop
                self._may_have_written |= isinstance(statement, writes)
                self.copy(statement)

    def _select_results(self, branch: nodes.If) -> None:
        """Those that both arms give from outside, as a checked load's do."""
        jumps = [jump for jump in nodes.find([branch], nodes.Jump) if jump.target is branch.label]
        if jumps == [arm[-1] for arm in branch.bodies()]:
            for result, *sides in zip(branch.label.values, *(jump.values for jump in jumps), strict=True):
                if self._varying.isdisjoint(sides):
                    self.bound[result] = self._outer.b.op("select", *self.values([branch.condition, *sides]))
                    self._varying.remove(result)
