"""Shield arithmetic from a flush-to-zero or rounding mode that another library left on."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_libm = ctypes.PyDLL(None)
_Environment = ctypes.c_uint64 * 16  # larger than any platform's fenv_t
_DEFAULT = getattr(_libm, "_FE_DFL_ENV", ctypes.c_void_p(-1))  # a symbol on macOS, -1 on Linux


@contextmanager
def default_float_mode() -> Iterator[None]:
    """Round to nearest, keep subnormals, and silence NumPy's warnings, on this thread."""
    saved = _Environment()
    _libm.fegetenv(saved)
    _libm.fesetenv(_DEFAULT)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _libm.fesetenv(saved)
