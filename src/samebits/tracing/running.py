"""Run a trace on a device: bring the values there, and give the results as the function gave them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from samebits.backends.protocol import Device, Origin
from samebits.runtime import copying, views
from samebits.runtime.array import Array, view_of
from samebits.runtime.launch import handled_by
from samebits.runtime.recorder import RECORDER
from samebits.runtime.views import View
from samebits.tape.executable import Executable
from samebits.tracing import storage, trees
from samebits.tracing.traced import Given, Output, Traced
from samebits.tracing.tracer import ARRAY, WEAK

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

    def present(self, results: Sequence[View], leaves: Sequence[Any], gives_numpy: bool) -> Any:
        """`leaves` has the dynamic leaves and the captured arrays."""
        made: dict[int, Any] = {}
        slots = self.traced.slots
        for slot in slots:
            if id(slot) in made:
                continue
            if type(slot) is Output:
                value: Any = results[slot.position]
                if not gives_numpy:
                    value = Array(value, self.device.name)
                else:
                    value = value if self.device.on_host else copying.to_host(value)
                    if slot.kind is not ARRAY:
                        value = value.item() if slot.kind is WEAK else value[()]
            elif type(slot) is Given:
                value = leaves[slot.position]
                if slot.path:
                    view = storage.followed(view_of(value, "an argument"), slot.path)
                    value = Array(view, value._place) if type(value) is Array else view
            else:
                value = slot
            made[id(slot)] = value
        if self.traced.structure is None:
            return value
        return trees.rebuild(self.traced.structure, (made[id(slot)] for slot in slots))
