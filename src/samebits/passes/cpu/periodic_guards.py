"""Guard elimination: where only every second or fourth thread of a row does anything, run just those.

Needs: bounds lowered, and the body simplified.

Otherwise half of the lanes would idle, and each store would be masked and delay its neighbours' loads.

    if (i + j) % 2 == c: f(j)    =>     first = the first j that passes
                                        for each k:  f(first + 2 * k)
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.nodes import Body, Const, Statement, Value
from samebits.ir.types import BOOL
from samebits.passes.core.lowered import definitions, introduced_in
from samebits.passes.core.rewriter import Rewriter
from samebits.passes.optimize.invariant_motion import hoist_invariants
from samebits.passes.optimize.simplify import simplify

_PERIODS = 2, 4  # powers of two, which a sum keeps even if it wraps
_MOST_GUARDS = 4  # that are tried


class ActiveThreads(NamedTuple):
    body: Body
    number: Value  # stands in `body` for a thread's place among them
    total: Value


class _Guard(NamedTuple):
    """In each period, its test is `passing` for at most one thread."""

    steps: list[nodes.Apply]  # from the position to the test
    period: int
    passing: bool


def active_threads(
    b: Builder, body: Body, position: Value, start: Value, stop: Value
) -> ActiveThreads | None:
    """Those from `start` to `stop`, if a guard keeps the others from having any effect."""
    if not any(map(_period_of, nodes.find(body, nodes.Apply))):
        return None
    before = Builder()
    body = hoist_invariants(before, body, position)
    for guard in _guards(body, position)[:_MOST_GUARDS]:
        test = guard.steps[-1].result
        if _is_idle(simplify(_Assuming(test, not guard.passing).rewrite(body))):
            b.body += before.body
            first, active = _first_active(b, guard, position, start, stop), _Assuming(test, guard.passing)
            number = Value(position.type)
            active.bound[position] = active.b.op("add", first, active.b.op("mul", number, guard.period))
            total = b.op("floordiv", b.op("add", b.op("sub", stop, first), guard.period - 1), guard.period)
            return ActiveThreads(simplify(active.rewrite(body)), number, total)
    return None


def _period_of(apply: nodes.Apply) -> int | None:
    last = apply.args[-1]
    if apply.op not in ("mod", "and") or not (isinstance(last, Const) and last.type.is_integer):
        return None
    period = last.integer + (apply.op == "and")
    return period if period in _PERIODS else None


def _guards(body: Body, position: Value) -> list[_Guard]:
    """Tests of a remainder of the position. On the way to it, no two remainders become the same."""
    varying, defined, guards = {position, *introduced_in(body)}, definitions(body), []
    for test in defined.values():
        if test.op in ("eq", "ne") and (steps := _steps_to(test, position, varying, defined)):
            periods = [period for step in steps if (period := _period_of(step))]
            others = (step for step in steps[:-1] if not _period_of(step))
            if len(periods) == 1 and all(map(_is_one_to_one, others)):
                guards.append(_Guard(steps, periods[0], test.op == "eq"))
                is_parity = periods == [2] and _period_of(steps[-2])
                if is_parity and any(isinstance(x, Const) and x.integer in (0, 1) for x in test.args):
                    guards.append(_Guard(steps, 2, test.op != "eq"))
    return guards


def _is_one_to_one(step: nodes.Apply) -> bool:
    return step.op in ("add", "sub", "xor", "cast", "within") and step.result.type.is_integer


def _steps_to(
    last: nodes.Apply, position: Value, varying: set[Value], defined: Mapping[Value, nodes.Apply]
) -> list[nodes.Apply] | None:
    """If each has one varying operand, and those lead back to the position."""
    steps = [last]
    while len(moving := [arg for arg in steps[0].args if arg in varying]) == 1:
        if moving[0] is position:
            return steps
        if moving[0] not in defined:
            break
        steps.insert(0, defined[moving[0]])
    return None


def _first_active(b: Builder, guard: _Guard, position: Value, start: Value, stop: Value) -> Value:
    """With none, it is `stop`."""
    first = stop
    for distance in range(guard.period):
        trial = Rewriter(b)
        trial.bound[position] = thread = b.op("add", start, distance)
        for step in guard.steps:
            if step.op == "within":  # a promise that need not hold past the row's end
                trial.bound[step.result] = trial.value(step.args[0])
            else:
                trial.copy(step)
        outcome = trial.value(guard.steps[-1].result)
        first = b.op("select", outcome if guard.passing else b.op("not", outcome), thread, first)
    return first


def _is_idle(body: Body) -> bool:
    harmless = nodes.Definition | nodes.Load | nodes.If | nodes.Block | nodes.Jump | nodes.Return
    return all(isinstance(statement, harmless) for statement in nodes.walk(body))


class _Assuming(Rewriter):
    def __init__(self, test: Value, outcome: bool) -> None:
        super().__init__()
        self._test = test
        self.bound[test] = Const.of(BOOL, outcome)

    def statement(self, statement: Statement) -> None:
        if self._test not in statement.results():
            self.copy(statement)
