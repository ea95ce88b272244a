"""Optimisation barriers: hide values from a driver's compiler, where it would merge two ops wrongly.

Needs: floats lowered and ops expanded, so that each conversion and comparison is the hardware's.

NVIDIA's Vulkan driver has each of these faults. A hidden constant costs a register, and any other value one
instruction.

    f32(u32(i32(k16)))      is converted as if it were signed           f32(opaque(...))
    u32(u64(x))             saturates at 32 bits, and does not wrap     u32(opaque(u64(x)))
    1 if x < 1 else x       becomes a maximum, with another NaN         1 if x < opaque(1) else x
    (k64 << 3) < 1          is compared as if it were unsigned          ... < opaque(1)
    i < n                   is taken from u32(i) < u32(n) before it     i < opaque(n)
    k64 & 1                 is compared with a zero that is half unset  opaque(k64 & 1)
    i64(k32) << 31          is multiplied by -2**31                     opaque(i64(k32)) << 31
    a[j - j // 3 * 3]       may get the address of another such read    a[j - opaque(j // 3) * 3]

The driver finds these patterns through casts and after rewrites of its own, so each rule hides more than its
example.
"""

from __future__ import annotations

from samebits.ir import nodes
from samebits.ir.nodes import Apply, Body, Const, Statement, Value
from samebits.ir.types import I16, I64, U32, U64
from samebits.passes.analysis.ranges import Ranges, fits
from samebits.passes.core.lowered import definitions
from samebits.passes.core.rewriter import Rewriter

_ORDERINGS = ("lt", "le")


def hide_from_driver(body: Body) -> Body:
    return _Hiding(body).rewrite(body)


class _Hiding(Rewriter):
    def __init__(self, body: Body) -> None:
        super().__init__()
        self._ranges, self._defined = Ranges(body), definitions(body)
        self._ordered_unsigned = {
            self._operand_bits(apply)
            for apply in nodes.find(body, Apply)
            if apply.op in _ORDERINGS and apply.args[0].type in (U32, U64)
        }

    def statement(self, statement: Statement) -> None:
        if not isinstance(statement, Apply):
            self.copy(statement)
            return
        args = [
            self._hidden(self.value(arg)) if self._hides_operand(statement, position) else self.value(arg)
            for position, arg in enumerate(statement.args)
        ]
        result = self.b.apply(statement.op, tuple(args), statement.result.type)
        self.bound[statement.result] = self._hidden(result) if self._hides_result(statement) else result

    def _hidden(self, value: Value) -> Value:
        return self.b.apply("opaque", (value,), value.type)

    def _hides_operand(self, apply: Apply, position: int) -> bool:
        op, operand = apply.op, apply.args[position]
        type_ = operand.type
        if op == "cast":
            return type_ in (U32, U64) and apply.result.type.is_float
        if type_.is_float:
            return op in _ORDERINGS and isinstance(operand, Const)
        if op in ("shl", "mul"):
            return position == 0 and self._may_reach_sign_bit(apply)
        if type_ is I64 and op in (*_ORDERINGS, "min", "max") and isinstance(operand, Const):
            return True
        is_signed_limit = op in _ORDERINGS and type_.is_signed and position == 1
        return is_signed_limit and self._operand_bits(apply) in self._ordered_unsigned

    def _hides_result(self, apply: Apply) -> bool:
        type_ = apply.result.type
        if not type_.is_integer:
            return False
        match apply.op:
            case "cast":
                return apply.args[0].type.is_float and type_.bits >= 32
            case "floordiv":
                return True
            case "and":
                return self._ranges.of(apply.result) == (0, 1)
            case "shl":  # which leaves only the lowest bit
                return self._ranges.of(apply.args[1])[0] == type_.bits - 1
        return False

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

    def _operand_bits(self, apply: Apply) -> frozenset[Value | int]:
        """Its operands as the driver knows them, for which a change of sign makes no new value."""
        return frozenset(map(self._bits_of, apply.args))

    def _bits_of(self, value: Value) -> Value | int:
        if isinstance(value, Const):
            return value.bits
        source = self._defined.get(value)
        is_cast = source and source.op in ("cast", "bitcast") and source.args[0].type.is_integer
        return self._bits_of(source.args[0]) if source and is_cast else value
