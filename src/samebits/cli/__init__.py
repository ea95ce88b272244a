"""The `samebits` command. Each subcommand has a file of its own, and no logic."""

from __future__ import annotations

import io
import sys
from pathlib import Path
from typing import Annotated

import typer

import samebits
from samebits.cli import cache, graph, scripts
from samebits.cli.conform import conform
from samebits.cli.demo.command import demo
from samebits.cli.devices import devices
from samebits.cli.simulate.command import simulate
from samebits.errors import Error

app = typer.Typer(
    help="Parallel Python kernels that give the same bits on every CPU and GPU.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"samebits {samebits.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


for command in (demo, devices, conform, simulate):
    app.command()(command)
for runner in (scripts.check, scripts.verify):
    app.command(context_settings=scripts.SETTINGS)(runner)
app.add_typer(cache.app, name="cache")
app.add_typer(graph.app, name="graph")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(
            errors="backslashreplace"
        )  # Windows gives a pipe an encoding of 256 characters
    try:
        app(prog_name="samebits")
    except Error as error:
        if error.where and Path(error.where.file).parent == Path(typer.__file__).parent:
            error.where = None  # the command itself was the caller, so there is no line of the user's
        sys.exit(f"error: {error}")
