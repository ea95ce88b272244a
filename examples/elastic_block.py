"""A spinning block of jelly hits the floor: the material point method (MPM), in its least squares form.

    python examples/elastic_block.py --device cuda

Particles scatter their mass and momentum to a grid with float atomics, and each takes an SVD for its stress.
Both have one result, so every device prints the same digest. The picture needs matplotlib.
"""

import argparse
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

import samebits as sb

# The box is the unit square, and the jelly's density is 1.
CELLS, WALL = 64, 3
DX, TIME_STEP = 1 / CELLS, 2e-4
VOLUME = (DX / 2) ** 2  # of a particle, and so its mass
GRAVITY = np.float32([0, -9.81])
MU, LAMBDA = 15.0, 30.0  # Lamé's parameters


class Particles(NamedTuple):
    x: sb.Array
    v: sb.Array
    affine: sb.Array  # the velocity's gradient
    deformation: sb.Array  # the deformation's gradient


class Grid(NamedTuple):
    mass: sb.Array
    v: sb.Array  # at first the momentum


@sb.func
def nodes_around(x):
    """Yields each of the nine nodes, with its weight by quadratic B-splines and its offset from `x`."""
    corner = np.floor(x / DX - 0.5)
    f = x / DX - corner
    weights = 0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2
    for i in sb.unroll(range(3)):
        for j in sb.unroll(range(3)):
            node = int(corner[0]) + i, int(corner[1]) + j
            yield node, weights[i][0] * weights[j][1], (np.array((i, j), x.dtype) - f) * DX


@sb.func
def kirchhoff_stress(deformation):
    """Of a fixed corotated material, which resists all but the rotation in its deformation."""
    u, stretches, vh = np.linalg.svd(deformation)
    volume = stretches.prod()
    shear = 2 * MU * (deformation - u @ vh) @ deformation.T
    return shear + LAMBDA * volume * (volume - 1) * np.eye(2, dtype=sb.f32)


@sb.kernel
def particles_to_grid(particles, grid):
    p = sb.global_id()
    affine = particles.affine[p] - TIME_STEP * 4 / DX**2 * kirchhoff_stress(particles.deformation[p])
    for node, weight, offset in nodes_around(particles.x[p]):
        sb.atomic_add(grid.mass, node, weight * VOLUME)
        sb.atomic_add(grid.v, node, weight * VOLUME * (particles.v[p] + affine @ offset))


@sb.kernel
def update_grid(grid):
    node = sb.global_id()
    if grid.mass[node] > 0:
        v = grid.v[node] / grid.mass[node] + TIME_STEP * GRAVITY
        for axis in range(2):
            if (node[axis] < WALL and v[axis] < 0) or (node[axis] > CELLS - WALL and v[axis] > 0):
                v[axis] = 0
        grid.v[node] = v


@sb.kernel
def grid_to_particles(particles, grid):
    p = sb.global_id()
    v, affine = np.zeros(2, sb.f32), np.zeros((2, 2), sb.f32)
    for node, weight, offset in nodes_around(particles.x[p]):
        v += weight * grid.v[node]
        affine += 4 / DX**2 * weight * np.outer(grid.v[node], offset)
    particles.v[p], particles.affine[p] = v, affine
    particles.x[p] += TIME_STEP * v
    particles.deformation[p] += TIME_STEP * affine @ particles.deformation[p]


def block(side):
    """It is thrown to the right, and spins."""
    offsets = (np.indices((side, side)).reshape(2, -1).T - side / 2) * DX / 2
    x, v = offsets + np.array([0.3, 0.6]), offsets[:, ::-1] * (2, -2) + (0.5, 0)
    matrices = (np.tile(each, (len(x), 1, 1)) for each in ([[0, 2], [-2, 0]], np.eye(2)))
    return Particles(*(sb.asarray(each, sb.f32) for each in (x, v, *matrices)))


def advance(particles, steps):
    nodes = CELLS + 1, CELLS + 1
    grid = Grid(sb.zeros(nodes, sb.f32), sb.zeros((*nodes, 2), sb.f32))
    for _ in range(steps):
        grid.mass[...] = grid.v[...] = 0
        particles_to_grid.launch(particles, grid, threads=len(particles.x))
        update_grid.launch(grid, threads=nodes)
        grid_to_particles.launch(particles, grid, threads=len(particles.x))


def draw(frames, side, path):
    figure = Figure(figsize=(8, 1.9), dpi=100, layout="constrained")
    checks = (np.indices((side, side)) * 6 // side).sum(axis=0).ravel() % 2
    for panel, (time, x) in zip(figure.subplots(1, len(frames)), frames.items(), strict=True):
        panel.scatter(*x.T, c=np.array(["#2a7ab0", "#e08a4c"])[checks], s=1.5, lw=0)
        panel.set(xlim=(2 * DX, 1 - 2 * DX), ylim=(2 * DX, 1 - 2 * DX), xticks=[], yticks=[], aspect="equal")
        panel.set_title(f"{time:.2f} s", fontsize=10)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", help="reference, cpu or cuda")
    parser.add_argument("--output", default="elastic_block.png")
    options = parser.parse_args()
    side, steps = 48, 600
    with sb.device(options.device) as device:
        particles, frames = block(side), {}
        for frame in range(1, 6):
            advance(particles, steps)
            frames[frame * steps * TIME_STEP] = particles.x.numpy()
    draw(frames, side, options.output)
    print(f"{side**2:,} particles, {len(frames) * steps:,} steps, on {device}")
    print(f"Digest: {sb.fingerprint(particles)}\nPicture: {options.output}")


if __name__ == "__main__":
    main()
