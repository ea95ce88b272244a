"""Split a group's work at its barriers, so that one hardware thread can run the whole group.

Phase 0 starts at the top of the kernel and phase k just after the k-th barrier. A phase holds all code that
can be reached from there without another barrier. On meeting one, a thread saves what it still needs and
names the next phase; barriers are uniform, so all threads name the same. Values that follow cheaply from
ids are computed again instead of saved, which keeps consecutive indices visible as such.
Needs: bounds and group collectives lowered.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.nodes import Body, Buffer, Const, Scope, Space, Statement, Value
from samebits.ir.ops import OPS
from samebits.ir.types import BOOL, I32
from samebits.ir.uniformity import Uniformity
from samebits.passes.lowered import QUERIES, within
from samebits.passes.ranges import Ranges
from samebits.passes.rewrite import Rewriter, copy_leaf

_DONE = -1
_RECOMPUTE_BUDGET = 24

# The way down to a statement: each enclosing body, outermost first, with the position in it.
Path = list[tuple[Body, int]]


def run_in_phases(b: Builder, body: Body, threads: int, for_each_thread: Callable[[Body], None]) -> None:
    """Build one group's work. `for_each_thread` must build a loop that runs a body for all `threads`."""
    paths = list(_barrier_paths(body, []))
    if not paths:
        for_each_thread(body)
        return
    group = _Group(body, paths, threads)
    b.store(group.next_phase, [0], 0)
    if group.tracks_returns:
        b.add(nodes.Declare(group.returned))
        b.store(group.any_returned, [0], False)
    with b.loop() as done:
        for number, path in enumerate([[], *paths]):
            with b.when(b.op("eq", b.load(group.next_phase, [0]), number)):
                b.store(group.next_phase, [0], _DONE)
                for_each_thread(_Phase(group, b).build(path))
        with b.when(b.op("eq", b.load(group.next_phase, [0]), _DONE)):
            b.jump(done)


def _is_cut(statement: Statement) -> bool:
    return isinstance(statement, nodes.Barrier) and statement.scope is Scope.GROUP


def _barrier_paths(body: Body, above: Path) -> Iterator[Path]:
    for position, statement in enumerate(body):
        if _is_cut(statement):
            yield [*above, (body, position)]
        for inner in statement.bodies():
            yield from _barrier_paths(inner, [*above, (body, position)])


def _statement_at(path: Path) -> Statement:
    body, position = path[-1]
    return body[position]


class _Group:
    """What the phases share: where values wait, and which are needed after each barrier."""

    def __init__(self, body: Body, paths: list[Path], threads: int) -> None:
        self.body = body
        self.threads = threads
        self.uniformity = Uniformity(body, QUERIES)
        self.ranges = Ranges(body)
        self.next_phase = Buffer("next_phase", I32, (1,), Space.SHARED)
        self.returned = Buffer("returned", BOOL, (threads,), Space.SHARED)
        self.any_returned = Buffer("any_returned", BOOL, (1,), Space.SHARED)
        self.tracks_returns = any(self._may_return_before(path) for path in paths)
        self.numbers = {_statement_at(path): number for number, path in enumerate(paths, 1)}
        self.recomputed = self._find_recomputed()
        self.needed = {_statement_at(path): self._needed_after(path) for path in paths}
        self._slots: dict[Value, Buffer] = {}
        # A local buffer that outlives a barrier becomes a shared one with a column for each thread.
        self.columns = {
            s.buffer: replace(s.buffer, shape=(s.buffer.fixed_shape[0] * threads,), space=Space.SHARED)
            for path in paths
            for outer, position in path
            for s in outer[:position]
            if isinstance(s, nodes.Declare)
        }

    def is_uniform(self, value: Value) -> bool:
        return self.uniformity.scope(value) >= Scope.GROUP

    def slot(self, value: Value) -> Buffer:
        shape = (1 if self.is_uniform(value) else self.threads,)
        return self._slots.setdefault(value, Buffer(value.name, value.type, shape, Space.SHARED))

    @staticmethod
    def _may_return_before(path: Path) -> bool:
        # All of a loop, and for simplicity all of any construct, counts as before a barrier inside it.
        body, position = path[0]
        return any(isinstance(statement, nodes.Return) for statement in nodes.walk(body[: position + 1]))

    def _find_recomputed(self) -> dict[Value, nodes.Definition]:
        found: dict[Value, nodes.Definition] = {}
        costs: dict[Value, int] = {}
        for statement in nodes.walk(self.body):
            if not isinstance(statement, nodes.Definition) or statement.result.type.is_float:
                continue
            cost = 0
            if isinstance(statement, nodes.Apply):
                cost = min(OPS[statement.op].cost, 4) if statement.op in OPS else 0
                cost += sum(
                    costs.get(arg, 0 if self.is_uniform(arg) else _RECOMPUTE_BUDGET) for arg in statement.args
                )
            if cost < _RECOMPUTE_BUDGET:
                found[statement.result], costs[statement.result] = statement, cost
        return found

    def _needed_after(self, path: Path) -> list[Value]:
        """The values in view at a barrier that later code uses, in the order of their definitions."""
        needed: set[Value] = set()
        in_view: list[Value] = []
        for body, position in reversed(path):
            here = body[position]
            if isinstance(here, nodes.Loop):
                in_view = here.head.values + in_view
                needed |= _uses(here.body).difference(in_view)
            needed |= _uses(body[position + 1 :])
            in_view = [value for statement in body[:position] for value in statement.results()] + in_view
        for value in reversed(in_view):
            if value in needed and value in self.recomputed:
                needed.update(self.recomputed[value].operands())
        return [value for value in in_view if value in needed]


