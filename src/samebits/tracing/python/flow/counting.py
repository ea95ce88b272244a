"""Iterators whose items follow from a counter, so that a loop over one can stay a loop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from samebits.tape.ir import symbolic
from samebits.tape.ir.faults import Complaint
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.symbolic import Symbolic, at_most
from samebits.tracing.core.refusals import LaunchValueError
from samebits.tracing.core.state import builder, current
from samebits.tracing.core.tracer import as_integer, python_int

_ZERO_STEP = Complaint(LaunchValueError, "the step of this range is {value}", "give it a step")


@dataclass(frozen=True, eq=False)
class TracedRange:
    """A `range` of which a part is a traced Python int."""

    start: Any
    stop: Any
    step: Any


class Counted:
    """`item(k)` for k from `position` to `length - 1`. Both may be symbolic, and `length` negative.

    The `checks` raise if the lists that it goes through have changed their lengths.
    """

    def __init__(
        self, length: int, item: Callable[[int], Any], checks: Sequence[Callable[[], None]] = ()
    ) -> None:
        self.length, self.item, self.checks, self.position = length, item, checks, 0
        current().heap.born(self)

    @property
    def remaining(self) -> int:
        for check in self.checks:
            check()
        return self.length - self.position

    def rest(self) -> Counted:
        """A new one, which is not moved when this one is."""
        start, item = self.position, self.item
        return Counted(self.length - start, lambda k: item(start + k), self.checks)

    def take(self) -> Any:
        self.position += 1
        return self.item(self.position - 1)

    def __iter__(self) -> Counted:
        return self

    def __next__(self) -> Any:
        if self.remaining <= 0:
            raise StopIteration
        return self.take()


def over_range(numbers: range | TracedRange) -> Counted:
    start, stop, step = map(as_integer, (numbers.start, numbers.stop, numbers.step))
    return Counted(_length(start, stop, step), lambda k: python_int(start + step * k))


def _length(start: int, stop: int, step: int) -> int:
    if at_most(1, step):
        return (stop - start - 1) // step + 1
    if at_most(step, -1):
        return (start - stop - 1) // -step + 1
    b = builder()
    node = b.check(b.integer(step), b.op("ne", b.integer(step), 0), _ZERO_STEP)
    reach = b.op("select", b.op("lt", node, 0), b.integer(start - stop), b.integer(stop - start))
    return (integer_of(reach) - 1) // symbolic.larger(abs(step), 1) + 1


def backwards(forwards: Counted) -> Counted:
    return Counted(forwards.length, lambda k: forwards.item(forwards.length - 1 - k), forwards.checks)


def together(parts: Sequence[Counted], build: Callable[..., Any] = lambda *items: items) -> Counted:
    """As `zip` does."""
    length = functools.reduce(symbolic.smaller, [part.length for part in parts])
    checks = [check for part in parts for check in part.checks]
    return Counted(length, lambda k: build(*(part.item(k) for part in parts)), checks)


def numbered(part: Counted, start: int) -> Counted:
    return Counted(part.length, lambda k: (python_int(start + k), part.item(k)), part.checks)


def nested(parts: Sequence[Counted]) -> Counted:
    """As `itertools.product` does."""
    lengths = [symbolic.larger(part.length, 0) for part in parts]

    def item(k: int) -> tuple[Any, ...]:
        b, items = builder(), []
        for part, length in zip(parts[::-1], lengths[::-1], strict=True):
            divisor = symbolic.larger(length, 1)
            k, own = k // divisor, k % divisor
            own = integer_of(b.bounded(b.integer(own), 0, length - 1)) if type(own) is Symbolic else own
            items.append(part.item(own))
        return tuple(items[::-1])

    return Counted(prod(lengths), item)
