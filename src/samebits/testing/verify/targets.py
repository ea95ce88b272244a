"""The devices that a verification covers, and the handler that moves launches to one of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from samebits.backends.cpu.device import CpuDevice
from samebits.backends.protocol import Device
from samebits.backends.reference import FORWARD, REVERSED, ReferenceDevice
from samebits.errors import DeviceError
from samebits.ir.nodes import MultiplyTile, find
from samebits.runtime import copying, devices, launch, views
from samebits.runtime.launch import Launch
from samebits.source import counted
from samebits.system.limits import available_cores
from samebits.testing.races import copy_arguments
from samebits.testing.verify.report import Configuration

# Not found by name, which inside a verified function or script gives whichever of them is under test.
BASELINE, _REVERSED = ReferenceDevice(FORWARD), ReferenceDevice(REVERSED)


class Candidate(NamedTuple):
    configuration: Configuration
    device: Device | DeviceError  # or why it is absent

    @property
    def has_fixed_schedule(self) -> bool:
        """Whether its threads always run in one order, so that a second run would show nothing new."""
        return isinstance(self.device, Device) and self.device.capabilities.interprets


def targets_of(wanted: Iterable[devices.DeviceLike]) -> list[Candidate]:
    """The reference stands for both its directions, and the default CPU for one worker and for all."""
    found: dict[object, Candidate] = {}
    for name in wanted:
        try:
            for device in _variants(devices.device(name)):
                found.setdefault(device, target_of(device))
        except DeviceError as absence:
            found[str(name)] = Candidate(Configuration(str(name)), absence)
    return list(found.values())


def _variants(device: Device) -> Iterator[Device]:
    if device is devices.device("cpu"):
        yield from (devices.device("cpu", workers=workers) for workers in (1, available_cores()))
    elif device is devices.device("reference"):
        yield from (BASELINE, _REVERSED)
    else:
        yield device


def target_of(device: Device) -> Candidate:
    variant = ""
    if isinstance(device, ReferenceDevice):
        variant = device.schedule.order
    elif isinstance(device, CpuDevice):
        variant = counted(device.workers, "worker")
        variant += f", {device.target}" if device.target else ""
    return Candidate(Configuration(device.name, variant), device)


def run_on(device: Device, record: Launch) -> None:
    """Run a checked launch on `device`, whichever it was meant for, unseen by handlers, and wait for it.

    A launch for another device's tensor cores has no meaning here, and is left to the reference.
    """
    if any(
        p.a.buffer.type not in device.capabilities.tile_types for p in find(record.program.body, MultiplyTile)
    ):
        device = BASELINE
    if all(views.accelerator_of(view) in (None, device) for _, view in record.arrays()):
        launch.run(record._replace(device=device))
        device.synchronize()
        return
    moved = record._replace(arguments=copy_arguments(record.arguments))
    try:
        run_on(device, moved)
    finally:
        with launch.handled_by(None):
            for (_, view), (_, copy) in zip(record.written(), moved.written(), strict=True):
                copying.assign(view, copy, views.accelerator_of(view) or devices.device("cpu"))
