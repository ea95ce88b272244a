"""Translate a module into PTX that the driver compiles correctly.

ptxas 13.0 takes the lowest integer's `abs` to be positive, and at 16 bits its negation too. LLVM makes those
instructions out of many others, so they are replaced only in the finished text.
"""

from __future__ import annotations

import re

from samebits.backends.llvm.toolchain import Target, translate

_SHORT_NEGATION = re.compile(r"\b(neg|abs|sub)\.s16\s+(%\w+), ([^;]+);")
_INTEGER_ABS = re.compile(r"\babs\.s(32|64)\s+(%\w+), ([^;]+);")
_BY_MAXIMUM = r"{ .reg .b\1 %minus; neg.s\1 %minus, \3; max.s\1 \2, \3, %minus; }"


def to_ptx(module: str, target: Target) -> str:
    ptx = _SHORT_NEGATION.sub(_in_32_bits, translate(module, target, "asm").decode())
    return _INTEGER_ABS.sub(_BY_MAXIMUM, ptx)


def _in_32_bits(instruction: re.Match[str]) -> str:
    op, result, operands = instruction.groups()
    names = ["%wide0", "%wide1"][: operands.count(",") + 1]
    widen = (f"cvt.s32.s16 {name}, {each};" for name, each in zip(names, operands.split(", "), strict=True))
    steps = [".reg .b32 %wide<2>;", *widen, f"{op}.s32 %wide0, {', '.join(names)};"]
    return f"{{ {' '.join(steps)} cvt.u16.u32 {result}, %wide0; }}"
