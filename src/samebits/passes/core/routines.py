"""Routines: code of the compiler's own that threads call one at a time, whatever their SIMD lanes.

However many calls a kernel has, the passes never see the routine's body, and a rare one is compiled once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.nodes import Body, Buffer, Const, Value
from samebits.ir.types import BOOL


@dataclass(eq=False, frozen=True, slots=True)
class Routine:
    """The body is lowered, asks no query, and runs off its end.

    Its global buffers are `Scratch`, and the `word` of each is a position among the call's buffers.
    """

    name: str  # which no other routine has
    parameters: tuple[Value, ...]
    body: Body
    result: Value | None
    is_rare: bool  # or else it is inlined


@dataclass(eq=False, slots=True)
class Call(nodes.Statement):
    routine: Routine
    buffers: tuple[Buffer, ...]
    args: tuple[Value, ...]
    result: Value | None

    def operands(self) -> tuple[Value, ...]:
        return self.args

    def results(self) -> tuple[Value, ...]:
        return (self.result,) if self.result else ()


@dataclass(eq=False, slots=True)
class AddIfExact(nodes.Statement):
    """CPU, in a routine: add floats to neighbouring sums in exclusive memory, as one vector.

    A sum is one double or two, the larger first. They lie in planes, which begin at `firsts` and have `words`
    doubles for each sum. If no bit would be lost, the sums take the addends and `result` is true; else
    nothing changes. A sum's first double never becomes +0, but -0.
    """

    buffer: Buffer
    firsts: tuple[Value, ...]
    words: int
    addends: tuple[Value, ...]
    result: Value

    def operands(self) -> tuple[Value, ...]:
        return (*self.firsts, *self.addends)

    def results(self) -> tuple[Value, ...]:
        return (self.result,)


def call(b: Builder, routine: Routine, buffers: Sequence[Buffer], args: Sequence[Value]) -> Value:
    """Gives the routine's result, or true if it has none."""
    result = routine.result and Value(routine.result.type)
    b.add(Call(routine, tuple(buffers), tuple(args), result))
    return result or Const.of(BOOL, True)
