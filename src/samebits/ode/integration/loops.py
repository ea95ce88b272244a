"""Compile the solver's loops around a model's work. An ensemble is one more loop, over its systems."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from samebits.backends.protocol import Device, Origin
from samebits.introspection.keys import constant_key
from samebits.ode.integration.events import Events, Triggers, Watch
from samebits.ode.integration.progress import Pace
from samebits.ode.integration.sensitivity import is_differentiated
from samebits.ode.integration.stepping import Clock, Course, Integrator, Output, Progress
from samebits.ode.methods.method import Fields, Method, RightHandSide, Tolerance, inlined
from samebits.ode.rhs.setting import ModelSetting
from samebits.ode.rhs.staging import StagedFunction, mapped
from samebits.runtime.array import Array
from samebits.runtime.dispatch.cache import BoundedCache
from samebits.tape.ir.nodes import Tape
from samebits.tracing import loop, sweep
from samebits.tracing.function import Jit
from samebits.tracing.running import WarmCall

_MOST_FORMS = 64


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


class Orders(NamedTuple):
    """Demands, made ready for many calls. Solves of one `form` lay out all their arrays alike.

    It is None unless those arrays are NumPy's. `values` are the leaves of the demands before `wanted`.
    """

    demands: Demands
    form: Hashable = None
    values: Fields = ()

    @classmethod
    def on_host(cls, demands: Demands, *rows: int) -> Orders:
        """`rows` are those of the outputs and of the events' log."""
        course, (relative, absolute, _), triggers, _ = demands
        values = *course, relative, *absolute, *triggers.directions, *triggers.limits
        return cls(demands, (*rows, *((each.shape, each.strides) for each in absolute)), values)


class _Entry:
    """A jitted function of the loop, and its warm call for each form of orders.

    The solver owns all the arrays, so a warm call needs neither their summary nor a test for overlaps.
    """

    def __init__(self, function: Callable[..., None], device: Device) -> None:
        self._jitted = Jit(function, device, native=True)
        self.warm: BoundedCache[WarmCall | None] = BoundedCache(_MOST_FORMS)

    def call(self, form: Hashable, arguments: Fields, origin: Origin) -> None:
        self._jitted._call(arguments, origin)
        if form is not None:
            self.warm.put(form, self._jitted._warm_call(*arguments))


class SolverLoop:
    """An `Integrator`, called from the host. Its code is kept with the user's functions, for later solves."""

    def __init__(self, setting: ModelSetting, method: Method, output: Output, functions: Work) -> None:
        """`functions` has a tuple for each role."""
        self.layout, self.device, self.output = setting.layout, setting.device, output
        self.rhs, self.extras = setting.snapshot("rhs", *functions.derivative, order=method.derivatives)
        self.method = method = setting.planned(method, self.rhs, self.extras)
        pairs = zip(("after_step", "events"), functions[1:], strict=True)
        staged = Work(
            (self.rhs, self.extras), *(each and setting.snapshot(role, *each) for role, each in pairs)
        )
        self.work = staged.map(lambda each: setting.bound(*each))
        self._stamps = [(each[0], each[0].stamp()) for each in staged if each]
        self._operands, parts = (
            self.work.map(lambda each: each.operands),
            self.work.map(lambda each: each.part),
        )
        self._values = [value for operands in self._operands if operands for value in operands]
        owner = next(part for part in reversed(parts) if part)
        key = method, output, *(None if part is owner else part for part in parts)
        if (entries := owner.compiled.get(key)) is None:
            code = partial(_on_device, method, output, parts)
            jitted = (_Entry(partial(code, action), self.device) for action in (_begin, _run))
            entries = owner.compiled.put(key, (*jitted, Pace()))
        self._begin, self._run, self.pace = entries

    @property
    def can_be_kept(self) -> bool:
        return all(stamp is not None for _, stamp in self._stamps)

    def holds(self) -> bool:
        """Whether the user's functions would now give the same loop."""
        return all(function.stamp() == stamp for function, stamp in self._stamps)

    def begin(self, orders: Orders, now: Progress, origin: Origin) -> None:
        """It needs neither the outputs nor their times."""
        if warm := self._begin.warm.get(orders.form):
            changing = now.clock, *now.y, *now.slope, *(now.watch or ())
            warm.repeat([*self._values, *orders.values, *changing], origin)
            return
        demands, now = orders.demands._replace(wanted=None), now._replace(log=None, times=None, outputs=())
        self._begin.call(orders.form, (self._operands, demands, now, None), origin)

    def run(self, orders: Orders, now: Progress, most_attempts: int, origin: Origin) -> None:
        if warm := self._run.warm.get(orders.form):
            arrays = [
                each for each in (orders.demands.wanted, now.clock, *_arrays_of(now)) if each is not None
            ]
            warm.repeat([*self._values, *orders.values, *arrays, most_attempts], origin)
            return
        self._run.call(orders.form, (self._operands, orders.demands, now, np.int64(most_attempts)), origin)


def loop_of(
    setting: ModelSetting, method: Method, output: Output, rhs: Any, after_step: Any, events: Fields
) -> SolverLoop:
    """That of an earlier solve, if it still holds."""
    key = method, output, (after_step is not None or events) and constant_key((after_step, *events))
    loop: SolverLoop | None = setting.loops.get(key)
    if loop and loop.holds():
        return loop
    functions = Work((rhs,), None if after_step is None else (after_step,), events or None)
    loop = SolverLoop(setting, method, output, functions)
    if loop.can_be_kept:
        setting.loops.put(key, loop)
    return loop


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
