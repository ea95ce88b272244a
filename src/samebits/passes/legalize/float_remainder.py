"""Float remainder expansion: build `fmod`, `%` and `//` of floats from exact steps.

Needs: nothing.

LLVM's `frem` is inexact on a GPU. For positive operands whose quotient fits the fraction, the expansion is
this; a loop first reduces a larger `x` by multiples of `y`.

    fmod(x, y)      =>      r = fma(-trunc(x / y), y, x)
                            r + y if r < 0 else r
"""

from __future__ import annotations

from math import inf, nan

from samebits.ir import nodes
from samebits.ir.nodes import Body, Const, Statement, Value
from samebits.passes.core.rewriter import Rewriter


def lower_float_remainders(body: Body) -> Body:
    return _RemainderLowering().rewrite(body)


class _RemainderLowering(Rewriter):
    def statement(self, statement: Statement) -> None:
        match statement:
            case nodes.Apply(op="fmod" | "mod" | "floordiv", result=result, args=args) if (
                result.type.is_float
            ):
                lower = {"fmod": self._fmod, "mod": self._mod, "floordiv": self._floordiv}[statement.op]
                self.bound[result] = lower(*self.values(args))
            case _:
                self.copy(statement)

    def _fmod(self, x: Value, y: Value) -> Value:
        b = self.b
        is_defined = b.op("and", b.op("lt", b.op("abs", x), inf), b.op("lt", 0.0, b.op("abs", y)))
        divisor = b.op("select", is_defined, b.op("abs", y), 1.0)
        rest = b.variable(b.op("select", is_defined, b.op("abs", x), 0.0))
        limit = 2.0**x.type.fraction_bits

        def is_in_reach(step: Value) -> Value:
            return b.op("lt", b.op("div", b.read(rest), step), limit)

        with b.unless(is_in_reach(divisor), expected=True), b.loop(rest) as reduced:
            # Multiples of the divisor by a power of two leave the remainder as it is.
            multiple = b.variable(divisor)
            with b.loop(multiple) as found:
                b.write(multiple, b.op("mul", b.read(multiple), limit / 2))
                with b.when(is_in_reach(b.read(multiple))):
                    b.jump(found)
            b.write(rest, self._reduced(b.read(rest), b.read(multiple)))
            with b.when(is_in_reach(divisor)):
                b.jump(reduced)
        remainder = b.op("copysign", self._reduced(b.read(rest), divisor), x)
        b.forget(rest)
        return b.op("select", is_defined, remainder, nan)

    def _reduced(self, rest: Value, divisor: Value) -> Value:
        """Exact while the quotient fits the fraction: it is then right, or one too large."""
        b = self.b
        quotient = b.op("trunc", b.op("div", rest, divisor))
        left = b.op("fma", b.op("neg", quotient), divisor, rest)
        left = b.op("select", b.op("lt", left, 0.0), b.op("add", left, divisor), left)
        return b.op("select", b.op("lt", rest, divisor), rest, left)

    def _has_wrong_sign(self, remainder: Value, y: Value) -> Value:
        b = self.b
        return b.op(
            "and", b.op("ne", remainder, 0.0), b.op("xor", b.op("lt", y, 0.0), b.op("lt", remainder, 0.0))
        )

    def _mod(self, x: Value, y: Value) -> Value:
        b = self.b
        remainder = self._fmod(x, y)
        floored = b.op("select", self._has_wrong_sign(remainder, y), b.op("add", remainder, y), remainder)
        return b.op("select", b.op("eq", remainder, 0.0), b.op("copysign", Const(x.type, 0), y), floored)

    def _floordiv(self, x: Value, y: Value) -> Value:
        b = self.b
        remainder = self._fmod(x, y)
        near = b.op("div", b.op("sub", x, remainder), y)
        near = b.op("select", self._has_wrong_sign(remainder, y), b.op("sub", near, 1.0), near)
        whole = b.op("floor", near)
        whole = b.op("select", b.op("lt", 0.5, b.op("sub", near, whole)), b.op("add", whole, 1.0), whole)
        quotient = b.op("div", x, y)
        whole = b.op("select", b.op("eq", near, 0.0), b.op("copysign", Const(x.type, 0), quotient), whole)
        return b.op("select", b.op("eq", y, 0.0), quotient, whole)
