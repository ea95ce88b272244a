"""`sb.record` and the plan that it gives."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from contextvars import ContextVar
from itertools import groupby
from math import prod
from typing import Any, NoReturn

import numpy as np

from samebits import settings
from samebits.backends.protocol import ENTERED, Accelerator, Device
from samebits.context import ContextScope
from samebits.errors import Error, LaunchError, invalid_option
from samebits.plans import report
from samebits.plans.host_arrays import refuse_uses
from samebits.plans.numpy_uses.reader import numpy_uses
from samebits.plans.numpy_uses.values import Use
from samebits.plans.profile import Profile, profile_of
from samebits.plans.recording import RecordedCall, Recording
from samebits.plans.threads import OtherThreads
from samebits.runtime import devices, staging, views
from samebits.runtime.devices import DeviceLike
from samebits.runtime.launch import Launch, check_tables
from samebits.runtime.recorder import RECORDER, Iteration
from samebits.runtime.replay.hazards import phases_of, predecessors_of
from samebits.runtime.replay.relocation import Calls, ControlledCall, with_launches
from samebits.runtime.replay.routine import Routine
from samebits.runtime.views import View
from samebits.source import Span, caller_frame, caller_span, counted

_INTEGERS = (int, np.integer)
_RUN_LIMIT = 1 << 62


def record(
    device: DeviceLike = None, barriers: str | None = None, fuse: bool = False
) -> AbstractContextManager[Plan]:
    """Record the launches, primitives, fixpoints, copies and fills in the `with`, instead of running them.

    `barriers` is "hazard", "coarse" or "always". With `fuse`, the launches become one kernel.

    >>> @sb.kernel
    ... def double(x):
    ...     x[sb.global_id()] *= 2
    >>> x = sb.full(2, 1)
    >>> with sb.record() as plan:
    ...     double.launch(x, threads=2)
    >>> x.tolist()
    [1, 1]
    >>> plan.run(times=10)
    >>> x.tolist()
    [1024, 1024]
    """
    chosen = None if device is None else devices.device(device)
    recording = Recording(chosen)
    plan = Plan(recording, settings.BARRIERS.get(barriers), bool(fuse))
    others = OtherThreads()

    def context() -> dict[ContextVar[Any], Any]:
        if RECORDER.get() or plan._has_begun:
            why = "another plan is being recorded" if RECORDER.get() else "this plan has been recorded before"
            fix = "give each plan its own sb.record(), and call an inner one's `run` inside the outer one"
            raise LaunchError(why, caller_span(), fix)
        plan._has_begun = True
        plan._numpy_uses = numpy_uses(caller_frame())
        entered = (chosen, *ENTERED.get()) if chosen else ENTERED.get()
        variables = {ENTERED: entered, **recording.settings()}
        others.open()
        return variables

    return ContextScope(plan, context, lambda has_failed: plan._finish(has_failed, others), others.close)


class Plan:
    """Recorded calls, which are numbered from 0. It keeps their arrays alive."""

    def __init__(self, recording: Recording, mode: str, fused: bool) -> None:
        self._recording = recording
        self._has_begun = False
        self._numpy_uses: list[Use] = []
        self._mode = mode
        self._fused = fused
        self._calls = recording.calls
        self._predecessors: list[list[int]] | None = None
        self._hosts: dict[int, tuple[View, bool]] = {}  # what a GPU must be sent, and whether it is written
        self._guards: dict[Callable[[], bool], tuple[str, Span]] = {}
        self._routine: Routine | None = None

    def _finish(self, has_failed: bool, others: OtherThreads) -> None:
        self._recording.entry = None
        uses, self._numpy_uses = self._numpy_uses, []
        if has_failed:
            return
        launches = self._recording.launches
        others.refuse_their_work(launches)
        refuse_uses(uses, launches)
        check_tables(launches)
        self._recording.host_arrays.refuse_changes()
        if self._fused:
            _refuse_unlike_groups(self._calls)
        # What the block itself went on to change is fixed for its call, as a scalar is.
        self._guards = {check: guard for check, guard in self._recording.guards.items() if check()}
        for launch in launches if isinstance(self.device, Accelerator) else ():
            for buffer, view in launch.arrays():
                if not views.accelerator_of(view):
                    was_written = id(view) in self._hosts and self._hosts[id(view)][1]
                    self._hosts[id(view)] = view, was_written or buffer in launch.effects.written
        # Last, so that a plan whose finish is interrupted cannot run.
        self._predecessors = predecessors_of([call.launches for call in self._calls])

    def _order(self) -> list[list[int]]:
        if self._predecessors is None:
            why = "the plan is still being recorded, or its recording failed"
            raise LaunchError(why, caller_span(), "use it after its `with` block has ended normally")
        return self._predecessors

    @property
    def iteration(self) -> Iteration:
        """As a kernel's argument, the number of the run."""
        return self._recording.iteration

    @property
    def device(self) -> Device:
        return self._recording.device or devices.device()

    @property
    def edges(self) -> list[tuple[int, int]]:
        """The (earlier, later) pairs of calls that must be ordered, sorted. None follows from the others."""
        return sorted((earlier, call) for call, before in enumerate(self._order()) for earlier in before)

    @property
    def barriers(self) -> int:
        """The waits between the calls of one run, were they issued in a single queue."""
        return max(phases_of(self._order(), self._mode), default=0)

    def run(self, times: int = 1, start: int = 0) -> None:
        """Run all calls `times` times, with `iteration` counting from `start`.

        >>> @sb.kernel
        ... def add(x, step):
        ...     x[0] += step
        >>> x = sb.zeros(1, sb.i64)
        >>> with sb.record() as plan:
        ...     add.launch(x, plan.iteration, threads=1)
        >>> plan.run(times=3, start=10)
        >>> x.item()
        33
        """
        times, start = _whole("times", times, 0), _whole("start", start, -_RUN_LIMIT)
        frame, order = sys._getframe(1), self._order()
        if times and self._calls:
            self._check_guards()
            if self._routine and not (self._hosts or self._recording.surroundings):  # the quick, usual case
                self._routine.run((), (frame.f_code, frame.f_lasti), times, start)
                return
            with self._surrounded(), self._on_device() as copies:
                if self._routine is None:
                    body = self._body(self._moved(copies), order)
                    fused = self._fused and not any(call.has_control for call in self._calls)
                    self._routine = Routine(
                        self.device, body, copies, fused=fused, blame=_CallBlame(self._calls)
                    )
                self._routine.run(copies, (frame.f_code, frame.f_lasti), times, start)

    def profile(self) -> Profile:
        """Each call's time when it runs alone. The arrays are left as they were.

        >>> x = sb.zeros(8)
        >>> with sb.record() as plan:
        ...     x.fill(1)
        >>> [call.seconds >= 0 for call in plan.profile()]
        [True]
        """
        self._order()
        self._check_guards()
        with self._surrounded(), self._on_device() as copies:
            return profile_of(self.device, self._moved(copies))

    def _surrounded(self) -> AbstractContextManager[object]:
        if not (contexts := self._recording.surroundings):
            return _NOTHING
        if outer := RECORDER.get():
            for context in contexts:
                outer.surround(context)
            return _NOTHING
        with ExitStack() as stack:
            for context in sorted(contexts, key=hash):  # all plans must take their locks in one order
                stack.enter_context(context())
            return stack.pop_all()

    def _check_guards(self) -> None:
        outer = RECORDER.get()
        for is_current, (what, span) in self._guards.items():
            if not is_current():
                why = f"{what} has changed since the plan was recorded"
                fix = "record the plan again, or keep what changes in an array, which each run reads"
                raise LaunchError(why, caller_span(), fix, [("recorded here", span)])
            if outer:
                outer.guard(is_current, what)

    def _on_device(self) -> Any:
        if not self._hosts:
            return _NOTHING
        assert isinstance(self.device, Accelerator)
        return staging.staged(self.device, *zip(*self._hosts.values(), strict=True))

    def _moved(self, copies: Sequence[View]) -> list[RecordedCall]:
        copy_of = dict(zip(self._hosts, copies, strict=True))

        def moved(launch: Launch) -> Launch:
            return launch._replace(arguments=tuple(copy_of.get(id(item), item) for item in launch.arguments))

        if not copies:
            return self._calls
        return [
            RecordedCall(name, list(map(moved, launches)), with_launches(body, moved))
            for name, launches, body in self._calls
        ]

    def _body(self, calls: list[RecordedCall], order: list[list[int]]) -> list[Calls | ControlledCall]:
        body: list[Calls | ControlledCall] = []
        for has_control, run in groupby(range(len(calls)), lambda number: calls[number].has_control):
            first, *_ = numbers = list(run)
            if has_control:
                body += [ControlledCall(number, calls[number].body) for number in numbers]
            else:
                edges = [[each - first for each in order[number] if each >= first] for number in numbers]
                body.append(Calls([calls[number].launches for number in numbers], edges, self._mode, first))
        return body

    def to_dot(self) -> str:
        """The calls and their edges, for Graphviz.

        >>> x = sb.zeros(8)
        >>> with sb.record() as plan:
        ...     x.fill(1)
        ...     x.fill(2)
        >>> "0 -> 1" in plan.to_dot()
        True
        """
        return report.as_dot(self._calls, self._order())

    def __reduce__(self) -> NoReturn:
        why = "a plan is tied to its arrays, so it cannot be copied or pickled"
        fix = "record it again; for sb.verify, record it inside the function"
        raise LaunchError(why, caller_span(), fix)

    def __len__(self) -> int:
        return len(self._calls)

    def __str__(self) -> str:
        if self._predecessors is None:
            return repr(self)
        options = f"barriers={self._mode!r}" + ", fused" * self._fused
        phases = phases_of(self._predecessors, self._mode)
        return report.as_text(f"on {self.device}, {options}", self._calls, self._predecessors, phases)

    def __repr__(self) -> str:
        return f"<sb plan of {counted(len(self), 'call')}>"


