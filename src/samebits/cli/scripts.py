"""`samebits check` and `samebits verify`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

import samebits as sb
from samebits.cli import output

# Options that a command does not know are the script's.
SETTINGS = {"ignore_unknown_options": True}

_STDERR = 2

ScriptPath = Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A Python script, unchanged.")]
ScriptArguments = Annotated[
    list[str] | None, typer.Argument(help="Its arguments. Put -- before them if one is an option below.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON; the script's output goes to stderr.")]


def check(
    script: ScriptPath,
    args: ScriptArguments = None,
    first: Annotated[int, typer.Option(min=1, help="Launches to check of each kernel and shape.")] = 3,
    every: Annotated[bool, typer.Option("--all", help="Check every launch.")] = False,
    max_steps: Annotated[int | None, typer.Option(min=1, help="Turns after which a loop is a hang.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run a script, and look for races, bad indices, order dependence and hangs in its launches.

    Exits with 0 if there are none, 1 if there are, and 2 if the script failed otherwise or launched nothing.
    """
    from samebits.testing.verify.check_script import check_script
    from samebits.testing.verify.scripts import UserScript

    stdout = _STDERR if as_json else None
    output.finish(
        check_script(UserScript(script, args or []), None if every else first, max_steps, stdout=stdout),
        as_json,
    )


def verify(
    script: ScriptPath,
    args: ScriptArguments = None,
    devices: Annotated[
        str, typer.Option(help="Names with commas; the first is the baseline.", show_default="all here")
    ] = "",
    launches: Annotated[int | None, typer.Option(min=1, help="Stop each run after this many.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run a script on each device, and name the first launch and element at which two part.

    Exits with 0 if all agree, 1 if not, and 2 if the script failed on the baseline or nothing was compared.
    """
    from samebits.testing.verify.scripts import UserScript
    from samebits.testing.verify.verify_script import verify_script

    names = devices.replace(",", " ").split() or [device.name for device in sb.devices()]
    stdout = _STDERR if as_json else None
    output.finish(verify_script(UserScript(script, args or []), names, launches, stdout=stdout), as_json)
