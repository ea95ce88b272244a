"""Integer narrowing: compute in 32 bits where ranges allow.

Needs: threads placed.

That gives a CPU twice the lanes in a register, and halves a GPU's work. Values that step evenly from lane to
lane keep their width, since widening would hide that they do. It also drops the promises of "within". For
i64 values `a` and `b` in 0..1000:

    a * b       =>      i64(i32(a) * i32(b))
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import cast

from samebits.ir import nodes
from samebits.ir.nodes import Body, Const, Label, Space, Statement, Value
from samebits.ir.types import I32, I64, U32, U64, Type
from samebits.passes.analysis.divergence import DivergenceAnalysis
from samebits.passes.analysis.ranges import Range, Ranges, fits
from samebits.passes.core.lowered import definitions
from samebits.passes.core.rewriter import Rewriter, copy_leaf

_HALF = {I64: I32, U64: U32}
_LOW_BITS_ONLY = {"add", "sub", "mul", "neg", "and", "or", "xor", "not", "select"}
_WHOLE_VALUE = {"min", "max", "abs", "floordiv", "mod", "fmod", "shl", "shr", "eq", "ne", "lt", "le", "cast"}
# An index may be a chain of thousands of sums, or share its terms so that a full walk is exponential.
_SPLIT_DEPTH = 8


def narrow_integers(body: Body, lanes: int, *, scalars: bool) -> Body:
    """`scalars` says whether values that all lanes share gain from it too."""
    return _Narrowing(body, lanes, scalars).rewrite(body)


class _Narrowing(Rewriter):
    def __init__(self, body: Body, lanes: int, scalars: bool) -> None:
        super().__init__()
        self._ranges = Ranges(body)
        self._divergence = DivergenceAnalysis(body, lanes)
        self._defined = definitions(body)
        self._scalars = scalars

    def _gains(self, value: Value) -> bool:
        stride = self._divergence.stride(value)
        return stride is None or (stride == 0 and self._scalars)

    def _storage(self, value: Value) -> Type:
        half = _HALF.get(value.type)
        return half if half and self._gains(value) and fits(self._ranges.of(value), half) else value.type

    def new_label(self, old: Label) -> Label:
        return Label([Value(self._storage(value), value.name) for value in old.values])

    def carried(self, label: Label, values: Iterable[Value]) -> list[Value]:
        pairs = zip(label.values, self.values(values), strict=True)
        return [self.b.cast(value, self._storage(target)) for target, value in pairs]

    def arrive(self, old: Label, new: Label) -> None:
        for before, after in zip(old.values, new.values, strict=True):
            self.bound[before] = self.b.cast(after, before.type)

    def statement(self, statement: Statement) -> None:
        if self._scalars and isinstance(statement, nodes.Access) and statement.buffer.space is Space.SHARED:
            index = self.b.op("add", *self._split(statement.index[0]))
            access = cast(nodes.Access, copy_leaf(statement, self.value, self.bound))
            self.b.add(replace(access, index=(index,)))
        elif not isinstance(statement, nodes.Apply):
            self.copy(statement)
        elif statement.op == "within":
            self.bound[statement.result] = self.value(statement.args[0])
        elif self._can_narrow(statement):
            b, type_ = self.b, statement.result.type
            args = tuple(b.cast(arg, _HALF.get(arg.type, arg.type)) for arg in self.values(statement.args))
            self.bound[statement.result] = b.cast(b.apply(statement.op, args, _HALF.get(type_, type_)), type_)
        else:
            self.copy(statement)

    def _split(self, index: Value, depth: int = _SPLIT_DEPTH) -> tuple[Value, int]:
        """An index as a value and a constant. Added after widening, the constant folds into the access."""
        if isinstance(index, Const):
            return Const.of(I64, 0), index.integer
        source = self._defined.get(index) if depth else None
        if source and source.op == "within":
            return self._split(source.args[0], depth - 1)
        if source and source.op == "add":
            (left, first), (right, second) = (self._split(arg, depth - 1) for arg in source.args)
            if first or second:
                return self.b.op("add", left, right), I64.wrap(first + second)
        if source and source.op == "mul" and isinstance(factor := source.args[1], Const):
            rest, constant = self._split(source.args[0], depth - 1)
            if constant:
                return self.b.op("mul", rest, factor), I64.wrap(constant * factor.integer)
        return self.value(index), 0

    def _can_narrow(self, apply: nodes.Apply) -> bool:
        half, result = _HALF.get(apply.args[-1].type), apply.result
        if not half or not self._gains(result) or self._storage(result) in _HALF:
            return False
        if apply.op in _LOW_BITS_ONLY:
            return True
        operands = self._ranges.operands[apply]
        if apply.op in ("shl", "shr") and not 0 <= operands[1][0] <= operands[1][1] < half.bits:
            return False
        if apply.op == "cast" and not result.type.is_float:
            return False
        if apply.op == "lt" and half is U32 and self._is_narrow_bounds_check(apply, operands[1]):
            return True
        return apply.op in _WHOLE_VALUE and all(fits(interval, half) for interval in operands)

    def _is_narrow_bounds_check(self, test: nodes.Apply, extent: Range) -> bool:
        """A negative i32 is past any small extent, whether it is read as a u32 or as a u64."""
        index = self._defined.get(test.args[0])
        return bool(
            index
            and index.op == "cast"
            and index.args[0].type.is_signed
            and fits(self._ranges.operands[index][0], I32)
            and fits(extent, I32)
        )
