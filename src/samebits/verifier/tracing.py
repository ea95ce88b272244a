"""Record digests of what each launch of a script is given and leaves, on one device."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from samebits import settings
from samebits.backends.faults import span_of_origin
from samebits.backends.protocol import Device
from samebits.errors import Error
from samebits.ir.printer import print_program
from samebits.runtime import copying, launch
from samebits.runtime.fingerprint import fingerprint
from samebits.runtime.launch import Launch
from samebits.source import Span
from samebits.verifier.scripts import Stop
from samebits.verifier.targets import run_on, targets_of


class Step(NamedTuple):
    """One launch.

    The script's own launches are matched across runs by their order. A library may use other kernels on
    another device, so one of its launches is matched only with the same program on the same inputs.
    """

    key: int | str
    kernel: str
    origin: Span
    inputs: dict[str, str]  # digests, by parameter
    outputs: str

    @property
    def is_own(self) -> bool:
        return isinstance(self.key, int)

    def is_same_call(self, other: Step) -> bool:
        return not self.is_own or (self.kernel, self.origin) == (other.kernel, other.origin)


class Trace(NamedTuple):
    steps: list[Step]
    arrays: dict[str, Any] | None  # what the last step wrote, if the run was stopped there


class Tracer:
    """Stops at a step that differs from `baseline`, at the one with the key `until`, or after `limit`."""

    def __init__(
        self,
        device: str,
        variant: int,
        limit: int | None,
        baseline: Sequence[Step] = (),
        until: int | str | None = None,
    ) -> None:
        self._device_name, self._variant, self._limit, self._until = device, variant, limit, until
        self._baseline = {step.key: step for step in baseline}
        self._steps: list[Step] = []
        self._own_launches = 0
        self._arrays: dict[str, Any] | None = None
        self._stopped = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        os.environ[settings.DEVICE.variable] = self._device_name
        device = targets_of([self._device_name])[self._variant].device
        assert isinstance(device, Device)
        with device, launch.intercept(lambda record: self._trace(device, record)):
            yield

    def findings(self) -> Trace:
        return Trace(self._steps, self._arrays)

    def _trace(self, device: Device, record: Launch) -> None:
        if self._stopped:  # the script caught the last `Stop`
            raise Stop
        named = zip(record.program.parameters, record.arguments, strict=True)
        inputs = {parameter.name: fingerprint(_on_host(value)) for parameter, value in named}
        key: int | str
        if record.kernel is None or record.kernel.__module__.startswith("samebits."):
            key = fingerprint(print_program(record.program), record.geometry, inputs)
        else:
            key = self._own_launches = self._own_launches + 1
        fault = None
        try:
            run_on(device, record)
        except Error as error:
            fault = error
        arrays = {b.name: _on_host(view) for b, view in record.arrays() if b in record.effects.written}
        arrays["its error"] = fault and fault.why
        step = Step(key, record.program.name, span_of_origin(record.origin), inputs, fingerprint(arrays))
        self._steps.append(step)
        expected = self._baseline.get(key, step)
        if key == self._until or step.outputs != expected.outputs or not step.is_same_call(expected):
            self._arrays = {
                name: np.array(a) if isinstance(a, np.ndarray) else a for name, a in arrays.items()
            }
        self._stopped = self._arrays is not None or self._own_launches == self._limit
        if fault and self._arrays is None:
            raise fault
        if self._stopped:
            raise Stop


def _on_host(value: Any) -> Any:
    return copying.to_host(value) if isinstance(value, np.ndarray) else value
