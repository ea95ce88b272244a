"""`sb.ode.solve`: the host starts runs of the device's loop, and explains a failure."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from samebits.errors import Error
from samebits.locking import cached_property
from samebits.ode import options
from samebits.ode.loops import SolverLoop, observed_along
from samebits.ode.methods import Fields, Tolerance
from samebits.ode.model import Model
from samebits.ode.progress import Pacer
from samebits.ode.state import refuse
from samebits.ode.stepping import Clock, Course, Progress, next_step, store_into
from samebits.runtime import copying
from samebits.runtime.array import Array
from samebits.runtime.creation import asarray, zeros

# Small states get this many rows of output whatever was asked for, so that one loop serves most calls.
MOST_SPARE_ROWS = 1024
_MOST_SPARE_BYTES = 1 << 20
_DEFAULT_MAX_STEPS = 1_000_000


class Solution:
    """`y`, and each of `observed`, have the times `t` as their first axis. `steps` counts accepted steps."""

    def __init__(self, t: Any, y: Any, clock: Clock, observe: Callable[[], dict[str, Any]]) -> None:
        self.t, self.y = t, y
        self.steps, self.rejected = int(clock.accepted), int(clock.rejected)
        self._observe = observe

    @cached_property
    def observed(self) -> dict[str, Any]:
        """Computed when first read, with the parameters and forcing of the solve."""
        observed, self._observe = self._observe(), dict
        return observed

    def __getstate__(self) -> dict[str, Any]:
        """A copy has its observed values, and needs no model."""
        return {name: getattr(self, name) for name in ("t", "y", "steps", "rejected", "observed")}

    def __repr__(self) -> str:
        return (
            f"<sb.ode.Solution at {len(self.t)} times, from {self.steps} steps and {self.rejected} rejected>"
        )


def solve(
    model: Model,
    span: Any,
    method: str = "dopri5",
    *,
    rtol: Any = 1e-6,
    atol: Any = 1e-9,
    t_eval: Any = None,
    dt: Any = None,
    y0: Any = None,
    after_step: Callable[..., Any] | None = None,
    max_step: Any = math.inf,
    max_steps: Any = None,
    progress: bool = True,
) -> Solution:
    """Integrate from `span[0]` to `span[1]`, with outputs at `t_eval`, or else after every step.

    `method` is "dopri5", which chooses its steps and starts with `dt` if that is given, or "rk4", whose steps
    are `dt`. `after_step(t, y, params, forcing, dt)` gives the state that each step really ends with.
    """
    if not isinstance(model, Model):
        raise refuse(f"`model` is a `{type(model).__name__}`", "pass sb.ode.Model(rhs, y0)")
    chosen, layout, device = options.method_named(method), model._layout, model.device
    course, first_size = options.course_of(chosen, *options.ends_of(span), dt, max_step)
    times = None if t_eval is None else options.output_times(t_eval, course)
    relative, absolute = options.tolerances(layout, rtol, atol)
    tolerance = Tolerance(relative, tuple(asarray(a, device=device) if a.ndim else a for a in absolute))
    most_steps = _DEFAULT_MAX_STEPS if chosen.is_adaptive else math.inf
    most_steps = most_steps if max_steps is None else options.positive("max_steps", max_steps)
    y, gives_numpy = model._starting_state(y0)

    setting = model._setting
    function, extras = setting.snapshot("rhs", model._function)
    after = None if after_step is None else setting.bound(*setting.snapshot("after_step", after_step))
    loop = SolverLoop(setting, chosen, setting.bound(function, extras), after, is_dense=times is not None)

    rows = int(course.fixed_steps) + 1 if times is None else len(times)
    is_open_ended = times is None and chosen.is_adaptive
    capacity = max(rows, min(MOST_SPARE_ROWS, _MOST_SPARE_BYTES // (layout.size * layout.dtype.itemsize)), 1)
    course = course._replace(rows=np.int64(capacity if times is None else rows))
    run = _Run(loop, course, tolerance, y, first_size, capacity, times)
    with Pacer(progress) as pacer:
        while run.clock.t != course.end:
            if run.clock.accepted >= most_steps:
                raise _too_many_steps(run.clock, course)
            if is_open_ended and run.clock.row == course.rows:
                run.turn_page()
            attempts = run.advance(math.ceil(min(pacer.attempts, most_steps - run.clock.accepted)))
            pacer.report(attempts, (run.clock.t - course.start) / (course.end - course.start), run.clock.t)

    reached, *fields = run.outputs(gives_numpy)
    times = np.asarray(reached) if times is None else np.array(t_eval, np.float64)
    if function.scratch:  # it ends as a last call would leave it
        model.rhs(float(course.end), np.concatenate([field.numpy().ravel() for field in y]))
    # The user may change the solution's arrays before asking for observed values.
    own = [array.copy() for array in (times, *fields)] if function.observed else [times]
    observe = functools.partial(observed_along, setting, function, extras, own[0], tuple(own[1:]))
    return Solution(times, layout.nest(fields), run.clock, observe)


def _too_many_steps(clock: Clock, course: Course) -> Error:
    why = f"{clock.accepted:,} steps only reached t = {clock.t}, on the way to {course.end}"
    fix = "raise max_steps or the tolerances, or move a stiff term into an implicit `after_step`"
    return refuse(why, fix)


class _Run:
    """The device's side of one solve. `clock` is the host's copy of its clock."""

    def __init__(
        self,
        loop: SolverLoop,
        course: Course,
        tolerance: Tolerance,
        y: Fields,
        size: float,
        rows: int,
        times: Any,
    ) -> None:
        self._loop, self._course, self._tolerance, self._rows = loop, course, tolerance, rows
        self._device = y[0].device
        self._pages: list[Fields] = []
        at_start = 1 if times is None else np.count_nonzero(times == course.start)
        clock = asarray([course.start, size, 0, 0, at_start, 0, 0], np.float64, device=self._device)
        slope = tuple(map(self._rows_of, y)) if loop.method.keeps_slope and not loop.after_step else ()
        self._now = Progress(clock, y, slope, *self._new_page(y))
        self._now.times[: 1 if times is None else len(times)] = course.start if times is None else times
        for output, field in zip(self._now.outputs, y, strict=True):
            output[:at_start] = field
        if loop.method.is_adaptive and course.start != course.end:
            loop.begin(course, tolerance, clock, y, slope)
        self.clock = Clock.read(clock.numpy())
        self._saved = tuple(map(self._rows_of, self._changing()))

    def _rows_of(self, like: Array, *rows: int) -> Array:
        return zeros((*rows, *like.shape), like.dtype, device=self._device)

    def _new_page(self, y: Fields) -> tuple[Array, Fields]:
        return zeros(self._rows, device=self._device), tuple(self._rows_of(field, self._rows) for field in y)

    def _changing(self) -> Fields:
        return self._now.clock, *self._now.y, *self._now.slope

    def turn_page(self) -> None:
        self._pages.append((self._now.times, *self._now.outputs))
        times, outputs = self._new_page(self._now.y)
        self._now = self._now._replace(times=times, outputs=outputs)
        self.clock = self.clock._replace(row=0)
        self._now.clock[...] = np.array(self.clock, np.float64)

    def advance(self, attempts: int) -> int:
        """Try at most that many steps, and say how many were tried."""
        before = self.clock.attempts
        store_into(self._saved, self._changing())
        self._run_to(before + attempts)
        if self.clock.has_failed:
            # Every run gives the same bits, so the state before the failure can be had again.
            store_into(self._changing(), self._saved)
            self._run_to(self.clock.attempts - 1)
            raise self._failure()
        return int(self.clock.attempts - before)

    def _run_to(self, attempts: int) -> None:
        self._loop.run(self._course, self._tolerance, self._now, np.int64(attempts))
        self.clock = Clock.read(self._now.clock.numpy())

    def outputs(self, gives_numpy: bool) -> list[Any]:
        """The times, and then each field."""
        last = [array[: int(self.clock.row)] for array in (self._now.times, *self._now.outputs)]
        columns = map(self._joined, zip(*self._pages, last, strict=True)) if self._pages else last
        return [copying.to_host(column._view) if gives_numpy else column for column in columns]

    def _joined(self, pages: tuple[Array, ...]) -> Array:
        whole = self._rows_of(pages[0][0], sum(map(len, pages)))
        for number, page in enumerate(pages):
            whole[number * self._rows :][: len(page)] = page
        return whole

    def _failure(self) -> Error:
        """Take the step that fails on the host, to see where it goes wrong."""
        loop, t, layout = self._loop, self.clock.t, self._loop.layout
        start = tuple(field.numpy() for field in self._now.y)
        if found := layout.first_not_finite(start):
            return refuse(f"`{found[0]}` is {found[1]} at t = {t}", "start from a finite state")

        def derivative(when: Any, y: Fields) -> Fields:
            slope = loop.derivative(self._device, float(when), *y)
            if found := layout.first_not_finite(slope):
                why = f"the derivative of `{found[0]}` is {found[1]} at t = {when}"
                fix = "look in `rhs` for a division by 0, or a root or logarithm of a negative number"
                raise refuse(
                    why, fix + ("" if loop.method.is_adaptive else "; if the solution blew up, lower dt")
                )
            return slope

        with np.errstate(all="ignore"):
            h, end = next_step(loop.method, self._course, self.clock)
            after = loop.method.retrace(derivative, t, h, end, start)
        if found := layout.first_not_finite(after):
            why = f"`{found[0]}` is {found[1]} at t = {end}"
            return refuse(why, "the solution blows up: check the model, or take shorter steps")
        if loop.after_step and (
            found := layout.first_not_finite(loop.after_step(self._device, float(end), float(h), *after))
        ):
            return refuse(f"`after_step` made `{found[0]}` {found[1]} at t = {end}", "return a finite state")
        why = f"the step size collapsed to {abs(h):.3g} at t = {t}"
        return refuse(why, "look for a singularity or a jump there, or raise rtol and atol")
