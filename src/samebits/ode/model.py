"""`sb.ode.Model`: a right-hand side, its values, and its calls on a flat state."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from samebits.ode import options
from samebits.ode.defaults import Defaults
from samebits.ode.methods.method import Fields
from samebits.ode.rhs import values
from samebits.ode.rhs.flat import FlatCall
from samebits.ode.rhs.setting import ModelSetting
from samebits.ode.rhs.staging import StagedFunction, TapeSlice
from samebits.ode.state import Layout, fields_of, refuse
from samebits.runtime import devices
from samebits.runtime.array import Array, is_array, place_of, view_of
from samebits.runtime.copying import to_host
from samebits.runtime.creation import asarray
from samebits.runtime.devices import DeviceLike
from samebits.runtime.recorder import RECORDER, guard_recording
from samebits.tracing.function import Explanation


class _Present(NamedTuple):
    setting: ModelSetting
    function: StagedFunction
    call: FlatCall
    operands: Fields
    extras: list[Any]


class Model:
    """`rhs(t, y, params, forcing)` gives y's derivative, or that and a dict of observed values.

    Work that needs only the parameters runs once, work that needs the forcing at each `set_forcing`, and work
    that only an observed value needs when that is asked for.

    With `batch`, `rhs` describes one of many independent systems. `y0` and each array of the forcing then
    have a first axis of those, and the parameters are shared.

    >>> model = sb.ode.Model(lambda t, y, params, forcing: -params["k"] * y, [1.0, 2.0], {"k": 3.0})
    >>> print(model.rhs(0.0, model.y0))
    [-3. -6.]
    """

    def __init__(
        self,
        rhs: Callable[..., Any],
        y0: Any,
        params: Mapping[str, Any] | None = None,
        forcing: Mapping[str, Any] | None = None,
        *,
        batch: bool = False,
        device: DeviceLike = None,
    ) -> None:
        self._function, self._layout, self._defaults = rhs, Layout(y0, batch), Defaults()
        fields = list(fields_of(y0).values())
        given = {"y0": fields, "params": params, "forcing": forcing}
        places = {
            place: name
            for group, nested in given.items()
            for name, leaf in values.leaves(nested, group).items()
            if is_array(leaf) and (place := place_of(leaf, view_of(leaf, f"`{name}`")))
        }
        self.device = devices.choose(device, places)
        self._gives_numpy = _is_numpys(fields)
        on_host = [to_host(view_of(field, "`y0`")).ravel() for field in fields]
        self.y0 = np.concatenate(on_host, dtype=self._layout.dtype)
        params = values.owned(params, "params", self.device)
        forcing = values.owned(forcing, "forcing", self.device)
        self._enter(ModelSetting(self._layout, self.device, params, forcing))

    def __repr__(self) -> str:
        layout = self._layout
        systems = "".join(f"{count} systems of " for count in layout.systems)
        unknowns = f"{layout.size // math.prod(layout.systems)} {layout.dtype} unknowns"
        return f"<sb.ode.Model of {systems}{unknowns}, on {self.device}>"

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the present values, and traces for itself."""
        return vars(self) | {"_present": None, "_last": None}

    def _resume(self) -> _Present:
        """A copy, or a model that jitted code has changed, has only its `_values` until it is used.

        A copy must wait, since `rhs` may belong to an object that is still being copied.
        """
        params, forcing = (values.owned(each, "", self.device) for each in self._values)
        return self._enter(ModelSetting(self._layout, self.device, params, forcing, self._last))

    @property
    def _setting(self) -> ModelSetting:
        return (self._present or self._resume()).setting

    def set_params(self, /, **changes: Any) -> None:
        """Replace some parameters. Each keeps its shape and dtype.

        >>> model = sb.ode.Model(lambda t, y, params, forcing: -params["k"] * y, [1.0], {"k": 3.0})
        >>> model.set_params(k=5.0)
        >>> print(model.rhs(0.0, model.y0))
        [-5.]
        """
        self._enter(self._setting.changed(changes, {}))

    def set_forcing(self, /, **changes: Any) -> None:
        """Replace some of the forcing. Each value keeps its shape and dtype.

        >>> model = sb.ode.Model(lambda t, y, params, forcing: forcing["sun"] - y, [1.0], {}, {"sun": 0.0})
        >>> model.set_forcing(sun=4.0)
        >>> print(model.rhs(0.0, model.y0))
        [3.]
        """
        self._enter(self._setting.changed({}, changes))

    def _enter(self, setting: ModelSetting) -> _Present:
        """Nothing changes unless the setting's own work succeeds."""
        function, extras = setting.function("rhs", self._function)
        part, operands = setting.bound(function, extras, also=function.scratch)
        present = _Present(setting, function, self._on_flat(part, joins=True), operands, extras)
        self._present: _Present | None = present
        self._values, self._last = (setting.params, setting.forcing), setting
        return present

    def _on_flat(self, part: TapeSlice, *, joins: bool) -> FlatCall:
        call: FlatCall | None = part.compiled.get("flat")
        return call or part.compiled.setdefault(
            "flat", FlatCall(part, self._layout, self.device, joins=joins)
        )

    def rhs(self, t: Any, flat: Any) -> Any:
        """The flat derivative, as SciPy's solvers ask for it.

        >>> model = sb.ode.Model(lambda t, y, params, forcing: t * y, [1.0, 2.0])
        >>> print(model.rhs(0.5, np.array([4.0, 6.0])))
        [2. 3.]
        """
        setting, function, call, operands, extras = self._present or self._resume()
        t = float(t) if isinstance(t, float) else _time(t)
        if not function.is_plain():
            _, function, call, operands, extras = self._enter(setting)
        elif (derivative := call.repeat(t, flat, operands)) is not None:
            return derivative
        self._guard_recording(function, extras)
        derivative, *stored = call(t, self._flat(flat), operands)
        for position, value in zip(function.scratch.values(), stored, strict=True):
            asarray(extras[position], copy=False)[...] = value[-1] if self._layout.systems else value
        return derivative

    def _guard_recording(self, function: StagedFunction, extras: list[Any]) -> None:
        """A plan goes on using this setting's values, and these captured arrays."""
        setting = self._setting

        def holds() -> bool:
            now = function.extras() if self._setting is setting else None
            return now is not None and all(map(operator.is_, now, extras))

        if RECORDER.get():
            guard_recording(holds, "the model's parameters, its forcing or a value that `rhs` captured")

    def observe(self, t: Any, flat: Any, *names: str) -> dict[str, Any]:
        """The observed values with these names, or else all.

        >>> model = sb.ode.Model(lambda t, y, params, forcing: (-y, {"energy": y * y}), [1.0, 2.0])
        >>> print(model.observe(0.0, model.y0)["energy"])
        [1. 4.]
        """
        setting, flat = self._setting, self._flat(flat)
        function, extras = setting.function("rhs", self._function)
        self._guard_recording(function, extras)
        packed = self._layout.observed_names
        for name in names:
            if name not in (known := packed or function.observed):
                raise values.missing("observed value", name, known, "return it from `rhs`")
        if not (wanted := names if names and not packed else function.observed):
            return {}
        part, operands = setting.bound(function, extras, wanted)
        found = self._layout.nest_observed(wanted, self._on_flat(part, joins=False)(_time(t), flat, operands))
        return {name: found[name] for name in names} if names else found

    def explain(self) -> Explanation:
        """Print what each call of `rhs` runs.

        >>> model = sb.ode.Model(lambda t, y, params, forcing: -y, [1.0, 2.0])
        >>> _ = model.explain()  # doctest: +ELLIPSIS
        tape
        ...
        kernels
        ...
        """
        _, _, call, operands, _ = self._enter(self._setting)
        return call.jitted.explain(0.0, self.y0, *operands)

    def unflatten(self, flat: Any) -> Any:
        """The last axis of `flat`, arranged like y.

        >>> model = sb.ode.Model(lambda t, y, params, forcing: y, {"x": np.zeros(2), "v": np.ones(2)})
        >>> print(model.unflatten(np.arange(4.0))["v"])
        [2. 3.]
        """
        flat = flat if isinstance(flat, Array) else np.asarray(flat)
        self._layout.check_flat(flat.shape, flat.shape[-1:])
        return self._layout.nest(self._layout.split(flat))

    def _flat(self, flat: Any) -> Any:
        if isinstance(flat, Mapping):
            raise refuse(
                "the state is a dict", "pass a flat vector like `model.y0`: dict order, then C order"
            )
        flat = view_of(flat, "the state") if _is_numpys([flat]) else asarray(flat)
        self._layout.check_flat(flat.shape, flat.shape)
        return flat

    def _starting_state(self, y0: Any) -> tuple[list[Any], bool]:
        """A view of each field, and whether results are to be NumPy's."""
        if y0 is None:
            return self._layout.fields_in(self.y0, "`y0`"), self._gives_numpy
        gives_numpy = type(y0) is np.ndarray or _is_numpys(list(fields_of(y0).values()))
        return self._layout.fields_in(y0, "`y0`"), gives_numpy


def _time(t: Any) -> float:
    return float(options.numbers("t", t, 0))


def _is_numpys(arrays: Sequence[Any]) -> bool:
    return all(isinstance(each, np.ndarray) or not is_array(each) for each in arrays)
