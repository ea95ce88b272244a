"""One choice of parameters and forcing, with the work that follows from it. A change makes a new setting."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from samebits.backends.protocol import Device
from samebits.frontend.python.signature import ConstArg
from samebits.ode.methods.method import Fields, Method, inlined
from samebits.ode.rhs import values
from samebits.ode.rhs.staging import StagedFunction, TapeSlice
from samebits.ode.rhs.tables import ModelTables
from samebits.ode.state import Layout, refuse
from samebits.runtime.dispatch.cache import BoundedCache
from samebits.tracing.function import Jit

_MOST_TRACES = 16

_Results = WeakKeyDictionary[TapeSlice, list[Any]]


class Bound(NamedTuple):
    """The work of each call, and all that it takes besides the times and the fields."""

    part: TapeSlice
    operands: Fields

    def for_system(self, device: Device, system: tuple[int, ...]) -> Callable[..., Fields]:
        """A function of the times and the fields, which gives NumPy's arrays."""
        tape, operands = self.part.tape, self.part.of_system(self.operands, system)
        run = self.part.compiled.setdefault("one", Jit(partial(inlined, tape), native=True))
        return lambda *varying: tuple(map(np.asarray, run(*varying, *operands, device=device)))


class ModelSetting:
    def __init__(
        self, layout: Layout, device: Device, params: Any, forcing: Any, last: ModelSetting | None = None
    ):
        self.layout, self.device, self.params, self.forcing = layout, device, params, forcing
        values.check_systems(forcing, layout)
        self._form, self._leaves = values.signature_of((params, forcing))
        self._traces: dict[Hashable, StagedFunction] = last._traces if last else {}
        self._of_params: _Results = last._of_params if last and last.params is params else WeakKeyDictionary()
        self._of_forcing: _Results = WeakKeyDictionary()
        self.loops: BoundedCache[Any] = BoundedCache(_MOST_TRACES)  # of earlier solves

    def changed(self, params: Mapping[Any, Any], forcing: Mapping[Any, Any]) -> ModelSetting:
        return ModelSetting(
            self.layout,
            self.device,
            values.changed(self.params, params, "params", self.device) if params else self.params,
            values.changed(self.forcing, forcing, "forcing", self.device) if forcing else self.forcing,
            self,
        )

    def function(self, role: str, *functions: Any, order: int = 0) -> tuple[StagedFunction, list[Any]]:
        """Its trace, and what it now captures."""
        key = role, order, *map(ConstArg, functions), self._form
        traced = self._traces.pop(key, None)
        if traced is None or (extras := traced.extras()) is None:
            traced, extras = self._traced(role, functions, order)
        self._traces[key] = traced
        if len(self._traces) > _MOST_TRACES:
            del self._traces[next(iter(self._traces))]
        return traced, extras

    def _traced(self, role: str, functions: Fields, order: int) -> tuple[StagedFunction, list[Any]]:
        for _ in range(2):  # the first call may set something up
            traced = StagedFunction(
                role, functions, self.layout, self.params, self.forcing, self.device, order
            )
            if (extras := traced.extras()) is not None:
                return traced, extras
        why = f"`{role}` keeps changing a Python value, which the device cannot do at each call"
        raise refuse(why, "make that a field of the state, a parameter or the forcing")

    def snapshot(self, role: str, *functions: Any, order: int = 0) -> tuple[StagedFunction, list[Any]]:
        """Most functions need no second trace for their derivatives."""
        traced, extras = self.function(role, *functions)
        if order and traced.order_matters:
            traced, extras = self.function(role, *functions, order=order)
        return traced, traced.snapshot(extras, self.device)

    def planned(self, method: Method, rhs: StagedFunction, extras: list[Any]) -> Method:
        if not method.derivatives:
            return method
        return ModelTables(rhs, [*[None] * rhs.varying, *self._leaves, *extras]).planned(method)

    def bound(
        self,
        function: StagedFunction,
        extras: list[Any],
        names: Sequence[Any] | None = None,
        also: Iterable[int] = (),
    ) -> Bound:
        """For the observed values with these names, or else for the fields; `also` for further outputs."""
        outputs = (
            range(function.fields)
            if names is None
            else (function.fields + function.observed.index(name) for name in names)
        )
        hoisted = function.hoisted((*outputs, *also))
        given = [*[None] * function.varying, *self._leaves, *extras]
        for part in (hoisted.of_params, *hoisted.of_forcing):
            done = self._of_params if part is hoisted.of_params else self._of_forcing
            if part not in done:
                with values.unrecorded():
                    results = part.results(given, self.device)
                    self.device.synchronize()  # a fault belongs to the call that set the values
                done[part] = results
            given += done[part]
        return Bound(hoisted.of_call, hoisted.of_call.operands(given))
