"""Turn the IR's constructs into the structured control flow of SPIR-V.

There, a branch may leave only the selection that it is directly in, or the innermost *breakable*, which is a
loop or a switch. So a construct that is left from deeper inside is wrapped in a switch of one case. A jump
across several breakables sets a flag for each, and breaks; after each, its flag says to break again.

Jumps leave their values in variables, which every driver turns into registers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from samebits.backends.spirv.codes import Hint, Op
from samebits.backends.spirv.module import Function, Id
from samebits.ir import nodes
from samebits.ir.nodes import Body, Label, Value
from samebits.ir.types import BOOL, U32

_NO_HINT = Hint["None"]


@dataclass
class _Landing:
    block: Id
    variables: list[Id] = field(default_factory=list)
    is_reached: bool = False
    passes_on: Id | None = None  # a breakable's flag, which says that the thread's target is further out


def _left_from_inside(body: Body) -> set[Label]:
    """The labels that some jump goes to from a nested construct."""
    found = set()
    for construct in nodes.find(body, nodes.Construct):
        for inner in construct.bodies():
            if isinstance(last := inner[-1], nodes.Jump) and last.target is not construct.label:
                found.add(last.target)
    return found


class ControlFlow:
    """`emit` writes a body's statements, and `bind` gives a label's values their ids."""

    def __init__(
        self,
        function: Function,
        body: Body,
        emit: Callable[[Body], None],
        bind: Callable[[Sequence[Value], list[Id]], None],
    ) -> None:
        self._function, self._module = function, function.module
        self._emit, self._bind = emit, bind
        self._needs_break = _left_from_inside(body)
        self._landings: dict[Label, _Landing] = {}
        self._breakables: list[Label] = []

    def construct(self, construct: nodes.Construct, operands: Sequence[Id]) -> None:
        function, label = self._function, construct.label
        landing = self._open(label)
        is_breakable = isinstance(construct, nodes.Loop) or label in self._needs_break
        if is_breakable:
            self._breakables.append(label)
        if isinstance(construct, nodes.Loop):
            self._loop(construct, operands, landing)
        elif is_breakable:
            self._switch(construct, operands, landing)
        elif isinstance(construct, nodes.If):
            self._selection(construct, operands[0], landing.block)
        else:
            self._emit(*construct.bodies())
        if is_breakable:
            self._breakables.pop()
        if landing.is_reached or landing.passes_on or is_breakable or isinstance(construct, nodes.If):
            function.start(landing.block)
            self._land(label)

    def jump(self, label: Label, values: Sequence[Id]) -> None:
        target = self._landings[label]
        target.is_reached = True
        self._pass(target, values)
        if label in self._breakables:
            for crossed in self._breakables[self._breakables.index(label) + 1 :]:
                self._function.emit(Op.Store, self._flag_of(crossed), self._module.integer(BOOL, True))
            target = self._landings[self._breakables[-1]]
        self._function.emit(Op.Branch, target.block)

    def _open(self, label: Label) -> _Landing:
        variables = [self._function.variable(self._module.bits_type(value.type)) for value in label.values]
        self._landings[label] = _Landing(self._module.new_id(), variables)
        return self._landings[label]

    def _pass(self, landing: _Landing, values: Sequence[Id]) -> None:
        for variable, value in zip(landing.variables, values, strict=True):
            self._function.emit(Op.Store, variable, value)

    def _receive(self, label: Label) -> None:
        pairs = zip(label.values, self._landings[label].variables, strict=True)
        self._bind(
            label.values,
            [self._function.define(Op.Load, self._module.bits_type(v.type), at) for v, at in pairs],
        )

    def _flag_of(self, label: Label) -> Id:
        """It is false at the function's start, and again after each use."""
        function, landing = self._function, self._landings[label]
        if not landing.passes_on:
            landing.passes_on = function.variable(self._module.bits_type(BOOL))
            with function.at_entry():
                function.emit(Op.Store, landing.passes_on, self._module.integer(BOOL, False))
        return landing.passes_on

    def _land(self, label: Label) -> None:
        function, module, landing = self._function, self._module, self._landings[label]
        if landing.passes_on:
            outer = self._landings[self._breakables[-1]].block
            if not landing.is_reached:
                function.emit(Op.Branch, outer)
                return
            goes_further, stays = (
                function.define(Op.Load, module.bits_type(BOOL), landing.passes_on),
                module.new_id(),
            )
            function.emit(Op.Store, landing.passes_on, module.integer(BOOL, False))
            leaves = module.new_id()
            function.emit(Op.SelectionMerge, stays, _NO_HINT)
            function.emit(Op.BranchConditional, goes_further, leaves, stays)
            function.start(leaves)
            function.emit(Op.Branch, outer)
            function.start(stays)
        if landing.is_reached:
            self._receive(label)
        else:
            function.emit(Op.Unreachable)

    def _selection(self, branch: nodes.If, condition: Id, merge: Id) -> None:
        function, arms = self._function, (self._module.new_id(), self._module.new_id())
        function.emit(Op.SelectionMerge, merge, Hint.DontFlatten if branch.expected else _NO_HINT)
        function.emit(Op.BranchConditional, condition, *arms)
        for block, body in zip(arms, branch.bodies(), strict=True):
            function.start(block)
            self._emit(body)

    def _switch(self, construct: nodes.Construct, operands: Sequence[Id], landing: _Landing) -> None:
        function, case = self._function, self._module.new_id()
        function.emit(Op.SelectionMerge, landing.block, _NO_HINT)
        function.emit(Op.Switch, self._module.integer(U32, 0), case)
        function.start(case)
        if isinstance(construct, nodes.If):
            self._selection(construct, operands[0], merge := self._module.new_id())
            function.start(merge)
            function.emit(Op.Unreachable)
        else:
            self._emit(*construct.bodies())

    def _loop(self, loop: nodes.Loop, initial: Sequence[Id], landing: _Landing) -> None:
        function, header, body = self._function, self._module.new_id(), self._module.new_id()
        again = self._open(loop.head)
        self._pass(again, initial)
        function.emit(Op.Branch, header)
        function.start(header)
        function.emit(Op.LoopMerge, landing.block, again.block, _NO_HINT)
        function.emit(Op.Branch, body)
        function.start(body)
        self._receive(loop.head)
        self._emit(loop.body)
        function.start(again.block)
        function.emit(Op.Branch, header)
