"""Predication around syncs: make all threads of a scope reach each of its barriers and collectives together.

Needs: threads placed, with "local_id" as a thread's index in its block.

The language lets threads return before a barrier, and subgroups go their own ways. Where a machine does not,
the threads that would leave only note their *goal*, which is the label that they are bound for. They stay for
every sync, bringing the identity, and skip the code in between. Both arms of a branch run in turn, and a loop
runs until a vote finds nobody in it. Constructs that keep their threads together are left as they are.

    if i >= n: return               goal = RETURN if i >= n else NONE
    s = subgroup_sum(v)     =>      s = subgroup_sum(v if goal == NONE else 0)
    y[i] = s                        if goal == NONE: y[i] = s
"""

from __future__ import annotations

from itertools import count, groupby

from samebits.ir import nodes
from samebits.ir.builder import Builder, SsaVariable
from samebits.ir.nodes import Body, Const, Construct, Label, Scope, Space, Statement, Value
from samebits.ir.ops import identity
from samebits.ir.types import I32, I64, U32
from samebits.ir.uniformity import Uniformity
from samebits.passes.core.lowered import QUERIES, is_self_contained, outputs_of, use_counts
from samebits.passes.core.rewriter import Rewriter, inline
from samebits.passes.core.stages import Scratch
from samebits.passes.grid.continuations import Sync

_NO_GOAL = Const.of(I32, 0)


def keep_in_lockstep(body: Body, threads: int, least_scope: Scope) -> Body:
    """Every sync is reached by all threads of its own scope, and of `least_scope` if that is wider."""
    b = Builder()
    inline(b, body, {})
    enclosed = b.finish()
    parting = _Parting(enclosed, threads, least_scope)
    if not parting.constructs:
        return body
    lockstep = _Lockstep(enclosed, parting)
    rewritten = lockstep.rewrite(enclosed)
    return lockstep.votes.preparation() + rewritten


class _Parting:
    """Analysis: the constructs in which some threads would miss a sync. No jump leaves the outermost ones."""

    def __init__(self, body: Body, threads: int, least_scope: Scope) -> None:
        self._uniformity = Uniformity(body, QUERIES, (threads,))
        statements = list(nodes.walk(body))
        self._starts = {statement: position for position, statement in enumerate(statements)}
        self._syncs = [
            (self._starts[s], max(s.scope, least_scope)) for s in statements if isinstance(s, Sync)
        ]
        self._ends = {s: self._starts[s] + nodes.size([s]) for s in statements}
        self.constructs: set[Construct] = set()
        known = -1
        while known < len(self.constructs):
            known = len(self.constructs)
            self._visit(body, [])

    def widest_sync(self, first: Statement, last: Statement | None = None) -> Scope:
        """From the start of one statement to the end of another, or of the same."""
        start, end = self._starts[first], self._ends[last or first]
        return max(
            (scope for position, scope in self._syncs if start <= position < end), default=Scope.THREAD
        )

    def _visit(self, body: Body, enclosing: list[Construct]) -> None:
        for statement in body:
            if isinstance(statement, nodes.If):
                if self._uniformity.scope(statement.condition) < self.widest_sync(statement):
                    self.constructs.add(statement)
            elif isinstance(statement, nodes.Jump):
                for depth, construct in enumerate(enclosing):
                    if construct.label is statement.target and self._parts(statement, enclosing[depth:]):
                        self.constructs.add(construct)
            if isinstance(statement, Construct):
                for inner in statement.bodies():
                    self._visit(inner, [*enclosing, statement])

    def _parts(self, jump: nodes.Jump, left: list[Construct]) -> bool:
        first_missed = next((construct for construct in left if isinstance(construct, nodes.Loop)), jump)
        missed = self.widest_sync(first_missed, left[0])
        return self._uniformity.control[jump].scope < missed or not self.constructs.isdisjoint(left)


class _Votes:
    """A group's vote takes one barrier. It sets one of three flags, and clears the next."""

    def __init__(self, b: Builder) -> None:
        self.turn = b.variable(Const.of(I64, 0))
        self._flags = Scratch("votes", U32, (3,), Space.SHARED)
        self._is_used = False

    def anyone(self, b: Builder, scope: Scope, condition: Value) -> Value:
        if scope is Scope.SUBGROUP:
            return b.op("ne", b.collective(scope, "ballot", condition), 0)
        self._is_used = True
        turn = b.read(self.turn)
        b.write(self.turn, b.op("select", b.op("eq", turn, 2), 0, b.op("add", turn, 1)))
        with b.when(condition):
            b.atomic("or", self._flags, [turn], 1)
        self._clear(b, b.read(self.turn))
        return b.op("ne", b.load(self._flags, [turn]), 0)

    def preparation(self) -> Body:
        b = Builder()
        if self._is_used:
            self._clear(b, Const.of(I64, 0))
        return b.body

    def _clear(self, b: Builder, flag: Value) -> None:
        with b.when(b.op("eq", b.query("local_id"), 0)):
            b.store(self._flags, [flag], 0)
        b.add(nodes.Barrier(Scope.GROUP))


