"""The kernels of `simulation.py` in Warp."""

import warp as wp

from benchmarks.simulation import DAMPING, GRAVITY, STIFFNESS, TIME_STEP

Floats, Vectors = wp.array(dtype=float), wp.array(dtype=wp.vec3)


@wp.kernel
def springs(x: Vectors, v: Vectors, ends: wp.array(dtype=wp.vec2i), rest: Floats, force: Vectors):
    e = wp.tid()
    a, b = ends[e][0], ends[e][1]
    d = x[b] - x[a]
    length = wp.length(d)
    n = d / length
    f = n * (STIFFNESS * (length - rest[e]) + DAMPING * wp.dot(n, v[b] - v[a]))
    wp.atomic_add(force, a, f)
    wp.atomic_sub(force, b, f)


@wp.kernel
def integrate(x: Vectors, v: Vectors, force: Vectors, new_x: Vectors, new_v: Vectors):
    i = wp.tid()
    new_v[i] = v[i] + TIME_STEP * (force[i] + wp.vec3(0.0, GRAVITY, 0.0))
    new_x[i] = x[i] + TIME_STEP * new_v[i]
    force[i] = wp.vec3()


@wp.kernel
def particles_to_grid(
    x: Vectors,
    v: Vectors,
    affine: wp.array(dtype=wp.mat33),
    momentum: wp.array3d(dtype=wp.vec3),
    mass: wp.array3d(dtype=float),
):
    p = wp.tid()
    base = wp.vec3i(x[p] - wp.vec3(0.5))
    f = x[p] - wp.vec3(base)
    low, middle, high = wp.vec3(1.5) - f, f - wp.vec3(1.0), f - wp.vec3(0.5)
    w = wp.matrix_from_rows(
        0.5 * wp.cw_mul(low, low), wp.vec3(0.75) - wp.cw_mul(middle, middle), 0.5 * wp.cw_mul(high, high)
    )
    velocity, matrix = v[p], affine[p]
    for i in range(3):
        for j in range(3):
            for k in range(3):
                weight = w[i, 0] * w[j, 1] * w[k, 2]
                carried = velocity + matrix @ (wp.vec3(float(i), float(j), float(k)) - f)
                wp.atomic_add(momentum, base[0] + i, base[1] + j, base[2] + k, weight * carried)
                wp.atomic_add(mass, base[0] + i, base[1] + j, base[2] + k, weight)


@wp.kernel
def densities(grid: wp.uint64, x: Vectors, h: float, density: Floats):
    i = wp.hash_grid_point_id(grid, wp.tid())
    here = x[i]
    total = float(0.0)  # noqa: UP018, Warp's spelling of a variable
    for j in wp.hash_grid_query(grid, here, h):
        near = 1.0 - wp.length_sq(x[j] - here) / (h * h)
        if near > 0.0:
            total += near * near * near
    density[i] = total


@wp.kernel
def accelerations(grid: wp.uint64, x: Vectors, v: Vectors, density: Floats, h: float, acceleration: Vectors):
    i = wp.hash_grid_point_id(grid, wp.tid())
    here = x[i]
    total = wp.vec3()
    for j in wp.hash_grid_query(grid, here, h):
        d = x[j] - here
        if wp.length_sq(d) <= h * h and j != i:
            r = wp.length(d)
            near = (1.0 - r / h) / density[j]
            total += near * (v[j] - v[i]) - near * (1.0 - r / h) * (density[i] + density[j]) / r * d
    acceleration[i] = total
