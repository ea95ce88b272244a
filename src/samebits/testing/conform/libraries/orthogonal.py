"""QR, `eigh` and the SVD: by Jacobi's method, by divide and conquer, and in blocks of rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import Any

import numpy as np

import samebits as sb
from samebits.ir.samples import random_bits
from samebits.testing.conform.sections import Case

_TRIALS: list[tuple[Callable[[Any], Any], tuple[int, ...], str]] = [
    (np.linalg.qr, (2, 34, 4), "complex128"),
    (np.linalg.eigh, (5, 3, 3), "complex128"),
    (np.linalg.eigh, (2, 6, 6), "float64"),
    (np.linalg.svd, (2, 7, 6), "float64"),
    (np.linalg.svdvals, (1600, 2), "float64"),
]


def trials() -> Iterator[Case]:
    for function, shape, dtype in _TRIALS:
        yield Case(
            f"{function.__name__} of {shape}, {dtype}", partial(_run, function, shape, np.dtype(dtype))
        )


def _run(function: Callable[[Any], Any], shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    parts = random_bits(prod(shape) * dtype.itemsize // 8, shape[-1]).view(np.int64) >> 11
    a = (parts / 2**52).view(dtype).reshape(shape)
    if a.ndim > 2:
        a[0] = np.sign(a[0, :1].real) + np.eye(shape[-2], shape[-1])  # with repeated values
    return function(sb.asarray(a))
