"""Windows. `posix.py` says what each name means."""

import sys

assert sys.platform == "win32"

import ctypes
import errno
import mmap
import msvcrt
import os
import socket
import time
from collections.abc import Callable
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID
from pathlib import Path
from typing import Any

_c_library = ctypes.PyDLL("ucrtbase")

HOST_NAME = socket.gethostname()
CACHES = os.environ.get("LOCALAPPDATA") or r"~\AppData\Local"

# Fields of the C library's float control word. In the default mode, only the masks of exceptions are set.
_EXCEPTION_MASKS, _ROUNDING, _SUBNORMALS = 0x0008001F, 0x00000300, 0x03000000
_FLOAT_FIELDS = _EXCEPTION_MASKS | _ROUNDING | _SUBNORMALS

_GENERIC_READ, _GENERIC_WRITE = 0x80000000, 0x40000000
_APPEND_ONLY = 0x00100084  # SYNCHRONIZE, FILE_READ_ATTRIBUTES and FILE_APPEND_DATA
_SHARE_ALL = 7
_CREATE_NEW, _OPEN_EXISTING = 1, 3
_OPEN_REPARSE_POINT = 0x00200000
_INVALID_HANDLE = HANDLE(-1).value
_FAIL_IMMEDIATELY, _EXCLUSIVE_LOCK = 1, 2
_ERROR_LOCK_VIOLATION = 33
_LOCKED_BYTE = 1 << 62  # beyond any content, since nobody else can read or write a byte that is locked
_RENAME_TRIES, _RENAME_PAUSE = 1000, 0.002

_kernel = ctypes.WinDLL("kernel32")


def _function(name: str, result: type, *parameters: type) -> Any:
    return ctypes.WINFUNCTYPE(result, *parameters, use_last_error=True)((name, _kernel))


_create_file = _function("CreateFileW", HANDLE, LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE)
_lock_file = _function("LockFileEx", BOOL, HANDLE, DWORD, DWORD, DWORD, DWORD, LPVOID)
_unlock_pages = _function("VirtualUnlock", BOOL, LPVOID, ctypes.c_size_t)
_this_process = _function("GetCurrentProcess", HANDLE)
_affinity = _function("GetProcessAffinityMask", BOOL, HANDLE, LPVOID, LPVOID)

yield_core = _function("SwitchToThread", BOOL)


def at_fork(**hooks: Callable[[], object]) -> None:
    """There is no fork."""


def skip_exit_handlers() -> None:
    """Only a forked child needs to."""


def allowed_cores() -> frozenset[int]:
    allowed, present = ctypes.c_uint64(), ctypes.c_uint64()
    _affinity(_this_process(), ctypes.byref(allowed), ctypes.byref(present))
    if allowed.value in (0, present.value):  # a mask covers only one group of 64 cores
        return frozenset(range(os.cpu_count() or 1))
    return frozenset(core for core in range(64) if allowed.value >> core & 1)


def zeroed_pages(size: int, *, is_sparse: bool = False) -> mmap.mmap:
    return mmap.mmap(-1, size)


def release_pages(address: int, size: int) -> None:
    _unlock_pages(address, size)  # pages that were not locked leave the working set


def enter_default_float_mode() -> object:
    mode = _c_library._control87(0, 0)
    _c_library._control87(_EXCEPTION_MASKS, _FLOAT_FIELDS)
    return mode


def restore_float_mode(mode: object) -> None:
    _c_library._control87(mode, _FLOAT_FIELDS)


def open_shared(path: str | Path, flags: int, mode: int = 0o666) -> int:
    # `os.open` would forbid renaming and removal, and its appends are a seek and a write.
    writing = _APPEND_ONLY if flags & os.O_APPEND else _GENERIC_WRITE
    access = writing if flags & os.O_WRONLY else _GENERIC_READ
    disposition = _CREATE_NEW if flags & os.O_CREAT else _OPEN_EXISTING
    handle = _create_file(os.fspath(path), access, _SHARE_ALL, None, disposition, _OPEN_REPARSE_POINT, None)
    if handle == _INVALID_HANDLE:
        error = ctypes.WinError(ctypes.get_last_error())
        error.filename = os.fspath(path)
        raise error
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def lock_file(descriptor: int, *, wait: bool) -> None:
    overlapped = (ctypes.c_uint64 * 4)(0, 0, _LOCKED_BYTE, 0)
    flags = _EXCLUSIVE_LOCK | (0 if wait else _FAIL_IMMEDIATELY)
    if not _lock_file(msvcrt.get_osfhandle(descriptor), flags, 0, 1, 0, overlapped):
        if (code := ctypes.get_last_error()) == _ERROR_LOCK_VIOLATION:
            raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))
        raise ctypes.WinError(code)


def rename_over(new: Path, old: Path) -> None:
    """A file cannot be replaced while it is open, as a reader or a virus scanner may have it for a moment."""
    for _ in range(_RENAME_TRIES):
        try:
            return os.replace(new, old)
        except PermissionError:
            time.sleep(_RENAME_PAUSE)
    os.replace(new, old)


def copy_owner(old: Path, new: Path) -> None:
    """A new file has the rights that its folder hands down."""


def is_own_temporary(path: Path) -> bool:
    return True  # each user has a temporary directory


def address_of_symbol(name: str) -> int | None:
    for library in (ctypes.pythonapi, _c_library, _kernel, ctypes.WinDLL("ntdll")):  # the last has `__chkstk`
        if hasattr(library, name):
            return ctypes.cast(library[name], ctypes.c_void_p).value
    return None
