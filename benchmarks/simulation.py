"""Steps of three simulations, as a user would write them."""

import numpy as np

import samebits as sb

STIFFNESS, DAMPING, TIME_STEP, GRAVITY = 1e3, 10.0, 1e-3, -9.8


@sb.kernel
def springs(x, v, ends, rest, force):
    e = sb.global_id()
    a, b = ends[e]
    d = x[b] - x[a]
    length = np.linalg.norm(d)
    n = d / length
    f = n * (STIFFNESS * (length - rest[e]) + DAMPING * (n @ (v[b] - v[a])))
    sb.atomic_add(force, a, f)
    sb.atomic_add(force, b, -f)


@sb.kernel
def integrate(x, v, force, new_x, new_v):
    i = sb.global_id()
    new_v[i] = v[i] + TIME_STEP * (force[i] + np.array((0, GRAVITY, 0), sb.f32))
    new_x[i] = x[i] + TIME_STEP * new_v[i]
    force[i] = 0


@sb.kernel
def edge_forces(x, ends, rest, force):
    e = sb.global_id()
    a, b = ends[e]
    d = x[b] - x[a]
    f = d * (1 - rest[e] / np.linalg.norm(d))
    sb.atomic_add(force, a, f)
    sb.atomic_add(force, b, -f)


@sb.kernel
def particles_to_grid(x, v, affine, momentum, mass):
    """Positions are in cells, and each particle has unit mass."""
    p = sb.global_id()
    base = np.floor(x[p] - 0.5)
    f = x[p] - base
    w = 0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2
    for i in range(3):
        for j in range(3):
            for k in range(3):
                weight = w[i][0] * w[j][1] * w[k][2]
                node = int(base[0]) + i, int(base[1]) + j, int(base[2]) + k
                sb.atomic_add(momentum, node, weight * (v[p] + affine[p] @ (np.array((i, j, k), sb.f32) - f)))
                sb.atomic_add(mass, node, weight)


@sb.kernel
def densities(grid, x, h, density):
    i = grid.order[sb.global_id()]
    total = 0.0
    for j in sb.neighbors(grid, x[i]):
        d = x[j] - x[i]
        total += (1 - d @ d / (h * h)) ** 3
    density[i] = total


@sb.kernel
def accelerations(grid, x, v, density, h, acceleration):
    i = grid.order[sb.global_id()]
    total = np.zeros(3, sb.f32)
    for j in sb.neighbors(grid, x[i]):
        if j != i:
            d = x[j] - x[i]
            r = np.linalg.norm(d)
            near = (1 - r / h) / density[j]
            total += near * (v[j] - v[i]) - near * (1 - r / h) * (density[i] + density[j]) / r * d
    acceleration[i] = total
