"""The derivatives of users' kernels."""

import cmath
import math
from typing import NamedTuple

import numpy as np
import pytest
from derivatives.judging import assert_derivatives, gradient_of

import samebits as sb

RNG = np.random.default_rng(21)
X, W = RNG.uniform(0.5, 1.5, (2, 6))
ROWS = RNG.uniform(0.5, 1.5, (6, 5))
POINTS = RNG.uniform(0, 1, (6, 3))
ENDS = np.array([[0, 1], [1, 2], [2, 0], [3, 1], [4, 5], [5, 1], [0, 4]])
ORDER = np.array([3, 0, 5, 1, 4, 2])


def launching(kernel, *others, shape=(6,), threads=6, dtype=float):
    """A function that passes its arguments, these others and an output, and gives all that may change."""

    def f(*args):
        args, out = [x.copy() for x in args], np.zeros(shape, dtype)
        kernel.launch(*args, *others, out, threads=threads)
        return (out, *args)

    return f


@sb.func
def bump(v, k):
    if v > 1.2:
        return v * v
    return math.exp(-v * k) + math.atan2(v, k) ** 3


@sb.kernel
def formulas(x, w, scale, out):
    i = sb.global_id()
    if i == 4:
        return
    v = bump(x[i], w[i]) / w[5 - i] + x[i] ** w[i] * scale
    out[i] = max(v, 2 * x[0]) + abs(math.sin(v)) + math.hypot(v, scale) % 0.7 + math.erf(sb.f64(v))


@sb.kernel
def stencil(x, out):
    i, j = sb.global_id()
    if 0 < i < 5 and 0 < j < 4:
        out[i, j] = x[i - 1, j] * x[i + 1, j] - x[i, j] ** 2 + x[i, j + 1] * x[j, j]


@sb.kernel
def sums(a, x, out):
    i, total, count = sb.global_id(), 0.0, 0
    for k in range(a.shape[1]):
        if a[i, k] < 0.7:
            continue
        for j in range(k, len(x)):
            if x[j] * a[i, k] > 1.9:
                return
            total += math.sin(x[j] * a[i, k])
            if total > 6:
                break
        count += 1
    out[i] = total**2 / (count + 1)


@sb.kernel
def recurrence(x, w, turns, out):
    i = sb.global_id()
    p, q, n = x[i], w[i], 0
    while n < turns * i // 5:
        p, q = p + 0.01 * q, q - 0.01 * math.sin(p) * w[n % 6]
        n += 1
    out[i] = p * q


@sb.kernel
def in_place(a, x, out):
    i = sb.global_id()
    for k in range(1, a.shape[1]):
        a[i, k] = a[i, k] * a[i, k - 1] + x[k]
    for k in range(a.shape[1]):
        out[i] += a[i, k] * x[i]
    out[i] = math.sqrt(out[i])


@sb.kernel
def permuted(x, w, order, out):
    i = order[sb.global_id()]
    x[i] *= w[i]
    if w[i] > 1:
        x[i] = math.sin(x[i])
    for k in range(i):
        out[i] += x[i] * w[k]
    out[i] *= out[i]


@sb.kernel
def scratch(a, out):
    i, work = sb.global_id(), sb.local(8, sb.f64)
    for k in range(a.shape[1]):
        work[k + 1] = math.cos(work[k] + a[i, k])
    for k in range(i):
        work[0] += work[k + 1] * work[(3 * k) % 5 + 1]
    out[i] = work[0] * np.sum(a[i, : i + 1]) ** 2


@sb.kernel
def springs(x, stiffness, ends, force):
    a, b = ends[sb.global_id()]
    d = x[b] - x[a]
    f = stiffness * d * (1 - 0.3 / np.linalg.norm(d))
    sb.atomic_add(force, a, f)
    sb.atomic_sub(force, b, np.cross(f, x[a]))


