"""`samebits devices`."""

from __future__ import annotations

import samebits as sb
from samebits import settings
from samebits.cli import output
from samebits.device_kinds import GPU_KINDS
from samebits.source import printable


def devices() -> None:
    """List the devices that are usable here, and the settings in force."""
    in_force = output.table("setting", "value", "from")
    for setting in settings.ALL:
        in_force.add_row(setting.variable, *map(printable, setting.explain()))

    found = output.table("device", "hardware")
    for device in sb.devices():
        found.add_row(device.name, printable(device.describe()))
    for kind in GPU_KINDS:
        try:
            sb.device(kind)
        except sb.DeviceError as absence:
            found.add_row(f"({kind})", printable(absence.why), style="dim")

    output.console().print(found, in_force)
