"""Visit the turns of a thread's loop backwards, with a fixed stack of checkpoints in local memory.

This is Griewank's binomial checkpointing. With s slots, C(s + r, r) turns need at most r further runs each:
with 32, one run for 33 turns, two for 561, and four for 58,905.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from samebits.ir.builder import Builder, SsaVariable
from samebits.ir.nodes import Buffer, Const, Space, Value
from samebits.ir.types import I64

Advance = Callable[[Value, Sequence[Value]], Sequence[Value]]  # from a turn and its state to the next state


class Checkpoints:
    """Its `buffers` must be declared, and its `top` carried round the loop that calls `state_at`."""

    def __init__(self, b: Builder, slots: int, initial: Sequence[Value], advance: Advance) -> None:
        self._b, self._slots, self._advance = b, slots, advance
        types = (I64, *(value.type for value in initial))
        self.buffers = [Buffer("checkpoints", type_, (slots,), Space.LOCAL, b.span) for type_ in types]
        self.top = b.variable(Const(I64, 0))
        self._save([Const(I64, 0), *initial])

    def _save(self, values: Sequence[Value]) -> None:
        for buffer, value in zip(self.buffers, values, strict=True):
            self._b.store(buffer, [self._b.read(self.top)], value)

    def state_at(self, turn: Value) -> list[Value]:
        """Each call must be for the turn before the last call's."""
        b, top = self._b, self.top
        is_passed = b.op("lt", turn, b.load(self.buffers[0], [b.read(top)]))
        b.write(top, b.op("sub", b.read(top), b.cast(is_passed, I64)))
        now, *state = variables = [b.variable(b.load(buffer, [b.read(top)])) for buffer in self.buffers]
        with b.loop(top, *variables) as done:
            with b.unless(b.op("lt", b.read(now), turn)):
                b.jump(done)
            start = b.read(now)
            stride = self._stride(b.op("sub", turn, start), b.op("sub", self._slots, b.read(top)))
            b.write(now, b.op("add", start, stride))
            with b.count(start, b.read(now), 1, *state) as at:
                for variable, value in zip(state, self._advance(at, list(map(b.read, state))), strict=True):
                    b.write(variable, value)
            with b.when(b.op("lt", b.read(now), turn)):
                b.write(top, b.op("add", b.read(top), 1))
                self._save(list(map(b.read, variables)))
        return self._released(variables)[1:]

    def _stride(self, distance: Value, slots: Value) -> Value:
        """The turns to the next checkpoint. `slots` counts the one in use, and with no other it is all."""
        b, one = self._b, Const(I64, 1)
        stride = b.variable(one)
        with b.when(b.op("lt", slots, distance)):
            runs, reach = b.variable(one), b.variable(b.op("add", slots, 1))
            with b.loop(runs, reach) as done:
                with b.when(b.op("lt", distance, b.read(reach))):
                    b.jump(done)
                b.write(runs, b.op("add", b.read(runs), 1))
                wider = b.op("mul", b.read(reach), b.op("add", slots, b.read(runs)))
                b.write(reach, b.op("floordiv", wider, b.read(runs)))
            share = b.op("mul", b.op("add", distance, 1), b.read(runs))
            b.write(stride, b.op("max", b.op("floordiv", share, b.op("add", slots, b.read(runs))), 1))
        return self._released([stride])[0]

    def _released(self, variables: Sequence[SsaVariable]) -> list[Value]:
        values = list(map(self._b.read, variables))
        for variable in variables:
            self._b.forget(variable)
        return values
