"""Derivatives: of the math functions, of a simulation with checkpoints, and of gathers in a nest of loops."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import samebits as sb
from samebits.ir.samples import random_bits
from samebits.testing.conform.sections import Case
from samebits.tracing.python.interpreter import as_users_code


def trials() -> Iterator[Case]:
    yield Case("first and second derivatives of functions", _slopes)
    yield Case(
        "a simulation, with checkpoints", lambda: sb.value_and_grad(_simulation)(_uniform(8, 2), np.int64(40))
    )
    yield Case("gathers and stores", lambda: sb.grad(_relaxation)(_uniform(12, 3), _positions(40, 12)))


def _uniform(count: int, seed: int) -> Any:
    """Between 0 and 1."""
    return (random_bits(count, seed).view(np.uint64) >> 11) / 2**53


def _positions(count: int, extent: int) -> Any:
    return (_uniform(count, 4) * extent).astype(np.int64)


def _functions(x: Any) -> Any:
    smooth = np.tanh(x) * np.arctan2(x, 1 - x) + x**x / np.hypot(x, 2)
    return np.sum(smooth + np.where(x > 0.5, np.log(x - 0.5), np.maximum(x, 0.25)))


def _slopes() -> Any:
    x = _uniform(64, 1).astype(np.float32)
    return sb.jvp(sb.grad(_functions), (x,), (x,))


def _simulation(u: Any, steps: Any) -> Any:
    for _ in range(steps):
        u = u + 0.1 * u * (np.roll(u, 1) - np.roll(u, -1))
    return u @ u


def _relaxation(x: Any, index: Any) -> Any:
    for i in range(1, len(x)):
        if x[i] > x[i - 1]:
            x[i] = x[i] * x[i - 1]
    return np.max(x) * np.sum(x[index] / (1 + x[index[::-1]]))


as_users_code(_functions, _simulation, _relaxation)
