"""A square of cloth falls onto a ball: masses and springs.

    python examples/cloth.py --device cuda

Each spring adds its force to both ends with float atomics. Those are exact, so the cloth has the same folds
on every device. The picture needs matplotlib.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import samebits as sb

PARTICLE = np.dtype([("x", np.float32, 3), ("v", np.float32, 3)])
SPRING = np.dtype([("ends", np.int32, 2), ("rest", np.float32)])
# To the next particle along each axis and each diagonal, and against bending to the next but one.
LINKS = (0, 1), (1, 0), (1, 1), (1, -1), (0, 2), (2, 0)

GRAVITY = np.float32([0, 0, -9.81])
BALL, RADIUS = np.float32([0.02, 0.01, 0]), 0.2
TIME_STEP = 2e-4
STIFFNESS, DAMPING, DRAG = 1e6, 100.0, 2.0  # for each unit of a particle's mass
GRIP = 0.02  # the share of its speed that a particle on the ball loses in a step


@sb.kernel
def pull(particles, springs, force):
    spring = springs[sb.global_id()]
    a, b = spring["ends"]
    d = particles[b]["x"] - particles[a]["x"]
    length = np.linalg.norm(d)
    direction = d / length
    parting = (particles[b]["v"] - particles[a]["v"]) @ direction
    f = (STIFFNESS * (length - spring["rest"]) + DAMPING * parting) * direction
    sb.atomic_add(force, a, f)
    sb.atomic_add(force, b, -f)


@sb.kernel
def move(particles, force):
    i = sb.global_id()
    x, v = particles[i]["x"], particles[i]["v"]
    v += TIME_STEP * (force[i] + GRAVITY - DRAG * v)
    if np.linalg.norm(x - BALL) < RADIUS:
        normal = (x - BALL) / np.linalg.norm(x - BALL)
        v[:] = (1 - GRIP) * (v - min(v @ normal, 0) * normal)
    x += TIME_STEP * v
    force[i] = 0


def weave(side):
    places = list(np.ndindex(side, side))
    particles = np.array(
        [((i / (side - 1) - 0.5, j / (side - 1) - 0.5, 0.25), 0) for i, j in places], PARTICLE
    )
    springs = [
        ((i * side + j, (i + di) * side + j + dj), np.sqrt(di * di + dj * dj) / (side - 1))
        for i, j in places
        for di, dj in LINKS
        if i + di < side and 0 <= j + dj < side
    ]
    return sb.asarray(particles), sb.asarray(np.array(springs, SPRING))


def advance(particles, springs, steps):
    force = sb.zeros((len(particles), 3), sb.f32)
    for _ in range(steps):
        pull.launch(particles, springs, force, threads=len(springs))
        move.launch(particles, force, threads=len(particles))


def draw(frames, path):
    figure = Figure(figsize=(8, 2.6), dpi=100, layout="constrained")
    panels = figure.subplots(1, len(frames), subplot_kw={"projection": "3d"})
    for panel, (time, x) in zip(panels, frames.items(), strict=True):
        panel.plot_surface(*x.T, rstride=1, cstride=1, color="#e08a4c", lw=0, antialiased=False)
        panel.set(xlim=(-0.5, 0.5), ylim=(-0.5, 0.5), zlim=(-0.6, 0.4))
        panel.set_box_aspect((1, 1, 1), zoom=1.25)
        panel.set_axis_off()
        panel.text2D(0.5, 0.95, f"{time:.2f} s", ha="center", transform=panel.transAxes)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", help="reference, cpu or cuda")
    parser.add_argument("--side", type=int, default=48, help="particles along each edge")
    parser.add_argument("--output", default="cloth.png")
    options = parser.parse_args()
    with sb.device(options.device) as device:
        (particles, springs), frames, done = weave(options.side), {}, 0
        for steps in (1200, 800, 2000):
            advance(particles, springs, steps)
            done += steps
            frames[done * TIME_STEP] = particles["x"].numpy().reshape(options.side, options.side, 3)
    draw(frames, options.output)
    print(f"{len(springs):,} springs, {done:,} steps, on {device}")
    print(f"Digest: {sb.fingerprint(particles)}\nPicture: {options.output}")


if __name__ == "__main__":
    main()
