"""The order of neighbours, and records in kernels. Their results are frozen."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import samebits as sb
from samebits.ir.samples import random_bits
from samebits.testing.conform.sections import Case


def trials():
    yield Case("open space", partial(searches, np.float32, 3, None))
    yield Case("a period", partial(searches, np.float64, 2, (2.5, 7.3)))
    yield Case("records", records)


def cloud(count, axes, dtype):
    """Each coordinate is below 4 in size."""
    return ((random_bits(count * axes, axes).view(np.int64) >> 40) * 2.0**-21).astype(dtype).reshape(-1, axes)


@sb.kernel
def _search(grid, x, counts, chains):
    i = sb.global_id()
    for j in sb.neighbors(grid, x[i]):
        counts[i] += 1
        chains[i] = chains[i] * 31 + j


def searches(dtype, axes, period):
    """Each point's count of neighbours, and a number that depends on their order. Some lie far off."""
    x = cloud(400, axes, dtype)
    x[::50] *= 2.0**40
    results = np.zeros(len(x), np.int32), np.zeros(len(x), np.int64)
    _search.launch(sb.ops.neighbor_grid(x, 1.1, period), x, *results, threads=len(x))
    return x, *results


@dataclass
class Well:
    centre: np.ndarray
    depth: float = 0.3

    def __neg__(self):
        return replace(self, depth=-self.depth)

    def pull(self, x):
        return self.depth * (self.centre - x) / np.linalg.norm(self.centre - x) ** 3


@sb.kernel
def _kick(bodies, well):
    body = bodies[sb.global_id()]
    body["state"]["v"] += (well if body["is_drawn"] else -well).pull(body["state"]["x"])
    body["kicks"] += 1


def records():
    """No float is aligned, since the fields are packed."""
    bodies = np.zeros(
        100, [("is_drawn", "?"), ("state", [("x", "<f4", 3), ("v", "<f8", 3)]), ("kicks", "<i2")]
    )
    bodies["is_drawn"][::3], bodies["state"]["x"] = True, cloud(100, 3, np.float32)
    _kick.launch(bodies, Well(np.float32([0.5, 1, -2])), threads=len(bodies))
    return bodies
