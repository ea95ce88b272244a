"""The op table in LLVM instructions, for scalars and vectors alike.

Nothing here may be undefined or trap for any input: inactive lanes compute on whatever they hold.
A float result may be any NaN; `passes/legalize/canonical_nans.py` has dealt with that.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from math import inf

from samebits.backends.llvm.code import Code, Reg, constant, integer, type_name
from samebits.ir.nodes import Const
from samebits.ir.types import BOOL, F16, F32, F64, I16, I32, I64, Type

_INSTRUCTIONS = {"add", "sub", "mul", "div", "and", "or", "xor"}
_INTRINSICS = {name: name for name in ("sqrt", "fma", "floor", "ceil", "trunc", "copysign")} | {
    "round": "rint",
    "popcount": "ctpop",
    "reverse_bits": "bitreverse",
}
_FLOAT_TESTS = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole"}


class Arithmetic:
    """Ops that are not in one of the tables above are the methods named after them."""

    def __init__(self, code: Code) -> None:
        self.code = code

    def apply(self, op: str, args: list[Reg], result: Type) -> Reg:
        code, first = self.code, args[0]
        if op in ("cast", "bitcast"):
            return self.cast(first, result) if op == "cast" else self.bitcast(first, result)
        if op in _INSTRUCTIONS:
            return code.binary("f" + op if first.type.is_float else op, first, args[1])
        if op in _INTRINSICS:
            return code.intrinsic(_INTRINSICS[op], *args)
        if op in ("lt", "le") and first.type.is_float and not any(map(_is_nonzero_constant, args)):
            return code.compare(_FLOAT_TESTS[op], *map(self.comparand, args))
        if op in _FLOAT_TESTS:
            ordered = op if op in ("eq", "ne") else _sign(first) + op
            return code.compare(_FLOAT_TESTS[op] if first.type.is_float else ordered, first, args[1])
        lowering: Callable[..., Reg] = getattr(self, f"op_{op}")
        return lowering(*args)

    def op_select(self, condition: Reg, yes: Reg, no: Reg) -> Reg:
        return self.code.select(condition, yes, no)

    def op_not(self, a: Reg) -> Reg:
        return self.code.invert(a)

    def op_neg(self, a: Reg) -> Reg:
        if a.type.is_float:
            return a._replace(name=self.code.define(f"fneg {a}"))
        return self.code.binary("sub", a.like(0), a)

    def op_abs(self, a: Reg) -> Reg:
        if a.type.is_float:
            return self.code.intrinsic("fabs", a)
        return self.code.intrinsic("abs", a, integer(BOOL, False)) if a.type.is_signed else a

    def op_min(self, a: Reg, b: Reg) -> Reg:
        return self.code.intrinsic("minimum" if a.type.is_float else _sign(a) + "min", a, b)

    def op_max(self, a: Reg, b: Reg) -> Reg:
        return self.code.intrinsic("maximum" if a.type.is_float else _sign(a) + "max", a, b)

    def op_fmin(self, a: Reg, b: Reg) -> Reg:
        return self.op_min(self._unless_nan(a, b), self._unless_nan(b, a))

    def op_fmax(self, a: Reg, b: Reg) -> Reg:
        return self.op_max(self._unless_nan(a, b), self._unless_nan(b, a))

    def _unless_nan(self, a: Reg, instead: Reg) -> Reg:
        return self.code.select(self.op_isnan(a), instead, a)

    def op_isnan(self, a: Reg) -> Reg:
        return self.code.compare("uno", a, a)

    def op_canonical(self, a: Reg) -> Reg:
        a = self.opaque(a)  # or LLVM would drop the test around an op such as `sqrt`
        nan = constant(Const(a.type, a.type.nan_bits), a.width)
        return self.code.select(self.code.compare("ord", a, a), a, nan, likely=True)

    def opaque(self, a: Reg) -> Reg:
        """The same float, with nothing known about it."""
        return self.code.intrinsic("arithmetic.fence", a)

    def comparand(self, a: Reg) -> Reg:
        """The same float, for a test that may meet two zeros.

        Where a target has `minnum`, LLVM makes that of `a if a < 0 else 0`, which is wrong for -0. Such a
        target must hide that the value tested is the value selected.
        """
        return a

    def op_isinf(self, a: Reg) -> Reg:
        return self.code.compare("oeq", self.op_abs(a), inf)

    def op_isfinite(self, a: Reg) -> Reg:
        return self.code.compare("olt", self.op_abs(a), inf)

    # Integer division

    def divide(self, a: Reg, divisor: Reg) -> Reg:
        """The quotient rounded towards zero. The divisor is neither 0 nor, if signed, -1."""
        return self.code.binary(_sign(a) + "div", a, divisor)

    def _truncated(self, a: Reg, b: Reg) -> tuple[Reg, Reg]:
        """C's quotient and remainder, made total."""
        code = self.code
        is_zero = code.compare("eq", b, 0)
        is_special = code.compare("ule", code.binary("add", b, 1), 1) if a.type.is_signed else is_zero
        divisor = b if _is_plain_constant(b) else code.select(is_special, b.like(1), b)
        quotient = self.divide(a, divisor)
        remainder = code.binary("sub", a, code.binary("mul", quotient, divisor))
        special = code.select(is_zero, a.like(0), self.op_neg(a))
        return code.select(is_special, special, quotient), remainder

    def _needs_flooring(self, remainder: Reg, b: Reg) -> Reg:
        code = self.code
        signs_differ = code.compare("slt", code.binary("xor", remainder, b), 0)
        return code.binary("and", signs_differ, code.compare("ne", remainder, 0))

    def op_fmod(self, a: Reg, b: Reg) -> Reg:
        return self._truncated(a, b)[1]

    def op_floordiv(self, a: Reg, b: Reg) -> Reg:
        quotient, remainder = self._truncated(a, b)
        if not a.type.is_signed:
            return quotient
        return self.code.binary("sub", quotient, self.code.resize(self._needs_flooring(remainder, b), a.type))

    def op_mod(self, a: Reg, b: Reg) -> Reg:
        remainder = self.op_fmod(a, b)
        if not a.type.is_signed:
            return remainder
        return self.code.select(
            self._needs_flooring(remainder, b), self.code.binary("add", remainder, b), remainder
        )

    def op_wrap(self, a: Reg, b: Reg) -> Reg:
        """`mod` of an index."""
        return self.op_mod(a, b)

    # Bits

    def _shift(self, opcode: str, a: Reg, count: Reg) -> Reg:
        shifted = self.code.binary(opcode, a, self.code.binary("and", count, a.type.bits - 1))
        return self.code.select(self.code.compare("ult", count, a.type.bits), shifted, a.like(0))

    def op_shl(self, a: Reg, count: Reg) -> Reg:
        return self._shift("shl", a, count)

    def op_shr(self, a: Reg, count: Reg) -> Reg:
        if not a.type.is_signed:
            return self._shift("lshr", a, count)
        return self.code.binary("ashr", a, self.code.intrinsic("umin", count, count.like(a.type.bits - 1)))

    def op_rotl(self, a: Reg, count: Reg) -> Reg:
        return self.code.intrinsic("fshl", a, a, count)

    def op_rotr(self, a: Reg, count: Reg) -> Reg:
        return self.code.intrinsic("fshr", a, a, count)

    def op_clz(self, a: Reg) -> Reg:
        return self.code.intrinsic("ctlz", a, integer(BOOL, False))

    def op_ctz(self, a: Reg) -> Reg:
        return self.code.intrinsic("cttz", a, integer(BOOL, False))

    def op_add_sat(self, a: Reg, b: Reg) -> Reg:
        return self.code.intrinsic(_sign(a) + "add.sat", a, b)

    def op_sub_sat(self, a: Reg, b: Reg) -> Reg:
        return self.code.intrinsic(_sign(a) + "sub.sat", a, b)

    def op_mulhi(self, a: Reg, b: Reg) -> Reg:
        define, element = self.code.define, f"i{2 * a.type.bits}"
        wide = element if a.width == 1 else f"<{a.width} x {element}>"
        left, right = (define(f"{'sext' if a.type.is_signed else 'zext'} {x} to {wide}") for x in (a, b))
        count = a.type.bits if a.width == 1 else f"splat ({element} {a.type.bits})"
        high = define(f"lshr {wide} {define(f'mul {wide} {left}, {right}')}, {count}")
        return a._replace(name=define(f"trunc {wide} {high} to {a.llvm}"))

    # Conversions

    def bitcast(self, a: Reg, result: Type) -> Reg:
        return self.code.convert("bitcast", a, result)

    def cast(self, a: Reg, result: Type) -> Reg:
        code = self.code
        if a.type is F16:
            return self.widen_f16(a)
        if result is BOOL:
            return code.compare("une" if a.type.is_float else "ne", a, 0)
        if not a.type.is_float:
            return self.integer_to_float(a, result) if result.is_float else code.resize(a, result)
        if not result.is_float:
            return self.float_to_integer(a, result)
        return a if a.type is result else code.convert("fpext" if result is F64 else "fptrunc", a, result)

    def widen_f16(self, a: Reg) -> Reg:
        """Hidden, or LLVM would move the arithmetic that follows into `half`."""
        code, half = self.code, "half" if a.width == 1 else f"<{a.width} x half>"
        typed = code.define(f"bitcast {a} to {half}")
        wide = code.define(f"fpext {half} {typed} to {type_name(F32, a.width)}")
        return self.opaque(Reg(F32, a.width, wide))

    def integer_to_float(self, a: Reg, result: Type) -> Reg:
        return self.code.convert(_sign(a) + "itofp", a, result)

    def float_to_integer(self, a: Reg, result: Type) -> Reg:
        code = self.code
        too_high = code.compare("oge", a, result.highest + 1)
        in_range = code.binary("and", code.compare("ogt", a, result.lowest), code.invert(too_high))
        inside = code.select(in_range, a, a.like(0))
        converted = code.convert("fptosi" if result.is_signed else "fptoui", inside, result)
        converted = code.select(
            code.compare("ole", a, result.lowest), converted.like(result.lowest), converted
        )
        return code.select(too_high, converted.like(result.highest), converted)


