"""Translate a module into PTX that the driver compiles correctly."""

from __future__ import annotations

import re

from samebits.backends.llvm.toolchain import Target, translate

_SHORT_NEGATION = re.compile(r"\b(neg|abs|sub)\.s16\s+(%\w+), ([^;]+);")


def to_ptx(module: str, target: Target) -> str:
    return _SHORT_NEGATION.sub(_in_32_bits, translate(module, target, "asm").decode())


def _in_32_bits(instruction: re.Match[str]) -> str:
    """ptxas 13.0 takes the 16-bit negation of -32768 for +32768 wherever a later step extends its sign.

    LLVM makes these instructions out of many others, so they are replaced only now.
    """
    op, result, operands = instruction.groups()
    names = ["%wide0", "%wide1"][: operands.count(",") + 1]
    widen = (f"cvt.s32.s16 {name}, {each};" for name, each in zip(names, operands.split(", "), strict=True))
    steps = [".reg .b32 %wide<2>;", *widen, f"{op}.s32 %wide0, {', '.join(names)};"]
    return f"{{ {' '.join(steps)} cvt.u16.u32 {result}, %wide0; }}"
