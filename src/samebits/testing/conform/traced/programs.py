"""Whole programs under `sb.jit`: a loop of kernels, a serial nest, parallel turns, and run-time lengths."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import samebits as sb
from samebits.ir.samples import random_bits
from samebits.testing.conform.sections import Case
from samebits.tracing.python.interpreter import as_users_code


def smoothing(a: Any) -> Any:
    changes: list[Any] = []
    while len(changes) < 12 and np.ptp(a) > 0.5:
        before, a = a, np.sort(a + np.roll(a, 1, 0), 1) / 2
        changes.append(np.abs(a - before).sum())
    return a, np.array(changes)


def elimination(a: Any) -> Any:
    for i in range(1, len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j]) / (4 + a[j, j])
    return a


def roots(a: Any) -> Any:
    for i, j in np.ndindex(a.shape):
        root = np.float64(1)
        while abs(root * root - abs(a[i, j])) > 1e-9:
            root = (root + abs(a[i, j]) / root) / 2
        a[i, j] = root
    return a


def clipping(a: Any) -> Any:
    kept = a.ravel()
    while (far := abs(kept - kept.mean()) > 1.7 * kept.std()).any():
        kept = kept[~far]
    return kept, kept.sum()


_PROGRAMS = smoothing, elimination, roots, clipping
as_users_code(*_PROGRAMS)


def trials() -> Iterator[Case]:
    for program in _PROGRAMS:
        yield Case(program.__name__, partial(_run, program))


def _run(program: Any) -> Any:
    return sb.jit(program)((random_bits(144, 12).view(np.int64) >> 11).reshape(12, 12) / 2**52)
