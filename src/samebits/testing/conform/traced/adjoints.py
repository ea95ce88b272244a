"""The derivatives of kernels and of primitives."""

import math

import numpy as np

import samebits as sb
from samebits.testing.conform.language.particles import cloud
from samebits.testing.conform.sections import Case
from samebits.tracing.python.interpreter import as_users_code


def trials():
    yield Case("neighbours", lambda: sb.grad(densities)(cloud(400, 3, np.float32)))
    yield Case("checkpoints and logs", lambda: _both_modes(pendulums, cloud(20, 3, np.float64)))
    yield Case("primitives", lambda: sb.grad(primitives)(cloud(5, 5, np.float64)))


def _both_modes(function, x):
    return sb.grad(function)(x), sb.jvp(function, (x,), (x[::-1],))


@sb.kernel
def _density(grid, x, density):
    i = grid.order[sb.global_id()]
    total = 0.0
    for j in sb.neighbors(grid, x[i]):
        if j != i:
            total += math.exp(-np.linalg.norm(x[j] - x[i]))
    density[i] = total


def densities(x):
    density = np.zeros(len(x), x.dtype)
    _density.launch(sb.ops.neighbor_grid(x, 1.1), x, density, threads=len(x))
    return np.sum(density * density)


@sb.kernel
def _swing(state, stiffness, highest):
    i = sb.global_id()
    angle, speed = state[i, 0], state[i, 1]
    for _ in range(2 * i):
        angle, speed = angle + speed / 16, speed - stiffness * angle * (1 - angle * angle / 96) / 16
    for k in range(i % 4):
        state[i, k] *= state[i, 2] + angle
    sb.atomic_max(highest, i % 3, speed)


def pendulums(x):
    state, highest = x.copy(), np.zeros(3)
    _swing.launch(state, abs(x[0, 0]), highest, threads=len(x))
    return np.sum(state * state) + np.prod(highest)


def primitives(a):
    return np.linalg.solve(a, np.cumprod(a[1])) @ np.sort(a[0]) + np.linalg.eigh(a[:3, :3])[1][0, 0]


as_users_code(densities, pendulums, primitives)
