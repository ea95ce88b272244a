"""Translate a module into PTX that the driver compiles correctly.

ptxas 13.0 takes the lowest integer's `abs` to be positive, and at 16 bits its negation too. It takes an f32's
`abs` never to be a NaN, and makes a minimum of `1 if a > 1 else a`, which loses a NaN's bits. LLVM makes
those instructions out of many others, so they are replaced only in the finished text.
"""

from __future__ import annotations

import re

from samebits.backends.llvm.toolchain import Target, translate
from samebits.ir.types import F32

_SHORT_NEGATION = re.compile(r"\b(neg|abs|sub)\.s16\s+(%\w+), ([^;]+);")
_INTEGER_ABS = re.compile(r"\babs\.s(32|64)\s+(%\w+), ([^;]+);")
_BY_MAXIMUM = r"{ .reg .b\1 %minus; neg.s\1 %minus, \3; max.s\1 \2, \3, %minus; }"
_SINGLE_ABS = re.compile(r"\babs\.f32\s+(%\w+), ([^;]+);")
_BY_MASK = r"and.b32 \1, \2, 0x7FFFFFFF;"
_TEST_OF_LIMIT = re.compile(r"\bsetp\.([lg])([te])(u?\.f32\s+(%\w+), %\w+, )0f(\w{8});")
_SELECT = re.compile(r"\bselp\.[bfsu]32\s+%\w+, (\S+), (\S+), (%\w+);")


def to_ptx(module: str, target: Target) -> str:
    ptx = _SHORT_NEGATION.sub(_in_32_bits, translate(module, target, "asm").decode())
    return _without_clamps(_SINGLE_ABS.sub(_BY_MASK, _INTEGER_ABS.sub(_BY_MAXIMUM, ptx)))


def _without_clamps(ptx: str) -> str:
    """Where a test selects its own limit, test against the next float: `a > 1` is `a >= 1.0000001`."""
    selected = {
        (predicate, (int(operand[2:], 16) if operand.startswith("0f") else int(operand, 0)) % F32.sign_bit)
        for *operands, predicate in _SELECT.findall(ptx)
        for operand in operands
        if not operand.startswith("%")
    }

    def against_neighbour(test: re.Match[str]) -> str:
        side, strictness, middle, predicate, digits = test.groups()
        sign, magnitude = divmod(int(digits, 16), F32.sign_bit)
        rank = (-magnitude if sign else magnitude) + (1 if side + strictness in ("gt", "le") else -1)
        if (predicate, magnitude) not in selected or abs(rank) > F32.infinity_bits:
            return test[0]
        limit = abs(rank) + F32.sign_bit * (rank < 0)
        return f"setp.{side}{'e' if strictness == 't' else 't'}{middle}0f{limit:08X};"

    return _TEST_OF_LIMIT.sub(against_neighbour, ptx)


def _in_32_bits(instruction: re.Match[str]) -> str:
    op, result, operands = instruction.groups()
    names = ["%wide0", "%wide1"][: operands.count(",") + 1]
    widen = (f"cvt.s32.s16 {name}, {each};" for name, each in zip(names, operands.split(", "), strict=True))
    steps = [".reg .b32 %wide<2>;", *widen, f"{op}.s32 %wide0, {', '.join(names)};"]
    return f"{{ {' '.join(steps)} cvt.u16.u32 {result}, %wide0; }}"
