"""Write a launch's facts into the program, as constants and promised ranges, and renumber its axes.

Also ends the threads that a short group lacks, so that later passes see whole groups only.
Needs: a validated program, or one after `bounds.py`.
"""

from __future__ import annotations

from math import prod

from samebits.ir import nodes
from samebits.ir.nodes import Body, Const, Program, Statement, Value
from samebits.ir.types import I64
from samebits.passes.facts import ArrayFacts, Facts
from samebits.passes.lowered import within
from samebits.passes.rewrite import Rewriter


def specialize(body: Body, program: Program, facts: Facts) -> Body:
    return _Specializer(program, facts).rewrite(body)


class _Specializer(Rewriter):
    def __init__(self, program: Program, facts: Facts) -> None:
        super().__init__()
        self._facts = facts
        self._group_size = program.group_size or ()
        self._arguments = dict(zip(program.parameters, facts.arguments, strict=True))
        for parameter, small in self._arguments.items():
            if isinstance(parameter, Value) and parameter.type is I64 and small:
                self.bound[parameter] = within(self.b, parameter, -facts.limit, facts.limit)
        if not facts.whole_groups:
            for axis in range(len(self._group_size)):
                exists = self.b.op("lt", self._query("global_id", axis), self._query("num_threads", axis))
                with self.b.unless(exists):
                    self.b.leave()

    def statement(self, statement: Statement) -> None:
        match statement:
            case nodes.Query(result=result, name=name, axis=axis):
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
            "group_id": (0, (most - 1) // size),
            "global_id": (0, most - 1),
            "num_threads": (1, most),
        }[name]
        return within(b, b.query(name, self._facts.axis_order.index(axis)), low, high)
