"""Bounds check merging: a repeated check reports nothing, and the loads of a row share one branch.

Needs: bounds lowered, and the body simplified.

LLVM does not thread jumps for a GPU, so each load would wait behind a branch of its own, with a call on its
other side. Only a thread's first fault counts, and a check that it has already made cannot be that.

    if j < n: a = x[j, 0]                   if j < n: a = x[j, 0]; b = x[j, 1]
    else: report_fault(); a = 0     =>      else: report_fault(); a = 0; b = 0
    if j < n: b = x[j, 1]
    else: report_fault(); b = 0
"""

from __future__ import annotations

from itertools import takewhile
from typing import NamedTuple

from samebits.ir import nodes
from samebits.ir.nodes import Body, Const, Label, Statement, Value
from samebits.passes.core.lowered import ReportFault
from samebits.passes.core.rewriter import Rewriter
from samebits.passes.optimize.simplify import simplify

_MOST_LOADS = 16  # each holds a register until it is used


class _CheckedLoad(NamedTuple):
    check: nodes.If
    load: nodes.Load
    failure: Body  # what a thread does if it is out of bounds


def merge_checks(body: Body) -> Body:
    remover = _RepeatedReports()
    rewritten = remover.rewrite(body)
    return _CheckMerger().rewrite(simplify(rewritten) if remover.repeated else body)


class _RepeatedReports(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.repeated: set[Statement] = set()
        self._checked: frozenset[Value] = frozenset()  # on every path to here

    def body(self, body: Body) -> None:
        outer = self._checked
        super().body(body)
        self._checked = outer

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, nodes.If) and (reports := _reports_in(statement.otherwise)):
            if statement.condition in self._checked:
                self.repeated.update(reports)
            self.copy(statement)
            self._checked |= {statement.condition}
        elif statement not in self.repeated:
            self.copy(statement)


def _reports_in(arm: Body) -> Body:
    """Those that a thread makes before it can do anything else."""
    opening = takewhile(lambda each: isinstance(each, ReportFault | nodes.Definition), arm)
    return [each for each in opening if isinstance(each, ReportFault)]


def _as_checked_load(statement: Statement) -> _CheckedLoad | None:
    match statement:
        case nodes.If(
            label=label,
            then=[nodes.Load() as load, nodes.Jump(values=[result]) as inside],
            otherwise=[*failure, nodes.Jump(values=[Const()]) as outside],
        ) if result is load.result and inside.target is outside.target is label:
            if all(isinstance(each, ReportFault | nodes.Definition) for each in failure):
                return _CheckedLoad(statement, load, failure)
    return None


def _groups_in(body: Body) -> list[list[_CheckedLoad]]:
    """A load may move up to the first with its check, past anything that neither writes nor branches."""
    groups: list[list[_CheckedLoad]] = []
    open_groups: dict[Value, tuple[int, list[_CheckedLoad]]] = {}
    defined_at: dict[Value, int] = {}
    for position, statement in enumerate(body):
        if checked := _as_checked_load(statement):
            start, group = open_groups.get(checked.check.condition, (-1, []))
            is_ready = all(defined_at.get(value, -1) < start for value in checked.load.index)
            if _reports_in(checked.failure) or not is_ready or not 0 < len(group) < _MOST_LOADS:
                groups.append(group := [])
                open_groups[checked.check.condition] = position, group
            group.append(checked)
        elif not isinstance(statement, nodes.Definition | nodes.Load):
            open_groups.clear()
        defined_at.update(dict.fromkeys(statement.results(), position))
    return [group for group in groups if len(group) > 1]


class _CheckMerger(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._groups: dict[Statement, list[_CheckedLoad]] = {}

    def body(self, body: Body) -> None:
        for group in _groups_in(body):
            self._groups.update((member.check, group) for member in group)
        super().body(body)

    def statement(self, statement: Statement) -> None:
        group = self._groups.get(statement)
        if group is None:
            self.copy(statement)
        elif statement is group[0].check:
            self._merge(group)

    def _merge(self, group: list[_CheckedLoad]) -> None:
        b, first = self.b, group[0]
        results = Label([member.check.label.values[0] for member in group])
        label = self.new_label(results)
        with b.branch(self.value(first.check.condition), label, expected=first.check.expected) as branch:
            with b.arm(branch, branch.then):
                self.body([member.load for member in group])
                b.jump(label, self.values(member.load.result for member in group))
            with b.arm(branch, branch.otherwise):
                self.body(first.failure)
                b.jump(label, [value for member in group for value in member.check.otherwise[-1].operands()])
        self.arrive(results, label)
