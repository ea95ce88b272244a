"""Analysis: the loops whose number of turns is a constant. Needs: the body simplified."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from samebits.ir import nodes
from samebits.ir.nodes import Const, Value


class Count(NamedTuple):
    turns: int  # unless something else leaves the loop sooner
    test: nodes.If  # the first construct of the body, whose second arm leaves


def count_of(loop: nodes.Loop, defined: Mapping[Value, nodes.Apply]) -> Count | None:
    branch = next((statement for statement in loop.body if isinstance(statement, nodes.Construct)), None)
    if not isinstance(branch, nodes.If) or len(branch.then) > 1 or branch.label.values:
        return None
    test = defined.get(branch.condition)
    leaves = isinstance(first := branch.otherwise[0], nodes.Jump) and first.target is loop.label
    if not (test and test.op == "lt" and leaves and nodes.ends_at(branch.then, branch.label)):
        return None
    repeats = [s for s in nodes.walk(loop.body) if isinstance(s, nodes.Jump) and s.target is loop.head]
    for position, (counter, start) in enumerate(zip(loop.head.values, loop.initial, strict=True)):
        rises = test.args[0] is counter
        bound = test.args[rises]
        if (
            counter in test.args
            and counter.type.is_integer
            and isinstance(start, Const)
            and isinstance(bound, Const)
        ):
            step, *others = {_step(defined.get(jump.values[position]), counter) for jump in repeats} or {0}
            could_wrap = not counter.type.lowest <= bound.integer + step <= counter.type.highest
            if step and (step > 0) == rises and not others and not could_wrap:
                return Count(max(0, -((start.integer - bound.integer) // step)), branch)
    return None


def _step(change: nodes.Apply | None, counter: Value) -> int:
    if change and change.op in ("add", "sub") and change.args[0] is counter:
        if isinstance(amount := change.args[1], Const):
            return amount.integer if change.op == "add" else -amount.integer
    return 0