@sb.kernel
def extremes(x, w, out):
    i = sb.global_id()
    sb.atomic_max(w, i // 2, x[i] ** 2)
    sb.atomic_min(out, i % 2, -x[i])


@sb.kernel
def repeated_stores(x, out):
    i = sb.global_id()
    out[i // 3] = x[i // 3] ** 2


@sb.kernel(bounds="zero")
def ghost_cells(x, out):
    i = sb.global_id()
    out[i + 1] = x[i - 1] * x[i + 2] + x[i]
    out[i + 1] *= out[i + 1]


class Spring(NamedTuple):
    rest: float
    stiffness: sb.Array

    def energy(self, i, length):
        return self.stiffness[i] * (length - self.rest) ** 2


@sb.kernel
def energies(spring, x, out):
    i = sb.global_id()
    out[i] = spring.energy(i, x[i])


def with_record(x, w):
    energies.launch(Spring(x[0], w), x, out := np.zeros(6), threads=6)
    return (out,)


@sb.kernel
def waves(z, c, out):
    i = sb.global_id()
    z[i] *= c
    out[i] = cmath.exp(z[i]) / (c + abs(z[i])) + z[i].conjugate() ** 2


@sb.kernel
def density(grid, x, mass, out):
    i, total = sb.global_id(), 0.0
    for j in sb.neighbors(grid, x[i]):
        d = x[j] - x[i]
        total += mass[j] * (0.36 - d @ d) ** 3
    out[i] = total * grid.positions[i, 0]


def with_neighbors(x, mass):
    density.launch(sb.ops.neighbor_grid(x, 0.6), x, mass, out := np.zeros(6), threads=6)
    return (out,)


@sb.kernel
def drift(x, v):
    i = sb.global_id()
    x[i] += math.sin(v[i]) * x[i]
    v[i] *= x[i]


@sb.kernel
def squared(x, out):
    i = sb.global_id()
    out[i] = x[i] * x[i]
    out[i] += x[i]


def with_views(a, z):
    a, z = a.copy(), z.copy()
    drift.launch(a[:, 0], a[::-1, 3], threads=6)
    squared.launch(a[1], a[1], threads=5)
    drift.launch(a.reshape(-1)[:7], a.reshape(-1)[8::3], threads=7)
    drift.launch(z.real, z.imag, threads=6)
    return a, z


@sb.kernel
def small_matrices(a, out):
    i = sb.global_id()
    m = a[i]
    u, s, vh = np.linalg.svd(m)
    w, v = np.linalg.eigh(m)
    out[i] = u @ vh * s[0] + v * w @ v + np.linalg.qr(m)[0] + np.linalg.inv(m) * np.linalg.det(m)


Z = X + 1j * W
CASES = {
    "formulas": (launching(formulas), X, W, np.array(0.7)),
    "stencil": (launching(stencil, shape=(6, 5), threads=(6, 5)), ROWS),
    "sums": (launching(sums), ROWS, X),
    "recurrence": (launching(recurrence, 45), X, W),
    "in place": (launching(in_place), ROWS, X),
    "permuted": (launching(permuted, ORDER), X, W),
    "scratch": (launching(scratch), ROWS),
    "springs": (launching(springs, ENDS, shape=(6, 3), threads=7), POINTS, np.array(2.0)),
    "extremes": (launching(extremes), X, W),
    "repeated stores": (launching(repeated_stores), X),
    "ghost cells": (launching(ghost_cells), X),
    "record": (with_record, X, W),
    "complex": (launching(waves, dtype=complex), Z, np.array(0.3 - 0.4j)),
    "views": (with_views, ROWS, Z),
    "neighbors": (with_neighbors, POINTS, W),
    "small matrices": (launching(small_matrices, shape=(2, 2, 2), threads=2), RNG.normal(size=(2, 2, 2))),
}


@pytest.mark.parametrize("name", CASES)
def test_both_modes_agree_with_differences_and_pass_the_checker(name):
    with sb.checking():
        assert_derivatives(*CASES[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["formulas", "recurrence", "in place", "permuted", "springs"])
def test_second_derivatives(name):
    f, *args = CASES[name]
    assert_derivatives(gradient_of(f), *args, tolerance=1e-6)
