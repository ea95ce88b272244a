"""The kernels of `kernel_gradients.py` in Warp, with their adjoints."""

import warp as wp

from benchmarks.simulation_warp import Floats, Vectors, springs

__all__ = ["densities", "pair_forces", "springs"]


@wp.kernel
def pair_forces(x: Vectors, charge: Floats, neighbors: wp.array2d(dtype=int), force: Vectors):
    i = wp.tid()
    here = x[i]
    own = charge[i]
    total = wp.vec3()
    for k in range(neighbors.shape[1]):
        j = neighbors[i, k]
        d = x[j] - here
        square = wp.dot(d, d) + 0.1
        total += (
            own * charge[j] / (square * wp.sqrt(square)) * d
        )  # a sum's adjoint is right only if it is linear
    force[i] = total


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
