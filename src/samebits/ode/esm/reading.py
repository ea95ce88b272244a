"""`sb.ode.read`: the model of a file."""

from __future__ import annotations

import os
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from samebits.ode import options
from samebits.ode.esm import components
from samebits.ode.esm.document import quoted
from samebits.ode.esm.model import Values, model_of
from samebits.ode.esm.starting import starting_values
from samebits.ode.esm.system import System
from samebits.ode.model import Model
from samebits.ode.state import refuse
from samebits.runtime.devices import DeviceLike
from samebits.tracing.core.state import CURRENT


def read(
    path: str | os.PathLike[str],
    component: str | None = None,
    params: Mapping[str, Any] | None = None,
    y0: Mapping[str, Any] | None = None,
    device: DeviceLike = None,
) -> Model:
    """The model of an `.esm` file. Its state is a dict of numbers, and its definitions are observed values.

    `params` and `y0` replace some of the file's values, by name. If any of them is a vector, the model is an
    ensemble with a system for each element, and the parameters that are vectors are its forcing.

    >>> import json
    >>> variables = {"x": {"type": "unknown", "default": 1}, "v": {"type": "parameter", "default": 2}}
    >>> cart = {"variables": variables, "equations": [{"lhs": {"op": "D", "args": ["x"]}, "rhs": "v"}]}
    >>> with open("cart.esm", "w") as file:
    ...     json.dump({"esm": "1.0.0", "models": {"Cart": cart}}, file)
    >>> model = sb.ode.read("cart.esm", params={"v": 5})
    >>> print(model.y0, model.rhs(0, model.y0))
    [1.] [5.]
    """
    if CURRENT.get():
        raise refuse("a jitted function would read the file only once", "read it outside the function")
    system = System(components.chosen(components.components_in(path), component))
    given = _given(system, "params", params) | _given(system, "y0", y0)
    if len(lengths := {len(value) for value in given.values() if np.ndim(value)}) > 1:
        raise refuse(f"the vectors have the lengths {sorted(lengths)}", "give each one value for each system")
    values = starting_values(system, given, system.definitions, device)
    return model_of(system.terms, system.rates, system.definitions, values, device)


def _given(system: System, group: str, values: Any) -> Values:
    if values is not None and not isinstance(values, Mapping):
        raise refuse(f"`{group}` is a `{type(values).__name__}`", "pass a dict of values by name")
    given = {}
    for key, value in (values or {}).items():
        name = system.settable(key, is_start=group == "y0")
        numbers = options.numbers(f"{group}[{quoted(name)}]", value)
        if numbers.ndim > 1 or not numbers.size:
            fix = "pass a number, or a vector with one for each system"
            raise refuse(f"{group}[{quoted(name)}]={reprlib.repr(value)} is not valid", fix)
        given[name] = numbers if numbers.ndim else float(numbers)
    return given
