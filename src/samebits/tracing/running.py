"""Run a trace on a device: bring the values there, and give the results as the function gave them.

A `BoundCall` has been checked in full, and a `WarmCall` is like one that was. Both run the tape through a
`Placed`: by its `run`, or by what its `runner` gives.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from samebits.backends.protocol import Device, Origin
from samebits.errors import LaunchError
from samebits.runtime import copying, views
from samebits.runtime.array import Array, is_array, place_of
from samebits.runtime.dispatch import guests
from samebits.runtime.dispatch.cache import BoundedCache
from samebits.runtime.dispatch.summaries import Summarizer, views_of
from samebits.runtime.launch import HANDLER, handled_by
from samebits.runtime.recorder import RECORDER, guard_recording
from samebits.runtime.views import View
from samebits.source import caller_span, printable
from samebits.tape.executable import Executable
from samebits.tape.growing import GrowingExecutable
from samebits.tape.transforms.capacities import has_run_time_lengths
from samebits.tracing.arguments import is_swapped, value_of
from samebits.tracing.core.tracer import ARRAY, WEAK
from samebits.tracing.results import Output, Slot, view_along
from samebits.tracing.traced import Traced

Presenter = Callable[[Sequence[View], Sequence[Any], Sequence[Any]], Any]

DOES_NOT_HOLD = object()

_MOST_LAYOUTS = 64


def _picker(positions: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    """`itemgetter` is quicker than a loop, but gives a sequence only for several positions."""
    return itemgetter(*positions) if len(positions) > 1 else lambda items: [items[at] for at in positions]


class Placed:
    """A trace on one device, compiled for each layout of its inputs."""

    def __init__(self, traced: Traced, device: Device, fused: bool) -> None:
        self.traced, self.device, self._fused = traced, device, fused
        self._executables: BoundedCache[Executable | GrowingExecutable] = BoundedCache(_MOST_LAYOUTS)
        self._written = [at in traced.updates.values() for at in range(len(traced.feeds))]
        self._feed = _picker(traced.feeds)
        self.constants = traced.constants
        if not device.on_host:
            with handled_by(None):
                self.constants = [copying.copy_of(each, each.dtype, device) for each in self.constants]

    def inputs(self, values: list[Any]) -> Sequence[Any]:
        """`values` has a view or a scalar for each dynamic leaf and captured array."""
        every = values + self.constants
        for cluster in self.traced.clusters:
            every.append(cluster.cover(values))
        return self._feed(every)

    def is_ready(self, value: Any) -> bool:
        """Whether kernels on the device can use it where it is."""
        if not isinstance(value, np.ndarray):
            return not isinstance(value, complex | np.complex64)  # a launch takes only real numbers by value
        is_regular = value.flags.aligned and not any(stride % value.itemsize for stride in value.strides)
        return (
            is_regular
            and value.dtype.isnative
            and (self.device.on_host or isinstance(value, views.DeviceView))
        )

    def executable(self, inputs: Sequence[Any]) -> Executable | GrowingExecutable:
        arrays = [each for each in inputs if isinstance(each, np.ndarray)]
        key = tuple((each.strides, self.device.on_host or views.address_of(each) % 16) for each in arrays)
        return self._executables.get(key) or self._executables.put(key, self._compiled(inputs))

    def _compiled(self, inputs: Sequence[Any]) -> Executable | GrowingExecutable:
        tape, updates = self.traced.tape, self.traced.updates
        if has_run_time_lengths(tape):
            return GrowingExecutable(tape, self.device, inputs, updates, self.traced.rooms, fused=self._fused)
        return Executable(tape, self.device, inputs, updates, fused=self._fused)

    @property
    def temporary_bytes(self) -> int:
        return sum(each.temporary_bytes for each in list(self._executables.values()))

    def staged(self, inputs: Sequence[Any]) -> list[Any]:
        """With a copy on the device in place of each input that kernels cannot use where it is."""
        return [each if self.is_ready(each) else self._copy_of(each) for each in inputs]

    def _copy_of(self, view: Any) -> View:
        if not isinstance(view, np.ndarray):
            view = np.array(view)
            return view if self.device.on_host else self._copy_of(view)
        if not is_swapped(view):
            return copying.copy_of(view, view.dtype, self.device)
        if RECORDER.get():
            why = "a plan cannot convert a big-endian array at each run"
            raise LaunchError(why, caller_span(), 'convert it with `.astype(a.dtype.newbyteorder("="))`')
        native = view.astype(view.dtype.newbyteorder(), "C")
        return native if self.device.on_host else self._copy_of(native)

    def run(self, inputs: Sequence[Any], origin: Origin) -> Sequence[View]:
        staged = self.staged(inputs)
        results = self.executable(staged).run(staged, origin)
        for given, used, is_written in zip(inputs, staged, self._written, strict=True):
            if used is given or not is_written:
                continue
            is_on_device = self.device.on_host or isinstance(given, views.DeviceView)
            if RECORDER.get() or (is_on_device and not is_swapped(given)):
                copying.assign(given, used, self.device)
            else:
                given[...] = copying.to_host(used)
        return results

    def runner(self, inputs: Sequence[Any]) -> Callable[[Sequence[Any], Origin], Sequence[View]]:
        """`run` for inputs that are laid out like these, which is quicker if none needs staging."""
        if not all(map(self.is_ready, inputs)):
            return self.run
        executable = self.executable(inputs)
        takes_addresses = isinstance(executable, Executable)
        return executable.run if takes_addresses or self.device.on_host else self.run

    @property
    def gives_new_arrays(self) -> bool:
        """Whether each traced value is a new array, as is usual."""
        return all(
            type(slot) is Output and slot == Output(at, ARRAY) for at, slot in enumerate(self.traced.slots)
        )

    def presenter(self, gives_numpy: bool) -> Presenter:
        """`present`, or a shortcut."""
        if self.gives_new_arrays and (not self.traced.slots or (gives_numpy and self.device.on_host)):
            return self.traced.finish
        return partial(self.present, gives_numpy=gives_numpy)

    def runner_on_arrays(self, inputs: Sequence[Any]) -> Callable[[Any, Origin], Any] | None:
        """See `Executable.on_arrays`. It serves if the results are new arrays, and no input needs staging."""
        if self.device.capabilities.interprets or not (
            self.gives_new_arrays and all(map(self.is_ready, inputs))
        ):
            return None
        executable = self.executable(inputs)
        if not isinstance(executable, Executable):
            return None
        run = executable.on_arrays()
        if self.device.on_host or not self.constants:
            return run
        return lambda values, origin: run(list(map(views.as_value, values)), origin)

    def present(
        self, results: Sequence[View], leaves: Sequence[Any], objects: Sequence[Any], gives_numpy: bool
    ) -> Any:
        """Make the call's effects, and give its result. `leaves` has all its dynamic ones."""
        if gives_numpy and not self.device.on_host:
            results = list(map(copying.to_host, results))
        return self.traced.finish(
            [self._value(slot, results, leaves, gives_numpy) for slot in self.traced.slots], leaves, objects
        )

    def _value(self, slot: Slot, results: Sequence[View], leaves: Sequence[Any], gives_numpy: bool) -> Any:
        if isinstance(slot, Output):
            view = results[slot.position]
            if not gives_numpy:
                array: Array = Array(view, self.device.name)
                return array.item() if slot.is_number else array
            return view if slot.kind is ARRAY else view.item() if slot.kind is WEAK else view[()]
        if slot.is_output:
            view = view_along(results[slot.position], slot, results)
            return view if gives_numpy else Array(view, self.device.name)
        given = leaves[slot.position]
        if not slot.path:
            return given
        view = value_of(given)
        if slot.cluster:
            view = slot.cluster.cover(list(map(value_of, leaves)))
        view = view_along(view, slot, results)
        return (
            view if isinstance(given, np.ndarray) else Array(view, place_of(given, view) or self.device.name)
        )


