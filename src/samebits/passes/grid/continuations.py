"""Continuation splitting: cut a thread's body at the syncs of one scope, into phases that run in turn.

Needs: bounds lowered.

Phase 0 starts at the top of the kernel and phase k just after the k-th sync. A phase holds all code that can
be reached from there without another sync. On meeting one, a thread saves what it still needs and names the
next phase; syncs are uniform, so all threads name the same. Values that follow cheaply from ids are computed
again instead of saved, which keeps consecutive indices visible as such.

    v = x[i]                phase 0:  save(x[i]); next_phase = 1; return
    sync()          =>      phase 1:  y[i] = restore()
    y[i] = v

Where values wait is up to `cpu/group_phases.py`, `phases.py` and `gpu/block_folding.py`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace

from samebits.ir import nodes
from samebits.ir.nodes import Body, Buffer, Const, Scope, Statement, Value
from samebits.ir.ops import OPS
from samebits.ir.uniformity import Uniformity
from samebits.passes.analysis.ranges import Ranges
from samebits.passes.core.lowered import QUERIES, used_values, within
from samebits.passes.core.rewriter import Rewriter, copy_leaf

_RECOMPUTE_BUDGET = 24

Sync = nodes.Barrier | nodes.Collective
# The way down to a statement: each enclosing body, outermost first, with the position in it.
_Path = list[tuple[Body, int]]


def syncs_of(body: Body, scope: Scope) -> list[Sync]:
    return [s for s in nodes.walk(body) if isinstance(s, Sync) and s.scope is scope]


class Cuts:
    """Analysis: a body's syncs, and what must outlive each."""

    def __init__(self, body: Body, scope: Scope) -> None:
        self.body = body
        self._scope = scope
        self._uniformity = Uniformity(body, QUERIES)
        self.ranges = Ranges(body)
        self.paths = dict(self._find_paths(body, []))
        self.numbers = {sync: number for number, sync in enumerate(self.paths, 1)}
        self.recomputed = self._find_recomputed()
        self.needed = {sync: self._needed_after(path) for sync, path in self.paths.items()}
        earlier = [s for path in self.paths.values() for outer, position in path for s in outer[:position]]
        self.lasting_locals = list(dict.fromkeys(s.buffer for s in earlier if isinstance(s, nodes.Declare)))
        # For simplicity, all of a construct counts as before a sync inside it.
        reach = max((path[0][1] + 1 for path in self.paths.values()), default=0)
        self._partial_returns = {
            statement
            for statement in nodes.walk(body[:reach])
            if isinstance(statement, nodes.Return) and self._uniformity.control[statement].scope < scope
        }
        self.tracks_returns = bool(self._partial_returns)

    def is_uniform(self, value: Value) -> bool:
        return self._uniformity.scope(value) >= self._scope

    def leaves_others(self, statement: Statement) -> bool:
        """Whether this is a `Return` after which other threads may still come to a sync."""
        return statement in self._partial_returns

    def saved(self, sync: Sync) -> list[Value]:
        return [value for value in self.needed[sync] if value not in self.recomputed]

    def _find_paths(self, body: Body, above: _Path) -> Iterator[tuple[Sync, _Path]]:
        for position, statement in enumerate(body):
            if isinstance(statement, Sync) and statement.scope is self._scope:
                yield statement, [*above, (body, position)]
            for inner in statement.bodies():
                yield from self._find_paths(inner, [*above, (body, position)])

    def _find_recomputed(self) -> dict[Value, nodes.Definition]:
        found: dict[Value, nodes.Definition] = {}
        costs: dict[Value, int] = {}
        for statement in nodes.walk(self.body):
            if not isinstance(statement, nodes.Definition) or statement.result.type.is_float:
                continue
            cost = 0
            if isinstance(statement, nodes.Apply):
                cost = min(OPS[statement.op].cost, 4) if statement.op in OPS else 0
                for arg in statement.args:
                    cost += costs.get(arg, 0 if self.is_uniform(arg) else _RECOMPUTE_BUDGET)
            if cost < _RECOMPUTE_BUDGET:
                found[statement.result], costs[statement.result] = statement, cost
        return found

    def _needed_after(self, path: _Path) -> list[Value]:
        """The values in view at a sync that later code uses, in the order of their definitions."""
        needed: set[Value] = set()
        in_view: list[Value] = []
        for body, position in reversed(path):
            here = body[position]
            if isinstance(here, nodes.Loop):
                in_view = here.head.values + in_view
                needed |= used_values(here.body).difference(in_view)
            needed |= used_values(body[position + 1 :])
            in_view = [value for statement in body[:position] for value in statement.results()] + in_view
        for value in reversed(in_view):
            if value in needed and value in self.recomputed:
                needed.update(self.recomputed[value].operands())
        return [value for value in in_view if value in needed]


