"""Loop-invariant code motion for the rows that a kernel uses as small arrays.

Needs: bounds lowered.

A row is a view, so each use loads it again, where code written by hand would keep it in variables. LLVM does
not move those loads, since the report of a fault looks to it like a store. The check stays where it was.

    p = x[i]                            p0 = x[i, 0] if in range else 0
    for j in range(n):          =>      for j in range(n):
        d = x[j] - p                        d0 = x[j, 0] - p0
"""

from __future__ import annotations

from samebits.ir import nodes
from samebits.ir.nodes import Body, Buffer, Space, Statement, Value
from samebits.passes.core.lowered import introduced_in, load_if_in_range, may_change_arguments
from samebits.passes.core.rewriter import Rewriter

_INDEX_OPS, _DEEPEST_INDEX = ("cast", "add", "sub", "mul"), 4  # of an index that is worked out in the loop


def hoist_invariant_rows(body: Body) -> Body:
    has_rows = any(_is_of_rows(load.buffer) for load in nodes.find(body, nodes.Load))
    return _Hoisting().rewrite(body) if has_rows and nodes.find(body, nodes.Loop) else body


def _is_of_rows(buffer: Buffer) -> bool:
    return buffer.space is Space.GLOBAL and any(buffer.shape[: buffer.ndim])


class _Hoisting(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._hoisted: set[Statement] = set()

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, nodes.Loop):
            self._hoist_from(statement)
        if statement not in self._hoisted:
            self.copy(statement)

    def _hoist_from(self, loop: nodes.Loop) -> None:
        inside = [each for each in nodes.walk(loop.body) if each not in self._hoisted]
        if any(map(may_change_arguments, inside)):
            return
        changing = introduced_in([loop]).difference(*(each.results() for each in self._hoisted))
        formulas: dict[Value, nodes.Apply] = {}
        depths: dict[Value, int] = {}
        loaded: dict[tuple[Buffer, tuple[Value, ...]], Value] = {}

        def ahead(value: Value) -> Value:
            if not (apply := formulas.get(value)):
                return self.value(value)
            return self.b.apply(apply.op, tuple(map(ahead, apply.args)), value.type)

        for each in inside:
            if not changing.isdisjoint(each.operands()):
                continue
            if isinstance(each, nodes.Apply) and each.result.type.is_integer:
                depths[each.result] = 1 + max(depths.get(arg, 0) for arg in each.args)
                if depths[each.result] <= _DEEPEST_INDEX and each.op in _INDEX_OPS:
                    formulas[each.result] = each
                    changing.remove(each.result)
            elif isinstance(each, nodes.Load) and _is_of_rows(each.buffer):
                if (key := (each.buffer, each.index)) not in loaded:
                    loaded[key] = load_if_in_range(self.b, each.buffer, list(map(ahead, each.index)))
                self.bound[each.result] = loaded[key]
                self._hoisted.add(each)
