"""The same storm with the same kernels, spread over MPI ranks."""

from __future__ import annotations

import time
from typing import Any

import samebits as sb
from samebits import dist
from samebits.cli.demo.runoff import Water, advance
from samebits.cli.demo.trials import SHORT_STEPS, DemoRun, Measurement


def run(elevation: Any, steps: int) -> list[Measurement]:
    """The short run's result and the whole storm's. Only rank 0's have the depths."""
    ground = dist.distribute(elevation.astype(sb.f32))
    faces = (ground.shape[0] + 1, ground.shape[1] + 1)
    results = []
    for count in sorted({min(steps, SHORT_STEPS), steps}):
        water: Any = Water._make([sb.zeros_like(ground), *(dist.zeros(faces, sb.f32) for _ in range(2))])
        advance(ground, water)  # compiling is left out of the time
        for array in water:
            array.fill(0)
        start = time.perf_counter()
        for _ in range(count):
            advance(ground, water)
        seconds = time.perf_counter() - start
        trial = DemoRun(ground.device, count)
        results.append(Measurement(trial, seconds, sb.fingerprint(*water), water.depth.gather()))
    return results
