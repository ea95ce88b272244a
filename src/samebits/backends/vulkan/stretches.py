"""A stretch of a script in which the host has nothing to decide.

At first its dispatches are encoded one by one. When it comes again with the same arguments, it is recorded,
for as many repetitions as are worth it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from samebits.backends.abi import packer_of_types
from samebits.backends.fault_record import RecordedFault
from samebits.backends.gpu.pacing import PIECE_SECONDS
from samebits.backends.protocol import Origin
from samebits.backends.script import CLOCK, ReplayVariable, Script, Step
from samebits.backends.vulkan.dispatching import Dispatcher
from samebits.backends.vulkan.gates import Gate
from samebits.backends.vulkan.queue import Queue
from samebits.backends.vulkan.recordings import Recording
from samebits.errors import Error

MOST_REPETITIONS = 32

_FEWEST_RECORDED, _MOST_REPEATED = 3, 128  # dispatches in a recording
_MOST_REMEMBERED = 8


class Entry(NamedTuple):
    dispatcher: Dispatcher
    values: tuple[Any, ...]  # among them variables
    step: Step | None = None
    gate: Gate | None = None
    overlaps: bool = False
    is_in_branch: bool = False  # so that it may never run
    decides: Gate | None = None


class Call(NamedTuple):
    """`given` has each variable's value, and last the address of the cell with the number of the run."""

    given: Sequence[Any]
    run: int
    origin: Origin


@dataclass
class _Use:
    """Of a stretch, with some arguments."""

    count: int = 0
    recording: Recording | None = None
    faulting: list[tuple[Step, int]] = field(default_factory=list)  # by serial: a step, and its repetition


class Stretch:
    """If its repetitions `are_runs`, each has the next number, in the next cell."""

    def __init__(self, queue: Queue, script: Script, entries: list[Entry], *, are_runs: bool = False) -> None:
        self._queue, self._blame, self._entries, self._are_runs = queue, script.blame, entries, are_runs
        self._variables = [
            [(at, each) for at, each in enumerate(entry.values) if isinstance(each, ReplayVariable)]
            for entry in entries
        ]
        self._numbers = sorted({each.number for found in self._variables for _, each in found} - {CLOCK})
        self._pack = packer_of_types(tuple(script.variables[number] for number in self._numbers), "", "{}")
        self._uses: dict[object, _Use] = {}
        self._found_closed: dict[Gate | None, int] = {}  # with the queue's count of stalls at that time

    @property
    def usual_repetitions(self) -> int:
        """How many to queue at once."""
        seconds = sum(entry.dispatcher.seconds for entry in self._entries)
        most = min(_MOST_REPEATED // max(len(self._entries), 1), MOST_REPETITIONS)
        return max(int(min(most, PIECE_SECONDS / seconds if seconds else most)), 1)

    def queue(self, call: Call, times: int = 1) -> None:
        queue = self._queue
        use = self._use_of(call, times) if times * len(self._entries) >= _FEWEST_RECORDED else None
        if use and use.recording:
            if use.faulting:
                blame = partial(_step_error, self._blame, use.faulting, call.run)
                queue.admit_recorded(len(use.faulting), blame, call.origin)
            use.recording.play()
            return
        for repetition in range(times):
            self._encode(call, repetition * self._are_runs)

    def _bound(self, call: Call, later_runs: int) -> Iterator[tuple[Entry, Sequence[Any]]]:
        given = [*call.given[:-1], call.given[CLOCK] + 8 * later_runs]
        for entry, variables in zip(self._entries, self._variables, strict=True):
            values = list(entry.values)
            for position, (number, offset, _) in variables:
                values[position] = given[number] + offset if offset else given[number]
            yield entry, values

    def _needs_the_host(self, entry: Entry, values: Sequence[Any]) -> bool:
        """A small launch in an arm that has not been taken goes untimed, or each run would wait for it."""
        was_skipped = entry.is_in_branch and self._found_closed.get(entry.gate) == self._queue.commands.stalls
        return entry.dispatcher.needs_the_host(values) and not (
            was_skipped and entry.dispatcher.is_untimed_wave
        )

    def _encode(self, call: Call, later_runs: int) -> None:
        queue, closed = self._queue, None
        for entry, values in self._bound(call, later_runs):
            dispatcher, step, gate = entry.dispatcher, entry.step, entry.gate
            if gate and gate is closed:
                continue
            if gate and self._needs_the_host(entry, values):
                if not gate.is_open():
                    closed, self._found_closed[gate] = gate, queue.commands.stalls
                    continue
                gate = None
            serial = 0
            if step and dispatcher.compiled.can_fault:
                blame = partial(_step_error, self._blame, [(step, later_runs)], call.run)
                serial = queue.admit(True, blame, call.origin)
            if gate:
                dispatcher.encode(queue.commands, values, serial, gate, entry.overlaps)
            else:
                dispatcher.run(values, serial, entry.overlaps)
            if entry.decides:
                queue.commands.publish_grids()

    def _use_of(self, call: Call, times: int) -> _Use:
        queue, uses = self._queue, self._uses
        arguments = self._pack([call.given[number] for number in self._numbers])
        key = arguments, times, queue.commands.stalls, queue.scratch.version
        use = uses[key] = uses.pop(key) if key in uses else _Use()
        if len(uses) > _MOST_REMEMBERED:
            del uses[next(iter(uses))]
        use.count += 1
        if not use.recording and use.count > 1 and use.count.bit_count() == 1:  # so failed tries cost little
            self._record(use, call, times)
        return use

    def _record(self, use: _Use, call: Call, times: int) -> None:
        for entry, values in self._bound(call, 0):
            if self._needs_the_host(entry, values) or not entry.dispatcher.has_its_scratch:
                return
        if times * sum(entry.dispatcher.seconds for entry in self._entries) > 2 * PIECE_SECONDS:
            return
        recording, version = Recording(self._queue), self._queue.scratch.version
        faulting: list[tuple[Step, int]] = []
        for later_runs in (repetition * self._are_runs for repetition in range(times)):
            for (dispatcher, _, step, gate, overlaps, _, decides), values in self._bound(call, later_runs):
                serial = Queue.recorded_serial(len(faulting))
                dispatcher.encode(recording, values, serial, gate, overlaps)
                if decides:
                    recording.publish_grids()
                if step and dispatcher.compiled.can_fault:
                    faulting.append((step, later_runs))
        recording.finish()
        if version == self._queue.scratch.version:  # a shortage of memory may have moved it
            use.faulting, use.recording = faulting, recording


def _step_error(
    blame: Callable[[Error, int, int], Error],
    faulting: list[tuple[Step, int]],
    run: int,
    fault: RecordedFault,
    origin: Origin,
) -> Error:
    step, later_runs = faulting[fault.serial]
    error = fault.error(step.program, step.geometry, step.layouts, step.origin)
    return blame(error, step.call, run + later_runs)
