"""Redundant load elimination across float atomic adds, which change no argument until their phase ends.

Needs: the body simplified, with exact sums not yet lowered.

LLVM cannot do this, since it sees such an add as a store to unknown memory. A load that fails its bounds
check goes too: the thread has already met that fault.

    atomic_add(a, j, v[i] * s)              u = v[i]
    atomic_add(a, k, v[i] * t)      =>      atomic_add(a, j, u * s); atomic_add(a, k, u * t)
"""

from __future__ import annotations

from collections.abc import Hashable

from samebits.ir import nodes
from samebits.ir.nodes import Body, Space, Statement, Value
from samebits.passes.core.lowered import is_self_contained, may_change_arguments
from samebits.passes.core.rewriter import Rewriter


def reuse_loads(body: Body) -> Body:
    return _Reuse().rewrite(body)


def _load_in(statement: Statement) -> nodes.Load | None:
    """The load that a statement is, or of which it is only the bounds check."""
    match statement:
        case nodes.Load():
            return statement
        case nodes.If(then=[nodes.Load() as load, nodes.Jump(values=[given])], otherwise=[*_, nodes.Jump()]):
            is_check = statement.expected and given is load.result and is_self_contained([statement])
            return load if is_check else None
    return None


class _Reuse(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._loaded: dict[Hashable, Value] = {}

    def body(self, body: Body) -> None:
        in_view = self._loaded
        self._loaded = dict(in_view)
        super().body(body)
        self._loaded = in_view

    def statement(self, statement: Statement) -> None:
        if (load := _load_in(statement)) and load.buffer.space is Space.GLOBAL:
            (result,) = statement.results()
            key = load.buffer, self.values(load.index), self.values(statement.operands())
            if key not in self._loaded:
                self.copy(statement)
            self.bound[result] = self._loaded.setdefault(key, self.value(result))
            return
        if any(map(may_change_arguments, nodes.walk([statement]))):
            self._loaded.clear()
        self.copy(statement)
