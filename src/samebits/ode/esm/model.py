"""Compile a system's terms as a `Model`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from samebits.ode.defaults import Defaults
from samebits.ode.esm.evaluation import Evaluation, Place
from samebits.ode.esm.scheduling import Schedule, Stage
from samebits.ode.esm.terms import Terms
from samebits.ode.model import Model
from samebits.runtime.devices import DeviceLike
from samebits.tracing.python.models.calls import model_each

# By flattened name: a number, or a vector with one for each system of an ensemble.
Values = dict[str, Any]


def model_of(
    terms: Terms, rates: dict[str, int], observed: dict[str, int], values: Values, device: DeviceLike
) -> Model:
    """The values that are not those of states are parameters, or forcing if they differ between systems."""
    forcing = {name: value for name, value in values.items() if name not in rates and np.ndim(value)}
    params = {name: value for name, value in values.items() if name not in rates and name not in forcing}
    stages = {
        **dict.fromkeys(params, Stage.PARAMETERS),
        **dict.fromkeys(forcing, Stage.FORCING),
        **dict.fromkeys(rates, Stage.STATE),
    }
    rhs, start = _RightHandSide(terms, rates, observed, stages), starting_state(rates, values)
    model = Model(rhs, start, params, forcing, batch=start.ndim > 1, device=device)
    model._layout.names, model._layout.observed_names = tuple(rates), tuple(observed)
    reads_time = any(terms[each].op == "time" for each in terms.behind(rates.values()))
    model._defaults = Defaults(starting_state(rates, {name: values[name] for name in rates}), reads_time)
    return model


def starting_state(rates: dict[str, int], values: Values) -> Any:
    """A model needs an unknown, so formulas get one that has no name and stays 0."""
    systems = np.broadcast_shapes(*set(map(np.shape, values.values())))
    starts = [values[name] for name in rates] or [0.0]
    return np.stack([np.broadcast_to(start, systems) for start in starts], axis=-1, dtype=np.float64)


class _RightHandSide:
    def __init__(
        self, terms: Terms, rates: dict[str, int], observed: dict[str, int], stages: dict[str, Stage]
    ) -> None:
        self._terms, self._states, self._observed = terms, list(rates), list(observed.values())
        self._rates = list(rates.values()) or [terms.number(0.0)]
        # Apart, or what only an observed value needs would share array operations with the rates.
        self._schedules = [Schedule(terms, roots, stages) for roots in (self._rates, self._observed)]

    def __call__(self, t: Any, y: Any, params: Any, forcing: Any) -> Any:
        variables = {name: Place(y, position) for position, name in enumerate(self._states)}
        variables |= {name: Place(value) for name, value in (*params.items(), *forcing.items())}
        rates, others = (Evaluation(self._terms, each, t, variables) for each in self._schedules)
        return rates.vector(self._rates), {"all": others.vector(self._observed)} if self._observed else {}


# The terms never change, so the tracer need not follow the reads of them, nor guard those.
model_each(operator.call, _RightHandSide.__call__)
