"""The matrix products that a GPU may give to its tensor cores, on factors that show every rounding."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import samebits as sb
from samebits.ir.samples import hard_factors
from samebits.ir.types import BF16, F16, F64, I8, Type
from samebits.testing.conform.sections import Case

_SMALL, _LARGE = (45, 70, 40), (400, 520, 24)  # a GPU has other instructions for the large one


def trials() -> Iterator[Case]:
    for type_, shape in (BF16, _SMALL), (BF16, _LARGE), (F16, _SMALL), (I8, _SMALL), (F64, _SMALL):
        yield Case(f"{type_}, {shape[0]} x {shape[1]} outputs", partial(_run, type_, shape))


def _run(type_: Type, shape: tuple[int, int, int]) -> Any:
    a, b = hard_factors(type_, *shape)
    return sb.ops.matmul(a, b.T.copy(), order="blocks" if type_.kind == "h" else "serial")
