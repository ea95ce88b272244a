"""C's `fma` and `fmaf`, which LLVM calls on an x86 processor that has no such instruction.

Microsoft's `fmaf` can round wrongly, and both of theirs lose the sign of an underflow, so Windows
gets these.
"""

from __future__ import annotations

from samebits.backends.llvm.arithmetic import X86Arithmetic
from samebits.backends.llvm.code import METADATA, Code, Reg, type_name
from samebits.backends.llvm.emitter import emit_routine
from samebits.backends.llvm.machine import Machine
from samebits.backends.llvm.routines import RoutineMachine, call_routine
from samebits.backends.llvm.toolchain import Target, cached_object
from samebits.ir.types import F32, F64
from samebits.passes.floats.software import routine_for


class _Entry(RoutineMachine):
    """A function that only calls a routine."""

    def __init__(self) -> None:
        Machine.__init__(self, Code(), 1)
        self.arithmetic = X86Arithmetic(self.code)


def fma_object(target: Target) -> bytes:
    """It exports `exact_fma` and `exact_fmaf`."""
    parts = [METADATA]
    for name, type_ in (("exact_fma", F64), ("exact_fmaf", F32)):
        entry, args = _Entry(), [Reg(type_, 1, f"%{letter}") for letter in "xyz"]
        result = call_routine(entry, routine_for("fma", (type_,) * 3, type_), [], args, emit_routine)
        entry.code.emit(f"ret {result}")
        head = f"define {type_name(type_)} @{name}({', '.join(map(str, args))}) nounwind"
        parts += [f"{head} {entry.code.body()}", *entry.code.declarations.values()]
    return cached_object("\n".join(dict.fromkeys(parts)), target)
