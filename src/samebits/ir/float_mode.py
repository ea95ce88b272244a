"""Shield arithmetic from a flush-to-zero or rounding mode that another library left on."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from samebits import system


@contextmanager
def default_float_mode() -> Iterator[None]:
    """Round to nearest, keep subnormals, and silence NumPy's warnings, on this thread."""
    saved = system.enter_default_float_mode()
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        system.restore_float_mode(saved)
