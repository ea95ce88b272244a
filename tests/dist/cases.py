"""Programs that must give one digest, whether their arrays are plain or spread over any number of ranks.

`python cases.py plain|dist DEVICE FOLDER` prints each case's digest, as JSON.
"""

import json
import math
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

import samebits as sb

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def wild(*shape, dtype=np.float32, seed=0):
    """Values so far apart that any other order of adding them shows."""
    random = np.random.default_rng(seed)
    return np.ldexp(random.uniform(-1, 1, shape), random.integers(-25, 25, shape)).astype(dtype)


def plain(array, **_):
    return sb.asarray(array, copy=True)


def distributed(array, **options):
    return sb.dist.distribute(array if sb.dist.rank() == 0 else None, **options)


@sb.kernel
def smooth(u, v):
    i, j = sb.global_id()
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1:
        v[i, j] = 0.2 * (u[i, j] + u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


def smoothed(u, steps):
    for _ in range(steps):
        v = sb.zeros_like(u)
        smooth.launch(u, v, threads=u.shape)
        u = v
    return u


@case
def stencil(make):
    results = []
    for rows in (37, 4, 1, 0):
        u, v = make(wild(rows, 70)), make(wild(rows, 70, seed=1))
        for _ in range(5):
            smooth.launch(u, v, threads=u.shape)
            u, v = v, u
        results.append(u)
    return results


@sb.kernel
def blur_ring(u, v, reach):
    i, total = sb.global_id(), sb.f32(0)
    for k in range(-reach, reach + 1):
        total += u[(i + k) % len(u)] * (k + 0.5)
    v[i] = total / 8 + i / sb.num_threads()


@case
def periodic_stencil(make):
    """Halos also wider than a neighbour's rows, and than the array."""
    results = []
    for rows in (301, 7, 2, 1):
        u = make(wild(rows), halo=3, periodic=True)
        v = sb.zeros_like(u)
        for _ in range(3):
            blur_ring.launch(u, v, 3, threads=rows)
            u, v = v, u
        results.append(u)
    return results


class Grid(NamedTuple):
    cells: sb.Array
    faces: sb.Array


@sb.kernel(bounds="zero")
def stagger(grid, weights, phase):
    i, j, k = sb.global_id()
    if phase == 0:
        grid.faces[i, j, k] += weights[k] * (grid.cells[i, j, k] - grid.cells[i - 1, j, k])
    else:
        grid.cells[i, j, k] += grid.faces[i + 1, j, k] - grid.faces[i, j, k]


@case
def staggered(make):
    """Arrays of unlike lengths, and threads that match neither."""
    results = []
    for cells, faces, threads in ((14, 15, 15), (3, 4, 9), (4, 23, 6)):
        grid = Grid(make(wild(cells, 2, 9)), make(wild(faces, 2, 9, seed=1)))
        for phase in (0, 1, 0, 1):
            stagger.launch(grid, wild(9, seed=2), phase, threads=(threads, 2, 9))
        results += grid
    return results


@case
def sums(make):
    results = [sb.ops.sum(make(wild(count))) for count in (1000, 3, 0)]
    grid = make(wild(23, 11))
    results += [sb.ops.sum(grid), sb.ops.sum(grid, axis=0), sb.ops.sum(grid, axis=1), sb.ops.fsum(grid)]
    line = make(wild(1000))
    return [*results, sb.ops.dot(line, make(wild(1000, seed=1)))]


@case
def scans(make):
    return [sb.ops.cumsum(make(wild(*shape))) for shape in ((1000,), (3,), (7, 9))]


@sb.kernel
def deposit(position, charge, density, counts):
    i = sb.global_id()
    cell = sb.i64(position[i])
    sb.atomic_add(density, cell, charge[i])
    sb.atomic_add(counts, cell, 1)


@case
def deposits(make):
    charge = wild(500)
    position = np.arange(500, dtype=np.int32) * 7 % 12
    # Alone in their cells: terms that cancel, a sum past the largest float on the way, and both infinities.
    for cell, terms in enumerate(
        [(1.5, -1.5), (3e38, 3e38, -3e38), (math.inf, -math.inf), (1e-45, 1e-45)], 12
    ):
        places = np.linspace(cell, 480 + cell, len(terms)).astype(int)
        position[places], charge[places] = cell, terms
    density, counts = np.append(wild(12, seed=1), [-0.0] * 5).astype(np.float32), np.ones(17, np.int32)
    deposit.launch(make(position, halo=0), make(charge, halo=0), density, counts, threads=500)
    return density, counts


@sb.kernel
def hop(psi, after, factor, totals):
    i = sb.global_id()
    after[i] = psi[i] + factor * psi[(i + 1) % len(psi)]
    sb.atomic_add(totals, i % 3, after[i])


@case
def complex_numbers(make):
    psi, totals = make(wild(101, 2).view(sb.c64)[:, 0], periodic=True), np.zeros(3, sb.c64)
    for turn in range(3):
        after = sb.zeros_like(psi)
        hop.launch(psi, after, turn * 0.5j, totals, threads=101)
        psi = after
    turns = make(np.where(wild(101) > 0, 0.6 + 0.8j, 0.28 - 0.96j))
    return psi, totals, sb.ops.sum(psi), sb.ops.fsum(psi), sb.ops.scan(turns, "prod")


@sb.func
def nearer(index, distance, walls):
    i, j = index
    rows, columns = distance.shape
    down = min(distance[max(i - 1, 0), j], distance[min(i + 1, rows - 1), j])
    across = min(distance[i, max(j - 1, 0)], distance[i, min(j + 1, columns - 1)])
    return distance[i, j] if walls[i, j] else min(distance[i, j], min(down, across) + 1)


@case
def fixpoint(make):
    start = np.full((11, 9), 999, np.int32)
    start[0, 0] = 0
    walls = np.zeros(start.shape, bool)
    walls[3, :7] = walls[7, 2:] = True
    start, walls = make(start), make(walls)
    whole = sb.fixpoint(nearer, start, args=(walls,))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        cut = sb.fixpoint(nearer, start, args=(walls,), max_iterations=4)
    assert whole.converged and whole.passes > 20 and caught[0].category is sb.ConvergenceWarning
    return [start, *((r.state, r.passes, r.converged) for r in (whole, cut))]


@dataclass
class Faces:
    leak: np.ndarray


@sb.func
def seep(i, level, faces):
    return max(level[i], level[max(i - 1, 0)] * faces.leak[i])


@case
def fixpoint_with_a_longer_array_in_a_dataclass(make):
    return sb.fixpoint(seep, make(wild(7)), args=[Faces(make(np.full(12, 0.5, np.float32)))]).state


def restart(make, path):
    """Three steps, then a stop, and three more. Whichever run comes first writes the file for the others."""
    u = smoothed(make(wild(37, 70)), 3)
    if make is distributed:
        if path.exists():
            u = sb.dist.load(path)
        sb.dist.save(path, u)
        assert sb.fingerprint(np.load(path)) == sb.fingerprint(u)
    return smoothed(u, 3)


def digests(make, folder):
    found = {name: sb.fingerprint(function(make)) for name, function in CASES.items()}
    return found | {"restart": sb.fingerprint(restart(make, Path(folder) / "state.npy"))}


if __name__ == "__main__":
    with sb.device(sys.argv[2]):
        found = digests(plain if sys.argv[1] == "plain" else distributed, sys.argv[3])
    if sys.argv[1] == "plain" or sb.dist.rank() == 0:
        print(json.dumps(found))
