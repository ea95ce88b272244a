"""Compile the solver's loops around a model's work. An ensemble is one more loop, over its systems."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from samebits.ode.integration.events import Events, Triggers, Watch
from samebits.ode.integration.progress import Pace
from samebits.ode.integration.sensitivity import is_differentiated
from samebits.ode.integration.stepping import Clock, Course, Integrator, Output, Progress
from samebits.ode.methods.method import Fields, Method, RightHandSide, Tolerance, inlined
from samebits.ode.rhs.setting import ModelSetting
from samebits.ode.rhs.staging import StagedFunction, mapped
from samebits.runtime.array import Array
from samebits.tape.ir.nodes import Tape
from samebits.tracing import loop, sweep
from samebits.tracing.function import Jit


class Work(NamedTuple):
    """The user's functions, or something that belongs to each."""

    derivative: Any
    after_step: Any = None
    events: Any = None

    def map(self, function: Callable[[Any], Any]) -> Work:
        return Work(*(None if each is None else function(each) for each in self))


class Demands(NamedTuple):
    """The options of a solve that are run-time values."""

    course: Course
    tolerance: Tolerance
    triggers: Triggers
    wanted: Any  # the times of dense outputs


def integrator_of(
    method: Method, output: Output, work: Work, demands: Demands, system: tuple[Any, ...] = ()
) -> Integrator:
    """`work` has a tape and its operands for each function."""

    def after_step(t: Any, y: Fields, dt: Any) -> Fields:
        return inlined(work.after_step[0], t, dt, *y, *work.after_step[1])

    def events(t: Any, y: Fields) -> Any:
        return inlined(work.events[0], t, *y, *work.events[1])[0]

    return Integrator(
        method,
        RightHandSide(*work.derivative[:2], patience=1 if is_differentiated() else method.patience),
        work.after_step and after_step,
        work.events and Events(events, demands.triggers, system),
        demands.course,
        demands.tolerance,
        output,
        demands.wanted,
        system,
    )


class SolverLoop:
    """An `Integrator`, called from the host. Its code is kept with the user's functions, for later solves."""

    def __init__(self, setting: ModelSetting, method: Method, output: Output, work: Work) -> None:
        self.layout, self.device, self.method, self.output = setting.layout, setting.device, method, output
        self.work, self._operands = work, work.map(lambda bound: bound.operands)
        parts = work.map(lambda bound: bound.part)
        owner = next(part for part in reversed(parts) if part)
        key = method, output, *(None if part is owner else part for part in parts)
        if key not in owner.compiled:
            code = partial(_on_device, method, output, parts)
            jitted = (Jit(partial(code, action), native=True) for action in (_begin, _run))
            owner.compiled[key] = *jitted, Pace()
        self._begin, self._run, self.pace = owner.compiled[key]

    def begin(self, demands: Demands, now: Progress) -> None:
        """It needs neither the outputs nor their times."""
        now = now._replace(log=None, times=None, outputs=())
        self._begin(self._operands, demands._replace(wanted=None), now, None, device=self.device)

    def run(self, demands: Demands, now: Progress, most_attempts: int) -> None:
        self._run(self._operands, demands, now, np.int64(most_attempts), device=self.device)


def _begin(integrator: Integrator, now: Progress, _: None) -> Progress:
    return integrator.begin(now)


def _run(integrator: Integrator, now: Progress, most_attempts: Any) -> Progress:
    """It also pauses at the last row of the outputs, or of the events' log."""

    def may_go_on(now: Progress) -> Any:
        has_room = now.clock.row < integrator.course.rows if integrator.output is Output.STEPS else True
        if now.watch and now.log:
            has_room = has_room & (now.watch.logged < len(now.log.times)).all()
        return (now.clock.attempts < most_attempts) & has_room

    return integrator.run(now, may_go_on)


def _on_device(
    method: Method,
    output: Output,
    parts: Work,
    action: Callable[[Integrator, Progress, Any], Progress],
    operands: Work,
    demands: Demands,
    whole: Progress,
    limit: Any,
) -> None:
    """Updates the arrays of `whole`."""

    def advance(system: tuple[Any, ...], whole: Progress) -> Progress:
        def own(arrays: Sequence[Any]) -> Fields:
            return tuple(array[(*system, ...)] for array in arrays)

        pairs = zip(parts, operands, strict=True)
        work = Work(*(part and (part.tape, part.of_system(given, system)) for part, given in pairs))
        clock, y, slope = whole.clock[(..., *system)], own(whole.y), own(whole.slope)
        watch = whole.watch and Watch(*own(whole.watch))
        tolerance = demands.tolerance.of_system(system, y)
        integrator = integrator_of(method, output, work, demands._replace(tolerance=tolerance), system)
        first = whole._replace(clock=Clock.read(clock), y=y, slope=slope, watch=watch)
        last = action(integrator, first, limit)
        clock[...] = last.clock.packed()
        for target, value in zip(_arrays_of(first), _arrays_of(last), strict=True):
            if target is not value:
                target[...] = value
        return whole

    if whole.clock.ndim == 1:
        advance((), whole)
    else:
        loop(whole.clock.shape[1], lambda number, whole: advance((number,), whole), whole)


def _arrays_of(now: Progress) -> Fields:
    log = (now.log.times, *now.log.states) if now.log else ()
    return *now.y, *now.slope, *(now.watch or ()), *log, now.times, *now.outputs


def along(tape: Tape, is_own: Sequence[bool], rows: Fields, *operands: Any) -> Fields:
    """Call the tape with each row of the times and the fields. The systems may have times of their own."""
    flags = [rows[0].ndim > 1, *is_own[1:]]
    found: Fields = sweep(lambda carry, row: (carry, mapped(tape, flags, *row, *operands)), (), rows)[1]
    return found


def observed_along(
    setting: ModelSetting, rhs: StagedFunction, extras: list[Any], times: Any, y: Fields
) -> dict[Any, Any]:
    """One time after another, so that temporaries stay the size of one state."""
    if not rhs.observed:
        return {}
    part, operands = setting.bound(rhs, extras, rhs.observed)

    jitted = part.compiled.setdefault("along", Jit(partial(along, part.tape, part.is_own), native=True))
    found = jitted((times, *y), *operands, device=setting.device)
    return setting.layout.nest_observed(
        rhs.observed, found if isinstance(y[0], Array) else map(np.asarray, found)
    )
