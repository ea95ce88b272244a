"""LU and Cholesky factorisations and their solves: unrolled, in a batch, and in blocks."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import samebits as sb
from samebits.ir.samples import random_bits
from samebits.testing.conform.sections import Case

_SIZES = (5, 3, "float64"), (9, 6, "complex128"), (1, 40, "float64")


def trials() -> Iterator[Case]:
    for matrices, n, dtype in _SIZES:
        yield Case(f"{matrices} of {n} x {n}, {dtype}", partial(_run, matrices, n, np.dtype(dtype)))


def _run(matrices: int, n: int, dtype: np.dtype[Any]) -> Any:
    parts = random_bits(matrices * n * n * dtype.itemsize // 8, n).view(np.int64) >> 11
    a = (parts / 2**52).view(dtype).reshape(matrices, n, n)
    general, definite = sb.asarray(a), sb.asarray(a + 2 * n * np.eye(n))
    return np.linalg.solve(general, a[0, 0]), np.linalg.cholesky(definite), np.linalg.det(general)
