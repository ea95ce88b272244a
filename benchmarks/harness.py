"""Time samebits beside its peers: check every output, then interleave the runs and take medians."""

from __future__ import annotations

import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import samebits as sb

OURS = "samebits"

ROUNDS = 9
_SAMPLE_SECONDS = 0.03
_LONG_SECONDS = 3.0  # a call that takes longer is timed once
_HOPELESS = 3  # so is a peer that outlasts a sample, and takes this many times as long as another
_PAUSE_SECONDS = 0.02
_MOST_PAUSES = 25


@dataclass
class Contender:
    """`run` does the work once. `result` gives what it computed, if `run` does not return that."""

    name: str
    run: Callable[[], Any]
    result: Callable[[], Any] | None = None
    wait: Callable[[], Any] = sb.synchronize
    tolerance: float = 1e-4  # of a peer's floats against ours, relative to the largest
    mismatches: float = 0.0  # the share of elements that may be further off than that
    block: Callable[[], AbstractContextManager[Any]] = (
        nullcontext  # which surrounds its runs, and is not timed
    )
    peak: Callable[[], int] | None = None  # makes a run, and gives the most bytes that it allocated


@dataclass
class Workload:
    """`contenders` yields ours first, and builds a peer only once the library that it needs has imported."""

    name: str
    device: str
    title: str
    goal: float | None
    contenders: Callable[[], Iterator[Contender | Callable[[], Contender]]]


@dataclass
class Result:
    name: str
    title: str
    goal: float | None
    milliseconds: dict[str, float] = field(default_factory=dict)
    absent: list[str] = field(default_factory=list)
    extra_bytes: int = 0  # the most that one of our calls held beyond its inputs
    peer_bytes: int | None = None  # the same for a peer that can tell

    @property
    def fastest_peer(self) -> str | None:
        peers = (name for name in self.milliseconds if name != OURS)
        return min(peers, key=self.milliseconds.__getitem__, default=None)

    @property
    def ratio(self) -> float | None:
        peer = self.fastest_peer
        return self.milliseconds[peer] / self.milliseconds[OURS] if peer else None


WORKLOADS: list[Workload] = []


def workload(name: str, device: str, title: str, goal: float | None) -> Callable[[Any], Any]:
    def register(contenders: Any) -> Any:
        WORKLOADS.append(Workload(name, device, title, goal, contenders))
        return contenders

    return register


def prepare(work: Workload) -> tuple[Result, list[Contender]]:
    """Compile and run each contender, and compare their outputs. The result has no times yet."""
    result = Result(work.name, work.title, work.goal)
    contenders: list[Contender] = []
    expected = None
    for entry in work.contenders():
        try:
            contender = entry if isinstance(entry, Contender) else entry()
        except ImportError as error:
            result.absent.append(str(error.name))
            continue
        output = _output(contender)
        if expected is None:
            expected = output
        else:
            _compare(contender, output, expected)
        contenders.append(contender)
    result.extra_bytes = _peak_bytes(contenders[0], work.device)
    result.peer_bytes = min(
        (_peak_bytes(each, work.device) for each in contenders[1:] if each.peak), default=None
    )
    return result, contenders


def measure(contenders: list[Contender], device: str, rounds: int = ROUNDS) -> dict[str, float]:
    """Each one's median time, in milliseconds."""
    once = {each.name: _time(each, 1) for each in contenders}
    repeats = {name: max(1, min(int(_SAMPLE_SECONDS / taken), 5000)) for name, taken in once.items()}
    best_peer = min((taken for name, taken in once.items() if name != OURS), default=0)
    longest = min(_LONG_SECONDS, max(_SAMPLE_SECONDS, _HOPELESS * best_peer))
    racing = [
        each for each in contenders if once[each.name] <= (_LONG_SECONDS if each.name == OURS else longest)
    ]
    samples: dict[str, list[float]] = {name: [] for name in once}
    for _ in range(rounds):
        for each in racing:
            if device == "cpu":
                _wait_until_idle()
            samples[each.name].append(_time(each, repeats[each.name], repeats[each.name] // 4))
    return {name: 1e3 * statistics.median(taken or [once[name]]) for name, taken in samples.items()}


def _wait_until_idle() -> None:
    """The last contender's workers may go on spinning, OpenBLAS's for a tenth of a second."""
    for _ in range(_MOST_PAUSES):
        before = time.process_time()
        time.sleep(_PAUSE_SECONDS)
        if time.process_time() - before < _PAUSE_SECONDS / 10:
            return


def _time(contender: Contender, repeats: int, rehearsals: int = 0) -> float:
    with contender.block():
        for count in (rehearsals, repeats):
            run, start = contender.run, time.perf_counter()
            for _ in range(count):
                run()
            contender.wait()
        return (time.perf_counter() - start) / repeats


def _output(contender: Contender) -> np.ndarray:
    with contender.block():
        output = contender.run()
        contender.wait()
    output = contender.result() if contender.result else output
    for to_host in ("cpu", "get"):  # PyTorch's and CuPy's
        output = getattr(output, to_host)() if hasattr(output, to_host) else output
    return np.array(output, ndmin=1)


def _compare(peer: Contender, output: np.ndarray, expected: np.ndarray) -> None:
    output = output.reshape(expected.shape)
    differs = output != expected
    if expected.dtype.kind in "fc" and differs.any():
        allowed = peer.tolerance * np.abs(expected[np.isfinite(expected)]).max()
        differs[differs] = ~(np.abs(output[differs] - expected[differs]) <= allowed)
    if differs.mean() > peer.mismatches:
        raise AssertionError(f"{peer.name} and samebits disagree on {differs.sum()} of {differs.size} values")


def _peak_bytes(ours: Contender, device: str) -> int:
    if ours.peak:
        with ours.block():
            return ours.peak()
    if device != "cpu":
        pool = sb.device(device).queue.pool
        before = pool.take_peak_bytes()[1]
        _time(ours, 1)
        return pool.take_peak_bytes()[0] - before
    tracemalloc.start()
    _time(ours, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak
