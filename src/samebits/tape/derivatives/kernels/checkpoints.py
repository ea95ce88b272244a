"""Visit the turns of a thread's loop backwards, with a fixed stack of checkpoints in local memory.

The stack follows the digits of the turn's number. In base 10, turn 213 would have the states at 0, 100, 200,
210, 211, 212 and 213. So each digit costs one more run of the loop, and the base is the largest power of two
for which the slots suffice. The stack's shape follows from the counter alone, which keeps it uniform in
threads that take equally many turns. Beyond what any base can reach, stretches start again from turn 0.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from samebits.ir.builder import Builder
from samebits.ir.nodes import Buffer, Const, Space, Value
from samebits.ir.types import I64

Advance = Callable[[Value, Sequence[Value]], Sequence[Value]]  # from a turn and its state to the next state

CHECKPOINTS = "checkpoints"  # the name of their buffers
_WIDEST_DIGIT = 5  # bits


class Checkpoints:
    """Its `buffers` must be declared, and its `top` carried round the loop that calls `state_at`."""

    def __init__(
        self, b: Builder, slots: int, last: Value, initial: Sequence[Value], advance: Advance
    ) -> None:
        self._b, self._last, self._advance = b, last, advance
        self._units = self._units_for(slots - 2)  # one is for turn 0, and one for a stretch's start
        self._stretch = self._highest_bit(self._units)
        slots = min(slots, last.integer + 2) if isinstance(last, Const) else slots
        self.buffers = [Buffer(CHECKPOINTS, value.type, (slots,), Space.LOCAL, b.span) for value in initial]
        self.top = b.variable(Const(I64, 0))
        self._save(initial)

    def _units_for(self, slots: int) -> Value:
        """A mask with a bit for the unit of each digit, and then one for the length of a stretch."""
        b = self._b
        chosen: Value = Const(I64, 0)
        for width in range(1, _WIDEST_DIGIT + 1):
            digits = slots // (2**width - 1)
            units = Const(I64, sum(1 << width * digit for digit in range(digits + 1)))
            suffices = b.op("lt", self._last, 1 << width * digits)
            chosen = b.op("select", suffices, units, chosen) if width > 1 else units
        return chosen

    def _highest_bit(self, number: Value) -> Value:
        b = self._b
        return b.op("shl", 1, b.op("sub", I64.bits - 1, b.op("clz", number)))

    def _unit_within(self, distance: Value) -> Value:
        """The largest unit that is no more than that."""
        b = self._b
        below = b.op("sub", b.op("shl", self._highest_bit(distance), 1), 1)
        return self._highest_bit(b.op("and", self._units, below))

    def _save(self, state: Sequence[Value]) -> None:
        for buffer, value in zip(self.buffers, state, strict=True):
            self._b.store(buffer, [self._b.read(self.top)], value)

    def state_at(self, turn: Value) -> list[Value]:
        """The first call must be for the last turn, and each other for the turn before."""
        b, top, later = self._b, self.top, self._b.op("add", turn, 1)
        undone = self._unit_within(b.op("and", later, b.op("neg", later)))  # by dropping the top
        starts_anew = b.op("or", b.op("eq", turn, self._last), b.op("eq", undone, self._stretch))
        b.write(top, b.op("select", starts_anew, 0, b.op("sub", b.read(top), 1)))
        now = b.variable(b.op("select", starts_anew, 0, b.op("sub", later, undone)))
        state = [b.variable(b.load(buffer, [b.read(top)])) for buffer in self.buffers]
        with b.loop(top, now, *state) as done:
            with b.unless(b.op("lt", start := b.read(now), turn)):
                b.jump(done)
            unit = self._unit_within(b.op("sub", turn, start))
            stretch_start = b.op("and", turn, b.op("neg", unit))
            b.write(
                now, b.op("select", b.op("eq", unit, self._stretch), stretch_start, b.op("add", start, unit))
            )
            with b.count(start, b.read(now), 1, *state) as at:
                for variable, value in zip(state, self._advance(at, list(map(b.read, state))), strict=True):
                    b.write(variable, value)
            b.write(top, b.op("add", b.read(top), 1))
            self._save(list(map(b.read, state)))
        found = list(map(b.read, state))
        for variable in (now, *state):
            b.forget(variable)
        return found
