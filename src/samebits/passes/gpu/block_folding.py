"""Block folding: run a block that is larger than the hardware's, with several threads in each of its threads.

Needs: lockstep (`lockstep.py`), and subgroups lowered.

The body is cut into phases at its barriers. A hardware thread runs each phase for its threads in turn, and
keeps their values in local arrays. For 1,024 threads on 512:

    tile[local_id] = v              for k in 0, 1: tile[512 * k + thread_index] = v
    barrier()               =>      barrier()
    y[i] = tile[0]                  for k in 0, 1: y[i] = tile[0]
"""

from __future__ import annotations

from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.nodes import Body, Buffer, Const, Scope, Space, Value
from samebits.ir.types import BOOL, I32, Type
from samebits.passes.core.lowered import within
from samebits.passes.core.rewriter import answer_queries, inline
from samebits.passes.grid.continuations import Cuts, Phase, Sync


def folded_size(threads: int, most: int, unit: int) -> int:
    """The fewest hardware threads, in whole units, that need no more turns than `most` would."""
    units = threads // unit
    folds = -(-units // (most // unit))
    return -(-units // folds) * unit


def fold_block(body: Body, threads: int, hardware_threads: int) -> Body:
    """Afterwards "local_id" counts the hardware's threads, which must be whole subgroups if those matter."""
    b, cuts, slots = Builder(), Cuts(body, Scope.GROUP), _Slots(-(-threads // hardware_threads))
    first = within(b, b.query("local_id"), 0, hardware_threads - 1)
    with b.loop() as done:
        phase = b.load(slots.next_phase, [0])
        b.store(slots.next_phase, [0], 0)
        for number, start in enumerate([None, *cuts.paths]):
            with b.when(b.op("eq", phase, number)), b.count(0, slots.folds, 1) as fold:
                thread = b.op("add", b.op("mul", fold, hardware_threads), first)
                with b.when(b.op("lt", thread, threads)):
                    inline(b, _with_local_id(_FoldedPhase(cuts, start, slots, fold).build(), thread), {})
        with b.when(b.op("eq", b.load(slots.next_phase, [0]), 0)):
            b.jump(done)
        b.add(nodes.Barrier(Scope.GROUP))
    return [*map(nodes.Declare, slots.buffers.values()), *b.finish()]


def _with_local_id(body: Body, thread: Value) -> Body:
    return answer_queries(body, lambda _, name, axis: thread if name == "local_id" else None)


class _Slots:
    """A hardware thread's memory between phases."""

    def __init__(self, folds: int) -> None:
        self.folds = folds
        self.buffers: dict[object, Buffer] = {}
        self.next_phase = self.get("next phase", I32)

    def get(self, owner: object, type_: Type, rows: int = 1) -> Buffer:
        return self.buffers.setdefault(owner, Buffer("slot", type_, (rows * self.folds,), Space.LOCAL))


class _FoldedPhase(Phase):
    def __init__(self, cuts: Cuts, start: Sync | None, slots: _Slots, fold: Value) -> None:
        super().__init__(cuts, start)
        self._slots, self._fold = slots, fold

    def save(self, sync: Sync, old: Value, value: Value) -> None:
        if not self.is_unchanged(old):
            self.b.store(self._slots.get(old, old.type), [self._fold], value)

    def restore(self, sync: Sync, old: Value) -> Value:
        return self.b.load(self._slots.get(old, old.type), [self._fold])

    def reach(self, sync: Sync) -> None:
        self.b.store(self._slots.next_phase, [0], self.cuts.numbers[sync])

    def mark_returned(self) -> None:
        """A thread in lockstep returns only when no barrier is left."""

    def returned(self) -> tuple[Value, Buffer, Value]:
        return Const.of(BOOL, False), self._slots.get("returned", BOOL), self._fold

    def local_element(self, buffer: Buffer, row: Value) -> tuple[Buffer, Value]:
        columns = self._slots.get(buffer, buffer.type, buffer.fixed_shape[0])
        return columns, self.b.op("add", self.b.op("mul", row, self._slots.folds), self._fold)
