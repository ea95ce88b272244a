"""Optimisation barriers: hide values from a driver's compiler, where it would merge two ops wrongly.

Needs: floats lowered and ops expanded, so that each conversion and comparison is the hardware's.

NVIDIA's Vulkan driver has each of these faults. A hidden constant costs a register, and any other value one
instruction.

    f32(u32(i32(k16)))      is converted as if it were signed           f32(opaque(...))
    u32(u64(x))             saturates at 32 bits, and does not wrap     u32(opaque(u64(x)))
    (k64 << 3) < 1          is compared as if it were unsigned          ... < opaque(1)
    1 if x < 1 else x       becomes a maximum, with another NaN         1 if x < opaque(1) else x
    a[j & 1]                reads a[1], in one fuzzed kernel            a[opaque(j & 1)]

It has also run the graph searches wrongly, in several blocks, unless the number of the sweep was hidden. The
cause of that is not known.
"""

from __future__ import annotations

from samebits.ir.nodes import Apply, Body, Const, Query, Statement, Value
from samebits.ir.types import I32, I64, U32, U64
from samebits.passes.core.rewriter import Rewriter


def hide_from_driver(body: Body) -> Body:
    return _Hiding().rewrite(body)


class _Hiding(Rewriter):
    def _hidden(self, value: Value) -> Value:
        return self.b.apply("opaque", (value,), value.type)

    def statement(self, statement: Statement) -> None:
        b = self.b
        match statement:
            case Query(name="sweep", result=result):
                self.bound[result] = self._hidden(b.query("sweep"))
            case Apply(op="cast", args=(old,), result=result) if (
                old.type in (U32, U64) and result.type.is_float
            ):
                self.bound[result] = b.cast(self._hidden(self.value(old)), result.type)
            case Apply(op="cast", args=(old,), result=result) if old.type.is_float and result.type.is_integer:
                whole = b.cast(self.value(old), result.type)
                self.bound[result] = self._hidden(whole) if result.type.bits >= 32 else whole
            case Apply(op="and", args=args, result=result) if _is_parity(statement):
                self.bound[result] = self._hidden(b.op("and", *self.values(args)))
            case Apply(op=op, args=args, result=result) if _is_prone(statement):
                hidden = (self._hidden(arg) if isinstance(arg, Const) else arg for arg in self.values(args))
                self.bound[result] = b.op(op, *hidden)
            case _:
                self.copy(statement)


def _is_parity(apply: Apply) -> bool:
    is_index = apply.result.type in (I32, I64)
    return is_index and any(isinstance(arg, Const) and arg.integer == 1 for arg in apply.args)


def _is_prone(apply: Apply) -> bool:
    """Whether it orders its operands in a way that goes wrong for some constants."""
    type_ = apply.args[0].type
    return (
        apply.op in ("lt", "le")
        if type_.is_float
        else type_ is I64 and apply.op in ("lt", "le", "min", "max")
    )
