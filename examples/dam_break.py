"""A column of water collapses in a tank: weakly compressible smoothed particle hydrodynamics (SPH).

    python examples/dam_break.py --device cuda

Each particle sums over its neighbours, which every device gives in the same order. So the splash has the same
drops everywhere. The picture needs matplotlib.
"""

import argparse
import math
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

import samebits as sb

# Lengths are in metres, times in seconds, and densities in that of water at rest.
TANK = np.float32([3.2, 2.0])
COLUMN = 1.0
GRAVITY = np.float32([0, -9.81])
SOUND_SPEED = 45.0  # ten times the flow's, which keeps the density within a few percent
VISCOSITY = 0.05


@dataclass
class Water:
    x: sb.Array
    v: sb.Array
    density: sb.Array
    spacing: float

    @property
    def mass(self):
        return self.spacing**2

    @property
    def h(self):
        """The smoothing length. A particle reaches twice as far."""
        return 1.3 * self.spacing

    @property
    def dt(self):
        return 0.25 * self.h / SOUND_SPEED

    def pressure(self, i):
        """By Tait's equation. Water takes no tension."""
        return max(SOUND_SPEED**2 / 7 * (self.density[i] ** 7 - 1), 0)


@sb.func
def kernel_gradient(d, h):
    """That of Wendland's smoothing kernel."""
    q = np.linalg.norm(d) / h
    return -35 / (4 * math.pi * h**4) * (1 - q / 2) ** 3 * d


@sb.kernel
def accelerate(water, grid, acceleration):
    i = sb.global_id()
    x, v, density, h = water.x, water.v, water.density, water.h
    total = GRAVITY.copy()
    for j in sb.neighbors(grid, x[i]):
        d = x[i] - x[j]
        approach = min((v[i] - v[j]) @ d, 0) / (d @ d + 0.01 * h**2)
        friction = -VISCOSITY * SOUND_SPEED * h * approach * 2 / (density[i] + density[j])
        stress = water.pressure(i) / density[i] ** 2 + water.pressure(j) / density[j] ** 2 + friction
        total -= water.mass * stress * kernel_gradient(d, h)
    outside = x[i] - np.clip(x[i], water.spacing / 2, TANK - water.spacing / 2)
    acceleration[i] = total - (SOUND_SPEED / h) ** 2 * outside  # the walls are stiff springs


@sb.kernel
def kick(water, acceleration):
    i = sb.global_id()
    water.v[i] += water.dt * acceleration[i]


@sb.kernel
def compress(water, grid):
    """The equation of continuity."""
    i = sb.global_id()
    rate = 0.0
    for j in sb.neighbors(grid, water.x[i]):
        rate += water.mass * (water.v[i] - water.v[j]) @ kernel_gradient(water.x[i] - water.x[j], water.h)
    water.density[i] += water.dt * rate


@sb.kernel
def drift(water):
    i = sb.global_id()
    water.x[i] += water.dt * water.v[i]


def column(across):
    spacing = COLUMN / across
    x = sb.asarray((np.indices((across, across)).reshape(2, -1).T + 0.5) * spacing, sb.f32)
    return Water(x, sb.zeros_like(x), sb.full(len(x), 1, sb.f32), spacing)


def advance(water, steps):
    count, acceleration = len(water.x), sb.zeros_like(water.x)
    for _ in range(steps):
        grid = sb.ops.neighbor_grid(water.x, 2 * water.h)
        accelerate.launch(water, grid, acceleration, threads=count)
        kick.launch(water, acceleration, threads=count)
        compress.launch(water, grid, threads=count)
        drift.launch(water, threads=count)


def draw(frames, path):
    figure = Figure(figsize=(8, 3.7), dpi=100, layout="constrained")
    for panel, (time, (x, v)) in zip(figure.subplots(2, 3).flat, frames.items(), strict=True):
        dots = panel.scatter(*x.T, c=np.hypot(*v.T), s=12_000 / len(x), lw=0, vmin=0, vmax=6)
        panel.set(xlim=(0, TANK[0]), ylim=(0, TANK[1]), xticks=[], yticks=[], aspect="equal")
        panel.set_title(f"{time:.1f} s", fontsize=10)
    figure.colorbar(dots, ax=figure.axes, label="speed, m/s", shrink=0.8)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", help="reference, cpu or cuda")
    parser.add_argument("--across", type=int, default=40, help="particles along each side of the column")
    parser.add_argument("--output", default="dam_break.png")
    options = parser.parse_args()
    with sb.device(options.device) as device:
        water, frames = column(options.across), {}
        steps = round(0.3 / water.dt)
        for frame in range(1, 7):
            advance(water, steps)
            frames[frame * steps * water.dt] = water.x.numpy(), water.v.numpy()
    draw(frames, options.output)
    print(f"{len(water.x):,} particles, {len(frames) * steps:,} steps, on {device}")
    print(f"Digest: {sb.fingerprint(water)}\nPicture: {options.output}")


if __name__ == "__main__":
    main()
