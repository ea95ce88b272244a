"""Solve a model file, and report on the result."""

from __future__ import annotations

import csv
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import typer

import samebits as sb
from samebits.cli import output
from samebits.cli.simulate.progress import bar
from samebits.errors import Error
from samebits.files import replacing, spreadsheet_text
from samebits.ode.esm import components
from samebits.ode.esm.document import listed, quoted, suggestion
from samebits.ode.esm.simulation import Simulation
from samebits.ode.esm.system import System
from samebits.runtime.views import View
from samebits.source import printable

_MOST_SHOWN = 12


def run(
    file: Path,
    component: str | None,
    given: dict[str, float],
    solver: dict[str, Any],
    span: tuple[float, float],
    rows: int,
    show: Sequence[str],
    out: Path | None,
    plot: Path | None,
) -> None:
    if plot:
        from samebits.cli.simulate import picture

        picture.check_format(plot)
    system = System(components.chosen(components.components_in(file), component))
    if not (names := [*system.rates, *system.definitions]):
        raise system.component.part.error("the component has no equation or species", "add one")
    shown = list(dict.fromkeys(_variable(system, key, names) for key in show))
    _check_apart(system.component.part.document.library.paths, out, plot)
    simulation = Simulation(system, names)
    values = simulation.start({system.settable(key): value for key, value in given.items()}, names)
    times = np.linspace(*span, rows)

    # The drafts are opened first, so that a path that cannot be written stops the run before it starts.
    with ExitStack() as drawing:
        picture_draft = drawing.enter_context(_writing(plot)) if plot else None
        with ExitStack() as writing:
            table_draft = writing.enter_context(_writing(out)) if out else None
            with bar(printable(system.component.name)) as progress:
                series = simulation.run(values, span[0], times, progress=progress, **solver)
            columns = {name: series.columns[name] for name in names}
            if table_draft:
                _write_csv(table_draft, system.component.time, times, columns)
        shown = shown or _most_telling(columns)
        figures = {"model": system.component.name, "states": len(system.rates)}
        figures |= {"definitions": len(system.definitions), "device": sb.device()}
        if system.rates:
            figures |= {"method": solver["method"], "steps": series.steps, "rejected": series.rejected}
        figures["digest"] = sb.fingerprint(np.stack([times, *columns.values()], axis=1))
        _print(figures, system.component.time, times, {name: columns[name] for name in shown}, len(names))
        if plot and picture_draft:
            picture.draw(picture_draft, plot, system, times, {name: columns[name] for name in shown})


def _variable(system: System, key: str, names: list[str]) -> str:
    found = [name] if (name := system.exactly(key)) in names else system.ending_with(key, names)
    if len(found) > 1:
        raise Error(f"--show {quoted(key)} could be any of {listed(found)}", fix="write its whole path")
    if not found:
        fix = suggestion(key, names, f"choose among {listed(names)}")
        raise Error(f"--show {quoted(key)} is neither a state nor a definition", fix=fix)
    return str(found[0])


def _check_apart(models: Sequence[str], out: Path | None, plot: Path | None) -> None:
    if out and plot and os.path.realpath(out) == os.path.realpath(plot):
        raise Error(f"--out and --plot are both {out}", fix="choose another path for one")
    for path in filter(None, (out, plot)):
        if os.path.isfile(path) and any(os.path.isfile(model) and path.samefile(model) for model in models):
            raise Error(f"writing to {path} would destroy the model", fix="choose another path")


@contextmanager
def _writing(path: Path) -> Iterator[Path]:
    try:
        with replacing(path) as draft:
            yield draft
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}", fix="choose another path") from None


def _write_csv(path: Path, time: str, times: View, columns: dict[str, View]) -> None:
    """Numbers are written so that they read back to the same bits."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(spreadsheet_text(printable(name)) for name in (time, *columns))
        writer.writerows(row.tolist() for row in np.stack([times, *columns.values()], axis=1))


def _most_telling(columns: dict[str, View]) -> list[str]:
    """The first variables, or if there are many, the first that change."""
    if len(columns) <= _MOST_SHOWN:
        return list(columns)
    return sorted(columns, key=lambda name: bool((columns[name] == columns[name][0]).all()))[:_MOST_SHOWN]


def _print(figures: dict[str, Any], time: str, times: View, shown: dict[str, View], count: int) -> None:
    typer.echo("\n".join(f"{key:<16}{printable(str(value))}" for key, value in figures.items()))
    ends = [f"{printable(time)} = {each:.10g}" for each in (times[0], times[-1])]
    table = output.table("variable", *ends, numeric=tuple(ends))
    for name, column in shown.items():
        table.add_row(printable(name), f"{column[0]:.8g}", f"{column[-1]:.8g}")
    output.console().print(table)
    if count > len(shown):
        typer.echo(f"These are {len(shown)} of {count} variables. --show picks others, and --out writes all.")
