"""The small kernels that a graph needs besides its steps."""

from __future__ import annotations

from functools import cache

from samebits.ir.builder import Builder
from samebits.ir.nodes import Buffer, Program
from samebits.ir.types import I64

# Sets the conditions of a graph's branches and loops. The driver supplies the function that does it.
# After a fault no condition holds, since a loop might never end.
CONTROL = """
declare void @cudaGraphSetConditional(i64, i32)

; The opposite condition is optional.
define ptx_kernel void @samebits_decide(
    ptr %fault, ptr %flag, i64 %condition, i64 %has_opposite, i64 %opposite) {
  %faults = load i64, ptr %fault
  %is_sound = icmp eq i64 %faults, 0
  %sound = zext i1 %is_sound to i32
  %byte = load i8, ptr %flag
  %holds = icmp ne i8 %byte, 0
  %value = select i1 %holds, i32 %sound, i32 0
  call void @cudaGraphSetConditional(i64 %condition, i32 %value)
  %both = icmp ne i64 %has_opposite, 0
  br i1 %both, label %second, label %done
second:
  %inverse = xor i32 %value, %sound
  call void @cudaGraphSetConditional(i64 %opposite, i32 %inverse)
  br label %done
done:
  ret void
}

; Starts a count of turns, or with a negative `turns` takes one off.
define ptx_kernel void @samebits_count(ptr %fault, ptr %cell, i64 %condition, i64 %turns) {
  %faults = load i64, ptr %fault
  %is_sound = icmp eq i64 %faults, 0
  %before = load i64, ptr %cell
  %fewer = sub i64 %before, 1
  %starts = icmp sge i64 %turns, 0
  %left = select i1 %starts, i64 %turns, i64 %fewer
  store i64 %left, ptr %cell
  %more = icmp sgt i64 %left, 0
  %again = and i1 %more, %is_sound
  %value = zext i1 %again to i32
  call void @cudaGraphSetConditional(i64 %condition, i32 %value)
  ret void
}
"""


@cache
def clearing() -> Program:
    b, words = Builder(), Buffer("words", I64, (None,))
    b.store(words, [b.query("global_id")], 0)
    return Program("clear", (words,), b.finish(), bounds="unchecked")
