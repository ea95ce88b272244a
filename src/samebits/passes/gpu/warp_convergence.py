"""Warp convergence: keep a warp together when its returned threads cannot exit, since they have more work.

Needs: bounds and group collectives lowered.

The body is cut at all its barriers and collectives. The whole warp performs each of those, with the returned
threads bringing the identity, and then only the others run the code that follows it. Letting the returned
threads answer from a loop of their own can hang an H200.

    if i >= n: return               is_live = i < n
    s = subgroup_sum(v)     =>      s = subgroup_sum(v if is_live else 0)
    y[i] = s                        if is_live: y[i] = s
"""

from __future__ import annotations

from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.nodes import Body, Buffer, Const, Scope, Space, Value
from samebits.ir.ops import identity
from samebits.ir.types import BOOL, I64, U32, Type
from samebits.passes.core.lowered import may_thin
from samebits.passes.core.rewriter import inline
from samebits.passes.grid.continuations import Cuts, Phase, Sync


def converge_warps(body: Body) -> Body:
    """A body in which a warp's threads all return at once."""
    if not may_thin(body, Scope.SUBGROUP):
        return body
    cuts, slots, b = Cuts(body, Scope.GROUP, cuts_narrower=True), _Registers(), Builder()
    if not cuts.paths:
        return body
    phase = b.variable(Const.of(U32, 0))
    with b.loop(phase) as done:
        is_live = b.op("ne", b.load(slots.next_phase, [0]), 0)
        b.store(slots.next_phase, [0], 0)
        for number, start in enumerate([None, *cuts.paths]):
            with b.when(b.op("eq", b.read(phase), number)):
                following = _WarpPhase(cuts, start, slots)
                if isinstance(start, nodes.Collective):
                    following.bound[start.result] = _combine(b, start, slots, is_live)
                elif start:
                    b.add(nodes.Barrier(start.scope))
                inline(b, following.build(), {})
        wanted = b.load(slots.next_phase, [0])
        live = b.collective(Scope.SUBGROUP, "ballot", b.op("ne", wanted, 0))
        with b.when(b.op("eq", live, 0)):
            b.jump(done)
        b.write(phase, b.collective(Scope.SUBGROUP, "shuffle", wanted, b.cast(b.op("ctz", live), I64)))
    return [*map(nodes.Declare, slots.buffers.values()), *b.finish()]


class _Registers:
    """A thread's memory between phases, which ends up in registers."""

    def __init__(self) -> None:
        self.buffers: dict[object, Buffer] = {}
        self.next_phase = self.get("next phase", U32)
        self.returned = self.get("returned", BOOL)

    def get(self, owner: object, type_: Type, length: int = 1) -> Buffer:
        return self.buffers.setdefault(owner, Buffer("slot", type_, (length,), Space.LOCAL))


def _combine(b: Builder, collective: nodes.Collective, slots: _Registers, is_live: Value) -> Value:
    value, *rest = (
        b.load(slots.get((collective, at), arg.type), [0]) for at, arg in enumerate(collective.args)
    )
    neutral = identity(collective.combiner, value.type) if collective.combiner else 0
    value = b.op("select", is_live, value, Const.of(value.type, neutral))
    return b.collective(collective.scope, collective.kind, value, *rest, combiner=collective.combiner)


class _WarpPhase(Phase):
    def __init__(self, cuts: Cuts, start: Sync | None, slots: _Registers) -> None:
        super().__init__(cuts, start)
        self._slots = slots

    def save(self, sync: Sync, old: Value, value: Value) -> None:
        self.b.store(self._slots.get(old, old.type), [0], value)

    def restore(self, sync: Sync, old: Value) -> Value:
        return self.b.load(self._slots.get(old, old.type), [0])

    def reach(self, sync: Sync) -> None:
        for at, arg in enumerate(sync.operands()):
            self.b.store(self._slots.get((sync, at), arg.type), [0], self.value(arg))
        self.b.store(self._slots.next_phase, [0], self.cuts.numbers[sync])

    def mark_returned(self) -> None:
        self.b.store(self._slots.returned, [0], True)

    def returned(self) -> tuple[Value, Buffer, Value]:
        return Const.of(BOOL, True), self._slots.returned, Const.of(I64, 0)

    def local_element(self, buffer: Buffer, row: Value) -> tuple[Buffer, Value]:
        return self._slots.get(buffer, buffer.type, buffer.fixed_shape[0]), row
