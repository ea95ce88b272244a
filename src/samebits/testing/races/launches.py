"""Check one launch: run it on copies under several schedules, and gather what the watchers saw."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from samebits.backends.faults import span_of_origin
from samebits.backends.reference import FORWARD, REVERSED, ThreadSchedule
from samebits.backends.reference.budget import Budget, OutOfStepsError
from samebits.backends.reference.interpreter import Interpreter
from samebits.backends.reference.threads import Threads
from samebits.errors import LaunchError
from samebits.ir import nodes
from samebits.ir.nodes import Buffer, Scope
from samebits.runtime import views
from samebits.runtime.launch import Launch
from samebits.runtime.recorder import RECORDER
from samebits.testing.races import explain
from samebits.testing.races.copies import copy_arguments, first_difference
from samebits.testing.races.ordering import THREAD_BITS
from samebits.testing.races.report import CheckReport, Finding
from samebits.testing.races.watchers import FaultWatcher, RaceWatcher, WriterWatcher

# Only atomics let the schedule show in a launch that has no race, so only they call for a wide search.
_PLAIN_SCHEDULES = (FORWARD, ThreadSchedule("reversed"), ThreadSchedule("shuffled", seed=1))
_ATOMIC_SCHEDULES = (
    FORWARD,
    REVERSED,
    ThreadSchedule("forward", staggered=True),
    *(ThreadSchedule("shuffled", staggered=seed > 1, seed=seed) for seed in range(1, 5)),
)


def check_launch(launch: Launch, max_steps: int | None = None) -> CheckReport:
    """Check a launch that was meant for any device. Its arguments are left as they are."""
    origin = span_of_origin(launch.origin)
    if 0 in launch.geometry.threads:
        return CheckReport(launch.program.name, origin, launch.geometry, (), [])
    if Threads(launch.geometry).bits[Scope.GRID] > THREAD_BITS:
        why = f"the checker takes at most 2**{THREAD_BITS} threads, counting groups as powers of two"
        raise LaunchError(why, origin, "check a smaller launch")
    if recorder := RECORDER.get():  # what earlier calls will write is not there yet
        for buffer, view in launch.arrays():
            if buffer in launch.effects.read:
                recorder.refuse_to_read(view)
    check = _Check(launch, max_steps)
    check.run()
    if any(finding.kind == "order" for finding in check.findings.values()):
        # Another Python thread may have written other parts of the arrays between two schedules.
        check = _Check(launch._replace(arguments=copy_arguments(launch.arguments)), max_steps)
        check.run()
    findings, unchanged = [*check.findings.values()], tuple(sorted(check.unchanged))
    return CheckReport(
        launch.program.name, origin, launch.geometry, tuple(check.schedules), findings, unchanged
    )


class _Check:
    def __init__(self, launch: Launch, max_steps: int | None) -> None:
        self.schedules: list[str] = []
        self.findings: dict[object, Finding] = {}  # by their lines
        self.unchanged: set[str] = set()
        self._launch = launch._replace(arguments=copy_arguments(launch.arguments, written=()))
        self._max_steps = max_steps
        self._known_steps = 0
        self._outputs = {
            position: parameter
            for position, parameter in enumerate(launch.program.parameters)
            if isinstance(parameter, Buffer) and parameter in launch.effects.written
        }

    def run(self) -> None:
        baseline = None
        for schedule in _ATOMIC_SCHEDULES if self._launch.effects.atomic else _PLAIN_SCHEDULES:
            results = self._watch(schedule)
            if results is None:
                return
            if baseline is None:
                baseline = results
            elif differences := list(self._differences(baseline, results, schedule)):
                for finding in differences:
                    self.findings.setdefault(("order", finding.lines), finding)
                return

    def _start(self, schedule: ThreadSchedule) -> tuple[Interpreter, tuple[Any, ...]]:
        interpreter = Interpreter(self._launch.program, self._launch.geometry, schedule)
        return interpreter, copy_arguments(self._launch.arguments, self._outputs)

    def _watch(self, schedule: ThreadSchedule) -> tuple[Any, ...] | None:
        """The arguments after a run, or None if a race or a hang makes them meaningless."""
        launch = self._launch
        interpreter, arguments = self._start(schedule)
        # Races follow from the accesses, and only an atomic's old value can make those differ between runs.
        swaps = any(site.op == "cas" for site in nodes.find(launch.program.body, nodes.Atomic))
        may_race = interpreter.fetching or swaps or not self.schedules
        watcher = RaceWatcher(interpreter.threads, launch.effects) if may_race else FaultWatcher()
        self.schedules.append(str(schedule))
        fatal: dict[object, Finding] = {}
        try:
            budget = Budget(interpreter.plan, self._max_steps, self._known_steps)
            self._known_steps = max(self._known_steps, interpreter.run(arguments, watcher, budget))
        except OutOfStepsError as hang:
            fatal["hang"] = explain.explain_hang(hang, schedule)
        if isinstance(watcher, RaceWatcher):
            self.unchanged |= watcher.unchanged
            for lines, race in watcher.races.items():
                fatal[lines] = explain.explain_race(launch.program, race, watcher.counts[lines])
        for key, fault in sorted(watcher.faults.items(), key=lambda pair: pair[1].rank):
            self.findings.setdefault(key, explain.explain_fault(launch, fault))
        self.findings |= fatal
        return None if fatal else arguments

    def _differences(
        self, baseline: tuple[Any, ...], results: tuple[Any, ...], schedule: ThreadSchedule
    ) -> Iterator[Finding]:
        for position, buffer in self._outputs.items():
            index, count = first_difference(baseline[position], results[position])
            if count:
                outcomes = [self._replay(each, position, index) for each in (FORWARD, schedule)]
                yield explain.explain_order(self._launch.program, buffer, index, count, outcomes)

    def _replay(self, schedule: ThreadSchedule, position: int, index: tuple[int, ...]) -> explain.FinalValue:
        """Run a schedule again, to see who writes one element."""
        interpreter, arguments = self._start(schedule)
        cell = arguments[position][(*index, ...)]
        watcher = WriterWatcher(interpreter.threads, views.byte_range(cell))
        interpreter.run(arguments, watcher, Budget(interpreter.plan, self._max_steps, self._known_steps))
        return explain.FinalValue(schedule, str(cell), watcher.last)
