"""Record digests of what each launch of a script is given and leaves, on one device."""

from __future__ import annotations

import itertools
import os
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from samebits import settings
from samebits.backends.faults import span_of_origin
from samebits.backends.protocol import Device
from samebits.errors import Error
from samebits.ir.printer import print_program
from samebits.runtime import copying
from samebits.runtime.fingerprint import fingerprint
from samebits.runtime.launch import Launch
from samebits.source import Span
from samebits.testing.races.children import WatchWithChildren
from samebits.testing.verify.calls import LibraryCall, follow_call
from samebits.testing.verify.launches import frozen, note_a_launch, outputs_on, written_by
from samebits.testing.verify.report import are_equal
from samebits.testing.verify.scripts import stop, watch_this_process
from samebits.testing.verify.targets import run_on, targets_of

# A device's name, and which of the targets that it stands for.
TargetChoice = tuple[str, int]


class LogEntry(NamedTuple):
    """One launch, or one call of a library's routine.

    The script's own launches are matched across runs by their order. Those of other threads come in any
    order, and a library may use other kernels on another device, so these are matched only with the same
    program on the same inputs. Calls are matched by their order on each line.
    """

    key: int | str
    kind: Literal["own", "thread", "library", "call"]
    kernel: str
    origin: Span
    inputs: dict[str, str]  # digests, by parameter
    outputs: Mapping[str, tuple[str, ...]]  # digests by name, of which one must match

    def is_same_call(self, other: LogEntry) -> bool:
        return self.kind != "own" or (self.kernel, self.origin) == (other.kernel, other.origin)

    def agrees_with(self, other: LogEntry) -> bool:
        names = self.outputs.keys() & other.outputs.keys()
        has_same_outputs = all(set(self.outputs[name]) & set(other.outputs[name]) for name in names)
        return has_same_outputs and self.is_same_call(other)


class Stopped(NamedTuple):
    step: LogEntry
    arrays: dict[str, Any]  # what it wrote
    expected: dict[str, Any] | None  # what the baseline's device writes, if that was tried on the same inputs


class LaunchLog(NamedTuple):
    steps: list[LogEntry]
    stopped: Stopped | None = None
    has_children: bool = False  # whether other processes made launches


class LaunchLogger:
    """Stops at a step that differs from `baseline`, at the one with the key `until`, or after `limit`."""

    def __init__(
        self,
        run: TargetChoice,
        limit: int | None,
        baseline: tuple[TargetChoice, Sequence[LogEntry]] | None = None,
        until: int | str | None = None,
    ) -> None:
        self._run, self._limit, self._until = run, limit, until
        self._baseline_run = baseline and baseline[0]
        self._baseline = {step.key: step for step in baseline[1]} if baseline else {}
        self._steps: list[LogEntry] = []
        self._own_launches = self._thread_launches = 0
        self._calls: dict[str, Iterator[int]] = defaultdict(itertools.count)
        self._stopped: Stopped | None = None
        self._watch = WatchWithChildren(self._trace, note_a_launch, moves=True)

    def start(self) -> None:
        os.environ[settings.DEVICE.variable] = self._run[0]
        # Both are found first: inside the `with` of one, its name would give that very device.
        self._baseline_device = self._baseline_run and _device_of(self._baseline_run)
        self._device = _device_of(self._run).__enter__()
        watch_this_process(self._watch)

    def findings(self) -> LaunchLog:
        return LaunchLog(self._steps, self._stopped, bool(self._watch.messages()))

    def _trace(self, record: Launch) -> None:
        self._stop_if_done()  # the script may have caught the last stop
        if not record.is_users:
            follow_call(self._end_call)
        named = zip(record.program.parameters, record.arguments, strict=True)
        inputs = {parameter.name: fingerprint(_on_host(value)) for parameter, value in named}
        step = self._step_for(record, inputs)
        expected = self._baseline.get(step.key)
        before = frozen(record) if self._needs_own_trial(step, expected, record) else None
        fault = None
        try:
            run_on(self._device, record)
        except Error as error:
            fault = error
        arrays = written_by(record) | {"its error": fault and fault.why}
        step = step._replace(outputs={"": (fingerprint(arrays),)})
        if before and not fault and not (expected and step.agrees_with(expected)):
            self._try_on_both(step, before)
        else:
            self._add(step, arrays)
        if fault and not self._stopped:
            raise fault
        self._stop_if_done()

    def _step_for(self, record: Launch, inputs: dict[str, str]) -> LogEntry:
        name, origin = record.program.name, span_of_origin(record.origin)
        is_library = record.kernel is None or record.kernel.__module__.startswith("samebits.")
        if not is_library and _is_main_thread():
            self._own_launches += 1
            return LogEntry(self._own_launches, "own", name, origin, inputs, {})
        self._thread_launches += not is_library
        key = fingerprint(print_program(record.program), record.geometry, inputs)
        return LogEntry(key, "library" if is_library else "thread", name, origin, inputs, {})

    def _needs_own_trial(self, step: LogEntry, expected: LogEntry | None, record: Launch) -> bool:
        """Whether outputs that differ from the baseline's may be no fault of the script's.

        Other threads may write parts of the same arrays, and `np.empty` leaves anything in the rest.
        """
        if self._baseline_run is None or not record.is_users:
            return False
        if expected is None or step.kind != "own":
            return step.kind != "own"
        effects = record.effects
        overwritten = {buffer.name for buffer in effects.written if buffer not in effects.read}
        changed = {name for name, digest in step.inputs.items() if expected.inputs.get(name) != digest}
        return bool(changed) and changed <= overwritten and step.is_same_call(expected)

    def _try_on_both(self, step: LogEntry, before: Launch) -> None:
        assert self._baseline_device
        self._steps.append(step)
        expected, actual = (outputs_on(each, before) for each in (self._baseline_device, self._device))
        if not are_equal(expected, actual):
            self._stopped = self._stopped or Stopped(step, actual, expected)

    def _end_call(self, call: LibraryCall) -> None:
        inputs = {path: fingerprint(value) for path, value in call.before.items()}
        if _is_main_thread():
            site = f"{call.origin} {[np.shape(value) for value in call.before.values()]}"
            key = f"{site} #{next(self._calls[site])}"
        else:
            key = fingerprint(str(call.origin), inputs, call.options)
        if not self._stopped:
            self._add(LogEntry(key, "call", "", call.origin, inputs, call.digests()), call.after)
        if self._stopped:
            stop()

    def _add(self, step: LogEntry, arrays: dict[str, Any]) -> None:
        self._steps.append(step)
        if step.key == self._until or not step.agrees_with(self._baseline.get(step.key, step)):
            copies = {name: np.array(a) if isinstance(a, np.ndarray) else a for name, a in arrays.items()}
            self._stopped = self._stopped or Stopped(step, copies, None)

    def _stop_if_done(self) -> None:
        if self._stopped or (self._limit and max(self._own_launches, self._thread_launches) >= self._limit):
            stop()


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _device_of(run: TargetChoice) -> Device:
    name, variant = run
    device = targets_of([name])[variant].device
    assert isinstance(device, Device)
    return device


def _on_host(value: Any) -> Any:
    return copying.to_host(value) if isinstance(value, np.ndarray) else value
