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
from samebits.ir.nodes import Body, Const, Space, Statement, Value
from samebits.passes.core.lowered import ReportFault, is_self_contained, may_change_arguments
from samebits.passes.core.rewriter import Rewriter


def reuse_loads(body: Body, *, of_rows: bool) -> Body:
    """With `of_rows`, also the checks that several loads share, or whose loads were moved out of a loop."""
    return _Reuse(of_rows).rewrite(body)


class _Reuse(Rewriter):
    def __init__(self, of_rows: bool) -> None:
        super().__init__()
        self._of_rows = of_rows
        self._loaded: dict[Hashable, tuple[Value, ...]] = {}

    def body(self, body: Body) -> None:
        in_view = self._loaded
        self._loaded = dict(in_view)
        super().body(body)
        self._loaded = in_view

    def statement(self, statement: Statement) -> None:
        if key := self._key(statement):
            if key not in self._loaded:
                self.copy(statement)
                self._loaded[key] = self.values(statement.results())
            self.bound.update(zip(statement.results(), self._loaded[key], strict=True))
            return
        if any(map(may_change_arguments, nodes.walk([statement]))):
            self._loaded.clear()
        self.copy(statement)

    def _key(self, statement: Statement) -> Hashable:
        """Equal for loads, or checked loads, that give the same. None for any other statement."""
        match statement:
            case nodes.Load(buffer=buffer, index=index) if buffer.space is Space.GLOBAL:
                return buffer, self.values(index)
            case nodes.If(
                expected=True,
                then=[*loads, nodes.Jump(values=[_, *_] as given)],
                otherwise=[*failure, nodes.Jump(values=defaults)],
            ) if is_self_contained([statement]) and (self._of_rows or len(loads) == len(given) == 1):
                keys = {load.result: self._key(load) for load in loads if isinstance(load, nodes.Load)}
                is_check = all(isinstance(each, nodes.Definition | ReportFault) for each in failure)
                is_plain = len(keys) == len(loads) and all(keys.values())
                if is_check and is_plain and all(isinstance(each, Const) for each in defaults):
                    sources = tuple(keys.get(each) or self.value(each) for each in given)
                    reports = any(isinstance(each, ReportFault) for each in failure)
                    return self.value(statement.condition), sources, tuple(defaults), reports
        return None