class Phase(Rewriter, ABC):
    """Builds a thread's body for the phase after `start`, or for the first."""

    def __init__(self, cuts: Cuts, start: Sync | None) -> None:
        super().__init__()
        self.cuts = cuts
        self.start = start
        self._restored: dict[Value, Value] = {}

    @abstractmethod
    def save(self, sync: Sync, old: Value, value: Value) -> None: ...

    @abstractmethod
    def restore(self, sync: Sync, old: Value) -> Value: ...

    @abstractmethod
    def reach(self, sync: Sync) -> None:
        """Name the next phase."""

    @abstractmethod
    def mark_returned(self) -> None: ...

    @abstractmethod
    def returned(self) -> tuple[Value, Buffer, Value]:
        """Whether any thread has returned, and the place that says whether this one has."""

    @abstractmethod
    def local_element(self, buffer: Buffer, row: Value) -> tuple[Buffer, Value]:
        """Where this thread keeps an element of a local buffer that outlives a sync."""

    def is_unchanged(self, old: Value) -> bool:
        return self.value(old) is self._restored.get(old)

    def build(self) -> Body:
        b, cuts = self.b, self.cuts
        if self.start is None:
            return self.rewrite(cuts.body)
        if cuts.tracks_returns:
            anyone, flags, position = self.returned()
            with b.unless(b.op("not", anyone), expected=True), b.when(b.load(flags, [position])):
                b.leave()
        for old in cuts.needed[self.start]:
            if old in cuts.recomputed:
                self.copy(cuts.recomputed[old])
                continue
            value = self.restore(self.start, old)
            value = within(b, value, *cuts.ranges.of(old)) if old.type.is_integer else value
            self.bound[old] = self._restored[old] = value
        self._resume(cuts.paths[self.start])
        return b.finish()

    def _resume(self, path: _Path) -> None:
        """Copy what follows the end of `path`, inside blocks that stand for the constructs around it."""
        (body, position), *deeper = path
        construct = body[position]
        if isinstance(construct, nodes.Construct):
            label = self.targets[construct.label] = self.new_label(construct.label)
            with self.b.block(label):
                if isinstance(construct, nodes.Loop):
                    self._finish_turn(construct, deeper)
                    self.b.jump(label, self.values(construct.label.values))
                else:
                    self._resume(deeper)
            self.arrive(construct.label, label)
        self.body(body[position + 1 :])

    def _finish_turn(self, loop: nodes.Loop, deeper: _Path) -> None:
        turn_end = self.targets[loop.head] = self.new_label(loop.head)
        with self.b.block(turn_end):
            self._resume(deeper)
        self.body([replace(loop, initial=turn_end.values)])

    def statement(self, statement: Statement) -> None:
        b, cuts = self.b, self.cuts
        match statement:
            case nodes.Barrier() | nodes.Collective() if statement in cuts.paths:
                for old in cuts.saved(statement):
                    self.save(statement, old, self.value(old))
                self.reach(statement)
                b.leave()
            case nodes.Return() if cuts.leaves_others(statement):
                self.mark_returned()
                b.leave()
            case nodes.Declare(buffer=buffer) if buffer in cuts.lasting_locals:
                with b.count(0, buffer.fixed_shape[0], 1) as row:
                    home, position = self.local_element(buffer, row)
                    b.store(home, [position], Const(buffer.type, 0))
            case nodes.Access(buffer=buffer, index=(row, *_)) if buffer in cuts.lasting_locals:
                home, position = self.local_element(buffer, self.value(row))
                b.add(copy_leaf(replace(statement, buffer=home, index=(position,)), self.value, self.bound))
            case _:
                self.copy(statement)
