"""Turn the fault of a kernel's assert into the error of the tape's check."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from samebits.backends.faults import FailedAssert
from samebits.tape.ir.faults import Fault


def explain(faults: Sequence[Fault], failure: FailedAssert) -> Any:
    """The assert carries the fault's number, the element, and a word for the value and for each detail."""
    number, element, *words = failure.operands
    fault = faults[number]
    value, *details = (
        np.int64(word).view(np.float64 if type_.is_float else np.int64).astype(type_.dtype)
        for word, type_ in zip(words, fault.types, strict=True)
    )
    return fault.error(value.item(), element, *details)
