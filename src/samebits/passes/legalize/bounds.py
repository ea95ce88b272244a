"""Bounds check insertion: turn checks and asserts into ordinary branches, which later passes may prove away.

Needs: a validated program.

It also flattens shared and local buffers, and drops `Print`. Under `bounds="zero"` an access reports no
fault, and under "unchecked" it gets no branch. The loads of a row whose length is fixed share one branch.

    v = x[k]    =>      if u64(k) < u64(len(x)): v = x[k]
                        else: report_fault(site, thread, k); v = 0
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from itertools import groupby
from math import prod
from typing import Any

from samebits.ir import nodes
from samebits.ir.effects import fault_sites
from samebits.ir.nodes import Body, Buffer, Const, Label, Program, Space, Statement, Value
from samebits.passes.core.lowered import ReportFault, flatten, is_in_range
from samebits.passes.core.rewriter import Rewriter, copy_leaf
from samebits.source import Span

_GENERATED = Span("<generated>", 0)


def lower_bounds(program: Program) -> Body:
    return _BoundsLowering(program).rewrite(program.body)


def _row_of(statement: Statement) -> Hashable:
    """Equal for loads that are in bounds together, since they differ only in constants that surely are."""
    if (
        not isinstance(statement, nodes.Load)
        or statement.is_inside
        or statement.buffer.space is not Space.GLOBAL
    ):
        return statement
    pairs = zip(statement.index, statement.buffer.shape, strict=True)
    return statement.buffer, *(
        None if isinstance(at, Const) and at.bits < (n or 0) else at for at, n in pairs
    )


class _BoundsLowering(Rewriter):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self._program = program
        self._sites = {site: number for number, site in enumerate(fault_sites(program.body))}
        self._rows: dict[Statement, list[Any]] = {}  # by their first loads
        self._flat: dict[Buffer, Buffer] = {}

    def body(self, body: Body) -> None:
        rows = [list(statements) for _, statements in groupby(body, _row_of)]
        self._rows |= {row[0]: row for row in rows if len(row) > 1}
        super().body(body if self._program.bounds == "unchecked" else [row[0] for row in rows])

    def statement(self, statement: Statement) -> None:
        match statement:
            case nodes.Access() if self._program.bounds == "unchecked":
                self._access(statement)
            case nodes.Load(is_inside=True):
                self._access(statement)
            case nodes.Access():
                self._checked_access(statement)
            case nodes.Assert(indexed=Buffer()) if self._program.bounds == "unchecked":
                pass
            case nodes.Assert(condition=condition, args=args):
                with self.b.unless(self.value(condition), expected=True):
                    self._fault(statement, self.values(args))
            case nodes.Declare(buffer=buffer):
                self.b.add(nodes.Declare(self._flattened(buffer), statement.is_blank))
            case nodes.MultiplyTile(totals=totals):
                self.copy(replace(statement, totals=self._flattened(totals)))
            case nodes.Loop(span=None):  # or `polling.py` would take it for a loop over threads
                self.b.span = _GENERATED
                self.copy(statement)
            case nodes.Print():
                pass
            case _:
                self.copy(statement)

    def _checked_access(self, access: nodes.Access) -> None:
        b = self.b
        inside = is_in_range(b, access.buffer, self.values(access.index))
        row = self._rows.get(access, [access])
        results = Label([result for each in row for result in each.results()])
        label = self.new_label(results)
        with b.branch(inside, label, expected=True) as branch:
            with b.arm(branch, branch.then):
                for each in row:
                    self._access(each)
                b.jump(label, self.values(results.values))
            with b.arm(branch, branch.otherwise):
                if self._program.bounds == "raise":
                    self._fault(access, self.values(access.index))
                b.jump(label, [Const(value.type, 0) for value in results.values])
        self.arrive(results, label)

    def _access(self, access: nodes.Access) -> None:
        if access.buffer.space is not Space.GLOBAL:
            flat = flatten(self.b, self.values(access.index), access.buffer.fixed_shape)
            access = replace(access, buffer=self._flattened(access.buffer), index=(flat,))
        self.b.add(copy_leaf(access, self.value, self.bound))

    def _flattened(self, buffer: Buffer) -> Buffer:
        return self._flat.setdefault(buffer, replace(buffer, shape=(prod(buffer.fixed_shape),)))

    def _fault(self, site: nodes.Access | nodes.Assert, operands: tuple[Value, ...]) -> None:
        b = self.b
        thread = b.query("global_id", 0)
        for axis in range(1, self._program.rank):
            thread = b.op(
                "add", b.op("mul", thread, b.query("num_threads", axis)), b.query("global_id", axis)
            )
        b.add(ReportFault(self._sites[site], (b.query("turn"), thread, *operands)))
