"""`samebits devices`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import samebits as sb
from samebits import settings
from samebits.cli import output
from samebits.device_kinds import KINDS
from samebits.source import printable


def devices() -> None:
    """List the devices that are usable here, and the settings in force."""
    in_force = output.table("setting", "value", "from")
    for setting in settings.ALL:
        in_force.add_row(setting.variable, *map(printable, setting.explain()))

    found = output.table("device", "hardware")
    usual = sb.devices()
    for name in _names():
        try:
            device = sb.device(name)
            operations = device.operations()
        except sb.DeviceError as absence:
            found.add_row(f"({name})", printable(absence.why), style="dim")
            continue
        found.add_row(device.name, printable(device.describe()))
        if device not in usual:
            found.add_row("", "used only where it is named", style="dim")
        for operation, way in operations.items():
            found.add_row("", f"{operation}: {way}", style="dim")

    output.console().print(found, in_force)


def _names() -> Iterator[str]:
    """A kind that shows no GPU stands for itself, so that opening it says why."""
    for name, kind in KINDS.items():
        count = 0
        with suppress(sb.DeviceError):
            count = kind.device_class().count() if kind.is_gpu else 0
        yield from [f"{name}:{ordinal}" for ordinal in range(count)] or [name]
