"""Run the storm on every device, and keep each run's time and digest."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import samebits as sb
from samebits.backends.capabilities import SIMD_WORKERS
from samebits.backends.protocol import Device
from samebits.cli.demo.runoff import storm

STEPS = 3600
SHORT_STEPS = 20  # what the reference, an interpreter, does in a few seconds

_STEPS_PER_REPORT = 160


class DemoRun(NamedTuple):
    device: Device
    steps: int

    @property
    def workers(self) -> int | None:
        capabilities = self.device.capabilities
        return capabilities.compute_units if capabilities.execution is SIMD_WORKERS else None


class Measurement(NamedTuple):
    trial: DemoRun
    seconds: float
    digest: str
    depth: Any


def trials(steps: int) -> list[DemoRun]:
    """A short run on every device, then the whole storm on all but the reference."""
    reference, cpu, *gpus = sb.devices()
    cpus = {DemoRun(device, steps).workers: device for device in (sb.device("cpu", workers=1), cpu)}
    tuned = [*cpus.values(), *gpus]
    short = [DemoRun(device, min(steps, SHORT_STEPS)) for device in (reference, *tuned)]
    return short + [DemoRun(device, steps) for device in tuned if steps > SHORT_STEPS]


def run(trial: DemoRun, elevation: Any, report: Callable[[int], None]) -> Measurement:
    """`report` is told how many steps are done. Compiling is left out of the time."""
    water, step = storm(elevation, trial.device)
    step.run()
    for array in water:
        array.fill(0)
    sb.synchronize()
    start = time.perf_counter()
    for done in range(0, trial.steps, _STEPS_PER_REPORT):
        report(done)
        step.run(min(_STEPS_PER_REPORT, trial.steps - done))
    sb.synchronize()
    seconds = time.perf_counter() - start
    return Measurement(trial, seconds, sb.fingerprint(*water), water.depth.numpy())


def agree(results: Sequence[Measurement]) -> bool:
    """Whether all runs of one length have one digest."""
    outcomes = {(result.trial.steps, result.digest) for result in results}
    return len(outcomes) == len({steps for steps, _ in outcomes})
