"""f16 lowering: convert to and from f16 and bf16 with integer code, so that no processor's habits show.

Needs: nothing.

Afterwards the 16-bit floats are only loaded, stored, selected and bit cast, except that a machine that
`widens_f16` keeps its casts from f16 to f32, which are exact. For a bf16 `h`:

    f32(h)      =>      bitcast(u32(bitcast(h, u16)) << 16, f32)
    -h          =>      bitcast(bitcast(h, u16) ^ 0x8000, bf16)
"""

from __future__ import annotations

from samebits.ir import nodes
from samebits.ir.nodes import Body, Const, Statement, Value
from samebits.ir.types import BF16, F16, F32, F64, I32, U16, U32, Type
from samebits.passes.core.lowered import move_sign
from samebits.passes.core.rewriter import Rewriter


def lower_f16(body: Body, *, widens_f16: bool) -> Body:
    return _F16Lowering(widens_f16).rewrite(body)


class _F16Lowering(Rewriter):
    def __init__(self, widens_f16: bool) -> None:
        super().__init__()
        self._widens_f16 = widens_f16

    def statement(self, statement: Statement) -> None:
        match statement:
            case nodes.Apply(op="neg" | "abs" | "copysign", result=result) if result.type.kind == "h":
                self.bound[result] = move_sign(self.b, statement.op, self.values(statement.args))
            case nodes.Apply(op="cast", result=result, args=(old,)) if "h" in (
                old.type.kind,
                result.type.kind,
            ):
                value = self.value(old)
                if value.type.kind == "h":
                    value = self._widened(value)
                if result.type.kind == "h":
                    self.bound[result] = self._rounded(self._odd_f32(value), result.type)
                else:
                    self.bound[result] = self.b.apply("cast", (value,), result.type)
            case _:
                self.copy(statement)

    def _widened(self, half: Value) -> Value:
        b = self.b
        if half.type is F16 and self._widens_f16:
            return b.cast(half, F32)
        bits = b.cast(b.bitcast(half, U16), U32)
        if half.type is BF16:
            return b.bitcast(b.op("shl", bits, 16), F32)
        magnitude = b.op("and", bits, 0x7FFF)
        is_finite = b.op("lt", magnitude, F16.infinity_bits)
        rebias = b.op("select", is_finite, Const.of(U32, 112 << 23), 224 << 23)
        normal = b.op("add", b.op("shl", magnitude, 13), rebias)
        subnormal = b.bitcast(b.op("mul", b.cast(b.cast(magnitude, I32), F32), 2.0**-24), U32)
        wide = b.op("select", b.op("lt", magnitude, 1 << 10), subnormal, normal)
        return b.bitcast(b.op("or", wide, b.op("shl", b.op("and", bits, 0x8000), 16)), F32)

    def _odd_f32(self, value: Value) -> Value:
        """Truncate, and set the last bit if that lost any: a second rounding then acts as the only one."""
        b = self.b
        if value.type.bits <= 16 or value.type is F32:
            return b.cast(value, F32)
        if value.type.is_integer and value.type.bits == 64:
            sticky = b.op("and", b.op("add", b.op("and", value, 0x7FF), 0x7FF), 0x800)
            coarse = b.op("or", b.op("and", value, ~0x7FF), sticky)
            is_exact = b.op("lt", b.op("abs", b.cast(value, F64)), 2.0**53)
            value = b.op("select", is_exact, value, coarse)
        value = b.cast(value, F64)
        nearest = b.cast(value, F32)
        back = b.cast(nearest, F64)
        overshot = b.cast(b.op("lt", b.op("abs", value), b.op("abs", back)), U32)
        inexact = b.cast(b.op("ne", value, back), U32)
        return b.bitcast(b.op("or", b.op("sub", b.bitcast(nearest, U32), overshot), inexact), F32)

    def _rounded(self, single: Value, half: Type) -> Value:
        b = self.b
        bits = b.bitcast(single, U32)
        magnitude = b.op("and", bits, F32.sign_bit - 1)
        dropped = F32.fraction_bits - half.fraction_bits
        to_even = b.op("add", b.op("and", b.op("shr", magnitude, dropped), 1), (1 << dropped - 1) - 1)
        rounded = b.op("shr", b.op("add", magnitude, to_even), dropped)
        if half is F16:
            rounded = b.op("min", b.op("sub", rounded, 112 << 10), F16.infinity_bits)
            # Next to 0.5, an f32's last place is worth exactly the smallest f16.
            aligned = b.bitcast(b.op("add", b.bitcast(magnitude, F32), 0.5), U32)
            subnormal = b.op("sub", aligned, Const.of(F32, 0.5).bits)
            rounded = b.op("select", b.op("lt", magnitude, Const.of(F32, 2.0**-14).bits), subnormal, rounded)
        signed = b.op("or", rounded, b.op("and", b.op("shr", bits, 16), 0x8000))
        is_nan = b.op("lt", F32.infinity_bits, magnitude)
        return b.bitcast(b.cast(b.op("select", is_nan, half.nan_bits, signed), U16), half)
