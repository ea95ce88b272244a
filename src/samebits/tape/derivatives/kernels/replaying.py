"""Write a part of a kernel again for its values alone, with no effect on any argument."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from samebits.frontend.semantics.emitter import Emitter
from samebits.ir import nodes
from samebits.ir.nodes import Body, Buffer, Statement, Value
from samebits.passes.core.rewriter import Rewriter
from samebits.tape.derivatives.kernels.addresses import INCREMENT
from samebits.tape.derivatives.kernels.logs import LOGGED, incremented


def replay(emit: Emitter, bound: dict[Value, Value], body: Body, leave: Callable[[nodes.Jump], None]) -> None:
    """`leave` writes what stands for each jump out of these statements. `bound` gets their values."""
    _Replay(emit, bound, leave).body(body)


class _Replay(Rewriter):
    """A local array that is declared in the part is filled again, so its loads need no log."""

    def __init__(self, emit: Emitter, bound: dict[Value, Value], leave: Callable[[nodes.Jump], None]) -> None:
        super().__init__(emit)
        self.bound, self._leave = bound, leave
        self._locals: dict[Buffer, Buffer] = {}
        self._found: set[Value] = set()  # in those

    def statement(self, statement: Statement) -> None:
        match statement:
            case nodes.Jump() if statement.target not in self.targets:
                self._leave(statement)
            case nodes.Declare(buffer=buffer):
                self._locals[buffer] = replace(buffer)
                self.b.add(nodes.Declare(self._locals[buffer]))
            case nodes.Atomic(buffer=buffer) if buffer in self._locals and statement.op == INCREMENT:
                index, (term,) = self.values(statement.index), self.values(statement.args)
                incremented(self.b, self._locals[buffer], index, term)
            case nodes.Access(buffer=buffer) if buffer in self._locals:
                self._found.update(statement.results())
                self.copy(replace(statement, buffer=self._locals[buffer]))
            case nodes.InlinedCall(args=(loaded,), values=(entry,)) if statement.function == LOGGED:
                self.bound[statement.outputs[0]] = self.value(loaded if loaded in self._found else entry)
            case nodes.Store() | nodes.Atomic():
                pass
            case _:
                self.copy(statement)
