"""Losses that launch particle kernels, as a user would write them, and the same in JAX."""

import numpy as np

import samebits as sb
from benchmarks.simulation import DAMPING, STIFFNESS, densities, springs


@sb.kernel
def pair_forces(x, charge, neighbors, force):
    i = sb.global_id()
    total = np.zeros(3, sb.f32)
    for k in range(neighbors.shape[1]):
        j = neighbors[i, k]
        d = x[j] - x[i]
        square = d @ d + 0.1
        total += charge[j] / (square * np.sqrt(square)) * d
    force[i] = charge[i] * total


def pair_loss(x, charge, neighbors):
    force = np.zeros_like(x)
    pair_forces.launch(x, charge, neighbors, force, threads=len(x))
    return np.sum(force * force)


def pair_loss_in_jax(x, charge, neighbors):
    d = x[neighbors] - x[:, None]
    square = (d * d).sum(-1) + 0.1
    force = charge[:, None] * ((charge[neighbors] / (square * square**0.5))[..., None] * d).sum(1)
    return (force * force).sum()


def spring_loss(x, v, ends, rest):
    force = np.zeros_like(x)
    springs.launch(x, v, ends, rest, force, threads=len(ends))
    return np.sum(force * force)


def spring_loss_in_jax(x, v, ends, rest):
    a, b = ends.T
    d = x[b] - x[a]
    length = (d * d).sum(-1) ** 0.5
    n = d / length[:, None]
    f = n * (STIFFNESS * (length - rest) + DAMPING * (n * (v[b] - v[a])).sum(-1))[:, None]
    return ((0 * x).at[a].add(f).at[b].add(-f) ** 2).sum()


def density_loss(x, h):
    density = np.zeros(len(x), x.dtype)
    densities.launch(sb.ops.neighbor_grid(x, h), x, h, density, threads=len(x))
    return np.sum(density * density)
