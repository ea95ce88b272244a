"""Analysis: the loops that carry only a counter, and end only at its test. Needs: the body simplified."""

from __future__ import annotations

from typing import NamedTuple

from samebits.ir import nodes
from samebits.ir.nodes import Body, Statement, Value
from samebits.ir.types import I64
from samebits.passes.core.lowered import introduced, is_self_contained
from samebits.source import Span


class PlainLoop(NamedTuple):
    """`for counter in range(start, stop, step)`, if the step is positive."""

    counter: Value
    start: Value
    stop: Value
    step: Value
    turn: Body  # which ends as a thread does
    span: Span | None


def plain_loop(loop: Statement) -> PlainLoop | None:
    match loop:
        case nodes.Loop(
            label=nodes.Label(values=[]),
            head=nodes.Label(values=[counter]),
            initial=[start],
            body=[
                nodes.Apply(op="lt", args=(tested, stop), result=goes_on),
                nodes.If(
                    condition=condition, then=[nodes.Jump() as stay], otherwise=[nodes.Jump() as leave]
                ) as test,
                *turn,
                nodes.Jump(values=[following]) as repeat,
            ],
        ) if (
            (counter.type, tested, condition) == (I64, counter, goes_on)
            and (stay.target, leave.target, repeat.target) == (test.label, loop.label, loop.head)
            and is_self_contained(turn)
        ):
            inside = {value for statement in nodes.walk([loop]) for value in introduced(statement)}
            used = {value for statement in nodes.walk(turn) for value in statement.operands()}
            for statement in turn:
                match statement:
                    case nodes.Apply(op="add", args=(first, step)) if statement.result is following:
                        if (
                            first is counter
                            and inside.isdisjoint((stop, step))
                            and used.isdisjoint((goes_on, *test.results()))
                        ):
                            return PlainLoop(counter, start, stop, step, [*turn, nodes.Return()], loop.span)
    return None
