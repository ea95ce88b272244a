"""NumPy's functions that are about complex numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samebits.tracing.core.registry import rule
from samebits.tracing.core.selection import array_or_selection
from samebits.tracing.core.tracer import Operand


@rule(np.angle)
def _angle(z: Operand, deg: bool = False) -> Any:
    z = array_or_selection(z)
    radians = np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return radians * (180 / math.pi) if deg else radians


rule(np.iscomplex)(lambda x: np.not_equal(array_or_selection(x).imag, 0))
rule(np.isreal)(lambda x: np.equal(array_or_selection(x).imag, 0))
