"""Kernels on small arrays and slices."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import samebits as sb
from samebits.ir.samples import random_bits
from samebits.testing.conform.sections import Case


def trials() -> Iterator[Case]:
    for run in (bodies, rotations, segments):
        yield Case(run.__name__, run)


def _uniform(shape: tuple[int, ...], seed: int, dtype: Any = np.float32) -> Any:
    return ((random_bits(math.prod(shape), seed) >> 40) * 2.0**-23 - 1).astype(dtype).reshape(shape)


@sb.kernel
def _spin(inertia: Any, spin: Any, dt: float) -> None:
    i = sb.global_id()
    w = spin[i]
    if np.linalg.norm(w) > 1:
        w = np.clip(w, -0.5, 0.5)
    spin[i] = w - dt * np.linalg.solve(inertia[i], np.cross(w, inertia[i] @ w))


def bodies() -> Any:
    spin = _uniform((67, 3), 1)
    _spin.launch(_uniform((67, 3, 3), 2), spin, 0.1, threads=len(spin))
    return spin


@sb.kernel
def _nearest_rotation(f: Any) -> None:
    i = sb.global_id()
    u, _, vh = np.linalg.svd(f[i])
    if np.linalg.det(f[i]) < 0:
        u[:, -1] *= -1
    f[i] = u @ vh


def rotations() -> Any:
    f = _uniform((67, 2, 2), 3, np.float64)
    _nearest_rotation.launch(f, threads=len(f))
    return f


@sb.kernel
def _gather(starts: Any, columns: Any, x: Any, sums: Any, greatest: Any) -> None:
    i = sb.global_id()
    total = np.zeros(2, x.dtype)
    for k, j in enumerate(columns[starts[i] : starts[i + 1]][::-1]):
        total += x[j] / (k + 1)
        sb.atomic_max(greatest, j, total)
    sums[i] = total + x[:, 0][columns[i : 4 * i]].sum()


def segments() -> Any:
    starts, columns = np.arange(68) ** 2 // 16, (random_bits(270, 4) % 11).astype(np.int32)
    results = np.zeros((67, 2), np.float32), np.zeros((11, 2), np.float32)
    _gather.launch(starts, columns, _uniform((11, 2), 5), *results, threads=67)
    return results
