"""A model's work as a function of the flat state."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from samebits.backends.protocol import Device
from samebits.ode.methods.method import Fields
from samebits.ode.rhs.staging import TapeSlice
from samebits.ode.state import Layout
from samebits.runtime.dispatch.cache import CallCache
from samebits.runtime.recorder import RECORDER
from samebits.tracing.arguments import role_of
from samebits.tracing.function import Jit
from samebits.tracing.running import WarmCall


class FlatCall:
    """If it `joins`, the tape's first outputs, one for each field, are written into one flat vector."""

    def __init__(self, part: TapeSlice, layout: Layout, device: Device, *, joins: bool) -> None:
        for_all = part.for_all

        def rhs(t: float, flat: Any, *operands: Any) -> Fields:
            layout.check_types([flat], "the flat vector")
            results = for_all(t, *layout.split(flat.astype(layout.dtype)), *operands)
            if not joins:
                return results
            count = len(layout.shapes)
            return layout.join(results[:count]), *results[count:]

        self.jitted = Jit(rhs, device, native=True)
        self._is_on_host = device.on_host
        self._warm_calls: CallCache[WarmCall] = CallCache(role_of)

    def __call__(self, t: float, flat: Any, operands: Fields) -> Fields:
        results: Fields = self.jitted(t, flat, *operands)
        return tuple(map(np.asarray, results)) if type(flat) is np.ndarray else results

    def repeat(self, t: float, flat: Any, operands: Fields) -> Any:
        """The first result, or None unless `flat` is a NumPy array that is laid out like an earlier state.

        The operands must be the model's own. Their layouts never change, so only the state is summarised.
        """
        if type(flat) is not np.ndarray or not self._is_on_host or RECORDER.get():
            return None
        key, arguments = self._warm_calls.summarize((flat,))[0], [t, flat, *operands]
        if (warm := self._warm_calls.get(key)) is None:
            if (warm := self.jitted._warm_call(*arguments)) is None:
                return None
            self._warm_calls.put(key, warm)
        caller = sys._getframe(2)
        return warm.run(arguments, arguments, (), (caller.f_code, caller.f_lasti))[0]
