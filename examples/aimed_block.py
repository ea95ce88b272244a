"""Gradient descent finds the throw that bounces a block of jelly onto a target.

    python examples/aimed_block.py --device cuda

The gradient goes back through every step of `elastic_block.py`, whose three kernels are used as they are.
Their adjoints scatter with exact sums, so every device takes the same steps and prints the same digest. The
picture needs matplotlib.
"""

import argparse

import elastic_block as jelly
import numpy as np
from matplotlib.figure import Figure

import samebits as sb

START, TARGET = np.float32([0.2, 0.15]), np.float32([0.75, 0.3])
LEARNING_RATE = 3.0
FRAMES = 8


def thrown(velocity, side):
    offsets = (np.indices((side, side), np.float32).reshape(2, -1).T - side / 2) * jelly.DX / 2
    x, matrices = START + offsets, np.zeros((side * side, 2, 2), np.float32)
    return jelly.Particles(x, np.zeros_like(x) + velocity, matrices, matrices + np.eye(2, dtype=np.float32))


def step(particles):
    nodes = jelly.CELLS + 1, jelly.CELLS + 1
    grid = jelly.Grid(np.zeros(nodes, np.float32), np.zeros((*nodes, 2), np.float32))
    jelly.particles_to_grid.launch(particles, grid, threads=len(particles.x))
    jelly.update_grid.launch(grid, threads=nodes)
    jelly.grid_to_particles.launch(particles, grid, threads=len(particles.x))


def miss(velocity, side, steps):
    """The squared distance from the block's last centre to the target; and its path, for the picture."""
    particles = thrown(velocity, side)
    path = np.zeros((FRAMES, *particles.x.shape), np.float32)
    for done in range(steps):
        step(particles)
        path[done * FRAMES // steps] = particles.x
    return np.sum((particles.x.mean(axis=0) - TARGET) ** 2), path


miss_and_slope = sb.value_and_grad(miss, has_aux=True)


def aim(side, steps, throws):
    """Yields each throw's velocity, miss and path."""
    velocity = np.float32([0.4, -2.4])
    for _ in range(throws):
        (distance, path), slope = miss_and_slope(velocity, side, steps)
        yield velocity, float(distance) ** 0.5, np.asarray(path)
        velocity = velocity - LEARNING_RATE * np.asarray(slope)


def draw(throws, path):
    figure = Figure(figsize=(8, 2.1), dpi=100, layout="constrained")
    *panels, progress = figure.subplots(1, 3, width_ratios=(3, 3, 2))
    for panel, number in zip(panels, (0, len(throws) - 1), strict=True):
        for frame, x in enumerate(throws[number][2], 1):
            panel.scatter(
                *x.T, color="#e08a4c" if frame == FRAMES else "#2a7ab0", alpha=frame / FRAMES, s=2, lw=0
            )
        panel.plot(*TARGET, "k+", markersize=12)
        panel.set(xlim=(0.05, 0.95), ylim=(2 * jelly.DX, 0.55), xticks=[], yticks=[], aspect="equal")
        panel.set_title(f"Throw {number + 1}", fontsize=10)
    progress.semilogy(
        range(1, len(throws) + 1), [distance for _, distance, _ in throws], ".-", color="#2a7ab0"
    )
    progress.set_title("Distance from the target", fontsize=10)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", help="reference, cpu or cuda")
    parser.add_argument("--throws", type=int, default=12)
    parser.add_argument("--output", default="aimed_block.png")
    options = parser.parse_args()
    throws, side, steps = [], 16, 2000
    with sb.device(options.device) as device:
        for velocity, distance, path in aim(side, steps, options.throws):
            print(f"Thrown at ({velocity[0]:.4f}, {velocity[1]:.4f}), it misses by {distance:.5f}")
            throws.append((velocity, distance, path))
    draw(throws, options.output)
    print(f"{side**2} particles, {steps:,} steps a throw, on {device}")
    print(f"Digest: {sb.fingerprint([path for _, _, path in throws])}\nPicture: {options.output}")


if __name__ == "__main__":
    main()
