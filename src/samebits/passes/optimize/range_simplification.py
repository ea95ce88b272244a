"""Range simplification: use value ranges to decide comparisons, and to drop the handling of signs.

Needs: nothing, but `simplify` must follow to remove the decided branches.

This removes most bounds checks of shared memory. For an i64 `k` in 0..63:

    u64(k) < 64     =>      True
    k // 3          =>      i64(u64(k) // 3)
"""

from __future__ import annotations

from samebits.ir import nodes
from samebits.ir.nodes import Body, Const, Statement, Value
from samebits.ir.types import I64, U64
from samebits.passes.analysis.ranges import Ranges, fits
from samebits.passes.core.rewriter import Rewriter


def simplify_ranges(body: Body) -> Body:
    return _RangeSimplifier(body).rewrite(body)


class _RangeSimplifier(Rewriter):
    def __init__(self, body: Body) -> None:
        super().__init__()
        self._ranges = Ranges(body)

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, nodes.Apply) and (better := self._simplified(statement)):
            self.bound[statement.result] = better
        else:
            self.copy(statement)

    def _simplified(self, apply: nodes.Apply) -> Value | None:
        b, type_, args = self.b, apply.result.type, self.values(apply.args)
        if type_.is_float or args[-1].type.is_float:
            return None
        low, high = self._ranges.of(apply.result)
        if low == high:
            return Const.of(type_, low)
        operands = self._ranges.operands[apply]
        if apply.op in ("floordiv", "mod", "fmod") and type_.is_signed and all(r[0] >= 0 for r in operands):
            return b.cast(b.op(apply.op, *(b.cast(arg, type_.unsigned) for arg in args)), type_)
        if apply.op == "lt" and args[0].type is U64 and all(fits(r, I64) for r in operands):
            # In this form a bounds check is the very test that a loop or the user has often made already.
            return b.op("lt", *(b.cast(arg, I64) for arg in args))
        return None
