"""Regions: runs of statements without side effects, which a thread can do again if a number was tiny."""

from __future__ import annotations

from collections.abc import Callable

from samebits.ir import nodes
from samebits.ir.nodes import Apply, Body, Label, Statement, Value
from samebits.passes.core.lowered import ReportFault, introduced_in, is_self_contained

_MOST_EARLY_LOADS = 40  # past which they would take too many registers

# A fault does not count as an effect, since a thread that might report one does the region again instead.
_WITHOUT_EFFECT = nodes.Definition | nodes.Load | nodes.Construct | nodes.Jump | nodes.Return | ReportFault


def is_repeatable(statement: Statement, *, with_loops: bool) -> bool:
    return all(
        isinstance(each, _WITHOUT_EFFECT) and (with_loops or not isinstance(each, nodes.Loop))
        for each in nodes.walk([statement])
    )


def narrowed(run: Body, is_at_risk: Callable[[Statement], bool]) -> tuple[Body, Body, Body]:
    """What can come before the region of a repeatable run, that region, and what comes after it.

    With its loads before it, a region mostly has all its tests at its start, and its loads stay together.
    """
    risks = [position for position, statement in enumerate(run) if is_at_risk(statement)]
    if not risks:
        return run, [], []
    before, middle, after = run[: risks[0]], run[risks[0] : risks[-1] + 1], run[risks[-1] + 1 :]
    region: Body = []
    later: set[Value] = set()
    may_move = len(nodes.find(middle, nodes.Load)) <= _MOST_EARLY_LOADS
    for statement in middle:
        inside = list(nodes.walk([statement]))
        may_move &= is_self_contained([statement])
        if may_move and not is_at_risk(statement) and all(later.isdisjoint(s.operands()) for s in inside):
            before.append(statement)
            continue
        region.append(statement)
        later |= introduced_in([statement])
        may_move &= not any(isinstance(each, ReportFault) for each in inside)  # a thread's first fault counts
    return before, region, after


class Hazards:
    """What a wrong number could do in a region, between a failed test and the thread's acting on it.

    It must not leave the region, make an address, or decide that a load or a loop's turn takes place.
    """

    def __init__(self, region: Body, is_guarded: Callable[[Apply], bool]) -> None:
        self._labels: set[Label] = {construct.label for construct in nodes.find(region, nodes.Construct)}
        self._labels |= {loop.head for loop in nodes.find(region, nodes.Loop)}
        self._suspect = {
            apply.result
            for apply in nodes.find(region, Apply)
            if is_guarded(apply) or (apply.op in ("neg", "abs") and apply.result.type.is_float)
        }
        count = -1
        while count != len(self._suspect):
            count = len(self._suspect)
            for statement in nodes.walk(region):
                self._spread(statement)

    def _spread(self, statement: Statement) -> None:
        suspect = self._suspect
        if isinstance(statement, nodes.Jump | nodes.Loop):
            suspect.update([value for value, source in nodes.bindings(statement) if source in suspect])
        elif isinstance(statement, Apply | nodes.If) and not suspect.isdisjoint(statement.operands()):
            suspect.update(statement.results())

    def needs_right_numbers(self, statement: Statement) -> bool:
        if isinstance(statement, nodes.Jump):
            return statement.target not in self._labels
        if self._suspect.isdisjoint(statement.operands()):
            return isinstance(statement, nodes.Return)
        if isinstance(statement, nodes.If):
            inside = nodes.walk([statement])
            return not is_self_contained([statement]) or any(
                isinstance(s, nodes.Load | nodes.Loop) for s in inside
            )
        return isinstance(statement, nodes.Load)


def exit_of(statement: Statement, loop: nodes.Loop) -> tuple[nodes.Jump, bool] | None:
    """If all that it does is perhaps to leave the loop: its jump, and the condition's value for staying."""
    if isinstance(statement, nodes.If) and not statement.label.values:
        for stays, (inner, outer) in ((True, statement.bodies()), (False, statement.bodies()[::-1])):
            if len(inner) == len(outer) == 1 and nodes.ends_at(inner, statement.label):
                if isinstance(jump := outer[0], nodes.Jump) and jump.target is loop.label:
                    return jump, stays
    return None
