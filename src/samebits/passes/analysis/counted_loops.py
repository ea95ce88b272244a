"""Induction variable analysis: recognise a loop that counts from a start to a stop in equal steps.

Needs: the body simplified. That leaves `for i in range(start, stop, step)` in this form:

    loop (i = start):
        if not i < stop: break      # `stop < i` where the step is negative
        ...
        continue with i + step
"""

from __future__ import annotations

from typing import NamedTuple

from samebits.ir import nodes
from samebits.ir.nodes import Body, Const, Statement, Value
from samebits.ir.types import I64
from samebits.passes.core.lowered import introduced_in, is_self_contained, used_values


class CountedLoop(NamedTuple):
    """`stop` and `step` are the same on every turn."""

    loop: nodes.Loop
    test: nodes.If  # the first construct of the body, whose second arm leaves
    counter: Value
    start: Value
    stop: Value
    step: Value
    rises: bool  # whether the test is `counter < stop`

    @property
    def trip_count(self) -> int | None:
        """The number of turns, if that is a constant. Something else may leave the loop sooner."""
        match self.start, self.stop, self.step:
            case Const(integer=start), Const(integer=stop), Const(integer=step):
                could_wrap = not self.counter.type.lowest <= stop + step <= self.counter.type.highest
                if step and (step > 0) == self.rises and not could_wrap:
                    return max(0, -((start - stop) // step))
        return None

    @property
    def before_test(self) -> Body:
        return self.loop.body[: self.loop.body.index(self.test)]

    @property
    def after_test(self) -> Body:
        return self.loop.body[self.loop.body.index(self.test) + 1 :]

    @property
    def is_plain(self) -> bool:
        """Whether it carries nothing but a rising i64 counter, and ends only at its test."""
        return (
            (self.rises and self.counter.type is I64)
            and (self.loop.head.values == [self.counter] and not self.loop.label.values)
            and len(self.before_test) == 1
            and is_self_contained(self.turn[:-1])
            and self.test.condition not in used_values(self.turn)
        )

    @property
    def turn(self) -> Body:
        """One turn of a plain loop, as a body that ends as a thread's does."""
        return [*self.after_test[:-1], nodes.Return()]


def counted_loop(loop: Statement) -> CountedLoop | None:
    if not isinstance(loop, nodes.Loop) or not nodes.ends_at(loop.body, loop.head):
        return None
    test = next((statement for statement in loop.body if isinstance(statement, nodes.Construct)), None)
    if not isinstance(test, nodes.If) or not _only_leaves(test, loop):
        return None
    defined = {s.result: s for s in loop.body if isinstance(s, nodes.Apply)}
    comparison = defined.get(test.condition)
    if not comparison or comparison.op != "lt" or not comparison.args[0].type.is_integer:
        return None
    changing = introduced_in([loop])
    for counter, start, following in zip(
        loop.head.values, loop.initial, loop.body[-1].operands(), strict=True
    ):
        match defined.get(following):
            case nodes.Apply(op="add", args=(first, step)) if first is counter and counter in comparison.args:
                rises = comparison.args[0] is counter
                stop = comparison.args[1 if rises else 0]
                if changing.isdisjoint((stop, step)):
                    return CountedLoop(loop, test, counter, start, stop, step, rises)
    return None


def _only_leaves(test: nodes.If, loop: nodes.Loop) -> bool:
    """Whether a branch does nothing but leave the loop when its condition is false."""
    match test:
        case nodes.If(then=[nodes.Jump(target=stay, values=[])], otherwise=[nodes.Jump(target=leave)]):
            return stay is test.label and leave is loop.label
    return False
