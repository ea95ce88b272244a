"""Rain runs off a terrain: the shallow-water equations, without advection, on a staggered grid.

Depths live in the cells and discharges on the faces between them. Each step has two kernels: gravity drives
water across the faces, then each cell takes in what crossed its four. What one cell loses its neighbour
gains, so water leaves only over the edge of the map.
"""

import math
from typing import NamedTuple

import samebits as sb

DT = 2.0  # seconds per step
DX, DY = 74.4, 92.6  # metres between cells, eastwards and southwards
GRAVITY = 9.81
FRICTION = 0.05  # the bed's drag coefficient
FILM = 0.0001  # water shallower than this, in metres, stays where it is
DOWNPOUR = 0.1 / 3600  # 100 mm an hour, in metres per second


class Water(NamedTuple):
    depth: sb.Array  # metres, in each cell
    east: sb.Array  # square metres per second, across each cell's western face
    south: sb.Array  # likewise across its northern face


@sb.func
def discharge(before, ground, depth, a, b, spacing):
    """The flow from cell `a` to its neighbour `b`, one step after it was `before`."""
    level_a = ground[a] + depth[a]
    level_b = ground[b] + depth[b]
    wet = max(level_a, level_b) - max(ground[a], ground[b])
    if wet < FILM:
        return 0.0

    # Gravity pushes downhill. Friction is solved for implicitly, which is stable on any slope.
    pushed = before + (GRAVITY * DT / spacing) * wet * (level_a - level_b)
    drag = (FRICTION * DT) * abs(pushed) / (wet * wet)
    flow = pushed / (0.5 + math.sqrt(0.25 + drag))

    # No face takes more than a fifth of a cell's water, so no depth goes below zero.
    limit = spacing / DT / 5
    return min(max(flow, -limit * depth[b]), limit * depth[a])


@sb.kernel(bounds="zero")  # past the edge all reads as zero: a dry drop to sea level
def accelerate(ground, water):
    i, j = sb.global_id()
    water.east[i, j] = discharge(water.east[i, j], ground, water.depth, (i, j - 1), (i, j), DX)
    water.south[i, j] = discharge(water.south[i, j], ground, water.depth, (i - 1, j), (i, j), DY)


@sb.kernel
def collect(water, rain):
    i, j = sb.global_id()
    along_x = (water.east[i, j] - water.east[i, j + 1]) * (DT / DX)
    along_y = (water.south[i, j] - water.south[i + 1, j]) * (DT / DY)
    water.depth[i, j] += along_x + along_y + rain * DT


def advance(ground, water, rain=DOWNPOUR):
    accelerate.launch(ground, water, threads=water.east.shape)
    collect.launch(water, rain, threads=ground.shape)


def storm(elevation, device, rain=DOWNPOUR):
    """Dry ground, and a plan of one time step: `step.run(times=100)` lets it rain for a hundred."""
    ground = sb.asarray(elevation, sb.f32, device=device)
    rows, columns = ground.shape
    faces = (rows + 1, columns + 1)
    water = Water(
        depth=sb.zeros_like(ground),
        east=sb.zeros(faces, sb.f32, device=device),
        south=sb.zeros(faces, sb.f32, device=device),
    )
    with sb.record(device) as step:
        advance(ground, water, rain)
    return water, step
