"""Op expansion: spell out the ops that a plain machine lacks, or leaves undefined for some inputs.

Needs: f16 and float remainders lowered, and NaNs canonicalised.

Afterwards shift counts are in range, division is unsigned and never by zero, bits are counted and reversed
in u32 only, and a float that becomes an integer fits it. What only tests or moves a float's bits is integer
code.

    a << n      =>      select(n < 32, a << (n & 31), 0)
    isnan(x)    =>      0x7F800000 < bits(x) & 0x7FFFFFFF
"""

from __future__ import annotations

from collections.abc import Callable

from samebits.ir import nodes
from samebits.ir.nodes import Body, Const, Statement, Value
from samebits.ir.types import BOOL, I32, I64, U32, U64, Type
from samebits.passes.core.lowered import move_sign
from samebits.passes.core.rewriter import Rewriter


def expand_ops(body: Body) -> Body:
    return _Expansion().rewrite(body)


class _Expansion(Rewriter):
    """An op is expanded by the method that is named after its first operand's kind and itself, if any."""

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, nodes.Apply) and (value := self._expanded(statement)):
            self.bound[statement.result] = value
        else:
            self.copy(statement)

    def _expanded(self, apply: nodes.Apply) -> Value | None:
        op, args, result = apply.op, self.values(apply.args), apply.result.type
        type_ = args[0].type
        if op == "within":
            return args[0]
        if op == "cast":
            return self._cast(args[0], result)
        if type_.is_float and op in ("neg", "abs", "copysign"):
            return move_sign(self.b, op, args)
        kind = "float" if type_.is_float else "bool" if type_ is BOOL else "integer"
        expansion: Callable[..., Value] | None = getattr(self, f"_{kind}_{op}", None)
        return expansion(*args) if expansion else None

    def _unsigned(self, a: Value) -> Value:
        return self.b.bitcast(a, a.type.unsigned)

    def _is_negative(self, a: Value) -> Value:
        return self.b.op("lt", self.b.bitcast(a, a.type.signed), 0)

    # Bools

    def _bool_min(self, x: Value, y: Value) -> Value:
        return self.b.op("and", x, y)

    def _bool_max(self, x: Value, y: Value) -> Value:
        return self.b.op("or", x, y)

    def _bool_lt(self, x: Value, y: Value) -> Value:
        return self.b.op("and", self.b.op("not", x), y)

    def _bool_le(self, x: Value, y: Value) -> Value:
        return self.b.op("or", self.b.op("not", x), y)

    # Floats

    def _magnitude(self, x: Value) -> Value:
        return self.b.op("and", self._unsigned(x), x.type.sign_bit - 1)

    def _float_isnan(self, x: Value) -> Value:
        return self.b.op("lt", x.type.infinity_bits, self._magnitude(x))

    def _float_isinf(self, x: Value) -> Value:
        return self.b.op("eq", self._magnitude(x), x.type.infinity_bits)

    def _float_isfinite(self, x: Value) -> Value:
        return self.b.op("lt", self._magnitude(x), x.type.infinity_bits)

    def _float_canonical(self, x: Value) -> Value:
        return self.b.op("select", self._float_isnan(x), Const(x.type, x.type.nan_bits), x)

    def _is_below(self, x: Value, y: Value) -> Value:
        """For two numbers that differ. As signed integers they are in order, unless both are negative."""
        b = self.b
        left, right = (b.bitcast(each, each.type.signed) for each in (x, y))
        return b.op("xor", b.op("lt", left, right), self._is_negative(b.op("and", left, right)))

    def _chosen(self, x: Value, y: Value, prefers_x: Value, *, nan_wins: bool) -> Value:
        b = self.b
        settles_x, settles_y = map(self._float_isnan, (x, y) if nan_wins else (y, x))
        return b.op("select", b.op("or", settles_x, b.op("and", prefers_x, b.op("not", settles_y))), x, y)

    def _float_min(self, x: Value, y: Value) -> Value:
        return self._chosen(x, y, self._is_below(x, y), nan_wins=True)

    def _float_max(self, x: Value, y: Value) -> Value:
        return self._chosen(x, y, self._is_below(y, x), nan_wins=True)

    def _float_fmin(self, x: Value, y: Value) -> Value:
        return self._chosen(x, y, self._is_below(x, y), nan_wins=False)

    def _float_fmax(self, x: Value, y: Value) -> Value:
        return self._chosen(x, y, self._is_below(y, x), nan_wins=False)

    def _cast(self, x: Value, result: Type) -> Value | None:
        b = self.b
        if not x.type.is_float or result.is_float:
            return None
        if result is BOOL:
            return b.op("ne", self._magnitude(x), 0)
        # For an unsigned result, the sign bit puts a negative number out of range.
        size = self._magnitude(x) if result.is_signed else self._unsigned(x)
        fits = b.op("lt", size, Const.of(x.type, float(result.highest + 1)).bits)
        whole = result if result.bits >= 32 else I32
        converted = b.cast(b.cast(b.op("select", fits, x, 0.0), whole), result)
        limit = b.op("select", self._is_negative(x), Const.of(result, result.lowest), result.highest)
        return b.op("select", b.op("or", fits, self._float_isnan(x)), converted, limit)

    # Integer arithmetic

    def _integer_abs(self, a: Value) -> Value:
        return self.b.op("max", a, self.b.op("neg", a)) if a.type.is_signed else a

    def _negated_if(self, condition: Value, a: Value) -> Value:
        return self.b.op("select", condition, self.b.op("neg", a), a)

    def _truncated(self, a: Value, divisor: Value) -> tuple[Value, Value]:
        """C's quotient and remainder, which are both 0 for a divisor of 0."""
        b, type_ = self.b, a.type
        top, bottom = (self._unsigned(self._integer_abs(each)) for each in (a, divisor))
        top, bottom = b.op("select", b.op("eq", bottom, 0), 0, top), b.op("max", bottom, 1)
        quotient = b.op("floordiv", top, bottom)
        remainder = b.op("sub", top, b.op("mul", quotient, bottom))
        if not type_.is_signed:
            return quotient, remainder
        return (
            self._negated_if(self._is_negative(b.op("xor", a, divisor)), b.cast(quotient, type_)),
            self._negated_if(self._is_negative(a), b.cast(remainder, type_)),
        )

    def _needs_flooring(self, remainder: Value, divisor: Value) -> Value:
        b = self.b
        if not divisor.type.is_signed:
            return Const.of(BOOL, False)
        return b.op("and", self._is_negative(b.op("xor", remainder, divisor)), b.op("ne", remainder, 0))

    def _integer_fmod(self, a: Value, divisor: Value) -> Value:
        return self._truncated(a, divisor)[1]

    def _integer_floordiv(self, a: Value, divisor: Value) -> Value:
        quotient, remainder = self._truncated(a, divisor)
        return self.b.op("sub", quotient, self.b.cast(self._needs_flooring(remainder, divisor), a.type))

    def _integer_mod(self, a: Value, divisor: Value) -> Value:
        b, remainder = self.b, self._integer_fmod(a, divisor)
        return b.op(
            "select", self._needs_flooring(remainder, divisor), b.op("add", remainder, divisor), remainder
        )

    def _integer_mulhi(self, x: Value, y: Value) -> Value:
        b, type_ = self.b, x.type
        if type_.bits < 64:
            wide = I64 if type_.is_signed else U64
            return b.cast(b.op("shr", b.op("mul", b.cast(x, wide), b.cast(y, wide)), type_.bits), type_)
        (x0, x1), (y0, y1) = ([b.cast(half, U64) for half in self._halves(each)] for each in (x, y))
        middle = b.op("add", b.op("mul", x1, y0), b.op("shr", b.op("mul", x0, y0), 32))
        other = b.op("add", b.op("mul", x0, y1), b.op("and", middle, U32.highest))
        carries = b.op("add", b.op("shr", middle, 32), b.op("shr", other, 32))
        high = b.cast(b.op("add", b.op("mul", x1, y1), carries), type_)
        if type_.is_signed:
            for one, another in ((x, y), (y, x)):
                high = b.op("sub", high, b.op("select", self._is_negative(one), another, 0))
        return high

    def _saturated(self, x: Value, wrapped: Value, overflow: Value) -> Value:
        """If `overflow` is negative, the true result is past the limit on the side of `x`."""
        b = self.b
        limit = b.op("xor", b.op("shr", x, x.type.bits - 1), x.type.highest)
        return b.op("select", self._is_negative(overflow), limit, wrapped)

    def _integer_add_sat(self, x: Value, y: Value) -> Value:
        b = self.b
        if not x.type.is_signed:
            return b.op("add", b.op("min", x, b.op("not", y)), y)
        total = b.op("add", x, y)
        return self._saturated(x, total, b.op("and", b.op("xor", total, x), b.op("xor", total, y)))

    def _integer_sub_sat(self, x: Value, y: Value) -> Value:
        b = self.b
        if not x.type.is_signed:
            return b.op("sub", b.op("max", x, y), y)
        difference = b.op("sub", x, y)
        return self._saturated(x, difference, b.op("and", b.op("xor", difference, x), b.op("xor", x, y)))

    # Bits

    def _shift(self, op: str, a: Value, count: Value) -> Value:
        b, width = self.b, a.type.bits
        return b.op(
            "select", b.op("lt", self._unsigned(count), width), b.op(op, a, b.op("and", count, width - 1)), 0
        )

    def _integer_shl(self, a: Value, count: Value) -> Value:
        return self._shift("shl", a, count)

    def _integer_shr(self, a: Value, count: Value) -> Value:
        b = self.b
        if not a.type.is_signed:
            return self._shift("shr", a, count)
        return b.op("shr", a, b.cast(b.op("min", self._unsigned(count), a.type.bits - 1), a.type))

    def _integer_rotl(self, a: Value, count: Value) -> Value:
        b, bits = self.b, self._unsigned(a)
        up, down = (b.op("and", self._unsigned(n), a.type.bits - 1) for n in (count, b.op("neg", count)))
        return b.cast(b.op("or", b.op("shl", bits, up), b.op("shr", bits, down)), a.type)

    def _integer_rotr(self, a: Value, count: Value) -> Value:
        return self._integer_rotl(a, self.b.op("neg", count))

    def _halves(self, a: Value) -> list[Value]:
        """The words of an integer, the low one first. A narrow one is filled up with zeros."""
        b, bits = self.b, self._unsigned(a)
        return [b.cast(b.op("shr", bits, shift), U32) for shift in range(0, a.type.bits, 32)]

    def _integer_popcount(self, a: Value) -> Value:
        low, *high = (self.b.op("popcount", half) for half in self._halves(a))
        return self.b.cast(self.b.op("add", low, *high) if high else low, a.type)

    def _integer_clz(self, a: Value) -> Value:
        b, halves = self.b, self._halves(a)
        low, high = b.op("clz", halves[0]), b.op("clz", halves[-1])
        if len(halves) == 1:
            return b.cast(b.op("sub", low, 32 - a.type.bits), a.type)
        return b.cast(b.op("select", b.op("eq", halves[1], 0), b.op("add", low, 32), high), a.type)

    def _integer_ctz(self, a: Value) -> Value:
        b, halves = self.b, self._halves(a)
        low, high = b.op("ctz", halves[0]), b.op("ctz", halves[-1])
        if len(halves) == 1:
            return b.cast(b.op("min", low, a.type.bits), a.type)
        return b.cast(b.op("select", b.op("eq", halves[0], 0), b.op("add", high, 32), low), a.type)

    def _integer_reverse_bits(self, a: Value) -> Value:
        b = self.b
        low, *high = (b.op("reverse_bits", half) for half in self._halves(a))
        if not high:
            return b.cast(b.op("shr", low, 32 - a.type.bits), a.type)
        return b.cast(b.op("or", b.op("shl", b.cast(low, U64), 32), b.cast(high[0], U64)), a.type)
