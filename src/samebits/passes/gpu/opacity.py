"""Optimisation barriers: hide values from a driver's compiler, where it would merge two ops wrongly.

Needs: floats lowered and ops expanded, so that each conversion and comparison is the hardware's.

NVIDIA's Vulkan driver has each of these faults. A hidden constant costs a register, and any other value one
instruction.

    f32(u32(i32(k16)))      is converted as if it were signed           f32(opaque(...))
    u32(u64(x))             saturates at 32 bits, and does not wrap     u32(opaque(u64(x)))
    (k64 << 3) < 1          is compared as if it were unsigned          ... < opaque(1)
    1 if x < 1 else x       becomes a maximum, with another NaN         1 if x < opaque(1) else x
    i64(k32) << 31          is multiplied by -2**31                     opaque(i64(k32)) << 31
    (j64 & 1) * k64         may be k64 for every j64                    opaque(j64 & 1) * k64

The last becomes a choice between 0 and `k64`, by a comparison with a zero whose high word the driver never
sets. An index is a factor too, since its address is a product with a stride.
"""

from __future__ import annotations

from dataclasses import replace

from samebits.ir.nodes import Access, Apply, Body, Const, Space, Statement, Value
from samebits.ir.types import I16, I64, U32, U64
from samebits.passes.analysis.ranges import Ranges, fits
from samebits.passes.core.rewriter import Rewriter


def hide_from_driver(body: Body) -> Body:
    return _Hiding(Ranges(body)).rewrite(body)


class _Hiding(Rewriter):
    def __init__(self, ranges: Ranges) -> None:
        super().__init__()
        self._ranges = ranges

    def _hidden(self, value: Value) -> Value:
        return self.b.apply("opaque", (value,), value.type)

    def _factor(self, old: Value) -> Value:
        is_one_bit = self._ranges.of(old) == (0, 1)
        return self._hidden(self.value(old)) if is_one_bit else self.value(old)

    def _may_reach_sign_bit(self, apply: Apply) -> bool:
        """Whether it may scale a widened integer by its old top bit, alone or with a lesser shift."""
        scaled, amount = apply.args
        bits = apply.result.type.bits
        if bits < 32 or isinstance(scaled, Const) or (bits == 32 and not fits(self._ranges.of(scaled), I16)):
            return False
        shifts = range(bits // 4, bits // 2)
        if apply.op == "shl":
            low, high = self._ranges.of(amount)
            return low <= shifts[-1] and high >= shifts[0]
        return isinstance(amount, Const) and any(abs(amount.integer) == 1 << shift for shift in shifts)

    def statement(self, statement: Statement) -> None:
        b = self.b
        match statement:
            case Apply(op="cast", args=(old,), result=result) if (
                old.type in (U32, U64) and result.type.is_float
            ):
                self.bound[result] = b.cast(self._hidden(self.value(old)), result.type)
            case Apply(op="cast", args=(old,), result=result) if old.type.is_float and result.type.is_integer:
                whole = b.cast(self.value(old), result.type)
                self.bound[result] = self._hidden(whole) if result.type.bits >= 32 else whole
            case Apply(op="shl" | "mul" as op, args=(scaled, amount), result=result) if (
                result.type.is_integer and self._may_reach_sign_bit(statement)
            ):
                self.bound[result] = b.op(op, self._hidden(self.value(scaled)), self.value(amount))
            case Apply(op="mul", args=args, result=result) if result.type in (I64, U64):
                self.bound[result] = b.op("mul", *map(self._factor, args))
            case Access(buffer=buffer, index=index) if buffer.space is Space.GLOBAL:
                self.copy(replace(statement, index=tuple(map(self._factor, index))))
            case Apply(op=op, args=args, result=result) if _is_prone(statement):
                hidden = (self._hidden(arg) if isinstance(arg, Const) else arg for arg in self.values(args))
                self.bound[result] = b.op(op, *hidden)
            case _:
                self.copy(statement)


def _is_prone(apply: Apply) -> bool:
    """Whether it orders its operands in a way that goes wrong for some constants."""
    type_ = apply.args[0].type
    return (
        apply.op in ("lt", "le")
        if type_.is_float
        else type_ is I64 and apply.op in ("lt", "le", "min", "max")
    )
