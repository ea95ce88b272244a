"""The host's side of a solve: it starts runs of the device's loop, and collects what they leave."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from samebits.ode.integration import failures
from samebits.ode.integration.events import Log, Watch
from samebits.ode.integration.loops import Demands, Orders, SolverLoop
from samebits.ode.integration.progress import Pacer, Report
from samebits.ode.integration.stepping import Clock, Course, Output, Progress
from samebits.ode.methods.method import Fields
from samebits.ode.rhs.values import resident
from samebits.ode.state import Layout
from samebits.runtime import copying, views
from samebits.runtime.creation import asarray, zeros
from samebits.runtime.launch import HANDLER
from samebits.runtime.views import View
from samebits.source import caller_origin
from samebits.tracing.function import Jit

# Small states get this many rows of output whatever was asked for, so that one loop serves most calls.
MOST_SPARE_ROWS = 1024
_MOST_SPARE_BYTES = 1 << 20
MOST_LOGGED = 16  # occurrences of each event, before the host takes them
_MOST_LOG_BYTES = 1 << 26
_F64, _I64 = np.dtype(np.float64), np.dtype(np.int64)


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
    if clock.t == course.end or clock.has_failed or clock.has_stopped:
        return Summary(False, clock.has_failed, math.inf, clock.accepted, clock.row, clock.t, 1)
    fraction = (clock.t - float(course.start)) / float(course.end - course.start)
    return Summary(True, False, clock.attempts, clock.accepted, clock.row, clock.t, fraction)


class Start(NamedTuple):
    """All that follows from the options of a solve. It has NumPy's arrays, which nothing changes."""

    output: Output
    orders: Orders  # its times have an entry for each row of a page
    wanted: Any  # the same times, without that padding
    clock: Any
    summary: Summary
    most_steps: float
    rows: int  # of a page of outputs
    at_start: int  # how many of them have the first state
    logged: int  # rows of the events' log

    @classmethod
    def of(cls, layout: Layout, output: Output, demands: Demands, size: Any, most_steps: Any) -> Start:
        course, wanted = demands.course, demands.wanted
        needed, at_start = int(course.fixed_steps) + 1, 1
        if output is Output.DENSE:
            needed, at_start = len(wanted), int((wanted == course.start).sum())
        spare = min(MOST_SPARE_ROWS, _MOST_SPARE_BYTES // (layout.size * layout.dtype.itemsize))
        rows = 2 if output is Output.NONE else max(needed, spare, 1)
        course = course._replace(rows=np.int64(needed if output is Output.DENSE else rows))
        padded = None if wanted is None else np.concatenate([wanted, np.zeros(rows - needed)])
        clock = np.array(Clock.starting(course.start, size, at_start), np.float64)
        summary = _summary_of_one(Clock(*clock.tolist()), course)
        logged = _rows_of_log(layout, demands.triggers.limits)
        orders = Orders.on_host(demands._replace(course=course, wanted=padded), rows, logged)
        return cls(output, orders, wanted, clock, summary, float(most_steps), rows, at_start, logged)


def _rows_of_log(layout: Layout, limits: Sequence[Any]) -> int:
    if not limits:
        return 0
    rows = min(MOST_LOGGED, _MOST_LOG_BYTES // (len(limits) * layout.size * layout.dtype.itemsize))
    return max(int(min(rows, max(limits)) if layout.systems else rows), 1)


class Run:
    """The arrays of one solve. `summary` is what the host knows of them.

    They are NumPy's if the host can use those, and no handler has to see what is done to them.
    """

    def __init__(self, loop: SolverLoop, start: Start, y: Sequence[View], *, gives_numpy: bool) -> None:
        self._loop, self._start, self._gives_numpy = loop, start, gives_numpy
        self._demands, self._systems = start.orders.demands, loop.layout.systems
        self._is_plain, self._origin = loop.device.on_host and not HANDLER.get(), caller_origin()
        self._pages: list[Fields] = []
        self._occurrences: list[list[Fields]] = [[] for _ in self._demands.triggers.limits]
        self._orders = start.orders if self._is_plain else Orders(self._sent_demands())

        clock = self._copy(start.clock, _F64)
        if self._systems:
            clock, one = self._zeros((len(clock), *self._systems)), clock
            clock[...] = one.reshape(-1, 1)
        fields = tuple([self._copy(field, loop.layout.dtype) for field in y])
        slope = tuple(map(self._like, fields)) if loop.method.keeps_slope and not loop.work.after_step else ()
        times, self._outputs = self._new_page(fields)
        if start.at_start:
            for output, field in zip(self._outputs, fields, strict=True):
                output[: start.at_start] = field
        if times is not None:
            times[0] = self._demands.course.start
        kept = () if loop.output is Output.NONE else self._outputs
        self._now = Progress(clock, fields, slope, *self._new_watch(fields), times, kept)
        if start.summary.running and (loop.method.is_adaptive or loop.work.events):
            loop.begin(self._orders, self._now, self._origin)
        self.summary = start.summary
        self._counts = 0, 0  # of one system's accepted and rejected steps

    def _sent_demands(self) -> Demands:
        def sent(array: Any) -> Any:
            return asarray(array, device=self._loop.device) if np.ndim(array) else array

        course, tolerance, triggers, wanted = self._demands
        tolerance = tolerance._replace(absolute=tuple(map(sent, tolerance.absolute)))
        return Demands(course, tolerance, triggers, sent(wanted))

    def _zeros(self, shape: tuple[int, ...], dtype: np.dtype[Any] = _F64) -> Any:
        device = self._loop.device
        return views.allocate(device, shape, dtype) if self._is_plain else zeros(shape, dtype, device=device)

    def _like(self, array: Any, *leading: int) -> Any:
        return self._zeros((*leading, *array.shape), array.dtype)

    def _copy(self, view: View, dtype: np.dtype[Any]) -> Any:
        if self._is_plain:
            return resident(view, self._loop.device, dtype, copy=True)
        return asarray(view, dtype, device=self._loop.device, copy=True)

    def _page_of(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        """Only rows that were written are read, so spare ones need not be cleared."""
        is_small = self._start.rows * math.prod(shape) * dtype.itemsize <= _MOST_SPARE_BYTES
        return (np.empty if self._is_plain and is_small else self._zeros)((self._start.rows, *shape), dtype)

    def _new_page(self, y: Fields) -> tuple[Any, Fields]:
        """Systems that stop early leave NaN."""
        outputs = tuple([self._page_of(field.shape, field.dtype) for field in y])
        if self._systems and self._demands.triggers.may_stop:
            for output in outputs:
                output.fill(np.nan)
        notes_times = self._loop.output is Output.STEPS and not self._systems
        return self._page_of((), _F64) if notes_times else None, outputs

    def _new_watch(self, y: Fields) -> tuple[Watch | None, Log | None]:
        if not (rows := self._start.logged):
            return None, None
        count = len(self._demands.triggers.limits)
        watch = Watch(*(self._zeros((*self._systems, count), dtype) for dtype in (_F64, _I64, _I64)))
        states = tuple(self._like(field, rows, count) for field in y)
        return watch, Log(self._zeros((rows, count, *self._systems)), states)

    def _changing(self) -> Fields:
        return self._now.clock, *self._now.y, *self._now.slope, *(self._now.watch or ())

    # Runs

    def finish(self, progress: bool | Report) -> None:
        """All systems get equally many attempts, so which of them fails first does not depend on the pace."""
        attempts, most_steps = 0, self._start.most_steps
        with Pacer(progress, self._loop.pace) as pacer:
            while self.summary.running:
                if self.summary.most_accepted >= most_steps:
                    clock = self._clock()
                    system = self._first(
                        clock.is_running(self._demands.course) & (clock.accepted >= most_steps)
                    )
                    raise failures.too_many_steps(self._system(system))
                more = math.ceil(min(pacer.attempts, most_steps - self.summary.most_accepted))
                saved = [each.copy() for each in self._changing()]
                self._run_to(attempts := attempts + more)
                if self.summary.failed:
                    raise self._failure(saved)
                pacer.report(more, self.summary.fraction, self.summary.slowest)

    def _run_to(self, attempts: int) -> None:
        while True:
            if self._loop.output is Output.STEPS and self.summary.row == self._start.rows:
                self._turn_page()
            self._loop.run(self._orders, self._now, attempts, self._origin)
            self._look()
            if self._occurrences:
                self._take_events()
            if self.summary.least_attempts >= attempts:
                return

    def _look(self) -> None:
        course = self._demands.course
        if self._systems:
            self.summary = Summary(*_summarized_on_device(self._now.clock, course).tolist())
        else:
            clock = Clock._make(self._now.clock.tolist())
            self.summary, self._counts = (
                _summary_of_one(clock, course),
                (int(clock.accepted), int(clock.rejected)),
            )

    def _clock(self) -> Clock:
        return Clock.read(_on_host(self._now.clock))

    def _turn_page(self) -> None:
        self._pages.append((self._now.times, *self._outputs))
        times, self._outputs = self._new_page(self._now.y)
        self._now = self._now._replace(times=times, outputs=self._outputs)
        self._now.clock[Clock._fields.index("row")] = 0

    def _take_events(self) -> None:
        """Empty the log. Each occurrence is kept with its number and its system."""
        watch, log = self._now.watch, self._now.log
        assert watch and log
        if not (logged := _on_host(watch.logged)).any():
            return
        counts = _on_host(watch.counts)
        for number, occurrences in enumerate(self._occurrences):
            own = logged[..., number]
            if used := own.max():
                at = np.nonzero(np.arange(used).reshape(-1, *(1,) * own.ndim) < own)
                numbers = at[0] + (counts[..., number] - own)[at[1:]]
                found = (_on_host(array[:used, number])[at] for array in (log.times, *log.states))
                occurrences.append(((numbers, *at[1:]), *found))
        watch.logged[...] = 0

    # Failures

    def _first(self, is_wanted: Any) -> tuple[int, ...]:
        return (int(np.argmax(is_wanted)),) if self._systems else ()

    def _system(self, index: tuple[int, ...]) -> failures.System:
        clock = Clock.read(_on_host(self._now.clock[(..., *index)]))
        y = tuple(_on_host(field[(*index, ...)]) for field in self._now.y)
        return failures.System(self._loop, self._demands.course, index, clock, y)

    def _failure(self, saved: Sequence[Any]) -> Exception:
        clock = self._clock()
        attempts = np.where(clock.has_failed, clock.attempts, np.inf).min()
        system = self._first(clock.has_failed & (clock.attempts == attempts))
        if error := failures.nan_event(self._system(system)):
            return error
        # Every run gives the same bits, so the state before the failure can be had again.
        _store(self._changing(), saved)
        self._look()
        self._run_to(int(attempts) - 1)
        return failures.failed_step(self._system(system))

    # Results

    def _given(self, array: Any) -> Any:
        return _on_host(array) if self._gives_numpy else asarray(array, device=self._loop.device)

    def _first_rows(self, page: Any, rows: int) -> Any:
        """A few rows do not keep a whole page alive."""
        return page[:rows].copy() if self._is_plain and 2 * rows < len(page) else page[:rows]

    def state(self) -> list[Any]:
        return list(map(_on_host, self._now.y))

    def outputs(self) -> tuple[Any, list[Any]]:
        """The times, and each field at those."""
        course, output, wanted = self._demands.course, self._loop.output, self._start.wanted
        if output is Output.NONE:
            _store(tuple(each[1] for each in self._outputs), self._now.y)
            return np.array([course.start, course.end]), list(map(self._given, self._outputs))
        rows = len(wanted) if output is Output.DENSE and self._systems else int(self.summary.row)
        if self._now.times is None:
            times = wanted[:rows] if output is Output.DENSE else course.fixed_time(np.arange(rows))
            return times, [self._given(self._first_rows(each, rows)) for each in self._outputs]
        last = [self._first_rows(array, rows) for array in (self._now.times, *self._outputs)]
        times, *fields = map(self._joined, zip(*self._pages, last, strict=True)) if self._pages else last
        return _on_host(times), list(map(self._given, fields))

    def _joined(self, pages: Fields) -> Any:
        whole = self._zeros((sum(map(len, pages)), *pages[0].shape[1:]), pages[0].dtype)
        for number, page in enumerate(pages):
            whole[number * self._start.rows :][: len(page)] = page
        return whole

    def times_of_states(self, times: Any) -> Any:
        """With an axis of systems, if some may have stopped before the last time."""
        if self._loop.output is not Output.NONE or not self._demands.triggers.may_stop:
            return times
        return np.stack(np.broadcast_arrays(times[0], _on_host(self._now.clock[0])))

    def counts(self) -> tuple[Any, Any]:
        """Of accepted and rejected steps."""
        if not self._systems:
            return self._counts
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
            found.append([times, *map(self._given, fields)])
        return found


def _on_host(array: Any) -> View:
    return array if type(array) is np.ndarray else copying.to_host(array._view)


def _store(targets: Fields, values: Sequence[Any]) -> None:
    for target, value in zip(targets, values, strict=True):
        target[...] = value
