"""The `atol` and `max_step` of a solve that gives none."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from samebits.ode import options
from samebits.ode.integration.stepping import least_size
from samebits.ode.methods.method import Method
from samebits.runtime.views import View

_ATOL = 1e-9

# Steps grow while nothing happens, as at night, and one could then jump the whole of the next day.
_FEWEST_DRIVEN_STEPS = 200


@dataclass(frozen=True, eq=False)
class Defaults:
    """Whoever writes `rhs` knows its units and its sources. For a file, its `start` and rates must tell."""

    start: View | None = None
    reads_time: bool = False

    def filled(self, method: Method, **given: Any) -> dict[str, Any]:
        if given["atol"] is None:
            given["atol"] = _ATOL if self.start is None else scaled_atol(self.start, given["rtol"], _ATOL)
        if given["max_step"] is None:
            is_driven = self.reads_time and method.is_adaptive
            given["max_step"] = _share_of(*options.ends_of(given["span"])) if is_driven else math.inf
        return given


def scaled_atol(start: View, rtol: Any, most: float) -> Any:
    """A state that starts small is held to `rtol` of that. One that starts at 0 goes by the largest."""
    sizes = np.nan_to_num(abs(start), posinf=0)
    sizes = np.where(sizes > 0, sizes, sizes.max(axis=-1, keepdims=True))
    wanted = options.numbers("rtol", rtol, 0) * sizes
    return np.where(wanted > 0, np.clip(wanted, np.finfo(np.float64).tiny, most), most)


def _share_of(start: Any, end: Any) -> Any:
    least = least_size(np.maximum(abs(start), abs(end)), np.dtype(np.float64))
    return np.maximum(abs(end - start) / _FEWEST_DRIVEN_STEPS, least)
