"""Run a trace on a device: bring the values there, and give the results as the function gave them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from samebits.backends.protocol import Device, Origin
from samebits.runtime import copying, views
from samebits.runtime.array import Array, is_array, place_of, view_of
from samebits.runtime.launch import handled_by
from samebits.runtime.recorder import RECORDER
from samebits.runtime.views import View
from samebits.tape.executable import Executable
from samebits.tracing.core.tracer import ARRAY, WEAK
from samebits.tracing.results import Output, Slot, view_along
from samebits.tracing.traced import Traced

Presenter = Callable[[Sequence[View], Sequence[Any], Sequence[Any]], Any]

_MOST_LAYOUTS = 64


class Placed:
    """A trace on one device, compiled for each layout of its inputs."""

    def __init__(self, traced: Traced, device: Device, fused: bool) -> None:
        self.traced, self.device, self._fused = traced, device, fused
        self._executables: dict[tuple[Any, ...], Executable] = {}
        self._written = [at in traced.updates.values() for at in range(len(traced.feeds))]
        self.constants = traced.constants
        if not device.on_host:
            with handled_by(None):
                self.constants = [copying.copy_of(each, each.dtype, device) for each in self.constants]

    def inputs(self, values: list[Any]) -> list[Any]:
        """`values` has a view or a scalar for each dynamic leaf and captured array."""
        every = [*values, *self.constants, *(cluster.cover(values) for cluster in self.traced.clusters)]
        return [every[at] for at in self.traced.feeds]

    def is_ready(self, value: Any) -> bool:
        """Whether kernels on the device can use it where it is."""
        if not isinstance(value, np.ndarray):
            return True
        is_regular = value.flags.aligned and not any(stride % value.itemsize for stride in value.strides)
        return is_regular and (self.device.on_host or isinstance(value, views.DeviceView))

    def executable(self, inputs: Sequence[Any]) -> Executable:
        arrays = [each for each in inputs if isinstance(each, np.ndarray)]
        key = tuple((each.strides, self.device.on_host or views.address_of(each) % 16) for each in arrays)
        if key not in self._executables:
            if len(self._executables) >= _MOST_LAYOUTS:
                self._executables.clear()
            tape, updates = self.traced.tape, self.traced.updates
            self._executables[key] = Executable(tape, self.device, inputs, updates=updates, fused=self._fused)
        return self._executables[key]

    @property
    def temporary_bytes(self) -> int:
        return sum(each.temporary_bytes for each in list(self._executables.values()))

    def twins(self, inputs: Sequence[Any]) -> list[Any]:
        return [
            each if self.is_ready(each) else copying.copy_of(each, each.dtype, self.device) for each in inputs
        ]

    def run(self, inputs: list[Any], origin: Origin) -> Sequence[View]:
        twins = self.twins(inputs)
        results = self.executable(twins).run(twins, origin)
        for given, twin, is_written in zip(inputs, twins, self._written, strict=True):
            if twin is given or not is_written:
                continue
            if RECORDER.get() or self.device.on_host or isinstance(given, views.DeviceView):
                copying.assign(given, twin, self.device)
            else:
                given[...] = copying.to_host(twin)
        return results

    def presenter(self, gives_numpy: bool) -> Presenter:
        """`present`, or a shortcut for the usual case, where each traced value is a new array."""
        slots, finish, place = self.traced.slots, self.traced.finish, self.device.name
        if all(slot == Output(at, ARRAY) and type(slot) is Output for at, slot in enumerate(slots)):
            if not slots or (gives_numpy and self.device.on_host):
                return finish
            if not gives_numpy:
                return lambda results, leaves, objects: finish(
                    [Array(view, place) for view in results], leaves, objects
                )
        return partial(self.present, gives_numpy=gives_numpy)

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
            view = view_along(results[slot.position], slot.path, results)
            return view if gives_numpy else Array(view, self.device.name)
        given = leaves[slot.position]
        if not slot.path:
            return given
        view = view_of(given, "an argument")
        if slot.cluster:
            view = slot.cluster.cover([view_of(each, "") if is_array(each) else each for each in leaves])
        view = view_along(view, slot.path, results)
        return (
            view if isinstance(given, np.ndarray) else Array(view, place_of(given, view) or self.device.name)
        )