class _Lockstep(Rewriter):
    def __init__(self, body: Body, parting: _Parting) -> None:
        super().__init__()
        self.votes = _Votes(self.b)
        self._parting = parting
        self._uses = use_counts(body)
        self._goal = self.b.variable(_NO_GOAL)
        self._numbers = count(1)
        # For each open label that threads wait for: its number as a goal, and the values that they bring.
        self._goals: dict[Label, tuple[Const, list[SsaVariable]]] = {}
        self._stretch_end = Label()

    def statement(self, statement: Statement) -> None:
        b = self.b
        if isinstance(statement, nodes.Jump) and statement.target in self._goals:
            goal, variables = self._goals[statement.target]
            for variable, value in zip(variables, self.values(statement.values), strict=True):
                b.write(variable, value)
            b.write(self._goal, goal)
            b.jump(self._stretch_end)
        elif isinstance(statement, Construct) and statement in self._parting.constructs:
            self._construct(statement)
            b.write(self._goal, _NO_GOAL)
        else:
            self.copy(statement)

    def variables_of(self, loop: nodes.Loop) -> list[SsaVariable]:
        return [self.votes.turn] if self._parting.widest_sync(loop) >= Scope.GROUP else []

    def _is_active(self) -> Value:
        return self.b.op("eq", self.b.read(self._goal), _NO_GOAL)

    def _new_goal(self) -> Const:
        return Const.of(I32, next(self._numbers))

    def _arrive_at(self, goal: Const) -> None:
        b, now = self.b, self.b.read(self._goal)
        b.write(self._goal, b.op("select", b.op("eq", now, goal), _NO_GOAL, now))

    def _is_for_all(self, statement: Statement) -> bool:
        """A declaration is, since its buffer has to stay in view."""
        return isinstance(statement, nodes.Declare) or self._parting.widest_sync(statement) > Scope.THREAD

    def _predicated(self, body: Body) -> None:
        for is_for_all, statements in groupby(body, self._is_for_all):
            if not is_for_all:
                self._stretch(list(statements))
                continue
            for statement in statements:
                are_all_active = self.b.read(self._goal) == _NO_GOAL
                if are_all_active and is_self_contained([statement]):
                    self.body([statement])
                elif isinstance(statement, Construct):
                    self._construct(statement)
                elif isinstance(statement, nodes.Collective):
                    self._collective(statement)
                else:
                    self.copy(statement)

    def _stretch(self, statements: Body) -> None:
        """Code without syncs, which only the active threads run."""
        b, lasting = self.b, outputs_of(statements, self._uses)
        if b.read(self._goal) == _NO_GOAL:  # so what comes before the first jump needs no guard
            plain = next((n for n, s in enumerate(statements) if not is_self_contained([s])), len(statements))
            self.body(statements[:plain])
            statements, lasting = statements[plain:], [value for value in lasting if value not in self.bound]
        variables = _zeros_like(b, lasting)
        with b.branch(self._is_active()) as branch, b.arm(branch, branch.then):
            self._stretch_end = branch.label
            self.body(statements)
            for variable, value in zip(variables, self.values(lasting), strict=True):
                b.write(variable, value)
        self._bind(lasting, variables)

    def _bind(self, values: list[Value], variables: list[SsaVariable]) -> None:
        for value, variable in zip(values, variables, strict=True):
            self.bound[value] = self.b.read(variable)
            self.b.forget(variable)

    def _collective(self, collective: nodes.Collective) -> None:
        b, combiner, (value, *rest) = self.b, collective.combiner, self.values(collective.args)
        neutral = Const.of(value.type, identity(combiner, value.type) if combiner else 0)
        value = b.op("select", self._is_active(), value, neutral)
        self.bound[collective.result] = b.collective(
            collective.scope, collective.kind, value, *rest, combiner=combiner
        )

    def _construct(self, construct: Construct) -> None:
        label = construct.label
        goal, variables = self._goals[label] = self._new_goal(), _zeros_like(self.b, label.values)
        match construct:
            case nodes.If():
                self._branch(construct)
            case nodes.Loop():
                self._loop(construct)
            case nodes.Block(body=body):
                self._predicated(body)
        del self._goals[label]
        self._arrive_at(goal)
        self._bind(label.values, variables)

    def _branch(self, branch: nodes.If) -> None:
        b, otherwise = self.b, self._new_goal()
        waits = b.op("and", self._is_active(), b.op("not", self.value(branch.condition)))
        b.write(self._goal, b.op("select", waits, otherwise, b.read(self._goal)))
        self._arm(branch.then)
        self._arrive_at(otherwise)
        self._arm(branch.otherwise)

    def _arm(self, arm: Body) -> None:
        """A subgroup's vote costs so little that it pays to skip an arm which nobody takes."""
        if self._parting.widest_sync(arm[0], arm[-1]) is Scope.SUBGROUP:
            with self.b.when(self.votes.anyone(self.b, Scope.SUBGROUP, self._is_active())):
                self._predicated(arm)
        else:
            self._predicated(arm)

    def _loop(self, loop: nodes.Loop) -> None:
        b, repeats = self.b, nodes.ends_at(loop.body, loop.head)
        heads = [b.variable(value) for value in self.values(loop.initial)]
        brought = [variable for _, variables in self._goals.values() for variable in variables]
        with b.loop(self._goal, *heads, *brought, *self.variables_of(loop)) as done:
            with b.unless(self.votes.anyone(b, self._parting.widest_sync(loop), self._is_active())):
                b.jump(done)
            self.bound.update(zip(loop.head.values, map(b.read, heads), strict=True))
            self._predicated(loop.body[:-1] if repeats else loop.body)
            for head, value in zip(heads, loop.body[-1].operands() if repeats else (), strict=False):
                b.write(head, self.value(value))
        for head in heads:
            b.forget(head)


def _zeros_like(b: Builder, values: list[Value]) -> list[SsaVariable]:
    return [b.variable(Const(value.type, 0), value.name) for value in values]