class BoundCall(NamedTuple):
    placed: Placed
    leaves: list[Any]  # the dynamic arguments, then those that the guards read
    values: list[Any]  # a view or a scalar for each
    objects: list[Any]  # the arguments that the guards start from
    reached: tuple[Any, ...]  # the objects that the effects need
    gives_numpy: bool

    @property
    def has_foreign_arrays(self) -> bool:
        return any(map(_is_foreign, self.leaves))

    @property
    def can_be_warm(self) -> bool:
        foreign = list(filter(_is_foreign, self.leaves))
        return all(guests.describer_of(type(each)) for each in foreign) and guests.can_be_warm(foreign)

    def run(self, origin: Origin, name: str) -> Sequence[View]:
        placed = self.placed
        results = placed.run(placed.inputs(self.values), origin)
        if self.has_foreign_arrays:
            placed.device.synchronize()  # DLPack does not say on which stream their library will go on
        if placed.traced.recall and RECORDER.get():
            holds = partial(_reads_the_same, placed.traced, self.objects, self.leaves)
            guard_recording(holds, f"a value that `{printable(name)}` read")
        return results


def _is_foreign(leaf: Any) -> bool:
    return is_array(leaf) and not isinstance(leaf, np.ndarray | Array)


def _reads_the_same(traced: Traced, objects: list[Any], leaves: list[Any]) -> bool:
    """A call in a plan goes on using the arrays and the numbers that it read."""
    found = traced.recall(objects, leaves[: traced.arity]) if traced.recall else None
    return found is not None and all(map(_is_same, found[0], leaves[traced.arity :]))


