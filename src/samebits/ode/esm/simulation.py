"""Run a system from given values, and tabulate its states and some of its definitions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from samebits.ode.esm.model import Values, model_of, starting_state
from samebits.ode.esm.starting import starting_values
from samebits.ode.esm.system import System
from samebits.ode.model import Model
from samebits.ode.solver import solve
from samebits.runtime.views import View


class Series(NamedTuple):
    columns: dict[str, View]
    steps: int = 0
    rejected: int = 0


class Simulation:
    """All its runs share one model, on the default device. `names` are the variables that runs give."""

    def __init__(self, system: System, names: Iterable[str]) -> None:
        self._system = system
        self._others = {name: system.term_of(name) for name in names if name not in system.rates}
        self._model: Model | None = None

    def start(self, given: Values, names: Iterable[str]) -> Values:
        """All values, for a run that is to give these variables. One that it does not need may be NaN."""
        return dict.fromkeys(self._system.parameters, np.nan) | starting_values(
            self._system, given, names, None
        )

    def run(self, values: Values, start: float, times: View, **solver: Any) -> Series:
        """From `start` to the last of the times. `solver` has options of `solve`."""
        system, model = self._system, self._model_with(values)
        if not system.rates:
            rows = np.empty((len(times), len(self._others)))
            for row, t in zip(rows, times, strict=True):
                row[:] = list(model.observe(t, model.y0).values())
            return Series(dict(zip(self._others, rows.T, strict=True)))
        y0 = starting_state(system.rates, values)
        solution = solve(model, (start, times[-1]), t_eval=times, y0=y0, **solver)
        return Series(solution.y | solution.observed, solution.steps, solution.rejected)

    def _model_with(self, values: Values) -> Model:
        system = self._system
        if self._model is None:
            self._model = model_of(system.terms, system.rates, self._others, values, None)
        else:
            self._model.set_params(**{name: values[name] for name in system.parameters})
        return self._model
