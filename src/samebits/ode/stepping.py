"""The solver's loop, as traced NumPy code: steps, their control and the outputs stay on the device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from samebits.ode import methods
from samebits.ode.methods import Fields, Method, RightHandSide, Step, Tolerance
from samebits.tracing import cond, take, while_loop

AfterStep = Callable[[Any, Fields, Any], Fields]

_LEAST_RELATIVE_STEP = 10 * 2.0**-52


class Clock(NamedTuple):
    """All that the host follows. Between runs it is one f64 array, so that reading it is one copy."""

    t: Any
    size: Any  # of the next step, without its sign
    accepted: Any
    rejected: Any
    row: Any  # the next one to write
    was_rejected: Any
    has_failed: Any

    @classmethod
    def read(cls, packed: Any) -> Clock:
        t, size, *counts, was_rejected, has_failed = packed
        accepted, rejected, row = (count.astype(np.int64) for count in counts)
        return cls(t, size, accepted, rejected, row, was_rejected != 0, has_failed != 0)

    def packed(self) -> Any:
        return np.stack([value.astype(np.float64) for value in self])

    @property
    def attempts(self) -> Any:
        return self.accepted + self.rejected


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


class Progress(NamedTuple):
    """What the loop changes. `slope` is the derivative at `y`, if the last step leaves it known."""

    clock: Any
    y: Fields
    slope: Fields
    times: Any
    outputs: Fields


class Attempt(NamedTuple):
    t: Any
    h: Any
    end: Any
    found: Step


def next_step(method: Method, course: Course, clock: Clock) -> tuple[Any, Any]:
    """Its signed size, and its end. Fixed steps count from the start, so that rounding does not add up."""
    if method.is_adaptive:
        end = clock.t + course.direction * clock.size
        end = np.where(course.direction * (course.end - end) > 0, end, course.end)
        return end - clock.t, end
    is_last = clock.accepted + 1 == course.fixed_steps
    end = course.start + (clock.accepted + 1) * (course.direction * course.largest)
    size = np.where(is_last, course.last_size, course.largest)
    return course.direction * size, np.where(is_last, course.end, end)


class Integrator(NamedTuple):
    """If `is_dense`, `times` says when outputs are wanted; else every step writes one, and its time."""

    method: Method
    derivative: RightHandSide
    after_step: AfterStep | None
    course: Course
    tolerance: Tolerance
    is_dense: bool

    def begin(self, clock: Any, y: Fields, slope: Fields) -> None:
        """Find an adaptive method's first slope, and its first step unless the clock has one."""
        now, span = Clock.read(clock), self.course.end - self.course.start
        guess, found = methods.first_step(self.method, self.derivative, now.t, span, y, self.tolerance)
        size = np.where(now.size > 0, now.size, np.where(guess > 0, guess, 1e-6))
        store_into((clock,), (now._replace(size=self._limited(size, now.t, y)).packed(),))
        store_into(slope, found if slope else ())

    def run(self, progress: Progress, most_attempts: Any) -> None:
        """Update `progress` until the end, a failure, the last row of outputs, or that many attempts."""

        def goes_on(now: Progress) -> Any:
            clock = now.clock
            is_wanted = (clock.t != self.course.end) & ~clock.has_failed & (clock.attempts < most_attempts)
            return is_wanted if self.is_dense else is_wanted & (clock.row < self.course.rows)

        last = while_loop(goes_on, self._attempt, progress._replace(clock=Clock.read(progress.clock)))
        store_into((progress.clock, progress.times), (last.clock.packed(), last.times))
        store_into((*progress.y, *progress.slope, *progress.outputs), (*last.y, *last.slope, *last.outputs))

    def _attempt(self, now: Progress) -> Progress:
        method, clock = self.method, now.clock
        h, end = next_step(method, self.course, clock)
        step = Attempt(clock.t, h, end, method.step(self.derivative, clock.t, h, end, now.y, now.slope))
        error = methods.error_of(now.y, step.found, self.tolerance) if method.is_adaptive else np.float64(0)
        if self.is_dense:  # first, since it reads the old state, which can then be overwritten
            now = self._with_outputs(now, step, error < 1)
        now = self._judged(now, step, error) if method.is_adaptive else self._advanced(now, step)
        if self.is_dense:
            return now
        for buffer, value in zip((now.times, *now.outputs), (end, *now.y), strict=True):
            buffer[clock.row] = value  # after a rejected step, the next one writes the row again
        return now._replace(clock=now.clock._replace(row=clock.row + (error < 1)))

    def _finished(self, t: Any, y: Fields, h: Any) -> Fields:
        return self.after_step(t, y, h) if self.after_step else y

    def _advanced(self, now: Progress, step: Attempt) -> Progress:
        y = self._finished(step.end, step.found.result, step.h)
        clock = now.clock._replace(t=step.end, accepted=now.clock.accepted + 1, has_failed=~_is_finite(y))
        return now._replace(clock=clock, y=y)

    def _judged(self, now: Progress, step: Attempt, error: Any) -> Progress:
        clock, is_accepted, result = now.clock, error < 1, step.found.result
        t = np.where(is_accepted, step.end, clock.t)
        size = abs(step.h) * methods.growth(self.method, error, ~clock.was_rejected)
        has_failed = ~is_accepted & (size < least_size(t, result[0].dtype))

        if self.after_step:
            y = cond(is_accepted, lambda: self._finished(step.end, result, step.h), lambda: now.y)
            slope, has_failed = now.slope, has_failed | ~_is_finite(y)
        else:
            y, slope = _chosen(is_accepted, result, now.y), _chosen(is_accepted, step.found.slope, now.slope)
        counts = clock.accepted + is_accepted, clock.rejected + ~is_accepted
        clock = Clock(t, self._limited(size, t, y), *counts, clock.row, ~is_accepted, has_failed)
        return now._replace(clock=clock, y=y, slope=slope)

    def _limited(self, size: Any, t: Any, y: Fields) -> Any:
        return np.maximum(np.minimum(size, self.course.largest), least_size(t, y[0].dtype))

    def _with_outputs(self, now: Progress, step: Attempt, is_accepted: Any) -> Progress:
        """An output inside a step is what a step that stopped there would give, `after_step` included."""
        course = self.course

        def is_due(state: tuple[Any, Fields]) -> Any:
            ahead = course.direction * (take(now.times, state[0], "clamp") - step.end)
            return is_accepted & (state[0] < course.rows) & (ahead <= course.slack)

        def write(state: tuple[Any, Fields]) -> tuple[Any, Fields]:
            row, outputs = state
            t = take(now.times, row, "clamp")
            is_at_end = abs(t - step.end) <= course.slack
            t, h = np.where(is_at_end, step.end, t), np.where(is_at_end, step.h, t - step.t)
            y = _chosen(is_at_end, step.found.result, step.found.within(h))
            for output, field in zip(outputs, self._finished(t, y, h), strict=True):
                output[row] = field
            return row + 1, outputs

        row, outputs = while_loop(is_due, write, (now.clock.row, now.outputs))
        return now._replace(clock=now.clock._replace(row=row), outputs=outputs)


def least_size(t: Any, dtype: np.dtype[Any]) -> Any:
    return np.maximum(_LEAST_RELATIVE_STEP * abs(t), float(np.finfo(dtype).tiny))


def _is_finite(y: Fields) -> Any:
    is_finite: Any = np.True_
    for field in y:
        is_finite = is_finite & np.all(np.isfinite(field))
    return is_finite


def _chosen(condition: Any, if_true: Fields, if_false: Fields) -> Fields:
    return tuple(np.where(condition, one, other) for one, other in zip(if_true, if_false, strict=True))


def store_into(targets: Fields, values: Fields) -> None:
    for target, value in zip(targets, values, strict=True):
        target[...] = value