def _is_same(now: Any, then: Any) -> bool:
    """A run-time number was passed as an argument is, and so stays as it was recorded."""
    if now is then or not is_array(then):
        return True
    return is_array(now) and value_of(now).__array_interface__ == value_of(then).__array_interface__


class WarmCall:
    """All that a call needs if it is like `call` in all but addresses and run-time numbers.

    `summarize` is for the leaves that the guards read, which must be alike too.
    """

    def __init__(self, call: BoundCall, summarize: Summarizer) -> None:
        placed, traced = call.placed, call.placed.traced
        self._recall, self._summarize = traced.recall, summarize
        summary = summarize(call.leaves[traced.arity :], None)
        self._key = summary and summary[0]
        arrays = [at for at, value in enumerate(call.values) if isinstance(value, np.ndarray)]
        # The pairs of arrays that must not overlap.
        changed = traced.overlap_matters
        self._apart = [(a, b) for a in changed for b in arrays if b > a or b not in changed]
        # A summary gives only the address of an array on an accelerator, which is often enough.
        self._is_remote = not placed.device.on_host
        self._reaches = {at: _reach(call.values[at]) for at in arrays}
        self._inputs = None if traced.feeds == list(range(len(call.values))) else placed.inputs
        inputs = placed.inputs(call.values)
        self._run, self._present = placed.runner(inputs), placed.presenter(call.gives_numpy)
        self._needs_views = self._run == placed.run
        self._run_on_arrays = None if call.gives_numpy else placed.runner_on_arrays(inputs)
        self._finish = traced.finish
        self._farewell = guests.farewell(placed.device, call.leaves)

    def run(self, values: list[Any], leaves: Sequence[Any], objects: Sequence[Any], origin: Origin) -> Any:
        """The function's result, or else `DOES_NOT_HOLD`, in which case nothing has been done."""
        reached: tuple[Any, ...] = ()
        if self._recall is not None:
            if (found := self._recall(objects, leaves)) is None:
                return DOES_NOT_HOLD
            further, reached = found
            if further:
                summary = self._summarize(further, None)
                if summary is None or summary[0] != self._key:
                    return DOES_NOT_HOLD
                values, leaves = values + summary[1], (*leaves, *further)
        handler = HANDLER.get()
        if self._is_remote and (self._needs_views or handler):
            values = views_of(leaves)
        for a, b in self._apart:
            if self._may_overlap(values, a, b) and views.overlap(*views_of((leaves[a], leaves[b]))):
                return DOES_NOT_HOLD
        inputs = values if self._inputs is None else self._inputs(values)
        if self._run_on_arrays and not handler:
            results, present = self._run_on_arrays(inputs, origin), self._finish
        else:
            results, present = self._run(inputs, origin), self._present
        if self._farewell:
            self._farewell()
        return present(results, leaves, reached)

    def repeat(self, values: list[Any], origin: Origin) -> None:
        """`run` on the host, for a native function that only updates arrays which are known to lie apart."""
        self._run(values if self._inputs is None else self._inputs(values), origin)

    def _may_overlap(self, values: list[Any], a: int, b: int) -> bool:
        one, other = values[a], values[b]
        if type(one) is not int or type(other) is not int:
            return type(one) is not int and type(other) is not int and np.may_share_memory(one, other)
        (low, high), (start, stop) = self._reaches[a], self._reaches[b]
        return one + low < other + stop and other + start < one + high


def _reach(view: View) -> tuple[int, int]:
    """Its range of bytes, from its own address."""
    low, high = views.byte_range(view)
    return low - views.address_of(view), high - views.address_of(view)
