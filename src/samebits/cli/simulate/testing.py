"""Run the tests of a model file, and report on each."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import typer

from samebits.cli.simulate.progress import bar
from samebits.errors import Error
from samebits.ode.esm import components
from samebits.ode.esm.inline_tests import Outcome, Tests
from samebits.ode.esm.system import System
from samebits.source import counted, printable

_MOST_FAILURES_SHOWN = 10  # of one test


def run(
    file: Path,
    component: str | None,
    given: dict[str, float],
    solver: dict[str, Any],
    reworded: Callable[[Error], Error],
) -> bool:
    """Whether all pass. Without a `component`, those of every component run."""
    found = components.components_in(file)
    roots = list(found.values()) if component is None else [components.chosen(found, component)]
    tested = [
        each
        for root in roots
        for each in components.with_inline_subsystems(root)
        if each.part.list_at("tests")
    ]
    systems = [System(each) for each in tested or roots]  # a refusal says more than that there are no tests
    if not tested:
        raise Error(f"{file} has no tests", fix="add 'tests' to a component, or pass --until T to solve it")
    outcomes: list[Outcome] = []
    for system, values in zip(systems, _settings(systems, given), strict=True):
        tests = Tests(system, values, **solver)
        for name, test in tests:
            label = printable(f"{system.component.name}: {name}")
            with bar(label) as progress:
                outcomes.append(outcome := tests.run(test, progress))
            verdict = "pass" if outcome.has_passed else "FAIL"
            caveat = ", solved at looser tolerances" * outcome.is_loosened
            count = "" if outcome.error else f" ({counted(len(outcome.results), 'assertion')}{caveat})"
            typer.echo(f"{verdict}  {label}{count}")
            for line in [str(reworded(outcome.error))] if outcome.error else _failures(outcome):
                typer.echo(textwrap.indent(line, " " * 6))
    passed = sum(outcome.has_passed for outcome in outcomes)
    typer.echo(f"{passed} of {counted(len(outcomes), 'test')} passed")
    return passed == len(outcomes)


def _settings(systems: list[System], given: dict[str, float]) -> list[dict[str, float]]:
    """Each value goes to the components that have it, and must go to one at least."""
    settings: list[dict[str, float]] = [{} for _ in systems]
    for key, value in given.items():
        names: list[str | None] = [None] * len(systems)
        for position, system in enumerate(systems):
            with suppress(KeyError):
                names[position] = system.settable(key)
        if all(name is None for name in names):
            systems[0].settable(key)
        for values, name in zip(settings, names, strict=True):
            values |= {} if name is None else {name: value}
    return settings


def _failures(outcome: Outcome) -> list[str]:
    failures = outcome.failures
    lines = [
        f"{printable(each.variable)} at time {each.time:.10g} is {found!r}, "
        f"not within {each.allowed(found):.3g} of {each.expected!r}"
        for each, found in failures[:_MOST_FAILURES_SHOWN]
    ]
    return lines + ([f"and {len(failures) - len(lines)} more"] if len(failures) > len(lines) else [])
