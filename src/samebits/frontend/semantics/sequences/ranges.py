"""Ranges, and counters that step through them without ever wrapping."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.promotion import as_integer, convert_exactly
from samebits.frontend.semantics.values import Range, ScalarValue, Thing, Walk, integer
from samebits.ir.nodes import Const, Value
from samebits.ir.types import I64, U64


def make_range(emit: Emitter, first: Thing, stop: Thing | None = None, step: Thing | None = None, /) -> Range:
    given = (first, stop, step or integer(1)) if stop else (integer(0), first, integer(1))
    bounds = [as_integer(emit, bound, "an argument of `range`") for bound in given]
    for bound in bounds:
        if bound.type is U64:
            emit.require(emit.op("le", bound.value, I64.highest), "an argument of `range` does not fit i64")
    start, end, stride = (convert_exactly(emit, bound, I64) for bound in bounds)
    return Range(start, end, stride, all(bound.weak for bound in bounds))


def known_range(steps: Range) -> range | None:
    start, stop, step = steps.start, steps.stop, steps.step
    if isinstance(start, Const) and isinstance(stop, Const) and isinstance(step, Const) and step.bits:
        numbers = range(start.integer, stop.integer, step.integer)
        return numbers[::-1] if steps.backwards else numbers
    return None


def range_items(emit: Emitter, steps: Range) -> tuple[Thing, ...]:
    numbers = known_range(steps)
    if numbers is None:
        raise emit.run_time_shape(
            "this range must be known while compiling, and its step may not be zero",
            "take its bounds from literals, captured numbers or sb.Const parameters, or use a plain `for`",
        )
    emit.check_length(len(numbers[: I64.highest]))
    return tuple(integer(n) if steps.weak else ScalarValue(Const.of(I64, n)) for n in numbers)


def walk_of(emit: Emitter, steps: Range) -> Walk:
    """A range beside another sequence. Differences are unsigned, so none wraps."""
    start, stop, step = steps.start, steps.stop, steps.step
    moves, is_downwards = emit.op("ne", step, 0), emit.op("lt", step, 0)
    emit.require(moves, "the step of a `range` is zero")
    low, high = (emit.op("select", is_downwards, *pair) for pair in ((stop, start), (start, stop)))
    reach = emit.cast(emit.op("sub", emit.op("sub", high, low), 1), U64)
    last = emit.op("floordiv", reach, emit.cast(emit.op("abs", step), U64))
    last = emit.cast(emit.op("min", last, I64.highest - 1), I64)
    length = emit.op("select", emit.op("and", moves, emit.op("lt", low, high)), emit.op("add", last, 1), 0)

    def item_at(position: Value) -> Thing:
        turns = emit.op("sub", last, position) if steps.backwards else position
        return ScalarValue(emit.op("add", start, emit.op("mul", turns, step)), steps.weak)

    return Walk(length, item_at)


def reverse_range(emit: Emitter, steps: Range) -> Range:
    if emit.limits(steps.step) not in ((1, 1), (-1, -1)):
        raise emit.error(
            "`reversed` takes a range whose step is 1 or -1", "write the range with a negative step"
        )
    return replace(steps, backwards=not steps.backwards)


class SureCounter:
    """The counter of a constant range that is not empty. It tests after each turn, so one surely runs."""

    def __init__(self, emit: Emitter, numbers: range) -> None:
        self._emit, self._numbers = emit, numbers
        self.variable = emit.variable(Const.of(I64, numbers[0]))

    def enter(self, leave: Callable[[], None]) -> Value:
        return self._emit.read(self.variable)

    def advance(self, leave: Callable[[], None]) -> None:
        emit = self._emit
        if emit.reachable:
            position = emit.read(self.variable)
            with emit.when(emit.op("eq", position, self._numbers[-1])):
                leave()
            emit.write(self.variable, emit.op("add", position, self._numbers.step))


class Counter:
    """The counter of one loop over a range. Create it ahead of the loop, which must carry `variable`."""

    def __init__(self, emit: Emitter, steps: Range) -> None:
        self._emit = emit
        self._backwards = steps.backwards
        start, self._stop, self._step = steps.start, steps.stop, steps.step
        if steps.backwards:  # count from the stop, and step first
            start, self._stop, self._step = self._stop, start, emit.op("neg", self._step)
        self.variable = emit.variable(start)
        least, greatest = emit.limits(self._step)
        self._downwards = greatest < 0
        self._flip: Value | None = None
        self._edge: Value | None = None  # past this, one more step would wrap
        if self._downwards:
            if emit.limits(self._stop)[0] + 1 + least < I64.lowest:
                self._edge = emit.op("sub", I64.lowest, self._step)
        elif least > 0:
            if emit.limits(self._stop)[1] - 1 + greatest > I64.highest:
                self._edge = emit.op("sub", I64.highest, self._step)
        else:
            moves = emit.op("ne", self._step, 0)
            emit.require(moves, "the step of a `range` is zero")
            if least < 0:  # flipping every bit reverses the order, so one comparison serves both signs
                self._flip = emit.op("shr", self._step, 63)
            self._stop = emit.op("select", moves, self._ordered(self._stop), I64.lowest)
            self._edge = emit.op("sub", I64.highest, emit.op("abs", self._step))

    def enter(self, leave: Callable[[], None]) -> Value:
        """Leave the loop if the range is used up, and else give this turn's number."""
        emit = self._emit
        position = emit.read(self.variable)
        with emit.unless(self._precedes(self._ordered(position), self._stop)):
            emit.forget(self.variable)
            leave()
        if self._backwards:
            emit.write(self.variable, emit.op("add", position, self._step))
        return emit.read(self.variable)

    def advance(self, leave: Callable[[], None]) -> None:
        emit = self._emit
        if self._backwards or not emit.reachable:
            return
        position = emit.read(self.variable)
        if self._edge:
            with emit.when(self._precedes(self._edge, self._ordered(position))):
                leave()
        emit.write(self.variable, emit.op("add", position, self._step))

    def _ordered(self, position: Value) -> Value:
        return self._emit.op("xor", position, self._flip) if self._flip else position

    def _precedes(self, first: Value, second: Value) -> Value:
        return self._emit.op("lt", *((second, first) if self._downwards else (first, second)))
