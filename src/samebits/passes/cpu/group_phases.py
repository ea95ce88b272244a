"""Loop fission at barriers: run a whole group on one CPU thread, with a loop over its threads for each phase.

Needs: bounds and group collectives lowered.

A value that lives across a barrier waits in an array with an element for each thread. Barriers may stand in
loops and branches, so the phases are really the cases of a loop that asks which one comes next.

    v = x[i]                    for t in group: v = x[i]; tile[t] = v; saved[t] = v
    tile[t] = v         =>      for t in group: y[i] = saved[t] + tile[0]
    barrier()
    y[i] = v + tile[0]
"""

from __future__ import annotations

from collections.abc import Callable

from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.nodes import Body, Buffer, Label, Scope, Space, Value
from samebits.ir.types import BOOL, I32, Type
from samebits.passes.core.lowered import within
from samebits.passes.grid.continuations import Cuts, Phase, Sync, syncs_of

_DONE = -1


def run_in_phases(b: Builder, body: Body, threads: int, for_each_thread: Callable[[Body], None]) -> None:
    """Build one group's work. `for_each_thread` must build a loop that runs a body for all `threads`."""
    if not syncs_of(body, Scope.GROUP):
        for_each_thread(body)
        return
    cuts, slots = Cuts(body, Scope.GROUP), _Slots(threads)
    b.store(slots.next_phase, [0], 0)
    if cuts.tracks_returns:
        b.add(nodes.Declare(slots.returned))
        b.store(slots.any_returned, [0], False)
    # It stands for the loops that have barriers, so it may run as long as they do.
    spans = (
        body[at].span for path in cuts.paths.values() for body, at in path if isinstance(body[at], nodes.Loop)
    )
    with b.loop(loop=nodes.Loop(Label(), Label(), [], [], span=next(spans, None))) as done:
        for number, start in enumerate([None, *cuts.paths]):
            with b.when(b.op("eq", b.load(slots.next_phase, [0]), number)):
                b.store(slots.next_phase, [0], _DONE)
                for_each_thread(_GroupPhase(cuts, start, slots, b).build())
        with b.when(b.op("eq", b.load(slots.next_phase, [0]), _DONE)):
            b.jump(done)


class _Slots:
    """The group's memory between phases."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._buffers: dict[object, Buffer] = {}
        self.next_phase = self.get("next phase", I32, 1)
        self.returned = self.get("returned", BOOL, threads)
        self.any_returned = self.get("any returned", BOOL, 1)

    def get(self, owner: object, type_: Type, length: int) -> Buffer:
        return self._buffers.setdefault(owner, Buffer("slot", type_, (length,), Space.SHARED))


class _GroupPhase(Phase):
    """Uniform values are read in `outer`, before any thread can overwrite them."""

    def __init__(self, cuts: Cuts, start: Sync | None, slots: _Slots, outer: Builder) -> None:
        super().__init__(cuts, start)
        self._slots = slots
        self._outer = outer
        self._thread = within(self.b, self.b.query("local_index"), 0, slots.threads - 1)

    def _slot(self, old: Value) -> Buffer:
        return self._slots.get(old, old.type, 1 if self.cuts.is_uniform(old) else self._slots.threads)

    def save(self, sync: Sync, old: Value, value: Value) -> None:
        if not self.is_unchanged(old):
            self.b.store(self._slot(old), [0 if self.cuts.is_uniform(old) else self._thread], value)

    def restore(self, sync: Sync, old: Value) -> Value:
        if self.cuts.is_uniform(old):
            return self._outer.load(self._slot(old), [0])
        return self.b.load(self._slot(old), [self._thread])

    def reach(self, sync: Sync) -> None:
        self.b.store(self._slots.next_phase, [0], self.cuts.numbers[sync])

    def mark_returned(self) -> None:
        self.b.store(self._slots.returned, [self._thread], True)
        self.b.store(self._slots.any_returned, [0], True)

    def returned(self) -> tuple[Value, Buffer, Value]:
        return self._outer.load(self._slots.any_returned, [0]), self._slots.returned, self._thread

    def local_element(self, buffer: Buffer, row: Value) -> tuple[Buffer, Value]:
        threads = self._slots.threads
        columns = self._slots.get(buffer, buffer.type, buffer.fixed_shape[0] * threads)
        return columns, self.b.op("add", self.b.op("mul", row, threads), self._thread)
