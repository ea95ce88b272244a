"""What the pool and the replays need of a processor and its operating system, in LLVM's language.

`enter_default_float_mode` and `restore_float_mode` undo a flush-to-zero or rounding mode that another library
left on. `pause` and `yield` serve a spin, `now` counts nanoseconds, and `this_thread` is Python's identifier.
"""

from __future__ import annotations

from string import Template

from samebits.backends.llvm.toolchain import Target

_X86 = """
define internal i64 @enter_default_float_mode() {
  %slot = alloca i64
  store i64 0, ptr %slot
  call void @llvm.x86.sse.stmxcsr(ptr %slot)
  %mode = load i64, ptr %slot
  call void @restore_float_mode(i64 8064)
  ret i64 %mode
}
define internal void @restore_float_mode(i64 %mode) {
  %slot = alloca i64
  store i64 %mode, ptr %slot
  call void @llvm.x86.sse.ldmxcsr(ptr %slot)
  ret void
}
define internal void @pause() {
  call void @llvm.x86.sse2.pause()
  ret void
}
"""
_ARM = """
define internal i64 @enter_default_float_mode() {
  %mode = call i64 @llvm.aarch64.get.fpcr()
  call void @llvm.aarch64.set.fpcr(i64 0)
  ret i64 %mode
}
define internal void @restore_float_mode(i64 %mode) {
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret void
}
define internal void @pause() {
  call void @llvm.aarch64.isb(i32 15)
  ret void
}
"""

_POSIX = Template("""
declare i32 @sched_yield()
declare i32 @clock_gettime(i32, ptr)
declare i64 @PyThread_get_thread_ident()

define internal void @yield() nounwind {
  call i32 @sched_yield()
  ret void
}
define internal i64 @now() nounwind {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 $clock, ptr %time)
  %seconds = load i64, ptr %time
  %rest.at = getelementptr i64, ptr %time, i64 1
  %rest = load i64, ptr %rest.at
  %scaled = mul i64 %seconds, 1000000000
  %now = add i64 %scaled, %rest
  ret i64 %now
}
define internal i64 @this_thread() nounwind {
  %thread = call i64 @PyThread_get_thread_ident()
  ret i64 %thread
}
""")
_CLOCK_MONOTONIC = 1  # Linux's
_CLOCK_UPTIME_RAW = 8  # macOS's, whose CLOCK_MONOTONIC counts only microseconds

_WINDOWS = """
declare i32 @SwitchToThread()
declare i32 @QueryPerformanceCounter(ptr)
declare i32 @QueryPerformanceFrequency(ptr)
declare i32 @PyThread_get_thread_ident() ; C's `long` has 32 bits here

define internal void @yield() nounwind {
  call i32 @SwitchToThread()
  ret void
}
define internal i64 @now() nounwind {
  %slot = alloca i64
  call i32 @QueryPerformanceCounter(ptr %slot)
  %ticks = load i64, ptr %slot
  call i32 @QueryPerformanceFrequency(ptr %slot)
  %rate = load i64, ptr %slot
  %seconds = udiv i64 %ticks, %rate
  %spare = urem i64 %ticks, %rate
  %stretched = mul i64 %spare, 1000000000
  %rest = udiv i64 %stretched, %rate
  %scaled = mul i64 %seconds, 1000000000
  %now = add i64 %scaled, %rest
  ret i64 %now
}
define internal i64 @this_thread() nounwind {
  %long = call i32 @PyThread_get_thread_ident()
  %thread = zext i32 %long to i64
  ret i64 %thread
}
"""


def prelude(target: Target) -> str:
    processor = _X86 if target.is_x86 else _ARM
    if target.is_windows:
        return processor + _WINDOWS
    return processor + _POSIX.substitute(clock=_CLOCK_UPTIME_RAW if target.is_macos else _CLOCK_MONOTONIC)
