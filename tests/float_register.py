"""Set the processor's float mode, as another library might: x86's MXCSR, or ARM's FPCR."""

import ctypes
from contextlib import contextmanager

from samebits.backends.cpu.loader import Library
from samebits.backends.cpu.targets import cpu_for
from samebits.backends.llvm.toolchain import cached_object

_X86 = """
define i64 @read() {
  %slot = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %slot)
  %register = load i32, ptr %slot
  %controls = and i32 %register, -64
  %mode = zext i32 %controls to i64
  ret i64 %mode
}
define void @write(i64 %mode) {
  %slot = alloca i64
  store i64 %mode, ptr %slot
  call void @llvm.x86.sse.ldmxcsr(ptr %slot)
  ret void
}"""
_ARM = """
define i64 @read() {
  %mode = call i64 @llvm.aarch64.get.fpcr()
  ret i64 %mode
}
define void @write(i64 %mode) {
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret void
}"""

_target = cpu_for(None).target
_library = Library(cached_object(_X86 if _target.is_x86 else _ARM, _target), ["read", "write"])
_read = ctypes.CFUNCTYPE(ctypes.c_int64)(_library["read"])
_write = ctypes.CFUNCTYPE(None, ctypes.c_int64)(_library["write"])

FLUSH, UPWARD, TOWARDS_ZERO = (0x8040, 0x4000, 0x6000) if _target.is_x86 else (1 << 24, 1 << 22, 3 << 22)


@contextmanager
def foreign_mode(bits):
    usual = _read()
    _write(usual | bits)
    try:
        yield
        assert _read() == usual | bits, "the other library keeps its mode"
    finally:
        _write(usual)
