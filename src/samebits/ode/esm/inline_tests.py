"""Run the tests that a component carries."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from samebits.errors import Error
from samebits.ode.defaults import scaled_atol
from samebits.ode.esm import unsupported
from samebits.ode.esm.document import PROSE, Part, listed, quoted, suggestion
from samebits.ode.esm.model import Values, starting_state
from samebits.ode.esm.simulation import Simulation
from samebits.ode.esm.system import System
from samebits.ode.integration.progress import Report
from samebits.runtime.views import View

_RTOL, _ATOL = 1e-10, 1e-14  # of the solver
_LOOSENINGS = 1, 1e2, 1e4
_DEFAULT_RELATIVE = 1e-6
_SYMMETRIC_SINCE = (1, 3)  # the version from which `rel` scales by the larger magnitude
_MARGIN = 1e-4  # of the solver's absolute tolerance, beside the error that an assertion allows
_TEST_KEYS = "id", "time_span", "assertions", "parameter_overrides", "initial_conditions", "tolerance"
_ASSERTION_KEYS = "variable", "time", "expected", "tolerance"


class Assertion(NamedTuple):
    variable: str
    time: float
    expected: float
    absolute: float
    relative: float
    is_symmetric: bool

    def allowed(self, found: float) -> float:
        scale = max(abs(self.expected), abs(found)) if self.is_symmetric else abs(self.expected)
        return max(self.absolute, self.relative * scale)

    def holds(self, found: float) -> bool:
        return math.isfinite(found) and abs(found - self.expected) <= self.allowed(found)


class Outcome(NamedTuple):
    """A test's assertions, each with the value that was found; or the error that kept it from running."""

    results: list[tuple[Assertion, float]]
    error: Error | None = None
    is_loosened: bool = False

    @property
    def failures(self) -> list[tuple[Assertion, float]]:
        return [(assertion, found) for assertion, found in self.results if not assertion.holds(found)]

    @property
    def has_passed(self) -> bool:
        return not self.error and not self.failures


class Test(NamedTuple):
    start: float
    end: float
    given: Values
    assertions: list[Assertion]


class Tests:
    """A test's own values replace those that are `given`. `solver` has options of `solve`."""

    def __init__(self, system: System, given: Values, **solver: Any) -> None:
        self._system, self._given = system, given
        self._solver: dict[str, Any] = {"method": "rodas4"} | solver
        self._tests: list[tuple[str, Test | Error]] = []
        asserted: dict[str, None] = {}
        for number, part in enumerate(system.component.part.list_at("tests"), 1):
            name = str(number)
            try:
                name = label.text() if (label := part.get("id")) else name
                self._tests.append((name, test := _test(system, part)))
                asserted |= {each.variable: None for each in test.assertions}
            except Error as error:  # a flawed test fails, and the others still run
                self._tests.append((name, error))
        self._simulation = Simulation(system, asserted)

    def __iter__(self) -> Iterator[tuple[str, Test | Error]]:
        return iter(self._tests)

    def run(self, test: Test | Error, progress: Report | bool = False) -> Outcome:
        """A rate's own rounding may exceed the tightest tolerances, so looser ones are tried next."""
        if isinstance(test, Error):
            return Outcome([], test)
        for loosening in (1,) if self._solver.keys() & {"rtol", "atol"} else _LOOSENINGS:
            try:
                return Outcome(self._results(test, loosening, progress), is_loosened=loosening > 1)
            except Error as error:
                failure = error
        return Outcome([], failure)

    def _results(
        self, test: Test, loosening: float, progress: Report | bool
    ) -> list[tuple[Assertion, float]]:
        values = self._simulation.start(self._given | test.given, (each.variable for each in test.assertions))
        times = sorted({each.time for each in test.assertions}, reverse=test.end < test.start)
        atol = self._absolute_tolerances(test, values) * loosening**2
        solver = {"rtol": _RTOL * loosening, "atol": atol, "progress": progress} | self._solver
        columns = self._simulation.run(values, test.start, np.array(times), **solver).columns
        rows = {time: row for row, time in enumerate(times)}
        return [(each, float(columns[each.variable][rows[each.time]])) for each in test.assertions]

    def _absolute_tolerances(self, test: Test, values: Values) -> View:
        start = starting_state(self._system.rates, values)
        tolerances: View = scaled_atol(start, self._solver.get("rtol", _RTOL), _ATOL)
        positions = {name: position for position, name in enumerate(self._system.rates)}
        for each in test.assertions:
            if each.variable in positions and (wanted := _MARGIN * each.allowed(each.expected)):
                tolerances[positions[each.variable]] = min(tolerances[positions[each.variable]], wanted)
        return tolerances