_NOTHING = nullcontext(())


class _CallBlame:
    """Not a method of the plan, whose arrays would then wait for the cycle collector."""

    def __init__(self, calls: list[RecordedCall]) -> None:
        self._names = [call.name for call in calls]

    def __call__(self, error: Error, call: int, run: int) -> Error:
        if not isinstance(error, Error):  # a traced function's own
            return error
        why = f"in run {run} of the plan, at call {call} (`{self._names[call]}`): {error.why}"
        return type(error)(why, error.where, error.fix, error.notes)


def _whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, _INTEGERS) and type(value) is not bool:
        if least <= (number := operator.index(value)) < _RUN_LIMIT:
            return number
    fix = "pass an int below 2^62" + " that is not negative" * (least == 0)
    raise invalid_option(name, value, fix)


def _refuse_unlike_groups(calls: list[RecordedCall]) -> None:
    """Only users' kernels count: the libraries' differ between devices, and get kernels of their own."""
    sizes: dict[int, RecordedCall] = {}
    for call in calls:
        for launch in call.launches:
            if launch.program.group_size and launch.is_users:
                sizes.setdefault(prod(launch.program.group_size), call)
    if len(sizes) > 1:
        (one, first), (other, second), *_ = sizes.items()
        needs = f"`{second.name}` needs groups of {other} threads and `{first.name}` of {one}"
        why = f"{needs}, so they cannot be fused"
        fix = "launch them with one group_size, or record with fuse=False"
        raise LaunchError(why, second.span, fix, [(f"`{first.name}` is launched here", first.span)])
