"""`samebits conform`."""

from __future__ import annotations

from typing import Annotated

import typer
from rich.progress import Progress

import samebits as sb
from samebits.cli import output


def conform(
    device: Annotated[
        str | None, typer.Option(help="The device to test.", show_default="the default")
    ] = None,
    sections: Annotated[
        list[str] | None, typer.Option("--section", help="Run only this section; may be repeated.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Test a device against the reference and the golden digests, and print its certificate.

    Exits with 0 if it conforms, and 1 if not.
    """
    from samebits.testing.conform import certify

    console = output.console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        certificate = certify(sb.device(device), sections, progress.track)
    output.finish(certificate, as_json)
