"""The host's side of a solve: it starts runs of the device's loop, and collects what they leave."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from samebits.ode.integration import failures
from samebits.ode.integration.events import Log, Watch
from samebits.ode.integration.loops import Demands, SolverLoop
from samebits.ode.integration.progress import Pacer, Report
from samebits.ode.integration.stepping import Clock, Course, Output, Progress
from samebits.ode.methods.method import Fields
from samebits.runtime import copying
from samebits.runtime.array import Array
from samebits.runtime.creation import asarray, full, zeros
from samebits.runtime.views import View
from samebits.tracing.function import Jit

# Small states get this many rows of output whatever was asked for, so that one loop serves most calls.
MOST_SPARE_ROWS = 1024
_MOST_SPARE_BYTES = 1 << 20
MOST_LOGGED = 16  # occurrences of each event, before the host takes them
_MOST_LOG_BYTES = 1 << 26


class Summary(NamedTuple):
    """Of all systems. The counts are of those that have not ended."""

    running: float
    failed: float
    least_attempts: float
    most_accepted: float
    row: float
    slowest: float  # its time
    fraction: float  # of all the way


def _summarized(packed: Any, course: Course) -> Any:
    clock = Clock.read(packed)
    is_running = clock.is_running(course)
    fractions = np.where(is_running, (clock.t - course.start) / (course.end - course.start), 1)
    summary = (
        is_running.sum(),
        clock.has_failed.sum(),
        np.where(is_running, clock.attempts, np.inf).min(),
        np.where(is_running, clock.accepted, 0).max(),
        clock.row.max(),
        course.direction
        * np.where(is_running, course.direction * clock.t, course.direction * course.end).min(),
        fractions.mean(),
    )
    return np.stack([each.astype(np.float64) for each in summary])


_summarized_on_device = Jit(_summarized, native=True)


def _summary_of_one(clock: Clock, course: Course) -> Summary:
    """The clock has Python's floats, which are far quicker than NumPy's."""
    start, end = float(course.start), float(course.end)
    is_running = clock.t != end and not (clock.has_failed or clock.has_stopped)
    attempts, fraction = (clock.attempts, (clock.t - start) / (end - start)) if is_running else (math.inf, 1)
    return Summary(is_running, clock.has_failed, attempts, clock.accepted, clock.row, clock.t, fraction)


class Run:
    """The arrays of one solve. `summary` is what the host knows of them."""

    def __init__(
        self, loop: SolverLoop, demands: Demands, y: Fields, size: float, *, gives_numpy: bool
    ) -> None:
        self._loop, self._gives_numpy, self._wanted = loop, gives_numpy, demands.wanted
        layout, course, self._systems = loop.layout, demands.course, loop.layout.systems
        self._pages: list[Fields] = []
        self._occurrences: list[list[Fields]] = [[] for _ in demands.triggers.limits]

        rows, at_start = int(course.fixed_steps) + 1, 1
        if loop.output is Output.DENSE:
            rows, at_start = len(self._wanted), int((self._wanted == course.start).sum())
        spare = min(MOST_SPARE_ROWS, _MOST_SPARE_BYTES // (layout.size * layout.dtype.itemsize))
        self._rows = 2 if loop.output is Output.NONE else max(rows, spare, 1)
        course = course._replace(rows=np.int64(rows if loop.output is Output.DENSE else self._rows))
        self._demands = demands._replace(course=course)

        first = np.array(Clock.starting(course.start, size, at_start), np.float64)
        clock = asarray(first.reshape(-1, *(1 for _ in self._systems)), device=loop.device)
        if self._systems:
            clock, one = self._zeros((len(first), *self._systems)), clock
            clock[...] = one
        slope = tuple(map(self._like, y)) if loop.method.keeps_slope and not loop.work.after_step else ()
        times, outputs = self._new_page(y)
        for output, field in zip(outputs, y, strict=True):
            copying.assign(output._view[:at_start], field._view, loop.device)
        if times is not None:
            times[0] = course.start
        if loop.output is Output.DENSE:
            padded = np.concatenate([self._wanted, np.zeros(self._rows - rows)])
            self._demands = self._demands._replace(wanted=asarray(padded, device=loop.device))
        self._outputs = outputs
        kept = () if loop.output is Output.NONE else outputs
        self._now = Progress(clock, y, slope, *self._new_watch(y), times, kept)
        if (loop.method.is_adaptive or loop.work.events) and course.start != course.end:
            loop.begin(self._demands, self._now)
        self._look()

    def _zeros(self, shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
        return zeros(shape, dtype, device=self._loop.device)

    def _like(self, array: Array, *leading: int) -> Array:
        return self._zeros((*leading, *array.shape), array.dtype)

    def _new_page(self, y: Fields) -> tuple[Array | None, Fields]:
        """Systems that stop early leave NaN."""
        if self._systems and self._demands.triggers.may_stop:
            device = self._loop.device
            return None, tuple(full((self._rows, *f.shape), np.nan, f.dtype, device=device) for f in y)
        notes_times = self._loop.output is Output.STEPS and not self._systems
        return self._zeros((self._rows,)) if notes_times else None, tuple(
            self._like(f, self._rows) for f in y
        )

    def _new_watch(self, y: Fields) -> tuple[Watch | None, Log | None]:
        if not (limits := self._demands.triggers.limits):
            return None, None
        count, layout = len(limits), self._loop.layout
        rows = min(MOST_LOGGED, _MOST_LOG_BYTES // (count * layout.size * layout.dtype.itemsize))
        rows = max(int(min(rows, max(limits)) if self._systems else rows), 1)
        watch = Watch(
            *(self._zeros((*self._systems, count), dtype) for dtype in (np.float64, np.int64, np.int64))
        )
        states = tuple(self._like(field, rows, count) for field in y)
        return watch, Log(self._zeros((rows, count, *self._systems)), states)

    def _changing(self) -> Fields:
        return self._now.clock, *self._now.y, *self._now.slope, *(self._now.watch or ())

    # Runs

    def finish(self, most_steps: float, progress: bool | Report) -> None:
        """All systems get equally many attempts, so which of them fails first does not depend on the pace."""
        attempts = 0
        with Pacer(progress, self._loop.pace) as pacer:
            while self.summary.running:
                if self.summary.most_accepted >= most_steps:
                    clock = self._clock()
                    system = self._first(
                        clock.is_running(self._demands.course) & (clock.accepted >= most_steps)
                    )
                    raise failures.too_many_steps(self._system(system))
                more = math.ceil(min(pacer.attempts, most_steps - self.summary.most_accepted))
                saved = [
                    copying.copy_of(each._view, each.dtype, self._loop.device) for each in self._changing()
                ]
                self._run_to(attempts := attempts + more)
                if self.summary.failed:
                    raise self._failure(saved)
                pacer.report(more, self.summary.fraction, self.summary.slowest)

    def _run_to(self, attempts: int) -> None:
        while True:
            if self._loop.output is Output.STEPS and self.summary.row == self._rows:
                self._turn_page()
            self._loop.run(self._demands, self._now, attempts)
            self._look()
            self._take_events()
            if self.summary.least_attempts >= attempts:
                return

    def _look(self) -> None:
        course = self._demands.course
        if self._systems:
            self.summary = Summary(*_summarized_on_device(self._now.clock, course).tolist())
        else:
            self._latest = Clock(*copying.to_host(self._now.clock._view).tolist())
            self.summary = _summary_of_one(self._latest, course)

    def _clock(self) -> Clock:
        return Clock.read(self._now.clock.numpy())

    def _turn_page(self) -> None:
        self._pages.append((self._now.times, *self._outputs))
        times, self._outputs = self._new_page(self._now.y)
        self._now = self._now._replace(times=times, outputs=self._outputs)
        self._now.clock[Clock._fields.index("row")] = 0

    def _take_events(self) -> None:
        """Empty the log. Each occurrence is kept with its number and its system."""
        watch, log = self._now.watch, self._now.log
        if not (watch and log) or not (logged := watch.logged.numpy()).any():
            return
        counts = watch.counts.numpy()
        for number, occurrences in enumerate(self._occurrences):
            own = logged[..., number]
            if used := own.max():
                at = np.nonzero(np.arange(used).reshape(-1, *(1,) * own.ndim) < own)
                numbers = at[0] + (counts[..., number] - own)[at[1:]]
                found = (array[:used, number].numpy()[at] for array in (log.times, *log.states))
                occurrences.append(((numbers, *at[1:]), *found))
        watch.logged[...] = 0

    # Failures

    def _first(self, is_wanted: Any) -> tuple[int, ...]:
        return (int(np.argmax(is_wanted)),) if self._systems else ()

    def _system(self, index: tuple[int, ...]) -> failures.System:
        clock = Clock.read(self._now.clock[(..., *index)].numpy())
        y = tuple(field[(*index, ...)].numpy() for field in self._now.y)
        return failures.System(self._loop, self._demands.course, index, clock, y)

    def _failure(self, saved: Sequence[View]) -> Exception:
        clock = self._clock()
        attempts = np.where(clock.has_failed, clock.attempts, np.inf).min()
        system = self._first(clock.has_failed & (clock.attempts == attempts))
        if error := failures.nan_event(self._system(system)):
            return error
        # Every run gives the same bits, so the state before the failure can be had again.
        for array, view in zip(self._changing(), saved, strict=True):
            copying.assign(array._view, view, self._loop.device)
        self._look()
        self._run_to(int(attempts) - 1)
        return failures.failed_step(self._system(system))

    # Results

    def _given(self, array: Any) -> Any:
        return copying.to_host(array._view) if self._gives_numpy else array

    def outputs(self) -> tuple[Any, list[Any]]:
        """The times, and each field at those."""
        course, output = self._demands.course, self._loop.output
        if output is Output.NONE:
            _store(tuple(each[1] for each in self._outputs), self._now.y)
            return np.array([course.start, course.end]), list(map(self._given, self._outputs))
        rows = len(self._wanted) if output is Output.DENSE and self._systems else int(self.summary.row)
        if self._now.times is None:
            times = self._wanted[:rows] if output is Output.DENSE else course.fixed_time(np.arange(rows))
            return times, [self._given(each[:rows]) for each in self._outputs]
        last = [array[:rows] for array in (self._now.times, *self._outputs)]
        times, *fields = map(self._joined, zip(*self._pages, last, strict=True)) if self._pages else last
        return copying.to_host(times._view), list(map(self._given, fields))

    def _joined(self, pages: tuple[Array, ...]) -> Array:
        whole = self._zeros((sum(map(len, pages)), *pages[0].shape[1:]), pages[0].dtype)
        for number, page in enumerate(pages):
            whole[number * self._rows :][: len(page)] = page
        return whole

    def times_of_states(self, times: Any) -> Any:
        """With an axis of systems, if some may have stopped before the last time."""
        if self._loop.output is not Output.NONE or not self._demands.triggers.may_stop:
            return times
        return np.stack(np.broadcast_arrays(times[0], self._now.clock[0].numpy()))

    def counts(self) -> tuple[Any, Any]:
        """Of accepted and rejected steps."""
        if not self._systems:
            return int(self._latest.accepted), int(self._latest.rejected)
        rows = (self._now.clock[Clock._fields.index(name)] for name in ("accepted", "rejected"))
        accepted, rejected = (self._given(row.astype(np.int64)) for row in rows)
        return accepted, rejected

    def events(self) -> list[list[Any]]:
        """For each function, the times and then each field. Systems with fewer occurrences have NaN."""
        found = []
        for occurrences in self._occurrences:
            count = max((at[0].max() + 1 for at, *_ in occurrences), default=0)
            arrays = [np.full((count, *self._systems), np.nan)]
            arrays += (np.full((count, *field.shape), np.nan, field.dtype) for field in self._now.y)
            for at, *values in occurrences:
                for array, value in zip(arrays, values, strict=True):
                    array[at] = value
            times, *fields = arrays
            found.append(
                [times, *(f if self._gives_numpy else asarray(f, device=self._loop.device) for f in fields)]
            )
        return found


def _store(targets: Fields, values: Fields) -> None:
    for target, value in zip(targets, values, strict=True):
        target[...] = value
