"""The ops that `passes/legalize/basic_ops.py` leaves, each as one instruction or nearly."""

from __future__ import annotations

from collections.abc import Sequence

from samebits.backends.spirv.codes import Decoration, Glsl, Op
from samebits.backends.spirv.module import Function, Id
from samebits.ir.types import BOOL, U32, Type

_Table = dict[str, Op | Glsl]

_INTEGERS: _Table = {
    "add": Op.IAdd,
    "sub": Op.ISub,
    "mul": Op.IMul,
    "neg": Op.SNegate,
    "and": Op.BitwiseAnd,
    "or": Op.BitwiseOr,
    "xor": Op.BitwiseXor,
    "not": Op.Not,
    "shl": Op.ShiftLeftLogical,
    "eq": Op.IEqual,
    "ne": Op.INotEqual,
    "popcount": Op.BitCount,
    "reverse_bits": Op.BitReverse,
}
# By the kind of the first operand.
_INSTRUCTIONS: dict[str, _Table] = {
    "b": {
        "and": Op.LogicalAnd,
        "or": Op.LogicalOr,
        "xor": Op.LogicalNotEqual,
        "not": Op.LogicalNot,
        "eq": Op.LogicalEqual,
        "ne": Op.LogicalNotEqual,
        "select": Op.Select,
    },
    "i": _INTEGERS
    | {
        "shr": Op.ShiftRightArithmetic,
        "lt": Op.SLessThan,
        "le": Op.SLessThanEqual,
        "min": Glsl.SMin,
        "max": Glsl.SMax,
    },
    "u": _INTEGERS
    | {
        "shr": Op.ShiftRightLogical,
        "lt": Op.ULessThan,
        "le": Op.ULessThanEqual,
        "min": Glsl.UMin,
        "max": Glsl.UMax,
        "floordiv": Op.UDiv,
    },
    "f": {
        "add": Op.FAdd,
        "sub": Op.FSub,
        "mul": Op.FMul,
        "div": Op.FDiv,
        "sqrt": Glsl.Sqrt,
        "inverse_sqrt": Glsl.InverseSqrt,
        "native_neg": Op.FNegate,
        "native_abs": Glsl.FAbs,
        "fma": Glsl.Fma,
        "floor": Glsl.Floor,
        "ceil": Glsl.Ceil,
        "trunc": Glsl.Trunc,
        "round": Glsl.RoundEven,
        "eq": Op.FOrdEqual,
        "ne": Op.FUnordNotEqual,
        "lt": Op.FOrdLessThan,
        "le": Op.FOrdLessThanEqual,
    },
}
_MAY_WRAP = {"add", "sub", "mul", "neg", "not", "shl"}


class Arithmetic:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._module = function.module
        self._floats: dict[Id, Id] = {}  # by their bits

    def apply(self, op: str, args: Sequence[Id], type_: Type, result: Type) -> Id:
        """`type_` is that of the first operand."""
        if op == "bitcast":
            return args[0] if type_.is_signed == result.is_signed else self._wrapped(args[0], result)
        if op == "cast":
            return self.cast(args[0], type_, result)
        if op == "clz":  # the highest bit of 0 is at -1
            return self.op(
                "sub", U32, self._module.integer(U32, 31), self._run(Glsl.FindUMsb, args, U32, U32)
            )
        if op == "ctz":  # and so is its lowest
            return self.op(
                "min", U32, self._module.integer(U32, 32), self._run(Glsl.FindILsb, args, U32, U32)
            )
        value = self._run(_INSTRUCTIONS[type_.kind][op], args, type_, result)
        return self._wrapped(value, result) if op in _MAY_WRAP else value

    def op(self, name: str, type_: Type, *args: Id) -> Id:
        """One whose result has its operands' type."""
        return self.apply(name, args, type_, type_)

    def cast(self, value: Id, source: Type, result: Type) -> Id:
        module = self._module
        if source is result:
            return value
        if source is BOOL:
            return self.apply(
                "select", (value, module.integer(result, 1), module.integer(result, 0)), BOOL, result
            )
        if result is BOOL:
            return self.apply("ne", (value, module.integer(source, 0)), source, BOOL)
        if source.is_float:
            to_integer = Op.ConvertFToS if result.is_signed else Op.ConvertFToU
            return self._run(Op.FConvert if result.is_float else to_integer, [value], source, result)
        if result.is_float:
            return self._run(Op.ConvertSToF if source.is_signed else Op.ConvertUToF, [value], source, result)
        if (source.bits == 64) != (result.bits == 64):
            value = self._run(Op.SConvert if source.is_signed else Op.UConvert, [value], source, result)
        fits = result.lowest <= source.lowest and source.highest <= result.highest
        return value if fits else self._wrapped(value, result)

    def _wrapped(self, value: Id, type_: Type) -> Id:
        """A narrow value, from a word whose upper bits may be anything."""
        if type_.bits not in (8, 16):
            return value
        field = self._module.integer(U32, 0), self._module.integer(U32, type_.bits)
        return self._run(
            Op.BitFieldSExtract if type_.is_signed else Op.BitFieldUExtract, [value, *field], U32, U32
        )

    def _run(self, instruction: Op | Glsl, args: Sequence[Id], type_: Type, result: Type) -> Id:
        function, module = self._function, self._module
        computes_float = result.is_float and instruction is not Op.Select
        if type_.is_float:
            args = [
                self._floats.get(arg) or function.define(Op.Bitcast, module.float_type(type_), arg)
                for arg in args
            ]
        result_type = module.float_type(result) if computes_float else module.bits_type(result)
        if isinstance(instruction, Glsl):
            value = function.define(Op.ExtInst, result_type, module.glsl, instruction, *args)
        else:
            value = function.define(instruction, result_type, *args)
        if computes_float or type_.is_float:
            module.decorate(value, Decoration.NoContraction)
        if not computes_float:
            return value
        bits = function.define(Op.Bitcast, module.bits_type(result), value)
        self._floats[bits] = value
        return bits
