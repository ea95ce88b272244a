"""A model's work as a function of the flat state."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from samebits.backends.protocol import Device
from samebits.ode.methods import Fields
from samebits.ode.staging import inlined
from samebits.ode.state import Layout
from samebits.runtime.recorder import RECORDER
from samebits.tape.executable import Executable
from samebits.tape.ir.nodes import Tape
from samebits.tracing import trace
from samebits.tracing.function import Jit


class FlatCall:
    """If it `joins`, the tape's first outputs, one for each field, are written into one flat vector."""

    def __init__(self, tape: Tape, layout: Layout, device: Device, *, joins: bool) -> None:
        def rhs(t: float, flat: Any, *operands: Any) -> Fields:
            results = inlined(tape, t, *layout.split(flat.astype(layout.dtype)), *operands)
            if not joins:
                return results
            count = len(layout.shapes)
            return np.concatenate([field.reshape(-1) for field in results[:count]]), *results[count:]

        self._function, self._device = rhs, device
        self.jitted = Jit(rhs, device, native=True)
        self._plain = (
            (layout.dtype, (layout.size,), (layout.dtype.itemsize,), True) if device.on_host else None
        )
        self._executable: Executable | None = None

    def __call__(self, t: float, flat: Any, operands: Fields) -> Fields:
        results: Fields = self.jitted(t, flat, *operands)
        return tuple(map(np.asarray, results)) if type(flat) is np.ndarray else results

    def is_plain(self, flat: Any) -> bool:
        is_array = type(flat) is np.ndarray and not RECORDER.get()
        return is_array and (flat.dtype, flat.shape, flat.strides, flat.flags.aligned) == self._plain

    def directly(self, t: float, flat: Any, operands: Fields) -> Any:
        """For a plain state and the model's own operands, whose layouts need no look. It saves 4 us."""
        arguments, caller = (t, flat, *operands), sys._getframe(2)
        if self._executable is None:
            self._executable = Executable(trace(self._function, arguments).tape, self._device, arguments)
        return self._executable.run(arguments, (caller.f_code, caller.f_lasti))[0]
