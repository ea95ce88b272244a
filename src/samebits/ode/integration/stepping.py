"""One system's loop, as traced NumPy code: steps, their control, events and outputs stay on the device."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from samebits.ode.integration.events import Crossing, Events, Log, Watch
from samebits.ode.integration.sensitivity import frozen, is_differentiated, varying_as
from samebits.ode.methods.method import (
    Fields,
    Method,
    RightHandSide,
    Step,
    Tolerance,
    chosen,
    error_of,
    first_step,
    growth,
    store_at,
)
from samebits.tracing import cond, take, while_loop

AfterStep = Callable[[Any, Fields, Any], Fields]

_LEAST_RELATIVE_STEP = 10 * 2.0**-52

# A jump or a fast transient may need *fine* steps, which are shorter than that: at a Unix time it is 4 µs.
# Their sum is carried in `Clock.lag`, which doubles the time's precision.
_FINEST = 2.0**-52  # of the least step
_MOST_STRAIN = 256


class Output(Enum):
    """Which states the loop keeps."""

    STEPS = auto()
    DENSE = auto()  # those at given times
    NONE = auto()


class Clock(NamedTuple):
    """All that the host follows. Between runs it is one f64 array, so that reading it is one copy."""

    t: Any
    size: Any  # of the next step, without its sign
    lag: Any  # what fine steps have added to the time, and `t` cannot hold
    strain: Any  # see `_strain_after`
    accepted: Any
    rejected: Any
    row: Any  # the next one to write
    was_rejected: Any
    has_failed: Any
    has_stopped: Any  # at a terminal event

    @classmethod
    def starting(cls, t: Any, size: Any, row: Any) -> Clock:
        zero, no = np.int64(0), np.False_
        return cls(t, size, np.float64(0), zero, zero, zero, row, no, no, no)

    @classmethod
    def read(cls, packed: Any) -> Clock:
        t, size, lag, strain, accepted, rejected, row, *flags = packed
        counts = (count.astype(np.int64) for count in (strain, accepted, rejected, row))
        return cls(t, size, lag, *counts, *(flag != 0 for flag in flags))

    def packed(self) -> Any:
        return np.stack([value.astype(np.float64) for value in self])

    @property
    def attempts(self) -> Any:
        return self.accepted + self.rejected

    @property
    def is_fine(self) -> Any:
        return self.size < _LEAST_RELATIVE_STEP * abs(self.t)

    def is_running(self, course: Course) -> Any:
        return (self.t != course.end) & ~self.has_failed & ~self.has_stopped


class Course(NamedTuple):
    """What stays the same during a solve. All are NumPy scalars, so that a new value compiles nothing."""

    start: Any
    end: Any
    direction: Any
    largest: Any  # step size; with fixed steps, their size
    last_size: Any  # of the fixed steps
    slack: Any  # an output this near a step's end is at it
    fixed_steps: Any
    rows: Any

    def fixed_time(self, steps: Any) -> Any:
        """After so many fixed steps. They count from the start, so that rounding does not add up."""
        t = self.start + steps * (self.direction * self.largest)
        return np.where(steps == self.fixed_steps, self.end, t)


class Progress(NamedTuple):
    """What the loop changes. `slope` is the derivative at `y`, if the last step leaves it known.

    The axes of an output are the time, the system if there are several, and then a field's.
    """

    clock: Any
    y: Fields
    slope: Fields
    watch: Watch | None
    log: Log | None
    times: Any  # of the steps, if the loop notes them
    outputs: Fields


class Attempt(NamedTuple):
    t: Any
    h: Any
    end: Any
    step: Step
    error: Any  # over what the tolerance allows

    @property
    def is_accepted(self) -> Any:
        return self.error < 1


def next_step(method: Method, course: Course, clock: Clock) -> tuple[Any, Any]:
    """Its signed size, and its end."""
    if method.is_adaptive:
        h = course.direction * clock.size
        end = clock.t + (h + clock.lag)
        end = np.where(course.direction * (course.end - end) > 0, end, course.end)
        is_exact = clock.is_fine & (clock.size < abs(course.end - clock.t - clock.lag))
        return np.where(is_exact, h, end - clock.t - clock.lag), end
    size = np.where(clock.accepted + 1 == course.fixed_steps, course.last_size, course.largest)
    return course.direction * size, course.fixed_time(clock.accepted + 1)


class Integrator(NamedTuple):
    """`system` is the index of this one among an ensemble's, or else empty."""

    method: Method
    derivative: RightHandSide
    after_step: AfterStep | None
    events: Events | None
    course: Course
    tolerance: Tolerance
    output: Output
    wanted: Any  # the times of dense outputs
    system: tuple[Any, ...] = ()

    def begin(self, now: Progress) -> Progress:
        """Find the events' first values, and an adaptive method's first slope and, if it lacks one, step."""
        clock, span = now.clock, self.course.end - self.course.start
        if self.events and now.watch:
            now = now._replace(watch=now.watch._replace(values=self.events.functions(clock.t, now.y)))
        if not self.method.is_adaptive:
            return now
        guess, slope = first_step(self.method, self.derivative, clock.t, span, now.y, self.tolerance)
        size = np.where(clock.size > 0, clock.size, np.where(guess > 0, guess, 1e-6))
        clock = clock._replace(size=self._limited(size, least_size(clock.t, now.y[0].dtype)))
        if now.slope and is_differentiated():  # and not through the probe, which may have been NaN
            slope = tuple(map(varying_as, slope, self.derivative(clock.t, now.y)))
        return now._replace(clock=clock, slope=slope if now.slope else ())

    def run(self, first: Progress, may_go_on: Callable[[Progress], Any]) -> Progress:
        def goes_on(now: Progress) -> Any:
            return now.clock.is_running(self.course) & may_go_on(now)

        return while_loop(goes_on, self._turn, first)  # type: ignore[no-any-return]

    def _turn(self, now: Progress) -> Progress:
        if self.method.is_adaptive and is_differentiated():
            now = now._replace(clock=self._past_rejections(now))
        attempt, is_dense = self._attempt(now), self.output is Output.DENSE
        if is_dense and not self.events:  # first, since it reads the old state, which can then be overwritten
            now = self._with_outputs(now, attempt, attempt.end)
        now = self._judged(now, attempt) if self.method.is_adaptive else self._advanced(now, attempt)
        if self.events:
            now = self._with_events(now, attempt)
            now = self._with_outputs(now, attempt, now.clock.t) if is_dense else now
        if self.output is not Output.STEPS:
            return now
        clock = now.clock  # after a rejected step, the next one writes the row again
        store_at(now.outputs, clock.row, self.system, now.y)
        if now.times is not None:
            store_at((now.times,), clock.row, (), (clock.t,))
        has_moved = (attempt.end != attempt.t) | clock.has_stopped  # which a fine step may not have
        return now._replace(clock=clock._replace(row=clock.row + (attempt.is_accepted & has_moved)))

    def _past_rejections(self, now: Progress) -> Clock:
        """The clock before the next step that is accepted, or fails. Only that step is differentiated."""
        t, y, slope = frozen(now.clock.t), tuple(map(frozen, now.y)), tuple(map(frozen, now.slope))

        def attempt(state: tuple[Clock, Any]) -> tuple[Clock, Any]:
            trial = now._replace(clock=state[0], y=y, slope=slope)
            after = self._clock_after(trial, self._attempt(trial))
            is_again = after.was_rejected & ~after.has_failed
            return Clock(*map(frozen, chosen(is_again, after, state[0]))), is_again

        clock: Clock = while_loop(lambda state: state[1], attempt, (now.clock._replace(t=t), np.True_))[0]
        return clock._replace(t=now.clock.t)

    def _attempt(self, now: Progress) -> Attempt:
        method, t = self.method, now.clock.t
        h, end = next_step(method, self.course, now.clock)
        step = method.step(self.derivative, t, h, end, now.y, now.slope)
        error = error_of(now.y, step, self.tolerance) if method.is_adaptive else np.float64(0)
        return Attempt(t, h, end, step, error)

    def _finished(self, t: Any, y: Fields, h: Any) -> Fields:
        return self.after_step(t, y, h) if self.after_step else y

    def _advanced(self, now: Progress, attempt: Attempt) -> Progress:
        y = self._finished(attempt.end, attempt.step.result, attempt.h)
        clock = now.clock._replace(t=attempt.end, accepted=now.clock.accepted + 1, has_failed=~_is_finite(y))
        return now._replace(clock=clock, y=y)

    def _clock_after(self, now: Progress, attempt: Attempt) -> Clock:
        clock, is_accepted = now.clock, attempt.is_accepted
        t = np.where(is_accepted, attempt.end, clock.t)
        size = abs(attempt.h) * growth(self.method, attempt.error, ~clock.was_rejected)
        lag = np.where(clock.is_fine, clock.lag + attempt.h - (attempt.end - clock.t), 0.0)
        lag = frozen(np.where(is_accepted, lag, clock.lag))
        strain = _strain_after(clock, attempt)
        least = least_size(np.where(is_accepted & ~clock.is_fine, t, _FINEST * t), now.y[0].dtype)
        has_failed = ~is_accepted & ((size < least) | (strain > _MOST_STRAIN))
        counts = strain, clock.accepted + is_accepted, clock.rejected + ~is_accepted, clock.row
        return Clock(t, self._limited(size, least), lag, *counts, ~is_accepted, has_failed, clock.has_stopped)

    def _judged(self, now: Progress, attempt: Attempt) -> Progress:
        clock, is_accepted, step = self._clock_after(now, attempt), attempt.is_accepted, attempt.step
        if self.after_step:
            y = cond(is_accepted, lambda: self._finished(attempt.end, step.result, attempt.h), lambda: now.y)
            return now._replace(clock=clock._replace(has_failed=clock.has_failed | ~_is_finite(y)), y=y)
        y, slope = chosen(is_accepted, step.result, now.y), chosen(is_accepted, step.slope, now.slope)
        return now._replace(clock=clock, y=y, slope=slope)

    def _limited(self, size: Any, least: Any) -> Any:
        return frozen(np.maximum(np.minimum(size, self.course.largest), least))

    def _state_at(self, attempt: Attempt, t: Any) -> Fields:
        """What a step that stopped there would give, `after_step` included."""
        is_at_end = abs(t - attempt.end) <= self.course.slack
        h = varying_as(np.where(is_at_end, attempt.h, t - attempt.t), t - attempt.t)
        t, inside = varying_as(np.where(is_at_end, attempt.end, t), t), attempt.step.within(h)
        y = map(varying_as, chosen(is_at_end, attempt.step.result, inside), inside)
        return self._finished(t, tuple(y), h)

    def _with_events(self, now: Progress, attempt: Attempt) -> Progress:
        assert self.events and now.watch and now.log
        clock, last = now.clock, Crossing(now.watch, now.log, now.clock.t, now.y, now.clock.has_stopped)
        is_sound = attempt.is_accepted & ~clock.has_failed
        found, is_nan = self.events.crossed(last, attempt.t, is_sound, lambda t: self._state_at(attempt, t))
        clock = clock._replace(t=found.t, has_failed=clock.has_failed | is_nan, has_stopped=found.is_terminal)
        return now._replace(clock=clock, y=found.y, watch=found.watch, log=found.log)

    def _with_outputs(self, now: Progress, attempt: Attempt, until: Any) -> Progress:
        course = self.course

        def is_due(state: tuple[Any, Fields]) -> Any:
            ahead = course.direction * (take(self.wanted, state[0], "clamp") - until)
            return attempt.is_accepted & (state[0] < course.rows) & (ahead <= course.slack)

        def write(state: tuple[Any, Fields]) -> tuple[Any, Fields]:
            row, outputs = state
            store_at(outputs, row, self.system, self._state_at(attempt, take(self.wanted, row, "clamp")))
            return row + 1, outputs

        row, outputs = while_loop(is_due, write, (now.clock.row, now.outputs))
        return now._replace(clock=now.clock._replace(row=row), outputs=outputs)


def _strain_after(clock: Clock, attempt: Attempt) -> Any:
    """Tells a pole from a jump, since fine steps would pass one that lies between two values of t.

    A jump comes without warning, and takes up to about 50 rejections, at about 6 values of t. A pole strains
    the steps that lead to it, and takes rejections at each value of t nearby.
    """
    was_hard_to_move = clock.was_rejected & (attempt.end != clock.t)
    if_accepted = np.where(clock.is_fine, clock.strain + 24 * was_hard_to_move, 160 * (attempt.error > 0.01))
    return np.where(attempt.is_accepted, if_accepted, clock.strain + clock.is_fine)


def least_size(t: Any, dtype: np.dtype[Any]) -> Any:
    return np.maximum(_LEAST_RELATIVE_STEP * abs(t), float(np.finfo(dtype).tiny))


def _is_finite(y: Fields) -> Any:
    is_finite: Any = np.True_
    for field in y:
        is_finite = is_finite & np.all(np.isfinite(field))
    return is_finite
