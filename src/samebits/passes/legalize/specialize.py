"""Specialisation: write a launch's facts into the program, as constants and promised ranges.

Needs: bounds lowered.

It also renumbers the launch's axes in the order in which the hardware walks them. For an (n, 3) array:

    x.shape[0]      =>      within(x.shape[0], 0, limit)
    x.shape[1]      =>      3
"""

from __future__ import annotations

from collections.abc import Container
from math import prod

from samebits.ir import nodes
from samebits.ir.nodes import Body, Const, Program, Statement, Value
from samebits.ir.types import I64
from samebits.passes.core.facts import ArrayFacts, Facts
from samebits.passes.core.lowered import used_values, within
from samebits.passes.core.rewriter import Rewriter


def specialize(body: Body, program: Program, facts: Facts) -> Body:
    return _Specializer(program, facts, used_values(body)).rewrite(body)


def end_absent_threads(body: Body, program: Program, facts: Facts) -> Body:
    """Make the threads that a short group lacks return at once, so that later passes see whole groups."""
    if facts.whole_groups:
        return body
    tests = _Specializer(program, facts)
    tests.end_absent_threads()
    return Rewriter(tests.b).rewrite(body)


class _Specializer(Rewriter):
    def __init__(self, program: Program, facts: Facts, used: Container[Value] = ()) -> None:
        super().__init__()
        self._facts = facts
        self._group_size = program.group_size or ()
        self._arguments = dict(zip(program.parameters, facts.arguments, strict=True))
        for parameter, small in self._arguments.items():
            if isinstance(parameter, Value) and parameter.type is I64 and small and parameter in used:
                self.bound[parameter] = within(self.b, parameter, -facts.limit, facts.limit)

    def statement(self, statement: Statement) -> None:
        match statement:
            case nodes.Query(result=result, name=name, axis=axis) if name in nodes.QUERIES:
                self.bound[result] = self._query(name, axis)
            case nodes.Extent(result=result, buffer=buffer, axis=axis):
                array = self._arguments[buffer]
                assert isinstance(array, ArrayFacts)
                if (extent := array.extents[axis]) is not None:
                    self.bound[result] = Const.of(I64, extent)
                else:
                    most = self._facts.limit if array.small else I64.highest
                    self.bound[result] = within(self.b, self.b.extent(buffer, axis), 0, most)
            case _:
                self.copy(statement)

    def _query(self, name: str, axis: int) -> Value:
        b = self.b
        most = self._facts.most_threads
        size = self._group_size[axis] if self._group_size else 1
        if name == "num_groups":
            return b.op("floordiv", b.op("add", self._query("num_threads", axis), size - 1), size)
        if name == "global_id" and self._group_size:
            return b.op(
                "add", b.op("mul", self._query("group_id", axis), size), self._query("local_id", axis)
            )
        low, high = {
            "local_id": (0, size - 1),
            "lane_id": (0, min(prod(self._group_size), nodes.SUBGROUP_SIZE) - 1),
            "subgroup_id": (0, (prod(self._group_size) - 1) // nodes.SUBGROUP_SIZE),
            "group_id": (0, (most - 1) // size),
            "global_id": (0, most - 1),
            "num_threads": (1, most),
        }[name]
        return within(b, b.query(name, self._facts.axis_order.index(axis)), low, high)

    def end_absent_threads(self) -> None:
        for axis in range(len(self._group_size)):
            exists = self.b.op("lt", self._query("global_id", axis), self._query("num_threads", axis))
            with self.b.unless(exists):
                self.b.leave()