class SimdArithmetic(Arithmetic):
    """For CPUs, whose vector units lack integer division and, mostly, 64-bit conversions."""

    def _if_small(self, values: list[Reg], quick: Callable[[], Reg], slow: Callable[[], Reg]) -> Reg:
        """Take the quick way if every lane of the 64-bit integers fits an i32."""
        code = self.code
        shift = 1 << 31 if values[0].type.is_signed else 0
        highest = (1 << 31) + shift
        fitting = [code.compare("ult", code.binary("add", value, shift), highest) for value in values]
        return code.either(code.reduce("and", code.binary("and", fitting[0], fitting[-1])), quick, slow)

    def divide(self, a: Reg, divisor: Reg) -> Reg:
        code, plain = self.code, super().divide
        if a.width == 1 and a.type.bits >= 32 and not _is_plain_constant(divisor):
            # Hidden, or strength reduction would move what is computed from it into later loops.
            hiding = f'call {a.llvm} asm "", "=r,0"({plain(a, divisor)}) nounwind willreturn memory(none)'
            return a._replace(name=code.define(hiding))
        if a.width == 1 or (a.type.bits < 64 and _is_plain_constant(divisor)):
            return plain(a, divisor)

        def through_f64(narrow: Type) -> Reg:
            # Exact: a quotient of 32-bit integers that is not whole is 2^-32 or more from a whole number.
            left, right = (self.integer_to_float(code.resize(x, narrow), F64) for x in (a, divisor))
            opcode = "fptosi" if narrow.is_signed else "fptoui"
            return code.resize(code.convert(opcode, code.binary("fdiv", left, right), narrow), a.type)

        if a.type.bits < 64:
            return through_f64(I32 if a.type.bits <= I16.bits else a.type)
        return self._if_small([a, divisor], lambda: through_f64(I32), lambda: plain(a, divisor))

    def op_wrap(self, a: Reg, b: Reg) -> Reg:
        """An index that wraps around is mostly within one period of its range, and then needs no division."""
        code, plain = self.code, self.op_mod
        if _is_plain_constant(b):
            return plain(a, b)
        near = code.select(code.compare("ult", a, b), a, code.binary("sub", a, b))
        is_valid = code.compare("ne", b, 0)
        if a.type.is_signed:
            near = code.select(code.compare("slt", a, 0), code.binary("add", a, b), near)
            is_valid = code.compare("sgt", b, 0)
        is_right = code.binary("and", is_valid, code.compare("ult", near, b))
        return code.either(code.reduce("and", is_right), lambda: near, lambda: plain(a, b))

    def integer_to_float(self, a: Reg, result: Type) -> Reg:
        plain = super().integer_to_float
        if a.width == 1 or a.type.bits < 64:
            return plain(a, result)
        return self._if_small([a], lambda: plain(self.code.resize(a, I32), result), lambda: plain(a, result))

    def float_to_integer(self, a: Reg, result: Type) -> Reg:
        code, plain = self.code, super().float_to_integer
        if not result.is_signed or result.bits < 32 or (a.width > 1 and result is not I64):
            return plain(a, result)
        quick = result if a.width == 1 else I32
        fits = code.compare("olt", self.op_abs(a), quick.highest + 1)
        return code.either(
            code.reduce("and", fits) if a.width > 1 else fits,
            lambda: code.resize(code.convert("fptosi", a, quick), result),
            lambda: plain(a, result),
        )


