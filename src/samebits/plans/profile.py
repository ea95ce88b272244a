"""Time each call of a plan."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

from samebits.backends.protocol import Device
from samebits.plans.recording import RecordedCall
from samebits.runtime import copying
from samebits.runtime.replay.hazards import accesses_of
from samebits.runtime.replay.relocation import Calls
from samebits.runtime.replay.routine import Routine
from samebits.source import printable

_ROUNDS = 5


class CallTime(NamedTuple):
    name: str
    line: int
    seconds: float


class Profile(list[CallTime]):
    def __str__(self) -> str:
        total = sum(each.seconds for each in self)
        return "\n".join(
            f"{1e6 * seconds:12,.1f} us {seconds / total:4.0%}  {number}: {printable(name)}, line {line}"
            for number, (name, line, seconds) in enumerate(self)
        )

    __repr__ = __str__


def profile_of(device: Device, calls: Sequence[RecordedCall]) -> Profile:
    """Medians over a few first runs, each from the same contents, with a wait after every call."""
    written = {
        id(access.view): access.view
        for call in calls
        for access in accesses_of(call.launches)
        if access.writes
    }
    saved = [(view, copying.copy_of(view, view.dtype, device)) for view in written.values()]
    routines = [
        Routine(device, call.body if call.has_control else [Calls([call.launches], [[]])]) for call in calls
    ]
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(_ROUNDS):
        try:
            for routine, call, taken in zip(routines, calls, samples, strict=True):
                device.synchronize()
                start = time.perf_counter()
                routine.run((), call.launches[0].origin)
                device.synchronize()
                taken.append(time.perf_counter() - start)
        finally:
            for view, contents in saved:
                copying.assign(view, contents, device)
    medians = map(statistics.median, samples)
    return Profile(
        CallTime(call.name, call.span.line, median) for call, median in zip(calls, medians, strict=True)
    )
