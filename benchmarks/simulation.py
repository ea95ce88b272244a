"""Steps of three simulations, as a user would write them."""

import math

import samebits as sb

STIFFNESS, DAMPING, TIME_STEP, GRAVITY = 1e3, 10.0, 1e-3, -9.8


@sb.kernel
def springs(x, v, ends, rest, force):
    e = sb.global_id()
    a, b = ends[e]
    d = tuple(x[b, k] - x[a, k] for k in range(3))
    length = math.sqrt(sum(c * c for c in d))
    n = tuple(c / length for c in d)
    pull = STIFFNESS * (length - rest[e]) + DAMPING * sum(n[k] * (v[b, k] - v[a, k]) for k in range(3))
    for k in sb.unroll(range(3)):
        sb.atomic_add(force, (a, k), pull * n[k])
        sb.atomic_add(force, (b, k), -pull * n[k])


@sb.kernel
def integrate(x, v, force, new_x, new_v):
    i = sb.global_id()
    for k in sb.unroll(range(3)):
        new_v[i, k] = v[i, k] + TIME_STEP * (force[i, k] + (GRAVITY if k == 1 else 0))
        new_x[i, k] = x[i, k] + TIME_STEP * new_v[i, k]
        force[i, k] = 0


@sb.kernel
def particles_to_grid(x, v, affine, momentum, mass):
    """Positions are in cells, and each particle has unit mass."""
    p = sb.global_id()
    base = tuple(int(x[p, k] - 0.5) for k in range(3))
    f = tuple(x[p, k] - base[k] for k in range(3))
    w = tuple((0.5 * (1.5 - c) ** 2, 0.75 - (c - 1) ** 2, 0.5 * (c - 0.5) ** 2) for c in f)
    for i in sb.unroll(range(3)):
        for j in sb.unroll(range(3)):
            for k in sb.unroll(range(3)):
                weight = w[0][i] * w[1][j] * w[2][k]
                node = base[0] + i, base[1] + j, base[2] + k
                for a in sb.unroll(range(3)):
                    push = affine[p, a, 0] * (i - f[0]) + affine[p, a, 1] * (j - f[1])
                    push += affine[p, a, 2] * (k - f[2])
                    sb.atomic_add(momentum, (*node, a), weight * (v[p, a] + push))
                sb.atomic_add(mass, node, weight)


@sb.kernel
def densities(grid, x, h, density):
    i = grid.order[sb.global_id()]
    total = 0.0
    for j in sb.neighbors(grid, x[i]):
        d = tuple(x[j, k] - x[i, k] for k in range(3))
        total += (1 - sum(c * c for c in d) / (h * h)) ** 3
    density[i] = total


@sb.kernel
def accelerations(grid, x, v, density, h, acceleration):
    i = grid.order[sb.global_id()]
    total = 0.0, 0.0, 0.0
    for j in sb.neighbors(grid, x[i]):
        if j != i:
            d = tuple(x[j, k] - x[i, k] for k in range(3))
            r = math.sqrt(sum(c * c for c in d))
            near = (1 - r / h) / density[j]
            push = near * (1 - r / h) * (density[i] + density[j]) / r
            total = tuple(total[k] + near * (v[j, k] - v[i, k]) - push * d[k] for k in range(3))
    acceleration[i] = total
