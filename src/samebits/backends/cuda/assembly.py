"""Inline PTX, and the address arithmetic around it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from samebits.backends.llvm.code import Code, Pointer, Reg, integer
from samebits.ir.types import F32, F64, U32, Type


def _operator(opcode: str) -> Callable[[Word, Word | int], Word]:
    def apply(left: Word, right: Word | int) -> Word:
        return Word(left.code, left.code.binary(opcode, left.reg, as_reg(right)))

    return apply


@dataclass(frozen=True)
class Word:
    """A u32 with Python's operators, so that one formula serves a thread's values and constants."""

    code: Code
    reg: Reg

    __add__ = __radd__ = _operator("add")
    __sub__ = _operator("sub")
    __mul__ = __rmul__ = _operator("mul")
    __floordiv__ = _operator("udiv")
    __mod__ = _operator("urem")
    __xor__ = _operator("xor")


def as_reg(word: Word | int) -> Reg:
    return word.reg if isinstance(word, Word) else integer(U32, word)


def fields(first: int, count: int) -> str:
    """A vector operand."""
    return f"{{{', '.join(f'${number}' for number in range(first, first + count))}}}"


def _constraint(operand: Reg | Pointer) -> str:
    if isinstance(operand, Pointer) or (operand.type.is_integer and operand.type.bits == 64):
        return "l"
    letters: dict[Type, str] = {F32: "f", F64: "d"}
    return letters.get(operand.type, "r")


def assemble(
    code: Code, text: str, *inputs: Reg | Pointer, updates: Sequence[Reg] = (), makes: int = 0
) -> list[Any]:
    """Emit PTX that keeps its place among memory accesses. It `makes` new words, or `updates` registers.

    Those are its first operands and the result, and there are never just one. The inputs follow them.
    """
    outputs = updates or [integer(U32, 0)] * makes
    constraints = [f"={_constraint(output)}" for output in outputs]
    constraints += [*map(_constraint, inputs), *map(str, range(len(updates))), "~{memory}"]
    record = f"{{{', '.join(output.llvm for output in outputs)}}}" if outputs else "void"
    arguments = ", ".join(map(str, (*inputs, *updates)))
    call = (
        f'call {record} asm sideeffect "{text}", "{",".join(constraints)}"({arguments}) convergent nounwind'
    )
    if not outputs:
        code.emit(call)
        return []
    made = code.define(call)
    return [
        output._replace(name=code.define(f"extractvalue {record} {made}, {number}"))
        for number, output in enumerate(outputs)
    ]