class X86Arithmetic(SimdArithmetic):
    """`minps` and `maxps` give their second operand for two zeros or a NaN, so each is tried both ways round.

    LLVM would order the operands by their signs first, which makes a running maximum several times slower.
    """

    def op_min(self, a: Reg, b: Reg) -> Reg:
        if not _are_float_vectors(a, b):
            return super().op_min(a, b)
        return self.code.convert("bitcast", self.code.binary("or", *self._both_ways("olt", a, b)), a.type)

    def op_max(self, a: Reg, b: Reg) -> Reg:
        if not _are_float_vectors(a, b):
            return super().op_max(a, b)
        code, bits = self.code, self.code.binary("and", *self._both_ways("ogt", a, b))
        unordered = code.convert("sext", code.compare("uno", a, b), bits.type)
        return code.convert("bitcast", code.binary("or", bits, unordered), a.type)

    def _both_ways(self, test: str, a: Reg, b: Reg) -> list[Reg]:
        code = self.code
        chosen = (code.select(code.compare(test, x, y), x, y) for x, y in ((a, b), (b, a)))
        return [code.convert("bitcast", each, a.type.unsigned) for each in chosen]


class ArmArithmetic(SimdArithmetic):
    def comparand(self, a: Reg) -> Reg:
        return self.op_neg(self.opaque(self.op_neg(a)))  # unlike any value that `op_canonical` selects


def _sign(a: Reg) -> str:
    return "s" if a.type.is_signed else "u"


def _are_float_vectors(*operands: Reg) -> bool:
    """And none is a constant, of which LLVM makes better use."""
    return all(each.type.is_float and each.width > 1 and each.name.startswith("%") for each in operands)


def _is_nonzero_constant(a: Reg) -> bool:
    bits = re.search(r"(\d+) to (float|double)", a.name)
    return bool(bits and int(bits[1]) % a.type.sign_bit)


def _is_plain_constant(divisor: Reg) -> bool:
    """Whether this is a literal that LLVM can divide by as it is."""
    digits = divisor.name.removesuffix(")").rpartition(" ")[2]
    return digits.isdigit() and divisor.type.wrap(int(digits)) > 0
