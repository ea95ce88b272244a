"""How far each value is the same across threads, and which condition keeps threads apart.

A value is uniform across a scope when all threads of that scope that reach it together hold the same bits.
The validator uses this to place barriers; the emitter uses it to choose between scalars and vectors.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from samebits.ir import nodes
from samebits.ir.lane_offsets import LaneOffsets
from samebits.ir.nodes import Body, Label, Scope, Space, Statement, Value

_MEMORY_SCOPE = {Space.GLOBAL: Scope.GRID, Space.SHARED: Scope.GROUP, Space.LOCAL: Scope.THREAD}


class Control(NamedTuple):
    """How far threads stay together, and the branch that parts them beyond that."""

    scope: Scope = Scope.GRID
    branch: nodes.If | None = None

    def meet(self, other: Control) -> Control:
        return other if other.scope < self.scope else self


class Uniformity:
    def __init__(
        self,
        body: Body,
        queries: Mapping[str, Scope] = nodes.QUERIES,
        group_size: tuple[int, ...] | None = None,
    ) -> None:
        """With `group_size`, it also sees what a subgroup's threads have in common in their ids."""
        self._queries = queries
        self._scopes: dict[Value, Scope] = {}
        self._origins: dict[Value, Statement] = {}
        self._arrivals: dict[Label, Control] = {}
        self._exits: dict[nodes.Loop, dict[Label, Control]] = defaultdict(dict)  # the jumps out of each loop
        self._jumps = Counter(jump.target for jump in nodes.find(body, nodes.Jump))
        self.control: dict[Statement, Control] = {}  # at each barrier, collective, return and outward jump
        self._changed = True
        while self._changed:
            self._changed = False
            self._passed: dict[Label, Control] = {}  # like `_arrivals`, but of the jumps seen so far
            self._lanes = group_size and LaneOffsets(
                group_size, lambda value: self.scope(value) > Scope.THREAD
            )
            self._visit(body, [])

    def scope(self, value: Value) -> Scope:
        return self._scopes.get(value, Scope.GRID)

    def origin(self, value: Value) -> Statement | None:
        """The statement from which a value's differences stem."""
        return self._origins.get(value)

    def arrival(self, label: Label) -> Scope:
        """The scope whose threads all come to the label by one jump, if they come at all."""
        return self._arrivals.get(label, Control()).scope

    def has_one_source(self, construct: nodes.Construct) -> bool:
        """Whether all threads that reach the construct's label bring it values from one moment."""
        return (
            self._jumps[construct.label] == 1
            and not isinstance(construct, nodes.Loop)
            and any(nodes.ends_at(body, construct.label) for body in construct.bodies())
        )

    def _lower(self, value: Value, scope: Scope, origin: Statement | None) -> None:
        if scope < self.scope(value):
            self._scopes[value] = scope
            if origin:
                self._origins[value] = origin
            self._changed = True

    def _follow(self, value: Value, source: Value) -> None:
        if source in self._scopes:  # any other is the same for the whole grid
            self._lower(value, self._scopes[source], self.origin(source))

    def _visit(self, body: Body, enclosing: list[nodes.Construct]) -> None:
        for statement in body:
            match statement:
                case nodes.Apply(result=result, args=args) if self._lanes and self._lanes.apply(statement):
                    self._lower(result, Scope.SUBGROUP, next(filter(None, map(self.origin, args)), None))
                case nodes.Query(result=result) if self._lanes and self._lanes.query(statement):
                    self._lower(result, Scope.SUBGROUP, statement)
                case nodes.Apply(result=result, args=args):
                    for arg in args:
                        self._follow(result, arg)
                case nodes.Query(result=result, name=name):
                    self._lower(result, self._queries[name], statement)
                case nodes.Load(result=result, buffer=buffer, index=index):
                    self._lower(result, _MEMORY_SCOPE[buffer.space], statement)
                    for position in index:
                        self._follow(result, position)
                case nodes.Barrier() | nodes.Return():
                    self.control[statement] = self._control(enclosing)
                case nodes.Collective(result=result, kind=kind):
                    self.control[statement] = self._control(enclosing)
                    self._lower(result, Scope.THREAD if "scan" in kind else statement.scope, statement)
                    if kind == "shuffle":
                        self._follow(result, statement.args[1])
                case nodes.Jump():
                    self._jump(statement, enclosing)
                case nodes.Construct():
                    if isinstance(statement, nodes.Loop):
                        for carried, start in zip(statement.head.values, statement.initial, strict=True):
                            self._follow(carried, start)
                    for inner in statement.bodies():
                        self._visit(inner, [*enclosing, statement])
                case _ if not isinstance(statement, nodes.Extent):  # such as an atomic
                    for result in statement.results():
                        self._lower(result, Scope.THREAD, statement)

    def _control(self, constructs: list[nodes.Construct]) -> Control:
        """How far the threads that entered `constructs[0]` are still together, returns aside."""
        control = Control()
        labels = set()
        for construct in constructs:
            if isinstance(construct, nodes.If):
                control = control.meet(Control(self.scope(construct.condition), construct))
            labels.add(construct.label)
            control = control.meet(self._passed.get(construct.label, Control()))
            if isinstance(construct, nodes.Loop):
                # Threads that leave a loop are missed on its next turn, even before the jump.
                for label, departure in self._exits[construct].items():
                    control = control.meet(departure) if label in labels else control
        return control

    def _jump(self, jump: nodes.Jump, enclosing: list[nodes.Construct]) -> None:
        label = jump.target
        for value, source in zip(label.values, jump.values, strict=True):
            self._follow(value, source)
        depth = next((d for d, construct in enumerate(enclosing) if construct.label is label), None)
        if depth is None:
            return  # a loop's head, which has one jump that all remaining threads take
        control = self.control[jump] = self._passed[label] = self._control(enclosing[depth:])
        if control.scope < self.arrival(label):
            self._arrivals[label] = control
            self._changed = True
        for left in enclosing[depth:]:
            if isinstance(left, nodes.Loop) and control.scope < self._exits[left].get(label, Control()).scope:
                self._exits[left][label] = control
                self._changed = True
        if not self.has_one_source(enclosing[depth]):
            origin = self.origin(control.branch.condition) if control.branch else None
            for value in label.values:
                self._lower(value, control.scope, origin)