def _uses(body: Body) -> set[Value]:
    return {value for statement in nodes.walk(body) for value in statement.operands()}


class _Phase(Rewriter):
    """Builds a thread's body for one phase. Uniform values are read in `outer`, before any thread runs."""

    def __init__(self, group: _Group, outer: Builder) -> None:
        super().__init__()
        self._group = group
        self._outer = outer
        self._thread = within(self.b, self.b.query("local_index"), 0, group.threads - 1)
        self._restored: dict[Value, Value] = {}

    def build(self, path: Path) -> Body:
        b, group = self.b, self._group
        if not path:
            return self.rewrite(group.body)
        if group.tracks_returns:
            all_here = self._outer.op("not", self._outer.load(group.any_returned, [0]))
            with b.unless(all_here, expected=True), b.when(b.load(group.returned, [self._thread])):
                b.leave()
        for value in group.needed[_statement_at(path)]:
            if value in group.recomputed:
                self.copy(group.recomputed[value])
            else:
                self.bound[value] = self._restored[value] = self._restore(value)
        self._resume(path)
        return b.finish()

    def _restore(self, value: Value) -> Value:
        group = self._group
        b, position = (
            (self._outer, Const.of(self._thread.type, 0))
            if group.is_uniform(value)
            else (self.b, self._thread)
        )
        restored = b.load(group.slot(value), [position])
        return within(b, restored, *group.ranges.of(value)) if value.type.is_integer else restored

    def _resume(self, path: Path) -> None:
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

    def _finish_turn(self, loop: nodes.Loop, deeper: Path) -> None:
        turn_end = self.targets[loop.head] = self.new_label(loop.head)
        with self.b.block(turn_end):
            self._resume(deeper)
        self.body([replace(loop, initial=turn_end.values)])

    def statement(self, statement: Statement) -> None:
        b, group = self.b, self._group
        match statement:
            case nodes.Barrier() if _is_cut(statement):
                for value in group.needed[statement]:
                    if value not in group.recomputed and self.value(value) is not self._restored.get(value):
                        b.store(
                            group.slot(value),
                            [0 if group.is_uniform(value) else self._thread],
                            self.value(value),
                        )
                b.store(group.next_phase, [0], group.numbers[statement])
                b.leave()
            case nodes.Return() if group.tracks_returns and statement is not group.body[-1]:
                b.store(group.returned, [self._thread], True)
                b.store(group.any_returned, [0], True)
                b.leave()
            case nodes.Declare(buffer=buffer) if buffer in group.columns:
                with b.count(0, buffer.fixed_shape[0], 1) as row:
                    b.store(group.columns[buffer], [self._in_column(row)], Const(buffer.type, 0))
            case nodes.Access(buffer=buffer, index=(row, *_)) if buffer in group.columns:
                moved = replace(
                    statement, buffer=group.columns[buffer], index=(self._in_column(self.value(row)),)
                )
                b.add(copy_leaf(moved, self.value, self.bound))
            case _:
                self.copy(statement)

    def _in_column(self, row: Value) -> Value:
        return self.b.op("add", self.b.op("mul", row, self._group.threads), self._thread)