def _test(system: System, part: Part) -> Test:
    part.check_keys(_TEST_KEYS, unsupported.KEYS)
    start, end = (part["time_span"][key].number() for key in ("start", "end"))
    given = {}
    settable = {*system.parameters, *system.rates}
    for key, value in part.map_at("parameter_overrides").items():
        if (name := system.exactly(key)) not in settable:
            name = _variable(system, key, value, system.parameters)
        if name not in settable:
            why = f"{quoted(name)} is defined by an equation"
            raise value.error(why, "override the values that the equation reads")
        given[name] = value.number()
    for key, value in part.map_at("initial_conditions").items():
        name = system.exactly(key) or _variable(system, key, value, system.rates)
        if name in settable:  # a definition's starting value is only a guess at it
            given[name] = value.number()
    assertions = [_assertion(system, part, each) for each in part["assertions"].items()]
    if not assertions:
        raise part["assertions"].error("the test asserts nothing", "add an assertion")
    for assertion, place in zip(assertions, part["assertions"].items(), strict=True):
        if not min(start, end) <= assertion.time <= max(start, end):
            why = f"the time {assertion.time} is outside the test's span, from {start} to {end}"
            raise place["time"].error(why, "widen 'time_span'")
    return Test(start, end, given, assertions)


def _variable(system: System, key: str, part: Part, usual: Collection[str] = ()) -> str:
    """By its full name, a dotted key's last part, or the end of its path; first among the `usual` ones."""
    last = key.rpartition(".")[2]
    for names in (usual, system.variables):
        exact = [name for name in map(system.exactly, (key, last)) if name is not None and name in names]
        found = exact[:1] or (system.ending_with(key, names) if key == last else [])
        if len(found) > 1:
            raise part.error(f"{quoted(key)} could be any of {listed(found)}", "write its whole path")
        if found:
            return found[0]
    why = f"{quoted(key)} is not a variable of {quoted(system.component.name)}"
    raise part.error(why, suggestion(key, system.variables, "remove it"))


def _assertion(system: System, test: Part, part: Part) -> Assertion:
    part.check_keys(_ASSERTION_KEYS, unsupported.ASSERTION_KEYS)
    name = _variable(system, part["variable"].text(), part["variable"])
    if name not in system.definitions and name not in system.rates and name not in system.parameters:
        raise part["variable"].unsupported(f"the list {quoted(name)}", "arrays")
    bounds: dict[str, float] = {}
    for holder in (system.component.part, test, part):
        for key, bound in holder.map_at("tolerance").items():
            if key in PROSE or bound.value is None:
                continue
            if key not in ("abs", "rel") or bound.number() < 0:
                raise bound.error("this is no tolerance", "give 'abs', 'rel' or both, as numbers from 0 up")
            bounds[key] = bound.number()
    bounds = bounds or {"rel": _DEFAULT_RELATIVE}
    time, expected = part["time"].number(), part["expected"].number()
    is_symmetric = system.component.version >= _SYMMETRIC_SINCE
    return Assertion(name, time, expected, bounds.get("abs", 0.0), bounds.get("rel", 0.0), is_symmetric)
