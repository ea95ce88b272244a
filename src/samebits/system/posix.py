"""Linux and macOS."""

import sys

assert sys.platform != "win32"

import ctypes
import fcntl
import mmap
import os
from contextlib import suppress
from pathlib import Path

at_fork = os.register_at_fork
yield_core = os.sched_yield
rename_over = os.replace

_c_library = ctypes.PyDLL(None)

HOST_NAME = os.uname().nodename
CACHES = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"

_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0
_LEAST_HUGE_BYTES = 1 << 22
_RELEASE = mmap.MADV_FREE if sys.platform == "darwin" else mmap.MADV_DONTNEED
_madvise = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)(
    ("madvise", _c_library)
)

_FloatMode = ctypes.c_uint64 * 16  # larger than any platform's fenv_t
_DEFAULT_FLOAT_MODE = getattr(
    _c_library, "_FE_DFL_ENV", ctypes.c_void_p(-1)
)  # a symbol on macOS, -1 on Linux


def skip_exit_handlers() -> None:
    """At exit, run none of the handlers that native libraries have registered so far. Only glibc can."""
    if hasattr(_c_library, "on_exit"):  # handlers run last first, and this kind is given the status
        _c_library.on_exit(_c_library._exit, None)
        getattr(_c_library, "__cxa_atexit")(_c_library.fflush, None, None)


def allowed_cores() -> frozenset[int]:
    if sys.platform == "linux":
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


def zeroed_pages(size: int, *, is_sparse: bool = False) -> mmap.mmap:
    """They take no memory until they are touched. `is_sparse` says that few of them will be."""
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
    if sys.platform == "linux" and size >= _LEAST_HUGE_BYTES:
        with suppress(OSError):  # only a hint
            pages.madvise(mmap.MADV_NOHUGEPAGE if is_sparse else mmap.MADV_HUGEPAGE)
    return pages


def release_pages(address: int, size: int) -> None:
    """Let the system have their memory. Each page then reads as zeros, or as it was."""
    _madvise(address, size, _RELEASE)


def enter_default_float_mode() -> object:
    """Round to nearest, keep subnormals and trap nothing, on this thread. Gives the mode that it had."""
    mode = _FloatMode()
    _c_library.fegetenv(mode)
    _c_library.fesetenv(_DEFAULT_FLOAT_MODE)
    return mode


def restore_float_mode(mode: object) -> None:
    _c_library.fesetenv(mode)


def open_shared(path: str | Path, flags: int, mode: int = 0o666) -> int:
    """`os.open`, for a file that others may rename, remove or append to meanwhile. It follows no link."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, mode)


def lock_file(descriptor: int, *, wait: bool) -> None:
    """Until it is closed. It keeps out only other locks, and a held one is a `BlockingIOError`."""
    fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))


def copy_owner(old: Path, new: Path) -> None:
    status = old.stat()
    os.chown(new, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)


def is_own_temporary(path: Path) -> bool:
    """Whether something in the temporary directory is this user's."""
    return path.stat().st_uid == os.getuid()


def address_of_symbol(name: str) -> int | None:
    """In Python or the system's own libraries."""
    return ctypes.cast(getattr(_c_library, name, 0), ctypes.c_void_p).value
