"""Two electron beams pass through each other and break up: a particle-in-cell plasma in one dimension.

    python examples/particle_in_cell.py --device cuda

Particles deposit their charge with float atomics. The motion is chaotic, so one sum rounded in another order
would soon move every particle. Here every device prints the same digest.
"""

import argparse
import math

import samebits as sb

# Time is in inverse plasma frequencies, and the beams' speed is 1. The box fits the fastest-growing wave.
LENGTH = 10.26
TIME_STEP = 0.1
THERMAL_SPEED = 0.05
SEED = 2


@sb.kernel
def load(position, velocity):
    p = sb.global_id()
    position[p] = LENGTH * sb.random.uniform(SEED, p, sb.f32)
    velocity[p] = (1 if p % 2 else -1) + THERMAL_SPEED * sb.random.normal(SEED, p, sb.f32)


@sb.func
def neighbours(x, cells):
    """The grid points on each side of x, and the right one's share of the particle."""
    scaled = x * (cells / LENGTH)
    left = math.floor(scaled)
    return left % cells, (left + 1) % cells, scaled - left


@sb.kernel
def deposit(position, density):
    left, right, share = neighbours(position[sb.global_id()], len(density))
    weight = len(density) / len(position)  # makes the mean density 1
    sb.atomic_add(density, left, weight * (1 - share))
    sb.atomic_add(density, right, weight * share)


@sb.kernel
def solve(density, field):
    """Gauss's law, against a fixed background of ions."""
    i = sb.global_id()
    charge = (1 - density[i]) * (LENGTH / len(field))
    enclosed = sb.grid_scan(charge) - 0.5 * charge
    field[i] = enclosed - sb.grid_reduce(enclosed) / len(field)


@sb.kernel
def push(position, velocity, field):
    p = sb.global_id()
    left, right, share = neighbours(position[p], len(field))
    velocity[p] -= TIME_STEP * (field[left] * (1 - share) + field[right] * share)
    position[p] = (position[p] + TIME_STEP * velocity[p]) % LENGTH


def simulate(particles, cells, steps):
    position, velocity = sb.zeros(particles, sb.f32), sb.zeros(particles, sb.f32)
    density, field = sb.zeros(cells, sb.f32), sb.zeros(cells, sb.f32)
    load.launch(position, velocity, threads=particles)
    for _ in range(steps):
        density[:] = 0
        deposit.launch(position, density, threads=particles)
        solve.launch(density, field, threads=cells)
        push.launch(position, velocity, field, threads=particles)
    return position, velocity, density, field


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", help="reference, cpu or cuda")
    parser.add_argument("--particles", type=int, default=200_000)
    parser.add_argument("--cells", type=int, default=256)
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()
    with sb.device(options.device) as device:
        state = simulate(options.particles, options.cells, options.steps)
    print(f"{options.particles:,} particles, {options.steps} steps, on {device}")
    print(f"Strongest field: {abs(state[-1].numpy()).max():.4f}")
    print(f"Digest: {sb.fingerprint(*state)}")


if __name__ == "__main__":
    main()
