"""Group collective lowering: build them from subgroup collectives, shared memory and barriers.

Needs: bounds lowered, and whole groups (`end_absent_threads`).

The tree of adjacent pairs stays the same. For a group of 128 threads:

    s = group_sum(v)    =>      totals[subgroup_id] = subgroup_sum(v)
                                barrier()
                                s = (totals[0] + totals[1]) + (totals[2] + totals[3])
"""

from __future__ import annotations

from collections.abc import Callable

from samebits.ir import nodes
from samebits.ir.builder import Operand
from samebits.ir.nodes import SUBGROUP_SIZE, Body, Buffer, Const, Scope, Space, Statement, Value
from samebits.ir.ops import identity
from samebits.ir.types import I64, U32
from samebits.passes.core.lowered import may_thin, within
from samebits.passes.core.rewriter import Rewriter


def lower_group_collectives(body: Body, group_size: int) -> Body:
    if not any(isinstance(s, nodes.Collective) and s.scope is Scope.GROUP for s in nodes.walk(body)):
        return body
    return _CollectiveLowering(body, group_size).rewrite(body)


class _CollectiveLowering(Rewriter):
    def __init__(self, body: Body, group_size: int) -> None:
        super().__init__()
        self._subgroups = -(-group_size // SUBGROUP_SIZE)
        self._levels = (self._subgroups - 1).bit_length()
        self._may_be_absent = may_thin(body, Scope.GROUP)
        self._loops = 0

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, nodes.Collective) and statement.scope is Scope.GROUP:
            self.bound[statement.result] = self._collective(statement)
            return
        self._loops += isinstance(statement, nodes.Loop)
        self.copy(statement)
        self._loops -= isinstance(statement, nodes.Loop)

    def _collective(self, collective: nodes.Collective) -> Value:
        b, combiner, value = self.b, collective.combiner, self.value(collective.args[0])
        inner = b.collective(Scope.SUBGROUP, collective.kind, value, combiner=combiner)
        if self._subgroups == 1:
            return inner
        neutral = Const.of(value.type, identity(combiner, value.type))
        own = within(b, b.query("subgroup_id"), 0, self._subgroups - 1)
        total_of = self._publish(
            b.collective(Scope.SUBGROUP, "reduce", value, combiner=combiner), own, neutral
        )

        def tree(first: Value, level: int) -> Value:
            if level == 0:
                return total_of(first)
            return b.op(combiner, tree(first, level - 1), tree(b.op("add", first, 1 << level - 1), level - 1))

        if collective.kind == "reduce":
            return tree(Const.of(I64, 0), self._levels)
        if collective.kind == "exclusive_scan":  # only the group's first thread has an empty sum
            starts_later = b.op("and", b.op("eq", b.query("lane_id"), 0), b.op("ne", own, 0))
            inner = b.op("select", starts_later, neutral, inner)
        for level in range(self._levels):
            earlier = tree(b.op("and", own, -(2 << level)), level)
            follows = b.op("ne", b.op("and", own, 1 << level), 0)
            inner = b.op("select", follows, b.op(combiner, earlier, inner), inner)
        return inner

    def _publish(self, total: Value, own: Value, neutral: Const) -> Callable[[Operand], Value]:
        """Share each subgroup's total with the group, and give a way to read them."""
        b = self.b
        totals = Buffer("totals", total.type, (1 << self._levels,), Space.SHARED)
        # A subgroup that has returned falls behind in the count of turns, which marks its total as stale.
        turns = Buffer("turns", U32, totals.shape, Space.SHARED)
        turn = b.op("add", b.load(turns, [own]), 1) if self._may_be_absent else None
        if self._loops:
            b.add(nodes.Barrier(Scope.GROUP))
        b.store(totals, [own], total)
        if turn:
            b.add(nodes.Barrier(Scope.SUBGROUP))
            b.store(turns, [own], turn)
        b.add(nodes.Barrier(Scope.GROUP))

        def total_of(subgroup: Operand) -> Value:
            if turn:
                present = b.op("eq", b.load(turns, [subgroup]), turn)
            else:
                present = b.op("lt", subgroup, Const.of(I64, self._subgroups))
            return b.op("select", present, b.load(totals, [subgroup]), neutral)

        return total_of
