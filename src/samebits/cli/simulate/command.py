"""`samebits simulate`. The model's code is imported on use, so that the other commands start quickly."""

from __future__ import annotations

import gc
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

import samebits as sb
from samebits.errors import Error

_SOLVER, _RESULTS = "The solver", "The results"
_MOST_ROWS = 1_000_000
_FLAGS = {
    r"\b(?:params|y0)=": "--set",
    r"\b(component|dt|method)=": r"--\1 ",
    r"\b(rtol|atol)\b": r"--\1",
    r"\bmax_steps\b": "--max-steps",
    r"`rhs`": "the file",
}


def _option(panel: str | None, help: str, default: str | bool = False, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, show_default=default, rich_help_panel=panel, **more)


def simulate(
    file: Annotated[Path, typer.Argument(help="A model in the .esm format.")],
    until: Annotated[float | None, _option(None, "The time at which to stop.")] = None,
    start: Annotated[float | None, _option(None, "The time at which to start.", "0")] = None,
    test: Annotated[bool, _option(None, "Run the file's own tests instead.", False, "--test")] = False,
    settings: Annotated[
        list[str] | None,
        _option(
            None, "A parameter or a starting value; may be repeated.", False, "--set", metavar="NAME=VALUE"
        ),
    ] = None,
    component: Annotated[str | None, _option(None, "Which one, if the file has several.")] = None,
    device: Annotated[str | None, _option(None, "Where to run.", "the default device")] = None,
    method: Annotated[str, _option(_SOLVER, "rodas4, dopri5, or rk4 with --dt.", True)] = "rodas4",
    rtol: Annotated[float | None, _option(_SOLVER, "The relative tolerance.", "1e-6; 1e-10 in tests")] = None,
    atol: Annotated[float | None, _option(_SOLVER, "The absolute tolerance.", "by each state's size")] = None,
    dt: Annotated[float | None, _option(_SOLVER, "The step of rk4, or another method's first.")] = None,
    max_step: Annotated[float | None, _option(_SOLVER, "The longest step.")] = None,
    max_steps: Annotated[int | None, _option(_SOLVER, "More steps are an error.", min=1)] = None,
    rows: Annotated[
        int | None, _option(_RESULTS, "How many evenly spaced times to keep.", "201", min=2, max=_MOST_ROWS)
    ] = None,
    show: Annotated[
        list[str] | None, _option(_RESULTS, "A variable to print and plot; may be repeated.", metavar="NAME")
    ] = None,
    out: Annotated[
        Path | None, _option(_RESULTS, "Write all variables to this CSV file.", False, "--out", "-o")
    ] = None,
    plot: Annotated[Path | None, _option(_RESULTS, "Draw a picture in this file, such as run.png.")] = None,
) -> None:
    """Solve a model file and print the result's digest, or run the file's own tests.

    With --test, it exits with 0 if all pass, and 1 if not.
    """
    gc.set_threshold(50_000)  # reading and tracing make many objects, and little garbage
    from samebits.cli.simulate import solving, testing

    of_a_run = {
        "--until": until,
        "--start": start,
        "--rows": rows,
        "--show": show,
        "--out": out,
        "--plot": plot,
    }
    if test and (extra := [flag for flag, value in of_a_run.items() if value not in (None, [])]):
        raise Error(f"{extra[0]} has no meaning with --test", fix="leave out one of them")
    if until is None and not test:
        raise Error(
            "there is no time at which to stop", fix="pass --until T, or --test to run the file's tests"
        )
    given = _values(settings or [])
    solver: dict[str, Any] = {
        "method": method,
        "rtol": rtol,
        "atol": atol,
        "dt": dt,
        "max_step": max_step,
        "max_steps": max_steps,
    }
    solver = {name: value for name, value in solver.items() if value is not None}

    try:
        span = start or 0.0, until or 0.0
        _check_solver(span, **solver)
        with sb.device(device):
            if test:
                raise typer.Exit(0 if testing.run(file, component, given, solver, _as_flags) else 1)
            solving.run(file, component, given, solver, span, rows or 201, show or [], out, plot)
    except Error as error:
        raise _as_flags(error) from None
    except MemoryError:
        raise Error("there is not enough memory for this run", fix="keep fewer --rows") from None


def _check_solver(span: tuple[float, float], method: str, **given: Any) -> None:
    """As a solve would, but once for all tests, and for formulas too."""
    from samebits.ode import options
    from samebits.ode.state import Layout

    numbers = dict.fromkeys(options.NUMBERS) | {"span": span, "rtol": 1, "atol": 1, "max_step": math.inf}
    options.demands_of(options.method_named(method), Layout(0.0), (), **numbers | given)


def _values(settings: Sequence[str]) -> dict[str, float]:
    values = {}
    for setting in settings:
        name, _, text = setting.rpartition("=")
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not name or not math.isfinite(value):
            raise Error(
                f"--set {setting} is not valid", fix="write NAME=VALUE with a finite number, as in T=298.5"
            )
        values[name.strip()] = value
    return values


def _as_flags(error: Error) -> Error:
    """The library's advice names keywords, and its errors the line of a caller, which here is the command."""
    pieces = re.split(r"""('(?:[^'\\]|\\.)*')""", error.fix)  # a quoted name is the file's
    for keyword, flag in _FLAGS.items():
        pieces[::2] = [re.sub(keyword, flag, piece) for piece in pieces[::2]]
    error.fix, error.why = "".join(pieces).rstrip(), error.why.removeprefix("sb.ode: ")
    if not isinstance(error, sb.FormatError):
        error.where, error.notes = None, ()
    return error
