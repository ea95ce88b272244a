"""SciPy passes no call on to an array. It converts the array, and only the stack shows what for."""

from __future__ import annotations

import warnings
from types import FrameType

from samebits.source import caller_span

# Their functions have rules under `sb.jit`. The last wraps those of `scipy.linalg`.
_TRACED = (
    "scipy.fft",
    "scipy.integrate._quadrature",
    "scipy.linalg",
    "scipy.ndimage",
    "scipy.signal",
    "scipy.spatial.distance",
    "scipy.special._logsumexp",
    "scipy._lib._util",
)


def is_sparse_product(converter: FrameType) -> bool:
    return converter.f_code.co_qualname == "_spbase._matmul_dispatch"


def warn_of_host_work(converter: FrameType | None) -> None:
    called = ""
    while converter and (module := str(converter.f_globals.get("__name__"))).startswith(("scipy.", "numpy.")):
        called, converter = module, converter.f_back
    if called.startswith(_TRACED):
        message = "SciPy computes this on the host; call it under sb.jit, or pass `.numpy()` to say so"
        warnings.warn_explicit(message, UserWarning, *caller_span()[:2])
