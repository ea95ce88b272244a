"""Scalarisation: write a statement once for each SIMD lane, for a machine that has only scalars.

Needs: threads placed by `coarsening.py`, so that all lanes take the same branches.

Afterwards there is one lane. `access_merging.py` joins the loads and stores again.

    k = first + lane                    v0 = x[first]; v1 = x[first + 1]
    v = x[k]                    =>      y[first] = 2 * v0; y[first + 1] = 2 * v1
    y[k] = 2 * v
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from samebits.ir import nodes
from samebits.ir.nodes import Body, Const, Label, Statement, Value
from samebits.ir.types import I64
from samebits.passes.analysis.divergence import DivergenceAnalysis
from samebits.passes.core.rewriter import Rewriter, copy_leaf


def unroll_lanes(body: Body, lanes: int) -> Body:
    return _Unrolling(body, lanes).rewrite(body) if lanes > 1 else body


class _Unrolling(Rewriter):
    def __init__(self, body: Body, lanes: int) -> None:
        super().__init__()
        self._divergence = DivergenceAnalysis(body, lanes)
        self._lanes: list[dict[Value, Value]] = [self.bound, *({} for _ in range(1, lanes))]

    def _varies(self, value: Value) -> bool:
        return self._divergence.stride(value) != 0

    def _in_lane(self, lane: dict[Value, Value], old: Value) -> Value:
        return lane.get(old) or self.value(old)

    def _places(self, label: Label) -> list[tuple[dict[Value, Value], int]]:
        """The lane and the old position of each value of the new label."""
        return [
            (lane, position)
            for position, value in enumerate(label.values)
            for lane in (self._lanes if self._varies(value) else [self.bound])
        ]

    def new_label(self, old: Label) -> Label:
        return Label([Value(old.values[position].type) for _, position in self._places(old)])

    def carried(self, label: Label, values: Iterable[Value]) -> list[Value]:
        brought = list(values)
        return [self._in_lane(lane, brought[position]) for lane, position in self._places(label)]

    def arrive(self, old: Label, new: Label) -> None:
        for (lane, position), value in zip(self._places(old), new.values, strict=True):
            lane[old.values[position]] = value

    def statement(self, statement: Statement) -> None:
        match statement:
            case nodes.Query(name="lane", result=result):
                for number, lane in enumerate(self._lanes):
                    lane[result] = Const.of(I64, number)
            case nodes.Collective(kind="first", result=result, args=(value,)):
                self.bound[result] = self.value(value)
            case nodes.Construct() | nodes.Jump():
                self.copy(statement)
            case _ if any(map(self._varies, statement.operands())):
                for lane in self._lanes:
                    self.b.add(copy_leaf(statement, partial(self._in_lane, lane), lane))
            case _:
                self.copy(statement)
